//! `nsswarm disable`

use anyhow::bail;
use nsswarm_admin::nsswitch::Editor;
use nsswarm_admin::pam::{FOLDER, MODULE, Stacks, placing};
use nsswarm_admin::{authselect, autofs, root_files, sshd};
use nsswarm_host::nss::Module;
use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch, PATH};

use super::interrupts::HeldInterrupts;
use super::{NOTHING_TO_CHANGE, say_each};

/// Take nsswarm out of nsswitch.conf, PAM, sshd and autofs, and put back what it replaced
///
/// If nobody has edited the files since `nsswarm enable`, they are restored byte for byte;
/// otherwise their edits stay. The directory's sudo rules and subordinate ids are taken away. This
/// needs no daemon and no configuration.
#[derive(clap::Args)]
pub(super) struct Args {
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave nsswarm in nsswitch.conf. The package passes this before a downgrade to 0.1.0, which has
    /// only lookups
    #[arg(long, hide = true, conflicts_with = "dry_run")]
    keep_lookups: bool,
}

pub(super) fn run(
    Args {
        dry_run,
        keep_lookups,
    }: Args,
) -> anyhow::Result<()> {
    let _interrupts = HeldInterrupts::begin()?;
    // autofs has a line in nsswitch.conf, so it goes first. A failure here must not keep the node
    // on our modules.
    let keys = sshd::disable(dry_run);
    let homes = autofs::disable(dry_run);
    let installed = root_files::installed();
    let restored = match keep_lookups {
        true => restore_logins(),
        false => restore_lookups_and_logins(dry_run),
    };
    // These go last, since the daemon would put them back on a node that is still enabled.
    let removed = root_files::disable(&installed, dry_run);
    let is_changed = restored?;
    let others = keys?.and(homes?).and(removed?);
    say_each("", &others.changes)?;
    if !is_changed && others.changes.is_empty() {
        say!("{NOTHING_TO_CHANGE}.");
    }
    for note in others.notes {
        say!("Note: {note}.");
    }
    Ok(())
}

/// Restores the PAM stacks alone. Returns whether any file was changed.
fn restore_logins() -> anyhow::Result<bool> {
    let _editor = Editor::open()?;
    let changes = placing::take_out(false)?;
    let is_profile_changed = authselect::restore_stacks()?;
    say_each("", &changes)?;
    check_no_line_is_left()?;
    Ok(is_profile_changed || !changes.is_empty())
}

fn check_no_line_is_left() -> anyhow::Result<()> {
    if Stacks::load().is_ok_and(|stacks| stacks.has_module(MODULE)) {
        bail!(
            "{FOLDER} still has lines for {MODULE} that `enable` did not write; take them out, or directory users are refused \
             once nsswarm is gone"
        );
    }
    Ok(())
}

/// Restores nsswitch.conf and the PAM stacks. Returns whether any file was changed, or would be but
/// for a dry run.
fn restore_lookups_and_logins(dry_run: bool) -> anyhow::Result<bool> {
    let old_profile = authselect::disable(dry_run)?;
    if dry_run && let Some(profile) = &old_profile {
        say!("This was a dry run; authselect would select its profile {profile} again.");
        return Ok(true);
    }
    let editor = Editor::open()?;
    let is_enabled = editor.current.names_warm();
    if is_enabled && authselect::writes_nsswitch() {
        bail!(
            "authselect writes {PATH}; run `authselect select` with the profile that this host had before"
        );
    }
    let restored = editor.current.without_warm(editor.last_edit.as_ref());
    // Both edits come before any output, which may fail. The stacks go on judging our users until
    // none is served.
    if !dry_run {
        editor.disable(&restored)?;
    }
    let pam_lines = placing::take_out(dry_run)?;

    say_each("", &editor.current.changes_to(&restored))?;
    match (is_enabled, &old_profile) {
        (true, _) if dry_run => say!("This was a dry run; {PATH} is unchanged."),
        (true, _) => say!("{PATH} no longer uses nsswarm."),
        (false, Some(profile)) => say!("authselect uses its profile {profile} again."),
        (false, None) => say!("{PATH} does not use nsswarm; there is nothing to do."),
    }
    say_each("", &pam_lines)?;
    if is_enabled || old_profile.is_some() {
        warn_of_missing_modules(&restored)?;
    }
    let is_changed = is_enabled || old_profile.is_some() || !pam_lines.is_empty();
    if dry_run {
        return Ok(is_changed);
    }
    check_no_line_is_left()?;
    if !pam_lines.is_empty() {
        say!("The PAM stacks no longer use {MODULE}.");
    }
    Ok(is_changed)
}

/// The old tool may have been removed since `enable`.
fn warn_of_missing_modules(restored: &Nsswitch) -> anyhow::Result<()> {
    for service in NETWORK_SERVICES {
        if restored.reaches("passwd", service) && Module::load(service).is_err() {
            say!(
                "Note: {PATH} names {service}, whose module is not installed, so no directory user resolves; \
                 install and start that service, or run `nsswarm enable` again."
            );
        }
    }
    Ok(())
}
