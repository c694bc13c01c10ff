//! A whole directory as immutable bytes. A file is a node-local [`Header`] and then the payload that [`Snapshot`] reads.

mod header;
mod index;
#[cfg(feature = "write")]
mod writer;

use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub use self::header::{HEADER_SIZE, Header, RECLAIMED_AT, RETIRED_AT, Settings, Unreadable};
#[cfg(feature = "write")]
pub use self::writer::{NewUser, Offset, TooLarge, Writer};
use crate::name::{MAX_NAME, fold};
use crate::record::{Record, Records};
use crate::{Damaged, Key, Table};

pub const FORMAT: u32 = 1;
pub const MAX_PAYLOAD: usize = 1 << 30;

/// Names are stored folded, and keys must be folded to match.
const FOLD_CASE: u32 = 1;

/// The start of the payload.
#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Contents {
    flags: U32,
    tables: [Parts; Table::ALL.len()],
}

#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Parts {
    /// Of records, aliases aside.
    count: U32,
    records: Span,
    by_name: Span,
    by_id: Span,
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
        self.parts(table).count.get() as usize
    }

    /// Every record of a table, in the order of enumeration.
    pub fn records(&self, table: Table) -> Result<Records<'a>, Damaged> {
        self.span(self.parts(table).records).map(Records)
    }

    /// An alias, or a name in another case where case is folded, finds the record under its own name.
    #[inline(always)]
    pub fn find(&self, table: Table, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        let parts = self.parts(table);
        match key {
            Key::Id(id) => {
                let (slots, records) = (self.span(parts.by_id)?, self.span(parts.records)?);
                index::find(slots, records, index::hash_id(id), |record| record.id() == id)
            }
            Key::Name(name) if self.folds_case() => self.find_folded(parts, name),
            Key::Name(name) => self.find_name(parts, name),
        }
    }

    #[inline(never)]
    fn find_folded(&self, parts: &Parts, name: &[u8]) -> Result<Option<Record<'a>>, Damaged> {
        fold(name, &mut [0; MAX_NAME]).map_or(Ok(None), |name| self.find_name(parts, name))
    }

    #[inline(always)]
    fn find_name(&self, parts: &Parts, name: &[u8]) -> Result<Option<Record<'a>>, Damaged> {
        let (slots, records) = (self.span(parts.by_name)?, self.span(parts.records)?);
        match index::find(slots, records, index::hash_name(name), |record| record.name().iter().eq(name))? {
            Some(alias) if alias.is_alias() => {
                Record::parse(records.get(alias.id() as usize..).ok_or(Damaged)?).map(Some)
            }
            found => Ok(found),
        }
    }

    /// Every name that finds a record of this table without being its name, with that record.
    pub fn aliases(&self, table: Table) -> impl Iterator<Item = (&'a [u8], Record<'a>)> + use<'a> {
        let records = self.span(self.parts(table).records).unwrap_or_default();
        let mut rest = records;
        let all = core::iter::from_fn(move || {
            let record = Record::parse(rest).ok()?;
            rest = rest.get(record.bytes().len()..)?;
            Some(record)
        });
        all.filter(Record::is_alias)
            .filter_map(move |alias| Some((alias.name(), Record::parse(records.get(alias.id() as usize..)?).ok()?)))
    }

    #[inline(always)]
    fn parts(&self, table: Table) -> &'a Parts {
        &self.contents.tables[table as usize]
    }

    /// No span lies in the table of contents, so zeroed bytes read as damage, never as an empty directory.
    #[inline(always)]
    fn span(&self, span: Span) -> Result<&'a [u8], Damaged> {
        let (start, size) = (span.start.get() as usize, span.size.get() as usize);
        let rest = self.payload.get(start..).filter(|_| start >= size_of::<Contents>());
        rest.and_then(|rest| rest.get(..size)).ok_or(Damaged)
    }
}
