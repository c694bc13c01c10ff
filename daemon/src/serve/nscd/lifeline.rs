//! Has the kernel void a map when the daemon dies, however it dies.
//!
//! Nobody would withdraw a dead daemon's map when /etc/passwd changes. A timestamp would keep it
//! valid for minutes, would need a timer, and would make each lookup read the clock. Instead, a
//! thread may name one word that the kernel clears as the thread ends.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{io, thread};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::layout::{ALIVE_AT, HEADER_SIZE};

/// The kernel does not clear the word for a process's last thread. So two threads name it, since
/// only one can be last.
const THREADS: usize = 2;
const STACK_SIZE: usize = 64 * 1024;

/// Dropping it leaves the word as it is.
pub(super) struct Lifeline {
    threads: Vec<(SyncSender<usize>, Receiver<()>)>,
    header: Option<Header>,
}

impl Lifeline {
    pub(super) fn new() -> io::Result<Self> {
        let start = |_| {
            let (sender, addresses) = sync_channel::<usize>(1);
            let (confirm, confirmed) = sync_channel(1);
            // The thread is never joined, since libc learns of a thread's end through the same
            // word.
            thread::Builder::new()
                .name("nscd-lifeline".into())
                .stack_size(STACK_SIZE)
                .spawn(move || {
                    for address in addresses {
                        // SAFETY: `point_at` is given null or a word of a mapping, which lasts
                        // until it is next called.
                        unsafe { libc::syscall(libc::SYS_set_tid_address, address) };
                        let _ = confirm.send(());
                    }
                })?;
            Ok((sender, confirmed))
        };
        Ok(Self {
            threads: (0..THREADS).map(start).collect::<io::Result<_>>()?,
            header: None,
        })
    }

    /// Moves the lifeline to this map, which must be open for writing.
    pub(super) fn attach(&mut self, map: &File) -> io::Result<()> {
        let header = Header::map(map)?;
        // A dying thread may not get to fault the page in.
        header.alive().store(1, Ordering::Relaxed);
        self.point_at(header.alive().as_ptr().expose_provenance());
        self.header = Some(header);
        Ok(())
    }

    fn point_at(&self, address: usize) {
        for (sender, _) in &self.threads {
            let _ = sender.send(address);
        }
        for (_, confirmed) in &self.threads {
            let _ = confirmed.recv();
        }
    }
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        self.point_at(0);
    }
}

struct Header(NonNull<c_void>);

// SAFETY: a mapping belongs to no thread, and is reached only through an atomic.
unsafe impl Send for Header {}

impl Header {
    const SIZE: NonZeroUsize = NonZeroUsize::new(HEADER_SIZE).unwrap();

    fn map(file: &File) -> io::Result<Self> {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        Ok(Self(unsafe {
            mmap(None, Self::SIZE, access, MapFlags::MAP_SHARED, file, 0)
        }?))
    }

    fn alive(&self) -> &AtomicU32 {
        // SAFETY: the word is aligned and lies within the mapping, and a map never shrinks.
        unsafe { self.0.byte_add(ALIVE_AT).cast().as_ref() }
    }
}

impl Drop for Header {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference outlives `self`.
        let _ = unsafe { munmap(self.0, Self::SIZE.get()) };
    }
}
