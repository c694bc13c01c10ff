//! Puts `[access] filter` to the directory. A user who is not shown to match it is filtered out.
//!
//! The filter and the entries are two searches, and an edit may come between them. So each verdict
//! is matched with its entry by the timestamp.

use foldhash::{HashMap, HashSet};
use nsswarm_core::entries::{Body, EntryKind};
use nsswarm_core::{Fetched, ldap_filter};

use super::Result;
use super::bases::Found;
use super::mapping::EntryKey;
use super::schema::{Class, Schema};
use super::session::Session;
use super::timestamp::{Time, TimestampKind};
use crate::net::deadline::Limits;

/// Users, each with the timestamp that a search showed.
pub(crate) type Versions = HashMap<EntryKey, Option<Time>>;

/// The users who were shown to match the filter.
#[derive(Default)]
pub(crate) struct Admitted {
    users: Versions,
    /// Whether the filter was put to all users.
    is_complete: bool,
}

impl Admitted {
    /// Learns which of the users who meet `condition` match. An empty condition means all users.
    pub(crate) async fn ask(
        &mut self,
        session: &mut Session<'_>,
        timestamp: TimestampKind,
        condition: &str,
    ) -> Result<()> {
        if !self.is_complete {
            self.users
                .extend(matching(session, timestamp, condition).await?);
            self.is_complete = condition.is_empty();
        }
        Ok(())
    }

    /// Whether the user's entry with this timestamp was shown to match.
    pub(crate) fn has(&self, schema: &Schema, key: &EntryKey, edited: Option<Time>) -> bool {
        schema.access_filter.is_none() || self.users.get(key) == Some(&edited)
    }

    /// Asks again about the `refused` among the users who meet `condition`, now that their entries
    /// are in `fetched`, and mends the entries of those who match.
    pub(crate) async fn ask_again(
        &self,
        session: &mut Session<'_>,
        timestamp: TimestampKind,
        condition: &str,
        refused: &Versions,
        fetched: &mut Fetched,
    ) -> Result<()> {
        if refused.is_empty() {
            return Ok(());
        }
        let now = matching(session, timestamp, condition).await?;
        let mut admitted = HashSet::default();
        for (key, edited) in refused {
            // An entry that is edited again counts if it matched both before and after.
            if now
                .get(key)
                .is_some_and(|latest| latest == edited || self.users.contains_key(key))
            {
                admitted.insert(&key[..]);
            }
        }
        if admitted.is_empty() {
            return Ok(());
        }
        for mut entry in fetched.entries.remove(&admitted).iter() {
            if let Body::User(user) = &mut entry.body {
                user.login.filtered_out = false;
            }
            fetched.push(&entry)?;
        }
        Ok(())
    }

    /// Adds to `fetched` each known user whose verdict has changed although their entry has not.
    /// The filter must have been put to all users.
    pub(crate) fn revise(&self, session: &Session, fetched: &mut Fetched) -> Result<()> {
        let read = fetched.entries.clone();
        let deleted = fetched.deleted.clone();
        let mut read_keys: HashSet<_> = read.packed().map(|entry| entry.key()).collect();
        read_keys.extend(deleted.iter().map(Vec::as_slice));
        let read_places: HashSet<_> = read.packed().map(|entry| entry.place()).collect();
        for packed in session.known.of_kind(EntryKind::User) {
            let mut entry = packed.decode();
            let Body::User(user) = &mut entry.body else {
                continue;
            };
            let filtered_out = !self.users.contains_key(entry.key);
            let is_replaced =
                || read_keys.contains(packed.key()) || read_places.contains(&packed.place());
            if user.login.filtered_out == filtered_out || is_replaced() {
                continue;
            }
            user.login.filtered_out = filtered_out;
            fetched.push(&entry)?;
            let hash = packed.password();
            if !hash.is_empty() {
                fetched.hashes.insert(entry.key.to_vec(), hash.to_vec());
            }
        }
        Ok(())
    }
}

/// The users who meet `condition` and match the filter. Without a filter it asks nothing.
async fn matching(
    session: &mut Session<'_>,
    timestamp: TimestampKind,
    condition: &str,
) -> Result<Versions> {
    let schema = &session.directory.schema;
    let mut users = Versions::default();
    if let Some(access_filter) = &schema.access_filter {
        let narrowed = format!("{access_filter}{condition}");
        let mut attributes = schema.identifying_attributes(Class::User);
        attributes.push(timestamp.attribute());
        let note = |key, found: Found| {
            users.insert(key, timestamp.of(&found.record));
            Ok(())
        };
        if !session.expects_few {
            session.limits = Limits::COSTLY_SEARCH;
        }
        let searched = session
            .search_class(
                Class::User,
                &narrowed,
                &attributes,
                &mut HashSet::default(),
                note,
            )
            .await;
        session.limits = Limits::SEARCH;
        searched?;
    }
    Ok(users)
}

/// Whether a user can begin or cease to match the filter with no new timestamp, so that an
/// incremental sync must ask about everybody.
pub(crate) fn changes_without_timestamp(schema: &Schema) -> bool {
    ldap_filter::has_derived_attribute(schema.access_filter.as_deref().unwrap_or_default())
}
