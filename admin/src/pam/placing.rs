//! The PAM step of `enable`: it leaves the stacks sound, or as they were.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use nsswarm_core::Edition;
use nsswarm_core::access::Facts;

use super::audit::{Fault, Kind, audit};
use super::debian;
use super::{FOLDER, MODULE, OLD_MODULES, Plan, Stacks, Treatment, edit};
use crate::undo::Undo;

pub enum Placement {
    /// The stacks have the right lines already, be it by `enable` or by the admin's hand.
    AlreadyDone,
    Done {
        /// Our lines in the stacks, as they now are.
        lines: Vec<String>,
    },
    /// Nothing was changed.
    Impossible {
        cause: anyhow::Error,
        /// Whether serving the accounts would let in somebody whom these stacks refuse today.
        can_fail_open: bool,
    },
}

/// Places our lines, unless it is a dry run. `edition` is `None` while an image is being built.
/// It must be the first edit that `undo` covers.
pub fn place(
    plan: &Plan,
    edition: Option<&Edition>,
    dry_run: bool,
    undo: &Undo,
) -> anyhow::Result<Placement> {
    let cause = match by_pam_auth_update(plan, edition, dry_run) {
        Ok(None) => return Ok(Placement::AlreadyDone),
        Ok(Some(lines)) => return Ok(Placement::Done { lines }),
        Err(cause) => cause,
    };
    undo.restore()?;
    let stacks = Stacks::load()?;
    let faults = audit(&stacks, plan);
    let only_waits = |fault: &Fault| matches!(fault.kind, Kind::Waits | Kind::WaitsNeedlessly);
    if faults.iter().all(only_waits) && stacks.name(MODULE) {
        return Ok(Placement::AlreadyDone);
    }
    let can_fail_open = faults.iter().any(|fault| fault.kind == Kind::Opens);
    Ok(Placement::Impossible {
        cause,
        can_fail_open,
    })
}

/// The lines that were placed, or `None` if there was nothing to change.
fn by_pam_auth_update(
    plan: &Plan,
    edition: Option<&Edition>,
    dry_run: bool,
) -> anyhow::Result<Option<Vec<String>>> {
    check_ready(edition)?;
    ensure!(
        debian::is_in_use(),
        "neither pam-auth-update nor authselect writes the stacks in {FOLDER}"
    );
    let profiles = debian::profiles(plan);
    let is_unchanged = debian::are_in_force(&profiles);
    if !is_unchanged && !dry_run {
        debian::place(&profiles)?;
    }
    if is_unchanged || !dry_run {
        check_stacks(&Stacks::load()?, plan)?;
    }
    let lines = profiles.into_iter().flat_map(|profile| profile.lines);
    Ok((!is_unchanged).then(|| lines.collect()))
}

/// Puts our lines into the texts that these files of /etc/pam.d are to get, as from authselect.
pub fn place_in_texts(
    files: &mut BTreeMap<String, String>,
    plan: &Plan,
    edition: Option<&Edition>,
) -> anyhow::Result<()> {
    check_ready(edition)?;
    for (name, text) in files.iter_mut() {
        *text = edit::enabled(text, plan).with_context(|| format!("in {name}"))?;
    }
    check_stacks(&Stacks::load_with(files)?, plan)
}

/// Fails if our module, once placed, would refuse every directory user.
pub fn check_ready(edition: Option<&Edition>) -> anyhow::Result<()> {
    ensure!(super::is_installed(), "{MODULE} is not installed");
    ensure!(
        edition.is_none_or(|edition| Facts::of(edition).is_some()),
        "the data does not say who may log in, as it comes from 0.1.0; upgrade the head, restart the daemon and \
         run `nsswarm refresh`"
    );
    Ok(())
}

/// Fails if stacks that have our lines let the wrong people in, or keep the right ones out.
fn check_stacks(stacks: &Stacks, plan: &Plan) -> anyhow::Result<()> {
    let is_grave = |fault: &Fault| matches!(fault.kind, Kind::Opens | Kind::LocksOut);
    if let Some(fault) = audit(stacks, plan).into_iter().find(is_grave) {
        bail!("the usual lines do not suit the stack of {fault}");
    }
    Ok(())
}

/// What an admin must add to stacks that `enable` cannot edit, as lines to print.
pub fn instructions(plan: &Plan) -> anyhow::Result<String> {
    let stacks = Stacks::load()?;
    let (bypass, mark) = (edit::bypass(1), edit::mark());
    let mut old_lines = String::new();
    let mut bypasses = String::new();
    for old in OLD_MODULES.into_iter().filter(|old| stacks.name(old)) {
        old_lines += &format!("account required {old}\n");
        if *plan.treatment(old) == Treatment::Bypassed {
            bypasses +=
                &format!("Add these right above the account and the session line of {old}:\n");
            bypasses += &format!("  account\t{bypass}\n  session\t{bypass}\n");
            bypasses += "Add this above the first auth line of the same file:\n";
            bypasses += &format!("  auth\t{mark}\n");
        }
    }
    let mut text = "Add these above the first account line of su, sshd and cron, or of the file that they include:\n".to_owned();
    for line in edit::decision(&old_lines, plan) {
        text += &format!("  account\t{line}\n");
    }
    Ok(text + &bypasses + "Then run `nsswarm enable` again, which checks the stacks.")
}
