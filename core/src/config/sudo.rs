//! `[sudo]`: the directory's sudo rules.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Sudo {}
