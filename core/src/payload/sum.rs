//! A payload's id. It follows from the sum of the hashes of its slots, so a change updates it
//! without reading the others, and a base with an overlay has the id of the same records in one.

use nsswarm_proto::snapshot::{Layer, Sum};
use nsswarm_proto::{Part, Table};

use super::base::records_of;
use super::{PayloadId, Shape, slots};
use crate::two_threads;

/// Two numbers of 128 bits, each of which wraps around.
#[derive(Clone, Copy, Default)]
pub(super) struct SlotSum([u128; 2]);

impl SlotSum {
    /// The sum of a whole payload.
    pub(super) fn of(layer: Layer) -> Self {
        let of_part = |part| {
            let slots = slots::slots(part, records_of(layer, part));
            let sums = slots.map(|(_, slot)| Self::of_slot(part, slot));
            sums.fold(Self::default(), Self::plus)
        };
        // The users are about half the work.
        let users = Part::Table(Table::Users);
        let others = Part::all().filter(|&part| part != users).map(of_part);
        let (of_others, of_users) = two_threads::join(
            layer.table(Table::Users).count(),
            || others.fold(Self::default(), Self::plus),
            || of_part(users),
        );
        of_others.plus(of_users)
    }

    fn plus(self, other: Self) -> Self {
        Self([0, 1].map(|half| self.0[half].wrapping_add(other.0[half])))
    }

    pub(super) fn read(bytes: &Sum) -> Self {
        let (halves, _) = bytes.as_chunks();
        Self([halves[0], halves[1]].map(u128::from_le_bytes))
    }

    pub(super) fn bytes(self) -> Sum {
        let mut bytes = Sum::default();
        bytes.copy_from_slice(self.0.map(u128::to_le_bytes).as_flattened());
        bytes
    }

    /// Takes out the slot `old`, and adds `new`. Either may be empty.
    pub(super) fn replace(&mut self, part: Part, old: &[u8], new: &[u8]) {
        let (old, new) = (Self::of_slot(part, old), Self::of_slot(part, new));
        for (half, own) in self.0.iter_mut().enumerate() {
            *own = own.wrapping_sub(old.0[half]).wrapping_add(new.0[half]);
        }
    }

    fn of_slot(part: Part, slot: &[u8]) -> Self {
        if slot.is_empty() {
            return Self::default();
        }
        let key = [part.place() as u8; blake3::KEY_LEN];
        Self::read(blake3::keyed_hash(&key, &slots::without_offsets(slot)).as_bytes())
    }
}

pub(super) fn id(sum: &Sum, shape: Shape) -> PayloadId {
    let [a, b, c, d] = shape.parts.to_le_bytes();
    blake3::keyed_hash(sum, &[a, b, c, d, shape.folds_case.into()])
}
