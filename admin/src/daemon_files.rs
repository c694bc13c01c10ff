//! Whether the packaged daemon could read a file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{User, geteuid};
use nsswarm_host::account;

/// The folders of which `PrivateTmp` gives our systemd units their own, empty ones.
const PRIVATE_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

/// Whether our systemd units hide the path, or the target of its links.
pub(crate) fn is_hidden(path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let holds_it = |folder| path.starts_with(folder) || real.starts_with(folder);
    PRIVATE_FOLDERS.into_iter().any(holds_it)
}

/// Whether the daemon, under its unit and as its own user, can open a file or a folder. Where that
/// user cannot be tried, only what everybody may read counts.
pub(crate) fn is_readable(path: &Path) -> bool {
    if is_hidden(path) {
        return false;
    }
    if is_public(path) {
        return true;
    }
    match User::from_name(account::NAME) {
        Ok(Some(user)) if geteuid().is_root() => account::can_read(&user, path).unwrap_or(false),
        _ => false,
    }
}

/// Whether the modes let everybody read it.
pub(crate) fn is_public(path: &Path) -> bool {
    let allows = |path: &Path, bit| fs::metadata(path).is_ok_and(|about| about.mode() & bit != 0);
    let Ok(real) = path.canonicalize() else {
        return false;
    };
    let mut folders = path.ancestors().skip(1).chain(real.ancestors().skip(1));
    allows(&real, 0o004) && folders.all(|folder| allows(folder, 0o001))
}
