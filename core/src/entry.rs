//! One entry as the directory has it, before any account rule.
//!
//! The store keeps these types in bincode, so a change to any field needs a new version of its
//! format.

use bincode::{BorrowDecode, Encode};

use crate::object::Object;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry<'a> {
    /// What identifies the entry to its source for life: a UUID, else a DN or a map and a name.
    /// Never empty.
    pub key: &'a [u8],
    /// Where an admin finds it: a DN, or a map and a name.
    pub origin: &'a [u8],
    /// Its DN in normal form, as `Group::member_dns` gives members. Empty where there are no DNs.
    pub normalised_dn: &'a [u8],
    /// Where entries share a name or an id, the lowest rank wins.
    pub rank: u32,
    /// When it was last edited, in microseconds since 1970 by the directory's timestamp. 0 if that
    /// is unknown.
    pub version: u64,
    pub body: Body<'a>,
}

#[cfg(test)]
impl<'a> Entry<'a> {
    /// An entry whose key is also its origin, with no DN, rank or version.
    pub(crate) fn keyed(key: &'a [u8], body: Body<'a>) -> Self {
        Self {
            key,
            origin: key,
            normalised_dn: b"",
            rank: 0,
            version: 0,
            body,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub enum Body<'a> {
    User(User<'a>),
    Group(Group<'a>),
    Netgroup(Netgroup<'a>),
    /// An entry that the source could not read, with the reason. It is reported as skipped.
    Unusable(&'a str),
    Automount(Automount<'a>),
    Override(Override<'a>),
    Object(Object<'a>),
}

/// Which `Body` an entry has. The numbers are part of the store's format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    User = 0,
    Group = 1,
    Netgroup = 2,
    Unusable = 3,
    Automount = 4,
    Override = 5,
    /// A host or a host group.
    Host = 6,
    /// An HBAC rule, or a service or service group that those name.
    Hbac = 7,
    /// A sudo rule, or a command or command group that those name.
    Sudo = 8,
    Subids = 9,
}

impl EntryKind {
    pub const ALL: [Self; 10] = [
        Self::User,
        Self::Group,
        Self::Netgroup,
        Self::Unusable,
        Self::Automount,
        Self::Override,
        Self::Host,
        Self::Hbac,
        Self::Sudo,
        Self::Subids,
    ];
}

impl Body<'_> {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::User(_) => EntryKind::User,
            Self::Group(_) => EntryKind::Group,
            Self::Netgroup(_) => EntryKind::Netgroup,
            Self::Unusable(_) => EntryKind::Unusable,
            Self::Automount(_) => EntryKind::Automount,
            Self::Override(_) => EntryKind::Override,
            Self::Object(object) => object.class.kind(),
        }
    }
}

/// The name and the aliases come first, where `Packed::names` reads them alone.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct User<'a> {
    pub name: &'a [u8],
    pub aliases: Vec<&'a [u8]>,
    /// Ids are text as found, and empty if absent: the account rules judge them.
    pub uid: &'a [u8],
    pub gid: &'a [u8],
    pub gecos: &'a [u8],
    pub home: Option<&'a [u8]>,
    pub shell: Option<&'a [u8]>,
    /// A shadow line's seven numbers, -1 where absent.
    pub ageing: Option<[i64; 7]>,
    /// Active Directory: the `sid` of the group that `primaryGroupID` names.
    pub primary_sid: &'a [u8],
    pub login: Login,
    /// The values as found, which need not be keys.
    pub ssh_keys: Vec<&'a [u8]>,
    /// The values of `host` and of `authorizedService`, as found: names, `*`, and names after `!`.
    pub hosts: Vec<&'a [u8]>,
    pub services: Vec<&'a [u8]>,
    /// FreeIPA's `ipaUniqueID` in lower case, by which an ID view names the user.
    pub anchor: &'a [u8],
    /// Where an override has renamed the user, the directory's name. Only the merge sets it.
    pub original_name: Option<&'a [u8]>,
    /// The same for the uid.
    pub original_uid: Option<u32>,
    /// Where site.d gives the user subordinate ids, the first.
    pub subid_start: Option<u32>,
}

/// The seven numbers of a shadow line that sets no limit.
pub const NO_AGEING: [i64; 7] = [-1; 7];

/// When a shadow line with these numbers ends the account, in seconds since 1970.
pub fn expiry(ageing: [i64; 7]) -> Option<i64> {
    const SECONDS_IN_A_DAY: i64 = 86_400;
    let day = ageing[crate::kinds::passwords::LAST_DAY];
    (day >= 0).then(|| day.saturating_mul(SECONDS_IN_A_DAY))
}

/// What the directory says against a user's logging in. The default says nothing. Times are in
/// seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, BorrowDecode)]
pub struct Login {
    /// An admin has disabled the account.
    pub disabled: bool,
    /// The entry was not shown to match `[access] filter`.
    pub filtered_out: bool,
    /// The account may not be used before this time.
    pub starts: Option<i64>,
    /// Wrong passwords have locked the account until this time. `i64::MAX` means until somebody
    /// unlocks it. It ends logins only with `lockout` under `[access]`.
    pub locked_until: Option<i64>,
    /// The account is refused from this time on.
    pub expires: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Group<'a> {
    pub name: &'a [u8],
    pub aliases: Vec<&'a [u8]>,
    /// `None` for a group that only passes its members on to the groups that hold it.
    pub gid: Option<&'a [u8]>,
    /// Members by name, served in this order. A source whose order means nothing sorts them.
    pub members: Vec<&'a [u8]>,
    /// Members by `Entry::normalised_dn`: users or groups.
    pub member_dns: Vec<&'a [u8]>,
    /// Active Directory: the group's SID, and whether it is a mailing list, which `token_groups`
    /// does not pass through.
    pub sid: &'a [u8],
    pub distribution: bool,
    /// FreeIPA's `ipaUniqueID` in lower case, by which an ID view names the group.
    pub anchor: &'a [u8],
    /// The names of the groups that one of the cluster's own groups holds. The merge turns them
    /// into `member_dns`.
    pub member_groups: Vec<&'a [u8]>,
    /// Where an override has renamed the group, the directory's name. Only the merge sets it.
    pub original_name: Option<&'a [u8]>,
}

/// Changes some fields of a directory's user or group, and never makes one.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Override<'a> {
    pub target: Target<'a>,
    pub is_of_group: bool,
    pub name: Option<&'a [u8]>,
    pub uid: Option<&'a [u8]>,
    pub gid: Option<&'a [u8]>,
    pub gecos: Option<&'a [u8]>,
    pub home: Option<&'a [u8]>,
    pub shell: Option<&'a [u8]>,
    /// They are added to the user's own.
    pub ssh_keys: Vec<&'a [u8]>,
    pub subid_start: Option<u32>,
}

/// The account that an override changes.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub enum Target<'a> {
    /// One that this node cannot have, such as a trusted domain's.
    #[default]
    Nobody,
    /// The one with this `anchor`, in the override's own source.
    Anchor(&'a [u8]),
    /// The one with this name, in the source with that name, or else in the first that has one.
    Name(&'a [u8], Option<&'a str>),
}

#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Netgroup<'a> {
    pub name: &'a [u8],
    /// As in a netgroup file: `(host,user,domain)` triples and the names of other netgroups,
    /// between spaces.
    pub members: &'a [u8],
}

/// One line of an automount map.
#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Automount<'a> {
    pub map: &'a [u8],
    /// The wildcard is `*`, however the directory spells it.
    pub key: &'a [u8],
    pub value: &'a [u8],
}
