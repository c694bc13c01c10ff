//! Finds entries by their terms, at a cost that does not grow with the directory.
//!
//! The index is a few sorted runs that never change, so that copies of a set share them. New entries
//! make a new run, and runs of like size are merged.

use std::sync::Arc;

use super::chunk::FULL;
use super::terms::{TAG_BITS, Tag};

/// Where an entry lies: the number of its chunk, and its offset there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Location {
    pub chunk: usize,
    pub offset: usize,
}

/// A tag in the high bits, and a location in the low ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Posting(u64);

impl Posting {
    const LOCATION_BITS: u32 = u64::BITS - TAG_BITS;

    pub(super) fn new(tag: Tag, at: Location) -> Self {
        Self(u64::from(tag) << Self::LOCATION_BITS | (at.chunk * FULL + at.offset) as u64)
    }

    fn tag(self) -> Tag {
        (self.0 >> Self::LOCATION_BITS) as Tag
    }

    fn number(self) -> usize {
        (self.0 % (1 << Self::LOCATION_BITS)) as usize
    }
}

fn location(number: usize) -> Location {
    Location {
        chunk: number / FULL,
        offset: number % FULL,
    }
}

#[derive(Clone, Default)]
pub(super) struct Index {
    /// The largest comes first.
    runs: Vec<Arc<Vec<Posting>>>,
    /// The entries from here on are not in it yet.
    pub end: Location,
}

impl Index {
    /// Adds the postings of the entries before `end`. A merge drops those of removed entries.
    pub(super) fn add(
        &mut self,
        mut run: Vec<Posting>,
        end: Location,
        is_present: impl Fn(Location) -> bool,
    ) {
        run.sort_unstable();
        while let Some(earlier) = self.runs.pop_if(|last| last.len() < 2 * run.len()) {
            run.extend(
                earlier
                    .iter()
                    .filter(|it| is_present(location(it.number()))),
            );
            // This sort finds the two ascending halves, and only merges them.
            run.sort();
        }
        run.shrink_to_fit();
        self.runs.push(Arc::new(run));
        self.end = end;
    }

    /// Where the entries with any of these ascending tags lie, or lay. Each comes once, in order.
    pub(super) fn search(&self, tags: &[Tag]) -> impl Iterator<Item = Location> + use<> {
        let mut numbers = Vec::new();
        for run in &self.runs {
            let mut rest = run.as_slice();
            for &tag in tags {
                rest = from_tag(rest, tag);
                let found = rest.iter().take_while(|posting| posting.tag() == tag);
                numbers.extend(found.map(|posting| posting.number()));
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(location)
    }
}

/// The postings from the first with this tag or a later one. It looks near the start first, so a
/// search for many tags reads a run straight through.
fn from_tag(postings: &[Posting], tag: Tag) -> &[Posting] {
    let (mut start, mut end) = (0, 16);
    while postings.get(end).is_some_and(|posting| posting.tag() < tag) {
        (start, end) = (end, end * 8);
    }
    let near = &postings[start..end.min(postings.len())];
    &postings[start + near.partition_point(|posting| posting.tag() < tag)..]
}
