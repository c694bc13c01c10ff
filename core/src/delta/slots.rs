//! Gives each record a position, by which an edit finds it again.
//!
//! A *slot* is all the records of a part that share a position, with their aliases. That is one
//! record, unless several accounts share an id.

use std::borrow::Cow;
use std::ops::Range;

use bincode::{Decode, Encode};
use nsswarm_proto::record::{Record, Records};

use crate::kinds::Order;

/// Where in an alias the snapshot format keeps the offset of its record.
const ALIAS_TARGET: Range<usize> = 8..12;

/// The slots of a part ascend by position. `N` holds a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum Position<N> {
    Id(u32),
    Name(N),
}

impl Position<Vec<u8>> {
    pub(super) fn borrowed(&self) -> Position<&[u8]> {
        match self {
            Self::Id(id) => Position::Id(*id),
            Self::Name(name) => Position::Name(name),
        }
    }
}

impl Position<&[u8]> {
    pub(super) fn owned(self) -> Position<Vec<u8>> {
        match self {
            Self::Id(id) => Position::Id(id),
            Self::Name(name) => Position::Name(name.into()),
        }
    }
}

/// Steps through the slots of one part.
pub(crate) struct Slots<'a> {
    records: &'a [u8],
    order: Order,
    /// The users' records, for `Order::AsUsers`.
    users: Records<'a>,
    /// Where the next slot begins.
    offset: usize,
    /// The position of the next slot. `None` at the end.
    pub position: Option<Position<&'a [u8]>>,
}

impl<'a> Slots<'a> {
    pub(super) fn new(records: &'a [u8], order: Order, users: &'a [u8]) -> Self {
        let mut slots = Self {
            records,
            order,
            users: Records(users),
            offset: 0,
            position: None,
        };
        if let Ok(first) = Record::parse(records) {
            slots.position = Some(slots.position_of(first));
        }
        slots
    }

    /// Takes all slots before `wanted` as one run of bytes, and then the slot there, which is
    /// empty if no record has that position.
    pub(super) fn take_through(&mut self, wanted: Position<&[u8]>) -> (&'a [u8], &'a [u8]) {
        let start = self.offset;
        while self.position.is_some_and(|position| position < wanted) {
            self.advance();
        }
        let middle = self.offset;
        if self.position == Some(wanted) {
            self.advance();
        }
        self.records[start..self.offset].split_at(middle - start)
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.records[self.offset..]
    }

    /// Steps over one slot. A record that is out of order joins the slot before it, so that any
    /// payload has slots that ascend.
    fn advance(&mut self) {
        let own = self.position.take();
        let mut is_first = true;
        while let Ok(record) = Record::parse(self.rest()) {
            if !is_first && !record.is_alias() {
                let position = Some(self.position_of(record));
                if position > own {
                    self.position = position;
                    return;
                }
            }
            is_first = false;
            self.offset += record.bytes().len();
        }
    }

    /// Call it once for each record that is no alias, in order.
    fn position_of(&mut self, record: Record<'a>) -> Position<&'a [u8]> {
        match self.order {
            Order::ById => Position::Id(record.id()),
            Order::ByName => Position::Name(record.name()),
            Order::AsUsers => match self.users.next() {
                Some(Ok(user)) => Position::Id(user.id()),
                _ => Position::Name(record.name()),
            },
        }
    }
}

/// Every record of a slot, its aliases included.
pub(super) fn records(mut slot: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let record = Record::parse(slot).ok()?;
        slot = &slot[record.bytes().len()..];
        Some(record)
    })
}

/// The slot with the offset in each alias set to zero. One new record moves all later offsets, and
/// the assembly of a payload fills them in again.
pub(super) fn without_offsets(slot: &[u8]) -> Cow<'_, [u8]> {
    let mut bytes = Cow::Borrowed(slot);
    let mut offset = 0;
    for record in records(slot) {
        if record.is_alias() {
            bytes.to_mut()[offset..][ALIAS_TARGET].fill(0);
        }
        offset += record.bytes().len();
    }
    bytes
}
