//! Lets the runtime wait on a descriptor of any kind.

#![allow(unsafe_code)]

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Gives no mutable access, so the descriptor cannot be swapped or closed while it is registered.
pub struct Watched<T: AsRawFd>(AsyncFd<T>);

/// `owner` is a socket, a file or an `OwnedFd`, or an `Arc` of one.
pub fn watch<T: AsFd + AsRawFd + 'static>(owner: T, interest: Interest) -> io::Result<Watched<T>> {
    // SAFETY: `owner` holds its descriptor open until it is dropped, which `AsyncFd` does after
    // deregistering it.
    Ok(Watched(unsafe {
        AsyncFd::register_with_interest(owner, interest)
    }?))
}

impl<T: AsRawFd> Deref for Watched<T> {
    type Target = AsyncFd<T>;

    fn deref(&self) -> &AsyncFd<T> {
        &self.0
    }
}
