//! Keeping the snapshot current. `ledger`, `guard` and `schedule` decide, with no I/O; `engine` drives them.

mod engine;
pub mod guard;
mod ledger;
mod pool;
mod schedule;

use std::sync::Arc;

use tokio::sync::oneshot;

pub use self::engine::Engine;
pub use self::ledger::Edition;
use crate::config::Config;
use crate::source::{self, Key, Server};

pub enum Order {
    /// A miss. Its end goes to `Misses::finish`.
    Find(Key),
    /// `nsswarm refresh`.
    Refresh { force: bool, user: Option<Vec<u8>>, done: Done },
    /// Somebody missed while the source was down.
    Nudge,
    /// Something that the report shows has changed.
    Report,
    /// SIGHUP: the new configuration, or why it cannot be used.
    Reload(Result<Box<Setup>, String>),
    /// Finish the writes under way, then drop the sender.
    Stop(oneshot::Sender<()>),
}

pub type Done = oneshot::Sender<Result<(), String>>;

#[derive(Clone, Debug, PartialEq)]
enum Question {
    Fetch { force: bool },
    Check,
    Find(Key),
}

/// A configuration whose secrets and keys have been read.
pub struct Setup {
    pub config: Config,
    pub servers: Vec<Arc<dyn Server>>,
    pub bundles: Option<crate::bundle::Publisher>,
}

impl Setup {
    pub fn load(path: &std::path::Path) -> anyhow::Result<Self> {
        let config = Config::load(path)?;
        let bundles = config.publish.as_ref().map(crate::bundle::Publisher::new).transpose()?;
        Ok(Self { servers: source::open(&config)?, bundles, config })
    }
}
