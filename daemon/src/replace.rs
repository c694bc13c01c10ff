//! Replaces one of the admin's files in one step.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Access {
    pub mode: u32,
    /// The uid and gid. `None` is the caller's.
    pub owner: Option<(u32, u32)>,
}

impl Access {
    pub const PUBLIC: Self = Self { mode: 0o644, owner: None };

    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        Ok(Self { mode: metadata.mode() & 0o7777, owner: Some((metadata.uid(), metadata.gid())) })
    }
}

/// A reader, or a reboot, finds the old content or the new. A symbolic link stays, and its target is replaced.
pub fn replace(path: &Path, content: &[u8], access: Access) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let mut new = tempfile::Builder::new().prefix(".nsswarm-").tempfile_in(folder)?;
    new.write_all(content)?;
    if let Some((uid, gid)) = access.owner {
        fchown(&new, Some(uid), Some(gid))?;
    }
    new.as_file().set_permissions(Permissions::from_mode(access.mode))?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(folder)?.sync_all()
}
