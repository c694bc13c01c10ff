//! What the daemon and the NSS module share: records, the snapshot's layout and the socket's
//! messages.
//!
//! The readers run inside other people's processes. They never allocate, and no input makes them
//! panic. `docs/formats.md` describes the bytes.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "write")]
extern crate alloc;

pub mod login;
pub mod message;
pub mod name;
pub mod old_tool;
pub mod paths;
pub mod record;
pub mod snapshot;

use bincode::{BorrowDecode, Decode, Encode};

/// The order is part of the snapshot format and of the socket protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Table {
    Users,
    Groups,
    /// For each name that some group lists, the gids of those groups. The name need not be a
    /// directory user.
    Members,
    Shadow,
    Netgroups,
}

impl Table {
    pub const ALL: [Self; 5] = [
        Self::Users,
        Self::Groups,
        Self::Members,
        Self::Shadow,
        Self::Netgroups,
    ];
}

/// A further table that a payload may have, with records found by name. A payload without a section
/// does not serve that kind of record, which differs from having no such records. The numbers are
/// part of the snapshot format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// In a snapshot of 0.2.0, the users whom the directory bars; see `login::legacy`.
    OldLogins = 1,
    /// In a snapshot or an access file of 0.2.0, the access lists.
    OldAccess = 2,
    SshKeys = 3,
    Automount = 4,
    /// What the directory says on each user's logins.
    Permits = 5,
    /// The members of the groups that the served tables do not tell of.
    Rosters = 6,
    /// The access rules that bind a head's nodes.
    Rules = 7,
    /// In an access file, all that speaks against each user on this node.
    Bars = 8,
    /// The source of each group that is not the first source's.
    GroupSources = 9,
    /// FreeIPA's HBAC rules.
    Hbac = 10,
    /// The hosts that FreeIPA's HBAC rules reach.
    HbacHosts = 11,
    Sudo = 12,
    /// Where each user's subordinate ids come from.
    Subids = 13,
    /// The directory's ranges of subordinate ids, by their owners.
    SubidRanges = 14,
}

impl Section {
    pub const ALL: [Self; 14] = [
        Self::OldLogins,
        Self::OldAccess,
        Self::SshKeys,
        Self::Automount,
        Self::Permits,
        Self::Rosters,
        Self::Rules,
        Self::Bars,
        Self::GroupSources,
        Self::Hbac,
        Self::HbacHosts,
        Self::Sudo,
        Self::Subids,
        Self::SubidRanges,
    ];
}

/// One of the five tables, or a section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Table(Table),
    Section(Section),
}

impl Part {
    pub const COUNT: usize = Table::ALL.len() + Section::ALL.len();

    /// Every part, in the order in which a payload holds them.
    pub fn all() -> impl Iterator<Item = Self> {
        let tables = Table::ALL.into_iter().map(Self::Table);
        tables.chain(Section::ALL.into_iter().map(Self::Section))
    }

    /// The part's place in `all`.
    #[inline(always)]
    pub fn place(self) -> usize {
        match self {
            Self::Table(table) => table as usize,
            Self::Section(section) => Table::ALL.len() + section as usize - 1,
        }
    }
}

impl From<Table> for Part {
    fn from(table: Table) -> Self {
        Self::Table(table)
    }
}

impl From<Section> for Part {
    fn from(section: Section) -> Self {
        Self::Section(section)
    }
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
