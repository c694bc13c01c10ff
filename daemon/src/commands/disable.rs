//! `nsswarm disable`

use std::process::ExitCode;

use anyhow::bail;

use crate::nsswitch::PATH;
use crate::nsswitch::file::{Editor, authselect_profile};

/// Take nsswarm out of nsswitch.conf, and put back what it replaced
///
/// If nobody has edited the file since `nsswarm enable`, it is restored byte for byte; otherwise their edits stay. This
/// needs no daemon and no configuration.
#[derive(clap::Args)]
pub struct Args {
    /// Show the change and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let editor = Editor::open()?;
    let is_enabled = editor.current.names_warm();
    if is_enabled && authselect_profile().is_some() {
        bail!("authselect writes {PATH}; run `authselect select` with the profile that this host had before");
    }
    let restored = if is_enabled { editor.current.disabled(editor.memory.as_ref()) } else { editor.current.clone() };
    // Before any output, which may fail.
    if !args.dry_run {
        editor.disable(&restored)?;
    }
    for change in editor.current.changes_to(&restored) {
        say!("{change}");
    }
    match (is_enabled, args.dry_run) {
        (false, _) => say!("{PATH} does not use nsswarm; there is nothing to do."),
        (true, true) => say!("This was a dry run; {PATH} is unchanged."),
        (true, false) => say!("{PATH} no longer uses nsswarm."),
    }
    Ok(ExitCode::SUCCESS)
}
