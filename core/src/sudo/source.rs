//! How the served accounts of one source differ from its directory's entries.

use foldhash::HashMap;

use super::rule::{self, Rule};
use crate::access::Facts;
use crate::config::ldap::Schema;

/// What a record of `Class::Source` says. The default is for a source that has none.
#[derive(Default)]
pub(super) struct Source {
    /// What `name_format` puts before a name, and after it.
    affixes: (String, String),
    pub is_freeipa: bool,
    pub is_active_directory: bool,
    pub has_private_groups: bool,
    pub has_hybrid_private_groups: bool,
    /// The directory's primary gid of each user who has another by an override, by served name.
    pub user_gids: HashMap<Vec<u8>, u32>,
    /// The same for groups, by the name that they would be served under without an override.
    pub group_gids: HashMap<Vec<u8>, u32>,
}

impl Source {
    pub(super) fn read(record: &Rule, facts: &Facts) -> Self {
        let format = record.values(rule::NAME_FORMAT).next().unwrap_or_default();
        let (before, after) = format.split_once("%u").unwrap_or_default();
        let has = |flag| record.values(rule::FLAGS).any(|own| own == flag);
        let pair = |value: &str| {
            let (gid, name) = value.split_once(' ')?;
            Some((facts.spelling(name.as_bytes()).into(), gid.parse().ok()?))
        };
        let shared = facts.rules.source(record.source());
        let scope = shared.and_then(|it| it.search_scope.as_ref());
        Self {
            affixes: (before.into(), after.into()),
            is_freeipa: has(rule::FREEIPA),
            is_active_directory: scope.is_some_and(|it| it.schema == Schema::Ad),
            has_private_groups: has(rule::PRIVATE_GROUPS),
            has_hybrid_private_groups: has(rule::HYBRID_PRIVATE_GROUPS),
            user_gids: record.values(rule::USER_GIDS).filter_map(pair).collect(),
            group_gids: record.values(rule::GROUP_GIDS).filter_map(pair).collect(),
        }
    }

    /// The name in the source's `name_format`, and otherwise as it is.
    pub(super) fn formatted(&self, name: &[u8]) -> Vec<u8> {
        let (before, after) = &self.affixes;
        [before.as_bytes(), name, after.as_bytes()].concat()
    }
}
