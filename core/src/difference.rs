//! Finds the records in which two payloads differ. It steps over the others by their sizes, without decoding them.

use std::collections::BTreeMap;

use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::{Key, Part};

use super::payload::{Bounds, Payload};

/// A run of whole records that took the place of another. Either may be empty.
pub struct Hunk<'a> {
    /// Where `new` begins among the newer payload's records.
    pub at: usize,
    pub old: &'a [u8],
    pub new: &'a [u8],
}

/// The record that one name had before a change, and has after it.
#[derive(Clone, Copy, Default)]
pub struct Pair<'a> {
    pub old: Option<Record<'a>>,
    pub new: Option<Record<'a>>,
}

/// The differences in one table or section, in order. An absent payload or section has no records.
pub fn hunks<'a>(old: Option<&'a Payload>, new: Option<&'a Payload>, part: Part) -> Vec<Hunk<'a>> {
    let before = Cursor::new(old, part);
    let after = Cursor::new(new, part);
    let hunk = |(gone, come): Bounds| Hunk {
        at: come.start,
        old: &before.records[gone],
        new: &after.records[come],
    };
    let bounds = match (old, new) {
        (Some(old), Some(new)) => new
            .differences
            .get_or_find(old.id, part, || compare(before, after)),
        _ => compare(before, after),
    };
    bounds.into_iter().map(hunk).collect()
}

fn compare(mut old: Cursor, mut new: Cursor) -> Vec<Bounds> {
    let mut hunks = Vec::new();
    while old.rest() != new.rest() {
        while let Some(size) = size_if_same(&old, &new) {
            old.offset += size;
            new.offset += size;
        }
        let old_start = old.offset;
        let new_start = new.offset;
        while size_if_same(&old, &new).is_none() {
            match (old.record(), new.record()) {
                (None, None) => break,
                (Some(gone), Some(come)) if new.distance_to(gone) < old.distance_to(come) => {
                    new.advance();
                }
                (Some(_), _) => old.advance(),
                (None, Some(_)) => new.advance(),
            }
        }
        if old.offset == old_start && new.offset == new_start {
            break;
        }
        hunks.push((old_start..old.offset, new_start..new.offset));
    }
    hunks
}

/// The records that were added, removed or changed, by name. One that has only moved is left out.
pub fn pairs<'a>(
    old: Option<&'a Payload>,
    new: Option<&'a Payload>,
    part: Part,
) -> BTreeMap<&'a [u8], Pair<'a>> {
    let mut pairs: BTreeMap<&[u8], Pair> = BTreeMap::new();
    for hunk in hunks(old, new, part) {
        for record in Records(hunk.old).flatten() {
            pairs.entry(record.name()).or_default().old = Some(record);
        }
        for record in Records(hunk.new).flatten() {
            pairs.entry(record.name()).or_default().new = Some(record);
        }
    }
    pairs.retain(|_, pair| pair.old.map(|old| old.bytes()) != pair.new.map(|new| new.bytes()));
    pairs
}

/// A place among the records of one part. It moves by a record together with its aliases.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    payload: Option<&'a Payload>,
    part: Part,
    records: &'a [u8],
    offset: usize,
}

impl<'a> Cursor<'a> {
    fn new(payload: Option<&'a Payload>, part: Part) -> Self {
        let records = payload.and_then(|payload| payload.part(part));
        Self {
            payload,
            part,
            records: records.unwrap_or_default(),
            offset: 0,
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.records[self.offset..]
    }

    fn record(&self) -> Option<Record<'a>> {
        Record::parse(self.rest()).ok()
    }

    fn advance(&mut self) {
        while let Some(record) = self.record() {
            self.offset += record.bytes().len();
            if alias_at(self.rest()).is_none() {
                break;
            }
        }
    }

    /// How many bytes ahead a copy of `record` lies, or `usize::MAX` if none does.
    fn distance_to(&self, record: Record) -> usize {
        let found = self.payload.and_then(|payload| match self.part {
            Part::Table(table) => payload.find(table, Key::Name(record.name())),
            Part::Section(section) => payload.find_in(section, record.name()),
        });
        match found {
            Some(found) if found.bytes() == record.bytes() => {
                let here = self.rest().as_ptr().addr();
                let there = found.bytes().as_ptr().addr();
                there.checked_sub(here).unwrap_or(usize::MAX)
            }
            _ => usize::MAX,
        }
    }
}

/// The size of the next record with its aliases, if both cursors have the same. An alias holds its record's offset,
/// which any earlier change moves, so only its name counts.
fn size_if_same(old: &Cursor, new: &Cursor) -> Option<usize> {
    let record = old.record()?.bytes();
    if !new.rest().starts_with(record) {
        return None;
    }
    let mut size = record.len();
    loop {
        match (alias_at(&old.rest()[size..]), alias_at(&new.rest()[size..])) {
            (None, None) => return Some(size),
            (Some(one), Some(other)) if one.name() == other.name() => size += one.bytes().len(),
            _ => return None,
        }
    }
}

fn alias_at(bytes: &[u8]) -> Option<Record<'_>> {
    Record::parse(bytes).ok().filter(Record::is_alias)
}
