//! Gives huge pages to a buffer, or to a file on a tmpfs.
//!
//! A file that holds every account is large, so most of what a new process pays for its lookups is
//! page faults. With huge pages one fault maps 2 MiB, where the client's mapping is aligned. The
//! file is quicker to write and to free, too.

#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::thread;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
pub use nsswarm_proto::snapshot::HUGE_PAGE as SIZE;

/// From Linux 6.1. It needs no mount option and no setting.
const MADV_COLLAPSE: libc::c_int = 25;
/// From Linux 5.14.
const MADV_POPULATE_WRITE: libc::c_int = 23;
/// Below this size, a second thread saves too little.
const WORTH_TWO_THREADS: usize = 32 << 20;

/// An empty buffer that is about to be filled. It has huge pages, since faulting in a snapshot's
/// worth of small ones costs more than the copying does.
pub fn large_buffer(capacity: usize) -> Vec<u8> {
    let mut buffer = Vec::<u8>::with_capacity(capacity);
    let skipped = buffer.as_ptr().align_offset(SIZE);
    let length = capacity.saturating_sub(skipped) / SIZE * SIZE;
    if length > 0 {
        let start = buffer.spare_capacity_mut()[skipped..].as_mut_ptr();
        // SAFETY: the range lies within the buffer, and neither advice changes its content.
        unsafe {
            libc::madvise(start.cast(), length, libc::MADV_HUGEPAGE);
            get_pages(start.addr(), length, MADV_POPULATE_WRITE);
        }
    }
    buffer
}

/// Has the kernel find and clear the huge pages of a range. A refusal only costs time later.
///
/// In a virtual machine whose host must first back those pages, this is half of the time that a new
/// user's first lookup waits. So two threads share a large range.
///
/// # Safety
///
/// The range must be mapped, and the advice must leave its content alone.
unsafe fn get_pages(start: usize, length: usize, advice: libc::c_int) {
    // SAFETY: this is called only for parts of the caller's range.
    let advise = |start: usize, length: usize| unsafe {
        libc::madvise(start as *mut libc::c_void, length, advice)
    };
    let half = length / 2 / SIZE * SIZE;
    thread::scope(|scope| {
        let is_shared = length >= WORTH_TWO_THREADS
            && thread::Builder::new()
                .spawn_scoped(scope, || advise(start + half, length - half))
                .is_ok();
        advise(start, if is_shared { half } else { length });
    });
}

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
            .map(|map| get_pages(map.as_ptr().addr(), length.get(), MADV_COLLAPSE));
        munmap(start, room.get())?;
        result
    }
}
