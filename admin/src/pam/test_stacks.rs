//! A copy of the account phase of this host's stacks, which a probe can run without side effects.
//!
//! It keeps the modules whose answer the switch can change, and those that choose between them. Any
//! other gives way to `pam_permit.so`: pam_faillock would forget a user's failed logins, and
//! pam_nologin would hide every difference.

use std::collections::BTreeMap;
use std::path::Path;

use nsswarm_host::mount_namespace::Replacements;

use super::line::{Action, Call, Phase, ReturnCode};
use super::stack::Step;
use super::{FOLDER, MODULE, OLD_MODULES, Plan, Stacks, Treatment, edit, pam_files};

/// These only read, and go by the user alone.
const PURE_MODULES: [&str; 6] = [
    "pam_deny.so",
    "pam_localuser.so",
    "pam_permit.so",
    "pam_succeed_if.so",
    "pam_unix.so",
    "pam_usertype.so",
];

/// With one of these, such a module tests the caller, which a probe cannot stand in for.
const CALLER_TESTS: [&str; 4] = ["use_uid", "ruser", "rhost", "tty"];

/// Which stacks the copy stands for.
#[derive(Clone, Copy)]
pub(crate) enum Variant<'a> {
    Present,
    BeforeEnable,
    /// What a user meets after `enable`, once our module has admitted them.
    Planned(&'a Plan),
    /// The present ones, where the old modules admit everybody.
    OnlyOurModule,
    /// Those before `enable`, where the old modules admit everybody.
    NoDirectoryModule,
}

/// What becomes of a line.
enum Substitute {
    Same,
    /// The line acts as if its module had succeeded.
    Success,
    Nothing,
}

impl Variant<'_> {
    fn has_our_lines(self) -> bool {
        matches!(self, Self::Present | Self::OnlyOurModule)
    }

    fn substitute(self, call: &Call) -> Substitute {
        let module = call.module();
        if OLD_MODULES.contains(&module) {
            return match self {
                Self::Present | Self::BeforeEnable => Substitute::Same,
                Self::OnlyOurModule | Self::NoDirectoryModule => Substitute::Success,
                Self::Planned(plan) => match plan.treatment(module) {
                    Treatment::Unchanged | Treatment::Decides(_) => Substitute::Same,
                    Treatment::Bypassed => Substitute::Success,
                },
            };
        }
        let tests_caller = CALLER_TESTS.iter().any(|word| call.has_argument(word));
        let is_pure = PURE_MODULES.contains(&module) && !tests_caller;
        if is_pure || (module == MODULE && self.has_our_lines()) {
            Substitute::Same
        } else if call.action(ReturnCode::Success) == Action::Ok {
            Substitute::Success
        } else {
            Substitute::Nothing
        }
    }
}

/// An /etc/pam.d with the stack of each service, and a file for each substack.
pub(crate) fn test_stacks(stacks: &Stacks, variant: Variant) -> Replacements {
    let mut files = BTreeMap::new();
    for stack in &stacks.0 {
        let mut text = String::new();
        if let Variant::Planned(plan) = variant {
            for call in stack.calls(Phase::Account) {
                if !call.is_ours && matches!(plan.treatment(call.module()), Treatment::Decides(_)) {
                    text += &format!("account {}\n", edit::strict_copy(call));
                }
            }
        }
        text += &render_steps(&stack.service, stack.account_steps(), variant, &mut files);
        files.insert(stack.service.clone(), text);
    }
    let mut replacements = Replacements::default();
    if Path::new(FOLDER).exists() {
        let files = files
            .into_iter()
            .map(|(name, text)| (name, pam_files::to_bytes(&text)));
        replacements.folders.insert(FOLDER.into(), files.collect());
    }
    replacements
}

/// The text of the file `name`. It adds those of its substacks to `files`.
fn render_steps(
    name: &str,
    steps: &[Step],
    variant: Variant,
    files: &mut BTreeMap<String, String>,
) -> String {
    let mut text = String::new();
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Call(call) if call.is_ours && !variant.has_our_lines() => {}
            Step::Call(call) => {
                text += &format!("account {}\n", render(call, variant.substitute(call)))
            }
            Step::Substack(steps) => {
                // No service has a capital letter in its name.
                let inner = format!("{name}-Substack{index}");
                text += &format!("account substack {inner}\n");
                let inner_text = render_steps(&inner, steps, variant, files);
                files.insert(inner, inner_text);
            }
        }
    }
    text
}

fn render(call: &Call, substitute: Substitute) -> String {
    let module = format!("{} {}", call.path, call.arguments.join(" "));
    match substitute {
        Substitute::Same => format!("[{}] {module}", call.control()),
        Substitute::Success => format!("[{}] pam_permit.so", call.control()),
        Substitute::Nothing => "[default=ignore] pam_permit.so".into(),
    }
}
