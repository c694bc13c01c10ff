//! A base: a whole payload, which all the editions until the next fold share.

use std::ops::Range;
use std::sync::OnceLock;

use nsswarm_proto::snapshot::{Checksum, Layer};
use nsswarm_proto::{Damaged, Part};

use super::slots::{self, Position};

/// A sparse index has the offset of one in so many slots.
const STRIDE: usize = 32;

pub struct Base {
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    /// Of the bytes.
    pub hash: blake3::Hash,
    /// Whether the bytes are those of a mapped file, and take no private memory.
    pub is_mapped: bool,
    /// By `Part::place`.
    sparse_indexes: OnceLock<Vec<SparseIndex>>,
}

/// Finds where a position lies among a part's records, even if no record has it.
#[derive(Default)]
struct SparseIndex {
    offsets: Vec<u32>,
    has_disorder: bool,
}

pub fn checksum(hash: blake3::Hash) -> Checksum {
    *hash.as_bytes().first_chunk().expect("a hash has 32 bytes")
}

impl Base {
    pub fn owned(bytes: Vec<u8>) -> Result<Self, Damaged> {
        Self::new(Box::new(bytes), false)
    }

    pub fn mapped(file: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Damaged> {
        Self::new(Box::new(file), true)
    }

    fn new(bytes: Box<dyn AsRef<[u8]> + Send + Sync>, is_mapped: bool) -> Result<Self, Damaged> {
        let layer = Layer::open((*bytes).as_ref())?;
        for part in Part::all() {
            layer.part(part)?.map(|it| it.records()).transpose()?;
        }
        Ok(Self {
            hash: blake3::hash((*bytes).as_ref()),
            bytes,
            is_mapped,
            sparse_indexes: OnceLock::new(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Checks a base that is about to be copied, since root may have written to its file.
    ///
    /// # Panics
    ///
    /// If it has changed. The daemon has no other copy, and must start again from its store.
    pub fn assert_intact(&self) {
        let is_intact = !self.is_mapped || blake3::hash(self.bytes()) == self.hash;
        assert!(
            is_intact,
            "a base under /run/nsswarm was written to; leave those files alone"
        );
    }

    /// Does the work that the first edit would otherwise wait for.
    pub fn prepare_for_edits(&self) {
        self.sparse_indexes();
    }

    pub(super) fn layer(&self) -> Layer<'_> {
        Layer::open(self.bytes()).expect("`new` opened it")
    }

    pub(super) fn records(&self, part: Part) -> &[u8] {
        records_of(self.layer(), part)
    }

    /// Whether every record lies at its position, as in all that a build makes.
    pub(super) fn is_in_order(&self) -> bool {
        !self.sparse_indexes().iter().any(|index| index.has_disorder)
    }

    /// Where the slot at this position lies among the part's records, or would lie.
    pub(super) fn locate(&self, part: Part, wanted: Position<&[u8]>) -> Range<usize> {
        let records = self.records(part);
        let offsets = &self.sparse_indexes()[part.place()].offsets;
        let is_reached =
            |&at: &u32| Position::of_slot(part, &records[at as usize..]) <= Some(wanted);
        let reached = &offsets[..offsets.partition_point(is_reached)];
        let mut start = reached.last().map_or(0, |&at| at as usize);
        for (position, slot) in slots::slots(part, &records[start..]) {
            if position == wanted {
                return start..start + slot.len();
            } else if position > wanted {
                break;
            }
            start += slot.len();
        }
        start..start
    }

    fn sparse_indexes(&self) -> &[SparseIndex] {
        let index = |part| {
            let mut index = SparseIndex::default();
            let mut offset = 0;
            for (number, slot) in slots::slots(part, self.records(part)).enumerate() {
                if number % STRIDE == 0 {
                    index.offsets.push(offset);
                }
                index.has_disorder |= !slots::is_in_order(part, slot);
                offset += slot.1.len() as u32;
            }
            index
        };
        self.sparse_indexes
            .get_or_init(|| Part::all().map(index).collect())
    }
}

/// The bytes of a part's records and aliases. There are none for a section that is not served.
pub(super) fn records_of(layer: Layer<'_>, part: Part) -> &[u8] {
    let indexed = layer.part(part).ok().flatten();
    indexed.and_then(|it| it.records().ok()).unwrap_or_default()
}
