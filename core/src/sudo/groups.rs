//! Which group a name in a rule means, and who is in it.
//!
//! sssd goes by the directory's gids, and sudo's own LDAP client by those that are served. A user
//! is a member for a grant if both say so, and for a denial if either does.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::accounts::{Accounts, Uids};
use super::rule::Rule;
use super::source::Source;
use crate::access::{Effect, Facts, GroupSource, Members, Roster};

/// The rosters of an edition, by their names.
#[derive(Default)]
pub(super) struct Rosters<'a> {
    /// By source, unless that is the first, and by the first name in its directory.
    by_first_name: HashMap<(Option<&'a str>, Vec<u8>), Vec<Record<'a>>>,
    /// For each name of a served group that has a roster, its source.
    served: HashMap<&'a [u8], Option<&'a str>>,
    /// The names of the served groups that an override has renamed.
    renamed: HashSet<&'a [u8]>,
}

impl<'a> Rosters<'a> {
    pub(super) fn of(facts: &Facts<'a>) -> Self {
        let mut rosters = Self::default();
        for record in facts.logins.records(Section::Rosters) {
            let roster = Roster::read(record);
            if let Some(&name) = roster.original_names.first().or(roster.names.first()) {
                let key = (roster.source, facts.spelling(name).into_owned());
                rosters.by_first_name.entry(key).or_default().push(record);
            }
            if !roster.is_served {
                continue;
            }
            for &name in &roster.names {
                rosters.served.entry(name).or_insert(roster.source);
            }
            if !roster.original_names.is_empty() {
                rosters.renamed.extend(roster.names);
            }
        }
        rosters
    }
}

/// A group that a rule names, as its grants or its denials read it.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// Those whom it lists, at any depth. It has no primary gids.
    listed: Members<'a>,
    /// As they are served. There are several where groups share the name.
    gids: Vec<u32>,
    /// Its gid in the directory, if an override has given it another.
    directory_gid: Option<u32>,
    /// The served list of members, where `listed` also has those whose primary group this was
    /// before they got a private one.
    served_list: Option<HashSet<&'a [u8]>>,
    /// A gid that a listed member must be served with, where `listed` may go deeper than `nesting`.
    served_gid: Option<u32>,
}

impl Group<'_> {
    /// The gids by which anybody may be a member.
    pub(super) fn all_gids(&self) -> impl Iterator<Item = u32> {
        self.gids.iter().copied().chain(self.directory_gid)
    }
}

impl<'a> Accounts<'a> {
    pub(super) fn find_group(&self, rule: &Rule, name: &str, effect: Effect) -> Group<'a> {
        let served_name = rule.served_name(name);
        let mut group = match effect {
            Effect::Allow => self.group_first_named(rule, name),
            Effect::Deny => self.groups_answering_to(rule, served_name),
        };
        let key = self.facts.spelling(served_name.as_bytes());
        group.directory_gid = self.source(rule).group_gids.get(&*key).copied();
        group
    }

    fn groups_answering_to(&self, rule: &Rule, name: &str) -> Group<'a> {
        let members = self.facts.members(name, Effect::Deny, Some(rule.source()));
        let mut listed = members.unwrap_or_default();
        let gids = listed.primary_gids.drain(..).map(|(gid, _)| gid).collect();
        Group {
            listed,
            gids,
            ..Group::default()
        }
    }

    /// The source's own group with this first name. Of several, only the served one counts.
    fn group_first_named(&self, rule: &Rule, name: &str) -> Group<'a> {
        let first_names = self.first_names(rule, name);
        let source = self.facts.rules.later_source(rule.source());
        let mut rosters = Vec::new();
        for name in BTreeSet::from_iter(&first_names) {
            let records = self.rosters.by_first_name.get(&(source, name.clone()));
            rosters.extend(records.into_iter().flatten().map(|&it| Roster::read(it)));
        }
        let is_in_other_case = self
            .facts
            .finds_group_by_other_case(rule.served_name(name).as_bytes(), rule.source());
        if is_in_other_case && self.served_group(rule, name).is_some() {
            return Group::default();
        }
        rosters.retain(|it| !self.facts.finds_roster_by_other_case(name.as_bytes(), it));
        let has_served_roster = rosters.iter().any(|roster| roster.is_served);
        let has_private_groups = self.source(rule).has_private_groups;
        let list_of = |group| HashSet::from_iter(crate::kinds::members(group));
        let mut group = Group::default();
        if !has_served_roster && let Some(served) = self.group_without_roster(rule, &first_names) {
            group.gids.push(served.id());
            group.listed.holders_of = Some(served.id());
            group.served_list = has_private_groups.then(|| list_of(served));
            return group;
        }
        rosters.retain(|roster| roster.is_served || !has_served_roster);
        for roster in rosters {
            // Under a hold or a pin, a served group's roster may be made from the lists of gids.
            if has_private_groups && roster.is_served && self.facts.rules.has_all_rosters {
                let name = roster.names.first().copied().unwrap_or_default();
                let served = self.facts.snapshot.named(Table::Groups, name);
                group.served_list = Some(served.map(list_of).unwrap_or_default());
            }
            if roster.is_served && !self.source(rule).is_freeipa {
                // sudo knows a gid by the first group that has it.
                let first = roster
                    .gid
                    .and_then(|gid| self.facts.snapshot.find(Table::Groups, Key::Id(gid)));
                if first.is_some_and(|it| !roster.names.contains(&&*self.facts.spelling(it.name())))
                {
                    continue;
                }
                group.served_gid = roster.gid;
            }
            group.gids.extend(roster.gid);
            group.listed.names.extend(roster.members);
        }
        group
    }

    /// The source's served group with one of these first names, if the served tables tell its
    /// members.
    fn group_without_roster(&self, rule: &Rule, first_names: &[Vec<u8>]) -> Option<Record<'a>> {
        if self.facts.rules.has_all_rosters {
            return None;
        }
        first_names.iter().find_map(|name| {
            let group = self.facts.snapshot.named(Table::Groups, name)?;
            let is_meant = !self.rosters.served.contains_key(&name[..])
                && self.first_name(Table::Groups, group) == *name
                && self.source_of_group(group) == rule.source();
            is_meant.then_some(group)
        })
    }

    pub(super) fn members(&self, rule: &Rule, name: &str, effect: Effect) -> Uids {
        let key = (rule.source().into(), name.into(), effect == Effect::Allow);
        let Some(group) = self.groups.get(&key) else {
            return Vec::new();
        };
        let source = self.source(rule);
        let user_named = |name: &&[u8]| self.facts.snapshot.exactly_named(Table::Users, name);
        let mut users = Vec::from_iter(group.listed.names.iter().filter_map(user_named));
        users.extend(group.gids.iter().flat_map(|gid| &self.holders[gid]));
        if effect == Effect::Allow {
            users.retain(|&user| {
                self.is_listed(source, group, user) || self.is_primary(source, group, user)
            });
        } else if let Some(gid) = group.directory_gid {
            let holders = self.holders[&gid].iter();
            users.extend(holders.filter(|&&it| self.directory_gid(source, it) == Some(gid)));
        }
        self.bound(rule, users, effect)
    }

    /// With private groups, sssd counts a user's former primary group only in Active Directory.
    fn is_listed(&self, source: &Source, group: &Group<'a>, user: Record<'a>) -> bool {
        let counts_former_primary =
            || source.is_active_directory && self.replaced_gid(source, user).is_none();
        let is_in = |list: &HashSet<&[u8]>| list.contains(user.name()) || counts_former_primary();
        let holds = |gid| self.facts.holds(user.name(), gid);
        self.facts.is_among(&self.facts.person(user), &group.listed)
            && group.served_gid.is_none_or(holds)
            && group.served_list.as_ref().is_none_or(is_in)
    }

    /// Whether it is the user's primary group both in the directory and as they are served. A
    /// private group is in no directory.
    fn is_primary(&self, source: &Source, group: &Group, user: Record<'a>) -> bool {
        let primary_gid = self.facts.person(user).primary_gid;
        let Some(gid) = primary_gid.filter(|gid| group.gids.contains(gid)) else {
            return false;
        };
        let may_be_private = source.has_private_groups || source.has_hybrid_private_groups;
        let is_private = may_be_private && gid == user.id();
        !is_private && self.directory_gid(source, user) == group.directory_gid.or(Some(gid))
    }

    /// The user's primary gid in the directory.
    fn directory_gid(&self, source: &Source, user: Record<'a>) -> Option<u32> {
        let replaced = self.replaced_gid(source, user);
        replaced.or_else(|| self.facts.person(user).primary_gid)
    }

    /// The primary gid that an override has replaced, if any.
    fn replaced_gid(&self, source: &Source, user: Record<'a>) -> Option<u32> {
        let new_name = self.facts.permit(user.name()).new_name;
        let name = new_name.as_deref().unwrap_or(user.name());
        source.user_gids.get(&*self.facts.spelling(name)).copied()
    }

    /// The source's own served group that has this name among its names.
    pub(super) fn served_group(&self, rule: &Rule, name: &str) -> Option<Record<'a>> {
        let name = rule.served_name(name).as_bytes();
        let group = self.facts.snapshot.named(Table::Groups, name)?;
        (self.source_of_group(group) == rule.source()).then_some(group)
    }

    /// As `users_served_as`, for a grant: whether the group is served as `name`, and not by an
    /// override.
    pub(super) fn is_group_served_as(&self, group: Record, name: &str) -> bool {
        let own = self.facts.spelling(group.name());
        self.is_same(&own, name.as_bytes()) && !self.rosters.renamed.contains(&*own)
    }

    pub(super) fn source_of_group(&self, group: Record) -> &str {
        let name = self.facts.spelling(group.name());
        let source = match self.rosters.served.get(&*name) {
            Some(&source) => source,
            None => GroupSource::of(group, self.facts.logins).source,
        };
        let first = self.facts.rules.sources.first();
        source.unwrap_or(first.map_or("", |first| &first.name))
    }
}
