//! Gathers the entries of several searches on one connection, each entry once.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use nsswarm_core::Fetched;
use nsswarm_core::entries::{Entries, Packed};
use nsswarm_core::sid::{Domain, Sid};

use super::access::{Admitted, Versions};
use super::bases::Found;
use super::errors::FILTER_REFUSALS;
use super::hidden::{self, Hidden};
use super::login::{self, Lockout, Policies};
use super::map_names::{self, MapNames};
use super::mapping::{self, EntryKey, Extras};
use super::schema::{Class, MEMBER_URL, Schema};
use super::session::Session;
use super::timestamp::{self, Newest, TimestampKind};
use super::{LdapServer, Result, errors, filter};
use crate::net::ldap::{LdapResult, code};

pub(crate) struct Reader<'a> {
    pub session: Session<'a>,
    pub schema: &'a Schema,
    /// Where the entries say when they were last edited.
    pub timestamp: TimestampKind,
    pub newest: Newest,
    pub results: Results,
    pub admitted: Admitted,
    policies: Policies,
    map_names: MapNames,
    /// The classes that `read_at_least` has had to read whole.
    read_whole: BTreeSet<Class>,
}

/// What the searches have brought so far.
#[derive(Default)]
pub(crate) struct Results {
    pub fetched: Fetched,
    pub keys: HashSet<EntryKey>,
    pub has_dynamic_groups: bool,
    /// The classes of which an entry came, each with whether one showed its timestamp.
    pub classes: BTreeMap<Class, bool>,
    /// It is counted only on Active Directory.
    pub hidden: Hidden,
    domains: BTreeSet<Domain>,
    /// The bytes in the records that have waited for another entry to be read.
    waiting_size: usize,
}

impl<'a> Reader<'a> {
    pub(crate) async fn open(server: &'a LdapServer, known: &'a Entries) -> Result<Self> {
        let schema = &server.directory.schema;
        let mut session = Session::open(&server.directory, server.remote(), known).await?;
        session.base = server.base(&mut session.connection).await?;
        Ok(Self {
            session,
            schema,
            timestamp: TimestampKind::usual(schema),
            newest: Newest::new(timestamp::now()),
            results: Results::default(),
            admitted: Admitted::default(),
            policies: Policies::default(),
            map_names: MapNames::default(),
            read_whole: BTreeSet::new(),
        })
    }

    /// Reads the entries of one class that also meet `condition`, a filter or nothing. The bases
    /// are read in order, so an entry under two of them has the rank of the first.
    pub(crate) async fn read(&mut self, class: Class, condition: &str) -> Result<()> {
        let (session, results) = (&mut self.session, &mut self.results);
        if class == Class::User {
            self.admitted
                .ask(session, self.timestamp, condition)
                .await?;
        }
        let mut attributes = vec![self.timestamp.attribute()];
        attributes.extend(self.schema.attributes(class));
        if self.schema.is_ad() {
            attributes.push(hidden::USN);
        }
        // Users who were locked out wait for their policy, and automount lines for their map's name.
        let mut waiting = Vec::new();
        let mut refused = Versions::default();
        let remote = session.remote;
        let last_notification = remote.notifications.lock().last_number();
        let take = |key: EntryKey, found: Found| {
            let record = found.record;
            let edited = self.timestamp.of(&record);
            *results.classes.entry(class).or_default() |= edited.is_some();
            // Another server's timestamps say nothing of how far this one has come.
            if let Some(edited) = edited
                && !found.is_referred
            {
                self.newest.note(edited);
            }
            if self.schema.is_ad() {
                results.hidden.note(class, &record);
            }
            if class == Class::Group {
                let large_groups = &mut remote.learnt.lock().large_groups;
                large_groups.note(self.schema, key, &record, last_notification);
            }
            results.has_dynamic_groups |= record.value(MEMBER_URL).is_some();
            if let Some(sid) = record.value("objectSid").and_then(Sid::from_bytes) {
                results.domains.insert(sid.domain);
            }

            let filtered_out =
                class == Class::User && !self.admitted.has(self.schema, &key, edited);
            if filtered_out {
                refused.insert(key, edited);
            }
            let extras = Extras {
                key,
                rank: found.rank,
                version: self.newest.version(edited),
                filtered_out,
                lockout: Lockout::UntilCleared,
                map_name: None,
                object_class: self.schema.objects.class_of(class, found.base, &record)?,
            };
            let must_wait = match class {
                Class::User => login::locked_at(&record).is_some(),
                Class::Automount => map_names::needs_parent(&record),
                _ => false,
            };
            if must_wait {
                results.waiting_size += record.size();
                waiting.push((record, extras));
                return errors::within_limit(results.waiting_size, "the directory");
            }
            mapping::add(self.schema, class, &record, &extras, &mut results.fetched)
        };
        let searched = session
            .search_class(class, condition, &attributes, &mut results.keys, take)
            .await;
        if searched.is_err() {
            // The caller may search again in another way, and must then get these anew.
            for (_, extras) in &waiting {
                results.keys.remove(&extras.key);
            }
            return searched;
        }

        for (record, mut extras) in waiting {
            if class == Class::User {
                extras.lockout = self.policies.lockout_of(&record, session).await?;
            } else {
                extras.map_name = self.map_names.of(&record, &mut session.connection).await?;
            }
            mapping::add(self.schema, class, &record, &extras, &mut results.fetched)?;
        }
        self.admitted
            .ask_again(
                session,
                self.timestamp,
                condition,
                &refused,
                &mut results.fetched,
            )
            .await
    }

    /// Reads the entries of one class that meet any of these filters.
    pub(crate) async fn read_any(&mut self, class: Class, filters: Vec<String>) -> Result<()> {
        for condition in filter::batches(&filters) {
            self.read(class, &condition).await?;
        }
        Ok(())
    }

    /// As [`read_any`](Self::read_any), but reads the whole class if the server refuses the
    /// filters. Kanidm refuses a long one, and one on an attribute that its schema lacks.
    pub(crate) async fn read_at_least(&mut self, class: Class, filters: Vec<String>) -> Result<()> {
        if self.read_whole.contains(&class) {
            return Ok(());
        }
        let narrow = self.read_any(class, filters).await;
        let is_of_filter = |refusal: &mut LdapResult| {
            refusal.code == code::OTHER || FILTER_REFUSALS.contains(&refusal.code)
        };
        if narrow.is_ok() || self.session.refusal.take_if(is_of_filter).is_none() {
            return narrow;
        }
        self.read_whole.insert(class);
        self.read(class, "").await
    }

    /// Notes as deleted each of these known entries that no search has brought.
    pub(crate) fn note_deleted(&mut self, missing: Vec<Packed>) {
        for entry in missing {
            if !self.results.keys.contains(entry.key()) {
                self.results.fetched.deleted.push(entry.key().to_vec());
            }
        }
    }

    /// Closes the connection, and returns all that was read.
    pub(crate) async fn finish(self) -> Fetched {
        self.session.connection.close().await;
        let mut domains = self.session.directory.domains.lock();
        domains.seen.extend(self.results.domains);
        Fetched {
            referrals: self.session.unfollowed.len() as u64,
            warnings: Vec::from_iter(self.session.warnings),
            ..self.results.fetched
        }
    }
}
