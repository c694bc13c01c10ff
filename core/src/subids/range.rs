//! Ranges of ids, and the test that keeps them apart.

use std::char::REPLACEMENT_CHARACTER;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bincode::{Decode, Encode};
use nsswarm_proto::name::MAX_NAME;

use crate::text::printable;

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

/// Ranges, with their owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub uid: u32,
    /// The files go by this, since libsubid takes a number in /etc/subgid for a gid.
    pub name: String,
    pub ranges: Ranges,
}

impl Grant {
    /// Reads what `Display` writes.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        let mut number = || fields.next()?.parse().ok();
        let uid = number()?;
        let mut range = || {
            let (start, count) = (number()?, number()?);
            Some(Range { start, count })
        };
        let (uids, gids) = (range()?, range()?);
        let ranges = Ranges { uids, gids };
        fields
            .next()
            .is_none()
            .then_some(Self { uid, name, ranges })
    }

    /// Fails unless every reader of the files takes the name for this one user's.
    fn check_name(&self, uids: &Taken) -> Result<(), String> {
        let name = self.name.as_str();
        let is_plain = !["", "root"].contains(&name)
            && name.len() <= MAX_NAME
            && name.trim() == name
            && !name.starts_with(['#', '+', '-'])
            && !name
                .contains(|it: char| it.is_control() || [':', REPLACEMENT_CHARACTER].contains(&it));
        if !is_plain {
            return Err("/etc/subuid cannot hold that name; rename the user".into());
        }
        match name.parse() {
            Ok(number)
                if number != self.uid && (number == 0 || uids.accounts.contains(&number)) =>
            {
                Err(
                    "the name is another account's uid, which would get them too; rename the user"
                        .into(),
                )
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Ranges { uids, gids } = self.ranges;
        write!(out, "{}:{}:{uids}:{gids}", self.name, self.uid)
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
        self.accounts.insert(id);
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
}

impl Allocator {
    pub fn add_user(&mut self, uid: u32, gid: u32) {
        self.uids.add_account(uid);
        self.gids.add_account(gid);
    }

    /// Takes the ranges, or says why they cannot be had.
    pub fn take(&mut self, grant: &Grant) -> Result<(), String> {
        grant.check_name(&self.uids)?;
        let ranges = grant.ranges;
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

    pub fn add(&mut self, grant: &Grant, cause: &str) {
        self.count += 1;
        if self.count <= Self::MOST_LISTED {
            let owner = printable(&grant.name);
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
