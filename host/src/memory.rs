//! Keeps resident memory near what is in use. A refresh takes several times that for a moment, and
//! glibc's allocator would hold on to it.

#![allow(unsafe_code)]

/// Call before any thread starts.
pub fn tune() {
    // SAFETY: mallopt takes no pointers. A fixed threshold stops glibc from raising it once a large
    // block is freed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

pub fn give_back() {
    // SAFETY: malloc_trim has no precondition.
    unsafe { libc::malloc_trim(0) };
}
