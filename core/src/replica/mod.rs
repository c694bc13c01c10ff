//! A replica: the node's copy of one source's entries.
//!
//! `order` turns a response into changes, and a `Changed` is the entries as those would leave them.
//! The replica takes it once it is built, and notes what the store has yet to save.

mod changes;
mod delta;
mod order;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::changes::{Changed, EntryChanges};
pub use self::delta::ReplicaDelta;
pub(crate) use self::delta::Unsaved;
use self::order::Tombstone;
pub(crate) use self::order::{Reading, Resolver, Trust};
use crate::clock::Uptime;
use crate::entries::{Entries, Hashes};

/// A copy is cheap, since it shares the entries.
#[derive(Clone, Default)]
pub struct Replica {
    pub entries: Entries,
    /// The entries that were deleted lately, by key.
    tombstones: Arc<HashMap<Vec<u8>, Tombstone>>,
}

impl Replica {
    /// Takes the entries of `changed`, which began from this replica's.
    pub(crate) fn accept(&mut self, changed: Changed, now: Uptime, unsaved: &mut Unsaved) {
        unsaved.note(&self.entries, changed.touched);
        self.entries = changed.entries;
        if !changed.tombstones.is_empty() {
            let tombstones = Arc::make_mut(&mut self.tombstones);
            tombstones.retain(|_, tombstone| tombstone.is_recent(now));
            tombstones.extend(changed.tombstones);
            tombstones.shrink_to_fit();
        }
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
        let mut replica = Self {
            entries: Entries::from_stored(&bytes[size..])?,
            tombstones: HashMap::from_iter(tombstones).into(),
        };
        replica.replay(deltas)?;
        Some(replica)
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
