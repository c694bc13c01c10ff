//! `[accounts]`: the site's rules, the same for every source.

use serde::{Deserialize, Serialize};

use super::error::{Invalid, require};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, default)]
pub struct Accounts {
    /// Bounds on a user's uid and primary gid, and on a group's gid.
    pub min_id: u32,
    pub max_id: u32,
    pub shadow: bool,
    /// For an entry with no such attribute. Only when set does it also fill an empty field of a passwd line.
    pub default_home: Option<String>,
    pub default_shell: Option<String>,
    pub override_home: Option<String>,
    pub override_shell: Option<String>,
    pub exclude_users: Vec<String>,
    pub exclude_groups: Vec<String>,
    pub fold_case: bool,
    pub list_members: bool,
    pub private_groups: bool,
}

impl Default for Accounts {
    fn default() -> Self {
        Self {
            min_id: 1,
            max_id: u32::MAX - 1,
            shadow: false,
            default_home: None,
            default_shell: None,
            override_home: None,
            override_shell: None,
            exclude_users: Vec::new(),
            exclude_groups: Vec::new(),
            fold_case: false,
            list_members: true,
            private_groups: false,
        }
    }
}

impl Accounts {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require(self.min_id >= 1, "accounts.min_id", "must be at least 1, since id 0 is never served")?;
        require(self.max_id >= self.min_id, "accounts.max_id", "is below min_id; raise it or leave it out")?;
        for (key, path) in [
            ("accounts.default_home", &self.default_home),
            ("accounts.default_shell", &self.default_shell),
            ("accounts.override_home", &self.override_home),
            ("accounts.override_shell", &self.override_shell),
        ] {
            let clean = !path.as_deref().unwrap_or_default().contains([':', '\n', '\0']);
            require(clean, key, "cannot stand in a passwd line; remove the colon, newline or NUL")?;
        }
        Ok(())
    }
}
