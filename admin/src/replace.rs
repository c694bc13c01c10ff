//! Replaces one of the admin's files in one step.

use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::{fs, io};

use nsswarm_host::atomic::TempFile;

#[derive(Clone, Copy)]
pub struct Access {
    pub mode: u32,
    /// The uid and gid. `None` is the caller's.
    pub owner: Option<(u32, u32)>,
}

impl Access {
    pub const PUBLIC: Self = Self {
        mode: 0o644,
        owner: None,
    };

    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        Ok(Self {
            mode: metadata.mode() & 0o7777,
            owner: Some((metadata.uid(), metadata.gid())),
        })
    }
}

/// A reader, or a reboot, finds the old content or the new. A symbolic link stays, and its target is replaced.
pub fn replace(path: &Path, content: &[u8], access: Access) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let draft = TempFile::write(&path, access.mode, &[content])?;
    if let Some((uid, gid)) = access.owner {
        fchown(draft.file(), Some(uid), Some(gid))?;
    }
    draft.commit_durably(true)
}
