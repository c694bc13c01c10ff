//! `libnss_warm.so.2`: answers glibc from the mapped snapshot, or else from the daemon's socket.
//!
//! This code runs inside sshd, su and every job. It has no threads, locks or thread-locals, reads no environment,
//! prints nothing and keeps no descriptor between calls. Build it with `--profile module`: that build has no std,
//! and a test checks that no path to a panic is left in it.

#![cfg_attr(panic = "abort", no_std)]

mod client;
mod current;
mod enumerate;
mod exports;
mod fill;
mod heap;
mod mapping;
mod netgroup;
mod recent;
mod resolve;
mod sys;
mod trust;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Error {
    NotFound,
    /// The caller's buffer is too small.
    TooSmall,
    NoMemory,
    /// This route has no data that can be trusted.
    Unavailable,
}

impl From<nsswarm_proto::Damaged> for Error {
    fn from(_: nsswarm_proto::Damaged) -> Self {
        Self::Unavailable
    }
}

type Result<T> = core::result::Result<T, Error>;
