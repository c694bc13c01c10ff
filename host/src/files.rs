//! Files that hold a header and a payload: the snapshot and the sidecars, in either folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use nsswarm_core::{Base, Payload, checksum};
use nsswarm_proto::snapshot::{
    Checksum, HEADER_SIZE, Header, MAX_PAYLOAD, Settings, Unreadable, base_suffix,
};

/// Tells whether a file has been replaced, written to, or given another owner or mode.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        let about = fs::metadata(path).ok()?;
        Some(Self {
            file: (about.dev(), about.ino()),
            size: about.len(),
            changed: (about.ctime(), about.ctime_nsec()),
        })
    }
}

/// The header of a file that holds this base.
pub fn header_of_whole(base: &Arc<Base>, settings: Settings) -> Header {
    let id = Payload::whole(Arc::clone(base)).id;
    Header::new(settings, base.bytes().len(), id.into(), checksum(base.hash))
}

/// Where the base with this checksum lies, for an overlay at `path`.
pub fn base_path(path: &Path, base: Checksum) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(OsStr::from_bytes(&base_suffix(base)));
    path.into()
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

/// As `open_trusted`, and reads the header.
pub(crate) fn open_with_header(path: &Path) -> anyhow::Result<Option<(File, Header)>> {
    let Some((mut file, size)) = open_trusted(path)? else {
        return Ok(None);
    };
    let mut start = [0; HEADER_SIZE];
    ensure!(size >= HEADER_SIZE, "it is cut short");
    file.read_exact(&mut start)?;
    let header = Header::read(&start, size).map_err(|why| match why {
        Unreadable::Damaged => anyhow!("it is damaged or cut short"),
        Unreadable::Format(format) => anyhow!("it has format {format}, of a later release"),
    })?;
    Ok(Some((file, header)))
}

/// Reads a file, with its base if it has one, and verifies their hashes. `None` if there is no such
/// file.
pub fn read(path: &Path) -> anyhow::Result<Option<Payload>> {
    // The daemon may have replaced the files just now, and removed or reclaimed the old ones.
    let read = read_once(path)
        .or_else(|_| read_once(path))
        .or_else(|_| read_once(path));
    read.with_context(|| format!("cannot use {}", path.display()))
}

fn read_once(path: &Path) -> anyhow::Result<Option<Payload>> {
    const DAMAGED: &str = "it is damaged: its hash does not match";
    let content = |mut file: File| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    let Some((mut file, header)) = open_with_header(path)? else {
        return Ok(None);
    };
    let mut overlay = None;
    if let Some(base) = header.base() {
        let bytes = overlay.insert(content(file)?);
        ensure!(checksum(blake3::hash(bytes)) == header.checksum(), DAMAGED);
        (file, _) = open_with_header(&base_path(path, base))?.context("its base is missing")?;
    }
    let base = Base::owned(content(file)?)?;
    ensure!(
        checksum(base.hash) == header.base().unwrap_or(header.checksum()),
        DAMAGED
    );
    let payload = Payload::layered(Arc::new(base), overlay)?;
    ensure!(payload.id == header.id(), DAMAGED);
    Ok(Some(payload))
}

/// Removes a file, if there is one. True if there was.
pub fn remove(path: &Path) -> io::Result<bool> {
    if fs::symlink_metadata(path).is_err() {
        return Ok(false);
    }
    fs::remove_file(path)?;
    Ok(true)
}
