//! An index of the HBAC rules, by whom and what they name.
//!
//! The rules change far less often than the sidecar that has them. So a thread keeps
//! the indexes that it used last, and knows them again by the bytes of the records.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use nsswarm_proto::Section;

use super::records::{Listed, Rule, group_key};
use crate::payload::Payload;

/// The rules from before a change, from after it, and of a pin.
const MOST_KEPT: usize = 3;

thread_local! {
    /// The one that was used last comes first.
    static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

struct Kept {
    records: Vec<u8>,
    by_source: HashMap<Vec<u8>, Arc<Rulebook>>,
}

/// A rule's place in `Rulebook::rules`.
pub(super) type RuleId = usize;
/// A group's place in `Index::groups`.
pub(super) type GroupId = usize;

/// The rules of one source that are in force.
#[derive(Default)]
pub(super) struct Rulebook {
    pub rules: Vec<IndexedRule>,
    /// Every service that a rule names, in order.
    pub services: Vec<Vec<u8>>,
    /// Its groups go by `group_key`.
    pub users: Index,
    pub hosts: Index,
}

pub(super) struct IndexedRule {
    pub name: Vec<u8>,
    text: Vec<u8>,
    /// Places in `Rulebook::services`. `None` stands for all services.
    pub services: Option<Vec<usize>>,
}

/// The rules that name each user or each host.
#[derive(Default)]
pub(super) struct Index {
    pub of_all: Vec<RuleId>,
    by_name: HashMap<Vec<u8>, Vec<RuleId>>,
    /// Each group's key, and the rules that name it.
    pub groups: Vec<(Vec<u8>, Vec<RuleId>)>,
    by_key: HashMap<Vec<u8>, GroupId>,
}

impl IndexedRule {
    pub(super) fn read(&self) -> Rule<'_> {
        Rule::read(&self.text)
    }
}

impl Rulebook {
    pub(super) fn of(logins: &Payload, source: &str) -> Arc<Self> {
        KEPT.with_borrow_mut(|kept| {
            match kept.iter().position(|it| it.is_of(logins)) {
                Some(place) => kept[..=place].rotate_right(1),
                None => kept.insert(0, Kept::new(logins)),
            }
            kept.truncate(MOST_KEPT);
            let own = kept[0].by_source.get(source.as_bytes());
            own.cloned().unwrap_or_default()
        })
    }

    fn new(rules: &[(&[u8], Rule)]) -> Self {
        let services = rules.iter().flat_map(|(_, rule)| &rule.services.names);
        let services = Vec::from_iter(BTreeSet::from_iter(services));
        let mut book = Self {
            services: services.iter().map(|name| name.to_vec()).collect(),
            ..Self::default()
        };
        for (id, (name, rule)) in rules.iter().enumerate() {
            let key = |name: &[u8]| group_key(rule.source, name);
            book.users.add(id, &rule.users, key);
            book.hosts.add(id, &rule.hosts, <[u8]>::to_vec);
            let names = rule.services.names.iter();
            let places = names.filter_map(|name| services.binary_search(&name).ok());
            book.rules.push(IndexedRule {
                name: name.to_vec(),
                text: rule.text(),
                services: (!rule.services.is_all).then(|| places.collect()),
            });
        }
        book
    }
}

impl Index {
    pub(super) fn naming(&self, name: &[u8]) -> &[RuleId] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn group(&self, key: &[u8]) -> Option<GroupId> {
        self.by_key.get(key).copied()
    }

    fn add(&mut self, id: RuleId, listed: &Listed, key_of_group: impl Fn(&[u8]) -> Vec<u8>) {
        if listed.is_all {
            return self.of_all.push(id);
        }
        for name in &listed.names {
            self.by_name.entry(name.to_vec()).or_default().push(id);
        }
        for name in &listed.groups {
            let place = self.by_key.entry(key_of_group(name));
            let place = place.or_insert_with_key(|key| {
                self.groups.push((key.clone(), Vec::new()));
                self.groups.len() - 1
            });
            self.groups[*place].1.push(id);
        }
    }
}

impl Kept {
    fn new(logins: &Payload) -> Self {
        let mut by_source: HashMap<&[u8], Vec<_>> = HashMap::default();
        for record in logins.records(Section::Hbac) {
            let rule = Rule::read(record.extra());
            if !rule.is_ignored {
                let rules = by_source.entry(rule.source).or_default();
                rules.push((record.name(), rule));
            }
        }
        let indexed =
            |(source, rules): (&[u8], Vec<_>)| (source.to_vec(), Arc::new(Rulebook::new(&rules)));
        Self {
            records: Vec::from_iter(logins.runs(Section::Hbac.into())).concat(),
            by_source: by_source.into_iter().map(indexed).collect(),
        }
    }

    fn is_of(&self, logins: &Payload) -> bool {
        let mut runs = logins.runs(Section::Hbac.into());
        let rest = runs.try_fold(&self.records[..], |rest, run| rest.strip_prefix(run));
        rest.is_some_and(<[u8]>::is_empty)
    }
}
