//! One daemon to a node. The kernel drops the lock when its holder dies, however that happens.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, bail};
use nsswarm_core::paths;

use crate::atomic;

/// Both folders are locked, since an admin may remove the live one under a running daemon.
pub struct Lock {
    _files: Vec<File>,
}

impl Lock {
    pub fn take() -> anyhow::Result<Self> {
        let folder = paths::live_folder();
        let cure = "run as root, or as that folder's owner";
        let unwritable = || format!("cannot write to {} ({cure})", folder.display());
        let mut files = vec![open(folder).with_context(unwritable)?];
        files.extend(open(paths::durable_folder()));
        let is_taken = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if files.iter().any(is_taken) {
            bail!(
                "another nsswarm daemon is already running on this node; stop it first, or send it SIGHUP to reload"
            );
        }
        atomic::remove_temp_files(paths::live_folder());
        atomic::remove_temp_files(paths::durable_folder());
        Ok(Self { _files: files })
    }
}

/// Whether a daemon has the lock. The kernel's list is read, since trying the lock could make a
/// start fail.
pub fn is_held() -> bool {
    let Ok(about) = paths::live_folder().join("lock").metadata() else {
        return false;
    };
    let locks = std::fs::read_to_string("/proc/locks").unwrap_or_default();
    let major = libc::major(about.dev());
    let minor = libc::minor(about.dev());
    locks.contains(&format!(" {major:02x}:{minor:02x}:{} ", about.ino()))
}

/// Private, since anybody who can open the file can hold the lock.
fn open(folder: &Path) -> io::Result<File> {
    atomic::make_folder(folder)?;
    let path = folder.join("lock");
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(atomic::PRIVATE)
        .custom_flags(libc::O_NOFOLLOW)
        .open(&path)?;
    atomic::give_to_folders_owner(&file, &path).map(|()| file)
}
