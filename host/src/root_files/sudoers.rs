//! The sudoers file.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::cannot;
use crate::atomic::{self, TempFile};

pub const SUDOERS_FOLDER: &str = "/etc/sudoers.d";
pub const SUDOERS: &str = "/etc/sudoers.d/nsswarm";
const MODE: u32 = 0o440;
/// Our file begins with this. One that does not is never removed or replaced.
const HEADER: &[u8] = b"# Installed by nsswarm. Edits here are lost.\n";

/// Where visudo is looked for. The caller's PATH has no say in what root runs.
const PROGRAM_FOLDERS: &str = "/usr/local/sbin:/usr/sbin:/sbin:/usr/local/bin:/usr/bin";
const VISUDO_TIME: Duration = Duration::from_secs(30);

pub(super) fn is_installed() -> Option<bool> {
    let mut start = [0; HEADER.len()];
    match File::open(SUDOERS).and_then(|mut file| file.read_exact(&mut start)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
        read => Some(read.is_ok() && start == HEADER),
    }
}

/// Whether the file is in place with this text, and as sudo wants it.
pub(super) fn has(text: &[u8]) -> bool {
    let is_protected = |about: fs::Metadata| about.uid() == 0 && about.mode() & 0o7777 == MODE;
    fs::symlink_metadata(SUDOERS).is_ok_and(is_protected)
        && fs::read(SUDOERS).is_ok_and(|old| old.strip_prefix(HEADER) == Some(text))
}

pub(super) fn remove() -> anyhow::Result<()> {
    if is_installed() != Some(true) {
        return Ok(());
    }
    let path = Path::new(SUDOERS);
    let removed = crate::files::remove(path).and_then(|_| atomic::sync_folder_of(path));
    // In a folder that cannot be changed, the file may still be emptied.
    let removed = removed.or_else(|error| fs::write(path, HEADER).map_err(|_| error));
    removed.map_err(|error| cannot("remove", path, &error))
}

pub(super) fn install(text: &[u8]) -> anyhow::Result<()> {
    if has(text) {
        return Ok(());
    }
    let is_empty = !fs::metadata(SUDOERS).is_ok_and(|about| about.len() > 0);
    ensure!(
        is_empty || is_installed() == Some(true),
        "{SUDOERS} is a file that nsswarm did not write; give it another name"
    );
    for line in text.split(|&byte| byte == b'\n') {
        let line = line.trim_ascii_start();
        ensure!(
            !line.starts_with(b"@") && !line.starts_with(b"#include"),
            "the rules would include another file; restart the daemon"
        );
    }
    let cannot_write = |error| cannot("write", SUDOERS, &error);
    let mut folder = fs::DirBuilder::new();
    folder.recursive(true).mode(0o750);
    folder.create(SUDOERS_FOLDER).map_err(cannot_write)?;
    // sudo passes over the temporary file, since its name has a dot.
    let new = TempFile::write(SUDOERS.as_ref(), MODE, &[HEADER, text]).map_err(cannot_write)?;
    check_with_visudo(new.path())?;
    new.commit_durably(true).map_err(cannot_write)
}

/// sudo drops a line that it cannot parse, and a dropped denial is a grant.
fn check_with_visudo(path: &Path) -> anyhow::Result<()> {
    const MOST_QUOTED_BYTES: u64 = 400;
    // A pipe could fill up while nobody reads it.
    let mut complaints = tempfile::tempfile_in(SUDOERS_FOLDER)
        .map_err(|error| cannot("write", SUDOERS_FOLDER, &error))?;
    let visudo = Command::new("visudo")
        .args(["-c", "-f"])
        .arg(path)
        .env_clear()
        .env("PATH", PROGRAM_FOLDERS)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(complaints.try_clone()?)
        .spawn();
    let visudo = visudo.map_err(|error| {
        anyhow::anyhow!("cannot run visudo: {error}; install sudo, or remove [sudo] on this node")
    })?;
    let status = wait_for(visudo)?.context("visudo does not finish; try `visudo -c`")?;
    if status.success() {
        return Ok(());
    }
    let mut said = Vec::new();
    complaints.rewind()?;
    complaints.take(MOST_QUOTED_BYTES).read_to_end(&mut said)?;
    // With the temporary name, each repeat of the failure would look new to the log.
    let said = String::from_utf8_lossy(&said).replace(&*path.to_string_lossy(), SUDOERS);
    let said = Vec::from_iter(said.lines().take(2)).join(": ");
    bail!("visudo refuses them ({said}); correct that rule in the directory")
}

/// `None` if the program had to be ended.
fn wait_for(mut program: Child) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    while began.elapsed() < VISUDO_TIME {
        if let Some(status) = program.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    program.kill()?;
    program.wait()?;
    Ok(None)
}
