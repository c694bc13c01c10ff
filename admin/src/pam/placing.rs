//! The PAM step of `enable`, which leaves every stack sound or fails, and that of `disable`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use nix::unistd::geteuid;
use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::paths::pam_record;

use super::audit::audit;
use super::fault::{Harm, StackFault};
use super::pam_files::{self, PamFiles};
use super::record::OldToolStates;
use super::stack::Stack;
use super::{MODULE, OLD_MODULES, Plan, Stacks, Treatment, debian, edit, scope, simulate};
use crate::undo::Mode;

/// One run of the step.
pub struct Placing<'a> {
    pub plan: &'a Plan,
    /// The texts that authselect is about to give its stacks, by name.
    pub from_authselect: &'a BTreeMap<String, String>,
    /// On a failure `run` restores all that the `Undo` holds, so no edit may come before it.
    pub mode: Mode<'a>,
}

/// The result of the step.
pub struct Placed {
    /// What has changed, or would but for a dry run, for the admin to read.
    pub changes: Vec<String>,
    /// The stacks as they then are.
    pub stacks: Stacks,
}

impl Placing<'_> {
    /// Places our lines in all stacks but authselect's. After an error no file has changed.
    pub fn run(&self) -> anyhow::Result<Placed> {
        let is_new_record = OldToolStates::load() != self.plan.record();
        let mut placed = match self.edit_stacks() {
            Ok(placed) => placed,
            Err(cause) => {
                if let Mode::Write(undo) = self.mode {
                    undo.restore()?;
                }
                // The admin may have placed lines that suit their stacks better.
                let stacks = self.files()?.stacks();
                if !stacks.has_module(MODULE) || check(&stacks, self.plan).is_err() {
                    return Err(cause);
                }
                self.save_record()?;
                let changes = Vec::new();
                Placed { changes, stacks }
            }
        };
        if is_new_record && placed.changes.is_empty() {
            let path = pam_record().display();
            placed.changes.push(format!(
                "{path}: the old tool's access settings, as they are now"
            ));
        }
        Ok(placed)
    }

    fn save_record(&self) -> anyhow::Result<()> {
        if self.mode.is_dry_run() {
            return Ok(());
        }
        self.plan.record().save()
    }

    fn files(&self) -> anyhow::Result<PamFiles> {
        let mut files = PamFiles::load()?;
        for (name, text) in self.from_authselect {
            files.expect_from_authselect(name, text);
        }
        Ok(files)
    }

    fn edit_stacks(&self) -> anyhow::Result<Placed> {
        let dry_run = self.mode.is_dry_run();
        // The record comes first, since the new lines end the bypass without it.
        self.save_record()?;
        let mut changes = Vec::new();
        let mut has_profiles = debian::is_in_use();
        let profiles = debian::profiles(self.plan);
        let needs_update = has_profiles && !debian::are_in_force(&profiles);
        if needs_update {
            changes = debian::changes(&profiles);
            if !dry_run && !debian::place(&profiles)? {
                changes.clear();
                has_profiles = false;
            }
        }

        // In a dry run, plain edits stand in for what pam-auth-update would write.
        let is_imagined = needs_update && dry_run;
        let mut files = self.files()?;
        add_lines(&mut files, self.plan, has_profiles && !is_imagined);
        let stacks = files.stacks();
        for stack in &stacks.0 {
            if let Some(call) = stack.displaced_jump() {
                let (service, module) = (&stack.service, call.module());
                bail!(
                    "in {service}, the line of {module} jumps over the place where one of ours must go"
                );
            }
        }
        check(&stacks, self.plan)?;
        if is_imagined {
            files.exclude(|name| name.starts_with("common-"));
        }
        changes.extend(files.changes());
        if !dry_run {
            files.save()?;
        }
        Ok(Placed { changes, stacks })
    }
}

/// Adds lines to the files that need them. With `has_profiles`, pam-auth-update has seen to its own.
fn add_lines(files: &mut PamFiles, plan: &Plan, has_profiles: bool) {
    files.strip(pam_files::is_in_use, has_profiles);
    for (name, text) in files.editable() {
        let is_generated = has_profiles && text.contains(debian::BLOCK_START);
        if !is_generated && !scope::is_exempt(name) {
            *text = edit::with_bypasses(text, plan);
        }
    }
    // A decision in an included file serves all that include it, so the innermost files come first.
    let mut tried = BTreeSet::new();
    loop {
        let stacks = files.stacks();
        let lacks_lines = |stack: &&Stack| {
            !tried.contains(&stack.service)
                && scope::needs_pam_warm(stack)
                && (simulate::admits_barred(stack)
                    || simulate::admits_unresolved(stack, plan)
                    || !simulate::overruled(stack, plan).is_empty())
        };
        let lacking = stacks.0.iter().filter(lacks_lines);
        let Some(stack) = lacking.min_by_key(|stack| stack.depth) else {
            return;
        };
        if let Some((_, text)) = files.editable().find(|(name, _)| *name == stack.service) {
            let must_resolve = simulate::admits_unresolved(stack, plan);
            *text =
                edit::with_decision(text, &simulate::overruled(stack, plan), must_resolve, plan);
        }
        tried.insert(stack.service.clone());
    }
}

/// Fails if the stacks let the wrong people in, or keep the right ones out.
fn check(stacks: &Stacks, plan: &Plan) -> anyhow::Result<()> {
    if let Some(fault) = audit(stacks, plan).into_iter().find(StackFault::is_grave) {
        bail!("the usual lines do not suit the stack of {fault}");
    }
    for word in stacks.module_paths() {
        ensure!(super::libpam_can_load(word), "libpam does not find {word}");
    }
    Ok(())
}

/// Fails if no line can be placed, or our module would then refuse every directory user. `edition`
/// is `None` while an image is being built. See `Placing` for `from_authselect`.
pub fn check_ready(
    plan: &Plan,
    edition: Option<&Edition>,
    from_authselect: &BTreeMap<String, String>,
) -> anyhow::Result<()> {
    let files = PamFiles::load()?;
    let stacks = files.stacks();
    if stacks.services().is_empty() {
        return Ok(());
    }
    for fault in audit(&stacks, plan) {
        if fault.harm == Harm::BrokenFile && fault.touches_jobs() {
            bail!("{}", fault.with_cure());
        }
    }
    ensure!(
        !from_authselect.is_empty() || !files.lacks_lines_from_authselect(),
        "authselect writes the PAM stacks, and something has replaced its nsswitch.conf; \
         run `authselect select` with this host's profile, its features and --force"
    );
    ensure!(
        super::module_path().is_some(),
        "{MODULE} is not installed; install the package again, or pass --no-pam"
    );
    let has_facts = edition.is_none_or(|edition| Facts::of(edition).is_some());
    ensure!(
        has_facts || geteuid().is_root(),
        "only root can read who may log in, so run as root"
    );
    ensure!(
        has_facts,
        "the data does not say who may log in, as it comes from 0.1.0; upgrade the head, restart the daemon and \
         run `nsswarm refresh`, or pass --no-pam"
    );
    Ok(())
}

/// What an admin must add to stacks that `enable` cannot edit, as lines to print.
pub fn instructions(plan: &Plan) -> anyhow::Result<Vec<String>> {
    let stacks = Stacks::load()?;
    let mut old_lines = String::new();
    let mut bypasses = Vec::new();
    for old in OLD_MODULES.into_iter().filter(|old| stacks.has_module(old)) {
        old_lines += &format!("account required {old}\n");
        if *plan.treatment(old) == Treatment::Bypassed {
            bypasses.extend([
                format!("Add these right above the account and the session line of {old}:"),
                format!("  account\t{}", edit::bypass(1, plan)),
                format!("  session\t{}", edit::bypass(1, plan)),
                "Add this above the first auth line:".to_owned(),
                format!("  auth\t{}", edit::mark(plan)),
            ]);
        }
    }
    let mut lines = vec![
        "Add these above the first account line of each service, or of the file that it includes:"
            .to_owned(),
    ];
    let decision = edit::decision_for(&old_lines, plan);
    lines.extend(decision.iter().map(|line| format!("  account\t{line}")));
    lines.extend(bypasses);
    lines.push("Count the new lines in each jump over them. Then run `nsswarm enable` again, which checks the stacks.".to_owned());
    Ok(lines)
}

/// Takes our lines out of every file in /etc/pam.d, and returns what has changed, or would but for a
/// dry run.
pub fn take_out(dry_run: bool) -> anyhow::Result<Vec<String>> {
    let stripped = || -> anyhow::Result<PamFiles> {
        let mut files = PamFiles::load()?;
        files.strip(|_| true, false);
        Ok(files)
    };
    let changes = stripped()?.changes();
    if !dry_run {
        debian::take_out()?;
        stripped()?.save()?;
        OldToolStates::default().save()?;
    }
    Ok(changes)
}
