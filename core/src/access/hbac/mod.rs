//! FreeIPA's host-based access control: a login needs one rule that names the user, the host and
//! the service. `kinds::hbac` writes the rules and the hosts into the edition.

mod changes;
mod groups;
pub(crate) mod records;
mod rulebook;

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use nsswarm_proto::Section;
use nsswarm_proto::login::Refusal;

pub(crate) use self::changes::Gains;
pub(super) use self::changes::concerned;
use self::groups::Groups;
use self::records::Enrolled;
use self::rulebook::{GroupId, RuleId, Rulebook};
use super::facts::Person;
use super::{Cause, Facts, Host};
use crate::text::printable;

/// The rules of one source, as they bind its users on one host. Nothing is read before it is needed.
pub(super) struct Hbac<'a> {
    pub source: String,
    facts: Facts<'a>,
    /// With `None`, the rules of all hosts count.
    host: Option<&'a Host>,
    picked: OnceCell<Arc<Picked>>,
    groups: OnceCell<Groups<'a>>,
}

/// The rules, and which of them name the host.
pub(super) struct Picked {
    book: Arc<Rulebook>,
    /// By `RuleId`.
    names_host: Vec<bool>,
    /// Those of the groups that these name which have a roster.
    with_rosters: Vec<GroupId>,
    /// What an admin should know of any refusal on this host.
    remark: String,
}

/// How a rule names a user.
#[derive(Clone, Copy)]
enum Naming {
    AllUsers,
    ByName,
    InGroup(GroupId),
}

impl<'a> Hbac<'a> {
    pub(super) fn new(source: &str, facts: &Facts<'a>, host: Option<&'a Host>) -> Self {
        Self {
            source: source.into(),
            facts: facts.clone(),
            host,
            picked: OnceCell::new(),
            groups: OnceCell::new(),
        }
    }

    /// Whether the edition carries the rules of the source.
    pub(super) fn is_carried(&self) -> bool {
        let source = self.facts.rules.source(&self.source);
        source.is_some_and(|source| source.has_hbac)
    }

    /// The host with this name among those of the source.
    fn enrolled(&self, name: &[u8]) -> Option<Enrolled<'a>> {
        let name = Enrolled::record_name(name, self.facts.rules.later_source(&self.source))?;
        let record = self.facts.logins.named(Section::HbacHosts, &name);
        record.map(Enrolled)
    }

    fn picked(&self) -> &Picked {
        self.picked.get_or_init(|| {
            let owned = |host: &Host| {
                host.names_in_freeipa()
                    .into_iter()
                    .map(String::from)
                    .collect()
            };
            let picker = (self.source.clone(), self.host.map(owned));
            self.facts.logins.memo.picked(picker, || self.pick())
        })
    }

    fn pick(&self) -> Picked {
        let book = Rulebook::of(self.facts.logins, &self.source);
        let names = self.host.map(Host::names_in_freeipa).unwrap_or_default();
        let entry = names.iter().find_map(|name| self.enrolled(name.as_bytes()));
        let mut own = book.hosts.of_all.clone();
        if let Some(entry) = entry {
            own.extend(book.hosts.naming(entry.name()));
            for group in entry.groups().filter_map(|name| book.hosts.group(name)) {
                own.extend(&book.hosts.groups[group].1);
            }
        }
        let mut names_host = vec![self.host.is_none(); book.rules.len()];
        for id in own {
            names_host[id] = true;
        }
        let source = &self.source;
        let remark = if !self.is_carried() {
            format!("the data lacks the rules of {source}; set hbac = true on the head")
        } else if book.rules.is_empty() {
            format!("{source} shows no enabled rule; an anonymous bind may read none")
        } else if self.host.is_some() && entry.is_none() {
            format!(
                "{source} has no host {}, so only the rules for all hosts count; enrol it, or \
                     give its full name in FreeIPA as node_name under [access]",
                printable(names.first().unwrap_or(&"of this name"))
            )
        } else {
            String::new()
        };
        let mut picked = Picked {
            book,
            names_host,
            with_rosters: Vec::new(),
            remark,
        };
        picked.with_rosters = groups::with_rosters(&picked, self.facts.logins);
        picked
    }

    /// The rules of the host that name the user. One may come several times. The user's groups are
    /// looked up only once the other rules have come.
    fn rules_naming(&self, person: &Person) -> impl Iterator<Item = (RuleId, Naming)> {
        let Picked {
            book, names_host, ..
        } = self.picked();
        let (permit, served_name) = (&person.permit, person.record.name());
        let name = permit.hbac_name.as_ref().or(permit.new_name.as_ref());
        let own = book.users.naming(name.map_or(served_name, Vec::as_slice));
        let groups = std::iter::once_with(move || {
            let (picked, facts) = (self.picked(), &self.facts);
            let groups = self.groups.get_or_init(|| Groups::new(picked, facts));
            groups.of(served_name, facts, picked)
        });
        let of_group = |group: GroupId| (&book.users.groups[group].1[..], Naming::InGroup(group));
        [
            (&book.users.of_all[..], Naming::AllUsers),
            (own, Naming::ByName),
        ]
        .into_iter()
        .chain(groups.flatten().map(of_group))
        .flat_map(|(rules, naming)| rules.iter().map(move |&id| (id, naming)))
        .filter(|&(id, _)| names_host[id])
    }

    /// Refuses every service that no rule gives the user.
    pub(super) fn cause(&self, person: &Person) -> Option<Cause> {
        let Picked { book, remark, .. } = self.picked();
        let mut is_admitted = vec![false; book.services.len()];
        for (id, _) in self.rules_naming(person) {
            for &service in book.rules[id].services.as_ref()? {
                is_admitted[service] = true;
            }
        }
        let services = book.services.iter().zip(is_admitted);
        let admitted = Vec::from_iter(services.filter(|it| it.1).map(|it| &it.0[..]));
        Some(Cause::with(Refusal::NoHbacRule, remark).on(&admitted, false))
    }

    /// The rules that admit the user through the service, in words.
    pub(super) fn grounds(&self, person: &Person, service: &[u8]) -> BTreeSet<String> {
        let book = &self.picked().book;
        let is_service = |&place: &usize| book.services[place].eq_ignore_ascii_case(service);
        let mut grounds = BTreeSet::new();
        for (id, naming) in self.rules_naming(person) {
            let rule = &book.rules[id];
            if rule
                .services
                .as_ref()
                .is_some_and(|all| !all.iter().any(is_service))
            {
                continue;
            }
            let whom = match naming {
                Naming::AllUsers => "all users".into(),
                Naming::ByName => "the user".into(),
                Naming::InGroup(group) => {
                    let key = printable(&book.users.groups[group].0);
                    format!("the group {}", key.split_once(':').unwrap_or_default().1)
                }
            };
            grounds.insert(format!("{} admits {whom}", self.label(id)));
        }
        grounds
    }

    /// Each rule that names the user, in words.
    pub(super) fn labels(&self, person: &Person) -> Vec<String> {
        let ids = BTreeSet::from_iter(self.rules_naming(person).map(|(id, _)| id));
        ids.into_iter().map(|id| self.label(id)).collect()
    }

    fn label(&self, id: RuleId) -> String {
        let name = printable(&self.picked().book.rules[id].name);
        format!("the HBAC rule {name}")
    }
}

impl Picked {
    /// The group with this `group_key`, if a rule of the host names it.
    fn named_group(&self, key: &[u8]) -> Option<GroupId> {
        let group = self.book.users.group(key)?;
        self.names_group(group).then_some(group)
    }

    fn names_group(&self, group: GroupId) -> bool {
        let (_, rules) = &self.book.users.groups[group];
        rules.iter().any(|&id| self.names_host[id])
    }
}

#[cfg(test)]
mod tests;
