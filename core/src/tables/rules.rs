//! The settings that decide what is made of the entries.

use crate::config::{Access, Accounts, Config, SearchScope, Source, SourceConfig, Subids};
use crate::packed::SourceId;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub accounts: Accounts,
    pub access: Access,
    /// By `SourceId`.
    pub sources: Vec<SourceRules>,
    /// How many levels of groups within groups count.
    pub nesting: u8,
    pub token_groups: bool,
    /// Whether `%u` and its kin expand in an entry's own home, as sssd has it for LDAP.
    pub expand_homes: bool,
    /// Whether the source lists a member whose name has stray spaces also without them.
    pub squeezes_members: bool,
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
    /// Whether these are the cluster's own accounts.
    pub is_site: bool,
    pub accounts: Accounts,
    /// The other sources whose users count as members of its groups, in order of precedence.
    pub members_from: Vec<SourceId>,
    pub search_scope: Option<SearchScope>,
    /// The filter that its users must match to log in.
    pub filter: Option<String>,
    /// Whether its HBAC rules are fetched.
    pub hbac: bool,
}

impl Rules {
    pub fn of(config: &Config) -> Self {
        let sources = config.sources.iter();
        let mut rules = Self {
            accounts: config.accounts.clone(),
            access: config.access.clone(),
            sources: sources.map(|it| SourceRules::of(it, config)).collect(),
            automount: config.automount.is_some(),
            sudo: config.sudo.is_some(),
            subids: config.subids.clone(),
            logins: true,
            ..Self::default()
        };
        if let Source::Ldap(ldap) = config.first_source() {
            rules.nesting = ldap.nesting;
            rules.token_groups = ldap.token_groups;
            rules.expand_homes = true;
            rules.squeezes_members = true;
        }
        rules
    }

    /// The name of a source, unless it is the first. Records name their source in this way.
    pub(crate) fn later_source(&self, id: SourceId) -> Option<&str> {
        (id != SourceId::FIRST).then(|| &*self.sources[id.0].name)
    }
}

impl SourceRules {
    fn of(source: &SourceConfig, config: &Config) -> Self {
        let is_listed = |id: &SourceId| {
            let other = config.sources.get(id.0);
            other.is_some_and(|other| source.members_from.contains(&other.name))
        };
        Self {
            name: source.name.clone(),
            is_site: source.kind == Source::Site,
            accounts: source.accounts.clone(),
            members_from: SourceId::all().filter(is_listed).collect(),
            search_scope: SearchScope::of(&source.kind),
            filter: config.access.filter_for(source),
            hbac: config.access.has_hbac_for(source),
        }
    }
}
