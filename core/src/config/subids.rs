//! `[subids]`: subordinate ids for rootless containers.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Subids {
    /// The lowest uid whose range is worked out. Absent: ranges come from the directory.
    pub first_uid: Option<u32>,
}
