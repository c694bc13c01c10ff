//! Bytes from the C allocator, with a read position, behind one thin pointer.

#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ptr::{NonNull, null_mut};
use core::slice;
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::{Error, Result};

/// The bytes follow it in the same allocation.
struct Block {
    size: usize,
    /// Never above `size`.
    position: usize,
}

/// Transparent, so that `Option<Heap>` is a nullable pointer.
#[repr(transparent)]
pub struct Heap(NonNull<Block>);

impl Heap {
    pub fn zeroed(size: usize) -> Result<Self> {
        let total = size
            .checked_add(size_of::<Block>())
            .ok_or(Error::NoMemory)?;
        // SAFETY: calloc has no precondition.
        let block = NonNull::new(unsafe { libc::calloc(1, total) })
            .ok_or(Error::NoMemory)?
            .cast();
        // SAFETY: the allocation is fresh, aligned for any type and large enough.
        unsafe { block.write(Block { size, position: 0 }) };
        Ok(Self(block))
    }

    /// A copy of the runs, end to end.
    pub fn copy_of<'a>(runs: impl Iterator<Item = Result<&'a [u8]>> + Clone) -> Result<Self> {
        let size = runs.clone().flatten().map(<[u8]>::len).sum();
        let mut heap = Self::zeroed(size)?;
        let mut room = heap.rest();
        for run in runs {
            let run = run?;
            let (place, rest) = room
                .split_at_mut_checked(run.len())
                .ok_or(Error::Unavailable)?;
            place.copy_from_slice(run);
            room = rest;
        }
        Ok(heap)
    }

    /// The bytes from the read position on.
    pub fn rest(&mut self) -> &mut [u8] {
        // SAFETY: we own the allocation, and `size` initialised bytes follow the block.
        unsafe {
            let Block { size, position } = self.0.read();
            slice::from_raw_parts_mut(
                self.0.add(1).cast::<u8>().as_ptr().add(position),
                size - position,
            )
        }
    }

    /// Moves the read position to where `remaining` bytes are left.
    pub fn leave(&mut self, remaining: usize) {
        // SAFETY: we own the allocation.
        let block = unsafe { self.0.as_mut() };
        block.position = block.size.saturating_sub(remaining);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the pointer came from calloc, and we own it.
        unsafe { libc::free(self.0.as_ptr().cast()) }
    }
}

/// Holds a `Heap` between calls. A thread takes it out to use it, so no lock is needed, and a fork
/// cannot leave one held.
pub struct Shelf(AtomicPtr<Block>);

impl Shelf {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn swap(&self, heap: Option<Heap>) -> Option<Heap> {
        let block = heap.map_or(null_mut(), |heap| ManuallyDrop::new(heap).0.as_ptr());
        NonNull::new(self.0.swap(block, Ordering::AcqRel)).map(Heap)
    }
}
