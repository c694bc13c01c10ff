//! Judges PAM stacks by following imagined logins through them. Nothing here does I/O.

use std::cell::Cell;

use nsswarm_proto::old_tool::OldTool;

use super::line::{Action, Call, Phase, ReturnCode};
use super::stack::{Run, Stack};
use super::{MODULE, MUST_RESOLVE, OLD_MODULES, Plan, Stacks, Treatment, edit};

/// Other modules that ask a server about every user in the account or session phase.
const NETWORK_MODULES: [&str; 3] = ["pam_winbind.so", "pam_lsass.so", "pam_tacplus.so"];
/// The services behind a job's start, a login by key and a cron job, which must not wait. `su -`
/// uses su-l, and RHEL's cron is crond.
const JOB_SERVICES: [&str; 5] = ["su", "su-l", "sshd", "cron", "crond"];
/// Stock services that let nobody onto the node. They serve a user who is on it already, a display
/// manager's own account, or sssd itself.
const INNER_SERVICES: [&str; 5] = [
    "systemd-user",
    "vlock",
    "config-util",
    "gdm-launch-environment",
    "sssd-shadowutils",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Somebody whom the stack refused before nsswarm served the accounts can get in.
    Opens,
    /// The same, since logins bypass an old module that has rules of its own.
    Overrules,
    /// Somebody who should get in cannot.
    LocksOut,
    /// Our module's refusals do not count. The stack has no old module whose refusals they would
    /// replace.
    Unenforced,
    /// A login waits for an old module that it could bypass.
    WaitsNeedlessly,
    /// A login waits for a module that nsswarm cannot stand in for.
    Waits,
    /// A file of the stack has a mistake, which libpam takes as a module that fails.
    Broken,
    /// The line of an old module that is no longer installed refuses local accounts.
    DeadLine,
}

#[derive(Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub(crate) services: Vec<String>,
    what: String,
    /// What the admin must do, where `enable` cannot mend it.
    pub cure: Option<String>,
}

impl Fault {
    /// Whether by our lines, or for want of them, the wrong people get in or the right ones stay out.
    pub(crate) fn is_grave(&self) -> bool {
        matches!(
            self.kind,
            Kind::Opens | Kind::Overrules | Kind::LocksOut | Kind::Unenforced
        )
    }

    /// Whether it touches a job's start, a login by key or a cron job.
    pub(crate) fn touches_jobs(&self) -> bool {
        let mut services = self.services.iter();
        services.any(|service| JOB_SERVICES.contains(&service.as_str()))
    }

    /// Its text, and after a semicolon the cure if it has one.
    pub fn with_cure(&self) -> String {
        match &self.cure {
            Some(cure) => format!("{self}; {cure}"),
            None => self.to_string(),
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut jobs = JOB_SERVICES.to_vec();
        jobs.retain(|job| self.services.iter().any(|service| service == job));
        if jobs.is_empty() {
            return write!(out, "{}: {}", self.services.join(", "), self.what);
        }
        write!(out, "{}: {}", jobs.join(", "), self.what)?;
        let mut others = self.services.clone();
        others.retain(|service| !jobs.contains(&service.as_str()));
        if others.is_empty() {
            return Ok(());
        }
        write!(out, " (also in {})", others.join(", "))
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
        let reaches = |way| {
            Login::admitted(way)
                .follow(stack, Phase::Account)
                .reaches(old)
        };
        reaches(Way::Password) && !reaches(Way::Key)
    })
}

pub(super) fn is_inner(service: &str) -> bool {
    INNER_SERVICES.contains(&service)
}

fn is_for_jobs(stack: &Stack) -> bool {
    JOB_SERVICES.contains(&stack.service.as_str())
}

/// Whether our module must decide in this service. It must wherever a directory user can get in,
/// but for a mere part of other stacks, and a service that looks at no account, such as SUSE's
/// `useradd`.
pub(super) fn needs_decision(stack: &Stack) -> bool {
    if is_for_jobs(stack) {
        return true;
    }
    if is_inner(&stack.service) || !can_admit(stack, ReturnCode::Success) {
        return false;
    }
    let is_directorys = |call: &&Call| {
        OLD_MODULES.contains(&call.module()) || NETWORK_MODULES.contains(&call.module())
    };
    let account = stack.calls(Phase::Account);
    if account.iter().any(is_directorys) || stack.calls(Phase::Auth).iter().any(is_directorys) {
        return true;
    }
    let mut modules = account.iter().map(|call| call.module());
    match stack.is_fragment {
        true => modules.any(|module| module == "pam_unix.so"),
        false => modules.any(|module| module != "pam_permit.so"),
    }
}

/// Whether a user whom our module refuses can get in, for any results of the other modules.
pub(super) fn admits_barred(stack: &Stack) -> bool {
    can_admit(stack, ReturnCode::Denied)
}

/// Whether a name that resolves nowhere gets in on an old module's word. It may be another spelling
/// of a barred user's, such as `name@DOMAIN`.
pub(super) fn admits_unresolved(stack: &Stack, plan: &Plan) -> bool {
    let is_old = |call: &Call| *plan.treatment(call.module()) != Treatment::Unchanged;
    let login = Login {
        ours: ReturnCode::Ignore,
        ..Login::admitted(Way::Unresolved)
    };
    let mut phases = [Phase::Auth, Phase::Account].into_iter();
    phases.any(|phase| stack.calls(phase).into_iter().any(is_old))
        && login.follow(stack, Phase::Account).admits()
}

fn can_admit(stack: &Stack, ours: ReturnCode) -> bool {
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
fn old_calls<'a>(stack: &'a Stack, plan: &Plan) -> Vec<(OldTool, &'a Call)> {
    let calls = Login::admitted(Way::Password)
        .follow(stack, Phase::Account)
        .calls;
    let mut found = Vec::new();
    for tool in OldTool::ALL {
        let is_its_line = |call: &&&Call| !call.is_ours && call.module() == tool.module();
        if *plan.treatment(tool.module()) != Treatment::Unchanged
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
                has_bypass_ended: *plan.treatment(tool.module()) == Treatment::Bypassed,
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
enum Way {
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
struct Login {
    way: Way,
    ours: ReturnCode,
    /// The old module that does not admit the user, and what it returns.
    dissent: Option<(OldTool, ReturnCode)>,
    /// Whether the bypass of that module has ended.
    has_bypass_ended: bool,
}

impl Login {
    /// A login that our module and the old ones all admit.
    fn admitted(way: Way) -> Self {
        Self {
            way,
            ours: ReturnCode::Success,
            dissent: None,
            has_bypass_ended: false,
        }
    }

    fn follow(self, stack: &Stack, phase: Phase) -> Run<'_> {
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
            (module, Some((tool, code))) if module == tool.module() => code,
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

/// Adds the faults of one stack to those of the others.
struct Audit<'a> {
    stack: &'a Stack,
    plan: &'a Plan,
    faults: &'a mut Vec<Fault>,
}

impl<'a> Audit<'a> {
    fn follow(&self, phase: Phase, way: Way) -> Run<'a> {
        Login::admitted(way).follow(self.stack, phase)
    }

    fn admits(&self, way: Way, ours: ReturnCode) -> bool {
        let login = Login {
            ours,
            ..Login::admitted(way)
        };
        login.follow(self.stack, Phase::Account).admits()
    }

    fn report(&mut self, kind: Kind, what: String) {
        self.report_with_cure(kind, what, None);
    }

    fn report_with_cure(&mut self, kind: Kind, what: String, cure: Option<String>) {
        let service = self.stack.service.clone();
        let is_same =
            |fault: &&mut Fault| (fault.kind, &fault.what, &fault.cure) == (kind, &what, &cure);
        match self.faults.iter_mut().find(is_same) {
            Some(fault) if fault.services.contains(&service) => {}
            Some(fault) => fault.services.push(service),
            None => self.faults.push(Fault {
                kind,
                services: vec![service],
                what,
                cure,
            }),
        }
    }

    fn examine(&mut self) {
        if let Some(flaw) = &self.stack.flaw {
            self.report_with_cure(Kind::Broken, flaw.what.clone(), Some(flaw.cure.clone()));
            if is_for_jobs(self.stack) {
                return;
            }
        }
        self.check_dead_lines();
        if !needs_decision(self.stack) {
            return;
        }
        let by_key = self.follow(Phase::Account, Way::Key);
        if admits_barred(self.stack) {
            if self.report_undecided(&by_key) == Kind::Opens {
                return;
            }
        } else if by_key.reaches(MODULE) {
            self.check_own_lines(&by_key);
            self.check_skipped_lines();
            self.check_old_modules(&by_key);
        }
        self.check_waits();
    }

    fn check_dead_lines(&mut self) {
        let local = Login {
            ours: ReturnCode::Ignore,
            ..Login::admitted(Way::Local)
        };
        let as_installed = local.follow(self.stack, Phase::Account);
        for call in as_installed.calls.iter().filter(|_| as_installed.admits()) {
            let Some(tool) = self.plan.missing_tool(call.module()) else {
                continue;
            };
            let as_it_is = Login {
                dissent: Some((tool, ReturnCode::ModuleMissing)),
                ..local
            };
            if !as_it_is.follow(self.stack, Phase::Account).admits() {
                let module = call.module();
                let what =
                    format!("{module} is not installed, so local accounts, root too, are refused");
                let cure = format!("delete {}, and run `nsswarm enable` again", call.place);
                self.report_with_cure(Kind::DeadLine, what, Some(cure));
            }
        }
    }

    fn report_undecided(&mut self, by_key: &Run) -> Kind {
        let earlier = by_key
            .calls
            .iter()
            .take_while(|call| call.module() != MODULE);
        let mut shortcuts = earlier.filter(|call| !call.is_ours && call.can_skip_lines());
        let (kind, effect) = if by_key.reaches(MODULE)
            && let Some(call) = shortcuts.find(|call| !call.tests_for_root())
        {
            let module = call.module();
            (
                Kind::Unenforced,
                format!(
                    " for a user whom {module} lets pass first, so not even a block refuses them"
                ),
            )
        } else if let Some((tool, _)) = old_calls(self.stack, self.plan).first() {
            // An old module that is away calls the user unknown, and its stock line passes over that.
            let effect = format!(
                ", so a user whom {} bars can get in once the directory is down or their \
                 account is deleted, and each login waits for the network",
                tool.module()
            );
            (Kind::Opens, effect)
        } else {
            (
                Kind::Unenforced,
                ", so neither [access] nor the directory's disabled accounts count".to_owned(),
            )
        };
        self.report(kind, format!("{MODULE} does not decide{effect}"));
        kind
    }

    fn check_own_lines(&mut self, by_key: &Run) {
        let mut decisions = by_key.calls.iter().filter(|call| call.is_decision());
        if decisions.any(|call| call.action(ReturnCode::Success) == Action::Done) {
            let what =
                format!("{MODULE} ends the stack, so the account lines after it do not count");
            self.report(Kind::Opens, what);
        }
        if admits_unresolved(self.stack, self.plan) {
            let what = format!(
                "a barred user can get in by a name that only the old module knows, such as \
                 name@DOMAIN, since {MODULE} lacks the argument {MUST_RESOLVE}"
            );
            self.report(Kind::Opens, what);
        }
        let should_admit =
            is_for_jobs(self.stack) || self.admits(Way::Password, ReturnCode::Success);
        if should_admit && !by_key.admits() {
            let what = format!("a user whom {MODULE} admits is refused by the stack");
            self.report(Kind::LocksOut, what);
        }
        let admits_local = |ours| self.admits(Way::Local, ours);
        if is_for_jobs(self.stack)
            && admits_local(ReturnCode::Ignore)
            && !admits_local(ReturnCode::ModuleMissing)
        {
            let what = format!("local accounts cannot log in if {MODULE} is ever missing");
            self.report(Kind::LocksOut, what);
        }
    }

    /// A bypass may pass over nothing but an old module and the lines that come with it.
    fn check_skipped_lines(&mut self) {
        for phase in [Phase::Account, Phase::Session] {
            let by_key = self.follow(phase, Way::Key);
            for call in self.follow(phase, Way::Password).calls {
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

    fn check_old_modules(&mut self, by_key: &Run) {
        let auth = self.follow(Phase::Auth, Way::Password);
        for (tool, _) in old_calls(self.stack, self.plan) {
            let old = tool.module();
            if !by_key.reaches(old) && auth.reaches(old) && !auth.reaches(MODULE) {
                let what = format!(
                    "the auth phase does not reach {MODULE}, so {old} cannot force the change of an expired password"
                );
                self.report(Kind::Opens, what);
            }
        }
        for call in overruled(self.stack, self.plan) {
            let old = call.module();
            let (kind, detail) = match self.plan.treatment(old) {
                Treatment::Decides(reasons) => {
                    let reasons = reasons.join(" / ");
                    (
                        Kind::Overrules,
                        format!("which has rules that nsswarm does not apply ({reasons})"),
                    )
                }
                _ => (
                    Kind::Opens,
                    "even after a rule is added to its settings".to_owned(),
                ),
            };
            self.report(
                kind,
                format!("a user can get in without the consent of {old}, {detail}"),
            );
        }
    }

    /// Outside the services of jobs, only a lacking bypass in the account phase is worth a word.
    fn check_waits(&mut self) {
        let is_for_jobs = is_for_jobs(self.stack);
        for phase in [Phase::Account, Phase::Session] {
            let by_key = self.follow(phase, Way::Key);
            for &call in &by_key.calls {
                let module = call.module();
                let asks_server =
                    OLD_MODULES.contains(&module) || NETWORK_MODULES.contains(&module);
                if !asks_server || self.plan.missing_tool(module).is_some() {
                    continue;
                }
                let waits = format!("logins without a password wait for the network in {module}");
                match self.plan.treatment(module) {
                    Treatment::Bypassed
                        if is_for_jobs || (phase == Phase::Account && by_key.reaches(MODULE)) =>
                    {
                        let cure = self.bypass_by_hand(phase, call);
                        let what = format!("{waits}, in the {phase} phase");
                        self.report_with_cure(Kind::WaitsNeedlessly, what, cure);
                    }
                    Treatment::Unchanged if is_for_jobs => {
                        self.report(Kind::Waits, format!("{waits}, if its daemon runs"));
                    }
                    Treatment::Decides(reasons) if is_for_jobs => {
                        let reasons = reasons.join(" / ");
                        self.report(
                            Kind::Waits,
                            format!("{waits}, which keeps deciding ({reasons})"),
                        );
                    }
                    _ => {}
                }
            }
        }
    }

    /// How to bypass an old module's line that another jumps over, which `enable` leaves alone.
    fn bypass_by_hand(&self, phase: Phase, call: &Call) -> Option<String> {
        let jump = self
            .stack
            .jump_over(phase, call)
            .filter(|_| !call.is_ours)?;
        Some(format!(
            "{} jumps over it, so add 1 to that jump, put `{phase} {}` above {}, and run `nsswarm enable` again",
            jump.place,
            edit::bypass_by_hand(call, self.plan)?,
            call.place
        ))
    }
}
