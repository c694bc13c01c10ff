//! The text of a configuration file. Each fault in it becomes one message with its line.
//!
//! No message quotes a line, since a password may have been pasted there.

use std::rc::Rc;

use anyhow::{anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Error as PathError, Segment};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue, Error};

use super::Invalid;
use super::hints::{self, ANY_NAME};

/// A key and its value.
type Pair<'a> = (Spanned<DeString<'a>>, Spanned<DeValue<'a>>);

#[derive(Clone)]
pub(super) struct Document<'a> {
    text: &'a str,
    /// The offset of each line feed.
    line_ends: Rc<[usize]>,
    root: Spanned<DeTable<'a>>,
}

impl<'a> Document<'a> {
    pub(super) fn parse(text: &'a str) -> anyhow::Result<Self> {
        let root = DeTable::parse(text).map_err(|error| syntax_error(text, &error))?;
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Ok(Self {
            text,
            line_ends,
            root,
        })
    }

    /// Takes a key out of the table at `path`, and gives a document that has only that key.
    pub(super) fn take(&mut self, path: &[&str], key: &str) -> Self {
        let mut table = Some(self.root.get_mut());
        for name in path {
            table = match table.and_then(|it| it.get_mut(*name)).map(Spanned::get_mut) {
                Some(DeValue::Table(inner)) => Some(inner),
                _ => None,
            };
        }
        let taken = table.and_then(|table| table.remove_entry(key));
        self.of_keys(taken)
    }

    fn of_keys(&self, keys: impl IntoIterator<Item = Pair<'a>>) -> Self {
        Self {
            text: self.text,
            line_ends: Rc::clone(&self.line_ends),
            root: Spanned::new(self.root.span(), keys.into_iter().collect()),
        }
    }

    /// For a key whose value is an array, a document for each item, with that item as the value.
    pub(super) fn each(&self, key: &str) -> Vec<Self> {
        let Some((key, value)) = self.root.get_ref().get_key_value(key) else {
            return Vec::new();
        };
        let Some(items) = value.get_ref().as_array() else {
            return vec![self.clone()];
        };
        let at = |item: &Spanned<_>| Spanned::new(item.span(), key.get_ref().clone());
        let documents = items
            .iter()
            .map(|item| self.of_keys([(at(item), item.clone())]));
        documents.collect()
    }

    /// Adds the keys of another document. Where both have a table, its keys replace ours.
    pub(super) fn overlay(&mut self, other: Self) {
        let root = self.root.get_mut();
        for (key, mut value) in other.root.into_inner() {
            if let Some(DeValue::Table(earlier)) = root.remove(&key).map(Spanned::into_inner)
                && let DeValue::Table(later) = value.get_mut()
            {
                for (key, value) in earlier {
                    later.entry(key).or_insert(value);
                }
            }
            root.insert(key, value);
        }
    }

    /// Reads the whole document, and refuses a key that `T` does not take. `example` is a `T` with
    /// every key, from which errors take their cures.
    pub(super) fn read<T: DeserializeOwned>(&self, example: &Value) -> anyhow::Result<T> {
        let mut unknown = None;
        let result = self.deserialize(&mut |path| {
            unknown.get_or_insert_with(|| keys_of(&path));
        });
        // A misspelt key comes first, since it is also why the right one is missing.
        match unknown {
            Some(path) => Err(self.unknown_key(&path, example)),
            None => result.map_err(|error| self.wrong_value(&error, example)),
        }
    }

    /// Reads the whole document, and tells `note_unknown` of each key that `T` does not take. That
    /// is no generic, or each `T` would get its own copy of the code for every table.
    pub(super) fn deserialize<T: DeserializeOwned>(
        &self,
        mut note_unknown: &mut dyn FnMut(serde_ignored::Path),
    ) -> Result<T, PathError<Error>> {
        let input = toml::Deserializer::from(self.root.clone());
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(input, &mut note_unknown))
    }

    /// Blames the key's line, or its table's if the key is absent.
    pub(super) fn locate(&self, invalid: Invalid) -> anyhow::Error {
        let key = invalid.key.clone();
        self.locate_at(&Vec::from_iter(key.split('.')), invalid)
    }

    /// The same for a key at `path`, whose names may hold dots.
    pub(super) fn locate_at(&self, path: &[&str], invalid: Invalid) -> anyhow::Error {
        let (line, _) = self.find(path);
        anyhow!("line {line}: {} {}", invalid.key, invalid.complaint)
    }

    fn wrong_value(&self, error: &PathError<Error>, example: &Value) -> anyhow::Error {
        let mut path = Vec::new();
        for segment in error.path() {
            if let Segment::Map { key } = segment {
                path.push(key.as_str());
            }
        }
        let line = line_at(self.text, error.inner().span().unwrap_or_default().start);
        if let Some(fault) = self.dotted_name(&path, example) {
            return anyhow!("line {line}: {fault}");
        }
        let message = hints::in_plain_words(error.inner().message().trim_end());
        let key = path.last().unwrap_or(&"");
        let expected = hints::at(example, &path);
        match (expected, self.find(&path).1) {
            (Value::Array(_), Some(value)) if !value.is_array() => {
                let cure = r#"write a list in brackets, as in ["a", "b"]"#;
                anyhow!("line {line}: {key}: is no list; {cure}")
            }
            (Value::Object(_), Some(value)) if !value.is_table() => {
                let table = path.join(".");
                anyhow!("line {line}: {key}: is no table; write [{table}] above its keys")
            }
            // A table as a whole is at fault only if it lacks a key.
            (Value::Object(_), _) => anyhow!("line {line}: {message}; add it"),
            _ => anyhow!("line {line}: {key}: {message}"),
        }
    }

    fn unknown_key(&self, path: &[String], example: &Value) -> anyhow::Error {
        let (line, _) = self.find(path);
        let (key, table) = path.split_last().expect("an unknown key has a name");
        let fault = self.dotted_name(path, example);
        let fault = fault.unwrap_or_else(|| hints::unknown_key(key, table, example));
        anyhow!("line {line}: {fault}")
    }

    /// The fault and its cure, if `path` is that of a header such as `[users.ana.b]`.
    fn dotted_name(&self, path: &[impl AsRef<str>], example: &Value) -> Option<String> {
        let [table, first, second] = path else {
            return None;
        };
        let table = table.as_ref();
        example[table].get(ANY_NAME)?;
        let mut name = format!("{}.{}", first.as_ref(), second.as_ref());
        let mut keys = self.find(path).1?.as_table()?;
        while let Some((part, value)) = keys.iter().next()
            && let Some(inner) = value.get_ref().as_table()
        {
            name = format!("{name}.{}", part.get_ref());
            keys = inner;
        }
        Some(format!(
            "a name with a dot needs quotes; write [{table}.{name:?}]"
        ))
    }

    /// The line and the value of the key at `path`. An absent key has the line of its table.
    pub(super) fn find(&self, path: &[impl AsRef<str>]) -> (usize, Option<&DeValue<'a>>) {
        let mut table = Some(self.root.get_ref());
        let mut found = (1, None);
        for name in path {
            let Some((key, value)) = table.and_then(|table| table.get_key_value(name.as_ref()))
            else {
                return (found.0, None);
            };
            let line = self
                .line_ends
                .partition_point(|&end| end < key.span().start)
                + 1;
            found = (line, Some(value.get_ref()));
            table = value.get_ref().as_table();
        }
        found
    }
}

/// The text of a file in UTF-8, or in UTF-16 with a byte-order mark.
pub(super) fn text_of(bytes: &[u8]) -> anyhow::Result<String> {
    let text = String::from_utf8_lossy(&crate::text::decode(bytes)).into_owned();
    let is_damaged = |line: &str| line.contains([char::REPLACEMENT_CHARACTER, '\0']);
    if let Some(index) = text.lines().position(is_damaged) {
        let line = index + 1;
        bail!("line {line}: is not UTF-8; save the file as UTF-8, or convert it with iconv");
    }
    Ok(text)
}

fn syntax_error(text: &str, error: &Error) -> anyhow::Error {
    let offset = error.span().unwrap_or_default().start;
    let line = line_at(text, offset);
    let message = error.message().trim_end();
    if let Some(letter) = text.get(offset..).and_then(|rest| rest.chars().next())
        && !letter.is_ascii()
    {
        let code = u32::from(letter);
        return anyhow!(
            "line {line}: has the character U+{code:04X} outside quotes, as text pasted from a web \
             page may; type the line again with plain spaces and quotes"
        );
    }
    let written = text.lines().nth(line - 1).unwrap_or("").trim_start();
    if written.trim_start_matches('[').starts_with("source]") {
        return anyhow!(
            "line {line}: {message}; for several sources, write [[source]] above each, and give each a name"
        );
    }
    match written.split_once('=') {
        None if written.starts_with('[') && written.contains(['@', '$']) => {
            anyhow!(
                r#"line {line}: {message}; put the name in quotes, as in [overrides."ana@lab"]"#
            )
        }
        Some((key, _)) => anyhow!("line {line}: {}: {message}", key.trim()),
        None => anyhow!("line {line}: {message}"),
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    let before = text.bytes().take(offset);
    before.filter(|&byte| byte == b'\n').count() + 1
}

/// The keys that lead to an ignored value.
fn keys_of(path: &serde_ignored::Path) -> Vec<String> {
    use serde_ignored::Path;
    match path {
        Path::Root => Vec::new(),
        Path::Map { parent, key } => [keys_of(parent), vec![key.clone()]].concat(),
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => keys_of(parent),
    }
}
