//! The old tool's rules about who may log in.

use nsswarm_core::config::ldap::{Schema, USUAL_HOST, USUAL_SERVICE};
use nsswarm_core::config::{Access, SearchScope};
use nsswarm_core::ldap_filter::{self, Filter};

use super::{NewConfig, Note};

/// The attributes by which nsswarm always refuses, each with the flag that stands for an old tool's
/// check of it.
const ALWAYS_CHECKED: [(&str, Option<AccountFlag>); 6] = [
    ("shadowExpire", Some(AccountFlag::ShadowExpiry)),
    ("nsAccountLock", Some(AccountFlag::NsLock)),
    ("pwdAccountLockedTime", Some(AccountFlag::AdminLock)),
    ("pwdStartTime", None),
    ("pwdEndTime", None),
    ("krbPrincipalExpiration", None),
];

/// What the `[access]` table does not show of the rules that were carried over. A rule that cannot
/// be carried over is a note of [`Note::Access`] instead.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) demands: Vec<Demand>,
    /// Account flags on a user's entry that refuse a login, each with the option that turns the
    /// check on.
    pub(crate) flags: Vec<(&'static str, AccountFlag)>,
    /// Whether the old tool counts groups that its search for groups does not find.
    pub(crate) has_groups_beyond_search: bool,
    pub(crate) hbac: Option<Hbac>,
    /// The directory's name and the new one of each group that `sss_override` has renamed.
    pub(crate) renamed_groups: Vec<[String; 2]>,
}

/// FreeIPA's HBAC rules must admit each login.
#[derive(Clone, Debug)]
pub(crate) struct Hbac {
    /// The name that they know this host by, unless it is the host's own.
    pub(crate) other_name: Option<String>,
    pub(crate) own_name: Option<String>,
}

/// A test that a user's own entry must pass. Either of the two ways enforces it.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    /// The option that it comes from.
    pub(crate) option: &'static str,
    pub(crate) filter: Option<String>,
    /// A switch, and the attribute that it must read.
    pub(crate) switch: Option<(Switch, String)>,
}

/// A key of `[access]` that looks for the host or the service among the values of an attribute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Switch {
    Host,
    Service,
}

impl Switch {
    /// Its key under `[source.users.attributes]`, and after `by_` its key under `[access]`.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Service => "service",
        }
    }

    pub(crate) fn usual_attribute(self) -> &'static str {
        match self {
            Self::Host => USUAL_HOST,
            Self::Service => USUAL_SERVICE,
        }
    }

    /// Whether it is on, and reads this attribute.
    pub(super) fn reads(self, attribute: &str, access: &Access, scope: &SearchScope) -> bool {
        let (is_on, read) = match self {
            Self::Host => (access.by_host, &scope.host_attribute),
            Self::Service => (access.by_service, &scope.service_attribute),
        };
        let read = read.as_deref().unwrap_or(self.usual_attribute());
        is_on && read.eq_ignore_ascii_case(attribute)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccountFlag {
    /// `shadowExpire`, from day 1 on.
    ShadowExpiry,
    /// A `shadowExpire` of 0.
    DayZero,
    /// `userAccountControl` and `accountExpires`.
    ActiveDirectory,
    /// `nsAccountLock`.
    NsLock,
    /// The `pwdAccountLockedTime` by which an admin locks an account for good.
    AdminLock,
    /// Any other `pwdAccountLockedTime`, which wrong passwords cause.
    Lockout,
}

impl AccountFlag {
    /// Why a configuration does not refuse by this flag, if it does not.
    pub(super) fn gap(self, access: &Access, scope: Option<&SearchScope>) -> Option<&'static str> {
        const UNREAD: &str = "nsswarm's source does not read the attributes that it checks";
        let Some(scope) = scope else {
            return Some(UNREAD);
        };
        match self {
            Self::ActiveDirectory if scope.schema != Schema::Ad => Some(UNREAD),
            Self::DayZero if scope.zero_never_expires => {
                Some("nsswarm reads day 0 as never; remove source.zero_never_expires")
            }
            Self::Lockout if !access.lockout => {
                Some("a lockout for wrong passwords ends no login; set access.lockout = true")
            }
            _ => None,
        }
    }
}

impl NewConfig {
    /// Adds a filter to the rules, or names it as one that is not carried over.
    pub(super) fn require_filter(&mut self, option: &'static str, text: &str) {
        let filter = ldap_filter::all_of(&[text]);
        if Filter::parse(&filter).is_ok() {
            self.narrow_filter(&filter);
            self.access.demands.push(Demand {
                option,
                filter: Some(filter),
                switch: None,
            });
        } else {
            let why = "it is no LDAP filter; mend it, and keep it on one line";
            self.note(Note::Access, option, why);
        }
    }

    /// Has `access.filter` demand this too.
    pub(super) fn narrow_filter(&mut self, filter: &str) {
        let mut all = Vec::from_iter(self.text("access.filter"));
        all.push(filter);
        self.set("access.filter", ldap_filter::all_of(&all));
    }

    pub(super) fn turn_on(&mut self, switch: Switch, attribute: &str) {
        let word = switch.word();
        self.set(&format!("access.by_{word}"), true);
        if !attribute.eq_ignore_ascii_case(switch.usual_attribute()) {
            self.set(&format!("source.users.attributes.{word}"), attribute);
        }
    }

    /// Names the flags and dates that end a login with nsswarm, and did not with the old tool.
    pub(super) fn note_stricter_flags(&mut self) {
        let mut checks = ALWAYS_CHECKED.to_vec();
        if self.text("source.schema") == Some("ad") {
            let flag = Some(AccountFlag::ActiveDirectory);
            checks.extend([("userAccountControl", flag), ("accountExpires", flag)]);
        }
        let flags = &self.access.flags;
        checks.retain(|(_, check)| flags.iter().all(|(_, flag)| Some(*flag) != *check));
        let attributes = Vec::from_iter(checks.iter().map(|(attribute, _)| *attribute));
        let change = "nsswarm refuses an account that these disable or expire, \
            where the old tool may have let it in by key";
        self.note(Note::Remark, attributes.join(", "), change);
    }

    /// Keeps the rules to this host, since the old tool's bound no other.
    pub(super) fn keep_rules_to_host(&mut self) {
        if self.has_keys("access") {
            self.set("access.scope", "host");
        }
    }
}
