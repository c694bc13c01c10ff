//! A service's stack with its includes read in, and what libpam would make of it.

use std::collections::BTreeSet;

use nsswarm_proto::old_tool::{OldTool, PAM_MODULES};

use super::line::{self, Action, Call, Flaw, Line, Phase, ReturnCode};
use super::pam_files::{PamFiles, shown_path};

/// libpam's own limit for substacks. It also ends a cycle of includes.
const DEEPEST: usize = 16;

pub(super) enum Step {
    Call(Call),
    Substack(Vec<Step>),
}

/// The stack of one service.
#[derive(Default)]
pub(crate) struct Stack {
    pub(crate) service: String,
    /// By `Phase`.
    phases: Vec<Vec<Step>>,
    /// How deep the files of its account phase nest.
    pub(super) depth: usize,
    /// Whether its file is a mere part of other stacks: one includes it, and it has no auth line.
    pub(super) is_fragment: bool,
    has_auth_lines: bool,
    includes: BTreeSet<String>,
    /// A mistake in one of its files. libpam takes such a line as a module that fails.
    pub(super) flaw: Option<Flaw>,
}

/// The stacks of all services of the host.
#[derive(Default)]
pub struct Stacks(pub(super) Vec<Stack>);

/// Gives the text of a PAM file by its name, or `None` if there is no such file.
type Reader<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Stacks {
    pub fn load() -> anyhow::Result<Self> {
        Ok(PamFiles::load()?.stacks())
    }

    pub(super) fn read(services: impl Iterator<Item = impl AsRef<str>>, reader: Reader) -> Self {
        let mut stacks = Vec::from_iter(services.map(|name| Stack::read(name.as_ref(), reader)));
        let included = BTreeSet::from_iter(stacks.iter().flat_map(|stack| stack.includes.clone()));
        for stack in &mut stacks {
            stack.is_fragment = included.contains(&stack.service) && !stack.has_auth_lines;
        }
        Self(stacks)
    }

    fn account_calls(&self) -> impl Iterator<Item = &Call> {
        self.0.iter().flat_map(|stack| stack.calls(Phase::Account))
    }

    /// Whether any of the stacks has a line for this module in its account phase.
    pub fn has_module(&self, module: &str) -> bool {
        self.account_calls().any(|call| call.module() == module)
    }

    pub(crate) fn has_module_in_our_lines(&self, module: &str) -> bool {
        let mut calls = self.account_calls();
        calls.any(|call| call.is_ours && call.module() == module)
    }

    pub(crate) fn has_module_in_other_lines(&self, module: &str) -> bool {
        let mut calls = self.account_calls();
        calls.any(|call| !call.is_ours && call.module() == module)
    }

    /// Whether a line asks our module if it still stands in for this tool.
    pub(crate) fn has_covers_line(&self, tool: OldTool) -> bool {
        self.account_calls()
            .any(|call| call.covered() == Some(tool))
    }

    /// The old modules that these stacks still call, and that logins bypassed only `before`.
    pub fn lost_bypasses(&self, before: &Self) -> Vec<&'static str> {
        let mut lost = Vec::new();
        for (tool, module) in PAM_MODULES {
            if before.has_covers_line(tool)
                && !self.has_covers_line(tool)
                && self.has_module(module)
            {
                lost.push(module);
            }
        }
        lost
    }

    /// Each way in which the lines spell our module.
    pub(crate) fn module_paths(&self) -> BTreeSet<&str> {
        let ours = self
            .account_calls()
            .filter(|call| call.module() == super::MODULE);
        ours.map(|call| call.path.as_str()).collect()
    }

    /// The services whose account phase calls neither pam_sss nor pam_ldap.
    pub(crate) fn services_without_old_module(&self) -> Vec<String> {
        let is_old = |call: &&Call| OldTool::of_pam_module(call.module()).is_some();
        let stacks = self
            .0
            .iter()
            .filter(|stack| !stack.calls(Phase::Account).iter().any(is_old));
        stacks.map(|stack| stack.service.clone()).collect()
    }

    /// The services in which our module decides, or must.
    pub fn services(&self) -> Vec<String> {
        let stacks = self
            .0
            .iter()
            .filter(|stack| super::scope::needs_pam_warm(stack));
        stacks.map(|stack| stack.service.clone()).collect()
    }
}

/// What the modules that have run so far add up to.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Impression {
    #[default]
    Undecided,
    Positive,
    Negative,
}

/// What a module's result does: whether it is a success, and the line's action for it.
pub(super) type Effect = (bool, Action);

/// One pass through a phase.
#[derive(Default)]
pub(crate) struct Run<'a> {
    impression: Impression,
    /// The lines whose modules were called, in order.
    pub(crate) calls: Vec<&'a Call>,
}

impl Stack {
    fn read(service: &str, reader: Reader) -> Self {
        let mut stack = Self::default();
        for phase in Phase::ALL {
            let mut steps = stack.read_steps(reader, &mut vec![service.to_owned()], phase);
            stack.has_auth_lines |= phase == Phase::Auth && !steps.is_empty();
            // libpam takes a phase that has no line from the service `other`.
            if steps.is_empty() && reader("other").is_some() {
                let mut chain = vec![String::new(); stack.depth + 1];
                chain.push("other".to_owned());
                steps = stack.read_steps(reader, &mut chain, phase);
            }
            stack.phases.push(steps);
        }
        service.clone_into(&mut stack.service);
        stack
    }

    /// Reads the last file of `chain`, in which each file includes the next.
    fn read_steps(&mut self, reader: Reader, chain: &mut Vec<String>, phase: Phase) -> Vec<Step> {
        let Some((name, earlier)) = chain.split_last() else {
            return Vec::new();
        };
        if phase == Phase::Account {
            self.depth = self.depth.max(earlier.len());
        }
        let path = shown_path(name);
        let text = match reader(name) {
            _ if earlier.contains(name) || earlier.len() > DEEPEST => {
                Err(format!("{path} includes itself"))
            }
            text => text.ok_or_else(|| {
                let outer = shown_path(earlier.last().unwrap_or(name));
                format!("{outer} includes {name}, and there is no such file")
            }),
        };
        let text = match text {
            Ok(text) => text,
            Err(what) => {
                let cure = "mend or remove that include".into();
                self.flaw.get_or_insert(Flaw { what, cure });
                return vec![Step::Call(Call::default())];
            }
        };
        if self.flaw.is_none() {
            self.flaw = line::flaw(&text, &path);
        }
        let mut steps = Vec::new();
        for (index, line) in line::parse(&text, phase) {
            let mut read_nested = |name: String| {
                self.includes.insert(name.clone());
                chain.push(name);
                let nested = self.read_steps(reader, chain, phase);
                chain.pop();
                nested
            };
            match line {
                Line::Call(mut call) => {
                    call.place = format!("line {} of {path}", index + 1);
                    steps.push(Step::Call(call));
                }
                Line::Include(name) => steps.extend(read_nested(name)),
                Line::Substack(name) => steps.push(Step::Substack(read_nested(name))),
            }
        }
        steps
    }

    pub(super) fn account_steps(&self) -> &[Step] {
        &self.phases[Phase::Account as usize]
    }

    /// Every line of a phase, whether or not a login reaches it.
    pub(super) fn calls(&self, phase: Phase) -> Vec<&Call> {
        fn calls_in(steps: &[Step]) -> Vec<&Call> {
            let calls = steps.iter().flat_map(|step| match step {
                Step::Call(call) => vec![call],
                Step::Substack(steps) => calls_in(steps),
            });
            calls.collect()
        }
        calls_in(&self.phases[phase as usize])
    }

    /// A line, not ours, that may jump over this one.
    pub(super) fn jump_over(&self, phase: Phase, call: &Call) -> Option<&Call> {
        let mut earlier = self.calls(phase);
        earlier.truncate(earlier.iter().position(|it| std::ptr::eq(*it, call))?);
        let mut nearest_first = earlier.into_iter().rev().enumerate();
        let (_, jump) =
            nearest_first.find(|(between, it)| !it.is_ours && it.jumps_beyond(*between))?;
        Some(jump)
    }

    /// A line, not ours, that jumps over one of ours, and so lands elsewhere than without it.
    pub(super) fn displaced_jump(&self) -> Option<&Call> {
        fn find_in(steps: &[Step]) -> Option<&Call> {
            let is_ours = |step: &Step| matches!(step, Step::Call(call) if call.is_ours);
            steps
                .iter()
                .enumerate()
                .find_map(|(index, step)| match step {
                    Step::Substack(steps) => find_in(steps),
                    Step::Call(call) => {
                        let between = steps[index + 1..].iter().position(is_ours)?;
                        (!call.is_ours && call.jumps_beyond(between)).then_some(call)
                    }
                })
        }
        self.phases.iter().find_map(|steps| find_in(steps))
    }

    /// Follows a phase as libpam does. `code` says what the module of each line returns.
    pub(crate) fn run(&self, phase: Phase, code: impl Fn(&Call) -> ReturnCode) -> Run<'_> {
        let mut run = Run::default();
        run.follow(&self.phases[phase as usize], &code);
        run
    }

    /// Whether the account phase admits a login for any choice among the `effects` of each line.
    pub(super) fn can_admit(&self, effects: impl Fn(&Call) -> Vec<Effect>) -> bool {
        let steps = &self.phases[Phase::Account as usize];
        explore(steps, Impression::Undecided, &effects).contains(&Impression::Positive)
    }
}

/// Every impression with which these steps can end.
fn explore(
    steps: &[Step],
    at_start: Impression,
    effects: &dyn Fn(&Call) -> Vec<Effect>,
) -> BTreeSet<Impression> {
    let mut ends = BTreeSet::new();
    let mut pending = BTreeSet::from([(0, at_start)]);
    while let Some((index, impression)) = pending.pop_first() {
        match steps.get(index) {
            None => drop(ends.insert(impression)),
            Some(Step::Substack(nested)) => {
                let results = explore(nested, impression, effects);
                pending.extend(results.into_iter().map(|result| (index + 1, result)));
            }
            Some(Step::Call(call)) => {
                for effect in effects(call) {
                    match apply(effect, impression, at_start, steps.len() - index - 1) {
                        (result, Some(skipped)) => pending.insert((index + 1 + skipped, result)),
                        (result, None) => ends.insert(result),
                    };
                }
            }
        }
    }
    ends
}

/// The impression after a line that has `following` lines after it, and how many of those are passed
/// over. `None` ends the stack.
fn apply(
    (is_success, action): Effect,
    impression: Impression,
    at_start: Impression,
    following: usize,
) -> (Impression, Option<usize>) {
    let is_good = is_success && impression != Impression::Negative;
    match action {
        Action::Ignore => (impression, Some(0)),
        Action::Ok if is_good => (Impression::Positive, Some(0)),
        Action::Done if is_good => (Impression::Positive, None),
        // `ok` and `done` take the module's result as the stack's, be it a success or not.
        Action::Ok | Action::Done | Action::Bad => (Impression::Negative, Some(0)),
        Action::Reset => (at_start, Some(0)),
        Action::Jump(count) if count <= following => (impression, Some(count)),
        Action::Die | Action::Jump(_) => (Impression::Negative, None),
    }
}

impl<'a> Run<'a> {
    pub(crate) fn admits(&self) -> bool {
        self.impression == Impression::Positive
    }

    pub(crate) fn reaches(&self, module: &str) -> bool {
        self.calls.iter().any(|call| call.module() == module)
    }

    fn follow(&mut self, steps: &'a [Step], code: &dyn Fn(&Call) -> ReturnCode) {
        let at_start = self.impression;
        let mut next = 0;
        while let Some(step) = steps.get(next) {
            next += 1;
            let call = match step {
                Step::Call(call) => call,
                Step::Substack(steps) => {
                    self.follow(steps, code);
                    continue;
                }
            };
            self.calls.push(call);
            let effect = call.effect(code(call));
            let (impression, skipped) =
                apply(effect, self.impression, at_start, steps.len() - next);
            self.impression = impression;
            match skipped {
                Some(count) => next += count,
                None => return,
            }
        }
    }
}
