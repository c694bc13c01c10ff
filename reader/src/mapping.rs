//! A live file, mapped, with its base if it holds an overlay.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::slice;
use core::sync::atomic::{AtomicU32, Ordering, fence};

use nsswarm_proto::snapshot::{
    HEADER_SIZE, Header, RECLAIMED_AT, RETIRED_AT, Settings, Snapshot, base_suffix,
};

use crate::files::Path;
use crate::sys::{self, Fd};
use crate::{Error, Result, trust};

pub struct Mapping {
    /// The file at the path.
    top: MappedFile,
    base: Option<MappedFile>,
    pub settings: Settings,
}

struct MappedFile {
    start: *const u8,
    /// At least `HEADER_SIZE`. A published file never changes size.
    size: usize,
    file: (libc::dev_t, libc::ino_t),
}

impl Mapping {
    /// Takes only files that nobody but their folder's owner can have written.
    pub fn open(path: &CStr, folder: &CStr) -> Option<Self> {
        // A base is removed once the overlay on it is replaced, which may be just now.
        for _ in 0..3 {
            let (top, header) = MappedFile::open(path, folder)?;
            let mut mapping = Self {
                top,
                base: None,
                settings: header.settings(),
            };
            let Some(checksum) = header.base() else {
                return Some(mapping);
            };
            let base_path = Path::of(&[path.to_bytes(), &base_suffix(checksum)]);
            if let Some((base, header)) = MappedFile::open(base_path.as_c_str(), folder)
                && header.checksum() == checksum
            {
                mapping.base = Some(base);
                return Some(mapping);
            }
        }
        None
    }

    pub fn is_at(&self, path: &CStr) -> bool {
        sys::stat(path).is_some_and(|stat| (stat.st_dev, stat.st_ino) == self.top.file)
    }

    /// A base's own mark does not count: it was the file at the path until it got an overlay.
    #[inline(always)]
    pub fn is_retired(&self) -> bool {
        self.top.is_set(RETIRED_AT)
    }

    #[inline(always)]
    pub fn is_reclaimed(&self) -> bool {
        let is_reclaimed = |file: &MappedFile| file.is_set(RECLAIMED_AT);
        is_reclaimed(&self.top) || self.base.as_ref().is_some_and(is_reclaimed)
    }

    /// Runs `read`, and discards its result if a file was reclaimed meanwhile.
    #[inline(always)]
    pub fn read<T>(&self, read: impl FnOnce(Snapshot) -> Result<T>) -> Result<T> {
        // Touching a punched page would allocate it again.
        if self.is_reclaimed() {
            return Err(Error::Unavailable);
        }
        let snapshot = match &self.base {
            Some(base) => Snapshot::layered(base.content(), Some(self.top.content())),
            None => Snapshot::layered(self.top.content(), None),
        };
        let result = snapshot.map_err(Error::from).and_then(read);
        fence(Ordering::Acquire);
        if self.is_reclaimed() {
            Err(Error::Unavailable)
        } else {
            result
        }
    }
}

impl MappedFile {
    fn open(path: &CStr, folder: &CStr) -> Option<(Self, Header)> {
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
        let mapping = Self {
            start: fd.map(size)?,
            size,
            file: (stat.st_dev, stat.st_ino),
        };
        // SAFETY: the mapping is page-aligned and at least this long. Volatile, since the daemon
        // may set two of the words.
        let header = unsafe {
            mapping
                .start
                .cast::<[u32; HEADER_SIZE / 4]>()
                .read_volatile()
        };
        let header = Header::read(header.map(u32::to_ne_bytes).as_flattened(), size).ok()?;
        Some((mapping, header))
    }

    #[inline(always)]
    fn is_set(&self, offset: usize) -> bool {
        // SAFETY: the word is aligned and within the header, and a relaxed load is allowed on
        // read-only memory.
        unsafe { &*self.start.add(offset).cast::<AtomicU32>() }.load(Ordering::Relaxed) != 0
    }

    /// The bytes after the header.
    #[inline(always)]
    fn content(&self) -> &[u8] {
        // SAFETY: the range stays mapped while `self` lives. Its bytes change only by turning to
        // zero, after the reclaimed word is set. The reader copies each size and offset before it
        // checks and uses it, so it stays in bounds, and `Mapping::read` discards whatever it made
        // of zeros.
        unsafe { slice::from_raw_parts(self.start.add(HEADER_SIZE), self.size - HEADER_SIZE) }
    }
}

impl Drop for MappedFile {
    fn drop(&mut self) {
        // SAFETY: the range is our own mapping, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.start.cast_mut().cast(), self.size) };
    }
}
