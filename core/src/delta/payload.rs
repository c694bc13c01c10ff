//! The change of one payload: the snapshot, or a sidecar.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use bincode::{Decode, Encode};
use nsswarm_proto::Part;
use nsswarm_proto::snapshot::{TooLarge, Writer};

use super::Mismatch;
use super::edit::Edit;
use crate::edition::Sidecar;
use crate::kinds::{self, Counts};
use crate::payload::slots::{Position, Slot, slots};
use crate::payload::{NewSlots, Payload, PayloadId, Shape};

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

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
struct Outline {
    id: [u8; blake3::OUT_LEN],
    shape: Shape,
}

impl Outline {
    fn of(payload: &Payload) -> Self {
        Self {
            id: payload.id.into(),
            shape: payload.shape(),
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
        let mut delta = Self::without_edits(sidecar, old, new);
        for part in Part::all() {
            let [old, new] = [old, new].map(|it| it.into_iter().flat_map(|it| it.slots(part)));
            for (position, old, new) in side_by_side(old, new) {
                delta.note(part, position, old, new);
            }
        }
        delta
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
        let (before, after) = match (&chain[..], old.zip(new)) {
            (&[only], _) if reached == start => return only.clone(),
            (_, Some(both)) if reached == start => both,
            _ => return Self::between(sidecar, old, new),
        };
        let mut delta = Self::without_edits(sidecar, old, new);
        for part in Part::all() {
            let edits = chain.iter().flat_map(|step| step.edits(part));
            let positions = BTreeSet::from_iter(edits.map(|edit| edit.position.borrowed()));
            for position in positions {
                delta.note(
                    part,
                    position,
                    before.slot(part, position),
                    after.slot(part, position),
                );
            }
        }
        delta
    }

    fn without_edits(
        sidecar: Option<Sidecar>,
        old: Option<&Payload>,
        new: Option<&Payload>,
    ) -> Self {
        Self {
            sidecar,
            from: old.map(Outline::of),
            to: new.map(Outline::of),
            edits: Edits::new(),
        }
    }

    /// Adds the edit of a slot, after those so far. False if the slot stays as it is.
    fn note(&mut self, part: Part, position: Position<&[u8]>, old: &[u8], new: &[u8]) -> bool {
        let kind = || kinds::of_part(self.sidecar, part);
        let edit = (old != new).then(|| Edit::between(position, old, new, kind()));
        let Some(edit) = edit.flatten() else {
            return false;
        };
        self.edits.entry(part.place()).or_default().push(edit);
        true
    }

    /// The builder's step. Within the scope of each part, the records of `writer` replace those of
    /// `old`. Gives the new payload and the delta, unless nothing changes.
    pub(crate) fn replace<'a>(
        sidecar: Option<Sidecar>,
        old: &'a Payload,
        writer: &'a Writer,
        scope: impl Fn(Part) -> Scope<'a>,
    ) -> Result<Option<(Payload, Self)>, TooLarge> {
        let mut delta = Self::without_edits(sidecar, Some(old), None);
        let mut new_slots = NewSlots::new();
        for part in Part::all() {
            let written = slots(part, writer.records(part)?.unwrap_or_default());
            let compared = match scope(part) {
                Scope::All => Vec::from_iter(side_by_side(old.slots(part), written)),
                Scope::Only(positions) => {
                    let new = BTreeMap::from_iter(written);
                    let both = |at| {
                        (
                            at,
                            old.slot(part, at),
                            new.get(&at).copied().unwrap_or_default(),
                        )
                    };
                    positions.into_iter().map(both).collect()
                }
            };
            for (position, old, new) in compared {
                if delta.note(part, position, old, new) {
                    let own = new_slots.entry(part.place()).or_default();
                    own.insert(position, Cow::Borrowed(new));
                }
            }
        }
        if new_slots.is_empty() {
            return Ok(None);
        }
        let new = edited_with_counts(sidecar, old, old.shape(), &new_slots)?;
        delta.to = Some(Outline::of(&new));
        Ok(Some((new, delta)))
    }

    /// What these steps, in turn, make of `old`. The result is checked against the id that the last
    /// step names.
    pub fn apply(
        old: Option<&Arc<Payload>>,
        steps: &[&Self],
    ) -> Result<Option<Arc<Payload>>, Mismatch> {
        let Some(last) = steps.last() else {
            return Ok(old.cloned());
        };
        let Some(outline) = last.to else {
            return Ok(None);
        };
        let nothing = || Arc::new(Payload::of(&Writer::default()).expect("it is empty"));
        let old = old.map_or_else(nothing, Arc::clone);
        let mut new_slots = NewSlots::new();
        for part in Part::all() {
            let mut by_position: BTreeMap<_, Vec<&Edit>> = BTreeMap::new();
            for edit in steps.iter().flat_map(|step| step.edits(part)) {
                let edits = by_position.entry(edit.position.borrowed()).or_default();
                edits.push(edit);
            }
            let kind = kinds::of_part(last.sidecar, part);
            for (position, edits) in by_position {
                let new = Edit::apply_all(&edits, old.slot(part, position), kind)?;
                let own = new_slots.entry(part.place()).or_default();
                own.insert(position, new);
            }
        }
        match edited_with_counts(last.sidecar, &old, outline.shape, &new_slots) {
            Ok(new) if new.id == outline.id => Ok(Some(Arc::new(new))),
            _ => Err(Mismatch),
        }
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

    /// About how many bytes the delta takes.
    pub fn size(&self) -> usize {
        self.edits.values().flatten().map(Edit::size).sum()
    }
}

/// `old` with these slots. Its counts follow from those of `old`, if they are known.
fn edited_with_counts(
    sidecar: Option<Sidecar>,
    old: &Payload,
    shape: Shape,
    new_slots: &NewSlots,
) -> Result<Payload, TooLarge> {
    let mut new = old.edited(shape, new_slots)?;
    if let Some(mut counts) = old.counts.get().cloned() {
        for part in Part::all() {
            let Some(own) = new_slots.get(&part.place()) else {
                continue;
            };
            let gone = own.keys().map(|&position| old.slot(part, position));
            let come = own.values().map(|slot| &**slot);
            counts = counts.plus(&Counts::of_runs(sidecar, part, come));
            counts = counts.minus(&Counts::of_runs(sidecar, part, gone));
        }
        new.counts = counts.into();
    }
    Ok(new)
}

/// Each position that either side has, with the old slot there and the new one.
fn side_by_side<'a>(
    old: impl Iterator<Item = Slot<'a>>,
    new: impl Iterator<Item = Slot<'a>>,
) -> impl Iterator<Item = (Position<&'a [u8]>, &'a [u8], &'a [u8])> {
    let (mut old, mut new) = (old.peekable(), new.peekable());
    std::iter::from_fn(move || {
        let next = old.peek().into_iter().chain(new.peek());
        let position = next.map(|slot| slot.0).min()?;
        let is_there = |slot: &Slot| slot.0 == position;
        let bytes = |slot: Option<Slot<'a>>| slot.map_or(&[][..], |slot| slot.1);
        Some((
            position,
            bytes(old.next_if(is_there)),
            bytes(new.next_if(is_there)),
        ))
    })
}
