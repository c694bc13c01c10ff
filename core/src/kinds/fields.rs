//! A record's fields by name, and how two sets of them differ.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashSet;
use nsswarm_proto::record::Record;
use serde::{Deserialize, Serialize};

use crate::payload::Payload;
use crate::text::printable;

/// A line of text shows this many items of a list. JSON has them all.
const MOST_SHOWN: usize = 8;

pub(crate) enum Value<'a> {
    One(String),
    /// The order means nothing.
    Many(Vec<Cow<'a, [u8]>>),
}

pub(crate) type Fields<'a> = Vec<(&'static str, Value<'a>)>;

/// Reads a record, which belongs with the given snapshot. `None` if it is damaged.
pub(crate) type FieldReader = for<'a> fn(Record<'a>, &'a Payload) -> Option<Fields<'a>>;

/// How one field changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Detail {
    List {
        field: String,
        added: Vec<String>,
        removed: Vec<String>,
    },
    Value {
        field: String,
        old: Option<String>,
        new: Option<String>,
    },
}

/// The lines of a text, without their line feeds.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
}

/// The fields that differ.
pub(crate) fn compare(old: &Fields, new: &Fields) -> Vec<Detail> {
    let mut names = Vec::new();
    for (name, _) in old.iter().chain(new) {
        if !names.contains(name) {
            names.push(*name);
        }
    }
    let mut details = Vec::new();
    for name in names {
        let field = name.to_owned();
        let (old, old_items) = value_of(name, old);
        let (new, new_items) = value_of(name, new);
        if old != new {
            details.push(Detail::Value { field, old, new });
            continue;
        }
        let added = beyond(new_items, old_items);
        let removed = beyond(old_items, new_items);
        if !added.is_empty() || !removed.is_empty() {
            details.push(Detail::List {
                field,
                added,
                removed,
            });
        }
    }
    details
}

/// A field's text if it has one value, and its items if it has many.
fn value_of<'a>(name: &str, fields: &'a Fields) -> (Option<String>, &'a [Cow<'a, [u8]>]) {
    match fields.iter().find(|(own, _)| *own == name) {
        Some((_, Value::One(text))) => (Some(text.clone()), &[]),
        Some((_, Value::Many(items))) => (None, items),
        None => (None, &[]),
    }
}

/// The items that `others` lacks.
fn beyond(items: &[Cow<[u8]>], others: &[Cow<[u8]>]) -> Vec<String> {
    let others: HashSet<&Cow<[u8]>> = others.iter().collect();
    let beyond = items.iter().filter(|item| !others.contains(item));
    beyond.map(printable).collect()
}

impl Detail {
    pub fn field(&self) -> &str {
        match self {
            Self::List { field, .. } | Self::Value { field, .. } => field,
        }
    }
}

impl fmt::Display for Detail {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.field())?;
        match self {
            Self::Value { old, new, .. } => match (old, new) {
                (Some(old), Some(new)) => write!(out, " {old} -> {new}"),
                (Some(old), None) => write!(out, " was {old}"),
                (None, new) => write!(out, " {}", new.as_deref().unwrap_or_default()),
            },
            Self::List { added, removed, .. } => {
                for (sign, items) in [('+', added), ('-', removed)] {
                    for item in items.iter().take(MOST_SHOWN) {
                        write!(out, " {sign}{item}")?;
                    }
                    if items.len() > MOST_SHOWN {
                        write!(out, " {sign}{} more", items.len() - MOST_SHOWN)?;
                    }
                }
                Ok(())
            }
        }
    }
}
