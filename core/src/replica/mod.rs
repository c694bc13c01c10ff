//! A replica: the node's copy of one source's entries.
//!
//! `order` turns a response into changes, and a `Changed` is the entries as those would leave them.
//! The replica takes it once it is built, and notes what the store has yet to save.

mod changes;
mod order;

use std::mem;
use std::sync::Arc;

use bincode::{Decode, Encode};
use foldhash::{HashMap, HashSet};

pub(crate) use self::changes::{Changed, EntryChanges};
use self::order::Tombstone;
pub(crate) use self::order::{Reading, Resolver, Trust};
use crate::clock::Uptime;
use crate::entries::{Entries, Hashes, Terms};

/// A change of more entries than this is saved as a checkpoint of all.
const MOST_LOGGED: usize = 5000;

/// A copy is cheap, since it shares the entries.
#[derive(Clone, Default)]
pub struct Replica {
    pub entries: Entries,
    /// The entries that were deleted lately, by key.
    tombstones: Arc<HashMap<Vec<u8>, Tombstone>>,
}

/// A change of a replica, as the store keeps it. It holds no password hash.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct ReplicaDelta {
    /// As `Entries::to_stored` gives them.
    put: Vec<u8>,
    /// The keys of deleted entries.
    deleted: Vec<(Vec<u8>, Option<Tombstone>)>,
}

/// What has changed in a replica since the store was last told.
pub(crate) enum Unsaved {
    Keys(HashSet<Vec<u8>>),
    All,
}

impl Default for Unsaved {
    fn default() -> Self {
        Self::Keys(HashSet::default())
    }
}

impl Replica {
    /// Takes the entries of `changed`, which began from this replica's.
    pub(crate) fn accept(&mut self, changed: Changed, now: Uptime, unsaved: &mut Unsaved) {
        if let Unsaved::Keys(keys) = unsaved {
            keys.extend(changed.touched);
            if keys.len() > MOST_LOGGED {
                *unsaved = Unsaved::All;
            }
        }
        self.entries = changed.entries;
        if !changed.tombstones.is_empty() {
            let tombstones = Arc::make_mut(&mut self.tombstones);
            tombstones.retain(|_, tombstone| tombstone.is_recent(now));
            tombstones.extend(changed.tombstones);
            tombstones.shrink_to_fit();
        }
    }

    /// The change that the store has yet to save. `None` if it must save the whole replica.
    pub(crate) fn take_delta(&self, unsaved: &mut Unsaved) -> Option<ReplicaDelta> {
        let Unsaved::Keys(mut keys) = mem::take(unsaved) else {
            return None;
        };
        let mut put = Entries::default();
        if !keys.is_empty() {
            let terms = Terms::of(keys.iter().map(Vec::as_slice));
            for entry in self.entries.matching(&terms) {
                if keys.remove(entry.key()) {
                    put.push_packed(entry);
                }
            }
        }
        let mut deleted = Vec::new();
        for key in keys {
            let tombstone = self.tombstones.get(&key).copied();
            deleted.push((key, tombstone));
        }
        Some(ReplicaDelta {
            put: put.to_stored().flatten().collect(),
            deleted,
        })
    }

    /// The replica as bytes to be stored, piece by piece: the tombstones, and then the entries.
    pub fn to_stored(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut tombstones = Vec::from_iter(self.tombstones.iter());
        tombstones.sort_unstable_by_key(|(key, _)| *key);
        let start = bincode::encode_to_vec(tombstones, bincode::config::standard());
        let start = start.expect("writing to memory cannot fail");
        std::iter::once(start).chain(self.entries.to_stored())
    }

    /// Reads what `to_stored` gave, and replays the deltas since. `None` if any is unreadable.
    pub fn from_stored<'a>(
        bytes: &[u8],
        deltas: impl Iterator<Item = &'a ReplicaDelta>,
    ) -> Option<Self> {
        let (tombstones, size): (Vec<(Vec<u8>, Tombstone)>, _) =
            bincode::decode_from_slice(bytes, bincode::config::standard()).ok()?;
        let mut tombstones = HashMap::from_iter(tombstones);
        let mut entries = Entries::from_stored(&bytes[size..])?;
        // The changes are gathered first, so that each chunk of entries is rewritten once.
        let mut latest = Entries::default();
        let mut touched: HashSet<Vec<u8>> = HashSet::default();
        for delta in deltas {
            let put = Entries::from_stored(&delta.put)?;
            let mut keys = HashSet::from_iter(put.packed().map(|entry| entry.key()));
            for (key, tombstone) in &delta.deleted {
                keys.insert(key);
                tombstones.extend(tombstone.map(|tombstone| (key.clone(), tombstone)));
            }
            latest.remove(&keys);
            put.packed().for_each(|entry| latest.push_packed(entry));
            touched.extend(keys.into_iter().map(Vec::from));
        }
        if !touched.is_empty() {
            entries.remove(&touched.iter().map(Vec::as_slice).collect());
            entries.extend(&latest);
        }
        Some(Self {
            entries,
            tombstones: tombstones.into(),
        })
    }

    /// Gives each user their password hash, which is stored apart.
    pub fn with_hashes(mut self, hashes: &Hashes) -> Self {
        self.entries = self.entries.completed(hashes, None);
        self
    }
}

impl From<Entries> for Replica {
    fn from(entries: Entries) -> Self {
        Self {
            entries,
            ..Self::default()
        }
    }
}

impl ReplicaDelta {
    pub fn is_empty(&self) -> bool {
        self.put.is_empty() && self.deleted.is_empty()
    }
}
