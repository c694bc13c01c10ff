//! The daemon's two folders: the live one that the module maps, and the durable one that outlasts a reboot.

pub mod durable;
pub mod live;
pub mod lock;
mod retired;

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, MAX_PAYLOAD, Settings, Unreadable};

use crate::cache::Generation;

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

/// Makes a folder that every user can enter, whatever the umask, unless it exists.
pub fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// The module takes only files of the folder's owner, and the packaged daemon must be able to follow one run by root.
fn give_to_folders_owner(file: &File, path: &Path) -> io::Result<()> {
    let folder = fs::metadata(path.parent().unwrap_or(path))?;
    if folder.uid() == file.metadata()?.uid() {
        return Ok(());
    }
    std::os::unix::fs::fchown(file, Some(folder.uid()), Some(folder.gid()))
}

/// A file written beside its destination. The name is fixed, so that crashes leave at most one behind.
pub struct Draft {
    file: File,
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn write(destination: &Path, mode: u32, parts: &[&[u8]]) -> io::Result<Self> {
        let path = destination.with_added_extension("new");
        let _ = fs::remove_file(&path);
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&path)?;
        let mut draft = Self { file, path, destination: destination.into() };
        draft.file.set_permissions(Permissions::from_mode(mode))?;
        parts.iter().try_for_each(|part| draft.file.write_all(part))?;
        Ok(draft)
    }

    fn owned(self) -> io::Result<Self> {
        give_to_folders_owner(&self.file, &self.path).map(|()| self)
    }

    pub fn commit(self) -> io::Result<()> {
        fs::rename(&self.path, &self.destination)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn header(generation: &Generation, settings: Settings) -> Header {
    Header::new(settings, generation.payload().len(), generation.id)
}

/// Opens a file that only its folder's owner can have written, and gives its size. `None` if there is no such file.
fn open_trusted(path: &Path) -> anyhow::Result<Option<(File, usize)>> {
    let file = match OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        opened => opened?,
    };
    let (about, folder) = (file.metadata()?, fs::metadata(path.parent().unwrap_or(path))?);
    ensure!(about.is_file() && about.len() <= 2 * MAX_PAYLOAD as u64, "it is no plain file of a possible size");
    ensure!(about.mode() & 0o022 == 0 && [0, folder.uid()].contains(&about.uid()), "others can write to it");
    Ok(Some((file, about.len() as usize)))
}

/// Reads a snapshot file and verifies its hash. `None` if there is no such file.
pub fn read_snapshot(path: &Path) -> anyhow::Result<Option<Generation>> {
    let read = || {
        let Some((mut file, size)) = open_trusted(path)? else { return Ok(None) };
        let mut start = [0; HEADER_SIZE];
        file.read_exact(&mut start).context("it is cut short")?;
        let header = Header::read(&start, size).map_err(|why| match why {
            Unreadable::Damaged => anyhow!("it is damaged or cut short"),
            Unreadable::Format(format) => anyhow!("it has format {format}, of a later release"),
        })?;
        let mut payload = Vec::with_capacity(size - HEADER_SIZE);
        file.read_to_end(&mut payload)?;
        let generation = Generation::new(payload)?;
        ensure!(generation.id == header.id(), "it is damaged: its hash does not match");
        Ok(Some(generation))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}
