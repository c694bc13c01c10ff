//! Asks why the configured search gives no entry for a name, for `nsswarm explain`.

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::entries::Entries;
use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;

use super::bases::{Bases, Found};
use super::filter::{and, equals};
use super::remote::{Directory, Remote};
use super::schema::Class;
use super::session::Session;
use crate::net::ldap::Record;

/// `None` if no entry under the bases has the name, whatever its class.
pub(crate) async fn why(
    directory: &Directory,
    remote: &Remote,
    key: &AccountKey,
) -> Result<Option<String>, Failure> {
    let (class, name) = match key {
        AccountKey::User(name) => (Class::User, name),
        AccountKey::Group(name) => (Class::Group, name),
        AccountKey::Uid(_) | AccountKey::Gid(_) => return Ok(None),
    };
    let search = directory.schema.search(class);
    let id_attribute = directory.schema.id_attribute(class);
    let attributes = Vec::from_iter(id_attribute.into_iter().chain(["objectClass"]));
    let by_name = equals(&search.name, name);

    let known = Entries::default();
    let mut bases = Bases::new(Session::open(directory, remote).await?, &known).await?;
    let as_configured = and(&search.filter, &by_name);
    let wanted = first(&mut bases, class, &as_configured, &attributes).await?;
    let any = first(&mut bases, class, &by_name, &attributes).await?;
    bases.session.connection.close().await;

    let Some(record) = wanted.as_ref().or(any.as_ref()) else {
        return Ok(None);
    };
    let dn = printable(&record.dn);
    let cause = match id_attribute {
        Some(id) if record.value(id).is_none() => {
            format!("{dn} has no POSIX attributes, or hides them from this node; it needs {id}")
        }
        _ if wanted.is_none() => {
            format!(
                "{dn} is filtered out: it does not match {}, the filter of [source.{}]",
                search.filter,
                class.table()
            )
        }
        _ => {
            format!("the source has {dn}, which this node has not taken yet; run `nsswarm refresh`")
        }
    };
    Ok(Some(cause))
}

async fn first(
    bases: &mut Bases<'_>,
    class: Class,
    filter: &str,
    attributes: &[&str],
) -> Result<Option<Record>, Failure> {
    let mut first = None;
    let mut keep = |found: Found| {
        if !is_of_the_other_kind(&found.record, class) {
            first.get_or_insert(found.record);
        }
        Ok(())
    };
    bases.search(class, filter, attributes, &mut keep).await?;
    Ok(first)
}

/// A user's `cn` may be the same as a group's, and in Active Directory both kinds share one
/// attribute for names. A filter cannot tell them apart, since one that names a class which the
/// server lacks matches nothing.
fn is_of_the_other_kind(record: &Record, class: Class) -> bool {
    let others: &[&str] = match class {
        Class::User => &["group"],
        _ => &["person", "inetOrgPerson", "account", "posixAccount"],
    };
    record.has_any_class(others)
}
