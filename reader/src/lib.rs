//! Finds a record in the mapped snapshot, or else asks the daemon's socket. The NSS and PAM modules
//! share this crate.
//!
//! This code runs inside sshd, su and every job. It has no threads, locks or thread-locals, reads
//! no environment, prints nothing and keeps no descriptor between calls. It goes without std, and a
//! test checks that no path to a panic is left in a module that was built with `--profile module`.

#![no_std]

pub mod bypass;
mod client;
mod current;
mod files;
pub mod heap;
pub mod login;
mod mapping;
mod recent;
pub mod resolve;
pub mod sys;
mod trust;
pub mod usage;

pub use self::mapping::Mapping;

/// Why a lookup gave no record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Error {
    NotFound,
    /// The caller's buffer is too small.
    TooSmall,
    NoMemory,
    /// This route has no data that can be trusted.
    Unavailable,
}

impl From<nsswarm_proto::Damaged> for Error {
    #[inline]
    fn from(_: nsswarm_proto::Damaged) -> Self {
        Self::Unavailable
    }
}

pub type Result<T> = core::result::Result<T, Error>;
