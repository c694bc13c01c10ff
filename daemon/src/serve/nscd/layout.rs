//! The bytes of a map that glibc's nscd client reads: a header, a table of buckets, then the data.
//!
//! A bucket holds the offset of a chain's first entry, and an entry points to a key and to a
//! record, which is a reply behind a small head. Each account's entries, keys and record lie side
//! by side, so that a lookup touches one bucket and one short run of memory.
//!
//! ```text
//! header | buckets | hand-back record | spare entries | accounts | member lists | amendments
//! ```

use std::io;
use std::ops::Range;

use super::account::{Answer, Key};
use super::wire::{self, ByteOrder};

pub(super) const HEADER_SIZE: usize = 120;
/// While this word is odd, clients ask the socket. A lookup during which it changes is thrown away
/// and repeated.
pub(super) const CYCLE_AT: usize = 8;
/// When this word is 0, clients judge the map by its timestamp, which here is always 0, and ask for
/// another.
pub(super) const ALIVE_AT: usize = 12;
/// When this word is larger than a client remembers it, the client asks for another map.
pub(super) const DATA_SIZE_AT: usize = 44;
/// Words that clients do not read. Here they hold the file offsets between which the member lists
/// lie.
pub(super) const KEPT_FROM_AT: usize = 28;
pub(super) const KEPT_TO_AT: usize = 32;
const BUCKET_COUNT_AT: usize = 40;
const VERSION: u32 = 2;

/// The data's size is written as a multiple of twice this, and the file has room for it to grow by
/// this.
pub(super) const GROWTH: u32 = 8;
pub(super) const END_OF_CHAIN: u32 = u32::MAX;
/// The offset within an entry of the link to the next.
pub(super) const NEXT_AT: usize = 16;
const KEY_SIZE_AT: usize = 4;
pub(super) const KEY_AT: usize = 8;
const RECORD_AT: usize = 20;
/// nscd's own entries end in a pointer that clients never read, so the key takes its place.
pub(super) const ENTRY_SIZE: usize = 24;
const RECORD_HEAD_SIZE: usize = 24;
const ALIGN: usize = 8;

/// The record that sends a lookup to libc's normal path.
const HAND_BACK: u32 = 0;
/// Where entries may be added to a finished map.
pub(super) const SPARE: Range<u32> = 64..64 * 1024;

/// This gives most keys a chain to themselves. More would only cost cache misses.
const BUCKETS_PER_KEY: usize = 4;

/// Every map has room for amendments of at least this many bytes.
const LEAST_ROOM: usize = 256 << 10;
/// A change to a group writes its whole record again. The room holds this many copies of the
/// largest group, as long as they fit in `MOST_ROOM_FOR_COPIES`.
const COPIES_OF_LARGEST_GROUP: usize = 40;
const MOST_ROOM_FOR_COPIES: usize = 64 << 20;

/// An entry that is written, and has yet to be linked into the chain of its bucket.
pub(super) struct Entry {
    pub(super) hash: u32,
    /// The offset within the data.
    pub(super) at: u32,
}

pub(super) struct ImageBuilder {
    data: Vec<u8>,
    entries: Vec<Entry>,
    first_member_list: Option<usize>,
    /// In bytes, with its entries.
    largest_group: usize,
}

/// A map's bytes, suspended: `CYCLE_AT` is odd.
pub(super) struct Image {
    /// The header and the buckets.
    pub(super) table: Vec<u8>,
    pub(super) data: Vec<u8>,
    pub(super) bucket_count: u32,
    /// The part of the data that is free for amendments. It is not in `data`, and takes no memory
    /// until it is used.
    pub(super) room: Range<u32>,
    pub(super) file_size: usize,
}

impl ImageBuilder {
    pub(super) fn new() -> Self {
        let mut data = vec![0; SPARE.end as usize];
        // A reply that overruns its record makes glibc give up on this one lookup. Any refusal over
        // the socket makes it pass nscd by for the next 99 as well. These words begin a passwd
        // reply and a group reply alike.
        write_record_head(&mut data, 0);
        for (index, word) in [VERSION, 1, 1, 1].into_iter().enumerate() {
            put(&mut data, RECORD_HEAD_SIZE + 4 * index, word);
        }
        Self {
            data,
            entries: Vec::new(),
            first_member_list: None,
            largest_group: 0,
        }
    }

    pub(super) fn add(&mut self, keys: &[Key], answer: &Answer) {
        let start = self.data.len();
        write_shared_record(keys, answer, 0, &mut self.data, &mut self.entries);
        if answer.has_members() {
            self.first_member_list.get_or_insert(start);
            self.largest_group = self.largest_group.max(self.data.len() - start);
        }
    }

    pub(super) fn hand_back(&mut self, key: Key) {
        let at = self.data.len() as u32;
        let hash = write_hand_back(key, at, &mut self.data);
        self.entries.push(Entry { hash, at });
    }

    pub(super) fn finish(mut self) -> io::Result<Image> {
        let bucket_count = bucket_count(self.entries.len());
        let mut table = vec![0xff; HEADER_SIZE + (4 * bucket_count as usize).next_multiple_of(16)];
        let used = table.len() + self.data.len();
        // An amendment may be a group with members, so the room is kept with those.
        let kept_to = used + room_size(used, self.largest_group);
        // glibc wants room for one of nscd's whole entries after the start of each.
        let file_size = (kept_to + ENTRY_SIZE + GROWTH as usize).next_multiple_of(16);
        i32::try_from(file_size)
            .map_err(|_| io::Error::other("libc reads no map larger than 2 GiB"))?;
        // The padding counts as data, since a client unmaps no more than that.
        let data_size = file_size - table.len() - GROWTH as usize;
        let room = self.data.len() as u32..(kept_to - table.len()) as u32;

        for &Entry { hash, at } in self.entries.iter().rev() {
            let bucket = bucket_at(hash, bucket_count);
            self.data[at as usize + NEXT_AT..][..4].copy_from_slice(&table[bucket..][..4]);
            put(&mut table, bucket, at);
        }
        let kept_from = table.len() + self.first_member_list.unwrap_or(self.data.len());
        table[..HEADER_SIZE].fill(0);
        for (at, word) in [
            (0, VERSION),
            (4, HEADER_SIZE as u32),
            (CYCLE_AT, 1),
            (ALIVE_AT, 1),
            (KEPT_FROM_AT, kept_from as u32),
            (KEPT_TO_AT, kept_to as u32),
            (BUCKET_COUNT_AT, bucket_count),
            (DATA_SIZE_AT, data_size as u32),
        ] {
            put(&mut table, at, word);
        }
        Ok(Image {
            table,
            data: self.data,
            bucket_count,
            room,
            file_size,
        })
    }
}

/// The bytes to leave free for amendments, in a map that takes `used` bytes without them.
fn room_size(used: usize, largest_group: usize) -> usize {
    let copies = (COPIES_OF_LARGEST_GROUP * largest_group).min(MOST_ROOM_FOR_COPIES);
    let size = LEAST_ROOM.max(used / 8).max(copies);
    size.next_multiple_of(ALIGN)
}

/// Appends an entry and its key that will lie at offset `at` of the data, and returns the key's
/// hash.
pub(super) fn write_hand_back(key: Key, at: u32, out: &mut Vec<u8>) -> u32 {
    let start = out.len();
    out.resize(start + ENTRY_SIZE, 0);
    out[start] = wire::write_key(key, out);
    let (entry, text) = out[start..].split_at_mut(ENTRY_SIZE);
    put(entry, KEY_SIZE_AT, text.len() as u32);
    put(entry, KEY_AT, at.wrapping_add(ENTRY_SIZE as u32));
    put(entry, NEXT_AT, END_OF_CHAIN);
    put(entry, RECORD_AT, HAND_BACK);
    let hash = text.iter().fold(0_u32, |hash, &byte| {
        hash.wrapping_mul(65599).wrapping_add(byte.into())
    });
    align(out);
    hash
}

/// A file offset.
pub(super) fn bucket_at(hash: u32, bucket_count: u32) -> usize {
    HEADER_SIZE + 4 * (hash % bucket_count) as usize
}

/// glibc's hash is linear, and names and ids come in runs. So the count is a prime, as it is in
/// nscd.
fn bucket_count(keys: usize) -> u32 {
    let is_prime =
        |number: u32| (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor));
    let mut count = (keys * BUCKETS_PER_KEY).clamp(1024, 1 << 28) as u32;
    while !is_prime(count) {
        count += 1;
    }
    count
}

/// Appends an entry for each key, and then the one record that they all point to. `out` begins at
/// offset `base` of the data. The new entries are added to `entries`.
pub(super) fn write_shared_record(
    keys: &[Key],
    answer: &Answer,
    base: u32,
    out: &mut Vec<u8>,
    entries: &mut Vec<Entry>,
) {
    let first = entries.len();
    for &key in keys {
        let at = base.wrapping_add(out.len() as u32);
        let hash = write_hand_back(key, at, out);
        entries.push(Entry { hash, at });
    }
    let record = base.wrapping_add(out.len() as u32);
    for entry in &entries[first..] {
        let start = entry.at.wrapping_sub(base) as usize;
        put(out, start + RECORD_AT, record);
    }
    write_record(answer, out);
}

fn write_record(answer: &Answer, out: &mut Vec<u8>) {
    let record = out.len();
    out.resize(record + RECORD_HEAD_SIZE, 0);
    wire::write_answer(answer, true, ByteOrder::Native, out);
    let reply_size = out.len() - record - RECORD_HEAD_SIZE;
    write_record_head(&mut out[record..], reply_size);
    align(out);
}

fn write_record_head(record: &mut [u8], reply_size: usize) {
    const USABLE_AT: usize = 18;
    put(record, 0, (RECORD_HEAD_SIZE + reply_size) as u32);
    put(record, 4, reply_size as u32);
    record[USABLE_AT] = 1;
}

fn put(bytes: &mut [u8], at: usize, word: u32) {
    bytes[at..][..4].copy_from_slice(&word.to_ne_bytes());
}

fn align(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(ALIGN), 0);
}
