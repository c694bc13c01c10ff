//! Reconciliation: finds what a search by timestamps cannot, namely entries that are gone and
//! entries that have moved with their container.
//!
//! It asks only which entries exist: a few that are named, or all of them, which `status` calls a
//! listing. It comes before the search for edits, so an entry that it misses through a rename under
//! way turns up in that search.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{Body, Entries, EntryKind, Packed, ServerId, Terms};

use super::bases::Found;
use super::mapping::{self, EntryKey};
use super::notifications::Backlog;
use super::reader::Reader;
use super::schema::{Class, Schema};
use super::session::Session;
use super::timestamp::{self, TimestampKind};
use super::{Result, filter};

/// With more entries than this to read one by one, a full sync is cheaper.
const MAX_TO_READ: usize = 10_000;
/// For this long after an edit on one server, another that lacks the entry may only be lagging.
const LONGEST_LAG: Duration = Duration::from_hours(1);

/// The entries that a reconciliation looks for.
pub(crate) enum Sought<'a> {
    All,
    /// Those in the backlog, and those whose keys are in `used`. With `is_blind`, no search for
    /// edits follows, so the notifications must bring the new entries too. With `lists_rules`, all
    /// HBAC and sudo rules are sought as well.
    Named {
        used: HashSet<&'a [u8]>,
        is_blind: bool,
        lists_rules: bool,
    },
}

impl Sought<'_> {
    /// The known entries of a class to look for, and conditions that between them match all of
    /// those that are still there. The empty condition lists every entry.
    fn plan<'a>(
        &self,
        schema: &Schema,
        class: Class,
        known: &'a Entries,
        backlog: &Backlog,
    ) -> (Vec<Packed<'a>>, Vec<String>) {
        let is_of_class = |key: &[u8]| key.first() == Some(&(class as u8));
        if let Self::Named {
            used,
            is_blind,
            lists_rules,
        } = self
        {
            if *lists_rules && class.holds_rules() {
                let kinds = [EntryKind::Hbac, EntryKind::Sudo];
                let mut rules = Vec::from_iter(kinds.into_iter().flat_map(|it| known.of_kind(it)));
                rules.retain(|entry| is_of_class(entry.key()));
                return (rules, vec![String::new()]);
            }
            let notified = backlog.entries.keys();
            let notified =
                Vec::from_iter(notified.map(|&identity| mapping::key_of(class, identity)));
            let mut keys = HashSet::from_iter(notified.iter().map(|key| &key[..]));
            keys.extend(used.iter().copied().filter(|key| is_of_class(key)));
            let mut named = known.matching(&Terms::of(keys.iter().copied()));
            named.retain(|entry| keys.contains(entry.key()));
            if let Some(conditions) = conditions_for(schema, class, &named, backlog, *is_blind) {
                return (named, conditions);
            }
        }
        let all = known.packed().filter(|entry| is_of_class(entry.key()));
        (all.collect(), vec![String::new()])
    }
}

#[derive(Default)]
pub(crate) struct Reconciliation<'a> {
    /// The known entries that were looked for and not found.
    missing: Vec<Packed<'a>>,
    /// The entries that were found, and are new, in a new place, or named by a notification. Each
    /// has the filter that finds it, if one can be made.
    to_read: Vec<(Class, EntryKey, Option<String>)>,
}

impl<'a> Reconciliation<'a> {
    /// Finds out which entries exist. Unless every search is complete, it fails.
    pub(crate) async fn take(
        session: &mut Session<'a>,
        backlog: &Backlog,
        which: &Sought<'_>,
    ) -> Result<Self> {
        let (mut missing, mut to_read) = (Vec::new(), Vec::new());
        if matches!(which, Sought::Named { used, lists_rules: false, .. } if used.is_empty())
            && backlog.entries.is_empty()
        {
            return Ok(Self::default());
        }
        let schema = &session.directory.schema;
        let large_groups = session.large_groups();
        for &class in &schema.classes {
            let (sought, conditions) = which.plan(schema, class, session.known, backlog);
            let mut attributes = schema.identifying_attributes(class);
            if class == Class::Group && !large_groups.is_empty() {
                attributes.push(TimestampKind::EntryCsn.attribute());
            }
            let origin = |entry: &Packed<'a>| (entry.key(), entry.origin());
            let origins = HashMap::from_iter(sought.iter().map(origin));
            let mut see = |key: EntryKey, Found { record, .. }: Found| {
                let is_as_known = origins.get(&key[..]) == Some(&&record.dn[..]);
                let may_be_edited =
                    notified_dn(backlog, &key).is_some() && !large_groups.has(&key, &record);
                if (may_be_edited || !is_as_known) && to_read.len() <= MAX_TO_READ {
                    let filter = by_name(schema, class, record.value(&schema.search(class).name));
                    to_read.push((class, key, filter.or_else(|| filter::by_rdn(&record.dn))));
                }
                Ok(())
            };
            let mut seen = HashSet::default();
            for condition in conditions {
                session
                    .search_class(class, &condition, &attributes, &mut seen, &mut see)
                    .await?;
            }
            missing.extend(sought.iter().filter(|entry| !seen.contains(entry.key())));
        }
        Ok(Self { missing, to_read })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.missing.is_empty() && self.to_read.is_empty()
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
    pub(crate) async fn conclude(self, reader: &mut Reader<'_>) -> Result<()> {
        let mut filters: BTreeMap<Class, BTreeSet<String>> = BTreeMap::new();
        for (class, key, filter) in self.to_read {
            if !reader.results.keys.contains(&key) {
                filters.entry(class).or_default().extend(filter);
            }
        }
        for (class, filters) in filters {
            reader.read_at_least(class, Vec::from_iter(filters)).await?;
        }
        reader.note_deleted(self.missing);
        let notifications = reader.session.remote.notifications.lock();
        let fetched = &mut reader.results.fetched;
        let are_all_named = fetched.deleted.iter().all(|key| notifications.names(key));
        fetched.tells_of_deletions = are_all_named && !fetched.deleted.is_empty();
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
        let name = match entry.kind() {
            // This spares the decoding of a group's members.
            EntryKind::User | EntryKind::Group => Some(entry.names().0),
            _ => match entry.decode().body {
                Body::Netgroup(netgroup) => Some(netgroup.name),
                _ => None,
            },
        };
        filters.extend(by_name(schema, class, name));
        filters.insert(filter::by_rdn(entry.origin())?);
        if let Some(dn @ [_, ..]) = notified_dn(backlog, entry.key()) {
            filters.insert(filter::by_rdn(dn)?);
        }
    }
    if is_blind {
        filters.extend(backlog.entries.values().filter_map(|dn| filter::by_rdn(dn)));
    }
    Some(filter::batches(&Vec::from_iter(filters)))
}
