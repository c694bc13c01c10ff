//! Follows imagined logins through a stack. Nothing here does I/O.

use std::cell::Cell;

use nsswarm_proto::old_tool::{OldTool, PAM_MODULES};

use super::line::{Action, Call, Phase, ReturnCode};
use super::stack::{Run, Stack};
use super::{MODULE, MUST_RESOLVE, OLD_MODULES, Plan, Stacks, Treatment};

/// Whether a login by key passes over an old module that a login by password reaches.
pub(super) fn bypasses(stacks: &Stacks, old: &str) -> bool {
    stacks.0.iter().any(|stack| {
        let reaches = |way| {
            Login::admitted(way)
                .follow(stack, Phase::Account)
                .reaches(old)
        };
        reaches(Way::Password) && !reaches(Way::Key)
    })
}

/// Whether a user whom our module refuses can get in, for any results of the other modules.
pub(super) fn admits_barred(stack: &Stack) -> bool {
    can_admit(stack, ReturnCode::Denied)
}

/// Whether a name that resolves nowhere gets in on an old module's word. It may be another spelling
/// of a barred user's, such as `name@DOMAIN`.
pub(super) fn admits_unresolved(stack: &Stack, plan: &Plan) -> bool {
    let is_old = |call: &Call| plan.touches(call.module());
    let login = Login {
        ours: ReturnCode::Ignore,
        ..Login::admitted(Way::Unresolved)
    };
    let mut phases = [Phase::Auth, Phase::Account].into_iter();
    phases.any(|phase| stack.calls(phase).into_iter().any(is_old))
        && login.follow(stack, Phase::Account).admits()
}

pub(super) fn can_admit(stack: &Stack, ours: ReturnCode) -> bool {
    let login = Login {
        ours,
        ..Login::admitted(Way::Key)
    };
    stack.can_admit(|call| match login.certain_code(Phase::Account, call) {
        Some(code) => vec![call.effect(code)],
        None => call.all_effects(),
    })
}

/// The line of each old module that a login reaches, unless the plan leaves that module alone.
pub(super) fn old_calls<'a>(stack: &'a Stack, plan: &Plan) -> Vec<(OldTool, &'a Call)> {
    let calls = Login::admitted(Way::Password)
        .follow(stack, Phase::Account)
        .calls;
    let mut found = Vec::new();
    for (tool, module) in PAM_MODULES {
        let is_its_line = |call: &&&Call| !call.is_ours && call.module() == module;
        if plan.touches(module)
            && let Some(&call) = calls.iter().find(is_its_line)
        {
            found.push((tool, call));
        }
    }
    found
}

/// The lines of the old modules without whose consent a user gets in, although it is needed: always,
/// or once the bypass has ended.
pub(super) fn overruled<'a>(stack: &'a Stack, plan: &Plan) -> Vec<&'a Call> {
    let mut overruled = Vec::new();
    for (tool, call) in old_calls(stack, plan) {
        let admits = |code| {
            let login = Login {
                dissent: Some((tool, code)),
                has_bypass_ended: *plan.treatment(call.module()) == Treatment::Bypassed,
                ..Login::admitted(Way::Key)
            };
            login.follow(stack, Phase::Account).admits()
        };
        if [
            ReturnCode::Denied,
            ReturnCode::UserUnknown,
            ReturnCode::Unavailable,
        ]
        .into_iter()
        .any(admits)
        {
            overruled.push(call);
        }
    }
    overruled
}

/// Who logs in, and how.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    /// A directory user who comes by key, by root's su or by cron.
    Key,
    /// A directory user who goes through the auth phase.
    Password,
    /// A local account that does not.
    Local,
    /// A name that only the old module knows.
    Unresolved,
}

/// An imagined login, by what the modules that matter make of it.
#[derive(Clone, Copy)]
pub(super) struct Login {
    pub(super) way: Way,
    pub(super) ours: ReturnCode,
    /// The old module that does not admit the user, and what it returns.
    pub(super) dissent: Option<(OldTool, ReturnCode)>,
    /// Whether the bypass of that module has ended.
    pub(super) has_bypass_ended: bool,
}

impl Login {
    /// A login that our module and the old ones all admit.
    pub(super) fn admitted(way: Way) -> Self {
        Self {
            way,
            ours: ReturnCode::Success,
            dissent: None,
            has_bypass_ended: false,
        }
    }

    pub(super) fn follow(self, stack: &Stack, phase: Phase) -> Run<'_> {
        let is_marked = Cell::new(self.way == Way::Password);
        let dissenter = self.dissent.map(|(tool, _)| tool);
        stack.run(phase, |call| {
            if self.has_bypass_ended && call.covered() == dissenter {
                is_marked.set(true);
                return ReturnCode::Ignore;
            }
            if is_marked.get() && call.is_bypass() {
                return ReturnCode::Ignore;
            }
            let certain = self.certain_code(phase, call);
            certain.unwrap_or_else(|| self.likely_code(phase, call))
        })
    }

    /// What the line's module returns, where that follows from who logs in.
    fn certain_code(self, phase: Phase, call: &Call) -> Option<ReturnCode> {
        Some(match call.module() {
            MODULE if self.ours == ReturnCode::ModuleMissing => ReturnCode::ModuleMissing,
            MODULE if phase == Phase::Auth => ReturnCode::Ignore,
            MODULE if call.covered().is_some() => ReturnCode::Success,
            MODULE if call.is_bypass() && self.ours != ReturnCode::Success => ReturnCode::Ignore,
            MODULE if phase == Phase::Session && !call.is_bypass() => ReturnCode::Ignore,
            MODULE if self.way == Way::Unresolved && call.has_argument(MUST_RESOLVE) => {
                ReturnCode::UserUnknown
            }
            MODULE => self.ours,
            "pam_unix.so" if self.way == Way::Unresolved => ReturnCode::UserUnknown,
            "pam_localuser.so" if self.way == Way::Local => ReturnCode::Success,
            // With `file=` it looks at a list that may name anybody.
            "pam_localuser.so" if call.arguments.iter().any(|word| word.starts_with("file=")) => {
                return None;
            }
            "pam_localuser.so" | "pam_deny.so" => ReturnCode::Denied,
            "pam_permit.so" => ReturnCode::Success,
            module if module.ends_with('\r') => ReturnCode::ModuleMissing,
            // root may become anybody, as it can without PAM.
            _ if call.tests_for_root() => ReturnCode::Denied,
            _ => return None,
        })
    }

    fn likely_code(self, phase: Phase, call: &Call) -> ReturnCode {
        match (call.module(), self.dissent) {
            (module, Some((tool, code))) if Some(module) == tool.pam_module() => code,
            (module, _) if OLD_MODULES.contains(&module) && self.way == Way::Local => {
                ReturnCode::UserUnknown
            }
            (module, _) if OLD_MODULES.contains(&module) => ReturnCode::Success,
            // The directory's passwords are the old module's to check.
            ("pam_unix.so", _) if phase == Phase::Auth => ReturnCode::Denied,
            ("pam_unix.so", _) => ReturnCode::Success,
            ("pam_usertype.so", _) if call.has_argument("isregular") => ReturnCode::Success,
            // Any other module returns whatever lets the login go on to the next line.
            _ if call.action(ReturnCode::Success) == Action::Ok => ReturnCode::Success,
            _ if call.action(ReturnCode::Denied) == Action::Ignore => ReturnCode::Denied,
            _ => ReturnCode::Success,
        }
    }
}
