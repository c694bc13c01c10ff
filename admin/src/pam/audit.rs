//! Judges PAM stacks by following imagined logins through them. Nothing here does I/O.

use super::line::{Action, Call, Phase, ReturnCode};
use super::stack::{Run, Stack};
use super::{MODULE, OLD_MODULES, Plan, Stacks, Treatment};

/// Other modules that ask a server about every user in the account or session phase.
const NETWORK_MODULES: [&str; 3] = ["pam_winbind.so", "pam_lsass.so", "pam_tacplus.so"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Somebody whom the stack refused before nsswarm served the accounts can get in.
    Opens,
    /// Somebody who should get in cannot.
    LocksOut,
    /// Our module's refusals do not count. The stack has no old module whose refusals they would
    /// replace.
    Unenforced,
    /// A login waits for an old module that it could bypass.
    WaitsNeedlessly,
    /// A login waits for a module that nsswarm cannot stand in for.
    Waits,
}

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub(crate) services: Vec<&'static str>,
    pub what: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}: {}", self.services.join(", "), self.what)
    }
}

/// The faults of the stacks. One that several services share is given once.
pub fn audit(stacks: &Stacks, plan: &Plan) -> Vec<Fault> {
    let mut faults = Vec::new();
    for stack in &stacks.0 {
        let mut audit = Audit {
            stack,
            plan,
            faults: &mut faults,
        };
        audit.examine();
    }
    faults
}

/// Whether a login by key passes over an old module that a login by password reaches.
pub(super) fn bypasses(stacks: &Stacks, old: &str) -> bool {
    stacks.0.iter().any(|stack| {
        let reaches = |way| follow(stack, Phase::Account, way).reaches(old);
        reaches(Way::Password) && !reaches(Way::Key)
    })
}

/// Who logs in, and how.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// A directory user who comes by key, by root's su or by cron.
    Key,
    /// A directory user who goes through the auth phase.
    Password,
    /// A local account that does not.
    Local,
}

/// An imagined login, by what the modules that matter make of it.
struct Login {
    way: Way,
    ours: ReturnCode,
    old: ReturnCode,
}

impl Login {
    fn code(&self, phase: Phase, call: &Call) -> ReturnCode {
        let is_bypass = call.has_argument("bypass");
        match call.module() {
            MODULE if self.ours == ReturnCode::ModuleMissing => ReturnCode::ModuleMissing,
            MODULE if phase == Phase::Auth => ReturnCode::Ignore,
            MODULE
                if is_bypass && (self.way == Way::Password || self.ours != ReturnCode::Success) =>
            {
                ReturnCode::Ignore
            }
            MODULE if phase == Phase::Session && !is_bypass => ReturnCode::Ignore,
            MODULE => self.ours,
            module if OLD_MODULES.contains(&module) => self.old,
            "pam_localuser.so" if self.way == Way::Local => ReturnCode::Success,
            "pam_localuser.so" | "pam_deny.so" => ReturnCode::Denied,
            // The directory's passwords are the old module's to check.
            "pam_unix.so" | "pam_rootok.so" if phase == Phase::Auth => ReturnCode::Denied,
            "pam_unix.so" | "pam_permit.so" => ReturnCode::Success,
            "pam_usertype.so" if call.has_argument("isregular") => ReturnCode::Success,
            // Any other module returns whatever lets the login go on to the next line.
            _ if call.action(ReturnCode::Success) == Action::Ok => ReturnCode::Success,
            _ if call.action(ReturnCode::Denied) == Action::Ignore => ReturnCode::Denied,
            _ => ReturnCode::Success,
        }
    }
}

/// Follows a login that our module and the old ones all admit.
fn follow(stack: &Stack, phase: Phase, way: Way) -> Run<'_> {
    let (ours, old) = (ReturnCode::Success, ReturnCode::Success);
    stack.run(phase, |call| Login { way, ours, old }.code(phase, call))
}

/// Adds the faults of one stack to those of the others.
struct Audit<'a> {
    stack: &'a Stack,
    plan: &'a Plan,
    faults: &'a mut Vec<Fault>,
}

impl Audit<'_> {
    /// Whether the account phase admits a login for which the modules return these codes.
    fn admits(&self, way: Way, ours: ReturnCode, old: ReturnCode) -> bool {
        let code = |call: &Call| Login { way, ours, old }.code(Phase::Account, call);
        self.stack.run(Phase::Account, code).admits()
    }

    fn report(&mut self, kind: Kind, what: String) {
        let service = self.stack.service;
        match self.faults.iter_mut().find(|fault| fault.what == what) {
            Some(fault) if fault.services.contains(&service) => {}
            Some(fault) => fault.services.push(service),
            None => self.faults.push(Fault {
                kind,
                services: vec![service],
                what,
            }),
        }
    }

    fn examine(&mut self) {
        let by_key = follow(self.stack, Phase::Account, Way::Key);
        let by_password = follow(self.stack, Phase::Account, Way::Password);
        let mut old_modules = OLD_MODULES.to_vec();
        old_modules.retain(|old| by_password.reaches(old));
        old_modules.retain(|old| *self.plan.treatment(old) != Treatment::Unchanged);

        // An old module that is away calls the user unknown, and its stock line passes over that.
        let admits_barred = self.admits(Way::Key, ReturnCode::Denied, ReturnCode::UserUnknown);
        if by_key.reaches(MODULE) && !admits_barred {
            self.check_own_lines(&by_key);
            self.check_skipped_lines();
            for old in old_modules {
                self.check_old_module(old, &by_key);
            }
        } else if let Some(old) = old_modules.first() {
            let what = format!(
                "{MODULE} does not decide, so a user whom {old} bars can get in once the directory is down or their \
                 account is deleted, and each login waits for the network"
            );
            return self.report(Kind::Opens, what);
        } else {
            let what = format!(
                "{MODULE} does not decide, so neither [access] nor the directory's disabled accounts count"
            );
            self.report(Kind::Unenforced, what);
        }
        self.check_waits();
    }

    fn check_own_lines(&mut self, by_key: &Run) {
        let mut ours = by_key.calls.iter().filter(|call| call.module() == MODULE);
        if ours.any(|call| call.action(ReturnCode::Success) == Action::Done) {
            let what =
                format!("{MODULE} ends the stack, so the account lines after it do not count");
            self.report(Kind::Opens, what);
        }
        if !by_key.admits() {
            let what = format!("a user whom {MODULE} admits is refused by the stack");
            self.report(Kind::LocksOut, what);
        }
        let admits_local = |ours| self.admits(Way::Local, ours, ReturnCode::UserUnknown);
        if admits_local(ReturnCode::Ignore) && !admits_local(ReturnCode::ModuleMissing) {
            let what = format!("local accounts cannot log in if {MODULE} is ever missing");
            self.report(Kind::LocksOut, what);
        }
    }

    /// A bypass may pass over nothing but an old module and the lines that come with it.
    fn check_skipped_lines(&mut self) {
        for phase in [Phase::Account, Phase::Session] {
            let by_key = follow(self.stack, phase, Way::Key);
            for call in follow(self.stack, phase, Way::Password).calls {
                let module = call.module();
                let is_skipped = !by_key.calls.iter().any(|made| std::ptr::eq(*made, call));
                let is_expected = OLD_MODULES.contains(&module)
                    || ["pam_localuser.so", "pam_permit.so"].contains(&module);
                if is_skipped && !is_expected {
                    let what =
                        format!("`{MODULE} bypass` passes over {module} in the {phase} phase");
                    self.report(Kind::Opens, what);
                }
            }
        }
    }

    fn check_old_module(&mut self, old: &str, by_key: &Run) {
        let auth = follow(self.stack, Phase::Auth, Way::Password);
        if !by_key.reaches(old) && auth.reaches(old) && !auth.reaches(MODULE) {
            let what = format!(
                "the auth phase does not reach {MODULE}, so {old} cannot force the change of an expired password"
            );
            self.report(Kind::Opens, what);
        }
        let admits = |code| self.admits(Way::Key, ReturnCode::Success, code);
        let can_be_overruled = admits(ReturnCode::Denied)
            || admits(ReturnCode::UserUnknown)
            || admits(ReturnCode::Unavailable);
        if can_be_overruled && let Treatment::Decides(reasons) = self.plan.treatment(old) {
            let what = format!(
                "a user can get in without the consent of {old}, which has rules that nsswarm does not apply ({})",
                reasons.join(" / ")
            );
            self.report(Kind::Opens, what);
        }
    }

    fn check_waits(&mut self) {
        const WAITS: &str = "a job's start, a login by key and a cron job wait for the network in";
        for phase in [Phase::Account, Phase::Session] {
            for call in follow(self.stack, phase, Way::Key).calls {
                let module = call.module();
                if !OLD_MODULES.contains(&module) && !NETWORK_MODULES.contains(&module) {
                    continue;
                }
                let (kind, detail) = match self.plan.treatment(module) {
                    Treatment::Bypassed => (Kind::WaitsNeedlessly, format!("in the {phase} phase")),
                    Treatment::Unchanged => (Kind::Waits, "if its daemon runs".to_owned()),
                    Treatment::Decides(reasons) => {
                        let reasons = reasons.join(" / ");
                        (Kind::Waits, format!("which keeps deciding ({reasons})"))
                    }
                };
                self.report(kind, format!("{WAITS} {module}, {detail}"));
            }
        }
    }
}
