//! Keeps resident memory near what is in use. A refresh takes several times that for a moment, and
//! glibc's allocator would hold on to it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::time::{Duration, Instant};

/// Smaller blocks come from the heap, and the heap keeps this much when they are freed. So each
/// overlay takes the memory of the one before, and not new pages from the kernel.
const REUSED: libc::c_int = 4 << 20;
/// Work that takes less leaves too little behind to be worth a walk over the heap.
const LONG_WORK: Duration = Duration::from_millis(25);

/// The system's allocator, with huge pages for the blocks that it maps by themselves. A full build
/// reads its large tables at random, and with small pages it mostly waits for the page tables.
pub struct Allocator;

fn with_huge_pages(block: *mut u8, size: usize) -> *mut u8 {
    if size >= REUSED as usize && !block.is_null() {
        // SAFETY: sysconf takes no pointers. The advice covers only pages that the block lies in,
        // and leaves their content alone.
        unsafe {
            let lead = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(
                block.wrapping_sub(lead).cast(),
                lead + size,
                libc::MADV_HUGEPAGE,
            );
        }
    }
    block
}

// SAFETY: each method gives what the system's allocator does.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        with_huge_pages(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        with_huge_pages(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        with_huge_pages(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Call before any thread starts.
pub fn tune() {
    // SAFETY: mallopt takes no pointers. Fixed thresholds stop glibc from raising them once a large
    // block is freed.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        libc::mallopt(libc::M_MMAP_THRESHOLD, REUSED);
        libc::mallopt(libc::M_TRIM_THRESHOLD, REUSED);
    }
}

/// Returns free memory to the kernel, if the work that `began` then has been long.
pub fn give_back_after(began: Instant) {
    if began.elapsed() >= LONG_WORK {
        // SAFETY: malloc_trim has no precondition.
        unsafe { libc::malloc_trim(0) };
    }
}
