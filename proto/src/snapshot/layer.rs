//! One payload with its indexes: a base, or the records of an overlay.

use zerocopy::FromBytes;
use zerocopy::little_endian::U32;

use super::{Contents, FOLD_CASE, HAS_SECTIONS, HAS_SUM, Listing, Span, Spans, Sum, index};
use crate::record::Record;
use crate::{Damaged, Key, Part, Section, Table};

/// Opens in constant time, and checks bounds on every read.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    payload: &'a [u8],
    contents: &'a Contents,
}

/// One table or section of a layer.
#[derive(Clone, Copy)]
pub struct Indexed<'a> {
    layer: Layer<'a>,
    spans: &'a Spans,
}

impl<'a> Layer<'a> {
    #[inline(always)]
    pub fn open(payload: &'a [u8]) -> Result<Self, Damaged> {
        let (contents, _) = Contents::ref_from_prefix(payload).map_err(|_| Damaged)?;
        Ok(Self { payload, contents })
    }

    #[inline(always)]
    pub fn folds_case(&self) -> bool {
        self.contents.flags.get() & FOLD_CASE != 0
    }

    /// `None` for a payload of 0.1.0 or 0.2.0.
    pub fn sum(&self) -> Option<&'a Sum> {
        let has_sum = self.contents.flags.get() & HAS_SUM != 0;
        self.payload.last_chunk().filter(|_| has_sum)
    }

    #[inline(always)]
    pub fn table(self, table: Table) -> Indexed<'a> {
        // Indexing would link a path to a panic into the modules.
        let [users, groups, members, shadow, netgroups] = &self.contents.tables;
        let spans = match table {
            Table::Users => users,
            Table::Groups => groups,
            Table::Members => members,
            Table::Shadow => shadow,
            Table::Netgroups => netgroups,
        };
        Indexed { layer: self, spans }
    }

    /// `None` for a section that this payload does not serve.
    pub fn part(self, part: Part) -> Result<Option<Indexed<'a>>, Damaged> {
        match part {
            Part::Table(table) => Ok(Some(self.table(table))),
            Part::Section(section) => self.section(section),
        }
    }

    fn section(self, section: Section) -> Result<Option<Indexed<'a>>, Damaged> {
        if self.contents.flags.get() & HAS_SECTIONS == 0 {
            return Ok(None);
        }
        let rest = self.payload.get(size_of::<Contents>()..).ok_or(Damaged)?;
        let (count, mut rest) = U32::read_from_prefix(rest).map_err(|_| Damaged)?;
        for _ in 0..count.get() {
            let (listing, after) = Listing::ref_from_prefix(rest).map_err(|_| Damaged)?;
            if listing.section.get() == section as u32 {
                return Ok(Some(Indexed {
                    layer: self,
                    spans: &listing.spans,
                }));
            }
            rest = after;
        }
        Ok(None)
    }
}

impl<'a> Indexed<'a> {
    /// Of records, aliases aside.
    pub fn count(&self) -> usize {
        self.spans.count.get() as usize
    }

    /// The records and their aliases, end to end.
    #[inline(always)]
    pub fn records(&self) -> Result<&'a [u8], Damaged> {
        self.bytes(self.spans.records)
    }

    /// A name must be spelled as the index has it. An alias finds its record.
    #[inline(always)]
    pub(super) fn find(&self, key: Key) -> Result<Option<Record<'a>>, Damaged> {
        match key {
            Key::Id(id) => {
                let buckets = self.bytes(self.spans.by_id)?;
                index::find(buckets, self.records()?, index::hash_id(id), |record| {
                    record.id() == id
                })
            }
            Key::Name(name) => match self.find_name(name, |_| true)? {
                Some(found) => self.behind(found).map(Some),
                None => Ok(None),
            },
        }
    }

    /// Hands `visit` every record that has this name or alias, and not only the one that answers.
    pub fn each_named(&self, name: &[u8], mut visit: impl FnMut(Record<'a>)) {
        let _ = self.find_name(name, |&found| {
            self.behind(found).into_iter().for_each(&mut visit);
            false
        });
    }

    #[inline(always)]
    fn find_name(
        &self,
        name: &[u8],
        mut is_wanted: impl FnMut(&Record<'a>) -> bool,
    ) -> Result<Option<Record<'a>>, Damaged> {
        let buckets = self.bytes(self.spans.by_name)?;
        index::find(buckets, self.records()?, index::hash_name(name), |record| {
            record.name().iter().eq(name) && is_wanted(record)
        })
    }

    /// The record itself, or the one that it is an alias of.
    #[inline(always)]
    fn behind(&self, found: Record<'a>) -> Result<Record<'a>, Damaged> {
        if !found.is_alias() {
            return Ok(found);
        }
        Record::parse(self.records()?.get(found.id() as usize..).ok_or(Damaged)?)
    }

    #[inline(always)]
    fn bytes(&self, span: Span) -> Result<&'a [u8], Damaged> {
        span.within(self.layer.payload)
    }
}
