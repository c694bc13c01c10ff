//! The change of one slot.

use std::borrow::Cow;
use std::mem;

use bincode::{Decode, Encode};
use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::snapshot::Writer;

use super::Mismatch;
use crate::kinds::{Kind, List};
use crate::list_edit::{Hunks, ListEdit};
use crate::payload::slots::{self, Position};

/// What one slot held before a change, and what it holds after it. Either may be empty.
///
/// Where a record with a list stays, the items that stay too are left out. So for one new member of
/// a large group, `old` is the group with no members and `new` is the group with that one.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Edit {
    pub(super) position: Position<Vec<u8>>,
    pub(super) old: Vec<u8>,
    pub(super) new: Vec<u8>,
    /// `None` if no item was left out.
    hunks: Option<Hunks>,
}

impl Edit {
    /// The edit that turns the slot `old` into `new`, if they differ.
    pub(super) fn between(
        position: Position<&[u8]>,
        old: &[u8],
        new: &[u8],
        kind: Option<&Kind>,
    ) -> Option<Self> {
        let old = slots::without_offsets(old);
        let new = slots::without_offsets(new);
        if old == new {
            return None;
        }
        if let Some(before) = ListSlot::of(&old, kind)
            && let Some(after) = ListSlot::of(&new, kind)
            && before.record.name() == after.record.name()
        {
            return Some(Self::of_lists(position, &before, &after));
        }
        Some(Self {
            position: position.owned(),
            old: old.into_owned(),
            new: new.into_owned(),
            hunks: None,
        })
    }

    fn of_lists(position: Position<&[u8]>, old: &ListSlot, new: &ListSlot) -> Self {
        let edit = ListEdit::between(&old.items, &new.items);
        Self {
            position: position.owned(),
            old: old.with_items(&edit.removed),
            new: new.with_items(&edit.added),
            hunks: Some(edit.hunks),
        }
    }

    /// What the edits, in turn, make of the slot that they were made for. Only the id of the whole
    /// payload shows that it was that slot. A list is taken apart and put together once.
    pub(super) fn apply_all<'a>(
        edits: &[&'a Self],
        mut slot: &'a [u8],
        kind: Option<&'a Kind>,
    ) -> Result<Cow<'a, [u8]>, Mismatch> {
        let mut list: Option<ListSlot> = None;
        for edit in edits {
            let Some(hunks) = &edit.hunks else {
                (slot, list) = (&edit.new, None);
                continue;
            };
            let before = list.or_else(|| ListSlot::of(slot, kind)).ok_or(Mismatch)?;
            let mut after = ListSlot::of(&edit.new, kind).ok_or(Mismatch)?;
            after.items = hunks.apply(&before.items, &after.items).ok_or(Mismatch)?;
            list = Some(after);
        }
        Ok(list.map_or(slot.into(), |list| list.with_items(&list.items).into()))
    }

    pub(super) fn invert(&mut self) {
        mem::swap(&mut self.old, &mut self.new);
        self.hunks.iter_mut().for_each(Hunks::invert);
    }

    /// Every record and alias of the slot, from before and after.
    pub fn touched(&self) -> impl Iterator<Item = Record<'_>> {
        slots::records(&self.old).chain(slots::records(&self.new))
    }

    /// About how many bytes the edit takes.
    pub(super) fn size(&self) -> usize {
        let hunks = self.hunks.as_ref().map_or(0, Hunks::size);
        size_of::<Self>() + self.old.len() + self.new.len() + hunks
    }
}

/// A slot that has a single record, of a kind with a list.
struct ListSlot<'a> {
    kind: &'a Kind,
    list: &'a List,
    record: Record<'a>,
    items: Vec<&'a [u8]>,
    aliases: &'a [u8],
}

impl<'a> ListSlot<'a> {
    fn of(slot: &'a [u8], kind: Option<&'a Kind>) -> Option<Self> {
        let kind = kind?;
        let list = kind.list.as_ref()?;
        let record = Record::parse(slot).ok()?;
        let aliases = &slot[record.bytes().len()..];
        if Records(aliases).next().is_some() {
            return None;
        }
        Some(Self {
            kind,
            list,
            record,
            items: (list.items)(record),
            aliases,
        })
    }

    /// The bytes of the slot, with these items in its list.
    fn with_items(&self, items: &[&[u8]]) -> Vec<u8> {
        let mut writer = Writer::default();
        (self.list.write)(self.record, items, self.kind.part, &mut writer);
        let record = writer.records(self.kind.part).ok().flatten();
        [record.unwrap_or_default(), self.aliases].concat()
    }
}
