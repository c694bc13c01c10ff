//! The settings that decide what is made of the entries.

use std::borrow::Cow;

use crate::config::{Access, Accounts, Config, SearchScope, Source, SourceConfig, Subids};
use crate::packed::{Packed, SourceId};

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// By `SourceId`.
    pub sources: Vec<SourceRules>,
    pub access: Access,
    pub automount: bool,
    pub sudo: bool,
    pub subids: Option<Subids>,
    /// Whether the entries say who may not log in. Those that 0.1.0 stored do not, and must not
    /// read as barring nobody.
    pub logins: bool,
}

/// The settings for the entries of one source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceRules {
    pub name: String,
    /// The names that it had under earlier configurations, by which an override may still call it.
    pub former_names: Vec<String>,
    /// Whether these are the cluster's own accounts.
    pub is_site: bool,
    pub accounts: Accounts,
    /// The other sources whose users count as members of its groups, in order of precedence.
    pub members_from: Vec<SourceId>,
    /// How many levels of groups within groups count.
    pub nesting: u8,
    pub token_groups: bool,
    /// Whether `%u` and its kin expand in an entry's own home, as sssd has it for LDAP.
    pub expand_homes: bool,
    /// Whether the source lists a member whose name has stray spaces also without them.
    pub squeezes_members: bool,
    pub search_scope: Option<SearchScope>,
    /// The filter that its users must match to log in.
    pub filter: Option<String>,
    /// Whether its entries were fetched under another filter, so that none is known to match.
    pub is_filter_new: bool,
    /// Whether its HBAC rules are fetched.
    pub hbac: bool,
    /// Whether its names are found in any case only because another source folds.
    pub minds_case: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            sources: vec![SourceRules::default()],
            access: Access::default(),
            automount: false,
            sudo: false,
            subids: None,
            logins: false,
        }
    }
}

impl Rules {
    pub fn of(config: &Config) -> Self {
        let sources = config.sources.iter();
        let mut rules = Self {
            sources: sources.map(|it| SourceRules::of(it, config)).collect(),
            access: config.access.clone(),
            automount: config.automount.is_some(),
            sudo: config.sudo.is_some(),
            subids: config.subids.clone(),
            logins: true,
        };
        rules.fold_case_alike();
        rules
    }

    /// The directory that has this name, or else had it.
    pub(crate) fn directory_called(&self, name: &str) -> Option<SourceId> {
        let had_it = |id: &SourceId| self.sources[id.0].former_names.iter().any(|it| it == name);
        let present = self
            .directories()
            .find(|id| self.sources[id.0].name == name);
        present.or_else(|| self.directories().find(had_it))
    }

    /// A snapshot has one index, which folds case or does not. Where any source folds, the names of
    /// the others are found in any case too, and are still served and listed as they are spelled.
    pub(crate) fn fold_case_alike(&mut self) {
        if !self.any(|accounts| accounts.fold_case) {
            return;
        }
        let keeps_case = self.any(|accounts| accounts.keep_case);
        for source in self.sources.iter_mut().filter(|it| !it.accounts.fold_case) {
            source.accounts.fold_case = true;
            source.accounts.keep_case = keeps_case || !source.is_site;
            source.accounts.exact_members |= !source.is_site;
            source.minds_case = !source.is_site;
        }
    }

    /// Whether this holds for the account rules of any source.
    pub fn any(&self, holds: impl Fn(&Accounts) -> bool) -> bool {
        self.sources.iter().any(|source| holds(&source.accounts))
    }

    /// The account rules for an entry of the merge.
    pub fn accounts_of(&self, entry: Packed) -> &Accounts {
        &self.sources[entry.source().0].accounts
    }

    /// The name that a user or a group of the merge is served under, if it is served.
    pub(crate) fn served_name<'e>(&self, entry: Packed<'e>) -> Cow<'e, [u8]> {
        self.accounts_of(entry).served_name(entry.names().0)
    }

    /// The name of a source, unless it is the first. Records name their source in this way.
    pub(crate) fn later_source(&self, id: SourceId) -> Option<&str> {
        (id != SourceId::FIRST).then(|| &*self.sources[id.0].name)
    }

    /// The source of the cluster's own accounts.
    pub(crate) fn site(&self) -> Option<SourceId> {
        self.sources.iter().position(|it| it.is_site).map(SourceId)
    }

    /// The other sources, in order of precedence.
    pub(crate) fn directories(&self) -> impl Iterator<Item = SourceId> {
        let all = SourceId::all().zip(&self.sources);
        all.filter(|(_, source)| !source.is_site).map(|(id, _)| id)
    }

    /// The sources in the order in which they claim names. The cluster's own accounts come first
    /// here, so that no directory can take one of them over. They come last for ids, so that a
    /// mistyped one takes nobody's files.
    pub(crate) fn by_claim_to_names(&self) -> impl Iterator<Item = SourceId> {
        self.site().into_iter().chain(self.directories())
    }
}

impl SourceRules {
    fn of(source: &SourceConfig, config: &Config) -> Self {
        let is_listed = |id: &SourceId| {
            let other = config.sources.get(id.0);
            other.is_some_and(|other| source.members_from.contains(&other.name))
        };
        let mut rules = Self {
            name: source.name.clone(),
            is_site: source.kind == Source::Site,
            accounts: source.accounts.clone(),
            members_from: SourceId::all().filter(is_listed).collect(),
            search_scope: SearchScope::of(&source.kind),
            filter: config.access.filter_for(source),
            hbac: config.access.has_hbac_for(source),
            ..Self::default()
        };
        if let Source::Ldap(ldap) = &source.kind {
            rules.nesting = ldap.nesting;
            rules.token_groups = ldap.token_groups;
            rules.expand_homes = true;
            rules.squeezes_members = true;
        }
        rules
    }
}
