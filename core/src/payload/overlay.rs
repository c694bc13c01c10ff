//! Changes a payload by rewriting only its overlay, and folds that into a new base.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use nsswarm_proto::Part;
use nsswarm_proto::record::Records;
use nsswarm_proto::snapshot::{Assembly, Cut, MAX_PAYLOAD, TooLarge, write_overlay};

use super::base::{Base, records_of};
use super::slots::{self, Position};
use super::sum::SlotSum;
use super::{Payload, Shape};

/// No smaller overlay is due to be folded.
pub const LEAST_FOLD_SIZE: usize = 512 << 10;
/// A slot counts for no more than this. The group of everybody is back in the overlay with the next
/// new user, so folding it gains nothing.
const MOST_COUNTED: usize = 16 << 10;

/// The new content of some slots, by `Part::place`. An empty one removes its slot.
pub(crate) type NewSlots<'a> = BTreeMap<usize, BTreeMap<Position<&'a [u8]>, Cow<'a, [u8]>>>;

/// The size at which an overlay on a base of this size is due to be folded.
///
/// Each change rewrites the overlay, and each fold the base. The sum of the two is least where the
/// overlay grows with the square root of the base. The factor gives 1 MiB for a base of 100 MiB.
pub fn fold_size(base_size: usize) -> usize {
    (base_size.isqrt() * 100).max(LEAST_FOLD_SIZE)
}

/// One slot of an overlay, and the bytes of the base that it takes the place of.
#[derive(Clone)]
struct Piece<'a> {
    in_base: Range<usize>,
    own: &'a [u8],
}

/// The overlay of one part, and the slots that an edit is adding to it.
struct Pieces<'a> {
    base: &'a Base,
    part: Part,
    cuts: &'a [Cut],
    records: &'a [u8],
    added: BTreeMap<Position<&'a [u8]>, Piece<'a>>,
    /// How many of the base's records they take the place of.
    cut_count: usize,
}

impl<'a> Pieces<'a> {
    fn of(payload: &'a Payload, part: Part) -> Self {
        let overlay = payload.snapshot().overlay;
        Self {
            base: &payload.base,
            part,
            cuts: overlay
                .and_then(|it| it.cuts(part).ok())
                .unwrap_or_default(),
            records: overlay.map_or(&[], |it| records_of(it.layer, part)),
            added: BTreeMap::new(),
            cut_count: overlay.map_or(0, |it| it.cut_count(part)),
        }
    }

    /// One of the pieces that the overlay had before the edit.
    fn earlier(&self, index: usize) -> Piece<'a> {
        let start = self.cuts[..index].last().map_or(0, Cut::own_end);
        Piece {
            in_base: self.cuts[index].in_base(),
            own: &self.records[start..self.cuts[index].own_end()],
        }
    }

    fn all_earlier(&self) -> impl Iterator<Item = Piece<'a>> {
        (0..self.cuts.len()).map(|index| self.earlier(index))
    }

    fn position(&self, piece: &Piece<'a>) -> Option<Position<&'a [u8]>> {
        let in_base = || &self.base.records(self.part)[piece.in_base.clone()];
        Position::of_slot(self.part, piece.own).or_else(|| Position::of_slot(self.part, in_base()))
    }

    fn search(&self, wanted: Position<&[u8]>) -> Result<usize, usize> {
        self.cuts.binary_search_by(|cut| {
            let index = self.cuts.element_offset(cut).expect("it is one of them");
            self.position(&self.earlier(index)).cmp(&Some(wanted))
        })
    }

    fn slot(&self, position: Position<&[u8]>) -> &'a [u8] {
        match self.search(position) {
            Ok(index) => self.earlier(index).own,
            Err(_) => &self.base.records(self.part)[self.base.locate(self.part, position)],
        }
    }

    /// Brings the base's slot at this position into the overlay as it is, unless the overlay has
    /// one there. Gives the slot if it is new to the overlay.
    fn take_in(&mut self, position: Position<&'a [u8]>) -> Option<&'a [u8]> {
        if self.search(position).is_ok() || self.added.contains_key(&position) {
            return None;
        }
        let in_base = self.base.locate(self.part, position);
        let own = &self.base.records(self.part)[in_base.clone()];
        self.cut_count += Records(own).count();
        self.added.insert(position, Piece { in_base, own });
        Some(own)
    }

    /// Where records share a name, the first answers for it. One index can tell which that is, and
    /// two cannot, so all of them go into the overlay once any does.
    fn take_in_namesakes(&mut self, mut unchecked: Vec<&'a [u8]>) {
        let (part, Ok(Some(index))) = (self.part, self.base.layer().part(self.part)) else {
            return;
        };
        while let Some(slot) = unchecked.pop() {
            for record in slots::records(slot) {
                index.each_named(record.name(), |namesake| {
                    unchecked.extend(self.take_in(Position::of(part, namesake)));
                });
            }
        }
    }

    /// All the pieces in order, with these slots in them. `replaced` is told of each old slot and
    /// the new one.
    fn merge_in(
        mut self,
        new_slots: &[(Position<&'a [u8]>, &'a [u8])],
        mut replaced: impl FnMut(&[u8], &[u8]),
    ) -> (usize, Vec<Piece<'a>>) {
        let mut touched = Vec::new();
        for &(position, new) in new_slots {
            touched.extend(self.take_in(position));
            touched.push(new);
        }
        self.take_in_namesakes(touched);

        let mut pieces = Vec::with_capacity(self.cuts.len() + self.added.len());
        let mut changed = self.added.clone();
        for &(position, new) in new_slots {
            let earlier = || self.earlier(self.search(position).expect("it was taken in"));
            let piece = changed.entry(position).or_insert_with(earlier);
            replaced(piece.own, new);
            piece.own = new;
        }
        let mut copied = 0;
        for (position, piece) in changed {
            let found = self.search(position);
            let (Ok(index) | Err(index)) = found;
            pieces.extend((copied..index).map(|index| self.earlier(index)));
            copied = index + usize::from(found.is_ok());
            if !piece.own.is_empty() || !piece.in_base.is_empty() {
                pieces.push(piece);
            }
        }
        pieces.extend((copied..self.cuts.len()).map(|index| self.earlier(index)));
        (self.cut_count, pieces)
    }
}

impl Payload {
    /// The slot at a position. It is empty if no record has that.
    pub(crate) fn slot(&self, part: Part, position: Position<&[u8]>) -> &[u8] {
        Pieces::of(self, part).slot(position)
    }

    /// The payload of this shape that has these slots, and the others as they are.
    ///
    /// It shares this one's base, unless its overlay would be over half the size of that. Such a
    /// change costs about as much as a whole payload anyway.
    pub(crate) fn edited(&self, shape: Shape, new_slots: &NewSlots) -> Result<Self, TooLarge> {
        let mut sum = self.sum().map(SlotSum::read).unwrap_or_default();
        let mut can_overlay = shape == self.shape() && shape.has_sum && self.base.is_in_order();
        let mut own_size = 0;
        let mut parts = Vec::new();
        for part in Part::all() {
            let own = new_slots.get(&part.place()).into_iter().flatten();
            let own = Vec::from_iter(own.map(|(position, slot)| (*position, &**slot)));
            can_overlay &= own.iter().all(|&slot| slots::is_in_order(part, slot));
            let (cut_count, pieces) =
                Pieces::of(self, part).merge_in(&own, |old, new| sum.replace(part, old, new));
            let sizes = pieces.iter().map(|it| it.own.len() + size_of::<Cut>());
            own_size += sizes.sum::<usize>();
            parts.push((part, cut_count, pieces));
        }
        let base_size = self.base.bytes().len();
        if can_overlay && own_size <= base_size / 2 && base_size + 2 * own_size <= MAX_PAYLOAD {
            return self.overlaid(shape, sum, &parts);
        }

        self.base.assert_intact();
        let mut assembly = shape.assembly(None);
        for (part, _, pieces) in parts.iter().filter(|(part, ..)| shape.serves(*part)) {
            let records = self.base.records(*part);
            let mut copied = 0;
            for piece in pieces {
                assembly.append(*part, &records[copied..piece.in_base.start]);
                assembly.append(*part, piece.own);
                copied = piece.in_base.end;
            }
            assembly.append(*part, &records[copied..]);
        }
        match shape.has_sum {
            true => Self::assemble(assembly),
            false => Self::new(assembly.finish()?).map_err(|_| TooLarge),
        }
    }

    fn overlaid(
        &self,
        shape: Shape,
        sum: SlotSum,
        parts: &[(Part, usize, Vec<Piece>)],
    ) -> Result<Self, TooLarge> {
        if parts.iter().all(|(_, _, pieces)| pieces.is_empty()) {
            return Ok(Self::whole(Arc::clone(&self.base)));
        }
        let mut records = shape.assembly(Some(sum.bytes()));
        let mut all_cuts = Vec::new();
        for (part, cut_count, pieces) in parts {
            let mut cuts = Vec::with_capacity(pieces.len());
            let mut own_end = 0;
            for piece in pieces {
                records.append(*part, piece.own);
                own_end += piece.own.len();
                cuts.push(Cut::new(piece.in_base.clone(), own_end));
            }
            all_cuts.push((*cut_count, cuts));
        }
        let overlay = write_overlay(&all_cuts, &records)?;
        Self::layered(Arc::clone(&self.base), Some(overlay)).map_err(|_| TooLarge)
    }

    /// An overlay that changes nothing, for a payload that has none.
    pub fn empty_overlay(&self) -> Vec<u8> {
        write_overlay(&[], &self.shape().assembly(self.sum().copied())).expect("it has no records")
    }

    pub fn is_due_for_folding(&self) -> bool {
        let mut size = self.overlay().map_or(0, <[u8]>::len);
        for part in Part::all() {
            for piece in Pieces::of(self, part).all_earlier() {
                size -= piece.own.len().saturating_sub(MOST_COUNTED);
            }
        }
        size >= fold_size(self.base.bytes().len())
    }

    /// The records of the base and the overlay, to be written as one payload with the same id.
    pub fn folding(&self) -> Assembly<'_> {
        let mut assembly = self.shape().assembly(self.sum().copied());
        for part in Part::all() {
            self.runs(part).for_each(|run| assembly.append(part, run));
        }
        assembly
    }

    /// A base with all the records. That takes a pass over them, if there is an overlay.
    pub fn folded(&self) -> Arc<Base> {
        self.base.assert_intact();
        if self.overlay.is_none() {
            return Arc::clone(&self.base);
        }
        let bytes = self.folding().finish().expect("`edited` checked the size");
        Arc::new(Base::owned(bytes).expect("it was just assembled"))
    }

    /// The same records on another base, which `earlier` was folded into. The overlay keeps only
    /// what has changed since then. `None` unless this payload has the base of `earlier`.
    pub fn rebased(&self, earlier: &Self, base: &Arc<Base>) -> Option<Self> {
        if self.base.hash != earlier.base.hash {
            return None;
        }
        let mut new_slots = NewSlots::new();
        for part in Part::all() {
            let (old, new) = (Pieces::of(earlier, part), Pieces::of(self, part));
            let mut positions = BTreeSet::new();
            for pieces in [&old, &new] {
                positions.extend(pieces.all_earlier().filter_map(|it| pieces.position(&it)));
            }
            let mut changed = BTreeMap::new();
            for position in positions {
                let slot = slots::without_offsets(new.slot(position));
                if slot != slots::without_offsets(old.slot(position)) {
                    changed.insert(position, slot);
                }
            }
            new_slots.insert(part.place(), changed);
        }
        let mut rebased = Self::whole(Arc::clone(base));
        if new_slots.values().any(|changed| !changed.is_empty()) {
            rebased = rebased.edited(self.shape(), &new_slots).ok()?;
        }
        rebased.counts = self.counts.clone();
        (rebased.id == self.id).then_some(rebased)
    }
}
