//! Keeps resident memory near what is in use. A refresh takes several times that for a moment, and
//! glibc's allocator would hold on to it.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Smaller blocks come from the heap, and the heap keeps this much when they are freed. So each
/// overlay takes the memory of the one before, and not new pages from the kernel.
const REUSED: usize = 4 << 20;
/// A daemon that has much in use keeps more for the next change, up to this. With a group of 50,000
/// DNs, fresh pages would be a quarter of that change's cost.
const MOST_KEPT: usize = 16 << 20;
/// Smaller blocks are many and add up to little, so they are not counted.
const COUNTED: usize = 4 << 10;

/// The bytes in all counted blocks.
static IN_USE: AtomicUsize = AtomicUsize::new(0);
/// The most that `IN_USE` has been since memory was last given back.
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The system's allocator, with a count of what is in use, and with huge pages for large blocks. A
/// full build reads its large tables at random, and with small pages it mostly waits for the page
/// tables.
pub struct Allocator;

fn after_taking(block: *mut u8, size: usize) -> *mut u8 {
    if size >= COUNTED && !block.is_null() {
        PEAK.fetch_max(IN_USE.fetch_add(size, Relaxed) + size, Relaxed);
        advise_if_large(block, size, libc::MADV_HUGEPAGE);
    }
    block
}

fn before_freeing(block: *mut u8, size: usize) {
    if size >= COUNTED {
        IN_USE.fetch_sub(size, Relaxed);
        // A large block may lie in a gap of the heap. If the advice outlived it, the kernel would
        // fill that gap with huge pages again, some seconds after it was given back.
        advise_if_large(block, size, libc::MADV_NOHUGEPAGE);
    }
}

fn advise_if_large(block: *mut u8, size: usize, advice: libc::c_int) {
    if size >= REUSED {
        // SAFETY: sysconf takes no pointers. The advice covers only pages that the block lies in,
        // and leaves their content alone.
        unsafe {
            let lead = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(lead).cast(), lead + size, advice);
        }
    }
}

// SAFETY: each method gives what the system's allocator does.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        after_taking(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        after_taking(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        before_freeing(block, layout.size());
        // SAFETY: the caller keeps the same contract.
        let moved = unsafe { System.realloc(block, layout, size) };
        if moved.is_null() {
            after_taking(block, layout.size());
        }
        after_taking(moved, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        before_freeing(block, layout.size());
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
        libc::mallopt(libc::M_MMAP_THRESHOLD, REUSED as libc::c_int);
        libc::mallopt(libc::M_TRIM_THRESHOLD, REUSED as libc::c_int);
    }
}

/// Returns free memory to the kernel, if much has been freed. Otherwise it costs nothing.
///
/// Threads share editions and entries, and any of them may be the last to drop one. So each calls
/// this when it has done a piece of work.
pub fn give_back() {
    let in_use = IN_USE.load(Relaxed);
    if PEAK.load(Relaxed) >= in_use + (in_use / 2).clamp(REUSED, MOST_KEPT) {
        PEAK.store(in_use, Relaxed);
        // SAFETY: malloc_trim has no precondition.
        unsafe { libc::malloc_trim(0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A field of the mapping that `address` lies in.
    fn smaps_field(address: usize, field: &str) -> String {
        let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let is_its_heading = |line: &str| {
            let mut numbers = line
                .split(['-', ' '])
                .map(|it| usize::from_str_radix(it, 16));
            matches!((numbers.next(), numbers.next()), (Some(Ok(start)), Some(Ok(end))) if (start..end).contains(&address))
        };
        let mut lines = smaps.lines().skip_while(|line| !is_its_heading(line));
        let value = lines.find_map(|line| line.strip_prefix(field));
        value.unwrap().trim().to_owned()
    }

    #[test]
    fn a_large_block_in_a_gap_of_the_heap_is_given_back_for_good() {
        let (small, large) = (
            Layout::new::<[u8; COUNTED]>(),
            Layout::new::<[u8; REUSED]>(),
        );
        // SAFETY: each block is written within its size, and freed once with its own layout.
        let middle = unsafe {
            let blocks = Vec::from_iter((0..3 * REUSED / COUNTED).map(|_| Allocator.alloc(small)));
            // The last one stays, so the heap cannot shrink.
            let (last, gap) = blocks.split_last().unwrap();
            gap.iter()
                .for_each(|&block| Allocator.dealloc(block, small));
            let block = Allocator.alloc(large);
            assert!((*gap.iter().min().unwrap()..*last).contains(&block));
            block.write_bytes(1, REUSED);
            Allocator.dealloc(block, large);
            block.addr() + REUSED / 2
        };
        let resident_kib = || -> usize {
            let field = smaps_field(middle, "Rss:");
            field.trim_end_matches(" kB").parse().unwrap()
        };
        assert!(resident_kib() >= REUSED >> 10);
        give_back();
        assert!(resident_kib() < REUSED >> 12);
        assert!(!smaps_field(middle, "VmFlags:").contains("hg"));
    }
}
