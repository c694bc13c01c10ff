//! Finds what a search by stamps cannot: entries that are gone, and entries that have moved with their container.
//!
//! A survey asks only which entries exist: those that the watcher has heard of, or all of them, which is a *listing*.
//! It comes before the search for edits. So an entry that it misses through a rename under way turns up in that search.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{Body, Entries, Packed, ServerId};
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::MAX_FETCH_BYTES;

use super::bases::{Bases, Found};
use super::mapping::{self, EntryKey};
use super::notices::{Leads, Need};
use super::reader::{FILTERS_AT_ONCE, Reader};
use super::schema::{Class, Schema};
use super::{errors, filter, stamp};

/// With more entries than this to read one by one, a full fetch is cheaper.
const MAX_TO_READ: usize = 10_000;
/// For this long after an edit on one server, another that lacks the entry may only be lagging.
const LONGEST_LAG: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Survey<'a> {
    /// The known entries that were looked for and not found.
    missing: Vec<Packed<'a>>,
    /// The entries that were found, and are new, in a new place, or named by a notice.
    to_read: Vec<Sighting>,
}

struct Sighting {
    class: Class,
    key: EntryKey,
    /// The filter that finds it, if one can be made.
    filter: Option<String>,
}

impl<'a> Survey<'a> {
    /// With `is_blind`, no search for edits follows, so the notices must bring the new entries too.
    pub async fn take(
        bases: &mut Bases<'_>,
        known: &'a Entries,
        leads: &Leads,
        is_blind: bool,
    ) -> Result<Self, Failure> {
        let mut survey = Self::default();
        if leads.need == Need::Nothing && leads.entries.is_empty() {
            return Ok(survey);
        }
        let schema = &bases.session.directory.schema;
        for &class in &schema.classes {
            let of_class = known
                .packed()
                .filter(|entry| entry.key().first() == Some(&(class as u8)));
            if leads.need == Need::Nothing {
                let sought = Vec::from_iter(
                    of_class
                        .clone()
                        .filter(|entry| dn_heard(leads, entry.key()).is_some()),
                );
                if let Some(conditions) = conditions(schema, class, &sought, leads, is_blind) {
                    survey
                        .look(bases, class, &sought, &conditions, leads)
                        .await?;
                    continue;
                }
            }
            let sought = Vec::from_iter(of_class);
            survey
                .look(bases, class, &sought, &[String::new()], leads)
                .await?;
        }
        Ok(survey)
    }

    pub fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.to_read.is_empty()
    }

    /// Searches by each of `conditions`, which between them match every entry of `sought` that is still there.
    async fn look(
        &mut self,
        bases: &mut Bases<'_>,
        class: Class,
        sought: &[Packed<'a>],
        conditions: &[String],
        leads: &Leads,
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
            let is_heard_of = dn_heard(leads, &key).is_some();
            if (is_heard_of || !is_as_known) && self.to_read.len() <= MAX_TO_READ {
                let filter = by_name(schema, class, record.value(&schema.search(class).name))
                    .or_else(|| filter::by_rdn(&record.dn));
                self.to_read.push(Sighting { class, key, filter });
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

    /// Whether the result is better left to a full fetch, which also weighs whether `database` lags.
    pub fn calls_for_fetch(&self, database: &str) -> bool {
        let server = ServerId::of(database);
        let now = stamp::now();
        let may_be_on_its_way = |entry: &Packed| {
            let age = Duration::from_micros(now.abs_diff(entry.version()));
            entry.server() != server && age < LONGEST_LAG
        };
        self.to_read.len() > MAX_TO_READ || self.missing.iter().any(may_be_on_its_way)
    }

    /// Reads the entries that the search for edits has not brought, and notes the missing ones as deleted.
    pub async fn conclude(self, reader: &mut Reader<'_>) -> Result<(), Failure> {
        let mut filters: BTreeMap<Class, BTreeSet<String>> = BTreeMap::new();
        for Sighting { class, key, filter } in self.to_read {
            if !reader.harvest.has(&key) {
                filters.entry(class).or_default().extend(filter);
            }
        }
        for (class, filters) in filters {
            reader.read_any(class, filters).await?;
        }
        for entry in self.missing {
            if !reader.harvest.has(entry.key()) {
                reader.harvest.fetched.deleted.push(entry.key().to_vec());
            }
        }
        Ok(())
    }
}

/// The DN in the notice about the entry with this key, if there is one.
fn dn_heard<'a>(leads: &'a Leads, key: &[u8]) -> Option<&'a [u8]> {
    leads.entries.get(key.get(1..)?).map(Vec::as_slice)
}

fn by_name(schema: &Schema, class: Class, name: Option<&[u8]>) -> Option<String> {
    let name = name.filter(|name| !name.is_empty())?;
    Some(filter::equals(&schema.search(class).name, name))
}

/// The conditions that find each of `sought` by its name or by the RDN in its notice. The client need not be allowed to
/// search for an RDN. `None` if an RDN fits no filter.
fn conditions(
    schema: &Schema,
    class: Class,
    sought: &[Packed],
    leads: &Leads,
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
        filters.insert(filter::by_rdn(dn_heard(leads, entry.key())?)?);
    }
    if is_blind {
        filters.extend(leads.entries.values().filter_map(|dn| filter::by_rdn(dn)));
    }
    let filters = Vec::from_iter(filters);
    Some(
        filters
            .chunks(FILTERS_AT_ONCE)
            .map(filter::any_of)
            .collect(),
    )
}
