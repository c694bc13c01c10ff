//! Reads, lists and replaces the files of other programs.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::anyhow;
use nsswarm_host::atomic::{TEMP_PREFIX, TempFile};

use crate::undo;

/// The mode and owner of a file.
#[derive(Clone, Copy, PartialEq)]
pub struct Ownership {
    pub mode: u32,
    /// The uid and gid. `None` is the caller's.
    pub owner: Option<(u32, u32)>,
}

impl Ownership {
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

/// Replaces a file, or the target of a link. A reader, or a reboot, finds the old content or the
/// new.
pub fn replace(path: &Path, content: &[u8], ownership: Ownership) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    replace_entry(&path, content, ownership)
}

/// Replaces whatever is at the path itself, be it a link.
pub(crate) fn replace_entry(path: &Path, content: &[u8], ownership: Ownership) -> io::Result<()> {
    undo::save(path)?;
    let temporary = TempFile::write(path, ownership.mode, &[content])?;
    if let Some((uid, gid)) = ownership.owner {
        fchown(temporary.file(), Some(uid), Some(gid))?;
    }
    temporary.commit_durably(true)
}

/// As [`replace`]. A file that exists keeps its mode and owner.
pub(crate) fn write(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    write_like(path, content, path)
}

/// As [`replace`], with the mode and owner of the file `like`, if that exists.
pub(crate) fn write_like(path: &Path, content: &[u8], like: &Path) -> anyhow::Result<()> {
    let ownership = Ownership::of(like).unwrap_or(Ownership::PUBLIC);
    replace(path, content, ownership).map_err(|error| cannot("write", path, &error))
}

/// As [`write`], but a link gives way to the file, and its target stays as it is.
pub(crate) fn write_in_place_of_link(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let ownership = Ownership::of(path).unwrap_or(Ownership::PUBLIC);
    replace_entry(path, content, ownership).map_err(|error| cannot("write", path, &error))
}

/// Puts a link in the place of a file, in one step.
pub(crate) fn link(path: &Path, target: &Path) -> anyhow::Result<()> {
    put_link(path, target).map_err(|error| cannot("write", path, &error))
}

pub(crate) fn put_link(path: &Path, target: &Path) -> io::Result<()> {
    undo::save(path)?;
    let temporary = path.with_file_name(format!("{TEMP_PREFIX}link"));
    let _ = fs::remove_file(&temporary);
    symlink(target, &temporary)?;
    fs::rename(temporary, path)
}

pub(crate) fn remove(path: &Path) -> anyhow::Result<()> {
    let removed = undo::save(path).and_then(|()| fs::remove_file(path));
    removed.map_err(|error| cannot("remove", path, &error))
}

/// The error of a failed change to a file, with its cure.
pub(crate) fn cannot(verb: &str, path: &Path, error: &io::Error) -> anyhow::Error {
    let cure = match error.kind() {
        io::ErrorKind::PermissionDenied => "run as root, and see that the file is not immutable",
        io::ErrorKind::StorageFull => "free some room",
        _ => {
            "where /etc or the file is mounted from elsewhere, make the edit that --dry-run shows there"
        }
    };
    anyhow!("cannot {verb} {}: {error}; {cure}", path.display())
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    let path = path.display();
    anyhow!("cannot read {path}: {error}; check the path, and run as root")
}

/// A file with no name on the tmpfs of /run, and a path that leads to it while it is open.
pub(crate) fn in_memory(content: &[u8]) -> io::Result<(fs::File, String)> {
    let mut file = tempfile::tempfile_in("/run")?;
    file.write_all(content)?;
    // With `self`, the path would mean another file in a child process.
    let process = fs::read_link("/proc/self")?;
    let path = format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd());
    Ok((file, path))
}

/// The text of a file, to be searched and never written back. It is empty if it cannot be read.
pub(crate) fn text_of(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The files in a folder whose names pass a test, sorted. There are none if it cannot be read.
pub(crate) fn list(folder: impl AsRef<Path>, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_wanted(&entry.file_name().to_string_lossy()) && entry.path().is_file() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    paths
}
