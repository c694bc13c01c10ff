//! Reconciliation: finds what a search by timestamps cannot, namely entries that are gone and
//! entries that have moved with their container.
//!
//! It asks only which entries exist: those that change notifications have named, or all of them,
//! which `status` calls a listing. It comes before the search for edits, so an entry that it misses
//! through a rename under way turns up in that search.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{Body, Entries, Packed, ServerId};
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::MAX_FETCH_BYTES;

use super::bases::{Bases, Found};
use super::mapping::{self, EntryKey};
use super::notifications::{Backlog, Need};
use super::reader::{FILTERS_AT_ONCE, Reader};
use super::schema::{Class, Schema};
use super::{errors, filter, timestamp};

/// With more entries than this to read one by one, a full sync is cheaper.
const MAX_TO_READ: usize = 10_000;
/// For this long after an edit on one server, another that lacks the entry may only be lagging.
const LONGEST_LAG: Duration = Duration::from_hours(1);

#[derive(Default)]
pub(crate) struct Reconciliation<'a> {
    /// The known entries that were looked for and not found.
    missing: Vec<Packed<'a>>,
    /// The entries that were found, and are new, in a new place, or named by a notification.
    to_read: Vec<Listed>,
}

struct Listed {
    class: Class,
    key: EntryKey,
    /// The filter that finds it, if one can be made.
    filter: Option<String>,
}

impl<'a> Reconciliation<'a> {
    /// Finds out which entries exist. With `is_blind`, no search for edits follows, so the
    /// notifications must bring the new entries too.
    pub(crate) async fn take(
        bases: &mut Bases<'_>,
        known: &'a Entries,
        backlog: &Backlog,
        is_blind: bool,
    ) -> Result<Self, Failure> {
        let mut reconciliation = Self::default();
        if backlog.need == Need::Nothing && backlog.entries.is_empty() {
            return Ok(reconciliation);
        }
        let schema = &bases.session.directory.schema;
        for &class in &schema.classes {
            let of_class = known
                .packed()
                .filter(|entry| entry.key().first() == Some(&(class as u8)));
            let mut sought = Vec::from_iter(of_class);
            // The empty condition lists every entry.
            let mut conditions = vec![String::new()];
            if backlog.need == Need::Nothing {
                let mut named = sought.clone();
                named.retain(|entry| notified_dn(backlog, entry.key()).is_some());
                if let Some(narrow) = conditions_for(schema, class, &named, backlog, is_blind) {
                    sought = named;
                    conditions = narrow;
                }
            }
            reconciliation
                .look(bases, class, &sought, &conditions, backlog)
                .await?;
        }
        Ok(reconciliation)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.to_read.is_empty()
    }

    /// Searches by each of `conditions`, which between them match every entry of `sought` that is
    /// still there.
    async fn look(
        &mut self,
        bases: &mut Bases<'_>,
        class: Class,
        sought: &[Packed<'a>],
        conditions: &[String],
        backlog: &Backlog,
    ) -> Result<(), Failure> {
        let schema = &bases.session.directory.schema;
        let attributes = schema.identifying_attributes(class);
        let origins: HashMap<_, _> = sought
            .iter()
            .map(|entry| (entry.key(), entry.origin()))
            .collect();
        let mut seen = HashSet::<EntryKey>::default();
        let mut see = |Found { record, base, .. }: Found| {
            let key = mapping::key(schema, class, &record);
            if mapping::is_stray(schema, class, base, &record) || !seen.insert(key) {
                return Ok(());
            }
            let is_as_known = origins.get(&key[..]) == Some(&&record.dn[..]);
            let is_notified = notified_dn(backlog, &key).is_some();
            if (is_notified || !is_as_known) && self.to_read.len() <= MAX_TO_READ {
                let filter = by_name(schema, class, record.value(&schema.search(class).name))
                    .or_else(|| filter::by_rdn(&record.dn));
                self.to_read.push(Listed { class, key, filter });
            }
            let size = seen.len() * size_of::<EntryKey>();
            errors::within_limit(size, MAX_FETCH_BYTES, "the directory")
        };
        for condition in conditions {
            let filter = filter::and(&schema.search(class).filter, condition);
            bases.search(class, &filter, &attributes, &mut see).await?;
        }
        let is_missing = |entry: &&Packed| !seen.contains(entry.key());
        self.missing.extend(sought.iter().filter(is_missing));
        Ok(())
    }

    /// Whether the result is better left to a full sync, which also weighs whether `database` lags.
    pub(crate) fn needs_full_sync(&self, database: &str) -> bool {
        let server = ServerId::of(database);
        let now = timestamp::now();
        let may_be_on_its_way = |entry: &Packed| {
            let age = Duration::from_micros(now.abs_diff(entry.version()));
            entry.server() != server && age < LONGEST_LAG
        };
        self.to_read.len() > MAX_TO_READ || self.missing.iter().any(may_be_on_its_way)
    }

    /// Reads the entries that the search for edits has not brought, and notes the missing ones as
    /// deleted.
    pub(crate) async fn conclude(self, reader: &mut Reader<'_>) -> Result<(), Failure> {
        let mut filters: BTreeMap<Class, BTreeSet<String>> = BTreeMap::new();
        for Listed { class, key, filter } in self.to_read {
            if !reader.results.has(&key) {
                filters.entry(class).or_default().extend(filter);
            }
        }
        for (class, filters) in filters {
            reader.read_any(class, filters).await?;
        }
        reader.results.note_deleted(self.missing);
        Ok(())
    }
}

/// The DN in the notification about the entry with this key, if there is one.
fn notified_dn<'a>(backlog: &'a Backlog, key: &[u8]) -> Option<&'a [u8]> {
    backlog.entries.get(key.get(1..)?).map(Vec::as_slice)
}

fn by_name(schema: &Schema, class: Class, name: Option<&[u8]>) -> Option<String> {
    let name = name.filter(|name| !name.is_empty())?;
    Some(filter::equals(&schema.search(class).name, name))
}

/// The conditions that find each of `sought` by its name or by the RDN in its notification. The
/// client need not be allowed to search for an RDN. `None` if an RDN fits no filter.
fn conditions_for(
    schema: &Schema,
    class: Class,
    sought: &[Packed],
    backlog: &Backlog,
    is_blind: bool,
) -> Option<Vec<String>> {
    let mut filters = BTreeSet::new();
    for entry in sought {
        let name = match entry.decode().body {
            Body::User(user) => Some(user.name),
            Body::Group(group) => Some(group.name),
            Body::Netgroup(netgroup) => Some(netgroup.name),
            Body::Automount(_) | Body::Unusable(_) => None,
        };
        filters.extend(by_name(schema, class, name));
        filters.insert(filter::by_rdn(entry.origin())?);
        filters.insert(filter::by_rdn(notified_dn(backlog, entry.key())?)?);
    }
    if is_blind {
        filters.extend(backlog.entries.values().filter_map(|dn| filter::by_rdn(dn)));
    }
    let filters = Vec::from_iter(filters);
    let batches = filters.chunks(FILTERS_AT_ONCE);
    Some(batches.map(filter::any_of).collect())
}
