//! Decides between the lines of a file that share a name or an id: the earlier one wins.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};

use crate::lines::{self, Origin};

/// Ranks each line after the earlier ones with its name or id. Line numbers would do that too, but
/// then one new line would change every entry below it.
#[derive(Default)]
pub(crate) struct Precedence {
    names: HashMap<Vec<u8>, u32>,
    ids: HashMap<u32, u32>,
}

impl Precedence {
    /// The origin and rank of the next line. `id` is empty for a line that is no account.
    pub(crate) fn next<'a>(
        &mut self,
        file: &'a str,
        name: &'a [u8],
        id: &[u8],
    ) -> (Origin<'a>, u32) {
        // Each table holds the lowest rank that is still free for a name or an id.
        let free_for_name = self.names.entry(name.to_vec()).or_default();
        let is_repeat = *free_for_name > 0;
        let mut rank = *free_for_name;
        if let Some(id) = lines::id(id) {
            let free_for_id = self.ids.entry(id).or_default();
            rank = rank.max(*free_for_id);
            *free_for_id = rank + 1;
        }
        *free_for_name = rank + 1;
        if is_repeat {
            return (Origin::Repeat(file, name, rank), rank);
        }
        (Origin::Name(file, name), rank)
    }
}

/// The names and ids that several passwd lines have. Only those lines need a [`Precedence`].
///
/// They are found by sorting, since hash tables of all users outgrow the processor's caches.
pub(crate) struct Repeats {
    hasher: RandomState,
    name_hashes: HashSet<u32>,
    ids: HashSet<u32>,
}

impl Repeats {
    pub(crate) fn among<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Self {
        let hasher = RandomState::default();
        let mut name_hashes = Vec::new();
        let mut ids = Vec::new();
        for line in lines {
            name_hashes.push(hasher.hash_one(lines::name(line)) as u32);
            ids.extend(lines::id(lines::field(line, 2)));
        }
        Self {
            hasher,
            name_hashes: lines::repeated(name_hashes),
            ids: lines::repeated(ids),
        }
    }

    /// False if no other line has this name or this id.
    pub(crate) fn may_include(&self, name: &[u8], id: &[u8]) -> bool {
        let name_hash = self.hasher.hash_one(name) as u32;
        self.name_hashes.contains(&name_hash)
            || lines::id(id).is_some_and(|id| self.ids.contains(&id))
    }
}
