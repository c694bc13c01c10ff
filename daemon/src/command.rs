//! What other threads ask of the engine.

use nsswarm_core::{AccountKey, Provenance};
use tokio::sync::oneshot;

use crate::node::AdminCommand;

pub(crate) enum Command {
    /// A miss. Its end goes to `Misses::finish`.
    Lookup(AccountKey),
    /// `nsswarm refresh`.
    Refresh {
        force: bool,
        subject: Subject,
        done: Done,
    },
    /// `nsswarm pin`, `block` or their opposites.
    Admin(AdminCommand, Done),
    /// `nsswarm explain`.
    Explain(AccountKey, oneshot::Sender<Provenance>),
    /// Somebody missed while the source was down.
    Nudge,
    /// Something that the report shows has changed.
    Report,
}

/// What `nsswarm refresh` fetches.
pub(crate) enum Subject {
    Everything,
    Source(String),
    User(Vec<u8>),
}

/// Tells a waiting command that it was carried out, or why not.
pub(crate) type Done = oneshot::Sender<Result<(), String>>;
