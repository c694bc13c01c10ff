//! OpenLDAP's `contextCSN`: for each server that takes writes, the last of its edits that a server
//! has. No I/O here.

use std::collections::BTreeMap;

use nsswarm_core::fetched::SyncPosition;
use nsswarm_core::text::printable;
use serde::{Deserialize, Serialize};

use super::timestamp::{SECOND, Time, TimestampKind};
use crate::net::ldap::Record;

pub(crate) const ATTRIBUTES: [&str; 2] = ["contextCSN", "entryUUID"];

/// The timestamp of a provider that was retired lingers on some servers and not on others. So one
/// that is this much older than a server's newest does not show that server to be behind.
const RETIRED_AFTER: Time = 30 * 24 * 3600 * SECOND;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Providers {
    /// The entry that holds the timestamps.
    pub suffix: String,
    /// That entry's UUID. Servers that replicate each other share it, and only their timestamps can
    /// be compared.
    pub uuid: String,
    /// By server id. Without syncprov they are stale or absent, so they never show that nothing has
    /// changed.
    #[serde(rename = "stamps")]
    pub timestamps: BTreeMap<u16, Time>,
}

impl Providers {
    /// `record` is the suffix entry, if the server showed it.
    pub(crate) fn new(suffix: &str, record: Option<&Record>) -> Self {
        let mut providers = Self {
            suffix: suffix.to_owned(),
            uuid: String::new(),
            timestamps: BTreeMap::new(),
        };
        if let Some(record) = record {
            providers.uuid = printable(record.value("entryUUID").unwrap_or_default());
            providers.timestamps = record
                .values("contextCSN")
                .filter_map(provider_and_time)
                .collect();
        }
        providers
    }

    pub(crate) fn newest(&self) -> Option<Time> {
        self.timestamps.values().copied().max()
    }

    /// The timestamps under keys that only servers which replicate each other share.
    pub(crate) fn sync_position(&self) -> SyncPosition {
        let suffix = blake3::hash(self.uuid.as_bytes()).to_hex();
        let timestamps = self.timestamps.iter();
        timestamps
            .map(|(provider, &timestamp)| (format!("{suffix:.8}.{provider}"), timestamp))
            .collect()
    }

    /// A provider whose last edit here is not in `other`, with the time of that edit.
    pub(crate) fn missing_from(&self, other: &Self) -> Option<(u16, Time)> {
        if self.uuid != other.uuid {
            return None;
        }
        let retired_before = other.newest()?.saturating_sub(RETIRED_AFTER);
        for (&provider, &timestamp) in &self.timestamps {
            if timestamp >= retired_before && other.timestamps.get(&provider) < Some(&timestamp) {
                return Some((provider, timestamp));
            }
        }
        None
    }

    /// The earliest timestamp that an edit can have which has arrived since `then`. `None` if no
    /// provider has moved.
    pub(crate) fn earliest_edit_after(&self, then: Option<&Self>) -> Option<Time> {
        let then = then.filter(|then| then.uuid == self.uuid);
        let mut starts = Vec::new();
        for (provider, timestamp) in &self.timestamps {
            match then.and_then(|then| then.timestamps.get(provider)) {
                Some(earlier) if earlier >= timestamp => {}
                Some(earlier) => starts.push(earlier + 1),
                None => starts.push(0),
            }
        }
        starts.into_iter().min()
    }
}

/// Reads a CSN, which is `TIME#COUNT#SERVER#STEP`.
fn provider_and_time(csn: &[u8]) -> Option<(u16, Time)> {
    let server_id = str::from_utf8(csn).ok()?.split('#').nth(2)?;
    let provider = u16::from_str_radix(server_id, 16).ok()?;
    Some((provider, TimestampKind::EntryCsn.read(csn)?))
}
