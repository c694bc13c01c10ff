//! How many there are of each thing that the kinds count. The guard, the metrics and `status` use
//! these counts.

use std::array;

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

const COUNTERS: usize = {
    let (mut sum, mut kinds) = (0, KINDS);
    while let [kind, rest @ ..] = kinds {
        sum += kind.counters.len();
        kinds = rest;
    }
    sum
};

/// The counts, in the order of `names`. In JSON it is an object with a field for each counter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts([usize; COUNTERS]);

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
        let mut counts = Self::default();
        let first = counters
            .first()
            .and_then(|&(first, _)| names().position(|it| it == first));
        let Some(first) = first else {
            return counts;
        };
        for record in runs.flat_map(Records).flatten() {
            for (total, (_, count)) in counts.0[first..].iter_mut().zip(counters) {
                *total += count.of(record);
            }
        }
        counts
    }

    pub(crate) fn named(count_of: impl Fn(&str) -> usize) -> Self {
        let mut counts = Self::default();
        for (count, name) in counts.0.iter_mut().zip(names()) {
            *count = count_of(name);
        }
        counts
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self(array::from_fn(|place| self.0[place] + other.0[place]))
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        Self(array::from_fn(|place| self.0[place] - other.0[place]))
    }

    /// As `minus`, with no count below zero.
    pub(crate) fn beyond(&self, other: &Self) -> Self {
        Self(array::from_fn(|place| {
            self.0[place].saturating_sub(other.0[place])
        }))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, usize)> {
        names().zip(self.0)
    }

    pub(crate) fn get(&self, name: &str) -> usize {
        let found = self.iter().find(|&(own, _)| own == name);
        found.map_or(0, |(_, count)| count)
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
