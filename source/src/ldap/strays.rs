//! The entries that a search meets and passes over. Most are FreeIPA's, whose suffix holds copies of
//! its entries in older schemas, and lists that only look like groups of users.

use nsswarm_core::Fault;
use nsswarm_core::config::ldap::Schema as Dialect;

use super::bases::Found;
use super::schema::{Class, Schema};
use super::session::Session;
use super::{Result, dn, errors, views};
use crate::net::ldap::{Query, Record, code};

/// The second copy of every account, and the staged and deleted users.
const OF_ACCOUNTS: [&str; 3] = [
    ",cn=users,cn=compat,",
    ",cn=groups,cn=compat,",
    ",cn=accounts,cn=provisioning,",
];
/// These hold a `groupOfNames` that may have the name of a group of users, and other members.
const OF_OTHER_LISTS: [&str; 6] = [
    ",cn=hostgroups,cn=accounts,",
    ",cn=roles,cn=accounts,",
    ",cn=hbacservicegroups,cn=hbac,",
    ",cn=sudocmdgroups,cn=sudo,",
    ",cn=privileges,cn=pbac,",
    ",cn=permissions,cn=pbac,",
];

/// Tells the strays among the entries of one search.
pub(crate) struct Strays<'a> {
    schema: &'a Schema,
    class: Class,
    /// Where FreeIPA keeps its own sudo rules again as `sudoRole` entries, in normal form.
    sudo_copies: Option<Vec<u8>>,
}

impl<'a> Strays<'a> {
    pub(crate) async fn of(session: &mut Session<'a>, class: Class) -> Result<Self> {
        let mut sudo_copies = None;
        if class == Class::SudoRole && has_own_sudo_rules(session).await? {
            let container = format!("ou=sudoers,{}", session.base);
            sudo_copies = Some(dn::normal(container.as_bytes()));
        }
        Ok(Self {
            schema: &session.directory.schema,
            class,
            sudo_copies,
        })
    }

    pub(crate) fn include(&self, found: &Found) -> Result<bool> {
        let Self { schema, class, .. } = *self;
        let Found { record, base, .. } = found;
        Ok(match class {
            Class::User | Class::Group if schema.dialect == Dialect::Rfc2307bis => {
                let dn = dn::normal(&record.dn);
                let below_base = dn.strip_suffix(*base).unwrap_or_default();
                let has_no_gid = || record.value(&schema.group_gid.attribute).is_none();
                let is_in = |folder: &&str| below_base.ends_with(folder.as_bytes());
                OF_ACCOUNTS.iter().any(is_in)
                    || (class == Class::Group && has_no_gid() && holds(&dn, &OF_OTHER_LISTS))
            }
            Class::User | Class::Group | Class::Subids => false,
            // Without [source.ipa], the copies are the only netgroups that are read.
            Class::Netgroup => {
                schema.is_ipa && holds(&dn::normal(&record.dn), &[",cn=ng,cn=compat,"])
            }
            Class::Automount => is_of_another_location(base, record),
            Class::IpaRule | Class::IpaOther => {
                schema.objects.class_of(class, base, record)?.is_none()
            }
            Class::Override => views::anchor_in(record).is_none(),
            Class::SudoRole => match &self.sudo_copies {
                Some(container) => dn::is_under(&dn::normal(&record.dn), container),
                None => false,
            },
        })
    }
}

fn holds(dn: &[u8], folders: &[&str]) -> bool {
    let is_in = |folder: &&str| memchr::memmem::find(dn, folder.as_bytes()).is_some();
    folders.iter().any(is_in)
}

/// Whether the server has FreeIPA's container of sudo rules. It is asked once for each full sync.
async fn has_own_sudo_rules(session: &mut Session<'_>) -> Result<bool> {
    if let Some(answer) = session.remote.learnt.lock().has_own_sudo_rules {
        return Ok(answer);
    }
    let container = format!("cn=sudorules,cn=sudo,{}", session.base);
    let query = Query::entry(&container, &["objectClass"]);
    let (outcome, found) = session.connection.probe(query, &[]).await?;
    let failure = errors::refusal(&container, session.remote, &outcome);
    // Servers refuse a DN that they lack in many ways, but one that is busy has not answered.
    if outcome.code != code::SUCCESS && failure.fault < Fault::Rejected {
        return Err(failure);
    }
    let answer = found.is_some_and(|record| record.has_any_class(&["nsContainer"]));
    session.remote.learnt.lock().has_own_sudo_rules = Some(answer);
    Ok(answer)
}

/// Whether an automount line is in a FreeIPA location other than the default one, and `base` does
/// not name that location.
fn is_of_another_location(base: &[u8], record: &Record) -> bool {
    let dn = dn::normal(&record.dn);
    let parts: Vec<_> = dn.split(|&byte| byte == b',').collect();
    let [_line, map, location, b"cn=automount", ..] = parts[..] else {
        return false;
    };
    let is_named = dn::is_under(base, &parts[2..].join(&b','));
    map.starts_with(b"automountmapname=") && location != b"cn=default" && !is_named
}
