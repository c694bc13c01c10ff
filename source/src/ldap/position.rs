//! Asks a server who it is, how it tracks edits, and how far it has come.

use nsswarm_core::failure::Failure;
use nsswarm_core::text::printable;
use serde::{Deserialize, Serialize};

use super::bases::Bases;
use super::dn;
use super::providers::{self, Providers};
use super::schema::Class;
use super::timestamp::TimestampKind;
use crate::net::ldap::{Connection, Record};

const ROOT: [&str; 7] = [
    "namingContexts",
    "highestCommittedUSN",
    "dsServiceName",
    "isSynchronized",
    "lastusn",
    "netscapemdsuffix",
    "dataversion",
];

/// What a server says of itself before a search.
#[derive(Clone, Debug)]
pub(crate) struct Position {
    /// The server that the connection was made to.
    pub server: String,
    /// Who really answers, where the server says so: a load balancer has several behind one name.
    /// It outlasts a restart and a restore.
    pub database: String,
    pub timestamp: TimestampKind,
    pub counter: Option<Counter>,
    /// Only OpenLDAP has these.
    pub providers: Option<Providers>,
    /// Whether it is a new domain controller that has not copied the whole domain yet.
    pub is_synchronizing: bool,
}

/// A server's count of its updates: Active Directory's `uSNChanged`, or 389 Directory Server's
/// `entryUSN`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counter {
    /// Tells servers apart behind one name, and a restored database from the one before.
    pub owner: String,
    pub value: u64,
}

impl Position {
    /// A server that has said nothing of itself.
    pub(crate) fn plain(connection: &Connection, timestamp: TimestampKind) -> Self {
        Self {
            server: connection.server().to_owned(),
            database: connection.server().to_owned(),
            timestamp,
            counter: None,
            providers: None,
            is_synchronizing: false,
        }
    }
}

pub(crate) async fn ask(bases: &mut Bases<'_>) -> Result<Position, Failure> {
    let schema = &bases.session.directory.schema;
    let user_bases = bases.of(Class::User);
    let connection = &mut bases.session.connection;
    let mut at = Position::plain(connection, TimestampKind::usual(schema));
    let root = connection.read("", &ROOT).await?;
    if schema.is_ad() {
        if let Some(root) = &root {
            describe_controller(connection, root, &mut at).await?;
        }
        return Ok(at);
    }

    let Some((base, top)) = first_visible(connection, &user_bases).await? else {
        return Ok(at);
    };
    if let Some(root) = &root {
        if let Some(host) = root.value("netscapemdsuffix") {
            at.database = format!("{} {}", at.server, printable(host));
        }
        if top.value("entryUSN").is_some() {
            at.counter = directory_server_counter(&at.server, root);
        }
    }
    if top.value("entryCSN").is_some() {
        let suffix = root.as_ref().and_then(|root| suffix_of(base, root));
        at.timestamp = TimestampKind::EntryCsn;
        at.providers = Some(read_providers(connection, suffix.unwrap_or(base)).await?);
    }
    Ok(at)
}

pub(crate) async fn read_providers(
    connection: &mut Connection,
    suffix: &str,
) -> Result<Providers, Failure> {
    let record = connection.read(suffix, &providers::ATTRIBUTES).await?;
    Ok(Providers::new(suffix, record.as_ref()))
}

/// The first of `bases` that the server shows, with the attributes by which it tracks edits.
async fn first_visible<'a>(
    connection: &mut Connection,
    bases: &'a [String],
) -> Result<Option<(&'a str, Record)>, Failure> {
    for base in bases {
        if let Some(top) = connection.read(base, &["entryCSN", "entryUSN"]).await? {
            return Ok(Some((base, top)));
        }
    }
    Ok(None)
}

/// The naming context that holds `base`.
pub(crate) fn suffix_of<'a>(base: &str, root: &'a Record) -> Option<&'a str> {
    let base = dn::normal(base.as_bytes());
    let contexts = root.values("namingContexts");
    let holders = contexts.filter(|suffix| dn::is_under(&base, &dn::normal(suffix)));
    str::from_utf8(holders.max_by_key(|suffix| suffix.len())?).ok()
}

async fn describe_controller(
    connection: &mut Connection,
    root: &Record,
    at: &mut Position,
) -> Result<(), Failure> {
    at.is_synchronizing = root.value("isSynchronized") == Some(b"FALSE");
    let Some(name) = root.value("dsServiceName") else {
        return Ok(());
    };
    at.database = printable(name);
    let Some(value) = root.number("highestCommittedUSN") else {
        return Ok(());
    };
    // A controller that is restored from a backup keeps its name and takes a new invocationId.
    let settings = connection
        .read(&String::from_utf8_lossy(name), &["invocationId"])
        .await?;
    let invocation = settings
        .as_ref()
        .and_then(|settings| settings.value("invocationId"));
    let owner = format!(
        "{} {}",
        at.database,
        invocation.unwrap_or_default().escape_ascii()
    );
    at.counter = Some(Counter { owner, value });
    Ok(())
}

/// A server that counts for each database apart shows several values, and none of them holds for
/// every base.
fn directory_server_counter(server: &str, root: &Record) -> Option<Counter> {
    let [value] = root.values_with_options("lastusn").collect::<Vec<_>>()[..] else {
        return None;
    };
    let host = printable(root.value("netscapemdsuffix").unwrap_or_default());
    let data_version = printable(root.value("dataversion").unwrap_or_default());
    Some(Counter {
        owner: format!("{server} {host} {data_version}"),
        value: str::from_utf8(value).ok()?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entry_usn_is_used_only_where_one_counter_covers_everything() {
        let value = |values: &[(&str, &[u8])]| {
            Some(directory_server_counter("a", &Record::sample("", values))?.value)
        };
        assert_eq!(value(&[("lastusn", b"12")]), Some(12));
        assert_eq!(value(&[("lastusn;userroot", b"12")]), Some(12));
        assert_eq!(
            value(&[("lastusn;userroot", b"12"), ("lastusn;ipaca", b"90")]),
            None
        );
        assert_eq!(value(&[("lastusn", b"-1")]), None);
    }
}
