//! Moves a map into huge pages.
//!
//! A map that holds every account is far larger than an nscd's, which holds only those asked for, so most of a new
//! process's lookups are page faults. Huge pages halve the cost of each. They spare the faults themselves only on a
//! tmpfs that is mounted with `huge=advise`, since elsewhere the kernel does not align the client's mapping.

#![allow(unsafe_code)]

use std::fs::File;
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

/// On x86-64, and on arm64 with 4 KiB pages.
pub const SIZE: usize = 2 << 20;
/// From Linux 6.1. It needs no mount option and no setting.
const MADV_COLLAPSE: libc::c_int = 25;

/// An error only means that the map stays in small pages.
pub fn collapse(file: &File, length: usize) -> nix::Result<()> {
    let Some(length) = NonZeroUsize::new(length / SIZE * SIZE) else { return Ok(()) };
    let room = length.saturating_add(SIZE);
    // SAFETY: the kernel chooses where the room lies. The file is mapped only over a part of it, and nothing reads or
    // writes either before all of it is unmapped.
    unsafe {
        let start = mmap_anonymous(None, room, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE)?;
        let aligned = NonZeroUsize::new(start.addr().get().next_multiple_of(SIZE));
        let result = mmap(aligned, length, ProtFlags::PROT_READ, MapFlags::MAP_SHARED | MapFlags::MAP_FIXED, file, 0)
            .and_then(|map| nix::Error::result(libc::madvise(map.as_ptr(), length.get(), MADV_COLLAPSE)));
        munmap(start, room.get())?;
        result.map(drop)
    }
}
