//! A whole directory as immutable bytes. A file is a node-local [`Header`] and then a payload, or
//! an overlay on the payload of another file. [`Snapshot`] reads either.

#[cfg(feature = "write")]
mod assemble;
mod header;
mod index;
mod layer;
mod overlay;
#[cfg(feature = "write")]
mod writer;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[cfg(feature = "write")]
pub use self::assemble::{Assembly, Plan, TooLarge};
pub use self::header::{
    Checksum, HEADER_SIZE, Header, RECLAIMED_AT, RETIRED_AT, Settings, Unreadable, base_suffix,
};
pub use self::layer::{Indexed, Layer};
#[cfg(feature = "write")]
pub use self::overlay::write_overlay;
pub use self::overlay::{Cut, Overlay, Runs};
#[cfg(feature = "write")]
pub use self::writer::{NewUser, Writer};
use crate::name::{MAX_NAME, fold};
use crate::record::{Record, Records};
use crate::{Damaged, Key, Part, Section, Table};

/// The version of a whole payload's layout.
pub const FORMAT: u32 = 1;
pub const MAX_PAYLOAD: usize = 1 << 30;
/// The size of a huge page on x86-64, and on arm64 with 4 KiB pages. The daemon puts a large
/// snapshot in such pages.
pub const HUGE_PAGE: usize = 2 << 20;

/// Names are stored folded, and keys must be folded to match.
const FOLD_CASE: u32 = 1;
/// A list of sections follows the table of contents: a u32 count, and then a `Listing` for each.
const HAS_SECTIONS: u32 = 2;
/// The payload ends in a `Sum`.
const HAS_SUM: u32 = 4;
const IS_OVERLAY: u32 = 8;

/// The sum of the hashes of a payload's records, from which its id follows. A change updates it
/// without reading the other records.
pub type Sum = [u8; 32];

/// The start of the payload.
#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Contents {
    flags: U32,
    tables: [Spans; Table::ALL.len()],
}

/// Where one table or section lies.
#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Spans {
    /// Of records, aliases aside.
    count: U32,
    records: Span,
    by_name: Span,
    by_id: Span,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Listing {
    section: U32,
    spans: Spans,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Span {
    start: U32,
    size: U32,
}

impl Span {
    #[cfg(feature = "write")]
    fn of(range: core::ops::Range<usize>) -> Self {
        Self {
            start: (range.start as u32).into(),
            size: (range.len() as u32).into(),
        }
    }

    /// No span lies in the table of contents, so zeroed bytes read as damage, never as an empty
    /// directory.
    #[inline(always)]
    fn within(self, payload: &[u8]) -> Result<&[u8], Damaged> {
        let (start, size) = (self.start.get() as usize, self.size.get() as usize);
        let rest = payload
            .get(start..)
            .filter(|_| start >= size_of::<Contents>());
        rest.and_then(|rest| rest.get(..size)).ok_or(Damaged)
    }
}

/// A base, and perhaps an overlay on it. Opens in constant time, and checks bounds on every read.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub base: Layer<'a>,
    pub overlay: Option<Overlay<'a>>,
}

impl<'a> Snapshot<'a> {
    /// Opens a whole payload, or an overlay that its base follows.
    pub fn open(bytes: &'a [u8]) -> Result<Self, Damaged> {
        match Overlay::split_off(bytes)? {
            Some((overlay, base)) => Ok(Self {
                base: Layer::open(base)?,
                overlay: Some(overlay),
            }),
            None => Self::layered(bytes, None),
        }
    }

    #[inline(always)]
    pub fn layered(base: &'a [u8], overlay: Option<&'a [u8]>) -> Result<Self, Damaged> {
        Ok(Self {
            base: Layer::open(base)?,
            overlay: match overlay {
                Some(bytes) => Some(Overlay::split_off(bytes)?.ok_or(Damaged)?.0),
                None => None,
            },
        })
    }

    #[inline(always)]
    pub fn folds_case(&self) -> bool {
        self.base.folds_case()
    }

    pub fn count(&self, table: Table) -> usize {
        let in_base = self.base.table(table).count();
        self.overlay.map_or(in_base, |overlay| {
            let with_own = in_base + overlay.layer.table(table).count();
            with_own.saturating_sub(overlay.cut_count(table.into()))
        })
    }

    /// An alias, or a name in another case where case is folded, finds the record under its own
    /// name.
    #[inline(always)]
    pub fn find(&self, table: Table, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        if self.overlay.is_some() || (matches!(key, Key::Name(_)) && self.folds_case()) {
            return self.find_in(table.into(), key);
        }
        self.base.table(table).find(key)
    }

    /// As `find`, in a section too. One that is not served has no record.
    #[inline(never)]
    pub fn find_in(&self, part: Part, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        match key {
            Key::Name(name) if self.folds_case() => match fold(name, &mut [0; MAX_NAME]) {
                Some(name) => self.find_as_spelled(part, Key::Name(name)),
                None => Ok(None),
            },
            _ => self.find_as_spelled(part, key),
        }
    }

    #[inline(always)]
    fn find_as_spelled(&self, part: Part, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        let Some(base) = self.base.part(part)? else {
            return Ok(None);
        };
        let Some(overlay) = &self.overlay else {
            return base.find(key);
        };
        if let Some(record) = overlay.layer.part(part)?.ok_or(Damaged)?.find(key)? {
            return Ok(Some(record));
        }
        let Some(record) = base.find(key)? else {
            return Ok(None);
        };
        let offset = record.bytes().as_ptr().addr() - base.records()?.as_ptr().addr();
        Ok((!overlay.hides(part, offset)?).then_some(record))
    }

    /// A payload that does not serve a section differs from one that has no such records.
    pub fn serves(&self, section: Section) -> Result<bool, Damaged> {
        Ok(self.base.part(section.into())?.is_some())
    }

    /// The bytes of a part's records and aliases, in the order of enumeration.
    pub fn runs(&self, part: impl Into<Part>) -> Result<Runs<'a>, Damaged> {
        let part = part.into();
        let records = |layer: Layer<'a>| layer.part(part)?.map_or(Ok(&[][..]), |it| it.records());
        let base = records(self.base)?;
        Ok(match &self.overlay {
            Some(overlay) => Runs::new(base, records(overlay.layer)?, overlay.cuts(part)?),
            None => Runs::new(base, &[], &[]),
        })
    }

    /// Every record of a part, in the order of enumeration.
    pub fn records<P: Into<Part>>(
        &self,
        part: P,
    ) -> Result<impl Iterator<Item = Result<Record<'a>, Damaged>> + use<'a, P>, Damaged> {
        let records = |run: Result<&'a [u8], Damaged>| {
            Records(run.unwrap_or_default()).chain(run.err().map(Err))
        };
        Ok(self.runs(part)?.flat_map(records))
    }
}
