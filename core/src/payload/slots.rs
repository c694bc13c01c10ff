//! Gives each record a position, by which an edit finds it again.
//!
//! A *slot* is all the records of a part that share a position, with their aliases. That is one
//! record, unless several accounts share an id.

use std::borrow::Cow;
use std::ops::Range;

use bincode::{Decode, Encode};
use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::{Part, Section, Table};

/// Where in an alias the snapshot format keeps the offset of its record.
const ALIAS_TARGET: Range<usize> = 8..12;

/// The slots of a part ascend by position. `N` holds a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum Position<N> {
    Id(u32),
    Name(N),
}

impl Position<Vec<u8>> {
    pub(crate) fn borrowed(&self) -> Position<&[u8]> {
        match self {
            Self::Id(id) => Position::Id(*id),
            Self::Name(name) => Position::Name(name),
        }
    }
}

impl<'a> Position<&'a [u8]> {
    /// The position of a record that is no alias.
    pub(crate) fn of(part: Part, record: Record<'a>) -> Self {
        let is_by_name = match part {
            // The users come first, and then the non-directory members.
            Part::Table(Table::Members) => record.id() == 0,
            Part::Table(table) => table == Table::Netgroups,
            Part::Section(section) => matches!(
                section,
                Section::Automount
                    | Section::Rosters
                    | Section::Bars
                    | Section::Hbac
                    | Section::HbacHosts
                    | Section::Sudo
                    | Section::SubidRanges
            ),
        };
        match is_by_name {
            true => Self::Name(record.name()),
            false => Self::Id(record.id()),
        }
    }

    /// The position of the slot that `bytes` begins with.
    pub(super) fn of_slot(part: Part, bytes: &'a [u8]) -> Option<Self> {
        Some(Self::of(part, Record::parse(bytes).ok()?))
    }

    pub(crate) fn owned(self) -> Position<Vec<u8>> {
        match self {
            Self::Id(id) => Position::Id(id),
            Self::Name(name) => Position::Name(name.into()),
        }
    }
}

/// A slot's position and its bytes.
pub(crate) type Slot<'a> = (Position<&'a [u8]>, &'a [u8]);

/// The slots in a run of records. A record that is out of order joins the slot before it, so that
/// any payload has slots that ascend.
pub(crate) fn slots(part: Part, mut rest: &[u8]) -> impl Iterator<Item = Slot<'_>> {
    let mut next = Record::parse(rest).ok();
    std::iter::from_fn(move || {
        let first = next?;
        let position = Position::of(part, first);
        let mut size = first.bytes().len();
        loop {
            next = Record::parse(&rest[size..]).ok();
            match next {
                Some(record) if record.is_alias() || Position::of(part, record) <= position => {
                    size += record.bytes().len();
                }
                _ => return Some((position, rest.split_off(..size)?)),
            }
        }
    })
}

/// Whether each record of the slot has the slot's position.
pub(super) fn is_in_order(part: Part, (position, slot): Slot) -> bool {
    Records(slot).all(|record| record.is_ok_and(|it| Position::of(part, it) == position))
}

/// Every record in some bytes, the aliases included.
pub(crate) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        let record = Record::parse(bytes).ok()?;
        bytes = &bytes[record.bytes().len()..];
        Some(record)
    })
}

/// The slot with the offset in each alias set to zero. One new record moves all later offsets, and
/// the assembly of a payload fills them in again.
pub(crate) fn without_offsets(slot: &[u8]) -> Cow<'_, [u8]> {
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
