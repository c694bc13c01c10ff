//! The daemon's own mappings of its bases under /run, and which of those files it still needs.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use memmap2::{Mmap, MmapMut};
use nsswarm_proto::snapshot::HEADER_SIZE;

use crate::huge_pages;

static CLAIMED: Mutex<Vec<Weak<u64>>> = Mutex::new(Vec::new());

/// While this lives, the daemon neither removes nor reclaims the file with this inode.
pub struct Claim(#[expect(dead_code, reason = "it counts as a holder")] Arc<u64>);

impl Claim {
    pub fn on(file: &File) -> io::Result<Self> {
        let inode = Arc::new(file.metadata()?.ino());
        let mut claimed = CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
        claimed.retain(|claim| claim.strong_count() > 0);
        claimed.push(Arc::downgrade(&inode));
        Ok(Self(inode))
    }
}

pub fn is_claimed(inode: u64) -> bool {
    let claimed = CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
    claimed
        .iter()
        .filter_map(Weak::upgrade)
        .any(|it| *it == inode)
}

/// The bytes of a live file after its header.
pub(crate) struct Mapped {
    map: Mmap,
    _claim: Claim,
}

impl Mapped {
    /// The file must be one that only the daemon's user and root can write.
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        Ok(Self {
            _claim: Claim::on(file)?,
            // SAFETY: the daemon changes a published file only in its header, which is never read
            // through this mapping, and by reclaiming it, which the claim rules out.
            map: unsafe { Mmap::map(file)? },
        })
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        self.map.get(HEADER_SIZE..).unwrap_or_default()
    }
}

/// Gives a new, empty file a header and `size` bytes of zeros, and lets `write` fill those in place.
pub(crate) fn fill(file: &File, size: usize, write: impl FnOnce(&mut [u8])) -> io::Result<()> {
    let length = HEADER_SIZE + size;
    huge_pages::prepare(file, length);
    // A full file system must give an error here, and not SIGBUS below.
    nix::fcntl::posix_fallocate(file, 0, length as libc::off_t)?;
    // SAFETY: nobody else has the file yet.
    let mut map = unsafe { MmapMut::map_mut(file)? };
    write(&mut map[HEADER_SIZE..]);
    Ok(())
}
