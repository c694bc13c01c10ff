//! What is lost of a configuration when `init --force` replaces it.

use std::collections::BTreeMap;

use nsswarm_core::text::{decode, printable};
use toml_edit::{DocumentMut, Item, TableLike, Value};

/// The tables that `init` writes only when it gets the flag of the same name.
const OPT_INS: [&str; 3] = ["automount", "subids", "sudo"];

/// A line for each setting of the `old` file that the `new` one drops or changes. No line shows a
/// value, since a password may have been pasted there. A file that is no TOML has no settings.
pub fn lost_settings(old: &[u8], new: &str) -> Vec<String> {
    let old = settings(&String::from_utf8_lossy(&decode(old)));
    let new = settings(new);
    let mut lines = Vec::new();
    for (key, value) in old {
        let fate = match new.get(&key) {
            Some(kept) if *kept == value => continue,
            Some(_) => "has another value".into(),
            None if OPT_INS.contains(&&*key) => {
                format!("is turned off; to keep it, run this with --{key}")
            }
            None => "is dropped".into(),
        };
        lines.push(printable(format!("{key} {fate}")));
    }
    lines
}

/// Each value by its dotted key. A table whose presence is a setting has an empty one.
fn settings(text: &str) -> BTreeMap<String, String> {
    let document: DocumentMut = text.parse().unwrap_or_default();
    let mut settings = BTreeMap::new();
    collect(document.as_table(), "", &mut settings);
    settings
}

fn collect(table: &dyn TableLike, prefix: &str, settings: &mut BTreeMap<String, String>) {
    for (name, item) in table.iter() {
        let key = format!("{prefix}{name}");
        if let Some(inner) = item.as_table_like() {
            collect(inner, &format!("{key}."), settings);
            if OPT_INS.contains(&&*key) || name == "ipa" {
                settings.insert(key, String::new());
            }
        } else if let Item::ArrayOfTables(tables) = item {
            // The first has no number, so that a single [source] compares with it.
            for (number, inner) in (1..).zip(tables) {
                match number {
                    1 => collect(inner, &format!("{key}."), settings),
                    _ => collect(inner, &format!("{key}[{number}]."), settings),
                }
            }
        } else if let Item::Value(value) = item {
            settings.insert(key, plain(value));
        }
    }
}

/// The value, whatever its quotes, spaces and comments.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.value().clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join("\n"),
        other => other.clone().decorated("", "").to_string(),
    }
}
