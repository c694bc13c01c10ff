//! What the package does after an upgrade: it brings our PAM lines up to date, and nothing else.

use anyhow::ensure;
use nsswarm_admin::client;
use nsswarm_admin::pam::{MODULE, Stacks, placing};
use nsswarm_admin::undo::Undo;
use nsswarm_core::config::Source;

use super::{Summary, Switch, say_each};

/// `old_version` is that of the package that was replaced.
pub(super) fn run(mut switch: Switch, old_version: &str) -> anyhow::Result<()> {
    if !switch.editor.current.names_warm() {
        return Ok(());
    }
    if !Stacks::load()?.name(MODULE) {
        // Since 0.2.0, stacks without the module are the admin's choice.
        if !old_version.starts_with("0.1.") {
            return Ok(());
        }
        // The data that a stopped daemon has left is what the module would judge by.
        let data = client::edition().ok();
        placing::check_ready(data.as_ref(), &switch.generated()?.stacks)?;
        let reads_directory = switch
            .config
            .is_some_and(|config| !matches!(config.source, Source::Bundle(_)));
        ensure!(
            data.is_some() || reads_directory,
            "it is not known whether this node's data will say who may log in"
        );
    }
    switch.plan.check_no_rule_is_dropped()?;
    switch.plan = switch.plan.for_upgrade()?;

    let undo = Undo::begin()?;
    let edited = edit(&switch, &undo);
    let summary = edited.map_err(|error| undo.because_of(error))?;
    if summary.is_changed {
        say_each("", &summary.lines)?;
    }
    Ok(())
}

fn edit(switch: &Switch, undo: &Undo) -> anyhow::Result<Summary> {
    let mut summary = Summary::default();
    let mut generated = switch.generated()?;
    switch.edit_stacks(&generated, undo, false, &mut summary)?;
    if let Some((selection, old)) = &switch.authselect {
        generated.nsswitch = selection.selected_files()?.nsswitch;
        super::select_profile(selection, old, &generated, false, &mut summary)?;
    }
    Ok(summary)
}
