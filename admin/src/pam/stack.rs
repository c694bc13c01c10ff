//! A service's stack with its includes read in, and what libpam would make of it.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, ensure};

use super::line::{self, Action, Call, Line, Phase, ReturnCode};

/// The services behind a job's start, a login by key and a cron job. `su -` uses su-l, and RHEL's
/// cron is crond.
const SERVICES: [&str; 5] = ["su", "su-l", "sshd", "cron", "crond"];
/// Where libpam looks for a file, in order.
pub(crate) const FOLDERS: [&str; 3] = [super::FOLDER, "/usr/lib/pam.d", "/usr/etc/pam.d"];
/// libpam's own limit for substacks. It also ends a cycle of includes.
const DEEPEST: usize = 16;

enum Step {
    Call(Call),
    Substack(Vec<Step>),
}

/// The stack of one service.
pub(crate) struct Stack {
    pub(crate) service: &'static str,
    /// By `Phase`.
    phases: Vec<Vec<Step>>,
}

/// The stacks of su, sshd and cron, as far as the host has those.
pub struct Stacks(pub(super) Vec<Stack>);

/// Gives the text of a file of /etc/pam.d by its name, or `None` if there is no such file.
type Reader<'a> = &'a dyn Fn(&str) -> anyhow::Result<Option<String>>;

impl Stacks {
    pub fn load() -> anyhow::Result<Self> {
        Self::read(&read_file)
    }

    /// This host's stacks as they would be with these files, which are given by name.
    pub(super) fn load_with(files: &BTreeMap<String, String>) -> anyhow::Result<Self> {
        Self::read(&|name| match files.get(name) {
            Some(text) => Ok(Some(text.clone())),
            None => read_file(name),
        })
    }

    pub(super) fn read(reader: Reader) -> anyhow::Result<Self> {
        let mut stacks = Vec::new();
        for service in SERVICES {
            if reader(service)?.is_none() {
                continue;
            }
            let mut phases = Vec::new();
            for phase in Phase::ALL {
                let mut steps = read_steps(reader, service, phase, 0)?;
                // libpam takes a phase that has no line from the service `other`.
                if steps.is_empty() && reader("other")?.is_some() {
                    steps = read_steps(reader, "other", phase, 0)?;
                }
                phases.push(steps);
            }
            stacks.push(Stack { service, phases });
        }
        Ok(Self(stacks))
    }

    /// Whether any of the stacks has a line for this module in its account phase.
    pub fn name(&self, module: &str) -> bool {
        let mut phases = self.0.iter().map(|stack| &stack.phases);
        phases.any(|phases| has_module(&phases[Phase::Account as usize], module))
    }
}

fn has_module(steps: &[Step], module: &str) -> bool {
    steps.iter().any(|step| match step {
        Step::Call(call) => call.module() == module,
        Step::Substack(steps) => has_module(steps, module),
    })
}

fn read_file(name: &str) -> anyhow::Result<Option<String>> {
    for folder in FOLDERS {
        let path = Path::new(folder).join(name);
        match fs::read(&path) {
            Ok(bytes) => return Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).context(format!("cannot read {}", path.display())),
        }
    }
    Ok(None)
}

fn read_steps(reader: Reader, name: &str, phase: Phase, depth: usize) -> anyhow::Result<Vec<Step>> {
    ensure!(depth < DEEPEST, "the PAM file {name} includes itself");
    let text = reader(name)?
        .with_context(|| format!("a PAM stack includes {name}, and there is no such file"))?;
    let mut steps = Vec::new();
    let read_nested = |name: &str| read_steps(reader, name, phase, depth + 1);
    for (_, line) in line::parse(&text, phase) {
        match line {
            Line::Call(call) => steps.push(Step::Call(call)),
            Line::Include(name) => steps.extend(read_nested(&name)?),
            Line::Substack(name) => steps.push(Step::Substack(read_nested(&name)?)),
        }
    }
    Ok(steps)
}

/// What the modules that have run so far add up to.
#[derive(Clone, Copy, Default, PartialEq)]
enum Impression {
    #[default]
    Undecided,
    Positive,
    Negative,
}

/// One pass through a phase.
#[derive(Default)]
pub(crate) struct Run<'a> {
    impression: Impression,
    /// The lines whose modules were called, in order.
    pub(crate) calls: Vec<&'a Call>,
}

impl Stack {
    /// Follows a phase as libpam does. `code` says what the module of each line returns.
    pub(crate) fn run(&self, phase: Phase, code: impl Fn(&Call) -> ReturnCode) -> Run<'_> {
        let mut run = Run::default();
        run.follow(&self.phases[phase as usize], &code);
        run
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
            let code = code(call);
            let action = call.action(code);
            let is_good = code == ReturnCode::Success && self.impression != Impression::Negative;
            match action {
                Action::Ignore => {}
                // These two take the module's result as the stack's, be it a success or not.
                Action::Ok | Action::Done if is_good => self.impression = Impression::Positive,
                Action::Ok | Action::Done => self.impression = Impression::Negative,
                Action::Bad | Action::Die => self.impression = Impression::Negative,
                Action::Reset => self.impression = at_start,
                Action::Jump(count) if count > steps.len() - next => {
                    self.impression = Impression::Negative;
                    return;
                }
                Action::Jump(count) => next += count,
            }
            if action == Action::Die || (action == Action::Done && self.admits()) {
                return;
            }
        }
    }
}
