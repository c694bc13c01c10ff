//! What a watcher reports about how it listens.

use serde::{Deserialize, Serialize};

/// How changes are being found, in words for `status` and `doctor`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    /// Completes "edits are found by".
    pub changes: String,
    /// Completes "deletions are found by".
    pub deletions: String,
    /// The setting on the server that would make either faster.
    pub advice: Option<String>,
}
