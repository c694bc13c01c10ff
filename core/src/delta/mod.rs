//! A change as a value: what one step puts and deletes, with the old records.
//!
//! The builder makes a delta. The guard judges it, the store logs it, `changes` prints it, `pin`
//! inverts it, and the bundle and the nscd maps carry it on. It never holds a password hash.

mod edit;
mod payload;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bincode::{Decode, Encode};
use nsswarm_proto::Part;
use nsswarm_proto::record::{Record, Records};

pub use self::payload::PayloadDelta;
pub(crate) use self::payload::Scope;
use crate::edition::{Edition, Sidecar, shared_payloads};
use crate::payload::Payload;

/// The step from one edition to the next. It has a `PayloadDelta` for each payload that differs.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Delta(Vec<PayloadDelta>);

/// A delta was applied to other records than it was made for.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a delta does not fit the records")]
pub struct Mismatch;

/// The record that one name had before a change, and has after it. A list in them may lack the
/// items that both share.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pair<'a> {
    pub old: Option<Record<'a>>,
    pub new: Option<Record<'a>>,
}

impl Delta {
    /// Compares two editions, as after a full build.
    pub fn between(old: &Edition, new: &Edition) -> Self {
        Self::joined(old, new, &[])
    }

    /// One delta from `old` to `new`, made of the `steps` that lead there. A payload that they do
    /// not account for is compared.
    pub fn joined<'a>(
        old: &Edition,
        new: &Edition,
        steps: impl IntoIterator<Item = &'a PayloadDelta, IntoIter: DoubleEndedIterator + Clone>,
    ) -> Self {
        let steps = steps.into_iter();
        let mut delta = Self::default();
        for sidecar in shared_payloads() {
            let before = old.payload(sidecar).map(Arc::as_ref);
            let after = new.payload(sidecar).map(Arc::as_ref);
            if before.map(|payload| payload.id) != after.map(|payload| payload.id) {
                delta.push(PayloadDelta::joined(sidecar, before, after, steps.clone()));
            }
        }
        delta
    }

    /// Adds the delta of a payload, unless that is secret.
    pub(crate) fn push(&mut self, delta: PayloadDelta) {
        if !delta.sidecar.is_some_and(Sidecar::is_secret) {
            self.0.push(delta);
        }
    }

    pub fn into_steps(self) -> Vec<PayloadDelta> {
        self.0
    }

    /// The delta that undoes this one.
    pub fn inverse(mut self) -> Self {
        self.0.iter_mut().for_each(PayloadDelta::invert);
        self
    }

    /// The edition that these deltas, in turn, make of `old`. It has no secret sidecar.
    pub fn apply(old: &Edition, deltas: &[Self]) -> Result<Edition, Mismatch> {
        let mut payloads = Vec::new();
        for sidecar in shared_payloads() {
            let steps = Vec::from_iter(deltas.iter().filter_map(|delta| delta.of(sidecar)));
            if let Some(payload) = PayloadDelta::apply(old.payload(sidecar), &steps)? {
                payloads.push((sidecar, payload));
            }
        }
        Edition::of_payloads(payloads).ok_or(Mismatch)
    }

    fn of(&self, sidecar: Option<Sidecar>) -> Option<&PayloadDelta> {
        self.0.iter().find(|delta| delta.sidecar == sidecar)
    }

    /// The records of one part that were added, removed or changed, by name.
    pub(crate) fn pairs(&self, sidecar: Option<Sidecar>, part: Part) -> BTreeMap<&[u8], Pair<'_>> {
        let mut pairs: BTreeMap<&[u8], Pair> = BTreeMap::new();
        for edit in self.of(sidecar).iter().flat_map(|delta| delta.edits(part)) {
            for record in Records(&edit.old).flatten() {
                pairs.entry(record.name()).or_default().old = Some(record);
            }
            for record in Records(&edit.new).flatten() {
                pairs.entry(record.name()).or_default().new = Some(record);
            }
        }
        pairs
    }

    /// About how many bytes the delta takes.
    pub fn size(&self) -> usize {
        self.0.iter().map(PayloadDelta::size).sum()
    }
}

/// The latest deltas, so that an output which has skipped some editions can catch up.
#[derive(Clone, Default)]
pub struct Trail {
    /// Each with its size.
    deltas: VecDeque<(Arc<Delta>, usize)>,
}

impl Trail {
    const MOST_DELTAS: usize = 64;
    const MOST_BYTES: usize = 2 << 20;

    pub fn push(&mut self, delta: Arc<Delta>) {
        let size = delta.size();
        self.deltas.push_back((delta, size));
        let mut bytes: usize = self.deltas.iter().map(|(_, size)| size).sum();
        while self.deltas.len() > Self::MOST_DELTAS || bytes > Self::MOST_BYTES {
            bytes -= self.deltas.pop_front().map_or(0, |(_, size)| size);
        }
    }

    /// The delta from `old` to `new`. They are compared only if the trail does not lead there.
    pub fn delta(&self, sidecar: Option<Sidecar>, old: &Payload, new: &Payload) -> PayloadDelta {
        PayloadDelta::joined(sidecar, Some(old), Some(new), self.steps())
    }

    /// As `delta`, for all the payloads of an edition.
    pub fn of_editions(&self, old: &Edition, new: &Edition) -> Delta {
        Delta::joined(old, new, self.steps())
    }

    fn steps(&self) -> impl DoubleEndedIterator<Item = &PayloadDelta> + Clone {
        self.deltas.iter().flat_map(|(delta, _)| &delta.0)
    }
}

#[cfg(test)]
mod tests;
