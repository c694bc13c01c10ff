//! What libc asks, and what it is told, whoever knows the answer.

use nsswarm_proto::record::Record;
use nsswarm_proto::{Damaged, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Passwd,
    /// Also holds the list of each user's groups.
    Group,
}

impl Database {
    pub(super) const BOTH: [Self; 2] = [Self::Passwd, Self::Group];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Passwd => "passwd",
            Self::Group => "group",
        }
    }

    pub(super) fn table(self) -> Table {
        match self {
            Self::Passwd => Table::Users,
            Self::Group => Table::Groups,
        }
    }

    /// The keys of an account, by name and by id.
    pub(super) fn keys(self, name: &[u8], id: u32) -> (Key<'_>, Key<'_>) {
        match self {
            Self::Passwd => (Key::User(name), Key::Uid(id)),
            Self::Group => (Key::Group(name), Key::Gid(id)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    User(&'a [u8]),
    Uid(u32),
    Group(&'a [u8]),
    Gid(u32),
    /// `initgroups` and `getgrouplist`.
    GroupsOf(&'a [u8]),
}

impl Key<'_> {
    pub(super) fn database(self) -> Database {
        match self {
            Self::User(_) | Self::Uid(_) => Database::Passwd,
            Self::Group(_) | Self::Gid(_) | Self::GroupsOf(_) => Database::Group,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Answer<'a> {
    User(User<'a>),
    Group(Group<'a>),
    Gids(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct User<'a> {
    pub(super) name: &'a [u8],
    pub(super) password: &'a [u8],
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) gecos: &'a [u8],
    pub(super) home: &'a [u8],
    pub(super) shell: &'a [u8],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Group<'a> {
    pub(super) name: &'a [u8],
    pub(super) password: &'a [u8],
    pub(super) gid: u32,
    pub(super) members: Vec<&'a [u8]>,
}

impl<'a> Answer<'a> {
    pub(super) fn user(record: Record<'a>) -> Result<Self, Damaged> {
        let user = record.user()?;
        Ok(Self::User(User {
            name: record.name(),
            password: record.string(user.password),
            uid: user.uid,
            gid: user.gid,
            gecos: record.string(user.gecos),
            home: record.string(user.home),
            shell: record.string(user.shell),
        }))
    }

    pub(super) fn group(record: Record<'a>) -> Result<Self, Damaged> {
        let group = record.group()?;
        let members = group.members().map(|start| Ok(record.string(start?)));
        Ok(Self::Group(Group {
            name: record.name(),
            password: record.string(group.password),
            gid: group.gid,
            members: members.collect::<Result<_, _>>()?,
        }))
    }

    pub(super) fn has_members(&self) -> bool {
        matches!(self, Self::Group(group) if !group.members.is_empty())
    }
}
