//! Finds the accounts that a source's rules name. They are always that source's own.

use std::collections::BTreeSet;

use foldhash::HashMap;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::Node;
use super::groups::{Group, Rosters};
use super::rule::{Class, Rule, Subject, USERS, split_negation};
use super::source::Source;
use crate::access::{Effect, Facts, Permit};
use crate::config::SITE_SOURCE;

/// Sorted, and each once.
pub(super) type Uids = Vec<u32>;

pub(super) struct Accounts<'a> {
    pub facts: Facts<'a>,
    pub node: Node<'a>,
    /// The users whom a block keeps out.
    pub blocked: BTreeSet<u32>,
    local_uids: HashMap<u32, &'a [u8]>,
    local_names: HashMap<&'a [u8], u32>,
    /// The users whom an override or a pin serves under another name, by the directory's name.
    pub renamed: HashMap<Vec<u8>, Vec<Record<'a>>>,
    /// The users to whom an override has given another uid, by the directory's.
    renumbered: HashMap<u32, Vec<Record<'a>>>,
    /// Those that have a record of `Class::Source`, by name.
    pub sources: HashMap<String, Source>,
    plain_source: Source,
    pub rosters: Rosters<'a>,
    /// The groups that the rules name, by source, name in the rule and whether they grant.
    pub groups: HashMap<(String, String, bool), Group<'a>>,
    /// For each gid of those groups, whoever has it, in the directory or as they are served.
    pub holders: HashMap<u32, Vec<Record<'a>>>,
}

impl<'a> Accounts<'a> {
    /// `records` are all of the sidecar, and `rules` those that may be for this host.
    pub(super) fn new(facts: Facts<'a>, node: Node<'a>, records: &[Rule], rules: &[&Rule]) -> Self {
        let sources = records.iter().filter(|it| it.class == Class::Source);
        let source = |record: &Rule| (record.source().into(), Source::read(record, &facts));
        // The first line with a name or an id is the one that counts.
        let local = node.local_users.iter().rev();
        let mut accounts = Self {
            local_uids: local.clone().map(|(name, uid)| (*uid, &name[..])).collect(),
            local_names: local.map(|(name, uid)| (&name[..], *uid)).collect(),
            sources: sources.map(source).collect(),
            plain_source: Source::default(),
            rosters: Rosters::of(&facts),
            facts,
            node,
            blocked: BTreeSet::new(),
            renamed: HashMap::default(),
            renumbered: HashMap::default(),
            groups: HashMap::default(),
            holders: HashMap::default(),
        };
        let snapshot = accounts.facts.snapshot;
        for name in node.blocks.iter().flat_map(|it| it.names(Some(snapshot))) {
            let user = snapshot.named(Table::Users, &name);
            let user = user.filter(|&user| !accounts.is_hidden(user));
            accounts.blocked.extend(user.map(|user| user.id()));
        }
        for rule in rules {
            accounts.resolve_groups(rule);
        }
        accounts.index_users();
        accounts
    }

    pub(super) fn source(&self, rule: &Rule) -> &Source {
        self.sources
            .get(rule.source())
            .unwrap_or(&self.plain_source)
    }

    fn resolve_groups(&mut self, rule: &Rule) {
        for value in rule.values(USERS) {
            let name = match Subject::of(split_negation(value).1) {
                Subject::Group(name) => name,
                Subject::Gid(gid) => {
                    self.holders.entry(gid).or_default();
                    continue;
                }
                _ => continue,
            };
            for effect in [Effect::Allow, Effect::Deny] {
                let key = (rule.source().into(), name.into(), effect == Effect::Allow);
                if self.groups.contains_key(&key) {
                    continue;
                }
                let group = self.find_group(rule, name, effect);
                for gid in group.all_gids() {
                    self.holders.entry(gid).or_default();
                }
                self.groups.insert(key, group);
            }
        }
    }

    fn index_users(&mut self) {
        let Facts {
            snapshot, logins, ..
        } = self.facts;
        let mut add = |gid, user| {
            if let Some(holders) = self.holders.get_mut(&gid) {
                holders.extend(user);
            }
        };
        for record in logins.records(Section::Permits) {
            let permit = Permit::read(record);
            let user = || snapshot.exactly_named(Table::Users, record.name());
            if let Some(gid) = permit.primary_gid {
                add(gid, user());
            }
            if let Some(uid) = permit.original_uid {
                self.renumbered.entry(uid).or_default().extend(user());
            }
            for name in permit.original_name.iter().chain(&permit.new_name) {
                let name = self.facts.spelling(name).into_owned();
                self.renamed.entry(name).or_default().extend(user());
            }
        }
        for (name, &gid) in self.sources.values().flat_map(|it| &it.user_gids) {
            add(gid, snapshot.named(Table::Users, name));
            for &user in self.renamed.get(name).into_iter().flatten() {
                add(gid, Some(user));
            }
        }
        if self.holders.is_empty() {
            return;
        }
        for user in snapshot.records(Table::Users) {
            if let Some(holders) = user
                .user()
                .ok()
                .and_then(|it| self.holders.get_mut(&it.gid))
            {
                holders.push(user);
            }
        }
        for list in snapshot.records(Table::Members) {
            for gid in list.gids() {
                if let Some(holders) = self.holders.get_mut(&gid) {
                    holders.extend(snapshot.exactly_named(Table::Users, list.name()));
                }
            }
        }
    }

    /// Whether a local account has the user's name or uid, and is not the same in both. sssd would
    /// give that account no rules.
    pub(super) fn is_hidden(&self, user: Record) -> bool {
        let by_uid = self.local_uids.get(&user.id());
        let by_name = self.local_names.get(user.name());
        by_uid.is_some_and(|&name| name != user.name())
            || by_name.is_some_and(|&uid| uid != user.id())
    }

    /// Whether the user is one whom the rules of the source bind. To sudo, users who share a uid are
    /// all the first of them, so only that one's grants count.
    pub(super) fn binds(&self, source: &str, user: Record, effect: Effect) -> bool {
        let permit = self.facts.permit(user.name());
        let first = || self.facts.snapshot.find(Table::Users, Key::Id(user.id()));
        self.facts.source_of(&permit) == source
            && !permit.is_gone
            && !self.is_hidden(user)
            && !self.blocked.contains(&user.id())
            && (effect == Effect::Deny || first().is_some_and(|it| it.name() == user.name()))
    }

    pub(super) fn bound(
        &self,
        rule: &Rule,
        users: impl IntoIterator<Item = Record<'a>>,
        effect: Effect,
    ) -> Uids {
        let users = users.into_iter();
        let bound = users.filter(|&user| self.binds(rule.source(), user, effect));
        let mut uids = Vec::from_iter(bound.map(|user| user.id()));
        uids.sort_unstable();
        uids.dedup();
        uids
    }

    /// sssd goes by the directory's uid, and sudo's own LDAP client by the served one. So a user
    /// who has another by an override is denied by both, and granted by neither.
    pub(super) fn users_with_uid(&self, rule: &Rule, uid: u32, effect: Effect) -> Uids {
        let mut users = Vec::from_iter(self.facts.snapshot.sharers(Table::Users, uid));
        let original_uid = |user: &Record| self.facts.permit(user.name()).original_uid;
        match effect {
            Effect::Allow => users.retain(|it| original_uid(it).is_none_or(|own| own == uid)),
            Effect::Deny => users.extend(self.renumbered.get(&uid).into_iter().flatten()),
        }
        self.bound(rule, users, effect)
    }

    pub(super) fn holders_of(&self, rule: &Rule, gid: u32, effect: Effect) -> Uids {
        let holders = self.holders.get(&gid).into_iter().flatten();
        self.bound(rule, holders.copied(), effect)
    }

    /// Whether an account of this name is served, and is not one of the cluster's own.
    pub(super) fn is_of_a_directory(&self, table: Table, name: &str) -> bool {
        let Some(account) = self.facts.snapshot.named(table, name.as_bytes()) else {
            return false;
        };
        match table {
            Table::Groups => self.source_of_group(account) != SITE_SOURCE,
            _ => self.facts.source_of(&self.facts.permit(account.name())) != SITE_SOURCE,
        }
    }
}
