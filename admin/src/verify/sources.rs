//! Which source each served account is of, and the differences that several sources make on purpose.

use std::collections::HashMap;

use anyhow::Result;
use nsswarm_core::Edition;
use nsswarm_core::access::{Facts, Permit, SharedSource};
use nsswarm_core::config::SITE_SOURCE;
use nsswarm_core::config::ldap::Schema;
use nsswarm_core::text::is_same_name;
use nsswarm_host::nss::{Group, User};
use nsswarm_proto::{Key, Section, Table};

use super::difference::Database;
use super::fields::Account;
use super::{Comparison, Reason};

#[derive(Default)]
pub(super) struct Sources {
    /// In order of precedence.
    all: Vec<SharedSource>,
    /// The source of each user by name, and of each group by gid, unless it is the first.
    users: HashMap<Vec<u8>, String>,
    groups: HashMap<u32, String>,
}

impl Sources {
    pub(super) fn of(edition: &Edition) -> Self {
        let mut sources = Self::default();
        let Some(facts) = Facts::of(edition) else {
            return sources;
        };
        for record in facts.logins.records(Section::Permits) {
            if let Some(source) = Permit::read(record).source {
                sources.users.insert(record.name().to_vec(), source);
            }
        }
        for record in facts.logins.records(Section::GroupSources) {
            if let Some(group) = facts.snapshot.named(Table::Groups, record.name()) {
                let source = String::from_utf8_lossy(record.extra()).into_owned();
                sources.groups.insert(group.id(), source);
            }
        }
        sources.all = facts.rules.sources.clone();
        sources
    }

    fn first(&self) -> &str {
        self.all.first().map_or("", |first| &first.name)
    }

    /// `name` is the one that the user is served under.
    fn of_user(&self, name: &[u8]) -> &str {
        self.users.get(name).map_or(self.first(), String::as_str)
    }

    fn of_group(&self, gid: u32) -> &str {
        self.groups.get(&gid).map_or(self.first(), String::as_str)
    }

    fn has_several_directories(&self) -> bool {
        self.all.iter().filter(|it| it.name != SITE_SOURCE).count() > 1
    }

    pub(super) fn is_of_active_directory(&self, user: &[u8]) -> bool {
        let source = self.all.iter().find(|it| it.name == self.of_user(user));
        let scope = source.and_then(|source| source.search_scope.as_ref());
        scope.is_some_and(|scope| scope.schema == Schema::Ad)
    }

    /// Why the old tool lacks an account of ours, if that is on purpose.
    pub(super) fn why_only_ours<A: Account>(&self, ours: &A) -> Option<Reason> {
        let source = match A::DATABASE {
            Database::Group => self.of_group(ours.id()),
            _ => self.of_user(ours.name()),
        };
        (source == SITE_SOURCE).then_some(Reason::Site)
    }

    /// Why only we give users this gid, if that is on purpose.
    pub(super) fn why_gained(&self, gid: u32) -> Option<Reason> {
        (self.of_group(gid) == SITE_SOURCE).then_some(Reason::Site)
    }

    /// Whether `spelling` has the domain of another source than that of our user with this name.
    pub(super) fn is_of_shadowed_twin(&self, spelling: &[u8], user: &[u8]) -> bool {
        let domain = spelling.rsplit(|&byte| byte == b'@').next();
        let is_named = |name: &str| domain.is_some_and(|it| is_same_name(it, name.as_bytes()));
        spelling.contains(&b'@')
            && !is_named(self.of_user(user))
            && self.all.iter().any(|source| is_named(&source.name))
    }
}

impl Comparison {
    /// Why we lack an account of the old tool's, if that is on purpose. With several domains, its
    /// name or its id leads to an earlier domain's account on both sides.
    pub(super) fn why_only_theirs<A: Account>(&mut self, theirs: &A) -> Result<Option<Reason>> {
        if !self.sources.has_several_directories() {
            return Ok(None);
        }
        for (key, reason) in [
            (Key::Name(theirs.name()), Reason::Shadowed),
            (Key::Id(theirs.id()), Reason::IdTaken),
        ] {
            if let Some(ours) = self.warm.get::<A>(key)?
                && (ours.name(), ours.id()) != (theirs.name(), theirs.id())
                && let Ok(Some(earlier)) = self.other.get::<A>(key)
                && (ours.name(), ours.id()) == (earlier.name(), earlier.id())
            {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }

    /// Why only the old tool gives our user this gid, if that is on purpose.
    pub(super) fn why_lost(&mut self, user: &User, gid: u32) -> Result<Option<Reason>> {
        if !self.sources.has_several_directories() {
            return Ok(None);
        }
        if self.served.find(Table::Groups, Key::Id(gid)).is_some() {
            let is_taken = self.sources.of_group(gid) != self.sources.of_user(&user.name);
            return Ok(is_taken.then_some(Reason::IdTaken));
        }
        match self.other.get::<Group>(Key::Id(gid))? {
            Some(theirs) => self.why_only_theirs(&theirs),
            None => Ok(None),
        }
    }

    /// Why only we list this user in our group, if that is on purpose.
    pub(super) fn why_listed(&mut self, user: &User, group: &Group) -> Result<Option<Reason>> {
        if self.served.named(Table::Users, &user.name).is_none() {
            return self.why_only_theirs(user);
        }
        let lists_others = |it: Option<Group>| it.is_some_and(|it| !it.members.is_empty());
        if self.other.is_sssd
            && self.other.groups_of(&user.name)?.contains(&group.gid)
            && (self.sources.has_several_directories()
                || lists_others(self.other.get(Key::Name(&group.name))?))
        {
            return Ok(Some(Reason::UnlistedMember));
        }
        Ok(self.sources.why_only_ours(user))
    }

    /// Why only the old tool lists this user in our group, if that is on purpose.
    pub(super) fn why_unlisted(&mut self, user: &User, group: &Group) -> Result<Option<Reason>> {
        if self.served.named(Table::Users, &user.name).is_none() {
            return self.why_only_theirs(user);
        }
        let is_foreign = self.sources.of_group(group.gid) != self.sources.of_user(&user.name);
        Ok(is_foreign.then_some(Reason::ForeignMember))
    }
}
