//! A record's fields by name, and how two sets of them differ.

use std::borrow::Cow;
use std::fmt;

use foldhash::HashSet;
use nsswarm_proto::login::AccountFlags;
use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::{Key, Table};
use serde::{Deserialize, Serialize};

use super::payload::Payload;
use super::report::date;
use super::text::printable;

/// A line of text shows this many items of a list. JSON has them all.
const MOST_SHOWN: usize = 8;

pub enum Value<'a> {
    One(String),
    /// The order means nothing.
    Many(Vec<Cow<'a, [u8]>>),
}

pub type Fields<'a> = Vec<(&'static str, Value<'a>)>;

/// Reads a record, which belongs with the given snapshot. `None` if it is damaged.
pub type Reader = for<'a> fn(Record<'a>, &'a Payload) -> Option<Fields<'a>>;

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

pub fn of_user<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let user = record.user().ok()?;
    let text = |start| Value::One(printable(record.string(start)));
    Some(vec![
        ("uid", Value::One(user.uid.to_string())),
        ("gid", Value::One(user.gid.to_string())),
        ("gecos", text(user.gecos)),
        ("home", text(user.home)),
        ("shell", text(user.shell)),
    ])
}

pub fn of_memberships<'a>(record: Record<'a>, snapshot: &'a Payload) -> Option<Fields<'a>> {
    let name = |gid| match snapshot.find(Table::Groups, Key::Id(gid)) {
        Some(group) => Cow::Borrowed(group.name()),
        None => Cow::Owned(gid.to_string().into_bytes()),
    };
    Some(vec![(
        "groups",
        Value::Many(record.gids().map(name).collect()),
    )])
}

pub fn of_ageing<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    const NAMES: [&str; 7] = [
        "shadow_last_change",
        "shadow_min",
        "shadow_max",
        "shadow_warning",
        "shadow_inactive",
        "shadow_expire",
        "shadow_flag",
    ];
    let mut fields = Fields::new();
    for (name, number) in NAMES.into_iter().zip(record.shadow().ok()?.ageing) {
        if number >= 0 {
            fields.push((name, Value::One(number.to_string())));
        }
    }
    Some(fields)
}

pub fn of_login<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let bars = AccountFlags::read(record).ok()?;
    let mut fields = Fields::new();
    for (name, is_set) in [
        ("disabled", bars.disabled),
        ("filtered_out", bars.filtered_out),
    ] {
        if is_set {
            fields.push((name, Value::One("yes".into())));
        }
    }
    for (name, time) in [
        ("locked_until", bars.locked_until),
        ("expires", bars.expires),
    ] {
        if let Some(seconds) = time {
            fields.push((name, Value::One(date(seconds))));
        }
    }
    Some(fields)
}

/// A key is long, so its last characters and its comment stand for it.
pub fn of_keys<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    const SHOWN: usize = 48;
    let mut keys = Vec::new();
    for line in lines(record.extra()) {
        let end = &line[line.len().saturating_sub(SHOWN)..];
        let mark = format!("[{:.8}] ...", blake3::hash(line).to_hex());
        keys.push(Cow::Owned([mark.as_bytes(), end].concat()));
    }
    Some(vec![("ssh_keys", Value::Many(keys))])
}

pub fn of_group<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let group = record.group().ok()?;
    let members = group
        .members()
        .flatten()
        .map(|start| record.string(start).into());
    Some(vec![
        ("gid", Value::One(group.gid.to_string())),
        ("members", Value::Many(members.collect())),
    ])
}

pub fn of_netgroup<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let mut members = Vec::new();
    let mut rest = record.netgroup();
    while let Some((member, after)) = NetgroupMember::split(rest).ok()? {
        members.push(match member {
            NetgroupMember::Netgroup(name) => Cow::Borrowed(name),
            NetgroupMember::Triple(fields) => {
                Cow::Owned([b"(", &fields.join(&b',')[..], b")"].concat())
            }
        });
        rest = after;
    }
    Some(vec![("members", Value::Many(members))])
}

pub fn of_map<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let lines = lines(record.extra()).map(Cow::Borrowed);
    Some(vec![("lines", Value::Many(lines.collect()))])
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty())
}

/// The fields that differ.
pub fn compare(old: &Fields, new: &Fields) -> Vec<Detail> {
    let mut names = Vec::new();
    for (name, _) in old.iter().chain(new) {
        if !names.contains(name) {
            names.push(*name);
        }
    }
    let mut details = Vec::new();
    for name in names {
        let field = name.to_owned();
        let (old_text, old_items) = value_of(name, old);
        let (new_text, new_items) = value_of(name, new);
        if old_text != new_text {
            details.push(Detail::Value {
                field,
                old: old_text.cloned(),
                new: new_text.cloned(),
            });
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
fn value_of<'a>(name: &str, fields: &'a Fields) -> (Option<&'a String>, &'a [Cow<'a, [u8]>]) {
    match fields.iter().find(|(own, _)| *own == name) {
        Some((_, Value::One(text))) => (Some(text), &[]),
        Some((_, Value::Many(items))) => (None, items),
        None => (None, &[]),
    }
}

/// The items that `others` lacks.
fn beyond(items: &[Cow<[u8]>], others: &[Cow<[u8]>]) -> Vec<String> {
    let others: HashSet<&Cow<[u8]>> = others.iter().collect();
    items
        .iter()
        .filter(|item| !others.contains(item))
        .map(printable)
        .collect()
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
