//! The bases, scope and filter of a node's LDAP search for users.
//!
//! A user whom sssd's search leaves out cannot log in. So before a login may bypass sssd, `enable`
//! compares its search with ours. A bundle node has no search of its own, and reads its head's from
//! the bundle.

use serde::{Deserialize, Serialize};

use super::Source;
use super::ldap::{GroupAttributes, Schema, Scope, Search};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SearchScope {
    /// The bases of the search for users. There are none if the server names the base.
    pub bases: Vec<String>,
    pub scope: Scope,
    pub filter: Option<String>,
    pub schema: Schema,
    /// The settings that say how a user's entry is read for a login.
    #[serde(default)]
    pub zero_never_expires: bool,
    pub host_attribute: Option<String>,
    pub service_attribute: Option<String>,
    /// The search for groups, which decides which of them the lists can count.
    pub groups: Option<Search<GroupAttributes>>,
}

impl SearchScope {
    /// `None` for a source that is not LDAP.
    pub fn of(source: &Source) -> Option<Self> {
        let Source::Ldap(ldap) = source else {
            return None;
        };
        let bases = |own: &[String]| match own {
            [] if !ldap.base.is_empty() => vec![ldap.base.clone()],
            _ => own.to_vec(),
        };
        Some(Self {
            bases: bases(&ldap.users.bases),
            scope: ldap.users.scope,
            filter: ldap.users.filter.clone(),
            schema: ldap.schema,
            zero_never_expires: ldap.zero_never_expires,
            host_attribute: ldap.users.attributes.host.clone(),
            service_attribute: ldap.users.attributes.service.clone(),
            groups: Some(Search {
                bases: bases(&ldap.groups.bases),
                ..ldap.groups.clone()
            }),
        })
    }
}
