//! `nsswarm disable`

use std::process::ExitCode;

use anyhow::bail;
use nsswarm_admin::marked::EditReport;
use nsswarm_admin::nsswitch::Editor;
use nsswarm_admin::pam::{self, Stacks, debian};
use nsswarm_admin::{authselect, autofs, sshd};
use nsswarm_host::nss::Module;
use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch, PATH};

use super::NOTHING_TO_CHANGE;

/// Take nsswarm out of nsswitch.conf, PAM, sshd and autofs, and put back what it replaced
///
/// If nobody has edited the files since `nsswarm enable`, they are restored byte for byte;
/// otherwise their edits stay. This needs no daemon and no configuration.
#[derive(clap::Args)]
pub struct Args {
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    // autofs has a line in nsswitch.conf, so it goes first. A failure here must not keep the node
    // on our modules.
    let others = restore_keys_and_homes(args.dry_run);
    let is_changed = restore_lookups_and_logins(&args)?;
    let others = others?;
    for change in &others.changes {
        say!("{change}");
    }
    if !is_changed && others.changes.is_empty() {
        say!("{NOTHING_TO_CHANGE}.");
    }
    for note in others.notes {
        say!("Note: {note}.");
    }
    Ok(ExitCode::SUCCESS)
}

fn restore_keys_and_homes(dry_run: bool) -> anyhow::Result<EditReport> {
    let (keys, homes) = (sshd::disable(dry_run), autofs::disable(dry_run));
    Ok(keys?.and(homes?))
}

/// Restores nsswitch.conf and the PAM stacks. Returns whether any file was changed, or would be but
/// for a dry run.
fn restore_lookups_and_logins(args: &Args) -> anyhow::Result<bool> {
    let old_profile = authselect::disable(args.dry_run)?;
    if args.dry_run
        && let Some(profile) = &old_profile
    {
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
    if !args.dry_run {
        editor.disable(&restored)?;
    }
    let pam_lines = debian::take_out(args.dry_run)?;

    for change in editor.current.changes_to(&restored) {
        say!("{change}");
    }
    match (is_enabled, args.dry_run) {
        (false, _) => match &old_profile {
            Some(profile) => say!("authselect uses its profile {profile} again."),
            None => say!("{PATH} does not use nsswarm; there is nothing to do."),
        },
        (true, true) => say!("This was a dry run; {PATH} is unchanged."),
        (true, false) => say!("{PATH} no longer uses nsswarm."),
    }
    for line in &pam_lines {
        say!("- {line}");
    }
    if is_enabled || old_profile.is_some() {
        warn_of_missing_modules(&restored)?;
    }
    let is_changed = is_enabled || old_profile.is_some() || !pam_lines.is_empty();
    if args.dry_run {
        return Ok(is_changed);
    }
    if Stacks::load().is_ok_and(|stacks| stacks.name(pam::MODULE)) {
        bail!(
            "{} still has lines for {} that `enable` did not write; take them out, or directory users are refused \
             once nsswarm is gone",
            pam::FOLDER,
            pam::MODULE
        );
    }
    if !pam_lines.is_empty() {
        say!("The PAM stacks no longer use {}.", pam::MODULE);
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
