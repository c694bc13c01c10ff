//! Spares an incremental sync the reading of a large group that has not changed. No I/O here.
//!
//! One edit would otherwise bring a group up to four times: for a lookup, for the sync that finds
//! the edit, for the next sync, whose search overlaps with that one, and for the second look at its
//! notification. Only OpenLDAP's `entryCSN` is exact enough to show that a copy is current.

use foldhash::HashMap;
use nsswarm_core::entries::{Entries, Terms};

use super::filter::equals;
use super::mapping::EntryKey;
use super::notifications::Notifications;
use super::schema::{Class, MEMBER_URL, Schema};
use super::timestamp::{Time, TimestampKind};
use crate::net::ldap::Record;

/// The bytes of values from which a group is large. That is some thousands of members.
const LARGE: usize = 32 << 10;
/// Each group adds to the filter of the search for edits.
const MAX_GROUPS: usize = 32;
const CSN: TimestampKind = TimestampKind::EntryCsn;

/// The large groups with the latest edits, each as it was when it was last read.
#[derive(Clone, Default)]
pub(crate) struct LargeGroups(HashMap<EntryKey, Version>);

#[derive(Clone)]
struct Version {
    name: Vec<u8>,
    csn: Vec<u8>,
    edited: Time,
    /// The number of the last change notification before the search began.
    last_notification: u64,
}

impl Version {
    /// `None` unless the CSN's time alone stands for this content of the group. A dynamic group
    /// changes with no new CSN, and a CSN with a count shares its time with another.
    fn of(schema: &Schema, record: &Record, last_notification: u64) -> Option<Self> {
        let csn = record.value(CSN.attribute())?;
        let count = csn.split(|&byte| byte == b'#').nth(1)?;
        if count != b"000000" || record.value(MEMBER_URL).is_some() {
            return None;
        }
        Some(Self {
            name: record.value(&schema.search(Class::Group).name)?.to_vec(),
            csn: csn.to_vec(),
            edited: CSN.read(csn)?,
            last_notification,
        })
    }
}

impl LargeGroups {
    /// Notes a group that has just been read.
    pub(crate) fn note(
        &mut self,
        schema: &Schema,
        key: EntryKey,
        record: &Record,
        last_notification: u64,
    ) {
        self.0.remove(&key);
        if record.size() >= LARGE
            && let Some(version) = Version::of(schema, record, last_notification)
        {
            self.0.insert(key, version);
        }
        if self.0.len() > MAX_GROUPS
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, version)| version.edited)
        {
            self.0.remove(&oldest);
        }
    }

    /// Those that `known` has in the version that was last read. A response may have been dropped.
    pub(crate) fn held_in(&self, known: &Entries) -> Self {
        let mut held = Self::default();
        if self.0.is_empty() {
            return held;
        }
        for entry in known.matching(&Terms::of(self.0.keys().map(|key| &key[..]))) {
            if let Some((&key, version)) = self.0.get_key_value(entry.key())
                && version.edited == entry.version()
            {
                held.0.insert(key, version.clone());
            }
        }
        held
    }

    /// Forgets each group that a notification has named since it was read. An overlay such as
    /// refint edits a group and leaves its CSN as it is.
    pub(crate) fn forget_notified(&mut self, notifications: &Notifications) {
        self.0
            .retain(|key, version| !notifications.names_after(key, version.last_notification));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the record is one of these groups, with the same CSN.
    pub(crate) fn has(&self, key: &EntryKey, record: &Record) -> bool {
        let csn = record.value(CSN.attribute());
        let version = self.0.get(key);
        version.is_some_and(|version| csn == Some(&version.csn))
    }

    /// Filters in a row, which leave out each of these groups for as long as it keeps its CSN.
    pub(crate) fn exclusions(&self, schema: &Schema) -> String {
        let mut filters = String::new();
        for version in self.0.values() {
            let name = equals(&schema.search(Class::Group).name, &version.name);
            let csn = equals(CSN.attribute(), &version.csn);
            filters += &format!("(!(&{csn}{name}))");
        }
        filters
    }
}
