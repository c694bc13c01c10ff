//! What the package does after an upgrade: it brings our PAM lines up to date, and nothing else.

use anyhow::ensure;
use nsswarm_admin::client;
use nsswarm_admin::pam::{MODULE, Stacks, placing};
use nsswarm_admin::undo::{Mode, Undo};
use nsswarm_core::Role;

use super::edits::{EditLog, select_profile};
use super::{Enablement, HeldInterrupts, say_each};

/// `old_version` is that of the package that was replaced.
pub(super) fn run(mut enablement: Enablement, old_version: &str) -> anyhow::Result<()> {
    if !enablement.editor.current.names_warm() {
        return Ok(());
    }
    if !Stacks::load()?.has_module(MODULE) {
        // Since 0.2.0, stacks without the module are the admin's choice.
        if !old_version.starts_with("0.1.") {
            return Ok(());
        }
        // The data that a stopped daemon has left is what the module would judge by.
        let data = client::edition().ok();
        placing::check_ready(
            &enablement.plan,
            data.as_ref(),
            &enablement.generated()?.stacks,
        )?;
        let reads_directory = enablement
            .config
            .is_some_and(|config| config.role() != Role::Node);
        ensure!(
            data.is_some() || reads_directory,
            "it is not known whether this node's data will say who may log in"
        );
    }
    enablement.plan.check_no_rule_is_dropped()?;
    enablement.plan = enablement.plan.for_upgrade()?;

    let _interrupts = HeldInterrupts::begin()?;
    let undo = Undo::begin()?;
    let edited = edit(&enablement, &undo);
    let log = edited.map_err(|error| undo.because_of(error))?;
    if log.is_changed {
        say_each("", &log.lines)?;
    }
    Ok(())
}

fn edit(enablement: &Enablement, undo: &Undo) -> anyhow::Result<EditLog> {
    let mut log = EditLog::default();
    let mut generated = enablement.generated()?;
    enablement.edit_stacks(&generated, Mode::Write(undo), &mut log)?;
    if let Some((selection, old)) = &enablement.authselect {
        generated.nsswitch = selection.selected_files()?.nsswitch;
        select_profile(selection, old, &generated, Mode::Write(undo), &mut log)?;
    }
    if log.is_changed {
        enablement.test_stacks(&mut log)?;
    }
    Ok(log)
}
