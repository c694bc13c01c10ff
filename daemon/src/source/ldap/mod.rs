//! LDAP directories: RFC 2307, rfc2307bis and Active Directory.
//!
//! Each question has a connection of its own, so that an idle node holds none.

mod changes;
mod connection;
mod credentials;
pub mod dn;
mod errors;
mod lookup;
mod mapping;
mod meter;
mod position;
mod reader;
mod record;
mod schema;
mod search;
pub mod sid;

use std::sync::{Arc, Once};

use anyhow::Context;
use url::Url;

use self::changes::{Marker, Newest, Pass, Stamp};
use self::connection::Endpoint;
use self::credentials::Credentials;
use self::lookup::Holders;
use self::reader::Reader;
use self::schema::{KINDS, Schema};
use super::{Failure, Held, Key, Server, Update};
use crate::config;

/// One for each URL. It reads the password, certificate and key files, and connects to nothing.
pub fn servers(config: &config::Ldap, shadow: bool) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let urls = config.servers.iter().map(|text| Url::parse(text).context("source.servers holds an invalid URL"));
    let urls: Vec<_> = urls.collect::<Result<_, _>>()?;
    let encrypted = config.start_tls || urls.iter().any(|url| url.scheme() == "ldaps");
    let credentials = Arc::new(Credentials::load(config, encrypted)?);
    let schema = Arc::new(Schema::new(config, shadow));
    let server = |url| {
        let endpoint = Endpoint::new(url, config.start_tls, credentials.clone())?;
        Ok(Arc::new(LdapServer { endpoint, schema: schema.clone(), unstamped: Once::new() }) as _)
    };
    urls.into_iter().map(server).collect()
}

struct LdapServer {
    endpoint: Endpoint,
    schema: Arc<Schema>,
    /// The warning that edits cannot be seen.
    unstamped: Once,
}

impl LdapServer {
    async fn reader(&self) -> Result<Reader<'_>, Failure> {
        Ok(Reader::new(self.endpoint.open().await?, &self.schema))
    }
}

/// Reads the entries of every kind that meet `condition`. The flag says whether any had a stamp.
async fn pass(reader: &mut Reader<'_>, stamp: Stamp, condition: &str) -> Result<(Pass, bool), Failure> {
    let began = changes::now();
    reader.stamps = Some((stamp, Newest::new(began)));
    for kind in KINDS {
        reader.read(kind, condition).await?;
    }
    let newest = reader.stamps.take().map(|(_, newest)| newest);
    let pass = Pass { began, ended: changes::now(), newest: newest.as_ref().and_then(Newest::get) };
    Ok((pass, newest.is_some_and(|newest| !newest.saw_none())))
}

#[async_trait::async_trait]
impl Server for LdapServer {
    fn label(&self) -> &str {
        &self.endpoint.label
    }

    async fn fetch(&self, held: &Held, _force: bool) -> Result<Update, Failure> {
        let mut reader = self.reader().await?;
        let at = position::ask(&mut reader.connection, &self.schema).await?;
        let (pass, stamped) = pass(&mut reader, at.stamp, "").await?;
        let mut fetched = reader.finish().await;
        let stamped = stamped || fetched.entries.is_empty();
        if !stamped && at.counter.is_none() {
            let (server, attribute) = (self.label(), at.stamp.attribute());
            self.unstamped.call_once(|| {
                tracing::warn!(
                    "{server}: no entry shows its {attribute}, so edits wait for a full fetch; grant read access"
                );
            });
        }
        fetched.marker = Some(Marker::after_fetch(Marker::parse(&held.marker).as_ref(), at, pass, stamped).text());
        Ok(Update::All(fetched))
    }

    async fn check(&self, held: &Held) -> Result<Update, Failure> {
        let Some(marker) = Marker::parse(&held.marker) else { return self.fetch(held, false).await };
        let mut reader = self.reader().await?;
        let at = position::recall(&mut reader.connection, &self.schema, &marker).await?;
        let Some(condition) = marker.condition(&at) else {
            reader.finish().await;
            return Ok(Update::None);
        };
        let (pass, _) = pass(&mut reader, at.stamp, &condition).await?;
        if self.schema.has_links() {
            lookup::follow(&mut reader, &held.entries, Holders::Leave).await?;
        }
        let mut fetched = reader.finish().await;
        fetched.marker = Some(marker.after_check(at, pass)).filter(|next| *next != marker).map(|next| next.text());
        Ok(if fetched.entries.is_empty() && fetched.marker.is_none() { Update::None } else { Update::Some(fetched) })
    }

    async fn find(&self, key: &Key, held: &Held) -> Result<Update, Failure> {
        let (kind, filters) = lookup::filters(&self.schema, key, &held.entries);
        if filters.is_empty() {
            return Ok(Update::None);
        }
        let mut reader = self.reader().await?;
        reader.read_any(kind, filters).await?;
        lookup::follow(&mut reader, &held.entries, Holders::Read).await?;
        let fetched = reader.finish().await;
        Ok(if fetched.entries.is_empty() { Update::None } else { Update::Some(fetched) })
    }
}
