//! What differs in HBAC between two editions: whom a change concerns, and who has gained by it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

use super::Hbac;
use super::groups::key_without_roster;
use super::records::{Enrolled, Listed, Rule};
use super::rulebook::RuleId;
use crate::access::{Judge, Roster};
use crate::delta::Delta;
use crate::edition::Sidecar;

/// The users whose verdict may differ, besides those whose own records the delta changes. `None`
/// stands for all.
pub(in crate::access) fn concerned<'a>(
    before: &Hbac<'a>,
    after: &Hbac<'a>,
    delta: &'a Delta,
) -> Option<Vec<&'a [u8]>> {
    let of_logins = |section: Section| delta.pairs(Some(Sidecar::Logins), section.into());
    let both = [before, after];
    let changes_rules = !of_logins(Section::Hbac).is_empty();
    let changes_hosts = !of_logins(Section::HbacHosts).is_empty();
    if (changes_rules || changes_hosts) && !before.has_same_grants(after) {
        return None;
    }
    let groups = delta.pairs(None, Table::Groups.into()).into_keys();
    for name in groups.chain(of_logins(Section::GroupSources).into_keys()) {
        if before.named_by_gid(name) != after.named_by_gid(name) {
            return None;
        }
    }
    let mut names = Vec::new();
    for (record_name, pair) in of_logins(Section::Rosters) {
        match both.map(|hbac| hbac.named_by_roster(record_name)) {
            [None, None] => {}
            [old, new] if old != new => return None,
            _ => {
                let records = pair.old.into_iter().chain(pair.new);
                names.extend(records.flat_map(|record| Roster::read(record).members));
            }
        }
    }
    Some(names)
}

impl<'a> Hbac<'a> {
    /// Whether the rules of the host give the same services to the same names.
    fn has_same_grants(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(Self::picked);
        if Arc::ptr_eq(&own.book, &other.book) {
            return own.names_host == other.names_host;
        }
        let [own, other] = [own, other].map(|picked| {
            let rules = picked.book.rules.iter().zip(&picked.names_host);
            let rules = rules.filter(|it| *it.1).map(|it| it.0.read());
            rules.map(|rule| (rule.users, rule.services))
        });
        own.eq(other)
    }

    /// The key and the gid of the served group with this name, if a rule goes by that gid.
    fn named_by_gid(&self, name: &[u8]) -> Option<(Vec<u8>, u32)> {
        let group = self.facts.snapshot.exactly_named(Table::Groups, name)?;
        let key = key_without_roster(group, &self.facts)?;
        self.picked().named_group(&key).map(|_| (key, group.id()))
    }

    /// The key in the roster whose record has this name, if a rule goes by that roster.
    fn named_by_roster(&self, record_name: &[u8]) -> Option<&'a [u8]> {
        let roster = self.facts.logins.named(Section::Rosters, record_name)?;
        Roster::hbac_key_in(roster).filter(|key| self.picked().named_group(key).is_some())
    }
}

/// Tells who may log in on a host or through a service where they could not before. It errs towards
/// a gain, as for a rule that was only renamed.
pub(crate) struct Gains<'j, 'a> {
    before: &'j Judge<'a>,
    after: &'j Judge<'a>,
    /// By source, for each later rule, the earlier one that had all its hosts and services.
    forerunners: HashMap<&'j str, Vec<Option<RuleId>>>,
}

impl<'j, 'a> Gains<'j, 'a> {
    /// Neither judge is for a single host.
    pub(crate) fn new(before: &'j Judge<'a>, after: &'j Judge<'a>) -> Self {
        let mut forerunners = HashMap::default();
        for new in after.hbac() {
            if let Some(old) = before.hbac().iter().find(|old| old.source == new.source) {
                forerunners.insert(new.source.as_str(), new.forerunners_in(old));
            }
        }
        Self {
            before,
            after,
            forerunners,
        }
    }

    /// Whether the user with these two records is among them.
    pub(crate) fn include(&self, earlier: Record<'a>, later: Record<'a>) -> bool {
        let Some((old, before)) = self.before.hbac_for(earlier) else {
            return false;
        };
        let bound = self.after.hbac_for(later);
        let Some((new, after)) = bound.filter(|(new, _)| new.source == old.source) else {
            return true;
        };
        let had = BTreeSet::from_iter(old.rules_naming(&before).map(|(id, _)| id));
        let forerunners = &self.forerunners[new.source.as_str()];
        let mut rules = new.rules_naming(&after);
        rules.any(|(id, _)| forerunners[id].is_none_or(|old| !had.contains(&old)))
    }
}

impl Hbac<'_> {
    fn forerunners_in(&self, old: &Self) -> Vec<Option<RuleId>> {
        let mut grown_groups = HashSet::default();
        for record in self.facts.logins.records(Section::HbacHosts) {
            if let Some(host) = self.enrolled(Enrolled(record).name()) {
                let earlier = old.enrolled(host.name());
                let was_in = |group| earlier.is_some_and(|it| it.groups().any(|own| own == group));
                grown_groups.extend(host.groups().filter(|&group| !was_in(group)));
            }
        }
        let covers = |earlier: &Rule, later: &Rule| {
            let has_grown = later
                .hosts
                .groups
                .iter()
                .any(|it| grown_groups.contains(it));
            earlier.services.covers(&later.services)
                && earlier.hosts.covers(&later.hosts)
                && (earlier.hosts.is_all || !has_grown)
        };
        let earlier = &old.picked().book.rules;
        let mut forerunners = Vec::new();
        for rule in &self.picked().book.rules {
            let namesake = earlier.binary_search_by_key(&&rule.name, |it| &it.name);
            forerunners.push(
                namesake
                    .ok()
                    .filter(|&id| covers(&earlier[id].read(), &rule.read())),
            );
        }
        forerunners
    }
}

impl Listed<'_> {
    /// Whether it has each name and each group of the other.
    fn covers(&self, other: &Self) -> bool {
        let has_all = |own: &[&[u8]], others: &[&[u8]]| {
            others.iter().all(|name| own.binary_search(name).is_ok())
        };
        self.is_all
            || (!other.is_all
                && has_all(&self.names, &other.names)
                && has_all(&self.groups, &other.groups))
    }
}
