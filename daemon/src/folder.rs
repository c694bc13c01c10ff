//! A folder of files that are written whole: the store's, or the one that a head publishes to.
//! The simulation has one in memory.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nsswarm_core::paths;
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_host::{files, shadow_group};

/// A file's content, piece by piece, so that a large one need not be in memory twice.
pub(crate) type Pieces<'a> = Box<dyn Iterator<Item = Cow<'a, [u8]>> + 'a>;

pub(crate) fn one_piece(content: &[u8]) -> Pieces<'_> {
    Box::new(std::iter::once(content.into()))
}

pub(crate) struct FileInfo {
    pub name: String,
    pub size: u64,
    pub modified: SystemTime,
}

pub(crate) trait Folder: Send + Sync {
    fn path(&self) -> &Path;

    /// `None` if there is no such file.
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>>;

    /// Replaces a file, so that a reader finds the old content or the new. It outlasts a power cut.
    fn write(&self, name: &str, content: Pieces) -> io::Result<()>;

    fn rename(&self, name: &str, new_name: &str) -> io::Result<()>;

    /// A power cut may bring the file back, until the next synced write.
    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the removals so far outlast a power cut.
    fn sync(&self) -> io::Result<()>;

    /// The names of the files. There are none if the folder cannot be read.
    fn names(&self) -> Vec<String>;

    /// `None` if there is no such file.
    fn about(&self, name: &str) -> Option<FileInfo>;

    fn list(&self) -> Vec<FileInfo> {
        self.names()
            .iter()
            .filter_map(|name| self.about(name))
            .collect()
    }
}

pub(crate) struct DiskFolder {
    path: PathBuf,
    is_private: bool,
}

impl DiskFolder {
    /// Only the folder's owner may read the files, and no file of anybody else is trusted.
    pub(crate) fn private(path: &Path) -> Self {
        Self {
            path: path.into(),
            is_private: true,
        }
    }

    /// Who may read the files is for the folder's mode to say.
    pub(crate) fn public(path: &Path) -> Self {
        Self {
            path: path.into(),
            is_private: false,
        }
    }

    fn open(&self, path: &Path) -> io::Result<Option<File>> {
        if self.is_private {
            let opened = files::open_trusted(path).map_err(io::Error::other)?;
            return Ok(opened.map(|(file, _)| file));
        }
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }
}

impl Folder for DiskFolder {
    fn path(&self) -> &Path {
        &self.path
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let Some(mut file) = self.open(&self.path.join(name))? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Some(bytes))
    }

    fn write(&self, name: &str, content: Pieces) -> io::Result<()> {
        atomic::make_folder(&self.path)?;
        let path = self.path.join(name);
        let temp = if self.is_private {
            TempFile::write(&path, atomic::PRIVATE, &[])?.owned()?
        } else {
            TempFile::write(&path, atomic::PUBLIC, &[])?
        };
        for piece in content {
            temp.file().write_all(&piece)?;
        }
        if path == paths::hashes() {
            shadow_group::share(&File::open(&self.path)?);
            shadow_group::share(temp.file());
        }
        if !self.is_private {
            // Web servers make the ETag from this time, so a slow sync must not come after it.
            temp.file().sync_all()?;
            let _ = temp.file().set_modified(SystemTime::now());
        }
        temp.commit_durably(true)
    }

    fn rename(&self, name: &str, new_name: &str) -> io::Result<()> {
        fs::rename(self.path.join(name), self.path.join(new_name))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        files::remove(&self.path.join(name)).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        atomic::sync_folder_of(&self.path.join("any"))
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    fn about(&self, name: &str) -> Option<FileInfo> {
        let about = fs::symlink_metadata(self.path.join(name)).ok()?;
        Some(FileInfo {
            name: name.into(),
            size: about.len(),
            modified: about.modified().ok()?,
        })
    }
}
