//! Compares the answers of our module with those of another.

mod accounts;
mod comparison;
mod fields;
mod members;
mod other;
mod shadow;
mod summary;

use std::collections::{BTreeSet, HashSet};
use std::num::NonZeroUsize;

use indicatif::ProgressBar;
use nsswarm_host::nss::{Group, Module, User};
use nsswarm_proto::Table;

use self::comparison::Comparison;
use self::fields::Account;
use self::other::Other;
pub use self::summary::{Difference, Reason, Summary};

/// `rate` bounds the lookups a second that `service` gets. `sample` bounds how many of each kind
/// are compared.
pub fn compare(
    service: &str,
    rate: u32,
    sample: Option<NonZeroUsize>,
    progress: &ProgressBar,
) -> anyhow::Result<Summary> {
    let mut warm = Module::warm()?;
    let other = Other::load(service, rate)?;
    warm.any_user()?;
    let all_users = warm.list::<User>(usize::MAX)?;
    let all_groups = warm.list::<Group>(usize::MAX)?;
    let all_netgroups = netgroup_names()?;
    let users = spread(&all_users, sample);
    let groups = spread(&all_groups, sample);
    let netgroups = spread(&all_netgroups, sample);
    let count = users.len() + groups.len() + netgroups.len();
    progress.set_length(count as u64);
    let mut comparison = Comparison::new(warm, other);

    // Groups come first, since looking users up changes sssd's member lists. But it finds a group
    // that holds anything other than accounts only through its members' group lists, so a group
    // that differs is judged after the users.
    let shared_gids = shared_ids(&all_groups);
    let check_group = |comparison: &mut Comparison, group: &Group| {
        let is_shared = shared_gids.contains(&group.gid);
        comparison.settle("group", &group.name, |this| this.group(group, is_shared))
    };
    let mut doubtful = Vec::new();
    for &group in &groups {
        let start = comparison.found.len();
        check_group(&mut comparison, group)?;
        if comparison.differs_since(start) {
            comparison.found.truncate(start);
            doubtful.push(group);
        } else {
            progress.inc(1);
        }
    }
    let shared_uids = shared_ids(&all_users);
    for user in &users {
        let is_shared = shared_uids.contains(&user.uid);
        comparison.settle("passwd", &user.name, |this| this.user(user, is_shared))?;
        progress.inc(1);
    }
    for group in doubtful {
        check_group(&mut comparison, group)?;
        progress.inc(1);
    }
    for name in &netgroups {
        comparison.settle("netgroup", name, |this| this.netgroup(name))?;
        progress.inc(1);
    }

    let sampled = count < all_users.len() + all_groups.len() + all_netgroups.len();
    let enumerated_users = !sampled && comparison.only_theirs(&all_users)?;
    let enumerated_groups = !sampled && comparison.only_theirs(&all_groups)?;
    if !sampled {
        for name in skipped_names() {
            if !enumerated_users {
                comparison.settle("passwd", &name, |this| this.skipped::<User>(&name))?;
            }
            if !enumerated_groups {
                comparison.settle("group", &name, |this| this.skipped::<Group>(&name))?;
            }
        }
    }
    for gid in unnamed_gids(&users, &all_groups) {
        let key = gid.to_string();
        comparison.settle("group", key.as_bytes(), |this| this.primary_group(gid))?;
    }
    let local_users = comparison.local_users(&all_users)?;

    let compared_passwords = comparison.is_root;
    let is_kept = |difference: &Difference| difference.reason.is_some();
    let (kept, differences) = comparison.found.into_iter().partition(is_kept);
    Ok(Summary {
        against: service.to_owned(),
        users: users.len(),
        groups: groups.len(),
        netgroups: netgroups.len(),
        local_users,
        sampled,
        compared_passwords,
        enumerated_users,
        enumerated_groups,
        differences,
        kept,
    })
}

/// NSS has no way to list netgroups, so these come from the snapshot itself.
fn netgroup_names() -> anyhow::Result<Vec<Vec<u8>>> {
    let data = crate::client::snapshot()?;
    let mut names = Vec::new();
    for record in data.snapshot().records(Table::Netgroups)? {
        names.push(record?.name().to_vec());
    }
    Ok(names)
}

/// The first value in the DN of each entry that the daemon reports as skipped. As a rule that is
/// the account's name.
fn skipped_names() -> BTreeSet<Vec<u8>> {
    let mut names = BTreeSet::new();
    let Ok(report) = crate::client::report() else {
        return names;
    };
    for skipped in &report.skipped {
        let first_part = skipped.entry.split(',').next().unwrap_or_default();
        if let Some((_, name)) = first_part.split_once('=') {
            names.insert(name.into());
        }
    }
    names
}

/// At most `sample` of `all`, at even distances, so that old and new ids are among them and a
/// second run takes the same.
fn spread<T>(all: &[T], sample: Option<NonZeroUsize>) -> Vec<&T> {
    let count = match sample {
        Some(sample) => sample.get().min(all.len()),
        None => all.len(),
    };
    (0..count)
        .map(|index| &all[index * all.len() / count])
        .collect()
}

fn shared_ids(accounts: &[impl Account]) -> HashSet<u32> {
    let mut seen = HashSet::new();
    let mut shared = HashSet::new();
    for account in accounts {
        if !seen.insert(account.id()) {
            shared.insert(account.id());
        }
    }
    shared
}

/// The primary gids that none of our groups has.
fn unnamed_gids(users: &[&User], groups: &[Group]) -> BTreeSet<u32> {
    let mut gids: BTreeSet<u32> = users.iter().map(|user| user.gid).collect();
    for group in groups {
        gids.remove(&group.gid);
    }
    gids
}
