//! Finds entries by their terms, at a cost that does not grow with the directory.
//!
//! The index is a few runs that never change, so that copies of a set share them. New entries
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
#[derive(Clone, Copy)]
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

/// Postings in buckets, by the high bits of their tags. A search reads one bucket.
struct Run {
    postings: Vec<Posting>,
    /// Where each bucket begins, and then where the last one ends.
    starts: Vec<u32>,
    /// So many low bits of a tag do not choose the bucket.
    shift: u32,
}

impl Run {
    fn new(all: &[Posting]) -> Self {
        const USUAL_BUCKET: usize = 4;
        let buckets = (all.len() / USUAL_BUCKET).next_power_of_two();
        let shift = TAG_BITS.saturating_sub(buckets.ilog2());
        let bucket = |posting: &Posting| (posting.tag() >> shift) as usize;
        let mut starts = vec![0; buckets + 1];
        for posting in all {
            starts[bucket(posting)] += 1;
        }
        // Each count turns into the bucket's end, and that into its start as the bucket is filled.
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut postings = vec![Posting(0); all.len()];
        for posting in all {
            let start = &mut starts[bucket(posting)];
            *start -= 1;
            postings[*start as usize] = *posting;
        }
        Self {
            postings,
            starts,
            shift,
        }
    }

    fn with_tag(&self, tag: Tag) -> impl Iterator<Item = &Posting> {
        let bucket = (tag >> self.shift) as usize;
        let own = self.starts[bucket] as usize..self.starts[bucket + 1] as usize;
        self.postings[own].iter().filter(move |it| it.tag() == tag)
    }
}

#[derive(Clone, Default)]
pub(super) struct Index {
    /// The largest comes first.
    runs: Vec<Arc<Run>>,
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
        while let Some(earlier) = self.runs.pop_if(|last| last.postings.len() < 2 * run.len()) {
            let earlier = earlier.postings.iter();
            run.extend(earlier.filter(|it| is_present(location(it.number()))));
        }
        self.runs.push(Arc::new(Run::new(&run)));
        self.end = end;
    }

    /// Where the entries with any of these tags lie, or lay. Each comes once, in order.
    pub(super) fn search(&self, tags: impl Iterator<Item = Tag>) -> Vec<Location> {
        let with_tag = |tag| self.runs.iter().flat_map(move |run| run.with_tag(tag));
        // A tag may come many times, and have many postings.
        let mut found = Vec::from_iter(tags.filter(|&tag| with_tag(tag).next().is_some()));
        found.sort_unstable();
        found.dedup();
        let postings = found.into_iter().flat_map(with_tag);
        let mut numbers = Vec::from_iter(postings.map(|posting| posting.number()));
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(location).collect()
    }
}
