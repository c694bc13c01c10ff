//! Puts and deletes, and what they do to a set of entries.

use std::sync::Arc;

use foldhash::HashSet;

use super::Replica;
use super::order::Tombstone;
use crate::entries::{Entries, Packed};

/// What one response changes. Each entry is in at most one of the lists.
#[derive(Default)]
pub(crate) struct EntryChanges<'a> {
    /// Entries that are new, or that differ from the copy held.
    pub put: Vec<Packed<'a>>,
    /// The held copies of entries that are gone.
    pub deleted: Vec<(Packed<'a>, Tombstone)>,
    /// Entries that differ from the copy held only in their version or their server.
    pub rewritten: Vec<Packed<'a>>,
    /// How many changes were left out because the server is behind what this node has seen.
    pub behind: usize,
}

/// A set of entries after some changes, with what a builder needs to know of the difference.
pub(crate) struct Changed {
    pub entries: Entries,
    /// The copies in the first set that were deleted or replaced.
    pub removed: Entries,
    /// The copies in `entries` that the first set lacks.
    pub put: Entries,
    /// The keys of all entries that differ from the first set, if only in their version.
    pub(super) touched: Vec<Vec<u8>>,
    pub(super) tombstones: Vec<(Vec<u8>, Tombstone)>,
}

impl Changed {
    pub(crate) fn from(entries: &Entries) -> Self {
        Self {
            entries: entries.clone(),
            removed: Entries::default(),
            put: Entries::default(),
            touched: Vec::new(),
            tombstones: Vec::new(),
        }
    }

    /// Whether anything is to be built.
    pub(crate) fn has_substance(&self) -> bool {
        !self.removed.is_empty() || !self.put.is_empty()
    }

    /// The new copies in `changes` are among those that were `read`.
    pub(crate) fn apply(&mut self, changes: &EntryChanges, read: &Entries) {
        let mut altered: HashSet<&[u8]> = changes.put.iter().map(|entry| entry.key()).collect();
        for &(entry, tombstone) in &changes.deleted {
            altered.insert(entry.key());
            self.tombstones.push((entry.key().into(), tombstone));
        }
        let mut touched = altered.clone();
        touched.extend(changes.rewritten.iter().map(|entry| entry.key()));
        if touched.is_empty() {
            return;
        }
        self.touched.extend(touched.iter().copied().map(Vec::from));
        let superseded = self.put.remove(&altered);
        let superseded: HashSet<&[u8]> = superseded.packed().map(Packed::key).collect();
        let removed = self.entries.remove(&touched);
        for old in removed.packed() {
            if altered.contains(old.key()) && !superseded.contains(old.key()) {
                self.removed.push_from(&removed, old);
            }
        }
        for &entry in &changes.put {
            self.entries.push_from(read, entry);
            self.put.push_from(read, entry);
        }
        for &entry in &changes.rewritten {
            self.entries.push_from(read, entry);
        }
        self.entries.update_index();
    }

    /// What `first`, which has the first set, would be after the changes so far.
    pub(crate) fn replica(&self, first: &Replica) -> Replica {
        let mut tombstones = Arc::clone(&first.tombstones);
        if !self.tombstones.is_empty() {
            Arc::make_mut(&mut tombstones).extend(self.tombstones.iter().cloned());
        }
        Replica {
            entries: self.entries.clone(),
            tombstones,
        }
    }
}
