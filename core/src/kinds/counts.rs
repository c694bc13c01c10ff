//! How many there are of each thing that the kinds count. The guard, the metrics and `status` use
//! these counts.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::KINDS;
use crate::edition::Edition;
use crate::payload::Payload;

pub struct Counter {
    /// Its field in `status --json`, and its label in the metrics.
    pub name: &'static str,
    /// Whether only some users have one. Losing the last few of those is an everyday event.
    pub(crate) is_detail: bool,
    count: fn(&Payload) -> usize,
}

impl Counter {
    pub(super) const fn of(name: &'static str, count: fn(&Payload) -> usize) -> Self {
        Self {
            name,
            is_detail: false,
            count,
        }
    }

    pub(super) const fn of_detail(name: &'static str, count: fn(&Payload) -> usize) -> Self {
        Self {
            is_detail: true,
            ..Self::of(name, count)
        }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        KINDS.iter().flat_map(|kind| kind.counters)
    }
}

/// The counts by the counters' names. In JSON it is an object with a field for each counter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts(BTreeMap<&'static str, usize>);

impl Counts {
    pub(crate) fn of(edition: &Edition) -> Self {
        let mut counts = BTreeMap::new();
        for kind in KINDS {
            let payload = edition.payload(kind.sidecar);
            for counter in kind.counters {
                let count = payload.map_or(0, |payload| (counter.count)(payload));
                counts.insert(counter.name, count);
            }
        }
        Self(counts)
    }

    pub(crate) fn named(count_of: impl Fn(&str) -> usize) -> Self {
        let counts = Counter::all().map(|counter| (counter.name, count_of(counter.name)));
        Self(counts.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static Counter, usize)> {
        Counter::all().map(|counter| (counter, self.get(counter.name)))
    }

    pub(crate) fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn users(&self) -> usize {
        self.get("users")
    }

    pub fn groups(&self) -> usize {
        self.get("groups")
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(counter, count)| (counter.name, count)))
    }
}

impl<'de> Deserialize<'de> for Counts {
    /// Passes over other fields, since a report has the counts among its own.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Value::deserialize(deserializer)?;
        Ok(Self::named(|name| {
            fields[name].as_u64().unwrap_or(0) as usize
        }))
    }
}
