//! Gathers the entries of several searches on one connection, each entry once.

use std::collections::BTreeSet;

use foldhash::HashSet;
use nsswarm_core::entries::{Entries, Packed};
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::{Fetched, MAX_FETCH_BYTES};
use nsswarm_core::sid::{Domain, Sid};

use super::access::Admitted;
use super::bases::{Bases, Found};
use super::login::{self, Lockout};
use super::mapping::{self, EntryKey, Extras};
use super::policy::Policies;
use super::remote::{Directory, Remote};
use super::schema::{Class, MEMBER_URL, Schema};
use super::session::Session;
use super::timestamp::{self, Newest, TimestampKind};
use super::{errors, filter};
use crate::net::ldap::Record;

/// Keeps a request far below the 256 KiB that OpenLDAP takes from an anonymous client.
pub(crate) const FILTERS_AT_ONCE: usize = 100;

pub(crate) struct Reader<'a> {
    pub bases: Bases<'a>,
    pub remote: &'a Remote,
    pub schema: &'a Schema,
    pub results: Results,
    pub admitted: Admitted,
    policies: Policies,
}

/// What the searches have brought so far.
pub(crate) struct Results {
    pub fetched: Fetched,
    /// Where the entries say when they were last edited.
    pub timestamp: TimestampKind,
    pub newest: Newest,
    pub has_dynamic_groups: bool,
    /// The classes of which an entry came, and those of which one showed its timestamp.
    classes: BTreeSet<Class>,
    timestamped_classes: BTreeSet<Class>,
    domains: BTreeSet<Domain>,
    keys: HashSet<EntryKey>,
    /// Users who were locked out, and wait until their policy is read.
    locked: Vec<(Record, Extras)>,
    locked_size: usize,
}

impl<'a> Reader<'a> {
    pub(crate) async fn open(
        directory: &'a Directory,
        remote: &'a Remote,
        known: &'a Entries,
    ) -> Result<Self, Failure> {
        let session = Session::open(directory, remote).await?;
        Ok(Self {
            bases: Bases::new(session, known).await?,
            remote,
            schema: &directory.schema,
            results: Results::new(TimestampKind::usual(&directory.schema)),
            admitted: Admitted::default(),
            policies: Policies::default(),
        })
    }

    /// Reads the entries of one class that also meet `condition`, a filter or nothing.
    pub(crate) async fn read(&mut self, class: Class, condition: &str) -> Result<(), Failure> {
        if class == Class::User {
            self.admitted.ask(&mut self.bases, condition).await?;
        }
        let filter = filter::and(&self.schema.search(class).filter, condition);
        let mut attributes = self.schema.attributes(class);
        attributes.push(self.results.timestamp.attribute());
        let mut take = |found: Found| self.results.take(self.schema, class, found, &self.admitted);
        self.bases
            .search(class, &filter, &attributes, &mut take)
            .await?;

        for (record, mut extras) in std::mem::take(&mut self.results.locked) {
            let Bases { session, base, .. } = &mut self.bases;
            extras.lockout = self.policies.lockout_of(&record, session, base).await?;
            let fetched = &mut self.results.fetched;
            mapping::add(self.schema, class, &record, &extras, fetched)?;
        }
        Ok(())
    }

    /// Reads the entries of one class that meet any of these filters.
    pub(crate) async fn read_any(
        &mut self,
        class: Class,
        filters: impl IntoIterator<Item = String>,
    ) -> Result<(), Failure> {
        for some in Vec::from_iter(filters).chunks(FILTERS_AT_ONCE) {
            self.read(class, &filter::any_of(some)).await?;
        }
        Ok(())
    }

    /// Closes the connection, and returns all that was read.
    pub(crate) async fn finish(self) -> Fetched {
        let session = self.bases.session;
        session.connection.close().await;
        let mut domains = session.directory.domains.lock();
        domains.seen.extend(self.results.domains);
        Fetched {
            referrals: self.bases.unfollowed.len() as u64,
            warnings: Vec::from_iter(session.warnings),
            ..self.results.fetched
        }
    }
}

impl Results {
    fn new(timestamp: TimestampKind) -> Self {
        Self {
            fetched: Fetched::default(),
            timestamp,
            newest: Newest::new(timestamp::now()),
            has_dynamic_groups: false,
            classes: BTreeSet::new(),
            timestamped_classes: BTreeSet::new(),
            domains: BTreeSet::new(),
            keys: HashSet::default(),
            locked: Vec::new(),
            locked_size: 0,
        }
    }

    pub(crate) fn has(&self, key: &[u8]) -> bool {
        EntryKey::try_from(key).is_ok_and(|key| self.keys.contains(&key))
    }

    /// Notes as deleted each of these known entries that no search has brought.
    pub(crate) fn note_deleted(&mut self, missing: Vec<Packed>) {
        for entry in missing {
            if !self.has(entry.key()) {
                self.fetched.deleted.push(entry.key().to_vec());
            }
        }
    }

    pub(crate) fn has_any(&self, class: Class) -> bool {
        self.classes.contains(&class)
    }

    /// The tables under `[source]` whose entries all came without a timestamp.
    pub(crate) fn tables_without_timestamps(&self) -> Vec<&'static str> {
        let classes = self.classes.difference(&self.timestamped_classes);
        classes.map(|class| class.table()).collect()
    }

    /// Whether timestamps can be of any use on this server.
    pub(crate) fn may_have_timestamps(&self) -> bool {
        self.classes.is_empty() || !self.timestamped_classes.is_empty()
    }

    /// The bases are read in order, so an entry under two of them has the rank of the first.
    fn take(
        &mut self,
        schema: &Schema,
        class: Class,
        found: Found,
        admitted: &Admitted,
    ) -> Result<(), Failure> {
        let record = found.record;
        if mapping::is_stray(schema, class, found.base, &record) {
            return Ok(());
        }
        let key = mapping::key(schema, class, &record);
        if !self.keys.insert(key) {
            return Ok(());
        }

        let edited = record
            .value(self.timestamp.attribute())
            .and_then(|value| self.timestamp.read(value));
        self.classes.insert(class);
        if let Some(edited) = edited {
            self.timestamped_classes.insert(class);
            // Another server's timestamps say nothing of how far this one has come.
            if !found.is_referred {
                self.newest.note(edited);
            }
        }
        self.has_dynamic_groups |= record.value(MEMBER_URL).is_some();
        if let Some(sid) = record.value("objectSid").and_then(Sid::from_bytes) {
            self.domains.insert(sid.domain);
        }

        let extras = Extras {
            key,
            rank: found.rank,
            version: self.newest.version(edited),
            filtered_out: !admitted.has(schema, &key),
            lockout: Lockout::UntilCleared,
        };
        if class == Class::User && login::locked_at(&record).is_some() {
            self.locked_size += record.size();
            self.locked.push((record, extras));
            return errors::within_limit(self.locked_size, MAX_FETCH_BYTES, "the directory");
        }
        mapping::add(schema, class, &record, &extras, &mut self.fetched)
    }
}
