//! What the daemon and the NSS module share: records, the snapshot's layout and the socket's messages.
//!
//! The readers run inside other people's processes. They never allocate, and no input makes them panic.
//! `docs/formats.md` describes the bytes.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "write")]
extern crate alloc;

pub mod message;
pub mod name;
pub mod paths;
pub mod record;
pub mod snapshot;

use bincode::{BorrowDecode, Decode, Encode};

/// The order is part of the snapshot format and of the socket protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Table {
    Users,
    Groups,
    /// For each name that some group lists, the gids of those groups. The name need not be a directory user.
    Members,
    Shadow,
    Netgroups,
}

impl Table {
    pub const ALL: [Self; 5] = [Self::Users, Self::Groups, Self::Members, Self::Shadow, Self::Netgroups];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub enum Key<'a> {
    Name(&'a [u8]),
    Id(u32),
}

/// The bytes are not what any writer of this format produces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damaged;

impl core::fmt::Display for Damaged {
    fn fmt(&self, out: &mut core::fmt::Formatter) -> core::fmt::Result {
        out.write_str("the data is damaged")
    }
}

impl core::error::Error for Damaged {}

/// 0 is root's, and all ones means "no id" to the kernel.
pub fn is_servable_id(id: u32) -> bool {
    id != 0 && id != u32::MAX
}
