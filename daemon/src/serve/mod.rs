//! The daemon's listeners. They know the snapshot, and nothing of sources.

mod accept;
mod connection;
pub(crate) mod exporter;
pub(crate) mod head;
mod http;
pub(crate) mod listener;
pub mod nscd;
pub(crate) mod socket;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::cache::Cache;
use crate::command::Command;
use crate::miss::Misses;
use crate::recent_users::RecentUsers;

/// What the listeners have in common with the engine.
pub(crate) struct Shared {
    pub cache: Arc<Cache>,
    pub misses: Arc<Misses>,
    pub commands: mpsc::UnboundedSender<Command>,
    /// The latest `Report` in JSON, as any user may see it, and whole.
    pub report: watch::Sender<Arc<[u8]>>,
    pub private_report: watch::Sender<Arc<[u8]>>,
    pub recent_users: Mutex<RecentUsers>,
}
