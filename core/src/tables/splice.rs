//! Puts the records that an update wrote among the unchanged records of the earlier payload.

use std::collections::BTreeSet;
use std::ops::Range;

use nsswarm_proto::record::{Record, Records};

/// Where a record stands in its table: by uid or gid, and after all of those, the strangers by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Position<'a> {
    Id(u32),
    Stranger(&'a [u8]),
}

/// The records of one table.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub records: &'a [u8],
    /// For the table of members, whose records have no id: the users' records, which come in the same order.
    pub users: Option<&'a [u8]>,
}

impl<'a> Side<'a> {
    /// The position of each record that is no alias, with the offset at which it begins.
    fn starts(self) -> impl Iterator<Item = (Position<'a>, usize)> {
        let mut users = self.users.map(Records);
        let mut offset = 0;
        std::iter::from_fn(move || {
            loop {
                let start = offset;
                let record = Record::parse(&self.records[start..]).ok()?;
                offset += record.bytes().len();
                if record.is_alias() {
                    continue;
                }
                let position = match users.as_mut().map(Iterator::next) {
                    None => Position::Id(record.id()),
                    Some(Some(user)) => Position::Id(user.ok()?.id()),
                    Some(None) => Position::Stranger(record.name()),
                };
                return Some((position, start));
            }
        })
    }

    /// For each of `positions`, the bytes of the records that stand there, with their aliases. Where none does, the
    /// range is empty and lies where one would go.
    fn ranges(self, positions: &BTreeSet<Position>) -> Vec<Range<usize>> {
        let mut starts = self.starts().peekable();
        let mut ranges = Vec::with_capacity(positions.len());
        for wanted in positions {
            while starts.next_if(|(position, _)| position < wanted).is_some() {}
            let start = starts
                .peek()
                .map_or(self.records.len(), |(_, start)| *start);
            while starts.next_if(|(position, _)| position == wanted).is_some() {}
            let end = starts
                .peek()
                .map_or(self.records.len(), |(_, start)| *start);
            ranges.push(start..end);
        }
        ranges
    }
}

/// The runs of `old`, with whatever stands at `positions` taken from `new` instead.
pub fn splice<'a>(old: Side<'a>, new: Side<'a>, positions: &BTreeSet<Position>) -> Vec<&'a [u8]> {
    let mut runs = Vec::new();
    let mut copied = 0;
    for (old_range, new_range) in old.ranges(positions).into_iter().zip(new.ranges(positions)) {
        if old.records[old_range.clone()] != new.records[new_range.clone()] {
            runs.push(&old.records[copied..old_range.start]);
            runs.push(&new.records[new_range]);
            copied = old_range.end;
        }
    }
    runs.push(&old.records[copied..]);
    runs
}
