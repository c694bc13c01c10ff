//! Finds an account among the entries that the node already has, to learn whether it was deleted.

use memchr::memmem::Finder;
use nsswarm_core::account_key::AccountKey;
use nsswarm_core::entries::{Body, Entries, EntryKind, Packed};
use nsswarm_core::fetched::{Fetched, Update};
use nsswarm_core::text::is_same_name;

use super::number;
use crate::Known;

/// The entries that may be what `key` asks for. Case is ignored, since the account rules may fold it.
pub fn known_as<'a>(key: &AccountKey, known: &'a Known) -> Vec<Packed<'a>> {
    // Most questions are about accounts that were just missed, and those need no search.
    if known.snapshot.is_some() && !known.serves(key) {
        return Vec::new();
    }
    let entries = &known.entries;
    match key {
        AccountKey::User(name) => with_name(entries, EntryKind::User, name),
        AccountKey::Group(name) => with_name(entries, EntryKind::Group, name),
        AccountKey::Uid(uid) => with_id(entries, EntryKind::User, *uid),
        AccountKey::Gid(gid) => with_id(entries, EntryKind::Group, *gid),
    }
}

/// The answer to a question about one account, with the keys of its entries that are gone.
pub fn with_deleted(update: Update, deleted: Vec<Vec<u8>>) -> Update {
    match update {
        _ if deleted.is_empty() => update,
        Update::All(fetched) => Update::All(Fetched { deleted, ..fetched }),
        Update::Some(fetched) => Update::Some(Fetched { deleted, ..fetched }),
        _ => Update::Some(Fetched {
            deleted,
            ..Fetched::default()
        }),
    }
}

fn with_name<'a>(entries: &'a Entries, kind: EntryKind, name: &[u8]) -> Vec<Packed<'a>> {
    entries
        .of_kind(kind)
        .filter(|entry| is_same_name(entry.names().0, name))
        .collect()
}

fn with_id(entries: &Entries, kind: EntryKind, id: u32) -> Vec<Packed<'_>> {
    let digits = id.to_string();
    let finder = Finder::new(&digits);
    let has_id = |entry: &Packed| match entry.decode().body {
        Body::User(user) => number(user.uid) == Some(id),
        Body::Group(group) => group.gid.and_then(number) == Some(id),
        _ => false,
    };
    // Looking for the digits first saves decoding nearly every entry.
    let likely = entries
        .of_kind(kind)
        .filter(|entry| finder.find(entry.substance()).is_some());
    likely.filter(has_id).collect()
}
