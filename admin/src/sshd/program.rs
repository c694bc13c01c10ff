//! Whether sshd would run a program as a key command.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use nix::unistd::{User, geteuid};
use nsswarm_host::account;

use super::config::COMMAND_USER;

/// Fails, with the cause, unless the program is there, can be run, and is for root alone to change.
/// sshd refuses any other, and every key from it then fails.
pub fn check_program(program: &Path) -> anyhow::Result<()> {
    ensure!(program.is_absolute(), "its path is not absolute");
    let real = match program.canonicalize() {
        Ok(real) => real,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!("it is gone"),
        Err(error) => bail!("it cannot be found: {error}"),
    };
    let about = fs::metadata(&real)?;
    let is_executable = about.is_file() && about.mode() & 0o111 != 0;
    ensure!(is_executable, "it is no executable file");
    for path in real.ancestors() {
        let about = fs::metadata(path)?;
        let is_roots = about.uid() == 0 && about.mode() & 0o022 == 0;
        ensure!(is_roots, "others than root may write to {}", path.display());
    }
    if let Some(interpreter) = interpreter(&real) {
        let shown = interpreter.display();
        ensure!(interpreter.is_file(), "its interpreter {shown} is gone");
    }
    Ok(())
}

/// Fails, with the cause, unless the account `name` exists and may run the program.
pub(super) fn check_user(program: &Path, name: Option<&str>) -> anyhow::Result<()> {
    let name = name.with_context(|| format!("no {COMMAND_USER} is set"))?;
    // A token stands for whoever logs in.
    if name.contains('%') {
        return Ok(());
    }
    let user = User::from_name(name).unwrap_or_default();
    let user = user.with_context(|| format!("its {COMMAND_USER} {name} does not exist"))?;
    let is_denied = geteuid().is_root() && account::can_run(&user, program).is_ok_and(|can| !can);
    ensure!(!is_denied, "its {COMMAND_USER} {name} may not run it");
    Ok(())
}

/// The program that the `#!` line of a script names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    let file = File::open(script).ok()?;
    file.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.trim_ascii_start();
    // The kernel takes a carriage return as part of the name.
    let name = line.split(|byte| b" \t\n".contains(byte)).next()?;
    Some(OsStr::from_bytes(name).into())
}
