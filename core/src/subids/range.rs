//! Ranges of ids, and the test that keeps them apart.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bincode::{Decode, Encode};

/// The ids below this belong to the host: its system accounts, `nobody` and systemd's own.
const LOWEST_ID: u32 = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Range {
    pub start: u32,
    pub count: u32,
}

impl Range {
    /// The id after the last.
    fn end(self) -> u64 {
        u64::from(self.start) + u64::from(self.count)
    }

    /// Fails unless the range may be given to a user.
    pub fn check(self) -> Result<(), String> {
        if self.count > 0 && self.start >= LOWEST_ID && self.end() <= u32::MAX.into() {
            return Ok(());
        }
        let last = u32::MAX - 1;
        Err(format!(
            "the range {self} is empty, or not within {LOWEST_ID} to {last}; give it another"
        ))
    }
}

/// As in /etc/subuid.
impl fmt::Display for Range {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.start, self.count)
    }
}

/// A range of uids and one of gids. A container needs both, so they are given together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct Ranges {
    pub uids: Range,
    pub gids: Range,
}

/// Ranges, with the uid of their owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub uid: u32,
    pub ranges: Ranges,
}

impl Grant {
    /// Reads what `Display` writes.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(':');
        let mut number = || fields.next()?.parse().ok();
        let uid = number()?;
        let mut range = || {
            let (start, count) = (number()?, number()?);
            Some(Range { start, count })
        };
        let (uids, gids) = (range()?, range()?);
        let ranges = Ranges { uids, gids };
        fields.next().is_none().then_some(Self { uid, ranges })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Ranges { uids, gids } = self.ranges;
        write!(out, "{}:{uids}:{gids}", self.uid)
    }
}

/// The uids, or the gids, that no further range may hold.
#[derive(Default)]
pub struct Taken {
    accounts: BTreeSet<u32>,
    /// The end of each span of ids that ranges hold, by its start. No two overlap.
    spans: BTreeMap<u64, u64>,
}

impl Taken {
    /// Notes the id of a user or a group.
    pub fn add_account(&mut self, id: u32) {
        if id >= LOWEST_ID {
            self.accounts.insert(id);
        }
    }

    /// Notes a range. It may overlap others, as the lines of a local file may.
    pub fn add_range(&mut self, range: Range) {
        let (mut start, mut end) = (u64::from(range.start), range.end());
        while let Some((other_start, other_end)) = self.span_within(start, end) {
            self.spans.remove(&other_start);
            start = start.min(other_start);
            end = end.max(other_end);
        }
        if start < end {
            self.spans.insert(start, end);
        }
    }

    fn span_within(&self, start: u64, end: u64) -> Option<(u64, u64)> {
        let (&other_start, &other_end) = self.spans.range(..end).next_back()?;
        (other_end > start).then_some((other_start, other_end))
    }

    /// `kind` is "uid" or "gid".
    fn check(&self, range: Range, kind: &str) -> Result<(), String> {
        range.check()?;
        if let Some(&id) = self.accounts.range(range.start..).next()
            && u64::from(id) < range.end()
        {
            return Err(format!(
                "the range {range} holds {id}, which is an account's {kind}; move one of them"
            ));
        }
        match self.span_within(range.start.into(), range.end()) {
            Some((start, _)) => Err(format!(
                "the range {range} overlaps the sub{kind}s from {start}; move one of them"
            )),
            None => Ok(()),
        }
    }
}

/// Gives ranges out, each only if all its ids are free.
#[derive(Default)]
pub struct Allocator {
    pub uids: Taken,
    pub gids: Taken,
    /// The uids that some other user has as their name, in decimal.
    ambiguous: BTreeSet<u32>,
}

impl Allocator {
    pub fn add_user(&mut self, name: &[u8], uid: u32, gid: u32) {
        self.uids.add_account(uid);
        self.gids.add_account(gid);
        if let Some(number) = crate::entries::id_in(name)
            && number != uid
        {
            self.ambiguous.insert(number);
        }
    }

    /// Takes the ranges, or says why they cannot be had.
    pub fn take(&mut self, Grant { uid, ranges }: Grant) -> Result<(), String> {
        // The files name an owner by a name or a uid, and their readers try both.
        if self.ambiguous.contains(&uid) {
            return Err(format!(
                "another user is named {uid}, and would get the range too; rename them"
            ));
        }
        self.uids.check(ranges.uids, "uid")?;
        self.gids.check(ranges.gids, "gid")?;
        self.uids.add_range(ranges.uids);
        self.gids.add_range(ranges.gids);
        Ok(())
    }
}

/// Warnings of which only the first few are kept.
#[derive(Default)]
pub struct Losses {
    first: Vec<String>,
    count: usize,
}

impl Losses {
    const MOST_LISTED: usize = 5;

    pub fn add(&mut self, owner: impl fmt::Display, cause: impl fmt::Display) {
        self.count += 1;
        if self.count <= Self::MOST_LISTED {
            let warning = format!("the subordinate ids of {owner} are left out: {cause}");
            self.first.push(warning);
        }
    }

    pub fn into_warnings(mut self) -> Vec<String> {
        if let more @ 1.. = self.count - self.first.len() {
            let warning = format!("{more} more ranges of subordinate ids are left out");
            self.first.push(warning);
        }
        self.first
    }
}
