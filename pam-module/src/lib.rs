//! `pam_warm.so`: decides the account phase of a login from local data alone. It never
//! authenticates.
//!
//! This code runs inside sshd, su and cron, under the rules that `nsswarm_reader` states. It keeps
//! nothing between calls but one mark in the PAM handle. Build it with `--profile module`.
//! `docs/login.md` shows its lines in a stack.

#![cfg_attr(panic = "abort", no_std)]

mod exports;
mod libpam;
mod local;
mod passwd;

use core::ffi::CStr;

use nsswarm_proto::Key;
use nsswarm_proto::login::{Refusal, Verdict};
use nsswarm_proto::old_tool::OldTool;
use nsswarm_reader::login;

use crate::libpam::{Code, Handle};

/// The name of the mark which says that this login must not bypass the old module.
const NO_BYPASS: &CStr = c"pam_warm:no-bypass";

/// What a line of the stack asks of the module.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Decide(Unresolved),
    Bypass,
    Cover(OldTool),
}

/// What becomes of a name that is not ours, and that no service of nsswitch.conf knows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unresolved {
    /// It may be that of a mail server's own user.
    Ignore,
    /// The stack's old module may know it as another spelling of a barred user's.
    Refuse,
}

impl Task {
    fn named(argument: &CStr) -> Option<Self> {
        match argument.to_bytes() {
            b"bypass" => Some(Self::Bypass),
            b"must_resolve" => Some(Self::Decide(Unresolved::Refuse)),
            other => OldTool::named(other.strip_prefix(b"covers=")?).map(Self::Cover),
        }
    }
}

/// The account phase. A user who is local, or neither served nor blocked, is left to the other
/// modules.
fn decide(handle: &Handle, unresolved: Unresolved) -> Code {
    let Some(user) = handle.user() else {
        return Code::UserUnknown;
    };
    if local::has_user(user.to_bytes()) {
        return Code::Ignore;
    }
    nsswarm_reader::usage::report(user.to_bytes());
    let Some(verdict) = verdict(user, handle.service()) else {
        if unresolved == Unresolved::Ignore {
            return Code::Ignore;
        }
        handle.log_refusal(user.to_bytes(), "the name does not resolve");
        return Code::UserUnknown;
    };
    match verdict {
        Verdict::Admitted => Code::Success,
        Verdict::Unknown => Code::Ignore,
        Verdict::Refused(refusal) => {
            handle.log_refusal(user.to_bytes(), refusal.reason());
            if refusal == Refusal::Withheld {
                login::have_cause_logged(user.to_bytes(), handle.service());
            }
            match refusal {
                Refusal::Expired => Code::AccountExpired,
                _ => Code::PermissionDenied,
            }
        }
    }
}

/// The auth phase. pam_sss and pam_ldap accept an expired password there, and force its change in
/// the account phase. So a login that they may have authenticated is marked, and never bypasses
/// them.
fn mark_authenticated(handle: &Handle) -> Code {
    if handle.set_mark(NO_BYPASS) {
        Code::Ignore
    } else {
        Code::SystemError
    }
}

/// The option `covers=TOOL`: succeeds while our verdict stands for that tool's. Otherwise it is
/// ignored, and so is each later `bypass` of this login.
fn cover(handle: &Handle, tool: OldTool) -> Code {
    if nsswarm_reader::bypass::why_ended(tool).is_none() {
        return Code::Success;
    }
    handle.set_mark(NO_BYPASS);
    Code::Ignore
}

/// Whether the directory's own module has a part to play in a local account's login.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Locals {
    /// pam_ldap may refuse a local account that shares its name with a directory user.
    ReachIt,
    BypassIt,
}

/// The option `bypass`: succeeds if this login has no need of the directory's own module, and is
/// ignored otherwise.
fn bypass(handle: &Handle, locals: Locals) -> Code {
    let Some(user) = handle.user() else {
        return Code::Ignore;
    };
    if handle.has_mark(NO_BYPASS) {
        return Code::Ignore;
    }
    let may_bypass = if local::has_user(user.to_bytes()) {
        locals == Locals::BypassIt
    } else {
        login::verdict(Key::Name(user.to_bytes()), handle.service()) == Verdict::Admitted
    };
    if may_bypass {
        Code::Success
    } else {
        Code::Ignore
    }
}

/// sshd gives the name as it was typed, and a service after ours in nsswitch.conf may know a user
/// by other spellings. So an unknown name is refused if the uid that it resolves to is.
/// `None` if the name resolves nowhere.
fn verdict(user: &CStr, service: &[u8]) -> Option<Verdict> {
    let by_name = login::verdict(Key::Name(user.to_bytes()), service);
    if by_name != Verdict::Unknown {
        return Some(by_name);
    }
    match login::verdict(Key::Id(passwd::uid_of(user)?), service) {
        Verdict::Refused(refusal) => Some(Verdict::Refused(refusal)),
        _ => Some(Verdict::Unknown),
    }
}
