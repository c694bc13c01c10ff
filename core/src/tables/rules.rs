//! The settings that decide what is made of the entries.

use crate::config::{Access, Accounts, Config, SearchScope, Source};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub accounts: Accounts,
    pub access: Access,
    pub search_scope: Option<SearchScope>,
    /// How many levels of groups within groups count.
    pub nesting: u8,
    pub token_groups: bool,
    /// Whether `%u` and its kin expand in an entry's own home, as sssd has it for LDAP.
    pub expand_homes: bool,
    /// Whether the source lists a member whose name has stray spaces also without them.
    pub squeezes_members: bool,
    pub automount: bool,
    /// Whether the entries say who may not log in. Those that 0.1.0 stored do not, and must not
    /// read as barring nobody.
    pub logins: bool,
}

impl Rules {
    pub fn of(config: &Config) -> Self {
        let mut rules = Self {
            accounts: config.accounts.clone(),
            access: config.access.clone(),
            search_scope: SearchScope::of(&config.source),
            automount: config.automount.is_some(),
            logins: true,
            ..Self::default()
        };
        if let Source::Ldap(ldap) = &config.source {
            rules.nesting = ldap.nesting;
            rules.token_groups = ldap.token_groups;
            rules.expand_homes = true;
            rules.squeezes_members = true;
        }
        rules
    }
}
