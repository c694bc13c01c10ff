//! Asks a server who it is, how it tracks edits, and how far it has come.

use std::collections::BTreeMap;

use nsswarm_core::SyncPosition;
use nsswarm_core::text::printable;
use serde::{Deserialize, Serialize};

use super::schema::Class;
use super::session::Session;
use super::sync_cookie::SyncCookie;
use super::timestamp::{self, SECOND, Time, TimestampKind};
use super::{Result, dn};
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
/// The timestamp of a provider that was retired lingers on some servers and not on others. So one
/// that is this much older than a server's newest does not show that server to be behind.
const RETIRED_AFTER: Time = 30 * 24 * 3600 * SECOND;

/// What a server says of itself before a search.
#[derive(Clone, Debug, Default)]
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
    fn plain(connection: &Connection, timestamp: TimestampKind) -> Self {
        Self {
            server: connection.server().to_owned(),
            database: connection.server().to_owned(),
            timestamp,
            ..Self::default()
        }
    }
}

pub(crate) async fn ask(session: &mut Session<'_>) -> Result<Position> {
    let schema = &session.directory.schema;
    let user_bases = session.bases(Class::User);
    let connection = &mut session.connection;
    let mut at = Position::plain(connection, TimestampKind::usual(schema));
    let root = connection.read("", &ROOT).await?;
    if schema.is_ad() {
        if let Some(root) = &root {
            describe_controller(connection, root, &mut at).await?;
        }
        return Ok(at);
    }

    // The first base that the server shows has the attributes by which it tracks edits.
    for base in &user_bases {
        let Some(top) = connection.read(base, &["entryCSN", "entryUSN"]).await? else {
            continue;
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
            at.providers = Some(Providers::read(connection, suffix.unwrap_or(base)).await?);
        }
        break;
    }
    Ok(at)
}

/// As [`ask`], with fewer requests to a server that `sync_cookie` describes.
pub(crate) async fn recall(
    session: &mut Session<'_>,
    sync_cookie: &SyncCookie,
) -> Result<Position> {
    let connection = &mut session.connection;
    let mut at = Position::plain(connection, sync_cookie.timestamp);
    if sync_cookie.database != at.database || sync_cookie.counter.is_some() {
        return ask(session).await;
    }
    if let Some(providers) = &sync_cookie.providers
        && at.timestamp == TimestampKind::EntryCsn
    {
        at.providers = Some(Providers::read(connection, &providers.suffix).await?);
    }
    Ok(at)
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
) -> Result<()> {
    at.is_synchronizing = root.value("isSynchronized") == Some(b"FALSE");
    let Some(name) = root.value("dsServiceName") else {
        return Ok(());
    };
    at.database = printable(name);
    let Some(value) = root.number("highestCommittedUSN") else {
        return Ok(());
    };
    // A controller that is restored from a backup keeps its name and takes a new invocationId.
    let dn = String::from_utf8_lossy(name);
    let settings = connection.read(&dn, &["invocationId"]).await?;
    let id = settings.as_ref().and_then(|own| own.value("invocationId"));
    let owner = format!("{} {}", at.database, id.unwrap_or_default().escape_ascii());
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

/// OpenLDAP's `contextCSN`: for each server that takes writes, the last of its edits that a server
/// has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Providers {
    /// The entry that holds the timestamps.
    pub suffix: String,
    /// That entry's UUID. Servers that replicate each other share it, and only their timestamps can
    /// be compared.
    pub uuid: String,
    /// By server id. Without syncprov they are stale or absent, so they never show that nothing has
    /// changed.
    #[serde(rename = "stamps")]
    pub timestamps: BTreeMap<u16, Time>,
}

impl Providers {
    pub(crate) async fn read(connection: &mut Connection, suffix: &str) -> Result<Self> {
        let record = connection
            .read(suffix, &["contextCSN", "entryUUID"])
            .await?;
        let uuid = record.as_ref().and_then(|record| record.value("entryUUID"));
        let csns = record.iter().flat_map(|record| record.values("contextCSN"));
        Ok(Self {
            suffix: suffix.to_owned(),
            uuid: printable(uuid.unwrap_or_default()),
            timestamps: csns.filter_map(provider_and_time).collect(),
        })
    }

    pub(crate) fn newest(&self) -> Option<Time> {
        self.timestamps.values().copied().max()
    }

    /// The timestamps as the cookie of a sync search lists them.
    pub(crate) fn csns(&self) -> String {
        let mut csns = Vec::new();
        for (provider, &time) in &self.timestamps {
            let time = timestamp::written(time);
            csns.push(format!("{time}#000000#{provider:03x}#000000"));
        }
        csns.join(";")
    }

    /// The timestamps under keys that only servers which replicate each other share.
    pub(crate) fn sync_position(&self) -> SyncPosition {
        let suffix = blake3::hash(self.uuid.as_bytes()).to_hex();
        let timestamps = self.timestamps.iter();
        timestamps
            .map(|(provider, &timestamp)| (format!("{suffix:.8}.{provider}"), timestamp))
            .collect()
    }

    /// A provider whose last edit here is not in `other`, with the time of that edit.
    pub(crate) fn missing_from(&self, other: &Self) -> Option<(u16, Time)> {
        if self.uuid != other.uuid {
            return None;
        }
        let retired_before = other.newest()?.saturating_sub(RETIRED_AFTER);
        for (&provider, &timestamp) in &self.timestamps {
            if timestamp >= retired_before && other.timestamps.get(&provider) < Some(&timestamp) {
                return Some((provider, timestamp));
            }
        }
        None
    }

    /// The earliest timestamp that an edit can have which has arrived since `then`. `None` if no
    /// provider has moved.
    pub(crate) fn earliest_edit_after(&self, then: Option<&Self>) -> Option<Time> {
        let then = then.filter(|then| then.uuid == self.uuid);
        let mut starts = Vec::new();
        for (provider, timestamp) in &self.timestamps {
            match then.and_then(|then| then.timestamps.get(provider)) {
                Some(earlier) if earlier >= timestamp => {}
                Some(earlier) => starts.push(earlier + 1),
                None => starts.push(0),
            }
        }
        starts.into_iter().min()
    }
}

/// Reads a CSN, which is `TIME#COUNT#SERVER#STEP`.
fn provider_and_time(csn: &[u8]) -> Option<(u16, Time)> {
    let server_id = str::from_utf8(csn).ok()?.split('#').nth(2)?;
    let provider = u16::from_str_radix(server_id, 16).ok()?;
    Some((provider, TimestampKind::EntryCsn.read(csn)?))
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
        let several = value(&[("lastusn;userroot", b"12"), ("lastusn;ipaca", b"90")]);
        assert_eq!(several, None);
        assert_eq!(value(&[("lastusn", b"-1")]), None);
    }
}
