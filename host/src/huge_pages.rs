//! Gives huge pages to a file on a tmpfs.
//!
//! A file that holds every account is large, so most of what a new process pays for its lookups is
//! page faults. With huge pages one fault maps 2 MiB, where the client's mapping is aligned. The
//! file is quicker to write and to free, too.

#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
pub use nsswarm_proto::snapshot::HUGE_PAGE as SIZE;

/// From Linux 6.1. It needs no mount option and no setting.
const MADV_COLLAPSE: libc::c_int = 25;

/// Prepares an empty file for the `length` bytes that are about to be written to it from its start.
/// Only pages that will be filled are made huge, so this costs no memory. Where it fails, the file
/// just gets small pages.
pub fn prepare(file: &File, length: usize) {
    let Some(length) = NonZeroUsize::new(length / SIZE * SIZE) else {
        return;
    };
    if !fstatfs(file).is_ok_and(|about| about.filesystem_type() == TMPFS_MAGIC) {
        return;
    }
    // The kernel collapses only a range that has a page in it, and that lies within the file.
    for end in (SIZE..=length.get()).step_by(SIZE) {
        if file.write_all_at(&[0], end as u64 - 1).is_err() {
            return;
        }
    }
    let _ = collapse(file, length);
}

fn collapse(file: &File, length: NonZeroUsize) -> nix::Result<()> {
    let room = length.saturating_add(SIZE);
    // SAFETY: the kernel chooses where the room lies. The file is mapped only over a part of it,
    // and nothing reads or writes either before all of it is unmapped.
    unsafe {
        let start = mmap_anonymous(None, room, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        let aligned = NonZeroUsize::new(start.addr().get().next_multiple_of(SIZE));
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        let result = mmap(aligned, length, ProtFlags::PROT_READ, flags, file, 0)
            .map(|map| libc::madvise(map.as_ptr(), length.get(), MADV_COLLAPSE));
        munmap(start, room.get())?;
        result.map(drop)
    }
}
