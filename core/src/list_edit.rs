//! The change of a list, without the items that stay.

use std::mem;

use bincode::{Decode, Encode};
use imara_diff::{Algorithm, Diff, InternedInput};

/// Where the removed and the added items lie in a list.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Hunks(Vec<Hunk>);

/// So many items stay, then so many go, and so many come in their place.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
struct Hunk {
    kept: usize,
    removed: usize,
    added: usize,
}

pub(crate) struct ListEdit<'a> {
    pub hunks: Hunks,
    pub removed: Vec<&'a [u8]>,
    pub added: Vec<&'a [u8]>,
}

impl<'a> ListEdit<'a> {
    pub(crate) fn between(old: &[&'a [u8]], new: &[&'a [u8]]) -> Self {
        // Most edits are in one place, so only the middle is worth hashing.
        let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let pairs = old[start..].iter().rev().zip(new[start..].iter().rev());
        let end = pairs.take_while(|(old, new)| old == new).count();
        let before = &old[start..old.len() - end];
        let after = &new[start..new.len() - end];

        let mut input = InternedInput::default();
        input.update_before(before.iter().copied());
        input.update_after(after.iter().copied());
        let mut edit = Self {
            hunks: Hunks(Vec::new()),
            removed: Vec::new(),
            added: Vec::new(),
        };
        let mut done = 0;
        for hunk in Diff::compute(Algorithm::Myers, &input).hunks() {
            let gone = hunk.before.start as usize..hunk.before.end as usize;
            let come = hunk.after.start as usize..hunk.after.end as usize;
            edit.hunks.0.push(Hunk {
                kept: start + gone.start - done,
                removed: gone.len(),
                added: come.len(),
            });
            done = start + gone.end;
            edit.removed.extend(&before[gone]);
            edit.added.extend(&after[come]);
        }
        edit
    }
}

impl Hunks {
    /// The list that they make of `old`. `None` if they do not fit it.
    pub(crate) fn apply<'a>(
        &self,
        mut old: &[&'a [u8]],
        mut added: &[&'a [u8]],
    ) -> Option<Vec<&'a [u8]>> {
        let mut items = Vec::with_capacity(old.len() + added.len());
        for hunk in &self.0 {
            items.extend_from_slice(old.split_off(..hunk.kept)?);
            old.split_off(..hunk.removed)?;
            items.extend_from_slice(added.split_off(..hunk.added)?);
        }
        items.extend_from_slice(old);
        Some(items)
    }

    pub(crate) fn invert(&mut self) {
        for hunk in &mut self.0 {
            mem::swap(&mut hunk.removed, &mut hunk.added);
        }
    }

    /// About how many bytes they take.
    pub(crate) fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}
