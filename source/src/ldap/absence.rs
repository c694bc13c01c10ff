//! Asks why the configured search gives no entry for a name, for `nsswarm explain`.

use nsswarm_core::AccountKey;
use nsswarm_core::entries::Entries;
use nsswarm_core::text::printable;

use super::bases::Found;
use super::filter::{and, equals};
use super::reader::Reader;
use super::schema::Class;
use super::{LdapServer, Result};

/// `None` if no entry under the bases has the name, whatever its class.
pub(crate) async fn why(server: &LdapServer, key: &AccountKey) -> Result<Option<String>> {
    // A user's `cn` may be the same as a group's, and in Active Directory both kinds share one
    // attribute for names. A filter cannot tell them apart, since one that names a class which the
    // server lacks matches nothing.
    const OF_USERS: &[&str] = &["person", "inetOrgPerson", "account", "posixAccount"];
    let (class, name, other_classes) = match key {
        AccountKey::User(name) => (Class::User, name, &["group"][..]),
        AccountKey::Group(name) => (Class::Group, name, OF_USERS),
        AccountKey::Uid(_) | AccountKey::Gid(_) => return Ok(None),
    };
    let search = server.directory.schema.search(class);
    let id_attribute = server.directory.schema.id_attribute(class);
    let attributes = Vec::from_iter(id_attribute.into_iter().chain(["objectClass"]));
    let by_name = equals(&search.name, name);

    let known = Entries::default();
    let mut session = Reader::open(server, &known).await?.session;
    let (mut wanted, mut any) = (None, None);
    let as_configured = and(&search.filter, &by_name);
    for (filter, first) in [(as_configured, &mut wanted), (by_name, &mut any)] {
        let mut keep = |found: Found| {
            if !found.record.has_any_class(other_classes) {
                first.get_or_insert(found.record);
            }
            Ok(())
        };
        session
            .search_bases(class, &filter, &attributes, &mut keep)
            .await?;
    }
    session.connection.close().await;

    let Some(record) = wanted.as_ref().or(any.as_ref()) else {
        return Ok(None);
    };
    let dn = printable(&record.dn);
    let cause = match id_attribute {
        Some(id) if record.value(id).is_none() => {
            format!("{dn} has no POSIX attributes, or hides them from this node; it needs {id}")
        }
        _ if wanted.is_none() => format!(
            "{dn} is filtered out: it does not match {}, the filter of [source.{}]",
            search.filter,
            class.table()
        ),
        _ => {
            format!("the source has {dn}, which this node has not taken yet; run `nsswarm refresh`")
        }
    };
    Ok(Some(cause))
}
