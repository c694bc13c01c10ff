//! A change of a replica, as the store keeps it.

use std::mem;

use bincode::{Decode, Encode};
use foldhash::{HashMap, HashSet};

use super::Replica;
use super::order::Tombstone;
use crate::entries::{Entries, Packed, Terms};
use crate::list_edit::{Hunks, ListEdit};

/// A change of more entries than this is saved as a checkpoint of all.
const MOST_LOGGED: usize = 5000;
/// Of a group of this size or more, only the members that differ are saved.
const LARGE_GROUP: usize = 4 << 10;

/// It holds no password hash.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct ReplicaDelta {
    /// As `Entries::to_stored` gives them.
    put: Vec<u8>,
    /// Each large group with only its new members, and where the names and the DNs belong.
    edited: Vec<(Vec<u8>, [Hunks; 2])>,
    /// The keys of deleted entries.
    deleted: Vec<(Vec<u8>, Option<Tombstone>)>,
}

/// What has changed in a replica since the store was last told.
#[derive(Default)]
pub(crate) enum Unsaved {
    #[default]
    Nothing,
    /// The entries as the store has them, and the keys of those that differ.
    Keys(Entries, HashSet<Vec<u8>>),
    All,
}

impl Unsaved {
    /// Notes a change of `entries`, before it is made.
    pub(super) fn note(&mut self, entries: &Entries, touched: Vec<Vec<u8>>) {
        if matches!(self, Self::Nothing) {
            *self = Self::Keys(entries.clone(), HashSet::default());
        }
        if let Self::Keys(_, keys) = self {
            keys.extend(touched);
            if keys.len() > MOST_LOGGED {
                *self = Self::All;
            }
        }
    }
}

impl ReplicaDelta {
    pub fn is_empty(&self) -> bool {
        self.put.is_empty() && self.edited.is_empty() && self.deleted.is_empty()
    }
}

fn with_keys<'a>(entries: &'a Entries, keys: &HashSet<Vec<u8>>) -> HashMap<&'a [u8], Packed<'a>> {
    let found = entries.matching(&Terms::of(keys.iter().map(Vec::as_slice)));
    let found = found.into_iter().map(|entry| (entry.key(), entry));
    found.filter(|(key, _)| keys.contains(*key)).collect()
}

/// The stored bytes of a group with other member lists.
fn with_members(packed: Packed, lists: [Vec<&[u8]>; 2]) -> Option<Vec<u8>> {
    let entry = packed.with_members(lists)?;
    let mut bytes = Vec::new();
    Packed::write(&entry, b"", packed.server(), &mut bytes);
    Some(bytes)
}

fn edit_of_group(old: Packed, new: Packed) -> Option<(Vec<u8>, [Hunks; 2])> {
    let (before, after) = (old.group()?, new.group()?);
    let names = ListEdit::between(&before.members, &after.members);
    let dns = ListEdit::between(&before.member_dns, &after.member_dns);
    let bytes = with_members(new, [names.added, dns.added])?;
    Some((bytes, [names.hunks, dns.hunks]))
}

fn stored_entry(mut bytes: &[u8]) -> Option<Packed<'_>> {
    Packed::split_off(&mut bytes).filter(|entry| entry.is_valid())
}

impl Replica {
    /// The change that the store has yet to save. `None` if it must save the whole replica.
    pub(crate) fn take_delta(&self, unsaved: &mut Unsaved) -> Option<ReplicaDelta> {
        let mut delta = ReplicaDelta::default();
        let (saved, keys) = match mem::take(unsaved) {
            Unsaved::Nothing => return Some(delta),
            Unsaved::Keys(saved, keys) => (saved, keys),
            Unsaved::All => return None,
        };
        let (old, new) = (with_keys(&saved, &keys), with_keys(&self.entries, &keys));
        for key in keys {
            let Some(&entry) = new.get(&key[..]) else {
                let tombstone = self.tombstones.get(&key).copied();
                delta.deleted.push((key, tombstone));
                continue;
            };
            let large = old
                .get(&key[..])
                .filter(|it| it.bytes().len() >= LARGE_GROUP);
            match large.and_then(|&old| edit_of_group(old, entry)) {
                Some(edit) => delta.edited.push(edit),
                None => entry.rewrite(b"", entry.server(), &mut delta.put),
            }
        }
        Some(delta)
    }

    /// Makes the changes of these deltas in turn. `None` if any is unreadable.
    pub(super) fn replay<'a>(
        &mut self,
        deltas: impl Iterator<Item = &'a ReplicaDelta>,
    ) -> Option<()> {
        /// An entry's latest copy, and if that is an edit of a group, the lists that it stands for.
        type Latest<'e> = Option<(Packed<'e>, Option<[Vec<&'e [u8]>; 2]>)>;
        let first = self.entries.clone();
        let mut groups = None;
        let mut latest: HashMap<&[u8], Latest> = HashMap::default();
        for delta in deltas {
            let mut put = delta.put.as_slice();
            while !put.is_empty() {
                let entry = Packed::split_off(&mut put).filter(|entry| entry.is_valid())?;
                latest.insert(entry.key(), Some((entry, None)));
            }
            for (bytes, [for_names, for_dns]) in &delta.edited {
                let entry = stored_entry(bytes)?;
                let lists = |group: Packed<'a>| group.group().map(|it| [it.members, it.member_dns]);
                let [added_names, added_dns] = lists(entry)?;
                let (earlier, known) = match latest.remove(entry.key()) {
                    Some(earlier) => earlier?,
                    None => {
                        let all = groups.get_or_insert_with(|| large_ones(&first));
                        (*all.get(entry.key())?, None)
                    }
                };
                let decoded = || earlier.group().map(|it| [it.members, it.member_dns]);
                let [names, dns] = known.or_else(decoded)?;
                let names = for_names.apply(&names, &added_names)?;
                let dns = for_dns.apply(&dns, &added_dns)?;
                latest.insert(entry.key(), Some((entry, Some([names, dns]))));
            }
            for (key, tombstone) in &delta.deleted {
                latest.insert(key, None);
                let tombstones = std::sync::Arc::make_mut(&mut self.tombstones);
                tombstones.extend(tombstone.map(|tombstone| (key.clone(), tombstone)));
            }
        }
        self.entries.remove(&latest.keys().copied().collect());
        for (entry, lists) in latest.into_values().flatten() {
            match lists {
                Some(lists) => self
                    .entries
                    .push_packed(stored_entry(&with_members(entry, lists)?)?),
                None => self.entries.push_packed(entry),
            }
        }
        Some(())
    }
}

fn large_ones(entries: &Entries) -> HashMap<&[u8], Packed<'_>> {
    let large = entries
        .packed()
        .filter(|it| it.bytes().len() >= LARGE_GROUP);
    large.map(|entry| (entry.key(), entry)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::Uptime;
    use crate::entries::{Body, Entry, Group};
    use crate::replica::{Changed, EntryChanges};

    fn everybody(names: &[String]) -> Entries {
        let body = Body::Group(Group {
            members: names.iter().map(String::as_bytes).collect(),
            ..Group::default()
        });
        let mut entries = Entries::default();
        entries.push(&Entry::keyed(b"everybody", body));
        entries
    }

    #[test]
    fn the_edits_of_a_large_group_are_stored_as_single_members_and_replayed() {
        let mut names = Vec::from_iter((0..5000).map(|number| format!("u{number}")));
        let mut replica = Replica::from(everybody(&names));
        let checkpoint: Vec<u8> = replica.to_stored().flatten().collect();
        let mut deltas = Vec::new();
        for round in 0..20 {
            names.remove(round * 97);
            names.insert(round * 201, format!("new{round}"));
            let group = everybody(&names);
            let mut changed = Changed::from(&replica.entries);
            changed.apply(
                &EntryChanges {
                    put: group.packed().collect(),
                    ..EntryChanges::default()
                },
                &group,
            );
            let mut unsaved = Unsaved::Nothing;
            replica.accept(changed, Uptime::default(), &mut unsaved);
            deltas.push(replica.take_delta(&mut unsaved).unwrap());

            let stored = bincode::encode_to_vec(deltas.last(), bincode::config::standard());
            assert!(stored.unwrap().len() < 200);
            let replayed = Replica::from_stored(&checkpoint, deltas.iter()).unwrap();
            assert!(
                replayed
                    .to_stored()
                    .flatten()
                    .eq(replica.to_stored().flatten())
            );
        }
    }
}
