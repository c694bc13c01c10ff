//! Settles who gets which subordinate ids. The result follows from the served edition alone, so it
//! is the same on every node of one head.
//!
//! Where ranges overlap, the first source's wins, then the lowest uid's, and an override's comes
//! last. No range may hold the id of a served user or group.

mod range;

use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

pub use self::range::{Allocator, Grant, Losses, Range, Ranges, Taken};
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::entries::id_in;
use crate::kinds::subids::{Claim, first_uid};
use crate::payload::Payload;
use crate::text::printable;

/// The size of a range that is worked out, or that an override gives.
const COUNT: u32 = 65_536;
/// Where the range of `first_uid` begins, and how many uids get one. These are FreeIPA's bounds.
const FIRST_START: u32 = 1 << 31;
const MOST_UIDS: u32 = 32_766;
/// The precedence of an override's range.
const LAST: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Subids {
    /// By uid. No two overlap.
    pub grants: Vec<Grant>,
    /// Who has no range, and why.
    pub warnings: Vec<String>,
    /// The lowest id of any range that was claimed, be it granted or not.
    lowest_claimed: Option<u32>,
    /// Whether a claimant's name could be taken for a uid.
    has_numeric_name: bool,
}

/// A range that a user gets unless something is in its way. These sort by precedence.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    precedence: u32,
    grant: Grant,
}

impl Subids {
    /// It takes a pass over all accounts.
    pub fn of(edition: &Edition) -> Self {
        let mut subids = Self::default();
        let Some(sidecar) = edition.sidecar(Sidecar::Subids) else {
            return subids;
        };
        let first_uid = first_uid(sidecar);
        let mut allocator = Allocator::default();
        let mut candidates = Vec::new();
        let mut outside = Vec::new();
        for user in edition.snapshot.records(Table::Users) {
            let (name, uid) = (user.name(), user.id());
            allocator.add_user(uid, primary_gid(user));
            let Some((precedence, all)) = claimed(user, sidecar, first_uid) else {
                outside.extend(first_uid.map(|_| name));
                continue;
            };
            for ranges in all {
                let name = String::from_utf8_lossy(name).into_owned();
                let grant = Grant { uid, name, ranges };
                candidates.push(Candidate { precedence, grant });
            }
            subids.has_numeric_name |= id_in(name).is_some();
        }
        for group in edition.snapshot.records(Table::Groups) {
            allocator.gids.add_account(group.id());
        }
        subids.settle(candidates, allocator);
        if let Some(first_uid) = first_uid.filter(|_| !outside.is_empty()) {
            subids.warnings.push(outside_warning(&outside, first_uid));
        }
        subids
    }

    fn settle(&mut self, mut candidates: Vec<Candidate>, mut allocator: Allocator) {
        candidates.sort_unstable();
        // With `serve_clashes`, two names may share a uid.
        candidates.dedup_by_key(|it| (it.grant.uid, it.grant.ranges));
        let starts = candidates.iter().map(|it| it.grant.ranges);
        self.lowest_claimed = starts.map(|it| it.uids.start.min(it.gids.start)).min();
        let mut losses = Losses::default();
        for Candidate { grant, .. } in candidates {
            match allocator.take(&grant) {
                Ok(()) => self.grants.push(grant),
                Err(cause) => losses.add(&grant, &cause),
            }
        }
        self.grants.sort_unstable();
        self.warnings = losses.into_warnings();
    }

    /// Whether a step from `old` to `new` may change the result, which must be that of `old`. The
    /// cost follows the size of the delta.
    pub fn is_outdated_by(&self, old: &Edition, new: &Edition, delta: &Delta) -> bool {
        let sidecars = [old, new].map(|edition| edition.sidecar(Sidecar::Subids));
        let [Some(before), Some(after)] = sidecars else {
            return sidecars.iter().any(Option::is_some);
        };
        let in_sidecar = |section: Section| delta.pairs(Some(Sidecar::Subids), section.into());
        if !in_sidecar(Section::SubidRanges).is_empty() {
            return true;
        }
        let is_claimed = |id: u32| self.lowest_claimed.is_some_and(|lowest| id >= lowest);
        let has_range = |user: Record| {
            let mut sidecars = [before, after].into_iter();
            sidecars.any(|sidecar| claimed(user, sidecar, None).is_some())
        };
        let is_worked_out = first_uid(after).is_some();
        let user_matters = |user: Record| {
            is_worked_out
                || has_range(user)
                || is_claimed(user.id().max(primary_gid(user)))
                || self.has_numeric_name
        };
        let claims = in_sidecar(Section::Subids).into_values();
        claims
            .flat_map(|it| [it.old, it.new])
            .flatten()
            .any(has_range)
            || renumbered(delta, Table::Users).any(user_matters)
            || renumbered(delta, Table::Groups).any(|group| is_claimed(group.id()))
    }
}

/// The ranges that a user lays claim to, after their precedence.
fn claimed(user: Record, sidecar: &Payload, first_uid: Option<u32>) -> Option<(u32, Vec<Ranges>)> {
    let from = |start| {
        let (uids, gids) = [Range {
            start,
            count: COUNT,
        }; 2]
            .into();
        vec![Ranges { uids, gids }]
    };
    // Under a hold, the name may be another person's in the sidecar.
    let record = sidecar.named(Section::Subids, user.name());
    let record = record.filter(|record| record.id() == user.id());
    match record.and_then(Claim::read) {
        Some(Claim::Override(start)) => Some((LAST, from(start))),
        Some(Claim::Directory(owner)) => owner.ranges(sidecar),
        None => {
            let place = user.id().checked_sub(first_uid?)?;
            (place < MOST_UIDS).then(|| (0, from(FIRST_START + place * COUNT)))
        }
    }
}

fn primary_gid(user: Record) -> u32 {
    user.user().map_or(0, |fields| fields.gid)
}

/// The old and the new records of the accounts that came, went or got another id.
fn renumbered(delta: &Delta, table: Table) -> impl Iterator<Item = Record<'_>> {
    let ids = move |record: Record| match table {
        Table::Users => (record.id(), primary_gid(record)),
        _ => (record.id(), 0),
    };
    let pairs = delta.pairs(None, table.into()).into_values();
    let pairs = pairs.filter(move |pair| pair.old.map(ids) != pair.new.map(ids));
    pairs.flat_map(|pair| [pair.old, pair.new]).flatten()
}

fn outside_warning(names: &[&[u8]], first_uid: u32) -> String {
    const MOST_NAMED: usize = 5;
    let mut named = Vec::from_iter(names.iter().take(MOST_NAMED).map(printable)).join(", ");
    if names.len() > MOST_NAMED {
        named += &format!(" and {} more", names.len() - MOST_NAMED);
    }
    let last_uid = first_uid.saturating_add(MOST_UIDS - 1);
    format!(
        "only the uids {first_uid} to {last_uid} get subordinate ids by first_uid, which leaves out \
         {named}; subid_start in site.d gives a user a range"
    )
}

#[cfg(test)]
mod tests;
