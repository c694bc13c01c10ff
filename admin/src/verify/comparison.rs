//! The two sides of a comparison, and the differences that were found so far.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;

use nsswarm_core::text::printable;
use nsswarm_core::{Edition, Payload};
use nsswarm_host::nss::{Module, User};
use nsswarm_proto::{Key, Table};

use super::caches::Caches;
use super::difference::{Database, Field};
use super::fields::Account;
use super::logins::Logins;
use super::other::Other;
use super::sources::Sources;
use super::{Difference, Reason, Summary};
use crate::probe::Probe;

/// After this many failures in a row the other service counts as down.
const MOST_FAILURES_IN_A_ROW: usize = 5;

pub(super) struct Comparison {
    pub warm: Probe,
    /// What nsswarm served when the comparison began.
    pub served: Arc<Payload>,
    pub other: Other,
    /// `None` where logins cannot be tried.
    pub logins: Option<Logins>,
    pub files: Option<Module>,
    pub is_root: bool,
    pub sources: Sources,
    /// The user behind each member name that only one side has listed.
    pub members: HashMap<Vec<u8>, Option<User>>,
    /// The counts so far. All that was found is among its `differences`, until `finish`.
    pub summary: Summary,
    /// Whether a difference counts against the switch.
    matters: fn(&Difference) -> bool,
    caches: Caches,
    /// How many checks in a row have failed.
    failures: usize,
}

/// One lookup, under which differences are filed: a database, and a name or an id.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a>(pub Database, pub &'a [u8]);

/// The items of two sets that only one side has, ours and then theirs, under each reason.
pub(super) type Extras = BTreeMap<Option<Reason>, [Vec<String>; 2]>;

impl Comparison {
    /// `services` are the old tool's names in nsswitch.conf.
    pub(super) fn new(
        services: &[&str],
        edition: &Edition,
        warm: Probe,
        other: Other,
        matters: fn(&Difference) -> bool,
    ) -> Self {
        let is_root = nix::unistd::geteuid().is_root();

        Self {
            warm,
            served: Arc::clone(&edition.snapshot),
            other,
            logins: None,
            files: Module::load("files").ok(),
            is_root,
            sources: Sources::of(edition),
            members: HashMap::new(),
            summary: Summary {
                against: services.join(" and "),
                compared_passwords: is_root,
                ..Summary::default()
            },
            matters,
            caches: Caches::new(services.contains(&"sss")),
            failures: 0,
        }
    }

    pub(super) fn set_logins(&mut self, logins: Logins) {
        self.summary.services = logins.services().to_vec();
        self.logins = Some(logins);
    }

    pub(super) fn cannot_compare(&mut self, what: &str, cause: impl Display) {
        let note = printable(format!("{what} were not compared: {cause:#}"));
        self.summary.not_compared.push(note);
    }

    /// `sides` are our value and the other service's.
    pub(super) fn record(
        &mut self,
        lookup: Lookup,
        field: Field,
        sides: [Option<String>; 2],
        reason: Option<Reason>,
    ) {
        self.summary.differences.push(Difference {
            reason,
            ..Self::difference(lookup, field, sides)
        });
    }

    pub(super) fn difference(
        lookup: Lookup,
        field: Field,
        sides: [Option<String>; 2],
    ) -> Difference {
        let Lookup(database, key) = lookup;
        let [warm, other] = sides;
        Difference {
            database,
            key: printable(key),
            raw_key: key.to_vec(),
            field,
            warm,
            other,
            ..Difference::default()
        }
    }

    /// Files what only one side has, as one difference for each reason.
    pub(super) fn record_sets(&mut self, lookup: Lookup, field: Field, extras: Extras) {
        for (reason, sides) in extras {
            let sides = sides.map(|items| (!items.is_empty()).then(|| items.join(",")));
            self.record(lookup, field, sides, reason);
        }
    }

    /// Runs `check`, and returns what it found without filing it.
    fn findings(&mut self, check: impl Fn(&mut Self) -> Result<()>) -> Result<Vec<Difference>> {
        let start = self.summary.differences.len();
        let result = check(self);
        let found = self.summary.differences.split_off(start);
        result.map(|()| found)
    }

    /// Runs `check`, and files what it found unless some of that matters. Returns whether it has.
    pub(super) fn file_if_harmless(&mut self, check: impl Fn(&mut Self) -> Result<()>) -> bool {
        match self.findings(check) {
            Ok(found) if !found.iter().any(self.matters) => self.summary.differences.extend(found),
            _ => return false,
        }
        true
    }

    /// Runs `check`, and files what it found. If some of that matters, both sides first fetch the
    /// account again and `check` is repeated: either may have answered from an old copy.
    pub(super) fn settle(
        &mut self,
        lookup: Lookup,
        check: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut result = self.findings(&check);
        let is_doubtful = |found: &Vec<Difference>| found.iter().any(self.matters);
        if result.as_ref().map_or(true, is_doubtful) && self.other.probe.time_left().is_ok() {
            let Lookup(database, name) = lookup;
            let is_served = self.served.named(Table::Users, name).is_some();
            self.caches.refresh(database, name, is_served);
            for found in result.iter().flatten() {
                self.refresh_renumbered_groups(found);
            }
            // What cannot be checked again stands.
            result = self.findings(&check).or(result);
        }
        match result {
            Ok(found) => {
                self.failures = 0;
                if found.iter().any(self.matters) {
                    self.caches.note_futile_refresh();
                }
                self.summary.differences.extend(found);
            }
            Err(error) => {
                self.failures += 1;
                self.other.probe.time_left()?;
                if self.failures >= MOST_FAILURES_IN_A_ROW {
                    return Err(error);
                }
                self.record(lookup, Field::Error, [None, Some(error.to_string())], None);
            }
        }
        Ok(())
    }

    /// Where each side gives a user a gid that the other does not, a group may have a new gid. sssd
    /// does not see that when it fetches the user.
    fn refresh_renumbered_groups(&mut self, found: &Difference) {
        let (Some(gids), Some(_), Database::Initgroups) =
            (&found.warm, &found.other, found.database)
        else {
            return;
        };
        for gid in gids.split(',').filter_map(|gid| gid.parse().ok()).take(3) {
            if let Some(group) = self.served.find(Table::Groups, Key::Id(gid)) {
                self.caches.refresh(Database::Group, group.name(), false);
            }
        }
    }

    /// The summary, in which the differences that do not matter are set apart.
    pub(super) fn finish(self) -> Summary {
        let mut summary = self.summary;
        join_logins(&mut summary.differences);
        (summary.differences, summary.kept) =
            summary.differences.into_iter().partition(self.matters);
        summary
    }

    /// The account in the local files that has this name.
    pub(super) fn local<A: Account>(&mut self, name: &[u8]) -> Option<A> {
        self.files.as_mut()?.get(Key::Name(name)).ok()?
    }

    /// Whether the other service has answered with its copy of an account in the local files.
    pub(super) fn is_local_copy<A: Account>(&mut self, theirs: &A) -> bool {
        if !self.other.is_sssd {
            return false;
        }
        // sssd gives its copies this password field, and the directory's accounts `*`.
        let local = self.local::<A>(theirs.name());
        local.is_some_and(|local| local.id() == theirs.id() && theirs.password() == b"x")
    }
}

/// Makes one of the differences that a user's logins show alike through several services.
fn join_logins(differences: &mut Vec<Difference>) {
    let mut joined: Vec<Difference> = Vec::new();
    let mut places = HashMap::new();
    for found in differences.drain(..) {
        if found.services.is_empty() {
            joined.push(found);
            continue;
        }
        let sides = (
            found.key.clone(),
            found.warm.clone(),
            found.other.clone(),
            found.reason,
        );
        let place = *places.entry(sides).or_insert(joined.len());
        match joined.get_mut(place) {
            Some(first) => first.services.extend(found.services),
            None => joined.push(found),
        }
    }
    *differences = joined;
}
