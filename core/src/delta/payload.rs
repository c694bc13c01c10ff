//! The change of one payload: the snapshot, or a sidecar.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use bincode::{Decode, Encode};
use nsswarm_proto::snapshot::{Assembly, TooLarge, Writer};
use nsswarm_proto::{Part, Table};

use super::Mismatch;
use super::edit::Edit;
use super::slots::{Position, Slots};
use crate::edition::Sidecar;
use crate::kinds::{self, Kind, Order};
use crate::payload::{Allocate, Payload, PayloadId};

/// The edits of each part by `Part::place`, in ascending order of position.
type Edits = BTreeMap<usize, Vec<Edit>>;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct PayloadDelta {
    /// `None` is the snapshot.
    pub sidecar: Option<Sidecar>,
    /// `None` where the payload is not served.
    from: Option<Outline>,
    to: Option<Outline>,
    edits: Edits,
}

/// What there is to know of a payload besides its records.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
struct Outline {
    id: [u8; blake3::OUT_LEN],
    folds_case: bool,
    /// A bit for each part that it serves, by `Part::place`.
    parts: u32,
}

impl Outline {
    fn of(payload: &Payload) -> Self {
        let served = Part::all().filter(|&part| payload.part(part).is_some());
        Self {
            id: payload.id.into(),
            folds_case: payload.snapshot().folds_case(),
            parts: served.map(|part| 1 << part.place()).sum(),
        }
    }
}

/// Which slots of a part may have changed.
pub(crate) enum Scope<'a> {
    All,
    Only(BTreeSet<Position<&'a [u8]>>),
}

impl PayloadDelta {
    /// Compares two payloads, slot by slot.
    pub fn between(sidecar: Option<Sidecar>, old: Option<&Payload>, new: Option<&Payload>) -> Self {
        Self::within(sidecar, old, new, |_| Scope::All)
    }

    /// One delta from `old` to `new`, made of the `steps` that lead there. If they do not, the
    /// payloads are compared.
    pub fn joined<'a>(
        sidecar: Option<Sidecar>,
        old: Option<&Payload>,
        new: Option<&Payload>,
        steps: impl DoubleEndedIterator<Item = &'a Self>,
    ) -> Self {
        let start = old.map(|old| old.id);
        let mut reached = new.map(|new| new.id);
        let mut chain = Vec::new();
        for step in steps.rev() {
            let end: Option<PayloadId> = step.to.map(|outline| outline.id.into());
            if reached != start && step.sidecar == sidecar && end == reached {
                reached = step.start_id();
                chain.push(step);
            }
        }
        match chain[..] {
            _ if reached != start => Self::between(sidecar, old, new),
            [only] => only.clone(),
            _ => Self::within(sidecar, old, new, |part| {
                let edits = chain.iter().flat_map(|step| step.edits(part));
                Scope::Only(edits.map(|edit| edit.position.borrowed()).collect())
            }),
        }
    }

    fn within<'a>(
        sidecar: Option<Sidecar>,
        old: Option<&Payload>,
        new: Option<&Payload>,
        scope: impl Fn(Part) -> Scope<'a>,
    ) -> Self {
        Self {
            sidecar,
            from: old.map(Outline::of),
            to: new.map(Outline::of),
            edits: edits(sidecar, old, |part| records(new, part), scope),
        }
    }

    /// The builder's step. Within the scope of each part, the records of `writer` replace those of
    /// `old`. Gives the new payload and the delta, unless nothing changes.
    pub(crate) fn replace<'a>(
        sidecar: Option<Sidecar>,
        old: &Payload,
        writer: &Writer,
        scope: impl Fn(Part) -> Scope<'a>,
        allocate: Allocate,
    ) -> Result<Option<(Payload, Self)>, TooLarge> {
        writer.assembly()?;
        let written = |part| writer.records(part).ok().flatten().unwrap_or_default();
        let outline = Outline::of(old);
        let mut delta = Self {
            sidecar,
            from: Some(outline),
            to: None,
            edits: edits(sidecar, Some(old), written, scope),
        };
        if delta.edits.is_empty() {
            return Ok(None);
        }
        let new = assemble(Some(old), &[&delta], outline, allocate).map_err(|_| TooLarge)?;
        delta.to = Some(Outline::of(&new));
        Ok(Some((new, delta)))
    }

    /// What these steps, in turn, make of `old`. The records are copied once, and the result is
    /// checked against the id that the last step names.
    pub fn apply(
        old: Option<&Arc<Payload>>,
        steps: &[&Self],
        allocate: Allocate,
    ) -> Result<Option<Arc<Payload>>, Mismatch> {
        let Some(last) = steps.last() else {
            return Ok(old.cloned());
        };
        let Some(outline) = last.to else {
            return Ok(None);
        };
        let new = assemble(old.map(Arc::as_ref), steps, outline, allocate)?;
        if new.id != outline.id {
            return Err(Mismatch);
        }
        Ok(Some(Arc::new(new)))
    }

    /// The id of the payload that the delta starts from.
    pub fn start_id(&self) -> Option<PayloadId> {
        self.from.map(|outline| outline.id.into())
    }

    pub fn edits(&self, part: Part) -> &[Edit] {
        self.edits.get(&part.place()).map_or(&[], Vec::as_slice)
    }

    pub(super) fn invert(&mut self) {
        mem::swap(&mut self.from, &mut self.to);
        self.edits.values_mut().flatten().for_each(Edit::invert);
    }

    pub(super) fn size(&self) -> usize {
        self.edits.values().flatten().map(Edit::size).sum()
    }
}

fn records(payload: Option<&Payload>, part: Part) -> &[u8] {
    let records = payload.and_then(|payload| payload.part(part));
    records.unwrap_or_default()
}

/// The slots of one part, where `records` gives the bytes of any part of its payload.
fn slots<'a>(kind: Option<&Kind>, part: Part, records: impl Fn(Part) -> &'a [u8]) -> Slots<'a> {
    let order = kind.map_or(Order::ById, |kind| kind.order);
    Slots::new(records(part), order, records(Table::Users.into()))
}

/// The one diff: the edits that give `old` the records of `new`, within the scope of each part.
fn edits<'a, 'b>(
    sidecar: Option<Sidecar>,
    old: Option<&Payload>,
    new: impl Fn(Part) -> &'a [u8],
    scope: impl Fn(Part) -> Scope<'b>,
) -> Edits {
    let mut all_edits = Edits::new();
    for part in Part::all() {
        let kind = kinds::of_part(sidecar, part);
        let mut before = slots(kind, part, |part| records(old, part));
        let mut after = slots(kind, part, &new);
        let mut scope = scope(part);
        while let Some(position) = match &mut scope {
            Scope::Only(positions) => positions.pop_first(),
            Scope::All => before.position.into_iter().chain(after.position).min(),
        } {
            let (_, old_slot) = before.take_through(position);
            let (_, new_slot) = after.take_through(position);
            if let Some(edit) = Edit::between(position, old_slot, new_slot, kind) {
                all_edits.entry(part.place()).or_default().push(edit);
            }
        }
    }
    all_edits
}

/// The payload with this outline that `steps` make of `old`.
fn assemble(
    old: Option<&Payload>,
    steps: &[&PayloadDelta],
    outline: Outline,
    allocate: Allocate,
) -> Result<Payload, Mismatch> {
    let mut runs = Vec::new();
    for part in Part::all() {
        if outline.parts & (1 << part.place()) != 0 {
            runs.push((part, edited_runs(old, steps, part)?));
        }
    }
    let mut assembly = Assembly::new(outline.folds_case);
    for (part, runs) in &runs {
        for run in runs {
            assembly.append(*part, run);
        }
    }
    Payload::assemble(&assembly, allocate).map_err(|_| Mismatch)
}

/// The records of one part after `steps`, as runs of unchanged records between the edited slots.
fn edited_runs<'a>(
    old: Option<&'a Payload>,
    steps: &[&'a PayloadDelta],
    part: Part,
) -> Result<Vec<Cow<'a, [u8]>>, Mismatch> {
    let kind = kinds::of_part(steps[0].sidecar, part);
    let mut by_position: BTreeMap<_, Vec<&Edit>> = BTreeMap::new();
    for edit in steps.iter().flat_map(|step| step.edits(part)) {
        let edits = by_position.entry(edit.position.borrowed()).or_default();
        edits.push(edit);
    }
    let mut slots = slots(kind, part, |part| records(old, part));
    let mut runs = Vec::new();
    for (position, edits) in by_position {
        let (unchanged, slot) = slots.take_through(position);
        let mut slot = Cow::Borrowed(slot);
        for edit in edits {
            slot = edit.apply(&slot, kind)?;
        }
        runs.extend([Cow::Borrowed(unchanged), slot]);
    }
    runs.push(Cow::Borrowed(slots.rest()));
    Ok(runs)
}
