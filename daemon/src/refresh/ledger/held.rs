//! What may still land while the guard holds.

use foldhash::{HashMap, HashSet};

use crate::source::entries::{Body, Entry, Group};
use crate::source::{Entries, Fetched, Key};

fn digest(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// Sorted, and never empty, so that a refused fetch of nothing differs from no refused fetch.
pub fn digests(entries: &Entries) -> Vec<u64> {
    let mut digests: Vec<u64> = entries.iter_packed().map(|(_, bytes)| digest(bytes)).chain([0]).collect();
    digests.sort_unstable();
    digests
}

/// The entries that the refused fetch with the digests `before` lacked, if there was one; and the account `key`,
/// a user with the groups that name them.
pub fn news(fetched: &Fetched, before: &[u64], key: Option<&Key>) -> Fetched {
    let is_wanted = |entry: &Entry| match (key, &entry.body) {
        (Some(Key::User(name)), Body::User(user)) => user.name == name,
        (Some(Key::Uid(uid)), Body::User(user)) => user.uid == uid.to_string().as_bytes(),
        (Some(Key::Group(name)), Body::Group(group)) => group.name == name,
        (Some(Key::Gid(gid)), Body::Group(group)) => group.gid == Some(gid.to_string().as_bytes()),
        _ => false,
    };
    let name = |entry: Entry<'_>| if let Body::User(user) = entry.body { Some(user.name.to_vec()) } else { None };
    let users: Vec<_> = fetched.entries.iter().filter(is_wanted).filter_map(name).collect();
    let entries = fetched.entries.filter(|entry, bytes| {
        let holds_user =
            matches!(&entry.body, Body::Group(group) if users.iter().any(|user| group.members.contains(&&user[..])));
        let is_new = !before.is_empty() && before.binary_search(&digest(bytes)).is_err();
        is_new || holds_user || is_wanted(entry)
    });
    Fetched { entries, hashes: fetched.hashes.clone(), ..Fetched::default() }
}

/// The same changes, with each group keeping the members that it has in `held`.
pub fn without_losses(changes: &Fetched, held: &Entries) -> Fetched {
    let old: HashMap<&[u8], Group> = held
        .iter()
        .filter_map(|entry| if let Body::Group(group) = entry.body { Some((entry.key, group)) } else { None })
        .collect();
    let mut entries = Entries::default();
    for mut entry in changes.entries.iter() {
        if let (Body::Group(group), Some(old)) = (&mut entry.body, old.get(entry.key)) {
            for (new, old) in [(&mut group.members, &old.members), (&mut group.links, &old.links)] {
                let known: HashSet<&[u8]> = old.iter().copied().collect();
                *new = old.iter().chain(new.iter().filter(|member| !known.contains(**member))).copied().collect();
            }
        }
        entries.push(&entry);
    }
    Fetched { entries, hashes: changes.hashes.clone(), ..Fetched::default() }
}
