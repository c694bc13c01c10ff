//! A configuration in the making, with what the admin should know about it.

use std::fmt::{Display, Write};
use std::path::Path;

use toml::Value;

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// The configuration cannot work until the admin supplies this.
    Missing,
    /// An option that affects answers and has no equivalent.
    Lost,
    /// Work that stays with the old tool.
    Stays,
    Remark,
}

impl Concern {
    pub const ALL: [Self; 4] = [Self::Missing, Self::Lost, Self::Stays, Self::Remark];

    pub fn heading(self) -> &'static str {
        match self {
            Self::Missing => "To do before nsswarm can start:",
            Self::Lost => "Not carried over, so answers may differ:",
            Self::Stays => "Still the old tool's job, so keep it running for these:",
            Self::Remark => "Worth knowing:",
        }
    }
}

#[derive(Debug, Default)]
pub struct Draft {
    /// Dotted keys, in the order of writing.
    settings: Vec<(String, Value)>,
    notes: Vec<(Concern, String)>,
    /// It goes into a file of its own, and into no note.
    pub password: Option<Vec<u8>>,
}

impl Draft {
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.settings.retain(|(known, _)| known != key);
        self.settings.push((key.to_owned(), value.into()));
    }

    pub(super) fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        self.settings.iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// `option` is the old tool's name for what the note is about.
    pub(super) fn note(&mut self, concern: Concern, option: impl Display, text: impl Display) {
        let note = (concern, printable(format!("{option}: {text}")));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn notes(&self, concern: Concern) -> impl Iterator<Item = &str> {
        self.notes.iter().filter(move |(each, _)| *each == concern).map(|(_, text)| text.as_str())
    }

    /// Whether the configuration names a password file.
    pub fn binds(&self) -> bool {
        self.get("source.bind_dn").is_some()
    }

    /// The text of the configuration. What is missing or lost heads it, since a terminal's output is soon gone.
    pub fn render(&self, password_file: &Path) -> String {
        let mut text = String::new();
        for concern in [Concern::Missing, Concern::Lost] {
            let notes: String = self.notes(concern).flat_map(|note| ["#   ", note, "\n"]).collect();
            if !notes.is_empty() {
                let _ = writeln!(text, "# {}\n{notes}", concern.heading());
            }
        }
        let tables = ["source", "source.id_ranges", "source.users", "source.groups", "source.netgroups", "accounts"];
        for table in tables {
            let mut lines = String::new();
            for (key, value) in &self.settings {
                let home = tables.iter().rfind(|table| key.starts_with(&format!("{table}.")));
                if home == Some(&table) {
                    let _ = writeln!(lines, "{} = {value}", &key[table.len() + 1..]);
                    if key == "source.bind_dn" {
                        let path = Value::from(password_file.to_string_lossy().as_ref());
                        let _ = writeln!(lines, "bind_password_file = {path}");
                    }
                }
            }
            if !lines.is_empty() {
                let _ = write!(text, "{}[{table}]\n{lines}", if table == "source" { "" } else { "\n" });
            }
        }
        text
    }
}
