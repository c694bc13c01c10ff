//! Turns a fault in the configuration into one message with its line.

use std::fmt::Display;

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use toml::de::DeTable;

/// A value that has the right type and still cannot work.
#[derive(Debug)]
pub struct Invalid {
    key: &'static str,
    complaint: String,
}

impl Invalid {
    /// `key` is dotted, as in `source.base`. The complaint continues a sentence that begins with it.
    pub fn new(key: &'static str, complaint: impl Display) -> Self {
        Self { key, complaint: complaint.to_string() }
    }
}

pub fn require(holds: bool, key: &'static str, complaint: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(key, complaint)) }
}

pub struct Document<'a>(pub &'a str);

impl Document<'_> {
    pub fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        toml::from_str(self.0).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            let message = error.message().trim_end();
            if let Some(names) = message.strip_prefix("unknown field ") {
                let key = names.split('`').nth(1).unwrap_or_default();
                match super::table_of(key) {
                    Some(table) => anyhow!("line {line}: `{key}` belongs under [{table}]; move it there"),
                    None => anyhow!("line {line}: unknown key {}", suggest(names)),
                }
            } else if let Some(names) = message.strip_prefix("unknown variant ") {
                anyhow!("line {line}: unknown value {names}")
            } else if let Some(name) = message.strip_prefix("missing field ") {
                anyhow!("line {line}: {name} is missing; add it")
            } else {
                let message = message.replace("expected a sequence", r#"write a list in brackets, as in ["a", "b"]"#);
                // The text is not quoted, since a password may have been pasted there.
                let key = self.0.lines().nth(line - 1).and_then(|text| text.split_once('=')).map(|(key, _)| key.trim());
                anyhow!("line {line}: {}{message}", key.map(|key| format!("{key}: ")).unwrap_or_default())
            }
        })
    }

    /// Blames the key's line, or its table's if the key is absent.
    pub fn locate(&self, invalid: Invalid) -> anyhow::Error {
        let root = DeTable::parse(self.0).ok();
        let mut table = root.as_ref().map(|root| root.get_ref());
        let mut offset = 0;
        for part in invalid.key.split('.') {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(part)) else { break };
            offset = key.span().start;
            table = value.get_ref().as_table();
        }
        anyhow!("line {}: {} {}", self.line_at(offset), invalid.key, invalid.complaint)
    }

    fn line_at(&self, offset: usize) -> usize {
        self.0.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }
}

/// `names` is serde's list: the unknown name and then the known ones, each in backquotes.
fn suggest(names: &str) -> String {
    let mut names = names.split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default();
    let likeness = |known: &&str| strsim::jaro_winkler(&unknown.to_lowercase(), known);
    match names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) => format!("`{unknown}`; the nearest known one is `{nearest}`"),
        None => format!("`{unknown}`; remove it"),
    }
}
