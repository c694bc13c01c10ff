//! The one way in which nsswarm replaces a file: a reader, or a reboot, finds the old content or
//! the new.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::huge_pages;

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;
/// The name of every temporary file begins with this.
pub const TEMP_PREFIX: &str = ".nsswarm-";

/// A file written beside its destination. It is removed unless it is committed.
pub struct TempFile {
    file: NamedTempFile,
    destination: PathBuf,
}

impl TempFile {
    /// The file gets `mode`, whatever the umask.
    pub fn write(destination: &Path, mode: u32, parts: &[&[u8]]) -> io::Result<Self> {
        // tempfile's own errors hold its random name, which would make each repeat of a failure
        // look new to the log.
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        let file = tempfile::Builder::new()
            .prefix(TEMP_PREFIX)
            .make_in(folder_of(destination), |at| options.mode(PRIVATE).open(at))?;
        let mut content = file.as_file();
        huge_pages::prepare(content, parts.iter().map(|part| part.len()).sum());
        for part in parts {
            content.write_all(part)?;
        }
        content.set_permissions(Permissions::from_mode(mode))?;
        let destination = destination.into();
        Ok(Self { file, destination })
    }

    /// A further name for the file at `original`.
    pub fn link(destination: &Path, original: &Path) -> io::Result<Self> {
        let link = |at: &Path| {
            File::open(original).and_then(|file| fs::hard_link(original, at).map(|()| file))
        };
        let file = tempfile::Builder::new()
            .prefix(TEMP_PREFIX)
            .make_in(folder_of(destination), link)?;
        let destination = destination.into();
        Ok(Self { file, destination })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// Gives the file to its folder's owner.
    pub fn owned(self) -> io::Result<Self> {
        give_to_folders_owner(self.file(), &self.destination)?;
        Ok(self)
    }

    /// Puts the file in place. A power cut may undo that, so it suits files under /run.
    pub fn commit(self) -> io::Result<()> {
        self.file.persist(self.destination)?;
        Ok(())
    }

    /// As `commit`, under another name in the same folder.
    pub fn commit_as(self, destination: &Path) -> io::Result<()> {
        self.file.persist(destination)?;
        Ok(())
    }

    /// Puts the file in place for good, unless `replace` is false and one is there already.
    pub fn commit_durably(self, replace: bool) -> io::Result<()> {
        self.file().sync_all()?;
        if replace {
            self.file.persist(&self.destination)?;
        } else {
            self.file.persist_noclobber(&self.destination)?;
        }
        sync_folder_of(&self.destination)
    }
}

/// Makes the renaming or the removal of this file outlast a power cut.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    match File::open(folder_of(path))?.sync_all() {
        // Some network file systems cannot sync a folder.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// Makes a folder that every user can enter, whatever the umask, unless it exists.
pub fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// The modules take only files of the folder's owner, and the packaged daemon must be able to
/// follow one run by root.
pub fn give_to_folders_owner(file: &File, path: &Path) -> io::Result<()> {
    let folder = fs::metadata(folder_of(path))?;
    if folder.uid() == file.metadata()?.uid() {
        return Ok(());
    }
    fchown(file, Some(folder.uid()), Some(folder.gid()))
}

/// Removes the temporary files that a crash left in a folder in which nobody is writing.
pub fn remove_temp_files(folder: &Path) {
    for file in fs::read_dir(folder).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(TEMP_PREFIX) {
            let _ = fs::remove_file(file.path());
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}
