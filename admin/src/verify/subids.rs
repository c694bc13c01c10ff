//! Compares the subordinate ids that nsswarm will install with those that sssd gives `getsubids`.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use nsswarm_core::Edition;
use nsswarm_core::config::Config;
use nsswarm_core::subids::Subids;
use nsswarm_host::mount_namespace::Replacements;
use nsswarm_host::nsswitch::{self, Nsswitch};
use nsswarm_proto::{Key, Table};

use super::difference::{Database, Field};
use super::sample::Sample;
use super::{Comparison, Lookup, spread};
use crate::probe::Probe;

const PROGRAM: &str = "/usr/bin/getsubids";
/// How many users are taken from those who have a range, and from the sample.
const MOST_OWNERS: usize = 20;
const MOST_SAMPLED: usize = 40;

impl Comparison {
    /// Does nothing unless ranges are served, and `before` had them come from sssd.
    pub(super) fn subids(
        &mut self,
        edition: &Edition,
        config: &Config,
        before: &Nsswitch,
        sample: &Sample,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if config.subids.is_none() || !before.reaches(nsswitch::SUBID, "sss") {
            return Ok(());
        }
        if !Path::new(PROGRAM).exists() {
            self.cannot_compare("subordinate ids", format!("that needs {PROGRAM}"));
            return Ok(());
        }
        let replacements = Replacements {
            files: [(nsswitch::PATH.into(), before.to_bytes())].into(),
            ..Replacements::default()
        };
        let mut old = Probe::of_node(replacements, deadline)?;
        let grants = Subids::of(edition).grants;
        let mut users = BTreeSet::new();
        users.extend(
            sample
                .served_users(&self.served)
                .into_iter()
                .take(MOST_SAMPLED),
        );
        for grant in spread(&grants, MOST_OWNERS) {
            let owner = self.served.find(Table::Users, Key::Id(grant.uid));
            users.extend(owner.map(|owner| owner.name().to_vec()));
        }
        for user in users {
            if !self.is_known_to_both(&user)? {
                continue;
            }
            let uid = self.served.named(Table::Users, &user).map(|it| it.id());
            let own = || grants.iter().filter(|grant| Some(grant.uid) == uid);
            for (field, flag, ours) in [
                (
                    Field::Uid,
                    None,
                    Vec::from_iter(own().map(|it| it.ranges.uids)),
                ),
                (
                    Field::Gid,
                    Some("-g"),
                    Vec::from_iter(own().map(|it| it.ranges.gids)),
                ),
            ] {
                let mut words = Vec::from_iter([PROGRAM].into_iter().chain(flag).map(Vec::from));
                words.push(user.clone());
                let listing = old.run(words, None)?.unwrap_or_default();
                let ours = BTreeSet::from_iter(ours.iter().map(ToString::to_string));
                let sides = [ours, ranges_in(&String::from_utf8_lossy(&listing))];
                if sides[0] != sides[1] {
                    let sides = sides.map(|ranges| Some(Vec::from_iter(ranges).join(",")));
                    self.record(Lookup(Database::Subids, &user), field, sides, None);
                }
            }
            self.summary.subid_users += 1;
        }
        Ok(())
    }
}

/// Each line ends in a start and a count. They are given as in /etc/subuid.
fn ranges_in(listing: &str) -> BTreeSet<String> {
    let mut ranges = BTreeSet::new();
    for line in listing.lines() {
        if let [.., start, count] = Vec::from_iter(line.split(' '))[..] {
            ranges.insert(format!("{start}:{count}"));
        }
    }
    ranges
}
