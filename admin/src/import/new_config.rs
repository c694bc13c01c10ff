//! The configuration that an import makes of one directory, with what the admin should know about it.

use std::fmt::Display;

use nsswarm_core::config::{Config, SITE_SOURCE};
use nsswarm_core::text::printable;
use toml_edit::{DocumentMut, Item, Table, Value};

use super::access::Rules;
use super::automount::Maps;
use super::opt_ins::Offer;

/// The tables of a configuration, in the order of writing.
const TABLES: [&str; 14] = [
    "source",
    "source.id_ranges",
    "source.users",
    "source.groups",
    "source.netgroups",
    "source.automount",
    "source.sudo",
    "source.subids",
    "source.ipa",
    "accounts",
    "access",
    "automount",
    "sudo",
    "subids",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// The configuration cannot work until the admin supplies this.
    Missing,
    /// Users or groups would get other numbers than they have now.
    Ids,
    /// A bar on logins, or a record of them, that neither nsswarm nor the old PAM module keeps.
    Safeguard,
    /// An option that affects answers and has no equivalent.
    Lost,
    /// A rule about who may log in that only the old tool can enforce.
    Access,
    /// Work that stays with the old tool.
    Stays,
    Remark,
}

impl Note {
    pub const ALL: [Self; 7] = [
        Self::Missing,
        Self::Ids,
        Self::Safeguard,
        Self::Lost,
        Self::Access,
        Self::Stays,
        Self::Remark,
    ];

    pub fn heading(self) -> &'static str {
        match self {
            Self::Missing => "To do before nsswarm can start:",
            Self::Ids => "Ids would change, so files would belong to the wrong owners:",
            Self::Safeguard => "Safeguards that would end, so `nsswarm enable` refuses to switch:",
            Self::Lost => "Not carried over, so answers may differ:",
            Self::Access => "Access rules that the old tool's PAM module keeps deciding:",
            Self::Stays => "Still the old tool's job, so keep it running for these:",
            Self::Remark => "Worth knowing:",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NewConfig {
    document: DocumentMut,
    /// The name of sssd's domain.
    pub(crate) domain: Option<String>,
    /// What [`Self::choose_sudo`] and [`Self::choose_subids`] write.
    pub(super) sudo: Offer,
    pub(super) subids: Offer,
    /// What [`Self::choose_automount`] writes.
    pub(super) maps: Maps,
    /// Whether one of the safeguards that would end keeps users out.
    pub lets_more_in: bool,
    /// The notes of each kind.
    notes: [Vec<String>; Note::ALL.len()],
    pub(super) access: Rules,
    /// It goes into a file of its own, and into no note.
    pub password: Option<Vec<u8>>,
}

impl NewConfig {
    pub(super) fn empty() -> Self {
        let mut new = Self::default();
        for path in TABLES {
            let mut table = Table::new();
            // An implicit table is written only once it has a key.
            table.set_implicit(true);
            *item_at(&mut new.document, path) = Item::Table(table);
        }
        new
    }

    /// The name of the domain, as far as a source's name can hold it.
    pub(super) fn source_name(&self) -> Option<String> {
        let domain = self.domain.as_ref()?;
        if domain == SITE_SOURCE {
            return Some(format!("{domain}-domain"));
        }
        let is_odd = |letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter);
        Some(format!("{:.64}", domain.replace(is_odd, "_")))
    }

    /// A line, marked as one about this domain.
    pub(super) fn within_domain(&self, line: &str) -> String {
        match &self.domain {
            Some(domain) => printable(format!("[domain/{domain}] {line}")),
            None => line.to_owned(),
        }
    }

    /// Has one of `TABLES` written although it has no key.
    pub(super) fn add_table(&mut self, path: &str) {
        if let Some(table) = item_at(&mut self.document, path).as_table_mut() {
            table.set_implicit(false);
        }
    }

    /// `key` is dotted, as in `source.base`.
    pub(super) fn set(&mut self, key: &str, value: impl Into<Value>) {
        *item_at(&mut self.document, key) = toml_edit::value(value);
    }

    pub(super) fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    /// Sets a flag that is off by default, unless it is off.
    pub(super) fn set_flag(&mut self, key: &str, is_on: bool) {
        self.set_some(key, is_on.then_some(true));
    }

    /// Sets a list, unless it is empty.
    pub(super) fn set_list(&mut self, key: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.set(key, Value::from_iter(items));
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(super) fn has_keys(&self, table: &str) -> bool {
        let table = self.get(table).and_then(Item::as_table);
        table.is_some_and(|table| !table.is_empty())
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    pub(super) fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.as_integer()?.try_into().ok()
    }

    /// The texts in a list. A single text counts as a list of one.
    pub(super) fn list(&self, key: &str) -> Vec<&str> {
        if let Some(only) = self.text(key) {
            return vec![only];
        }
        let items = self.get(key).and_then(Item::as_array).into_iter().flatten();
        items.filter_map(Value::as_str).collect()
    }

    fn get(&self, key: &str) -> Option<&Item> {
        key.split('.').try_fold(self.document.as_item(), Item::get)
    }

    /// The bases under which entries of one kind, such as `users`, are searched for.
    pub(super) fn bases(&self, kind: &str) -> Vec<&str> {
        let mut bases = self.list(&format!("source.{kind}.bases"));
        if bases.is_empty() {
            bases.extend(self.text("source.base"));
        }
        bases
    }

    /// One check for all that an old tool lets pass and we do not, such as a filter with a bracket
    /// missing.
    pub(super) fn note_unusable_value(&mut self) {
        if !self.has_notes(Note::Missing)
            && let Err(fault) = Config::parse(&self.render("/password"))
        {
            let fault = fault.to_string();
            let (_line, why) = fault.split_once(": ").unwrap_or(("", &fault));
            self.note(Note::Missing, "a value is unusable", why);
        }
    }

    /// Notes an option that keeps users out through the answers to lookups, so that the old PAM
    /// module cannot stand in for it.
    pub(super) fn note_lost_bar(&mut self, option: &str, text: &str) {
        self.note(Note::Safeguard, option, text);
        self.lets_more_in = true;
    }

    /// `option` is the old tool's name for what the note is about.
    pub(super) fn note(&mut self, kind: Note, option: impl Display, text: impl Display) {
        let note = printable(format!("{option}: {text}"));
        let notes = &mut self.notes[kind as usize];
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(super) fn notes(&self, kind: Note) -> impl Iterator<Item = &str> {
        self.notes[kind as usize].iter().map(String::as_str)
    }

    pub(super) fn has_notes(&self, kind: Note) -> bool {
        self.notes(kind).next().is_some()
    }

    /// Whether the configuration names a password file.
    pub(super) fn binds(&self) -> bool {
        self.has("source.bind_dn")
    }

    /// The text of a configuration that has this source alone.
    pub(crate) fn render(&self, password_file: &str) -> String {
        let comments = comments(|kind| self.notes[kind as usize].clone());
        format!("{comments}{}", self.document(password_file))
    }

    pub(super) fn document(&self, password_file: &str) -> DocumentMut {
        let mut document = self.document.clone();
        if self.binds() {
            document["source"]["bind_password_file"] = toml_edit::value(password_file);
        }
        document
    }
}

/// The comments on what is missing or lost. They head a configuration, since a terminal's output is
/// soon gone.
pub(super) fn comments(notes_of: impl Fn(Note) -> Vec<String>) -> String {
    let mut comments = String::new();
    for kind in Note::ALL {
        let notes = notes_of(kind);
        if !notes.is_empty() && !matches!(kind, Note::Stays | Note::Remark) {
            comments += &format!("# {}\n", kind.heading());
            for note in notes {
                comments += &format!("#   {note}\n");
            }
            comments.push('\n');
        }
    }
    comments
}

/// The item under a dotted key. Tables on the way that do not exist are written as dotted keys.
fn item_at<'a>(document: &'a mut DocumentMut, key: &str) -> &'a mut Item {
    let mut dotted = Table::new();
    dotted.set_dotted(true);
    let mut item = document.as_item_mut();
    for name in key.split('.') {
        item = item[name].or_insert(Item::Table(dotted.clone()));
    }
    item
}
