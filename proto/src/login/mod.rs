//! The verdict at login.
//!
//! The daemon works out all that speaks against each user on this node, and writes it as *bars* into
//! two access files. The private one has the causes and the dates. The public one has only the bars
//! in force, with neither.

pub mod legacy;

use bincode::config::standard;
use bincode::{BorrowDecode, Decode, Encode};

use crate::record::Record;
use crate::snapshot::Snapshot;
use crate::{Damaged, Key, Section, Table};

/// The service that commands and counts mean by "may log in".
pub const SSHD: &str = "sshd";
/// The name of the record whose bars apply to every user. No account's name has a colon.
pub const EVERYBODY: &[u8] = b":";
/// The name of the record whose bars apply to each user who has no record. Where HBAC refuses most
/// users alike, it keeps the files small.
pub const OTHERS: &[u8] = b"::";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    /// The user is neither served nor blocked, so the decision is not ours.
    Unknown,
    Refused(Refusal),
}

/// The access files store the variants by number, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Refusal {
    /// A file is missing or damaged, or is of a later release.
    NoData,
    /// The caller may not know the cause.
    Withheld,
    TooOld,
    Blocked,
    Gone,
    NoShell,
    Disabled,
    Locked,
    NotYetValid,
    Expired,
    FilteredOut,
    DeniedUser,
    DeniedGroup,
    NotAllowed,
    NoRule,
    WrongHost,
    WrongService,
    Pinned,
    NoHbacRule,
}

impl Refusal {
    /// The cause, for a log or an admin.
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoData => "nsswarm has no data on who may log in; see `nsswarm doctor`",
            Self::Withheld => "only root may see the cause, with `nsswarm explain`",
            Self::TooOld => "the data is older than max_age under [access]",
            Self::Blocked => "the user is blocked",
            Self::Gone => "the directory no longer has this user",
            Self::NoShell => "the directory has given the user a shell that allows no login",
            Self::Disabled => "the account is disabled in the directory",
            Self::Locked => "the account is locked in the directory",
            Self::NotYetValid => "the account is not valid yet",
            Self::Expired => "the account has expired",
            Self::FilteredOut => "the user does not match the access filter",
            Self::DeniedUser => "the user is in deny_users",
            Self::DeniedGroup => "the user is in a group of deny_groups",
            Self::NotAllowed => "the user is in neither allow_users nor allow_groups",
            Self::NoRule => "no rule of [[access.rules]] for this host and service names the user",
            Self::WrongHost => "the user's host values do not admit this host",
            Self::WrongService => "the user's authorizedService values do not admit this service",
            Self::Pinned => "the pinned edition refuses the user",
            Self::NoHbacRule => "no HBAC rule admits the user on this host through this service",
        }
    }
}

impl From<Damaged> for Refusal {
    fn from(_: Damaged) -> Self {
        Self::NoData
    }
}

/// One cause for refusing a user. The extra bytes of a record of `Section::Bars` are some of these
/// in bincode, end to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub struct Bar<'a> {
    pub refusal: Refusal,
    /// It is in force from this time on, in seconds since 1970.
    pub from: u64,
    /// It ends at this time.
    pub until: Option<u64>,
    pub services: Services<'a>,
}

/// The PAM services that a bar applies to. The names are separated by line feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, BorrowDecode)]
pub enum Services<'a> {
    Only(&'a [u8]),
    AllBut(&'a [u8]),
}

impl Services<'_> {
    pub const ALL: Self = Self::AllBut(b"");

    pub fn include(self, service: &[u8]) -> bool {
        let lists = |names: &[u8]| {
            let mut names = names.split(|&byte| byte == b'\n');
            names.any(|name| !name.is_empty() && name.eq_ignore_ascii_case(service))
        };
        match self {
            Self::Only(names) => lists(names),
            Self::AllBut(names) => !lists(names),
        }
    }
}

impl<'a> Bar<'a> {
    /// A bar on all services, for all time.
    pub const fn always(refusal: Refusal) -> Self {
        Self {
            refusal,
            from: 0,
            until: None,
            services: Services::ALL,
        }
    }

    pub fn is_in_force(&self, now: u64) -> bool {
        self.from <= now && self.until.is_none_or(|until| now < until)
    }

    pub fn applies(&self, login: Login) -> bool {
        self.is_in_force(login.now) && self.services.include(login.service)
    }

    /// The bars in a record's extra bytes.
    pub fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, Damaged>> {
        core::iter::from_fn(move || {
            let rest = core::mem::take(&mut bytes);
            if rest.is_empty() {
                return None;
            }
            let Ok((bar, size)) = bincode::borrow_decode_from_slice(rest, standard()) else {
                return Some(Err(Damaged));
            };
            bytes = rest.get(size..)?;
            Some(Ok(bar))
        })
    }
}

/// What a login asks for.
#[derive(Clone, Copy)]
pub struct Login<'a> {
    /// The PAM service.
    pub service: &'a [u8],
    /// In seconds since 1970.
    pub now: u64,
}

/// The name of the record that bars a uid, whatever name it logs in under.
pub fn record_of_uid(uid: u32) -> [u8; 9] {
    let mut name = [b':'; 9];
    for (digit, place) in name.iter_mut().skip(1).zip((0..8).rev()) {
        *digit = b"0123456789abcdef"[(uid >> (4 * place)) as usize & 15];
    }
    name
}

/// Whether the user with this name or uid may log in. `access` is the payload of an access file.
pub fn verdict(snapshot: Snapshot, access: Option<Snapshot>, user: Key, login: Login) -> Verdict {
    match judge(snapshot, access, user, login) {
        Ok(verdict) => verdict,
        Err(refusal) => Verdict::Refused(refusal),
    }
}

fn judge(
    snapshot: Snapshot,
    access: Option<Snapshot>,
    key: Key,
    login: Login,
) -> Result<Verdict, Refusal> {
    let user = snapshot.find(Table::Users, key)?;
    let bars = match access {
        Some(access) if access.serves(Section::Bars)? => Some(access),
        _ => None,
    };
    let Some(bars) = bars else {
        let judge = |user: Record| legacy::verdict(snapshot, access, user.name(), login.now);
        return Ok(user.map_or(Verdict::Unknown, judge));
    };
    match (user, key) {
        (Some(user), _) => {
            if !check(bars, user.name(), login)? {
                check(bars, OTHERS, login)?;
            }
            check(bars, EVERYBODY, login)?;
            return Ok(Verdict::Admitted);
        }
        (None, Key::Name(name)) => check(bars, name, login)?,
        (None, Key::Id(uid)) => check(bars, &record_of_uid(uid), login)?,
    };
    Ok(Verdict::Unknown)
}

/// Fails if the record with this name bars the login. Otherwise tells whether there is one.
fn check(bars: Snapshot, name: &[u8], login: Login) -> Result<bool, Refusal> {
    let Some(record) = bars.find_in(Section::Bars.into(), Key::Name(name))? else {
        return Ok(false);
    };
    for bar in Bar::read_all(record.extra()) {
        let bar = bar?;
        if bar.applies(login) {
            return Err(bar.refusal);
        }
    }
    Ok(true)
}
