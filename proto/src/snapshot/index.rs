//! Hash tables with linear probing, half full.
//!
//! A bucket is 32 bits: four of the key's hash, which spare most visits to a wrong record, above the
//! record's offset in units of `ALIGN`, plus one. Zero is an empty bucket.

use crate::Damaged;
use crate::record::{ALIGN, Record};

const OFFSET_BITS: u32 = 28;
const OFFSET_MASK: u32 = (1 << OFFSET_BITS) - 1;

#[inline(always)]
pub fn hash_id(id: u32) -> u64 {
    mix(id.into())
}

/// FNV-1a, mixed.
#[inline(always)]
pub fn hash_name(name: &[u8]) -> u64 {
    let hash = name.iter().fold(0xcbf2_9ce4_8422_2325_u64, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    mix(hash)
}

/// Two rounds, since after one, ids at some strides would crowd into a few runs of buckets.
#[inline(always)]
fn mix(value: u64) -> u64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let value = value.wrapping_mul(GOLDEN);
    (value ^ (value >> 32)).wrapping_mul(GOLDEN)
}

#[inline(always)]
fn home(hash: u64, buckets: usize) -> usize {
    (((hash >> 32) * buckets as u64) >> 32) as usize
}

#[inline(always)]
fn tag(hash: u64) -> u32 {
    hash as u32 & !OFFSET_MASK
}

#[inline(always)]
pub fn find<'a>(
    buckets: &[u8],
    records: &'a [u8],
    hash: u64,
    mut matches: impl FnMut(&Record<'a>) -> bool,
) -> Result<Option<Record<'a>>, Damaged> {
    let buckets = buckets.as_chunks().0;
    let mut at = home(hash, buckets.len());
    for _ in 0..buckets.len() {
        let bucket = u32::from_le_bytes(*buckets.get(at).ok_or(Damaged)?);
        let Some(offset) = (bucket & OFFSET_MASK).checked_sub(1) else {
            return Ok(None);
        };
        if bucket & !OFFSET_MASK == tag(hash) {
            let bytes = records.get(offset as usize * ALIGN..).ok_or(Damaged)?;
            // Most records reach into the next cache line. This fetches it beside the first, and
            // not after.
            core::hint::black_box(bytes.get(64).map_or(0, |&byte| byte));
            let record = Record::parse(bytes)?;
            if matches(&record) {
                return Ok(Some(record));
            }
        }
        at = if at + 1 == buckets.len() { 0 } else { at + 1 };
    }
    // Every table has an empty bucket.
    Err(Damaged)
}

/// Fills a table that has room for all its keys. Of equal keys, `find` meets the earlier first.
#[cfg(feature = "write")]
pub struct Filler<'a> {
    buckets: &'a mut [[u8; 4]],
    /// The hashes and offsets of the records that are yet to be entered.
    waiting: alloc::vec::Vec<(u64, usize)>,
}

#[cfg(feature = "write")]
impl<'a> Filler<'a> {
    const BATCH: usize = 256;

    pub fn new(buckets: &'a mut [u8]) -> Self {
        Self {
            buckets: buckets.as_chunks_mut().0,
            waiting: alloc::vec::Vec::with_capacity(Self::BATCH),
        }
    }

    /// Enters the record at `offset`, by the next `flush` at the latest.
    pub fn insert(&mut self, hash: u64, offset: usize) {
        self.waiting.push((hash, offset));
        if self.waiting.len() == Self::BATCH {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let buckets = &mut *self.buckets;
        // A large table does not fit the processor's caches. This loop fetches many buckets at once,
        // where the next one would wait for each in turn.
        for &(hash, _) in &self.waiting {
            core::hint::black_box(buckets[home(hash, buckets.len())]);
        }
        for (hash, offset) in self.waiting.drain(..) {
            let mut at = home(hash, buckets.len());
            while buckets[at] != [0; 4] {
                at = if at + 1 == buckets.len() { 0 } else { at + 1 };
            }
            buckets[at] = (tag(hash) | ((offset / ALIGN) as u32 + 1)).to_le_bytes();
        }
    }
}

/// The size in bytes of a table for this many keys.
#[cfg(feature = "write")]
pub fn size(keys: usize) -> usize {
    (2 * keys + 1) * size_of::<u32>()
}
