//! Puts the facts to the rules: finds all that speaks against a user's logging in.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::HashSet;
use nsswarm_proto::login::{Login, Refusal};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

use super::facts::{Effect, Members, Person};
use super::hbac::Hbac;
use super::{Cause, Facts, Host, Permit};
use crate::config::{Access, AccessRule};
use crate::edition::{Edition, Sidecar};
use crate::text::printable;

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

struct RuleSet<'a> {
    /// The source whose users it binds. `None` stands for all.
    source: Option<String>,
    access: Access,
    allowed: People<'a>,
    denied: People<'a>,
    /// The rules that name the host.
    rules: Vec<(AccessRule, People<'a>)>,
}

/// The users and the groups that a list or a rule names.
struct People<'a> {
    effect: Effect,
    /// Each user's name as it is served, and as the rule spells it.
    users: HashSet<Vec<u8>>,
    groups: Vec<(String, Members<'a>)>,
}

/// How a user is among some people.
enum Match<'p> {
    ByName,
    InGroup(&'p str),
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
            if before.users != after.users {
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
            grounds.extend(set.allowed.find(&person, facts).map(|found| match found {
                Match::ByName => "the user is in allow_users under [access]".into(),
                Match::InGroup(group) => {
                    format!("the user is in {group}, a group of allow_groups under [access]")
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

impl<'a> RuleSet<'a> {
    fn new(access: &Access, source: Option<&str>, facts: &Facts<'a>, host: Option<&Host>) -> Self {
        let people = |users, groups, effect| People::new(users, groups, effect, source, facts);
        let names_host = |rule: &&AccessRule| host.is_none_or(|host| host.is_among(&rule.hosts));
        let mut rules = Vec::new();
        for rule in access.rules.iter().filter(names_host) {
            rules.push((
                rule.clone(),
                people(&rule.users, &rule.groups, Effect::Allow),
            ));
        }
        Self {
            source: source.map(String::from),
            allowed: people(&access.allow_users, &access.allow_groups, Effect::Allow),
            denied: people(&access.deny_users, &access.deny_groups, Effect::Deny),
            access: access.clone(),
            rules,
        }
    }

    fn causes(&self, person: &Person, facts: &Facts, host: Option<&Host>) -> Vec<Cause> {
        let (access, permit) = (&self.access, &person.permit);
        let mut causes = Vec::new();
        causes.extend(access.too_old_from.map(Cause::too_old));
        if let Some(time) = permit.locked_until.filter(|_| access.lockout) {
            causes.push(Cause::until(Refusal::Locked, time));
        }
        if let Some(filter) = access.filter.as_ref().filter(|_| permit.is_filtered_out) {
            causes.push(Cause::with(Refusal::FilteredOut, printable(filter)));
        }
        let hidden_group = permit
            .hidden_group
            .as_ref()
            .filter(|&group| access.deny_groups.contains(group));
        let in_hidden_group = hidden_group.map(|group| Match::InGroup(group));
        match self.denied.find(person, facts).or(in_hidden_group) {
            Some(Match::ByName) => causes.push(Cause::new(Refusal::DeniedUser)),
            Some(Match::InGroup(group)) => causes.push(Cause::with(Refusal::DeniedGroup, group)),
            None => {}
        }
        let needs_allowing = !access.allow_users.is_empty() || !access.allow_groups.is_empty();
        if needs_allowing && self.allowed.find(person, facts).is_none() {
            causes.push(Cause::new(Refusal::NotAllowed));
        }
        if access.by_service {
            let values = Values::of(&permit.services);
            let cause = Cause::with(Refusal::WrongService, values.to_string());
            if !values.refused.is_empty() {
                causes.push(cause.clone().on(&values.refused, true));
            }
            if !values.admits_all {
                causes.push(cause.on(&values.admitted, false));
            }
        }
        let Some(host) = host else {
            return causes;
        };
        if access.by_host {
            let values = Values::of(&permit.hosts);
            let has_host = |names: &[&[u8]]| names.iter().any(|name| host.is_called(name));
            if has_host(&values.refused) || !(values.admits_all || has_host(&values.admitted)) {
                causes.push(Cause::with(Refusal::WrongHost, values.to_string()));
            }
        }
        causes.extend(self.cause_by_rules(person, facts));
        causes
    }

    /// The services that some rule covers, less those of the rules that name the user.
    fn cause_by_rules(&self, person: &Person, facts: &Facts) -> Option<Cause> {
        let mut admitted = Vec::new();
        let mut refused = Vec::new();
        let mut covers_all = false;
        for (rule, people) in &self.rules {
            let services = rule
                .services
                .as_ref()
                .map(|all| all.iter().map(String::as_bytes));
            match (people.find(person, facts), services) {
                (Some(_), None) => return None,
                (Some(_), Some(services)) => admitted.extend(services),
                (None, None) => covers_all = true,
                (None, Some(services)) => refused.extend(services),
            }
        }
        if covers_all {
            return Some(Cause::new(Refusal::NoRule).on(&admitted, false));
        }
        refused.retain(|name| !admitted.iter().any(|own| own.eq_ignore_ascii_case(name)));
        (!refused.is_empty()).then(|| Cause::new(Refusal::NoRule).on(&refused, true))
    }
}

fn covers(rule: &AccessRule, service: &[u8]) -> bool {
    let is_service = |name: &String| name.as_bytes().eq_ignore_ascii_case(service);
    rule.services
        .as_ref()
        .is_none_or(|all| all.iter().any(is_service))
}

/// A rule's hosts and services, as in `gpu[01-16] (sshd)`.
fn label(rule: &AccessRule) -> String {
    let hosts = rule.hosts.join(",");
    match &rule.services {
        Some(services) => format!("{hosts} ({})", services.join(",")),
        None => hosts,
    }
}

impl<'a> People<'a> {
    fn new(
        users: &[String],
        groups: &[String],
        effect: Effect,
        source: Option<&str>,
        facts: &Facts<'a>,
    ) -> Self {
        let mut names = HashSet::default();
        for name in users.iter().map(String::as_bytes) {
            let served = facts.snapshot.named(Table::Users, name);
            names.insert(
                facts
                    .spelling(served.map_or(name, |user| user.name()))
                    .into_owned(),
            );
        }
        let resolved = |name: &String| Some((name.clone(), facts.members(name, effect, source)?));
        Self {
            effect,
            users: names,
            groups: groups.iter().filter_map(resolved).collect(),
        }
    }

    fn find(&self, person: &Person, facts: &Facts) -> Option<Match<'_>> {
        let has =
            |name: &[u8]| !self.users.is_empty() && self.users.contains(&*facts.spelling(name));
        let served_name = person.record.name();
        // A name that only a pin keeps admits nobody, and still refuses.
        let is_named = match &person.permit.new_name {
            Some(new_name) => has(new_name) || (self.effect == Effect::Deny && has(served_name)),
            None => has(served_name),
        };
        if is_named {
            return Some(Match::ByName);
        }
        let mut groups = self.groups.iter();
        let (name, _) = groups.find(|(_, members)| facts.is_among(person, members))?;
        Some(Match::InGroup(name))
    }
}

/// The values of `host` or `authorizedService`. As in sssd, a name after `!` wins, and a user with
/// no value is refused.
struct Values<'v> {
    all: &'v [Vec<u8>],
    admitted: Vec<&'v [u8]>,
    refused: Vec<&'v [u8]>,
    admits_all: bool,
}

impl<'v> Values<'v> {
    fn of(all: &'v [Vec<u8>]) -> Self {
        let mut values = Self {
            all,
            admitted: Vec::new(),
            refused: Vec::new(),
            admits_all: false,
        };
        // A value with a line feed is no name, and must not read as two.
        for value in all.iter().filter(|value| !value.contains(&b'\n')) {
            match value.as_slice() {
                b"*" => values.admits_all = true,
                [b'!', name @ ..] => values.refused.push(name),
                name => values.admitted.push(name),
            }
        }
        values
    }
}

impl fmt::Display for Values<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.all {
            [] => out.write_str("there are none"),
            all => out.write_str(&printable(all.join(&b", "[..]))),
        }
    }
}
