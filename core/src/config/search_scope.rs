//! The bases, scope and filter of a node's LDAP search for users.
//!
//! A user whom sssd's search leaves out cannot log in. So before a login may bypass sssd, `enable`
//! compares its search with ours. A bundle node has no search of its own, and reads its head's from
//! the bundle.

use serde::{Deserialize, Serialize};

use super::Source;
use super::ldap::{Schema, Scope};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct SearchScope {
    /// The bases of the search for users. There are none if the server names the base.
    pub bases: Vec<String>,
    pub scope: Scope,
    pub filter: Option<String>,
    pub schema: Schema,
}

impl SearchScope {
    /// `None` for a source that is not LDAP.
    pub fn of(source: &Source) -> Option<Self> {
        let Source::Ldap(ldap) = source else {
            return None;
        };
        let mut bases = ldap.users.bases.clone();
        if bases.is_empty() && !ldap.base.is_empty() {
            bases.push(ldap.base.clone());
        }
        Some(Self {
            bases,
            scope: ldap.users.scope,
            filter: ldap.users.filter.clone(),
            schema: ldap.schema,
        })
    }
}
