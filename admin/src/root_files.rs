//! What `enable` and `disable` do about the sudo rules and the subordinate ids.
//!
//! The daemon installs those as soon as nsswitch.conf reaches nsswarm. sudo and shadow's tools read
//! them as files, so their own lines in nsswitch.conf lose the directory's service.

use std::time::Duration;

use anyhow::Context;
use nsswarm_core::config::Config;
use nsswarm_host::nsswitch::{Nsswitch, SUBID, SUDOERS};
use nsswarm_host::root_files::{self, RootFile, SUDOERS_FOLDER};
use nsswarm_proto::message::Request;

use crate::client;
use crate::marked::{EditReport, Problem};

/// Where sudo's policy begins. The first that exists counts.
const MAIN_SUDOERS: [&str; 2] = ["/etc/sudoers", "/usr/etc/sudoers"];

/// The line of nsswitch.conf that tells a file's readers where to look.
pub(crate) fn database(file: RootFile) -> &'static str {
    match file {
        RootFile::Sudoers => SUDOERS,
        RootFile::Subids => SUBID,
    }
}

fn configured(config: &Config) -> impl Iterator<Item = RootFile> {
    let files = RootFile::ALL.into_iter();
    files.filter(|file| file.is_configured(config))
}

/// Points sudo and shadow's tools at the files that are served. The subordinate ids can have no
/// fallback, since only one service is asked for them.
pub fn redirect(nsswitch: &mut Nsswitch, config: &Config, keep_fallback: bool) {
    for file in configured(config) {
        if !keep_fallback || file == RootFile::Subids {
            nsswitch.leave_to_files(database(file));
        }
    }
}

/// Returns once the daemon has installed the files, with a line to say of each. With no daemon that
/// has this configuration, as in an image, they come when one starts.
pub fn await_installation(config: &Config) -> anyhow::Result<Vec<String>> {
    let running = client::report().ok().and_then(|report| report.config_id);
    if configured(config).next().is_none() || running != Some(config.id()) {
        return Ok(Vec::new());
    }
    // The daemon confirms a reload only when these outputs have caught up.
    client::ask(Request::Reload, Duration::from_mins(1))
        .context("the daemon cannot install its files")?;
    let say = |file: RootFile| format!("nsswarm now keeps {}.", file.description());
    Ok(configured(config).map(say).collect())
}

/// What an admin should know of sudo, where `before` is nsswitch.conf without nsswarm.
pub fn notes(config: &Config, before: &Nsswitch) -> Vec<String> {
    let mut notes = Vec::new();
    if config.sudo.is_none() {
        return notes;
    }
    if let Some(Problem { message, cure }) = missing_include() {
        notes.push(format!("{message}; {cure}"));
    }
    if !before.reaches(SUDOERS, "files") {
        notes.push("sudo did not read /etc/sudoers before; check the rules there".into());
    }
    notes
}

/// The problem, if sudo's main file does not include our folder. Only root can tell.
pub(crate) fn missing_include() -> Option<Problem> {
    let path = MAIN_SUDOERS
        .into_iter()
        .find(|path| std::path::Path::new(path).exists())?;
    let text = std::fs::read(path).ok()?;
    let includes_folder = |line: &str| {
        let mut words = line.split_whitespace();
        let is_include = matches!(words.next(), Some("@includedir" | "#includedir"));
        let folder = words.next().unwrap_or_default().trim_matches('"');
        is_include && [SUDOERS_FOLDER, "sudoers.d"].contains(&folder.trim_end_matches('/'))
    };
    if String::from_utf8_lossy(&text).lines().any(includes_folder) {
        return None;
    }
    Some(Problem::new(
        format!("{path} does not include {SUDOERS_FOLDER}, so sudo misses the directory's rules"),
        format!("add the line `#includedir {SUDOERS_FOLDER}` with visudo"),
    ))
}

/// The files that hold something of ours.
pub fn installed() -> Vec<RootFile> {
    let files = RootFile::ALL.into_iter();
    Vec::from_iter(files.filter(|file| file.is_installed() == Some(true)))
}

/// Takes away what a node that is no longer enabled must not have. `installed` is what it had.
pub fn disable(installed: &[RootFile], dry_run: bool) -> anyhow::Result<EditReport> {
    let mut report = EditReport::default();
    if dry_run || remove_unless_enabled()? {
        let verb = if dry_run { "would remove" } else { "removed" };
        let say = |file: &RootFile| format!("This {verb} {}.", file.description());
        report.changes.extend(installed.iter().map(say));
    }
    Ok(report)
}

/// Returns whether the node is not enabled.
pub fn remove_unless_enabled() -> anyhow::Result<bool> {
    if root_files::is_node_enabled() {
        return Ok(false);
    }
    RootFile::ALL.into_iter().try_for_each(RootFile::remove)?;
    Ok(true)
}
