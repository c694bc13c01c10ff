//! What the benchmarks read from a daemon's live files, apart from lookups.
//!
//! The file `snapshot` is either a whole payload, or a small overlay on a base file called
//! `snapshot.ID`. Both kinds begin with the same header.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use nsswarm_lab::Host;
use nsswarm_lab::daemon::{LIVE, SNAPSHOT};

/// Offsets in the header.
const FORMAT_AT: u64 = 8;
const ID_AT: u64 = 40;
const OVERLAY_FORMAT: u32 = 2;

pub type SnapshotId = [u8; 32];

/// The id of the snapshot that lookups on a host are answered from.
pub fn snapshot_id(host: &Host) -> Option<SnapshotId> {
    let file = File::open(host.path(SNAPSHOT)).ok()?;
    let mut id = [0; 32];
    file.read_exact_at(&mut id, ID_AT).ok()?;
    Some(id)
}

/// The size of the overlay in bytes, or `None` if the snapshot is not one.
pub fn overlay_size(host: &Host) -> Option<u64> {
    let file = File::open(host.path(SNAPSHOT)).ok()?;
    let mut format = [0; 4];
    file.read_exact_at(&mut format, FORMAT_AT).ok()?;
    if u32::from_le_bytes(format) != OVERLAY_FORMAT {
        return None;
    }
    Some(file.metadata().ok()?.len())
}

/// The bytes of the snapshot and its base. A file with two names counts once.
pub fn snapshot_bytes(host: &Host) -> u64 {
    let mut sizes = HashMap::new();
    let entries = fs::read_dir(host.path(LIVE)).into_iter().flatten();
    for entry in entries.flatten() {
        if entry.path().file_stem() == Some("snapshot".as_ref())
            && let Ok(file) = entry.metadata()
        {
            sizes.insert(file.ino(), file.len());
        }
    }
    sizes.values().sum()
}
