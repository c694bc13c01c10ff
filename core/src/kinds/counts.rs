//! How many there are of each thing that the kinds count. The guard, the metrics and `status` use
//! these counts.

use std::collections::BTreeMap;

use nsswarm_proto::Part;
use nsswarm_proto::record::Record;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::KINDS;
use crate::edition::Edition;
use crate::payload::Payload;

/// What a counter counts among the records of its kind.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Records,
    Matching(fn(Record) -> bool),
    Sum(fn(Record) -> usize),
}

impl Count {
    fn within(self, payload: &Payload, part: Part) -> usize {
        let records = payload.records(part);
        match (self, part) {
            (Self::Records, Part::Table(table)) => payload.snapshot().count(table),
            (Self::Records, _) => records.count(),
            (Self::Matching(is_counted), _) => records.filter(|&it| is_counted(it)).count(),
            (Self::Sum(items), _) => records.map(items).sum(),
        }
    }
}

/// The name of every counter.
fn names() -> impl Iterator<Item = &'static str> {
    let counters = KINDS.iter().flat_map(|kind| kind.counters);
    counters.map(|&(name, _)| name)
}

/// The counts by the counters' names. In JSON it is an object with a field for each counter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counts(BTreeMap<&'static str, usize>);

impl Default for Counts {
    fn default() -> Self {
        Self::named(|_| 0)
    }
}

impl Counts {
    pub(crate) fn of(edition: &Edition) -> Self {
        let mut counts = BTreeMap::new();
        for kind in KINDS {
            let payload = edition.payload(kind.sidecar);
            for &(name, count) in kind.counters {
                counts.insert(name, payload.map_or(0, |it| count.within(it, kind.part)));
            }
        }
        Self(counts)
    }

    pub(crate) fn named(count_of: impl Fn(&str) -> usize) -> Self {
        Self(names().map(|name| (name, count_of(name))).collect())
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self::named(|name| self.get(name) + other.get(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, usize)> {
        names().map(|name| (name, self.get(name)))
    }

    pub(crate) fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn users(&self) -> usize {
        self.get("users")
    }

    pub fn has_shadow(&self) -> bool {
        self.get("shadow") > 0
    }

    pub fn groups(&self) -> usize {
        self.get("groups")
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Counts {
    /// Passes over other fields, since a report has the counts among its own.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = serde_json::Value::deserialize(deserializer)?;
        let count_of = |name: &str| fields[name].as_u64().unwrap_or(0) as usize;
        Ok(Self::named(count_of))
    }
}
