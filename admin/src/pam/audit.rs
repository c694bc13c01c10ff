//! Judges PAM stacks by following imagined logins through them. Nothing here does I/O.

use super::line::{Action, Call, Phase, ReturnCode};
use super::stack::{Run, Stack};
use super::{MODULE, OldModule, Plan, Stacks, Treatment};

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
    let mut faults: Vec<Fault> = Vec::new();
    for stack in &stacks.0 {
        let mut audit = Audit {
            stack,
            plan,
            found: Vec::new(),
        };
        audit.examine();
        for (kind, what) in audit.found {
            match faults.iter_mut().find(|fault| fault.what == what) {
                Some(fault) if fault.services.contains(&stack.service) => {}
                Some(fault) => fault.services.push(stack.service),
                None => faults.push(Fault {
                    kind,
                    services: vec![stack.service],
                    what,
                }),
            }
        }
    }
    faults
}

/// Whether a login by key passes over an old module that a login by password reaches.
pub(super) fn bypasses(stacks: &Stacks, old: OldModule) -> bool {
    stacks.0.iter().any(|stack| {
        let reaches = |login: Login| {
            let run = stack.run(Phase::Account, |call| login.code(Phase::Account, call));
            run.reaches(old.file())
        };
        reaches(Login::BY_PASSWORD) && !reaches(Login::BY_KEY)
    })
}

/// An imagined login, by what the modules that matter make of it.
#[derive(Clone, Copy)]
struct Login {
    is_local: bool,
    /// Whether it went through the auth phase.
    has_password: bool,
    ours: ReturnCode,
    old: ReturnCode,
}

impl Login {
    /// A directory user whom every module admits, and who comes by key, by root's su or by cron.
    const BY_KEY: Self = Self {
        is_local: false,
        has_password: false,
        ours: ReturnCode::Success,
        old: ReturnCode::Success,
    };
    const BY_PASSWORD: Self = Self {
        has_password: true,
        ..Self::BY_KEY
    };

    fn code(&self, phase: Phase, call: &Call) -> ReturnCode {
        let is_bypass = call.has_argument("bypass");
        match call.module() {
            MODULE if self.ours == ReturnCode::ModuleMissing => ReturnCode::ModuleMissing,
            MODULE if phase == Phase::Auth => ReturnCode::Ignore,
            MODULE if is_bypass && (self.has_password || self.ours != ReturnCode::Success) => {
                ReturnCode::Ignore
            }
            MODULE if phase == Phase::Session && !is_bypass => ReturnCode::Ignore,
            MODULE => self.ours,
            module if OldModule::named(module).is_some() => self.old,
            "pam_localuser.so" if self.is_local => ReturnCode::Success,
            "pam_localuser.so" | "pam_deny.so" => ReturnCode::Denied,
            // The directory's passwords are the old module's to check.
            "pam_unix.so" | "pam_rootok.so" if phase == Phase::Auth => ReturnCode::Denied,
            "pam_unix.so" | "pam_permit.so" => ReturnCode::Success,
            "pam_usertype.so" if call.has_argument("isregular") => ReturnCode::Success,
            _ => neutral_code(call),
        }
    }
}

/// What any other module is taken to return: whatever lets the login go on to the next line.
fn neutral_code(call: &Call) -> ReturnCode {
    let action = |code| call.control.action(code);
    if action(ReturnCode::Success) != Action::Ok && action(ReturnCode::Denied) == Action::Ignore {
        ReturnCode::Denied
    } else {
        ReturnCode::Success
    }
}

struct Audit<'a> {
    stack: &'a Stack,
    plan: &'a Plan,
    found: Vec<(Kind, String)>,
}

impl<'a> Audit<'a> {
    fn run(&self, phase: Phase, login: Login) -> Run<'a> {
        self.stack.run(phase, |call| login.code(phase, call))
    }

    fn report(&mut self, kind: Kind, what: impl Into<String>) {
        self.found.push((kind, what.into()));
    }

    fn examine(&mut self) {
        let mut old_modules = Vec::new();
        let with_password = self.run(Phase::Account, Login::BY_PASSWORD);
        for old in OldModule::ALL {
            if with_password.reaches(old.file())
                && *self.plan.treatment(old) != Treatment::Unchanged
            {
                old_modules.push(old);
            }
        }
        // An old module that is away calls the user unknown, and its stock line passes over that.
        let barred = Login {
            ours: ReturnCode::Denied,
            old: ReturnCode::UserUnknown,
            ..Login::BY_KEY
        };
        let unplaced = !self.run(Phase::Account, Login::BY_KEY).reaches(MODULE);
        if unplaced || self.run(Phase::Account, barred).admits() {
            return self.report_unplaced(old_modules.first().copied());
        }
        self.check_own_lines();
        self.check_skipped_lines();
        for old in old_modules {
            self.check_old_module(old);
        }
        self.check_waits();
    }

    fn report_unplaced(&mut self, old: Option<OldModule>) {
        if let Some(old) = old {
            let what = format!(
                "{MODULE} does not decide, so a user whom {} bars can get in once the directory is down or their \
                 account is deleted, and each login waits for the network",
                old.file()
            );
            return self.report(Kind::Opens, what);
        }
        let what = format!(
            "{MODULE} does not decide, so neither [access] nor the directory's disabled accounts count"
        );
        self.report(Kind::Unenforced, what);
        self.check_waits();
    }

    fn check_own_lines(&mut self) {
        let run = self.run(Phase::Account, Login::BY_KEY);
        let ends_stack = |call: &&Call| {
            call.module() == MODULE && call.control.action(ReturnCode::Success) == Action::Done
        };
        if run.calls.iter().any(ends_stack) {
            self.report(
                Kind::Opens,
                format!("{MODULE} ends the stack, so the account lines after it do not count"),
            );
        }
        if !run.admits() {
            self.report(
                Kind::LocksOut,
                format!("a user whom {MODULE} admits is refused by the stack"),
            );
        }
        let local = Login {
            is_local: true,
            ours: ReturnCode::Ignore,
            old: ReturnCode::UserUnknown,
            ..Login::BY_KEY
        };
        let without_module = Login {
            ours: ReturnCode::ModuleMissing,
            ..local
        };
        if self.run(Phase::Account, local).admits()
            && !self.run(Phase::Account, without_module).admits()
        {
            self.report(
                Kind::LocksOut,
                format!("local accounts cannot log in if {MODULE} is ever missing"),
            );
        }
    }

    /// A bypass may pass over nothing but an old module and the lines that come with it.
    fn check_skipped_lines(&mut self) {
        for phase in [Phase::Account, Phase::Session] {
            let by_key = self.run(phase, Login::BY_KEY);
            for call in self.run(phase, Login::BY_PASSWORD).calls {
                let module = call.module();
                let is_skipped = !by_key.calls.iter().any(|made| std::ptr::eq(*made, call));
                let is_expected = OldModule::named(module).is_some()
                    || ["pam_localuser.so", "pam_permit.so"].contains(&module);
                if is_skipped && !is_expected {
                    self.report(
                        Kind::Opens,
                        format!("`{MODULE} bypass` passes over {module} in the {phase} phase"),
                    );
                }
            }
        }
    }

    fn check_old_module(&mut self, old: OldModule) {
        let file = old.file();
        let is_bypassed = !self.run(Phase::Account, Login::BY_KEY).reaches(file);
        let auth = self.run(Phase::Auth, Login::BY_PASSWORD);
        if is_bypassed && auth.reaches(file) && !auth.reaches(MODULE) {
            let what = format!(
                "the auth phase does not reach {MODULE}, so {file} cannot force the change of an expired password"
            );
            self.report(Kind::Opens, what);
        }
        let Treatment::Decides(reasons) = self.plan.treatment(old) else {
            return;
        };
        for code in [
            ReturnCode::Denied,
            ReturnCode::UserUnknown,
            ReturnCode::Unavailable,
        ] {
            if self
                .run(
                    Phase::Account,
                    Login {
                        old: code,
                        ..Login::BY_KEY
                    },
                )
                .admits()
            {
                let what = format!(
                    "a user can get in without the consent of {file}, which has rules that nsswarm does not apply ({})",
                    reasons.join(" / ")
                );
                return self.report(Kind::Opens, what);
            }
        }
    }

    fn check_waits(&mut self) {
        const WAITS: &str = "a job's start, a login by key and a cron job wait for the network in";
        for phase in [Phase::Account, Phase::Session] {
            for call in self.run(phase, Login::BY_KEY).calls {
                let module = call.module();
                if OldModule::named(module).is_none() && !NETWORK_MODULES.contains(&module) {
                    continue;
                }
                match self.plan.treatment_of(module) {
                    Treatment::Bypassed => self.report(
                        Kind::WaitsNeedlessly,
                        format!("{WAITS} {module}, in the {phase} phase"),
                    ),
                    Treatment::Decides(reasons) => {
                        self.report(
                            Kind::Waits,
                            format!(
                                "{WAITS} {module}, which keeps deciding ({})",
                                reasons.join(" / ")
                            ),
                        );
                    }
                    Treatment::Unchanged => {
                        self.report(Kind::Waits, format!("{WAITS} {module}, if its daemon runs"))
                    }
                }
            }
        }
    }
}
