//! A whole directory as immutable bytes. A file is a node-local [`Header`] and then the payload
//! that [`Snapshot`] reads.

#[cfg(feature = "write")]
mod assemble;
mod header;
mod index;
#[cfg(feature = "write")]
mod writer;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

#[cfg(feature = "write")]
pub use self::assemble::{Assembly, TooLarge};
pub use self::header::{HEADER_SIZE, Header, RECLAIMED_AT, RETIRED_AT, Settings, Unreadable};
#[cfg(feature = "write")]
pub use self::writer::{NewUser, Writer};
use crate::name::{MAX_NAME, fold};
use crate::record::{Record, Records};
use crate::{Damaged, Key, Part, Section, Table};

pub const FORMAT: u32 = 1;
pub const MAX_PAYLOAD: usize = 1 << 30;
/// The size of a huge page on x86-64, and on arm64 with 4 KiB pages. The daemon puts a large
/// snapshot in such pages.
pub const HUGE_PAGE: usize = 2 << 20;

/// Names are stored folded, and keys must be folded to match.
const FOLD_CASE: u32 = 1;
/// A list of sections follows the table of contents: a u32 count, and then a `Listing` for each.
const HAS_SECTIONS: u32 = 2;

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

/// Opens in constant time, and checks bounds on every read.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    payload: &'a [u8],
    contents: &'a Contents,
}

impl<'a> Snapshot<'a> {
    #[inline(always)]
    pub fn open(payload: &'a [u8]) -> Result<Self, Damaged> {
        let (contents, _) = Contents::ref_from_prefix(payload).map_err(|_| Damaged)?;
        Ok(Self { payload, contents })
    }

    pub fn folds_case(&self) -> bool {
        self.contents.flags.get() & FOLD_CASE != 0
    }

    pub fn count(&self, table: Table) -> usize {
        self.spans(table).count.get() as usize
    }

    /// Every record of a table, in the order of enumeration.
    pub fn records(&self, table: Table) -> Result<Records<'a>, Damaged> {
        self.span(self.spans(table).records).map(Records)
    }

    /// An alias, or a name in another case where case is folded, finds the record under its own
    /// name.
    #[inline(always)]
    pub fn find(&self, table: Table, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        let spans = self.spans(table);
        match key {
            Key::Id(id) => {
                let (slots, records) = (self.span(spans.by_id)?, self.span(spans.records)?);
                index::find(slots, records, index::hash_id(id), |record| {
                    record.id() == id
                })
            }
            Key::Name(name) if self.folds_case() => self.find_folded(spans, name),
            Key::Name(name) => self.find_name(spans, name),
        }
    }

    /// The section, or `None` if this payload does not serve it.
    pub fn section(&self, section: Section) -> Result<Option<SectionTable<'a>>, Damaged> {
        if self.contents.flags.get() & HAS_SECTIONS == 0 {
            return Ok(None);
        }
        let rest = self.payload.get(size_of::<Contents>()..).ok_or(Damaged)?;
        let (count, mut rest) = U32::read_from_prefix(rest).map_err(|_| Damaged)?;
        for _ in 0..count.get() {
            let (listing, after) = Listing::ref_from_prefix(rest).map_err(|_| Damaged)?;
            if listing.section.get() == section as u32 {
                return Ok(Some(SectionTable {
                    snapshot: *self,
                    spans: &listing.spans,
                }));
            }
            rest = after;
        }
        Ok(None)
    }

    /// Every record of a table or section, or `None` for a section that this payload does not
    /// serve.
    pub fn part(&self, part: Part) -> Result<Option<Records<'a>>, Damaged> {
        match part {
            Part::Table(table) => self.records(table).map(Some),
            Part::Section(section) => match self.section(section)? {
                Some(table) => table.records().map(Some),
                None => Ok(None),
            },
        }
    }

    #[inline(never)]
    fn find_folded(&self, spans: &Spans, name: &[u8]) -> Result<Option<Record<'a>>, Damaged> {
        fold(name, &mut [0; MAX_NAME]).map_or(Ok(None), |name| self.find_name(spans, name))
    }

    #[inline(always)]
    fn find_name(&self, spans: &Spans, name: &[u8]) -> Result<Option<Record<'a>>, Damaged> {
        let (slots, records) = (self.span(spans.by_name)?, self.span(spans.records)?);
        match index::find(slots, records, index::hash_name(name), |record| {
            record.name().iter().eq(name)
        })? {
            Some(alias) if alias.is_alias() => {
                Record::parse(records.get(alias.id() as usize..).ok_or(Damaged)?).map(Some)
            }
            found => Ok(found),
        }
    }

    /// Every name that finds a record of this table without being its name, with that record.
    pub fn aliases(&self, table: Table) -> impl Iterator<Item = (&'a [u8], Record<'a>)> + use<'a> {
        let records = self.span(self.spans(table).records).unwrap_or_default();
        let mut rest = records;
        let all = core::iter::from_fn(move || {
            let record = Record::parse(rest).ok()?;
            rest = rest.get(record.bytes().len()..)?;
            Some(record)
        });
        all.filter(Record::is_alias).filter_map(move |alias| {
            Some((
                alias.name(),
                Record::parse(records.get(alias.id() as usize..)?).ok()?,
            ))
        })
    }

    #[inline(always)]
    fn spans(&self, table: Table) -> &'a Spans {
        &self.contents.tables[table as usize]
    }

    /// No span lies in the table of contents, so zeroed bytes read as damage, never as an empty
    /// directory.
    #[inline(always)]
    fn span(&self, span: Span) -> Result<&'a [u8], Damaged> {
        let (start, size) = (span.start.get() as usize, span.size.get() as usize);
        let rest = self
            .payload
            .get(start..)
            .filter(|_| start >= size_of::<Contents>());
        rest.and_then(|rest| rest.get(..size)).ok_or(Damaged)
    }
}

/// The records of one section.
#[derive(Clone, Copy)]
pub struct SectionTable<'a> {
    snapshot: Snapshot<'a>,
    spans: &'a Spans,
}

impl<'a> SectionTable<'a> {
    pub fn count(&self) -> usize {
        self.spans.count.get() as usize
    }

    pub fn records(&self) -> Result<Records<'a>, Damaged> {
        self.snapshot.span(self.spans.records).map(Records)
    }

    /// Finds a record by its name or an alias, in any case where case is folded.
    pub fn find(&self, name: &[u8]) -> Result<Option<Record<'a>>, Damaged> {
        if self.snapshot.folds_case() {
            self.snapshot.find_folded(self.spans, name)
        } else {
            self.snapshot.find_name(self.spans, name)
        }
    }
}
