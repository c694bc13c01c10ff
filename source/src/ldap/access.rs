//! Puts `[access] filter` to the directory. A user who is not shown to match it is filtered out.

use foldhash::HashSet;
use nsswarm_core::entries::{Body, EntryKind};
use nsswarm_core::{Fetched, ldap_filter};

use super::Result;
use super::mapping::EntryKey;
use super::schema::{Class, Schema};
use super::session::Session;

/// The users who were shown to match the filter.
#[derive(Default)]
pub(crate) struct Admitted {
    keys: HashSet<EntryKey>,
    /// Whether the filter was put to all users.
    is_complete: bool,
}

impl Admitted {
    /// Learns which of the users who meet `condition` match. An empty condition means all users.
    pub(crate) async fn ask(&mut self, session: &mut Session<'_>, condition: &str) -> Result<()> {
        let schema = &session.directory.schema;
        if let Some(access_filter) = &schema.access_filter
            && !self.is_complete
        {
            let narrowed = format!("{access_filter}{condition}");
            let attributes = schema.identifying_attributes(Class::User);
            let keys = &mut self.keys;
            session
                .search_class(Class::User, &narrowed, &attributes, keys, |_, _| Ok(()))
                .await?;
            self.is_complete = condition.is_empty();
        }
        Ok(())
    }

    pub(crate) fn has(&self, schema: &Schema, key: &[u8]) -> bool {
        schema.access_filter.is_none() || self.keys.contains(key)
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
            let filtered_out = !self.has(&session.directory.schema, entry.key);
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

/// Whether a user can begin or cease to match the filter with no new timestamp, so that an
/// incremental sync must ask about everybody.
pub(crate) fn changes_without_timestamp(schema: &Schema) -> bool {
    ldap_filter::has_derived_attribute(schema.access_filter.as_deref().unwrap_or_default())
}
