//! Files that hold a header and a payload: the snapshot and the sidecars, in either folder.

use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use nsswarm_core::Payload;
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, MAX_PAYLOAD, Settings, Unreadable};

use crate::atomic::TempFile;
use crate::huge_pages;

fn header(payload: &Payload, settings: Settings) -> Header {
    Header::new(settings, payload.bytes().len(), payload.id.into())
}

/// The file for a payload, owned by its folder's owner and ready to be committed.
pub fn temp_file(
    path: &Path,
    mode: u32,
    payload: &Payload,
    settings: Settings,
) -> io::Result<TempFile> {
    let header = header(payload, settings);
    TempFile::write(path, mode, &[header.bytes(), payload.bytes()])?.owned()
}

/// Whether a module would take the file, and find in it the header and the size that `temp_file`
/// gives.
pub fn holds(path: &Path, payload: &Payload, settings: Settings) -> bool {
    let Ok(Some((mut file, size))) = open_trusted(path) else {
        return false;
    };
    let owner = |about: io::Result<fs::Metadata>| about.map(|about| about.uid()).ok();
    let mut start = [0; HEADER_SIZE];
    size == HEADER_SIZE + payload.bytes().len()
        && owner(file.metadata()) == owner(fs::metadata(path.parent().unwrap_or(path)))
        && file.read_exact(&mut start).is_ok()
        && start == header(payload, settings).bytes()
}

/// Opens a file that only its folder's owner can have written, and gives its size. `None` if there
/// is no such file.
pub fn open_trusted(path: &Path) -> anyhow::Result<Option<(File, usize)>> {
    let mut options = File::options();
    let file = match options.read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
        opened => opened?,
    };
    let about = file.metadata()?;
    let folder = fs::metadata(path.parent().unwrap_or(path))?;
    let is_plain = about.is_file() && about.len() <= 2 * MAX_PAYLOAD as u64;
    ensure!(is_plain, "it is no plain file of a possible size");
    let is_protected = about.mode() & 0o022 == 0 && [0, folder.uid()].contains(&about.uid());
    ensure!(is_protected, "others can write to it");
    Ok(Some((file, about.len() as usize)))
}

/// Reads a file and verifies its hash. `None` if there is no such file.
pub fn read(path: &Path) -> anyhow::Result<Option<Payload>> {
    let read = || {
        let Some((mut file, size)) = open_trusted(path)? else {
            return Ok(None);
        };
        let mut start = [0; HEADER_SIZE];
        file.read_exact(&mut start).context("it is cut short")?;
        let header = Header::read(&start, size).map_err(|why| match why {
            Unreadable::Damaged => anyhow!("it is damaged or cut short"),
            Unreadable::Format(format) => anyhow!("it has format {format}, of a later release"),
        })?;
        let mut bytes = huge_pages::large_buffer(size - HEADER_SIZE);
        file.read_to_end(&mut bytes)?;
        let payload = Payload::new(bytes)?;
        let is_intact = payload.id == header.id();
        ensure!(is_intact, "it is damaged: its hash does not match");
        Ok(Some(payload))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Removes a file, if there is one. True if there was.
pub fn remove(path: &Path) -> io::Result<bool> {
    if fs::symlink_metadata(path).is_err() {
        return Ok(false);
    }
    fs::remove_file(path)?;
    Ok(true)
}
