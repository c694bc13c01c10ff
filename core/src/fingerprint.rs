//! Tells whether the settings have changed since the stored data was fetched, and how much that
//! matters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The keys and tables of the configuration file that choose which entries and attributes are
/// fetched. A key that a later release adds under one of them must default to absent, false or
/// empty, or an upgrade would lift the guard.
///
/// The servers and the credentials are not among them: another of those should show the same
/// directory.
const SCOPE: [&str; 20] = [
    "source.kind",
    "source.directory",
    "source.domain",
    "source.netid",
    "source.base",
    "source.schema",
    "source.id_mapping",
    "source.id_ranges",
    "source.uid_offset",
    "source.gid_offset",
    "source.zero_never_expires",
    "source.users",
    "source.groups",
    "source.netgroups",
    "source.automount.bases",
    "source.automount.filter",
    "source.sudo.bases",
    "source.sudo.filter",
    "source.ipa",
    "access.filter",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A hash of the settings that choose what is fetched. The guard yields to a change of these.
    pub scope: String,
    /// A hash of all settings that bear on the entries or on what is made of them. A change calls
    /// for a full fetch.
    pub all: String,
}

impl Fingerprint {
    /// `tables` has the tables of the configuration file that bear on the data, under the names
    /// that the file uses.
    pub fn of(tables: &Value) -> Self {
        let mut settings = BTreeMap::new();
        flatten("", tables, &mut settings);
        let all = digest(&settings);
        settings.retain(|key, _| is_in_scope(key));
        Self {
            scope: digest(&settings),
            all,
        }
    }
}

fn is_in_scope(key: &str) -> bool {
    let mut rests = SCOPE.iter().filter_map(|table| key.strip_prefix(table));
    rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Gathers each setting under its dotted key, leaving out those that are absent, false or empty.
fn flatten<'a>(key: &str, value: &'a Value, settings: &mut BTreeMap<String, &'a Value>) {
    match value {
        Value::Object(table) => {
            for (name, value) in table {
                let key = format!("{key}.{name}");
                flatten(key.trim_start_matches('.'), value, settings);
            }
        }
        Value::Null | Value::Bool(false) => {}
        Value::Array(list) if list.is_empty() => {}
        _ => drop(settings.insert(key.into(), value)),
    }
}

fn digest(settings: &BTreeMap<String, &Value>) -> String {
    let text = serde_json::to_vec(settings).expect("settings are plain data");
    format!("{:.32}", blake3::hash(&text))
}
