//! The text of a configuration file. Each fault in it becomes one message with its line.
//!
//! No message quotes a line, since a password may have been pasted there.

use anyhow::{anyhow, bail};
use serde::de::{DeserializeOwned, Error as _};
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue, Error};

use super::shape::{self, Shape};
use crate::config::Invalid;

pub struct Document<'a>(pub &'a str);

impl<'a> Document<'a> {
    /// Refuses a document in which decoding has replaced bytes of a key or a value. Those in a comment change nothing.
    pub fn check_encoding(&self) -> anyhow::Result<()> {
        let damaged_line = match DeTable::parse(self.0) {
            Ok(root) => {
                let root = DeValue::Table(root.into_inner());
                self.first_replacement(&root)
                    .map(|offset| self.line_at(offset))
            }
            Err(error) => {
                // UTF-16 without a byte-order mark reads as text with NULs.
                let line = self.line_of(&error);
                let is_damaged = self
                    .text_of(line)
                    .contains([char::REPLACEMENT_CHARACTER, '\0']);
                is_damaged.then_some(line)
            }
        };
        if let Some(line) = damaged_line {
            bail!("line {line}: is not UTF-8; save the file as UTF-8, or convert it with iconv");
        }
        Ok(())
    }

    /// Reads the whole document, and refuses a key that `T` does not take.
    pub fn read<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        let mut unknown = None;
        let mut note_unknown = |path: serde_ignored::Path| {
            unknown.get_or_insert_with(|| keys_of(&path));
        };
        let input = serde_ignored::Deserializer::new(self.input()?, &mut note_unknown);
        let outcome = serde_path_to_error::deserialize(input);
        // A misspelt key comes first, since it is also why the right one is missing.
        match unknown {
            Some(path) => Err(self.unknown_key::<T>(&path)),
            None => outcome.map_err(|error| self.explain::<T>(&error)),
        }
    }

    /// Reads the keys that `T` takes, and passes over the others.
    pub fn read_part<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_path_to_error::deserialize(self.input()?).map_err(|error| self.explain::<T>(&error))
    }

    /// Blames the key's line, or its table's if the key is absent.
    pub fn locate(&self, invalid: Invalid) -> anyhow::Error {
        let path: Vec<String> = invalid.key.split('.').map(String::from).collect();
        let (line, _) = self.find(&path);
        anyhow!("line {line}: {} {}", invalid.key, invalid.complaint)
    }

    fn input(&self) -> anyhow::Result<toml::Deserializer<'a>> {
        toml::Deserializer::parse(self.0).map_err(|error| {
            let line = self.line_of(&error);
            let message = error.message().trim_end();
            let at_fault = error.span().and_then(|span| self.0.get(span.start..));
            if let Some(letter) = at_fault.and_then(|text| text.chars().next())
                && !letter.is_ascii()
            {
                let code = u32::from(letter);
                return anyhow!(
                    "line {line}: has the character U+{code:04X} outside quotes, as text pasted from a web page \
                     may; type the line again with plain spaces and quotes"
                );
            }
            match self.text_of(line).split_once('=') {
                Some((key, _)) => anyhow!("line {line}: {}: {message}", key.trim()),
                None => anyhow!("line {line}: {message}"),
            }
        })
    }

    fn explain<T: DeserializeOwned>(
        &self,
        error: &serde_path_to_error::Error<Error>,
    ) -> anyhow::Error {
        let mut path = Vec::new();
        for segment in error.path() {
            if let Segment::Map { key } = segment {
                path.push(key.clone());
            }
        }
        if let Some((key, table)) = path.split_last()
            && let Shape::Table(known) = shape::at::<T>(table)
            && !known.contains(&key.as_str())
        {
            // The table has `deny_unknown_fields`, and so refused the key itself.
            return self.unknown_key::<T>(&path);
        }

        let error = error.inner();
        let line = self.line_of(error);
        let is_missing =
            |key: &&&'static str| Error::missing_field(key).message() == error.message();
        if let Some(key) = shape::keys_at::<T>(&path).iter().find(is_missing) {
            return anyhow!("line {line}: `{key}` is missing; add it");
        }
        let key = path.last().map_or("", String::as_str);
        let (_, value) = self.find(&path);
        match (shape::at::<T>(&path), value) {
            (Shape::Choice(words), Some(DeValue::String(word))) => {
                anyhow!(
                    "line {line}: unknown value `{word}`, expected one of `{}`",
                    words.join("`, `")
                )
            }
            (Shape::List, Some(value)) if !value.is_array() => {
                anyhow!(
                    r#"line {line}: {key}: is no list; write a list in brackets, as in ["a", "b"]"#
                )
            }
            (Shape::Table(_), Some(value)) if !value.is_table() => {
                anyhow!(
                    "line {line}: {key}: is no table; write [{}] above its keys",
                    path.join(".")
                )
            }
            _ => anyhow!("line {line}: {key}: {}", error.message().trim_end()),
        }
    }

    fn unknown_key<T: DeserializeOwned>(&self, path: &[String]) -> anyhow::Error {
        let (line, _) = self.find(path);
        let (key, table) = path.split_last().expect("an unknown key has a name");
        let homes = shape::tables_with::<T>(key, &[]);
        if !homes.is_empty() {
            let homes = homes.join("] or [");
            return anyhow!("line {line}: `{key}` belongs under [{homes}]; move it there");
        }
        let likeness = |known: &str| strsim::jaro_winkler(&key.to_lowercase(), known);
        let known = shape::keys_at::<T>(table).iter();
        match known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
            Some(nearest) => {
                anyhow!("line {line}: unknown key `{key}`; the nearest known one is `{nearest}`")
            }
            None => anyhow!("line {line}: unknown key `{key}`; remove it"),
        }
    }

    /// The line and the value of the key at `path`. An absent key has the line of its table.
    fn find(&self, path: &[String]) -> (usize, Option<DeValue<'a>>) {
        let Ok(root) = DeTable::parse(self.0) else {
            return (1, None);
        };
        let mut value = &DeValue::Table(root.into_inner());
        let mut line = 1;
        for name in path {
            let entry = value
                .as_table()
                .and_then(|table| table.get_key_value(name.as_str()));
            let Some((key, inner)) = entry else {
                return (line, None);
            };
            line = self.line_at(key.span().start);
            value = inner.get_ref();
        }
        (line, Some(value.clone()))
    }

    /// The offset of the first key or string within `value` that holds the replacement character.
    fn first_replacement(&self, value: &DeValue) -> Option<usize> {
        let mut spans = Vec::new();
        let mut inner = Vec::new();
        match value {
            DeValue::Table(table) => {
                spans.extend(table.keys().map(|key| key.span()));
                inner.extend(table.values());
            }
            DeValue::Array(items) => inner.extend(items.iter()),
            _ => {}
        }
        let mut offsets = Vec::new();
        for value in inner {
            match value.get_ref() {
                DeValue::String(_) => spans.push(value.span()),
                other => offsets.extend(self.first_replacement(other)),
            }
        }
        for span in spans {
            if self.0[span.clone()].contains(char::REPLACEMENT_CHARACTER) {
                offsets.push(span.start);
            }
        }
        offsets.into_iter().min()
    }

    fn line_of(&self, error: &Error) -> usize {
        self.line_at(error.span().map_or(0, |span| span.start))
    }

    fn line_at(&self, offset: usize) -> usize {
        let before = self.0.bytes().take(offset);
        before.filter(|&byte| byte == b'\n').count() + 1
    }

    fn text_of(&self, line: usize) -> &str {
        self.0.lines().nth(line - 1).unwrap_or_default()
    }
}

/// The keys that lead to an ignored value.
fn keys_of(path: &serde_ignored::Path) -> Vec<String> {
    use serde_ignored::Path;
    match path {
        Path::Root => Vec::new(),
        Path::Map { parent, key } => {
            let mut keys = keys_of(parent);
            keys.push(key.clone());
            keys
        }
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => keys_of(parent),
    }
}
