//! Entries that are not served, and why.

use serde::{Deserialize, Serialize};

/// An entry that is left out, in whole or in part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub entry: String,
    pub reason: String,
}
