//! The files `history.1` and `history`, the older first.
//!
//! A file is `MAGIC` and then entries. An entry is three sizes as little-endian u32, the three
//! parts of those sizes, and the first 8 bytes of the BLAKE3 hash of all that. The parts are a
//! `Heading` in JSON, a list of `Change` in JSON and zstd, and the undo in zstd.

use std::path::Path;

use nsswarm_core::history::HistoryEntry;

const MAGIC: &[u8] = b"nsswarm history 1\n";
const CHECKSUM_SIZE: usize = 8;

pub(super) fn read(folder: &Path) -> Vec<HistoryEntry> {
    let read = |name| std::fs::read(folder.join(name)).unwrap_or_default();
    let mut entries = parse(&read("history.1"));
    entries.extend(parse(&read("history")));
    entries
}

/// The whole entries of a file. What follows them, a crash has left.
pub(super) fn parse(file: &[u8]) -> Vec<HistoryEntry> {
    let mut rest = file.strip_prefix(MAGIC).unwrap_or_default();
    std::iter::from_fn(|| split_off_entry(&mut rest)).collect()
}

fn split_off_entry(bytes: &mut &[u8]) -> Option<HistoryEntry> {
    let whole = *bytes;
    let sizes = bytes.split_off(..3 * size_of::<u32>())?;
    let mut parts = Vec::new();
    for size in sizes.as_chunks().0 {
        parts.push(bytes.split_off(..u32::from_le_bytes(*size) as usize)?);
    }
    let checksum = blake3::hash(&whole[..whole.len() - bytes.len()]);
    if bytes.split_off(..CHECKSUM_SIZE)? != &checksum.as_bytes()[..CHECKSUM_SIZE] {
        return None;
    }
    let heading = serde_json::from_slice(parts[0]).ok()?;
    Some(HistoryEntry::imported(heading, parts[1], parts[2]))
}
