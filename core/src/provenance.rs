//! What only the daemon can tell `nsswarm explain`, since it alone has the entries behind the
//! snapshot.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The entry that is served under the name: a DN, or a map and a name.
    pub origin: Option<String>,
    /// The name of that entry's source.
    pub source: Option<String>,
    /// Where each field came from: the entry, an override or a setting.
    pub fields: BTreeMap<String, String>,
    /// For each gid of a user, the groups from the one that lists the user up to the one with that
    /// gid.
    pub paths: BTreeMap<u32, Vec<String>>,
    /// What was left out of the entries with this name, and why.
    pub skipped: Vec<String>,
    /// Why the name is not served.
    pub absence: Option<String>,
}
