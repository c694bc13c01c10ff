//! Makes a payload out of records. The indexes follow from the records alone, so equal records give
//! equal bytes, whether they were written anew or copied from an earlier payload.

use alloc::vec::Vec;
use core::mem::offset_of;

use zerocopy::IntoBytes;

use super::{
    Contents, FOLD_CASE, HAS_SECTIONS, HAS_SUM, Listing, MAX_PAYLOAD, Span, Spans, Sum, index,
};
use crate::record::{Head, Record};
use crate::{Part, Section, Table};

/// A field, or the payload as a whole, is beyond what the format holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLarge;

/// The records of a payload that is yet to be made, as runs of bytes that lie elsewhere.
#[derive(Default)]
pub struct Assembly<'a> {
    fold_case: bool,
    /// What the payload is to end in.
    pub sum: Option<Sum>,
    /// By `Part::place`. `None` stands for an empty table, and for a section that is not served.
    runs: [Option<Vec<&'a [u8]>>; Part::COUNT],
}

/// An assembly that has been measured.
pub struct Plan<'p> {
    assembly: &'p Assembly<'p>,
    extents: Vec<(Part, Extent)>,
    /// Of the table of contents and the list of sections.
    start_size: usize,
    size: usize,
}

/// How many records, names and ids a part has, and the size of its records.
#[derive(Clone, Copy, Default)]
struct Extent {
    records: usize,
    names: usize,
    ids: usize,
    bytes: usize,
}

impl<'a> Assembly<'a> {
    /// With `fold_case`, every name must already be folded.
    pub fn new(fold_case: bool) -> Self {
        Self {
            fold_case,
            ..Self::default()
        }
    }

    /// Appends whole records to a part. An alias must directly follow its record, or another alias
    /// of it. Even an empty run makes a section served.
    pub fn append(&mut self, part: Part, records: &'a [u8]) {
        self.runs[part.place()]
            .get_or_insert_default()
            .push(records);
    }

    /// Where records of a part share a name or an id, the first one answers for it.
    pub fn finish(&self) -> Result<Vec<u8>, TooLarge> {
        let plan = self.plan()?;
        let mut payload = alloc::vec![0; plan.size];
        plan.write(&mut payload);
        Ok(payload)
    }

    pub fn plan(&self) -> Result<Plan<'_>, TooLarge> {
        let sections: Vec<Section> = Section::ALL
            .into_iter()
            .filter(|&section| self.runs[Part::from(section).place()].is_some())
            .collect();
        let mut start_size = size_of::<Contents>();
        if !sections.is_empty() {
            start_size += size_of::<u32>() + sections.len() * size_of::<Listing>();
        }

        let tables = Table::ALL.into_iter().map(Part::Table);
        let mut extents = Vec::new();
        let mut size = start_size + self.sum.map_or(0, |sum| sum.len());
        for part in tables.chain(sections.iter().copied().map(Part::Section)) {
            let extent = self.measure(part)?;
            size += index::size(extent.names) + index::size(extent.ids) + extent.bytes;
            extents.push((part, extent));
        }
        if size > MAX_PAYLOAD {
            return Err(TooLarge);
        }
        Ok(Plan {
            assembly: self,
            extents,
            start_size,
            size,
        })
    }

    fn runs(&self, part: Part) -> &[&'a [u8]] {
        self.runs[part.place()].as_deref().unwrap_or_default()
    }

    /// Bytes that are no records are refused here, so that `write` meets none.
    fn measure(&self, part: Part) -> Result<Extent, TooLarge> {
        let mut extent = Extent::default();
        let mut ids = Ids::of(part);
        for mut run in self.runs(part).iter().copied() {
            extent.bytes += run.len();
            while !run.is_empty() {
                let record = Record::parse(run).map_err(|_| TooLarge)?;
                run = &run[record.bytes().len()..];
                extent.names += 1;
                if !record.is_alias() {
                    extent.records += 1;
                    extent.ids += usize::from(ids.is_new(record.id()));
                }
            }
        }
        Ok(extent)
    }

    /// Writes a part's two indexes and its records, from `by_name_at` on.
    fn write(&self, part: Part, extent: Extent, payload: &mut [u8], by_name_at: usize) -> Spans {
        let by_id_at = by_name_at + index::size(extent.names);
        let records_at = by_id_at + index::size(extent.ids);
        let end = records_at + extent.bytes;
        let (indexes, records) = payload[by_name_at..end].split_at_mut(records_at - by_name_at);
        let mut filled = 0;
        for run in self.runs(part) {
            records[filled..][..run.len()].copy_from_slice(run);
            filled += run.len();
        }

        let (by_name, by_id) = indexes.split_at_mut(by_id_at - by_name_at);
        let mut by_name = index::Filler::new(by_name);
        let mut by_id = index::Filler::new(by_id);
        let mut ids = Ids::of(part);
        let mut offset = 0;
        let mut target = 0_u32;
        while let Ok(record) = Record::parse(&records[offset..]) {
            let size = record.bytes().len();
            by_name.insert(index::hash_name(record.name()), offset);
            if record.is_alias() {
                let id_at = offset + offset_of!(Head, id);
                records[id_at..id_at + size_of::<u32>()].copy_from_slice(&target.to_le_bytes());
            } else {
                target = offset as u32;
                if ids.is_new(record.id()) {
                    by_id.insert(index::hash_id(record.id()), offset);
                }
            }
            offset += size;
        }
        by_name.flush();
        by_id.flush();

        Spans {
            count: (extent.records as u32).into(),
            by_name: Span::of(by_name_at..by_id_at),
            by_id: Span::of(by_id_at..records_at),
            records: Span::of(records_at..end),
        }
    }
}

impl Plan<'_> {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Writes the payload over as many zeros as its size.
    pub fn write(&self, payload: &mut [u8]) {
        let mut contents = Contents::default();
        let mut listings = Vec::new();
        let mut next = self.start_size;
        for &(part, extent) in &self.extents {
            let spans = self.assembly.write(part, extent, payload, next);
            next = spans.records.start.get() as usize + extent.bytes;
            match part {
                Part::Table(table) => contents.tables[table as usize] = spans,
                Part::Section(section) => listings.push(Listing {
                    section: (section as u32).into(),
                    spans,
                }),
            }
        }

        if self.assembly.fold_case {
            contents.flags |= FOLD_CASE;
        }
        if let Some(sum) = &self.assembly.sum {
            contents.flags |= HAS_SUM;
            payload[next..].copy_from_slice(sum);
        }
        if !listings.is_empty() {
            contents.flags |= HAS_SECTIONS;
            let count = (listings.len() as u32).to_le_bytes();
            payload[size_of::<Contents>()..self.start_size]
                .copy_from_slice(&[&count, listings.as_bytes()].concat());
        }
        payload[..size_of::<Contents>()].copy_from_slice(contents.as_bytes());
    }
}

/// Says which records go into the index by id. Only the first of a run with one id does, since
/// thousands of records under one id would make one long run of buckets.
struct Ids {
    indexed: bool,
    last: Option<u32>,
}

impl Ids {
    fn of(part: Part) -> Self {
        Self {
            indexed: matches!(part, Part::Table(Table::Users | Table::Groups)),
            last: None,
        }
    }

    fn is_new(&mut self, id: u32) -> bool {
        self.indexed && self.last.replace(id) != Some(id)
    }
}
