//! Gathers the entries of several searches on one connection, each entry once.

use foldhash::HashSet;

use super::changes::{Newest, Stamp};
use super::connection::Connection;
use super::schema::{Kind, Schema};
use super::search::Query;
use super::{dn, mapping};
use crate::source::{Failure, Fetched};

pub struct Reader<'a> {
    pub connection: Connection<'a>,
    pub schema: &'a Schema,
    pub fetched: Fetched,
    /// Set to learn when the entries were last edited.
    pub stamps: Option<(Stamp, Newest)>,
    seen: HashSet<mapping::Key>,
}

impl<'a> Reader<'a> {
    pub fn new(connection: Connection<'a>, schema: &'a Schema) -> Self {
        Self { connection, schema, fetched: Fetched::default(), stamps: None, seen: HashSet::default() }
    }

    /// Reads the entries of one kind that also meet `condition`, a filter or nothing.
    pub async fn read(&mut self, kind: Kind, condition: &str) -> Result<(), Failure> {
        let Self { connection, schema, fetched, stamps, seen } = self;
        let search = schema.search(kind);
        let filter =
            if condition.is_empty() { search.filter.clone() } else { format!("(&{}{condition})", search.filter) };
        let mut attributes = schema.attributes(kind);
        attributes.extend(stamps.as_ref().map(|(stamp, _)| stamp.attribute()));
        // The bases are read in order, so an entry under two of them has the rank of the first.
        for (rank, base) in (0..).zip(&search.bases) {
            let (normal_base, mut repeats) = (dn::normal(base.as_bytes()), 0);
            let query = Query { base, scope: search.scope, filter: &filter, attributes: &attributes };
            let add = |record| {
                if mapping::is_freeipa_copy(schema, kind, &normal_base, &record) {
                    return Ok(());
                }
                if let Some((stamp, newest)) = stamps {
                    newest.extend(record.value(stamp.attribute()).and_then(|value| stamp.read(value)));
                }
                let key = mapping::key(schema, kind, &record);
                if seen.insert(key) {
                    return mapping::add(schema, kind, &key, rank, &record, fetched);
                }
                repeats += 1;
                if repeats > 2 * seen.len() + 1000 {
                    return Err(Failure::rejected("the server sends the same entries without end; see its log"));
                }
                Ok(())
            };
            let referrals = connection.search(query, add).await?;
            // Every search from a domain's root meets the same ones.
            fetched.referrals = fetched.referrals.max(referrals);
        }
        Ok(())
    }

    /// Reads the entries of one kind that meet any of these filters.
    pub async fn read_any(&mut self, kind: Kind, filters: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        /// Keeps a request far below the 256 KiB that OpenLDAP takes from an anonymous client.
        const FILTERS_AT_ONCE: usize = 100;
        for some in Vec::from_iter(filters).chunks(FILTERS_AT_ONCE) {
            self.read(kind, &if let [only] = some { only.clone() } else { format!("(|{})", some.concat()) }).await?;
        }
        Ok(())
    }

    pub async fn finish(self) -> Fetched {
        self.connection.close().await;
        self.fetched
    }
}
