//! A hash table from users' names to their numbers, which looks up many names at once.
//!
//! A build looks up every member of every group. At a large site the table outgrows the processor's
//! caches, so each lookup waits for memory. Here a short name lies in its slot, so that a lookup
//! waits only once, and the waits of a batch overlap.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::Person;
use crate::tables::judge::Name;

/// How many names wait for memory together.
pub(super) const BATCH: usize = 64;

/// A short name's bytes as one number, with the lowest 32 bits free.
type Key = u128;
/// A `Key`, with the `Person` in its free bits.
type Slot = u128;

const EMPTY: Slot = 0;
const PERSON_BITS: Slot = Person::MAX as Slot;
const LONGEST_SHORT_NAME: usize = size_of::<Slot>() - size_of::<Person>();

/// `None` for a long name. Also for one that is empty or begins with a NUL, whose number would not
/// be its own.
fn key(name: &[u8]) -> Option<Key> {
    if name.len() > LONGEST_SHORT_NAME || matches!(name, [] | [0, ..]) {
        return None;
    }
    let append = |number: Key, &byte: &u8| number << 8 | Key::from(byte);
    Some(name.iter().fold(0, append) << Person::BITS)
}

pub(super) struct NameIndex<'a> {
    hasher: RandomState,
    /// Open addressing with linear probing. Over half of the slots are empty.
    slots: Vec<Slot>,
    /// The names that have no `Key`.
    long_names: HashMap<Name<'a>, Person>,
}

impl<'a> NameIndex<'a> {
    /// An empty table, which takes at most `count` names.
    pub(super) fn with_capacity(count: usize) -> Self {
        Self {
            hasher: RandomState::default(),
            slots: vec![EMPTY; 2 * count + 1],
            long_names: HashMap::default(),
        }
    }

    /// Adds about [`BATCH`] names, and empties the batch. A name that comes twice means the later
    /// person.
    pub(super) fn insert_batch(&mut self, batch: &mut Vec<(Name<'a>, Person)>) {
        let keys = batch.iter().filter_map(|(name, _)| key(name));
        self.fetch(&Vec::from_iter(keys.map(|key| self.home(key))));
        for (name, person) in batch.drain(..) {
            if let Some(key) = key(&name) {
                let position = self.probe(self.home(key), key);
                self.slots[position] = key | Slot::from(person);
            } else {
                self.long_names.insert(name, person);
            }
        }
    }

    pub(super) fn get(&self, name: &[u8]) -> Option<Person> {
        match key(name) {
            Some(key) => self.get_short(self.home(key), key),
            None => self.long_names.get(name).copied(),
        }
    }

    /// Looks up at most [`BATCH`] names, and appends the results to `found`.
    pub(super) fn get_batch(&self, names: &[Name], found: &mut Vec<Option<Person>>) {
        let starts = &mut [None; BATCH][..names.len()];
        for (start, name) in starts.iter_mut().zip(names) {
            *start = key(name).map(|key| (self.home(key), key));
        }
        self.fetch(starts.iter().flatten().map(|(home, _)| home));
        for (&start, name) in starts.iter().zip(names) {
            found.push(match start {
                Some((home, key)) => self.get_short(home, key),
                None => self.long_names.get(&**name).copied(),
            });
        }
    }

    /// Brings these slots into the cache. No read depends on the one before, so the processor makes
    /// many at once.
    fn fetch<'p>(&self, positions: impl IntoIterator<Item = &'p usize>) {
        for &position in positions {
            black_box(self.slots[position]);
        }
    }

    fn get_short(&self, home: usize, key: Key) -> Option<Person> {
        match self.slots[self.probe(home, key)] {
            EMPTY => None,
            slot => Some(slot as Person),
        }
    }

    /// Where probing begins: the key's hash, scaled to the number of slots.
    fn home(&self, key: Key) -> usize {
        let scaled = u128::from(self.hasher.hash_one(key)) * self.slots.len() as u128;
        (scaled >> u64::BITS) as usize
    }

    /// The first slot from `position` on that has this key or is empty.
    fn probe(&self, mut position: usize, key: Key) -> usize {
        while self.slots[position] & !PERSON_BITS != key && self.slots[position] != EMPTY {
            position += 1;
            if position == self.slots.len() {
                position = 0;
            }
        }
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_found_alone_and_in_a_batch_and_no_other_is() {
        let name = |number: usize| format!("{}{number}", "u".repeat(number % 20)).into_bytes();
        let names = Vec::from_iter((0..3000).map(name).map(Name::Owned));
        for count in [0, 1, 2, 2000] {
            let mut index = NameIndex::with_capacity(count as usize);
            index.insert_batch(&mut names.iter().cloned().zip(0..count).collect());
            let mut found = Vec::new();
            for batch in names.chunks(BATCH) {
                index.get_batch(batch, &mut found);
            }
            for (name, person) in names.iter().zip(0..) {
                let expected = (person < count).then_some(person);
                assert_eq!(index.get(name), expected);
                assert_eq!(found[person as usize], expected);
            }
        }
    }

    #[test]
    fn a_name_with_a_nul_added_is_another_name() {
        let mut index = NameIndex::with_capacity(1);
        index.insert_batch(&mut vec![(Name::Borrowed(b"ana"), 0)]);
        for other in ["\0ana", "ana\0", "\0", ""] {
            assert_eq!(index.get(other.as_bytes()), None);
        }
    }
}
