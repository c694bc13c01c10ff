//! The lists, switches and rules of one `[access]` or `[source.access]` table, resolved against the
//! facts.

use std::fmt;

use foldhash::HashSet;
use nsswarm_proto::Table;
use nsswarm_proto::login::Refusal;

use super::facts::{Effect, Members, Person};
use super::{Cause, Facts, Host};
use crate::config::{Access, AccessRule};
use crate::text::printable;

pub(super) struct RuleSet<'a> {
    /// The source whose users it binds. `None` stands for all.
    pub source: Option<String>,
    pub access: Access,
    pub allowed: People<'a>,
    pub denied: People<'a>,
    /// The rules that name the host.
    pub rules: Vec<(AccessRule, People<'a>)>,
}

/// The users and the groups that a list or a rule names.
pub(super) struct People<'a> {
    effect: Effect,
    /// Each user's name as it is served, and as the rule spells it.
    pub users: HashSet<Vec<u8>>,
    /// The names that also mean a user who had them before an override, whoever has them now.
    pub original_names: HashSet<Vec<u8>>,
    pub groups: Vec<(String, Members<'a>)>,
}

/// How a user is among some people.
pub(super) enum Match<'p> {
    ByName,
    InGroup(&'p str),
}

impl<'a> RuleSet<'a> {
    pub(super) fn new(
        access: &Access,
        source: Option<&str>,
        facts: &Facts<'a>,
        host: Option<&Host>,
    ) -> Self {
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

    pub(super) fn causes(&self, person: &Person, facts: &Facts, host: Option<&Host>) -> Vec<Cause> {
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

pub(super) fn covers(rule: &AccessRule, service: &[u8]) -> bool {
    let is_service = |name: &String| name.as_bytes().eq_ignore_ascii_case(service);
    rule.services
        .as_ref()
        .is_none_or(|all| all.iter().any(is_service))
}

/// A rule's hosts and services, as in `gpu[01-16] (sshd)`.
pub(super) fn label(rule: &AccessRule) -> String {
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
        let (mut names, mut original_names) = (HashSet::default(), HashSet::default());
        for name in users.iter().map(String::as_bytes) {
            let served = facts.snapshot.named(Table::Users, name);
            // As with groups: all who share a name are refused, and a source admits its own.
            let is_foreign = |source| {
                served.is_none_or(|user| facts.source_of(&facts.permit(user.name())) != source)
            };
            if effect == Effect::Deny || source.is_some_and(is_foreign) {
                original_names.insert(facts.spelling(name).into_owned());
            }
            if effect == Effect::Allow
                && served.is_some_and(|user| facts.finds_user_by_other_case(name, user))
            {
                continue;
            }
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
            original_names,
            groups: groups.iter().filter_map(resolved).collect(),
        }
    }

    pub(super) fn find(&self, person: &Person, facts: &Facts) -> Option<Match<'_>> {
        let has =
            |name: &[u8]| !self.users.is_empty() && self.users.contains(&*facts.spelling(name));
        let served_name = person.record.name();
        // A name that only a pin keeps admits nobody, and still refuses.
        let is_named = match &person.permit.new_name {
            Some(new_name) => has(new_name) || (self.effect == Effect::Deny && has(served_name)),
            None => has(served_name),
        };
        let was_named = |name: &[u8]| self.original_names.contains(&*facts.spelling(name));
        if is_named
            || person
                .permit
                .original_name
                .as_deref()
                .is_some_and(was_named)
        {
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
