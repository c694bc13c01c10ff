//! Finds the accounts that a source's rules name. They are always that source's own.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::Node;
use super::rule::{Rule, Subject, USERS, split_negation};
use crate::access::{Effect, Facts, GroupSource, Members, Permit, Roster};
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
    renamed: HashMap<Vec<u8>, Vec<Record<'a>>>,
    /// The users to whom an override has given another uid, by the directory's.
    renumbered: HashMap<u32, Vec<Record<'a>>>,
    /// For each source, the names that its renamed groups have in the directory, and those that they
    /// have only by an override.
    original_groups: HashSet<(Option<&'a str>, &'a [u8])>,
    invented_groups: HashSet<(Option<&'a str>, &'a [u8])>,
    /// For each name of a roster, the sources that have one, and whether that is the served group.
    rosters: HashMap<&'a [u8], Vec<(Option<&'a str>, bool)>>,
    /// The groups that the rules name, by source, served name and whether they grant.
    groups: HashMap<(String, String, bool), Members<'a>>,
    /// For each gid of those groups, whoever has it, as their primary one or not.
    pub holders: HashMap<u32, Vec<Record<'a>>>,
}

impl<'a> Accounts<'a> {
    pub(super) fn new(facts: Facts<'a>, node: Node<'a>, rules: &[&Rule]) -> Self {
        // The first line with a name or an id is the one that counts.
        let local = node.local_users.iter().rev();
        let mut accounts = Self {
            local_uids: local.clone().map(|(name, uid)| (*uid, &name[..])).collect(),
            local_names: local.map(|(name, uid)| (&name[..], *uid)).collect(),
            facts,
            node,
            blocked: BTreeSet::new(),
            renamed: HashMap::default(),
            rosters: HashMap::default(),
            renumbered: HashMap::default(),
            original_groups: HashSet::default(),
            invented_groups: HashSet::default(),
            groups: HashMap::default(),
            holders: HashMap::default(),
        };
        let Facts {
            snapshot, logins, ..
        } = accounts.facts;
        for name in node.blocks.iter().flat_map(|it| it.names(Some(snapshot))) {
            let user = snapshot.named(Table::Users, &name);
            let user = user.filter(|&user| !accounts.is_hidden(user));
            accounts.blocked.extend(user.map(|user| user.id()));
        }
        for record in logins.records(Section::Rosters) {
            let roster = Roster::read(record);
            if !roster.original_names.is_empty() {
                let of_source = |name: &&'a [u8]| (roster.source, *name);
                accounts
                    .original_groups
                    .extend(roster.original_names.iter().map(of_source));
                accounts
                    .invented_groups
                    .extend(roster.names.iter().map(of_source));
            }
            for name in roster.names {
                let namesakes = accounts.rosters.entry(name).or_default();
                namesakes.push((roster.source, roster.is_served));
            }
        }
        for rule in rules {
            accounts.resolve_groups(rule);
        }
        accounts.index_users();
        accounts
    }

    fn resolve_groups(&mut self, rule: &Rule) {
        for value in rule.values(USERS) {
            let name = match Subject::of(split_negation(value).1) {
                Subject::Group(name) => rule.served_name(name),
                Subject::Gid(gid) => {
                    self.holders.entry(gid).or_default();
                    continue;
                }
                _ => continue,
            };
            let source = rule.source();
            for effect in [Effect::Allow, Effect::Deny] {
                let key = (source.into(), name.into(), effect == Effect::Allow);
                if self.groups.contains_key(&key)
                    || (effect == Effect::Allow && !self.has_group(source, name))
                {
                    continue;
                }
                let members = self.facts.members(name, effect, Some(source));
                let members = members.unwrap_or_default();
                for gid in gids(&members) {
                    self.holders.entry(gid).or_default();
                }
                self.groups.insert(key, members);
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

    fn bound(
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

    /// A grant goes to the user whom the directory calls so now. A refusal also binds whoever has
    /// the name as an alias, by an override or a pin, or in lower case.
    pub(super) fn users_named(&self, rule: &Rule, name: &str, effect: Effect) -> Uids {
        let served = rule.served_name(name);
        let mut users = Vec::new();
        for name in [name, served, &served.to_lowercase()].map(str::as_bytes) {
            users.extend(self.facts.snapshot.named(Table::Users, name));
            users.extend(
                self.renamed
                    .get(&*self.facts.spelling(name))
                    .into_iter()
                    .flatten(),
            );
        }
        let is = |own: &[u8], name: &str| {
            self.facts.spelling(own) == self.facts.spelling(name.as_bytes())
        };
        let is_called_so = |user: &Record| {
            let permit = self.facts.permit(user.name());
            match (&permit.original_name, &permit.new_name) {
                (Some(original), _) => is(original, name),
                (None, Some(new)) => is(new, served),
                (None, None) => is(user.name(), served),
            }
        };
        users.retain(|user| effect == Effect::Deny || is_called_so(user));
        self.bound(rule, users, effect)
    }

    /// A refusal also binds whoever had the uid before an override.
    pub(super) fn users_with_uid(&self, rule: &Rule, uid: u32, effect: Effect) -> Uids {
        let former = self.renumbered.get(&uid).filter(|_| effect == Effect::Deny);
        let users = self.facts.snapshot.sharers(Table::Users, uid);
        self.bound(
            rule,
            users.chain(former.into_iter().flatten().copied()),
            effect,
        )
    }

    pub(super) fn holders_of(&self, rule: &Rule, gid: u32, effect: Effect) -> Uids {
        let holders = self.holders.get(&gid).into_iter().flatten();
        self.bound(rule, holders.copied(), effect)
    }

    pub(super) fn members(&self, rule: &Rule, name: &str, effect: Effect) -> Uids {
        let key = (
            rule.source().into(),
            rule.served_name(name).into(),
            effect == Effect::Allow,
        );
        let Some(members) = self.groups.get(&key) else {
            return Vec::new();
        };
        let listed = members.names.iter();
        let listed =
            listed.filter_map(|name| self.facts.snapshot.exactly_named(Table::Users, name));
        let holders = gids(members)
            .into_iter()
            .flat_map(|gid| &self.holders[&gid]);
        let is_member = |user: &Record<'a>| self.facts.is_among(&self.facts.person(*user), members);
        self.bound(
            rule,
            listed.chain(holders.copied().filter(is_member)),
            effect,
        )
    }

    /// The source's own group of this name, if that is the one which is served.
    pub(super) fn served_group(&self, rule: &Rule, name: &str) -> Option<Record<'a>> {
        let group = self
            .facts
            .snapshot
            .named(Table::Groups, rule.served_name(name).as_bytes())?;
        (self.source_of_group(group) == rule.source()).then_some(group)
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

    /// Whether the source's directory has a group of this name.
    fn has_group(&self, source: &str, name: &str) -> bool {
        let name = self.facts.spelling(name.as_bytes());
        let key = (self.facts.rules.later_source(source), &*name);
        let has_key = |names: &HashSet<_>| names.iter().any(|&own| own == key);
        if has_key(&self.original_groups) || has_key(&self.invented_groups) {
            return has_key(&self.original_groups);
        }
        let mut rosters = self.rosters.get(&*name).into_iter().flatten();
        let served = self.facts.snapshot.named(Table::Groups, &name);
        rosters.any(|(own, _)| self.or_first(*own) == source)
            || served.is_some_and(|group| self.source_of_group(group) == source)
    }

    fn source_of_group(&self, group: Record) -> &str {
        let name = self.facts.spelling(group.name());
        let mut rosters = self.rosters.get(&*name).into_iter().flatten();
        if let Some((source, _)) = rosters.find(|(_, is_served)| *is_served) {
            return self.or_first(*source);
        }
        self.or_first(GroupSource::of(group, self.facts.logins).source)
    }

    fn or_first(&self, source: Option<&'a str>) -> &str {
        let first = self.facts.rules.sources.first();
        source.unwrap_or(first.map_or("", |first| &first.name))
    }
}

/// The gids by which anybody may be among the members.
fn gids(members: &Members) -> HashSet<u32> {
    let primary = members.primary_gids.iter().map(|(gid, _)| *gid);
    primary.chain(members.holders_of).collect()
}
