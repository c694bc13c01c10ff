//! Puts the facts to the rules: finds all that speaks against a user's logging in.

use std::collections::BTreeSet;

use nsswarm_proto::login::{Login, Refusal};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

use super::facts::Person;
use super::hbac::Hbac;
use super::rule_set::{Match, People, RuleSet, covers, label};
use super::{Cause, Facts, Host, Permit};
use crate::config::Access;
use crate::edition::{Edition, Sidecar};

/// What a node judges by, besides the edition.
#[derive(Clone, Copy, Default)]
pub struct Policy<'a> {
    /// The node's own rules.
    pub own: Option<&'a Access>,
    /// With `None`, whatever depends on the host refuses nobody.
    pub host: Option<&'a Host>,
}

pub struct Judge<'a> {
    latest: ResolvedRules<'a>,
    /// Under a pin, the pinned facts. They judge the users who have a permit there.
    pinned: Option<ResolvedRules<'a>>,
}

/// One set of facts, with the rules resolved against it.
struct ResolvedRules<'a> {
    facts: Facts<'a>,
    host: Option<&'a Host>,
    /// The edition's rules, and the node's own.
    sets: Vec<RuleSet<'a>>,
    /// One for each source whose users HBAC binds.
    hbac: Vec<Hbac<'a>>,
}

impl<'a> Judge<'a> {
    /// `None` if the edition does not say who may log in.
    pub fn new(edition: &'a Edition, policy: Policy<'a>) -> Option<Self> {
        let latest = Facts::of(edition)?;
        let rules = latest.rules.access.clone();
        let pinned = match edition.sidecar(Sidecar::PinnedLogins) {
            Some(pinned) => Some(Facts::new(&edition.snapshot, pinned)?),
            None => None,
        };
        let mut pinned = pinned.map(|facts| ResolvedRules::new(facts, &rules, policy));
        if let Some(pinned) = &mut pinned {
            // An edition from before HBAC was turned on has no say on it.
            pinned.hbac.retain(Hbac::is_carried);
        }
        Some(Self {
            pinned,
            latest: ResolvedRules::new(latest, &rules, policy),
        })
    }

    /// Whether only a user who has a permit can be refused.
    pub(super) fn goes_by_permits(&self) -> bool {
        self.pinned.is_none() && !self.latest.sets.iter().any(|set| set.access.has_rules())
    }

    /// The users whom a roster has brought into a group that the rules name, or out of one. `later`
    /// has the same rules. `None` if the rules mean other groups there, or if a pin has changed.
    pub(super) fn changed_roster_members(&self, later: &Self) -> Option<BTreeSet<&'a [u8]>> {
        let pin = |judge: &Self| judge.pinned.as_ref().map(|it| it.facts.logins.id);
        let folds_case = |judge: &Self| judge.latest.facts.snapshot.snapshot().folds_case();
        let (before, after) = (self.people(), later.people());
        if (pin(self), folds_case(self), before.len())
            != (pin(later), folds_case(later), after.len())
        {
            return None;
        }
        let mut names = BTreeSet::new();
        for (before, after) in before.into_iter().zip(after) {
            if before.groups.len() != after.groups.len() {
                return None;
            }
            for ((name, old), (same_name, new)) in before.groups.iter().zip(&after.groups) {
                names.extend(old.differences(new).filter(|_| name == same_name)?);
            }
            // A name in a rule may have passed to another user, or under a pin be a user's new one.
            if (&before.users, &before.original_names) != (&after.users, &after.original_names) {
                return None;
            }
        }
        Some(names)
    }

    /// The latest HBAC rules of each source whose users they bind.
    pub(super) fn hbac(&self) -> &[Hbac<'a>] {
        &self.latest.hbac
    }

    /// The HBAC rules that bind a user.
    pub(super) fn hbac_for(&self, user: Record<'a>) -> Option<(&Hbac<'a>, Person<'a>)> {
        let person = self.latest.facts.person(user);
        Some((self.latest.hbac_for(&person)?, person))
    }

    /// Those whom each list and each rule names.
    fn people(&self) -> Vec<&People<'a>> {
        let mut all = Vec::new();
        for set in self
            .pinned
            .iter()
            .chain([&self.latest])
            .flat_map(|it| &it.sets)
        {
            all.extend([&set.allowed, &set.denied]);
            all.extend(set.rules.iter().map(|(_, people)| people));
        }
        all
    }

    /// Each user against whom anything may speak.
    pub(super) fn users_to_check(&self) -> Vec<Record<'a>> {
        let Facts {
            snapshot, logins, ..
        } = self.latest.facts;
        if !self.goes_by_permits() {
            return snapshot.records(Table::Users).collect();
        }
        let permits = logins.records(Section::Permits);
        permits
            .filter_map(|permit| snapshot.named(Table::Users, permit.name()))
            .collect()
    }

    /// All that speaks against a user of the snapshot, at any time and through any service.
    pub fn causes(&self, user: Record<'a>) -> Vec<Cause> {
        let mut causes = self.latest.causes(user);
        if let Some(pinned) = &self.pinned
            && pinned
                .facts
                .logins
                .named(Section::Permits, user.name())
                .is_some()
        {
            for cause in pinned.causes(user) {
                if !causes.contains(&cause) {
                    causes.push(cause.by_pin());
                }
            }
        }
        causes
    }

    /// Those of the causes that refuse this login.
    pub fn refusals(&self, user: Record<'a>, login: Login) -> Vec<Cause> {
        let mut causes = self.causes(user);
        causes.retain(|cause| cause.bar().applies(login));
        causes
    }

    /// The lists and rules that admit the user, in words.
    pub fn grounds(&self, user: Record<'a>, service: &[u8]) -> Vec<String> {
        let facts = &self.latest.facts;
        let person = facts.person(user);
        let mut grounds = Vec::new();
        for set in self.latest.sets_for(&person) {
            let table = if set.source.is_some() {
                "[source.access]"
            } else {
                "[access]"
            };
            grounds.extend(set.allowed.find(&person, facts).map(|found| match found {
                Match::ByName => format!("the user is in allow_users under {table}"),
                Match::InGroup(group) => {
                    format!("the user is in {group}, a group of allow_groups under {table}")
                }
            }));
            for (rule, people) in set.rules.iter().filter(|(rule, _)| covers(rule, service)) {
                let rule = label(rule);
                grounds.extend(people.find(&person, facts).map(|found| match found {
                    Match::ByName => format!("the rule for {rule} names the user"),
                    Match::InGroup(group) => format!("the rule for {rule} names {group}"),
                }));
            }
        }
        if let Some(hbac) = self.latest.hbac_for(&person) {
            grounds.extend(hbac.grounds(&person, service));
        }
        grounds
    }

    /// Each HBAC rule that names the user, in words.
    pub fn hbac_rules_naming(&self, user: Record<'a>) -> Vec<String> {
        let bound = self.hbac_for(user);
        bound.map_or_else(Vec::new, |(hbac, person)| hbac.labels(&person))
    }

    /// The hosts and services of each of `[[access.rules]]` that names the user.
    pub fn rules_naming(&self, user: Record<'a>) -> Vec<String> {
        let facts = &self.latest.facts;
        let person = facts.person(user);
        let rules = self.latest.sets_for(&person).flat_map(|set| &set.rules);
        let named = rules.filter(|(_, people)| people.find(&person, facts).is_some());
        named.map(|(rule, _)| label(rule)).collect()
    }

    /// Whether a lockout for wrong passwords refuses a user.
    pub(crate) fn has_lockouts(&self) -> bool {
        self.latest.sets.iter().any(|set| set.access.lockout)
    }

    /// A group of `deny_groups` that the user is in.
    pub(crate) fn denied_group(&self, user: Record<'a>) -> Option<String> {
        let facts = &self.latest.facts;
        let person = facts.person(user);
        let mut groups = self
            .latest
            .sets_for(&person)
            .flat_map(|set| &set.denied.groups);
        let shown = groups.find(|(_, members)| facts.is_among(&person, members));
        shown
            .map(|(name, _)| name)
            .or(person.permit.hidden_group.as_ref())
            .cloned()
    }
}

impl<'a> ResolvedRules<'a> {
    fn new(facts: Facts<'a>, shared: &Access, policy: Policy<'a>) -> Self {
        let mut sets = Vec::from_iter(policy.own);
        if policy.own.is_none_or(|own| own.for_nodes() != *shared) {
            sets.insert(0, shared);
        }
        let resolved = |(source, access)| RuleSet::new(access, source, &facts, policy.host);
        let sets = Vec::from_iter(sets.into_iter().flat_map(Access::sets).map(resolved));
        let mut under_hbac = BTreeSet::new();
        for set in sets.iter().filter(|set| set.access.hbac) {
            match &set.source {
                Some(source) => under_hbac.extend([source.as_str()]),
                None => under_hbac.extend(facts.rules.sources_under_hbac()),
            }
        }
        let hbac = |source| Hbac::new(source, &facts, policy.host);
        Self {
            hbac: under_hbac.into_iter().map(hbac).collect(),
            sets,
            host: policy.host,
            facts,
        }
    }

    fn hbac_for(&self, person: &Person) -> Option<&Hbac<'a>> {
        let source = self.facts.source_of(&person.permit);
        self.hbac.iter().find(|hbac| hbac.source == source)
    }

    /// The sets that bind the user.
    fn sets_for<'s>(&'s self, person: &'s Person) -> impl Iterator<Item = &'s RuleSet<'a>> {
        let source = self.facts.source_of(&person.permit);
        self.sets
            .iter()
            .filter(move |set| set.source.as_ref().is_none_or(|own| own == source))
    }

    fn causes(&self, user: Record<'a>) -> Vec<Cause> {
        let person = self.facts.person(user);
        let mut causes = own_causes(&person.permit);
        for set in self.sets_for(&person) {
            for cause in set.causes(&person, &self.facts, self.host) {
                if !causes.contains(&cause) {
                    causes.push(cause);
                }
            }
        }
        causes.extend(self.hbac_for(&person).and_then(|hbac| hbac.cause(&person)));
        if person.permit.has_hidden_limits {
            for cause in &mut causes {
                let note = "the server has stopped showing a limit of this user";
                cause.add_note(note);
            }
        }
        causes
    }
}

/// What refuses a user on every host, whatever the rules.
fn own_causes(permit: &Permit) -> Vec<Cause> {
    let mut causes = Vec::new();
    for (holds, refusal) in [
        (permit.is_gone, Refusal::Gone),
        (permit.has_no_shell, Refusal::NoShell),
        (permit.is_disabled, Refusal::Disabled),
    ] {
        if holds {
            causes.push(Cause::new(refusal));
        }
    }
    if let Some(time) = permit.starts {
        causes.push(Cause::until(Refusal::NotYetValid, time));
    }
    if let Some(from) = permit.expires {
        causes.push(Cause::expired(from));
    }
    causes
}
