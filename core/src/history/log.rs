//! The format of the files `history` and `history.1`.
//!
//! A file is `MAGIC` and then entries. An entry is three sizes as little-endian u32, the three parts of those sizes,
//! and the first 8 bytes of the BLAKE3 hash of all that. The parts are a `Heading` in JSON, a list of `Change` in JSON
//! and zstd, and the undo in zstd.

use std::io;

use serde::{Deserialize, Serialize};

use crate::change::Change;

pub const MAGIC: &[u8] = b"nsswarm history 1\n";
const CHECKSUM_SIZE: usize = 8;
/// The fastest level, since a record of a large group is rewritten for each new member.
const LEVEL: i32 = 1;

/// What is known of an edition without unpacking its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    /// `Edition::id`.
    pub id: String,
    pub snapshot_id: String,
    /// The edition that this one replaced.
    pub earlier: Option<String>,
    /// When this node got the edition, in seconds since 1970.
    pub timestamp: f64,
    pub users: usize,
    pub groups: usize,
    pub summary: String,
    /// How many changes it brought.
    pub changes: usize,
}

pub struct Entry<'a> {
    pub heading: Heading,
    changes: &'a [u8],
    undo: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn changes(&self) -> anyhow::Result<Vec<Change>> {
        Ok(serde_json::from_slice(&zstd::decode_all(self.changes)?)?)
    }

    pub fn undo(&self) -> io::Result<Vec<u8>> {
        zstd::decode_all(self.undo)
    }

    /// The first entry in `bytes`, and the bytes after it. `None` if it is cut short or damaged.
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (sizes, mut rest) = bytes.split_first_chunk::<12>()?;
        let mut parts = Vec::new();
        for size in sizes.as_chunks().0 {
            parts.push(rest.split_off(..u32::from_le_bytes(*size) as usize)?);
        }
        let covered = &bytes[..bytes.len() - rest.len()];
        if rest.split_off(..CHECKSUM_SIZE)? != checksum(covered) {
            return None;
        }
        let entry = Self {
            heading: serde_json::from_slice(parts[0]).ok()?,
            changes: parts[1],
            undo: parts[2],
        };
        Some((entry, rest))
    }
}

fn checksum(bytes: &[u8]) -> Vec<u8> {
    blake3::hash(bytes).as_bytes()[..CHECKSUM_SIZE].to_vec()
}

/// The whole entries of a file, and the size that they fill. What follows them, a crash has left.
pub fn parse(file: &[u8]) -> (Vec<Entry<'_>>, usize) {
    let mut entries = Vec::new();
    let Some(mut rest) = file.strip_prefix(MAGIC) else {
        return (entries, 0);
    };
    while let Some((entry, after)) = Entry::split(rest) {
        entries.push(entry);
        rest = after;
    }
    (entries, file.len() - rest.len())
}

/// The bytes of one entry.
pub fn encode(heading: &Heading, changes: &[Change], undo: &[u8]) -> anyhow::Result<Vec<u8>> {
    let parts = [
        serde_json::to_vec(heading)?,
        zstd::bulk::compress(&serde_json::to_vec(changes)?, LEVEL)?,
        zstd::bulk::compress(undo, LEVEL)?,
    ];
    let mut entry = Vec::new();
    for part in &parts {
        entry.extend(u32::try_from(part.len())?.to_le_bytes());
    }
    entry.extend(parts.concat());
    entry.extend(checksum(&entry));
    Ok(entry)
}

/// The content of both files, the older first.
pub struct Log(pub [Vec<u8>; 2]);

impl Log {
    /// The oldest comes first.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        self.0.iter().flat_map(|file| parse(file).0).collect()
    }
}
