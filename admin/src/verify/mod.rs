//! Compares the answers of our module with those of another.

mod accounts;
mod fields;
mod members;
mod other;
mod shadow;
mod summary;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::num::NonZeroUsize;

use indicatif::ProgressBar;
use nsswarm_core::text::printable;
use nsswarm_host::nss::{Group, Module, User};
use nsswarm_proto::{Key, Table};

use self::fields::Account;
use self::other::Other;
pub use self::summary::{Difference, Reason, Summary};

/// After this many failures in a row the other service counts as down.
const PATIENCE: usize = 5;

struct Comparison {
    warm: Module,
    other: Other,
    files: Option<Module>,
    is_root: bool,
    /// In a row. It starts high, so that a service that has never answered is given up at once.
    failures: usize,
    /// The user behind each member name that only one side has listed.
    members: HashMap<Vec<u8>, Option<User>>,
    found: Vec<Difference>,
}

/// One lookup, under which differences are filed: a database, and a name or an id.
#[derive(Clone, Copy)]
struct Lookup<'a>(&'static str, &'a [u8]);

/// The items of two sets that only one side has, ours and then theirs, under each reason.
type Extras = BTreeMap<Option<Reason>, [Vec<String>; 2]>;

impl Comparison {
    /// `sides` are our value and the other service's.
    fn record(
        &mut self,
        lookup: Lookup,
        field: &'static str,
        sides: [Option<String>; 2],
        reason: Option<Reason>,
    ) {
        let Lookup(database, key) = lookup;
        let [warm, other] = sides;
        self.found.push(Difference {
            database,
            key: printable(key),
            field,
            warm,
            other,
            reason,
        });
    }

    /// Files what only one side has, as one difference for each reason.
    fn record_sets(&mut self, lookup: Lookup, field: &'static str, extras: Extras) {
        for (reason, sides) in extras {
            let sides = sides.map(|items| (!items.is_empty()).then(|| items.join(",")));
            self.record(lookup, field, sides, reason);
        }
    }

    fn differs_since(&self, start: usize) -> bool {
        self.found[start..].iter().any(|each| each.reason.is_none())
    }

    /// Runs `check`, and once more if it finds a difference: the directory may have changed between
    /// the two answers.
    fn settle(
        &mut self,
        database: &'static str,
        name: &[u8],
        check: impl Fn(&mut Self) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let start = self.found.len();
        let mut result = check(self);
        if result.is_err() || self.differs_since(start) {
            self.found.truncate(start);
            result = check(self);
        }
        let Err(error) = result else {
            self.failures = 0;
            return Ok(());
        };
        self.failures += 1;
        if self.failures >= PATIENCE {
            return Err(error);
        }
        let sides = [None, Some(error.to_string())];
        self.record(Lookup(database, name), "error", sides, None);
        Ok(())
    }

    /// The account in the local files that has this name.
    fn local<A: Account>(&mut self, name: &[u8]) -> Option<A> {
        self.files.as_mut()?.get(Key::Name(name)).ok()?
    }

    /// Whether the other service has answered with its copy of an account in the local files.
    fn is_local_copy<A: Account>(&mut self, theirs: &A) -> bool {
        if !self.other.is_sssd {
            return false;
        }
        // sssd gives its copies this password field, and the directory's accounts `*`.
        let local = self.local::<A>(theirs.name());
        local.is_some_and(|local| local.id() == theirs.id() && theirs.password() == b"x")
    }
}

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
    let mut comparison = Comparison {
        warm,
        other,
        files: Module::load("files").ok(),
        is_root: nix::unistd::geteuid().is_root(),
        failures: PATIENCE - 1,
        members: HashMap::new(),
        found: Vec::new(),
    };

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
    let mut unnamed_gids: BTreeSet<u32> = users.iter().map(|user| user.gid).collect();
    for group in &all_groups {
        unnamed_gids.remove(&group.gid);
    }
    for gid in unnamed_gids {
        let key = gid.to_string();
        comparison.settle("group", key.as_bytes(), |this| this.primary_group(gid))?;
    }
    let local_users = comparison.local_users(&all_users)?;

    let is_kept = |difference: &Difference| difference.reason.is_some();
    let (kept, differences) = comparison.found.into_iter().partition(is_kept);
    Ok(Summary {
        against: service.to_owned(),
        users: users.len(),
        groups: groups.len(),
        netgroups: netgroups.len(),
        local_users,
        sampled,
        compared_passwords: comparison.is_root,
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
    let count = sample.map_or(all.len(), |sample| sample.get().min(all.len()));
    let nth = |index| &all[index * all.len() / count];
    (0..count).map(nth).collect()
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
