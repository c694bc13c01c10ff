//! How many there are of each thing that the kinds count. The guard, the metrics and `status` use
//! these counts.

use std::collections::BTreeMap;

use nsswarm_proto::Part;
use nsswarm_proto::record::{Record, Records};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{KINDS, of_part};
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;

/// What a counter counts among the records of its kind.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Records,
    Matching(fn(Record) -> bool),
    Sum(fn(Record) -> usize),
}

impl Count {
    fn of(self, record: Record) -> usize {
        match self {
            Self::Records => 1,
            Self::Matching(is_counted) => is_counted(record).into(),
            Self::Sum(items) => items(record),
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
        let mut counts = Self::of_payload(None, &edition.snapshot).clone();
        for (&sidecar, payload) in &edition.sidecars {
            counts = counts.plus(Self::of_payload(Some(sidecar), payload));
        }
        counts
    }

    fn of_payload(sidecar: Option<Sidecar>, payload: &Payload) -> &Self {
        payload.counts.get_or_init(|| {
            let parts = Part::all().map(|part| Self::of_runs(sidecar, part, payload.runs(part)));
            parts.fold(Self::default(), |sum, counts| sum.plus(&counts))
        })
    }

    /// The counts of some records in one part of a payload.
    pub(crate) fn of_runs<'a>(
        sidecar: Option<Sidecar>,
        part: Part,
        runs: impl Iterator<Item = &'a [u8]>,
    ) -> Self {
        let counters = of_part(sidecar, part).map_or(&[][..], |kind| kind.counters);
        if counters.is_empty() {
            return Self(BTreeMap::new());
        }
        let mut totals = Vec::from_iter(counters.iter().map(|&(name, _)| (name, 0)));
        for record in runs.flat_map(Records).flatten() {
            for ((_, total), (_, count)) in totals.iter_mut().zip(counters) {
                *total += count.of(record);
            }
        }
        Self(totals.into_iter().collect())
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        Self::named(|name| self.get(name) - other.get(name))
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
