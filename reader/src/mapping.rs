//! One snapshot file, mapped.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::slice;
use core::sync::atomic::{AtomicU32, Ordering, fence};

use nsswarm_proto::snapshot::{HEADER_SIZE, Header, RECLAIMED_AT, RETIRED_AT, Settings, Snapshot};

use crate::sys::{self, Fd};
use crate::{Error, Result, trust};

pub struct Mapping {
    start: *const u8,
    /// At least `HEADER_SIZE`. A published file never changes size.
    size: usize,
    file: (libc::dev_t, libc::ino_t),
    pub settings: Settings,
}

impl Mapping {
    /// Takes only a file that nobody but its folder's owner can have written.
    pub fn open(path: &CStr, folder: &CStr) -> Option<Self> {
        let fd = Fd::open(path)?;
        let stat = fd.stat()?;
        let size = usize::try_from(stat.st_size)
            .ok()
            .filter(|&size| size >= HEADER_SIZE)?;
        let plain = stat.st_mode & libc::S_IFMT == libc::S_IFREG;
        if !plain
            || stat.st_mode & (libc::S_IWGRP | libc::S_IWOTH) != 0
            || !trust::owns(stat.st_uid, folder)
        {
            return None;
        }
        let mut mapping = Self {
            start: fd.map(size)?,
            size,
            file: (stat.st_dev, stat.st_ino),
            settings: Settings::default(),
        };
        // SAFETY: the mapping is page-aligned and at least this long. Volatile, since the daemon
        // may set two of the words.
        let header = unsafe {
            mapping
                .start
                .cast::<[u32; HEADER_SIZE / 4]>()
                .read_volatile()
        };
        mapping.settings = Header::read(header.map(u32::to_ne_bytes).as_flattened(), size)
            .ok()?
            .settings();
        Some(mapping)
    }

    pub fn is_at(&self, path: &CStr) -> bool {
        sys::stat(path).is_some_and(|stat| (stat.st_dev, stat.st_ino) == self.file)
    }

    #[inline(always)]
    pub fn is_retired(&self) -> bool {
        self.is_set(RETIRED_AT)
    }

    #[inline(always)]
    pub fn is_reclaimed(&self) -> bool {
        self.is_set(RECLAIMED_AT)
    }

    #[inline(always)]
    fn is_set(&self, offset: usize) -> bool {
        // SAFETY: the word is aligned and within the header, and a relaxed load is allowed on
        // read-only memory.
        unsafe { &*self.start.add(offset).cast::<AtomicU32>() }.load(Ordering::Relaxed) != 0
    }

    /// Runs `read`, and discards its result if the payload was reclaimed meanwhile.
    #[inline(always)]
    pub fn read<T>(&self, read: impl FnOnce(Snapshot) -> Result<T>) -> Result<T> {
        // Touching a punched page would allocate it again.
        if self.is_reclaimed() {
            return Err(Error::Unavailable);
        }
        // SAFETY: the range stays mapped while `self` lives. Its bytes change only by turning to
        // zero, after the reclaimed word is set. The reader copies each size and offset before it
        // checks and uses it, so it stays in bounds, and whatever it made of zeros is discarded
        // below.
        let payload =
            unsafe { slice::from_raw_parts(self.start.add(HEADER_SIZE), self.size - HEADER_SIZE) };
        let result = Snapshot::open(payload).map_err(Error::from).and_then(read);
        fence(Ordering::Acquire);
        if self.is_reclaimed() {
            Err(Error::Unavailable)
        } else {
            result
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start.cast_mut().cast(), self.size) };
    }
}
