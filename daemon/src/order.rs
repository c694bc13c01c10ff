//! What other threads ask of the engine.

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::provenance::Provenance;
use nsswarm_core::steering::Steer;
use tokio::sync::oneshot;

/// A wish of another thread, which the engine carries out.
pub enum Order {
    /// A miss. Its end goes to `Misses::finish`.
    Find(AccountKey),
    /// `nsswarm refresh`.
    Refresh {
        force: bool,
        user: Option<Vec<u8>>,
        done: Done,
    },
    /// `nsswarm pin`, `block` or their opposites.
    Steer(Steer, Done),
    /// `nsswarm explain`.
    Explain(AccountKey, oneshot::Sender<Provenance>),
    /// Somebody missed while the source was down.
    Nudge,
    /// Something that the report shows has changed.
    Report,
}

/// Tells a waiting command that its order is carried out, or why not.
pub type Done = oneshot::Sender<Result<(), String>>;
