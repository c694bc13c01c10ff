//! One daemon to a node. The kernel drops the lock when its holder dies, however that happens.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, bail};

use crate::paths;

/// Both folders are locked, since an admin may remove the live one under a running daemon.
pub struct Lock {
    _files: [Option<File>; 2],
}

impl Lock {
    pub fn take() -> anyhow::Result<Self> {
        let folder = paths::live_folder();
        let live = open(folder).with_context(|| {
            format!("cannot write to {} (run as root, or as that folder's owner)", folder.display())
        })?;
        let files = [Some(live), open(paths::durable_folder()).ok()];
        if files.iter().flatten().any(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            bail!("another nsswarm daemon is already running on this node; stop it first, or send it SIGHUP to reload");
        }
        Ok(Self { _files: files })
    }
}

/// Private, since anybody who can open the file can hold the lock.
fn open(folder: &Path) -> io::Result<File> {
    super::make_folder(folder)?;
    let path = folder.join("lock");
    let file =
        OpenOptions::new().append(true).create(true).mode(super::PRIVATE).custom_flags(libc::O_NOFOLLOW).open(&path)?;
    super::give_to_folders_owner(&file, &path).map(|()| file)
}
