//! Whether a response can be the directory at all. One that cannot never reaches a guard.

use nsswarm_proto::{Section, Table};

use super::{CURE, newly_skipped};
use crate::access::Permit;
use crate::clock::Moment;
use crate::edition::{Edition, Sidecar};

/// Why `next` cannot be the directory, short of a notice of each deletion: it has no users, or
/// under a tenth of those of `latest`, leavers aside. Then nothing at all is taken from it.
/// `own_users` of each are the cluster's own, and do not count.
pub fn implausible(
    latest: Option<&Edition>,
    next: &Edition,
    own_users: usize,
    now: Moment,
) -> Option<String> {
    let of_directory = |users: usize| users.saturating_sub(own_users);
    let users = of_directory(next.counts.users());
    let before = latest.map_or(0, |latest| of_directory(latest.counts.users()));
    let fault = collapse(before, users)?;
    if users > 0 && users * 10 >= of_directory(active_users(latest?, now)) {
        return None;
    }
    let skipped = newly_skipped(latest.map_or(&[], |latest| &latest.skipped), next);
    Some(format!("{fault}; {CURE}{skipped}"))
}

/// As `implausible`, for one of several directories, by the users that it would give by itself.
pub(crate) fn implausible_by_itself(
    before: usize,
    after: usize,
    may_have_none: bool,
    is_vouched_for: bool,
) -> Option<String> {
    let believed = if is_vouched_for { 0 } else { before };
    let fault = collapse(believed, after).filter(|_| before > 0 || !may_have_none)?;
    Some(format!("{fault}; {CURE}"))
}

fn collapse(before: usize, after: usize) -> Option<String> {
    if after == 0 {
        return Some("the source has no users to serve".into());
    }
    (after * 10 < before).then(|| {
        format!("users would shrink from {before} to {after}, which is under a tenth, so the old data stays")
    })
}

fn active_users(edition: &Edition, now: Moment) -> usize {
    let logins = edition.sidecar(Sidecar::Logins).into_iter();
    let permits = logins.flat_map(|logins| logins.records(Section::Permits));
    let leavers = permits.filter(|&it| Permit::read(it).has_ended(now.unix_seconds()));
    edition
        .snapshot
        .snapshot()
        .count(Table::Users)
        .saturating_sub(leavers.count())
}
