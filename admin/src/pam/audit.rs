//! Finds the faults of PAM stacks, and puts them in words. Nothing here does I/O.

use super::fault::{Harm, StackFault};
use super::line::{Action, Call, Phase, ReturnCode};
use super::scope::{NETWORK_MODULES, is_for_jobs, needs_pam_warm};
use super::simulate::{Login, Way, admits_barred, admits_unresolved, old_calls, overruled};
use super::stack::{Run, Stack};
use super::{MODULE, MUST_RESOLVE, OLD_MODULES, Plan, Stacks, Treatment, edit};

/// The faults of the stacks. One that several services share is given once.
pub fn audit(stacks: &Stacks, plan: &Plan) -> Vec<StackFault> {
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

/// Adds the faults of one stack to those of the others.
struct Audit<'a> {
    stack: &'a Stack,
    plan: &'a Plan,
    faults: &'a mut Vec<StackFault>,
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

    fn report(&mut self, harm: Harm, what: String) {
        self.report_with_cure(harm, what, None);
    }

    fn report_with_cure(&mut self, harm: Harm, what: String, cure: Option<String>) {
        let service = self.stack.service.clone();
        let is_same = |fault: &&mut StackFault| {
            (fault.harm, &fault.what, &fault.cure) == (harm, &what, &cure)
        };
        match self.faults.iter_mut().find(is_same) {
            Some(fault) if fault.services.contains(&service) => {}
            Some(fault) => fault.services.push(service),
            None => self.faults.push(StackFault {
                harm,
                services: vec![service],
                what,
                cure,
            }),
        }
    }

    fn examine(&mut self) {
        if let Some(flaw) = &self.stack.flaw {
            self.report_with_cure(Harm::BrokenFile, flaw.what.clone(), Some(flaw.cure.clone()));
            if is_for_jobs(self.stack) {
                return;
            }
        }
        self.check_dead_lines();
        if !needs_pam_warm(self.stack) {
            return;
        }
        let by_key = self.follow(Phase::Account, Way::Key);
        if admits_barred(self.stack) {
            if self.report_undecided(&by_key) == Harm::AdmitsBarredUser {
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
                self.report_with_cure(Harm::DeadLine, what, Some(cure));
            }
        }
    }

    fn report_undecided(&mut self, by_key: &Run) -> Harm {
        let earlier = by_key
            .calls
            .iter()
            .take_while(|call| call.module() != MODULE);
        let mut shortcuts = earlier.filter(|call| !call.is_ours && call.can_skip_lines());
        let (harm, effect) = if by_key.reaches(MODULE)
            && let Some(call) = shortcuts.find(|call| !call.tests_for_root())
        {
            let module = call.module();
            (
                Harm::Unenforced,
                format!(
                    " for a user whom {module} lets pass first, so not even a block refuses them"
                ),
            )
        } else if let Some((_, call)) = old_calls(self.stack, self.plan).first() {
            // An old module that is away calls the user unknown, and its stock line passes over that.
            let effect = format!(
                ", so a user whom {} bars can get in once the directory is down or their \
                 account is deleted, and each login waits for the network",
                call.module()
            );
            (Harm::AdmitsBarredUser, effect)
        } else {
            (
                Harm::Unenforced,
                ", so neither [access] nor the directory's disabled accounts count".to_owned(),
            )
        };
        self.report(harm, format!("{MODULE} does not decide{effect}"));
        harm
    }

    fn check_own_lines(&mut self, by_key: &Run) {
        let mut decisions = by_key.calls.iter().filter(|call| call.is_decision());
        if decisions.any(|call| call.action(ReturnCode::Success) == Action::Done) {
            let what =
                format!("{MODULE} ends the stack, so the account lines after it do not count");
            self.report(Harm::AdmitsBarredUser, what);
        }
        if admits_unresolved(self.stack, self.plan) {
            let what = format!(
                "a barred user can get in by a name that only the old module knows, such as \
                 name@DOMAIN, since {MODULE} lacks the argument {MUST_RESOLVE}"
            );
            self.report(Harm::AdmitsBarredUser, what);
        }
        let should_admit =
            is_for_jobs(self.stack) || self.admits(Way::Password, ReturnCode::Success);
        if should_admit && !by_key.admits() {
            let what = format!("a user whom {MODULE} admits is refused by the stack");
            self.report(Harm::LocksOut, what);
        }
        let admits_local = |ours| self.admits(Way::Local, ours);
        if is_for_jobs(self.stack)
            && admits_local(ReturnCode::Ignore)
            && !admits_local(ReturnCode::ModuleMissing)
        {
            let what = format!("local accounts cannot log in if {MODULE} is ever missing");
            self.report(Harm::LocksOut, what);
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
                    self.report(Harm::AdmitsBarredUser, what);
                }
            }
        }
    }

    fn check_old_modules(&mut self, by_key: &Run) {
        let auth = self.follow(Phase::Auth, Way::Password);
        for (_, call) in old_calls(self.stack, self.plan) {
            let old = call.module();
            if !by_key.reaches(old) && auth.reaches(old) && !auth.reaches(MODULE) {
                let what = format!(
                    "the auth phase does not reach {MODULE}, so {old} cannot force the change of an expired password"
                );
                self.report(Harm::AdmitsBarredUser, what);
            }
        }
        for call in overruled(self.stack, self.plan) {
            let old = call.module();
            let (harm, detail) = match self.plan.treatment(old) {
                Treatment::Decides(reasons) => {
                    let reasons = reasons.join(" / ");
                    (
                        Harm::OverrulesOldModule,
                        format!("which has rules that nsswarm does not apply ({reasons})"),
                    )
                }
                _ => (
                    Harm::AdmitsBarredUser,
                    "even after a rule is added to its settings".to_owned(),
                ),
            };
            self.report(
                harm,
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
                        self.report_with_cure(Harm::WaitsNeedlessly, what, cure);
                    }
                    Treatment::Unchanged if is_for_jobs => {
                        self.report(Harm::Waits, format!("{waits}, if its daemon runs"));
                    }
                    Treatment::Decides(reasons) if is_for_jobs => {
                        let reasons = reasons.join(" / ");
                        self.report(
                            Harm::Waits,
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
