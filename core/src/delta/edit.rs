//! The change of one slot.

use std::borrow::Cow;
use std::mem;

use bincode::{Decode, Encode};
use imara_diff::{Algorithm, Diff, InternedInput};
use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::snapshot::Writer;

use super::Mismatch;
use super::slots::{self, Position};
use crate::kinds::{Kind, List};

/// What one slot held before a change, and what it holds after it. Either may be empty.
///
/// Where a record with a list stays, the items that stay too are left out. So for one new member of
/// a large group, `old` is the group with no members and `new` is the group with that one.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Edit {
    pub(super) position: Position<Vec<u8>>,
    pub(super) old: Vec<u8>,
    pub(super) new: Vec<u8>,
    /// Where the removed and added items lie in the list. `None` if no item was left out.
    hunks: Option<Vec<Hunk>>,
}

/// So many items stay, then so many go, and so many come in their place.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
struct Hunk {
    kept: usize,
    removed: usize,
    added: usize,
}

impl Edit {
    /// The edit that turns the slot `old` into `new`, if they differ.
    pub(super) fn between(
        position: Position<&[u8]>,
        old: &[u8],
        new: &[u8],
        kind: Option<&Kind>,
    ) -> Option<Self> {
        if old == new {
            return None;
        }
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
        // Most edits are in one place, so only the middle is worth hashing.
        let pairs = old.items.iter().zip(&new.items);
        let start = pairs.take_while(|(old, new)| old == new).count();
        let pairs = old.items[start..].iter().rev();
        let pairs = pairs.zip(new.items[start..].iter().rev());
        let end = pairs.take_while(|(old, new)| old == new).count();
        let before = &old.items[start..old.items.len() - end];
        let after = &new.items[start..new.items.len() - end];

        let mut input = InternedInput::default();
        input.update_before(before.iter().copied());
        input.update_after(after.iter().copied());
        let mut hunks = Vec::new();
        let mut removed = Vec::new();
        let mut added = Vec::new();
        let mut done = 0;
        for hunk in Diff::compute(Algorithm::Myers, &input).hunks() {
            let gone = hunk.before.start as usize..hunk.before.end as usize;
            let come = hunk.after.start as usize..hunk.after.end as usize;
            hunks.push(Hunk {
                kept: start + gone.start - done,
                removed: gone.len(),
                added: come.len(),
            });
            done = start + gone.end;
            removed.extend(&before[gone]);
            added.extend(&after[come]);
        }
        Self {
            position: position.owned(),
            old: old.with_items(&removed),
            new: new.with_items(&added),
            hunks: Some(hunks),
        }
    }

    /// What the edit makes of the slot that it was made for. Only the id of the whole payload
    /// shows that it was that slot.
    pub(super) fn apply(
        &self,
        slot: &[u8],
        kind: Option<&Kind>,
    ) -> Result<Cow<'_, [u8]>, Mismatch> {
        let Some(hunks) = &self.hunks else {
            return Ok(Cow::Borrowed(&self.new));
        };
        let before = ListSlot::of(slot, kind).ok_or(Mismatch)?;
        let after = ListSlot::of(&self.new, kind).ok_or(Mismatch)?;
        let mut old_items = before.items.as_slice();
        let mut added = after.items.as_slice();
        let mut items = Vec::with_capacity(old_items.len() + added.len());
        for hunk in hunks {
            items.extend(old_items.split_off(..hunk.kept).ok_or(Mismatch)?);
            old_items.split_off(..hunk.removed).ok_or(Mismatch)?;
            items.extend(added.split_off(..hunk.added).ok_or(Mismatch)?);
        }
        items.extend(old_items);
        Ok(Cow::Owned(after.with_items(&items)))
    }

    pub(super) fn invert(&mut self) {
        mem::swap(&mut self.old, &mut self.new);
        for hunk in self.hunks.iter_mut().flatten() {
            mem::swap(&mut hunk.removed, &mut hunk.added);
        }
    }

    /// Every record and alias of the slot, from before and after.
    pub fn touched(&self) -> impl Iterator<Item = Record<'_>> {
        slots::records(&self.old).chain(slots::records(&self.new))
    }

    /// About how many bytes the edit takes.
    pub(super) fn size(&self) -> usize {
        let hunks = self.hunks.as_deref().unwrap_or_default();
        size_of::<Self>() + self.old.len() + self.new.len() + size_of_val(hunks)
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
