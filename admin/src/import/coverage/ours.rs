//! Our side of the comparison: each directory that this node serves, with the rules for its users.

use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::{Access, Accounts, Config, SITE_SOURCE, SearchScope};
use nsswarm_core::ldap_filter::all_of;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Section, Table};

pub(super) struct OurSource<'a> {
    pub(super) name: String,
    /// `None` unless its users are known to come from an LDAP search.
    pub(super) scope: Option<SearchScope>,
    /// A bundle node does not know its head's, and has the defaults.
    pub(super) accounts: &'a Accounts,
    pub(super) is_of_head: bool,
    /// Whether the node serves no other directory.
    pub(super) is_alone: bool,
    /// Each set of rules that binds its users. All must consent.
    pub(super) sets: Vec<Access>,
    pub(super) data: Option<&'a Edition>,
    pub(super) facts: Option<Facts<'a>>,
}

impl<'a> OurSource<'a> {
    /// In order of precedence. A bundle node serves what its head has searched for, and applies its
    /// head's rules and its own.
    pub(super) fn all(config: &'a Config, data: Option<&'a Edition>) -> Vec<Self> {
        let facts = data.and_then(Facts::of);
        let is_of_head = config.bundle().is_some();
        let heads = facts.as_ref().filter(|_| is_of_head).map(|it| &it.rules);
        let mut directories = Vec::new();
        for source in heads.iter().flat_map(|rules| &rules.sources) {
            if source.name != SITE_SOURCE {
                directories.push((&source.name, source.search_scope.clone(), &config.accounts));
            }
        }
        if heads.is_none_or(|rules| rules.sources.is_empty()) {
            for source in config.directories() {
                let scope = SearchScope::of(&source.kind);
                directories.push((&source.name, scope, &source.accounts));
            }
        }
        let is_alone = directories.len() == 1;
        let mut all = Vec::new();
        for (name, scope, accounts) in directories {
            let mut sets = Vec::from_iter(config.access.sets_for(name).cloned());
            sets.extend(
                heads
                    .iter()
                    .flat_map(|it| it.access.sets_for(name))
                    .cloned(),
            );
            all.push(Self {
                name: name.clone(),
                scope,
                accounts,
                is_of_head,
                is_alone,
                sets,
                data,
                facts: facts.clone(),
            });
        }
        all
    }

    /// All that any of the sets refuses by. It has no allow lists, which do not add up.
    pub(super) fn access(&self) -> Access {
        let mut all = Access::default();
        let mut filters = Vec::new();
        for set in &self.sets {
            all.deny_users.extend_from_slice(&set.deny_users);
            all.deny_groups.extend_from_slice(&set.deny_groups);
            all.by_host |= set.by_host;
            all.by_service |= set.by_service;
            all.lockout |= set.lockout;
            all.hbac |= set.hbac;
            all.node_name = all.node_name.or(set.node_name.clone());
            filters.extend(&set.filter);
        }
        if !filters.is_empty() {
            all.filter = Some(all_of(&filters));
        }
        all
    }

    /// Whether this name finds a user of another source, such as one of the cluster's own.
    pub(super) fn is_anothers(&self, name: &[u8]) -> bool {
        let Some(facts) = &self.facts else {
            return false;
        };
        let Some(user) = facts.snapshot.named(Table::Users, name) else {
            return false;
        };
        self.is_other_source(
            facts
                .permit(user.name())
                .source
                .as_deref()
                .map(str::as_bytes),
        )
    }

    /// The same for a group.
    pub(super) fn is_anothers_group(&self, name: &[u8]) -> bool {
        let Some(facts) = &self.facts else {
            return false;
        };
        let Some(group) = facts.snapshot.named(Table::Groups, name) else {
            return false;
        };
        let source = facts.logins.named(Section::GroupSources, group.name());
        self.is_other_source(source.map(|record| record.extra()))
    }

    /// A record names its source unless that is the first.
    fn is_other_source(&self, named: Option<&[u8]>) -> bool {
        let first = self.facts.as_ref().and_then(|it| it.rules.sources.first());
        let source = named.or(first.map(|first| first.name.as_bytes()));
        source.is_some_and(|source| source != self.name.as_bytes())
    }

    /// Its served users who pass a test.
    pub(super) fn users(&self, test: impl Fn(&Record) -> bool) -> impl Iterator<Item = Record<'a>> {
        let data = self.data.into_iter();
        let users = data.flat_map(|data| data.snapshot.records(Table::Users));
        users.filter(move |user| test(user) && !self.is_anothers(user.name()))
    }
}
