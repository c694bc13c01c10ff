//! The sections in which 0.2.0 said who may log in. A package's module is in place before its
//! daemon is restarted, and must go on judging by the live files of the old one.

use super::{Refusal, Verdict};
use crate::record::Record;
use crate::snapshot::Snapshot;
use crate::{Damaged, Key, Part, Section, Table};

const SECONDS_IN_A_DAY: u64 = 86_400;
/// The place of the account's expiry date among a shadow record's numbers.
const SHADOW_EXPIRE: usize = 5;

/// What the directory says against one user's logins. A user with nothing against them has no
/// record.
///
/// In a record of `Section::OldLogins` the id is the uid, and the extra bytes are three u64: the
/// flags, and the two times in seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountFlags {
    pub disabled: bool,
    pub filtered_out: bool,
    /// The account is locked before this time.
    pub locked_until: Option<u64>,
    /// The account is expired from this time on.
    pub expires: Option<u64>,
}

impl AccountFlags {
    const DISABLED: u64 = 1;
    const FILTERED_OUT: u64 = 2;

    pub fn read(record: Record) -> Result<Self, Damaged> {
        let [flags, locked_until, expires, ..] = record.extra().as_chunks().0 else {
            return Err(Damaged);
        };
        let flags = u64::from_le_bytes(*flags);
        // A flag that this release does not know may be a bar, so it cannot be passed over.
        if flags & !(Self::DISABLED | Self::FILTERED_OUT) != 0 {
            return Err(Damaged);
        }
        let locked_until = u64::from_le_bytes(*locked_until);
        let expires = u64::from_le_bytes(*expires);
        Ok(Self {
            disabled: flags & Self::DISABLED != 0,
            filtered_out: flags & Self::FILTERED_OUT != 0,
            locked_until: (locked_until != 0).then_some(locked_until),
            expires: (expires != u64::MAX).then_some(expires),
        })
    }

    fn check(&self, now: u64) -> Result<(), Refusal> {
        if self.disabled {
            Err(Refusal::Disabled)
        } else if self.locked_until.is_some_and(|end| now < end) {
            Err(Refusal::Locked)
        } else if self.expires.is_some_and(|start| now >= start) {
            Err(Refusal::Expired)
        } else if self.filtered_out {
            Err(Refusal::FilteredOut)
        } else {
            Ok(())
        }
    }
}

/// One record of `Section::OldAccess`. The record's id tells the kind of rule, and its name is the
/// user or group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule<'a> {
    AllowUser(&'a [u8]),
    AllowGroup(&'a [u8]),
    DenyUser(&'a [u8]),
    DenyGroup(&'a [u8]),
    /// Refuses a user as `DenyUser` does, for a cause that is not in the configuration.
    BlockUser(&'a [u8]),
    /// Refuses everybody from this time on, in seconds since 1970. The extra bytes hold it, as a
    /// u64.
    Deadline(u64),
    /// The LDAP filter by which `AccountFlags::filtered_out` was set, in the extra bytes. It plays
    /// no part at login.
    Filter(&'a [u8]),
    /// The LDAP search that found the users, as JSON in the extra bytes. It plays no part at login
    /// either.
    SearchScope(&'a [u8]),
}

impl<'a> Rule<'a> {
    const ALLOW_USER: u32 = 1;
    const ALLOW_GROUP: u32 = 2;
    const DENY_USER: u32 = 3;
    const DENY_GROUP: u32 = 4;
    const BLOCK_USER: u32 = 5;
    const DEADLINE: u32 = 6;
    const FILTER: u32 = 7;
    const AUDIENCE: u32 = 8;

    pub fn read(record: Record<'a>) -> Result<Self, Damaged> {
        let name = record.name();
        match record.id() {
            Self::ALLOW_USER => Ok(Self::AllowUser(name)),
            Self::ALLOW_GROUP => Ok(Self::AllowGroup(name)),
            Self::DENY_USER => Ok(Self::DenyUser(name)),
            Self::DENY_GROUP => Ok(Self::DenyGroup(name)),
            Self::BLOCK_USER => Ok(Self::BlockUser(name)),
            Self::DEADLINE => {
                let time = record.extra().first_chunk().ok_or(Damaged)?;
                Ok(Self::Deadline(u64::from_le_bytes(*time)))
            }
            Self::FILTER => Ok(Self::Filter(record.extra())),
            Self::AUDIENCE => Ok(Self::SearchScope(record.extra())),
            _ => Err(Damaged),
        }
    }
}

/// Whether the user with this name may log in at `now`, in seconds since 1970. `node` is the
/// payload of the node's access file, if it has one.
pub(super) fn verdict(
    snapshot: Snapshot,
    node: Option<Snapshot>,
    name: &[u8],
    now: u64,
) -> Verdict {
    let user = match snapshot.find(Table::Users, Key::Name(name)) {
        Ok(Some(record)) => User { snapshot, record },
        Ok(None) => return Verdict::Unknown,
        Err(Damaged) => return Verdict::Refused(Refusal::NoData),
    };
    match user.check(node, now) {
        Ok(()) => Verdict::Admitted,
        Err(refusal) => Verdict::Refused(refusal),
    }
}

fn require(payload: Snapshot, section: Section) -> Result<(), Refusal> {
    payload
        .serves(section)?
        .then_some(())
        .ok_or(Refusal::NoData)
}

/// A user who was found in a snapshot.
struct User<'a> {
    snapshot: Snapshot<'a>,
    record: Record<'a>,
}

impl User<'_> {
    fn check(&self, node: Option<Snapshot>, now: u64) -> Result<(), Refusal> {
        require(self.snapshot, Section::OldLogins)?;
        if let Some(record) = self.own_record(Section::OldLogins)? {
            AccountFlags::read(record)?.check(now)?;
        }
        self.check_shadow(now)?;
        self.check_rules(self.snapshot, now)?;
        self.check_rules(node.ok_or(Refusal::NoData)?, now)
    }

    /// Checks the account's expiry date. The ageing of its password is left to pam_unix.
    fn check_shadow(&self, now: u64) -> Result<(), Refusal> {
        let Some(record) = self.own_record(Table::Shadow)? else {
            return Ok(());
        };
        match u64::try_from(record.shadow()?.ageing[SHADOW_EXPIRE]) {
            Ok(day) if now / SECONDS_IN_A_DAY >= day => Err(Refusal::Expired),
            _ => Ok(()),
        }
    }

    /// A rule that denies wins. Where any rule allows, one of those must match.
    fn check_rules(&self, rules: Snapshot, now: u64) -> Result<(), Refusal> {
        require(rules, Section::OldAccess)?;
        let mut needs_allowing = false;
        let mut is_allowed = false;
        for record in rules.records(Section::OldAccess)? {
            match Rule::read(record?)? {
                Rule::AllowUser(name) => {
                    needs_allowing = true;
                    is_allowed |= self.is_called(name)?;
                }
                Rule::AllowGroup(name) => {
                    needs_allowing = true;
                    is_allowed |= self.is_member_of(name)?;
                }
                Rule::DenyUser(name) if self.is_called(name)? => return Err(Refusal::DeniedUser),
                Rule::DenyGroup(name) if self.is_member_of(name)? => {
                    return Err(Refusal::DeniedGroup);
                }
                Rule::BlockUser(name) if self.is_called(name)? => return Err(Refusal::Blocked),
                Rule::Deadline(time) if now >= time => return Err(Refusal::TooOld),
                Rule::DenyUser(_)
                | Rule::DenyGroup(_)
                | Rule::BlockUser(_)
                | Rule::Deadline(_)
                | Rule::Filter(_)
                | Rule::SearchScope(_) => {}
            }
        }
        if needs_allowing && !is_allowed {
            return Err(Refusal::NotAllowed);
        }
        Ok(())
    }

    /// Whether a lookup of `name` finds this user, as that of an alias or of another case may.
    fn is_called(&self, name: &[u8]) -> Result<bool, Damaged> {
        let found = self.snapshot.find(Table::Users, Key::Name(name))?;
        Ok(found.is_some_and(|found| found.name() == self.record.name()))
    }

    /// Whether the group is the user's primary one, or in their group list.
    fn is_member_of(&self, group: &[u8]) -> Result<bool, Damaged> {
        let Some(group) = self.snapshot.find(Table::Groups, Key::Name(group))? else {
            return Ok(false);
        };
        if self.record.user()?.gid == group.id() {
            return Ok(true);
        }
        let list = self.own_record(Table::Members)?;
        Ok(list.is_some_and(|list| list.gids().any(|gid| gid == group.id())))
    }

    fn own_record(&self, part: impl Into<Part>) -> Result<Option<Record<'_>>, Damaged> {
        self.snapshot
            .find_in(part.into(), Key::Name(self.record.name()))
    }
}
