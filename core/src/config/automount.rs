//! `[automount]`: automount maps from the directory.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::{Invalid, require};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Automount {
    /// Where the map files are written.
    pub directory: PathBuf,
}

impl Default for Automount {
    fn default() -> Self {
        Self {
            directory: "/var/lib/nsswarm/automount".into(),
        }
    }
}

impl Automount {
    /// The folder's path goes into lines of map files, where it must be one plain word.
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-".contains(byte);
        let bytes = self.directory.as_os_str().as_encoded_bytes();
        require(
            self.directory.is_absolute() && bytes.iter().all(is_plain),
            "automount.directory",
            "must be an absolute path of letters, digits, dots, hyphens and underscores; choose such a folder",
        )
    }
}
