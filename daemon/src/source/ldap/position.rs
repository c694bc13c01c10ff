//! Asks a server how it tracks edits, and how far it has come.

use super::changes::{Counter, Marker, Position, Stamp};
use super::connection::Connection;
use super::dn;
use super::record::Record;
use super::schema::{Kind, Schema};
use crate::source::Failure;
use crate::text::printable;

const ROOT: [&str; 6] =
    ["namingContexts", "highestCommittedUSN", "dsServiceName", "lastusn", "netscapemdsuffix", "dataversion"];

/// As [`ask`], but with no question at all to a server that `marker` describes well enough.
pub async fn recall(connection: &mut Connection<'_>, schema: &Schema, marker: &Marker) -> Result<Position, Failure> {
    if marker.server == connection.endpoint.label && marker.counter.is_none() {
        return Ok(Position { server: marker.server.clone(), stamp: marker.stamp, counter: None, reached: None });
    }
    ask(connection, schema).await
}

pub async fn ask(connection: &mut Connection<'_>, schema: &Schema) -> Result<Position, Failure> {
    let server = connection.endpoint.label.clone();
    let root = connection.read("", &ROOT).await?;
    if schema.is_ad() {
        let counter = match &root {
            Some(root) => controller_counter(connection, root).await?,
            None => None,
        };
        return Ok(Position { server, stamp: Stamp::WhenChanged, counter, reached: None });
    }
    let base = &schema.search(Kind::User).bases[0];
    let normal_base = dn::normal(base.as_bytes());
    let contexts = root.iter().flat_map(|root| root.values("namingContexts"));
    let suffix =
        contexts.filter(|suffix| dn::is_under(&normal_base, &dn::normal(suffix))).max_by_key(|suffix| suffix.len());
    let top = connection.read(base, &["entryCSN", "contextCSN", "entryUSN"]).await?;
    let has = |attribute| top.as_ref().is_some_and(|top| top.value(attribute).is_some());
    let counter = root.as_ref().filter(|_| has("entryUSN")).and_then(|root| directory_server_counter(&server, root));
    if !has("entryCSN") {
        return Ok(Position { server, stamp: Stamp::ModifyTimestamp, counter, reached: None });
    }
    let suffix = match suffix.and_then(|suffix| str::from_utf8(suffix).ok()) {
        Some(suffix) if dn::normal(suffix.as_bytes()) != normal_base => {
            connection.read(suffix, &["contextCSN"]).await?
        }
        _ => top,
    };
    // Without syncprov this is stale or absent, so it never shows that nothing has changed.
    let reached =
        suffix.iter().flat_map(|top| top.values("contextCSN")).filter_map(|csn| Stamp::EntryCsn.read(csn)).max();
    Ok(Position { server, stamp: Stamp::EntryCsn, counter, reached })
}

async fn controller_counter(connection: &mut Connection<'_>, root: &Record) -> Result<Option<Counter>, Failure> {
    let Some((value, name)) = root.number("highestCommittedUSN").zip(root.value("dsServiceName")) else {
        return Ok(None);
    };
    // A controller that is restored from a backup keeps its name and takes a new invocationId.
    let settings = connection.read(&String::from_utf8_lossy(name), &["invocationId"]).await?;
    let invocation = settings.as_ref().and_then(|settings| settings.value("invocationId")).unwrap_or_default();
    Ok(Some(Counter { owner: format!("{} {}", printable(name), invocation.escape_ascii()), value }))
}

/// A server that counts for each database apart shows several values, and none of them holds for every base.
fn directory_server_counter(server: &str, root: &Record) -> Option<Counter> {
    let [value] = root.values_with_options("lastusn").collect::<Vec<_>>()[..] else { return None };
    let [host, database] =
        ["netscapemdsuffix", "dataversion"].map(|name| printable(root.value(name).unwrap_or_default()));
    Some(Counter { owner: format!("{server} {host} {database}"), value: str::from_utf8(value).ok()?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entry_usn_is_used_only_where_one_counter_covers_everything() {
        let value = |values: &[(&str, &[u8])]| Some(directory_server_counter("a", &Record::sample("", values))?.value);
        assert_eq!(value(&[("lastusn", b"12")]), Some(12));
        assert_eq!(value(&[("lastusn;userroot", b"12")]), Some(12));
        assert_eq!(value(&[("lastusn;userroot", b"12"), ("lastusn;ipaca", b"90")]), None);
        assert_eq!(value(&[("lastusn", b"-1")]), None);
    }
}
