//! An overlay: the records that have changed since a base was made, and where each belongs.
//!
//! The bytes are a `Start`, a `PartCuts` for each part, the cuts, and a payload with the records.

use core::ops::Range;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Contents, IS_OVERLAY, Layer, Span};
use crate::{Damaged, Part};

#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Start {
    /// Zeros but for `IS_OVERLAY`. A reader that takes an overlay for a whole payload thus finds
    /// damage, and never a directory with accounts missing.
    contents: Contents,
    /// The records. The overlay ends where they do.
    payload: Span,
    /// A `PartCuts` for each part, by `Part::place`.
    parts: Span,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct PartCuts {
    /// How many records of the base are cut out, aliases aside.
    count: U32,
    cuts: Span,
}

/// Replaces the base's bytes `start..end` with the overlay's next records. An insertion has an empty
/// range, and a deletion has no records. The cuts of a part ascend.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Cut {
    start: U32,
    end: U32,
    /// Where its records end in the overlay. They begin where those of the cut before it end.
    own_end: U32,
}

impl Cut {
    pub fn new(in_base: Range<usize>, own_end: usize) -> Self {
        Self {
            start: (in_base.start as u32).into(),
            end: (in_base.end as u32).into(),
            own_end: (own_end as u32).into(),
        }
    }

    #[inline(always)]
    pub fn in_base(&self) -> Range<usize> {
        self.start.get() as usize..self.end.get() as usize
    }

    pub fn own_end(&self) -> usize {
        self.own_end.get() as usize
    }
}

#[derive(Clone, Copy)]
pub struct Overlay<'a> {
    bytes: &'a [u8],
    parts: &'a [PartCuts],
    pub layer: Layer<'a>,
}

impl<'a> Overlay<'a> {
    /// The overlay that `bytes` begins with, and the bytes after it. `None` if they begin with none.
    #[inline(always)]
    pub fn split_off(bytes: &'a [u8]) -> Result<Option<(Self, &'a [u8])>, Damaged> {
        let (flags, _) = U32::read_from_prefix(bytes).map_err(|_| Damaged)?;
        if flags.get() & IS_OVERLAY == 0 {
            return Ok(None);
        }
        let (start, _) = Start::ref_from_prefix(bytes).map_err(|_| Damaged)?;
        let payload = start.payload;
        let end = payload.start.get() as usize + payload.size.get() as usize;
        let overlay = Self {
            bytes,
            parts: FromBytes::ref_from_bytes(start.parts.within(bytes)?).map_err(|_| Damaged)?,
            layer: Layer::open(payload.within(bytes)?)?,
        };
        Ok(Some((overlay, bytes.get(end..).ok_or(Damaged)?)))
    }

    #[inline(always)]
    pub fn cuts(&self, part: Part) -> Result<&'a [Cut], Damaged> {
        match self.parts.get(part.place()) {
            Some(own) => {
                FromBytes::ref_from_bytes(own.cuts.within(self.bytes)?).map_err(|_| Damaged)
            }
            None => Ok(&[]),
        }
    }

    /// How many of the base's records in this part are cut out.
    pub fn cut_count(&self, part: Part) -> usize {
        let own = self.parts.get(part.place());
        own.map_or(0, |own| own.count.get() as usize)
    }

    /// Whether the record at this offset among the base's is cut out.
    #[inline(always)]
    pub(super) fn hides(&self, part: Part, offset: usize) -> Result<bool, Damaged> {
        let cuts = self.cuts(part)?;
        let next = cuts.partition_point(|cut| cut.in_base().end <= offset);
        Ok(cuts
            .get(next)
            .is_some_and(|it| it.in_base().start <= offset))
    }
}

/// The bytes of an overlay. `parts` has, by `Part::place`, how many records are cut out, and the
/// cuts.
#[cfg(feature = "write")]
pub fn write_overlay(
    parts: &[(usize, alloc::vec::Vec<Cut>)],
    records: &super::Assembly,
) -> Result<alloc::vec::Vec<u8>, super::TooLarge> {
    let plan = records.plan()?;
    let listed = size_of::<Start>()..size_of::<Start>() + parts.len() * size_of::<PartCuts>();
    let cuts_size: usize = parts.iter().map(|(_, cuts)| cuts.as_bytes().len()).sum();
    let payload = listed.end + cuts_size..listed.end + cuts_size + plan.size();
    let mut start = Start {
        payload: Span::of(payload.clone()),
        parts: Span::of(listed.clone()),
        ..Start::default()
    };
    start.contents.flags = IS_OVERLAY.into();

    let mut bytes = alloc::vec::Vec::with_capacity(payload.end);
    bytes.extend_from_slice(start.as_bytes());
    let mut next = listed.end;
    for (count, cuts) in parts {
        let end = next + cuts.as_bytes().len();
        let own = PartCuts {
            count: (*count as u32).into(),
            cuts: Span::of(next..end),
        };
        bytes.extend_from_slice(own.as_bytes());
        next = end;
    }
    for (_, cuts) in parts {
        bytes.extend_from_slice(cuts.as_bytes());
    }
    bytes.resize(payload.end, 0);
    plan.write(&mut bytes[payload]);
    Ok(bytes)
}

/// The records of one part in their order, as runs of bytes from the base and the overlay in turn.
#[derive(Clone)]
pub struct Runs<'a> {
    base: &'a [u8],
    own: &'a [u8],
    cuts: core::slice::Iter<'a, Cut>,
    /// How far the base has been read. `None` at the end.
    base_at: Option<usize>,
    own_at: usize,
    /// The cut whose own records come next.
    reached: Option<Cut>,
}

impl<'a> Runs<'a> {
    pub(super) fn new(base: &'a [u8], own: &'a [u8], cuts: &'a [Cut]) -> Self {
        Self {
            base,
            own,
            cuts: cuts.iter(),
            base_at: Some(0),
            own_at: 0,
            reached: None,
        }
    }
}

impl<'a> Iterator for Runs<'a> {
    type Item = Result<&'a [u8], Damaged>;

    fn next(&mut self) -> Option<Self::Item> {
        if let Some(cut) = self.reached.take() {
            let start = core::mem::replace(&mut self.own_at, cut.own_end());
            return Some(self.own.get(start..cut.own_end()).ok_or(Damaged));
        }
        let start = self.base_at?;
        self.reached = self.cuts.next().copied();
        self.base_at = self.reached.map(|cut| cut.in_base().end);
        let end = self.reached.map(|cut| cut.in_base().start);
        let run = self.base.get(start..end.unwrap_or(self.base.len()));
        Some(run.ok_or(Damaged))
    }
}
