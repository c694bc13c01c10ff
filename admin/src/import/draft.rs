//! A configuration in the making, with what the admin should know about it.

use std::fmt::Display;

use nsswarm_core::text::printable;
use toml::Value;

use super::access::Rules;

/// The tables of a configuration, in the order of writing.
const TABLES: [&str; 9] = [
    "source",
    "source.id_ranges",
    "source.users",
    "source.groups",
    "source.netgroups",
    "source.automount",
    "accounts",
    "access",
    "automount",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// The configuration cannot work until the admin supplies this.
    Missing,
    /// Users or groups would get other numbers than they have now.
    Ids,
    /// An option that affects answers and has no equivalent.
    Lost,
    /// A rule about who may log in that only the old tool can enforce.
    Access,
    /// Work that stays with the old tool.
    Stays,
    Remark,
}

impl Concern {
    pub const ALL: [Self; 6] = [
        Self::Missing,
        Self::Ids,
        Self::Lost,
        Self::Access,
        Self::Stays,
        Self::Remark,
    ];

    pub fn heading(self) -> &'static str {
        match self {
            Self::Missing => "To do before nsswarm can start:",
            Self::Ids => "Ids would change, so files would belong to the wrong owners:",
            Self::Lost => "Not carried over, so answers may differ:",
            Self::Access => "Access rules that the old tool's PAM module keeps deciding:",
            Self::Stays => "Still the old tool's job, so keep it running for these:",
            Self::Remark => "Worth knowing:",
        }
    }
}

#[derive(Debug, Default)]
pub struct Draft {
    /// Dotted keys, in the order of writing.
    settings: Vec<(String, Value)>,
    /// The settings that would serve the old tool's automount maps. The admin must ask for them.
    automount: Vec<(String, Value)>,
    notes: Vec<(Concern, String)>,
    pub(super) access: Rules,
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

    /// Sets a list, unless it is empty.
    pub(super) fn set_list(&mut self, key: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.set(key, items);
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(super) fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.as_integer()?.try_into().ok()
    }

    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        match self.get(key) {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            _ => Vec::new(),
        }
    }

    fn get(&self, key: &str) -> Option<&Value> {
        let (_, value) = self.settings.iter().find(|(known, _)| known == key)?;
        Some(value)
    }

    /// Keeps ready the settings for the automount maps under `bases`, or under the general base if there are none.
    pub(super) fn offer_automount(&mut self, bases: Vec<String>) {
        if !bases.is_empty() {
            self.automount
                .push(("source.automount.bases".into(), bases.into()));
        }
        self.automount.push((
            "automount.directory".into(),
            "/var/lib/nsswarm/automount".into(),
        ));
    }

    /// Turns the automount maps on, or says how to if the old tool serves some.
    pub fn choose_automount(&mut self, is_wanted: bool) {
        if is_wanted {
            if self.automount.is_empty() {
                self.offer_automount(Vec::new());
            }
            self.settings.append(&mut self.automount);
        } else if !self.automount.is_empty() {
            let choice = "`nsswarm init --automount` takes them over, \
                and trusts the directory with what root mounts";
            self.note(Concern::Stays, "automount maps", choice);
        }
    }

    /// `option` is the old tool's name for what the note is about.
    pub(super) fn note(&mut self, concern: Concern, option: impl Display, text: impl Display) {
        let note = (concern, printable(format!("{option}: {text}")));
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn notes(&self, concern: Concern) -> impl Iterator<Item = &str> {
        self.notes
            .iter()
            .filter(move |(each, _)| *each == concern)
            .map(|(_, text)| text.as_str())
    }

    pub fn has_notes(&self, concern: Concern) -> bool {
        self.notes(concern).next().is_some()
    }

    /// Whether the configuration names a password file.
    pub fn binds(&self) -> bool {
        self.has("source.bind_dn")
    }

    /// The text of the configuration. What is missing or lost heads it, since a terminal's output is soon gone.
    pub fn render(&self, password_file: &str) -> String {
        let mut paragraphs = Vec::new();
        for concern in [
            Concern::Missing,
            Concern::Ids,
            Concern::Lost,
            Concern::Access,
        ] {
            if self.has_notes(concern) {
                let mut comment = format!("# {}\n", concern.heading());
                for note in self.notes(concern) {
                    comment += &format!("#   {note}\n");
                }
                paragraphs.push(comment);
            }
        }
        for table in TABLES {
            let lines = self.lines_of(table, password_file);
            if !lines.is_empty() {
                paragraphs.push(format!("[{table}]\n{lines}"));
            }
        }
        paragraphs.join("\n")
    }

    fn lines_of(&self, table: &str, password_file: &str) -> String {
        let mut lines = String::new();
        for (key, value) in &self.settings {
            let innermost = TABLES
                .into_iter()
                .rfind(|table| key.starts_with(&format!("{table}.")));
            if innermost != Some(table) {
                continue;
            }
            lines += &format!("{} = {value}\n", &key[table.len() + 1..]);
            if key == "source.bind_dn" {
                lines += &format!("bind_password_file = {}\n", Value::from(password_file));
            }
        }
        lines
    }
}
