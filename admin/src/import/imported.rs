//! The result of an import: one source for each of the old tool's directories, as one file.

use std::path::{Path, PathBuf};

use anyhow::Result;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table};

use super::new_config::comments;
use super::{NewConfig, Note, TlsFile};

/// The keys of `[access]` that are the same for every source.
const SHARED_ACCESS_KEYS: [&str; 2] = ["scope", "node_name"];
/// The tables that belong to no source.
const SHARED_TABLES: [&str; 3] = ["automount", "sudo", "subids"];

/// What the directory is to be trusted with, besides accounts.
#[derive(Clone, Copy, Debug, Default)]
pub struct OptIns {
    pub automount: bool,
    pub sudo: bool,
    pub subids: bool,
}

/// A source's bind password, and the file for it.
pub struct PasswordFile<'a> {
    pub path: PathBuf,
    /// `None` if the admin must supply it.
    pub password: Option<&'a [u8]>,
}

#[derive(Debug)]
pub struct Imported {
    /// In order of precedence, each as if it were the only one. There is at least one.
    pub(super) sources: Vec<NewConfig>,
}

impl Imported {
    /// Turns on what is wanted, and names the rest where this host uses it.
    pub fn choose(&mut self, wanted: OptIns) -> Result<()> {
        // Where the old tool trusted some directories with these, no other gains that trust.
        let some_have_maps = self.sources.iter().any(|new| new.maps.are_in_use);
        let some_have_sudo = self.sources.iter().any(|new| new.sudo.is_provided);
        for new in &mut self.sources {
            if some_have_maps && !new.maps.are_in_use {
                new.maps.filter = Some("(!(objectClass=*))".into());
            }
            new.choose_automount(wanted.automount);
            new.choose_sudo(wanted.sudo, some_have_sudo)?;
            new.choose_subids(wanted.subids);
        }
        Ok(())
    }

    /// The name of a source in the configuration, if there are several.
    pub(super) fn name_of(&self, new: &NewConfig) -> Option<String> {
        new.source_name().filter(|_| self.sources.len() > 1)
    }

    /// Points the configuration at copies in `folder` of the files that the daemon cannot read.
    pub fn copy_tls_files(&mut self, folder: &Path) -> Vec<TlsFile> {
        let names = Vec::from_iter(self.sources.iter().map(|new| self.name_of(new)));
        let mut copies = Vec::new();
        for (new, name) in self.sources.iter_mut().zip(names) {
            copies.extend(new.copy_tls_files(folder, &with_name("imported", name)));
        }
        copies
    }

    fn password_path(&self, new: &NewConfig, folder: &Path) -> PathBuf {
        folder.join(with_name("bind-password", self.name_of(new)))
    }

    /// The files in `folder` that the configuration names for passwords.
    pub fn password_files(&self, folder: &Path) -> Vec<PasswordFile<'_>> {
        let mut files = Vec::new();
        for new in self.sources.iter().filter(|new| new.binds()) {
            files.push(PasswordFile {
                path: self.password_path(new, folder),
                password: new.password.as_deref(),
            });
        }
        files
    }

    /// A note that does not hold for every source begins with its domain.
    pub fn notes(&self, kind: Note) -> Vec<String> {
        let is_common = |note| {
            let has_it = |new: &NewConfig| new.notes(kind).any(|own| own == note);
            self.sources.iter().all(has_it)
        };
        let mut notes = Vec::new();
        for new in &self.sources {
            for note in new.notes(kind) {
                let note = match is_common(note) {
                    true => note.to_owned(),
                    false => new.within_domain(note),
                };
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        notes
    }

    pub fn has_notes(&self, kind: Note) -> bool {
        self.sources.iter().any(|new| new.has_notes(kind))
    }

    /// Whether one of the safeguards that would end keeps users out.
    pub fn lets_more_in(&self) -> bool {
        self.sources.iter().any(|new| new.lets_more_in)
    }

    /// The text of a configuration whose password files are in `folder`.
    pub fn render(&self, folder: &Path) -> String {
        let document_of = |new: &NewConfig| {
            let path = self.password_path(new, folder);
            new.document(&path.to_string_lossy())
        };
        let mut document = DocumentMut::new();
        if let [only] = &self.sources[..] {
            document = document_of(only);
        } else {
            document["source"] = Item::ArrayOfTables(ArrayOfTables::new());
            for new in &self.sources {
                let name = new.source_name().unwrap_or_default();
                add_source(&mut document, &name, document_of(new));
            }
        }
        format!("{}{document}", comments(|kind| self.notes(kind)))
    }
}

fn with_name(stem: &str, source: Option<String>) -> String {
    match source {
        Some(source) => format!("{stem}-{source}"),
        None => stem.to_owned(),
    }
}

/// Adds a configuration with a single `[source]` to `whole`, as one more `[[source]]`.
fn add_source(whole: &mut DocumentMut, name: &str, mut single: DocumentMut) {
    let mut take_table = |key| match single.remove(key) {
        Some(Item::Table(table)) => table,
        _ => Table::new(),
    };
    let mut source = Table::new();
    source["name"] = toml_edit::value(name);
    source.extend(take_table("source"));
    source["accounts"] = Item::Table(take_table("accounts"));

    let mut access = take_table("access");
    for key in SHARED_ACCESS_KEYS {
        if let Some(value) = access.remove(key) {
            let shared = whole["access"].or_insert(toml_edit::table());
            shared[key].or_insert(value);
        }
    }
    source["access"] = Item::Table(access);
    for key in SHARED_TABLES {
        whole[key].or_insert(Item::Table(take_table(key)));
    }
    if let Some(sources) = whole["source"].as_array_of_tables_mut() {
        sources.push(source);
    }
}
