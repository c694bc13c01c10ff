//! The files `history` and `history.1`. Entries are appended to the first, which replaces the second when it is full.
//!
//! A file is `MAGIC` and then entries. An entry is three sizes as little-endian u32, the three parts of those sizes,
//! and the first 8 bytes of the BLAKE3 hash of all that. The parts are a `Heading` in JSON, a list of `Change` in JSON
//! and zstd, and the undo in zstd.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::host::atomic;
use crate::model::change::Change;

const MAGIC: &[u8] = b"nsswarm history 1\n";
/// A file takes no further entry once it has this size.
const FULL: u64 = 8 << 20;
const CHECKSUM_SIZE: usize = 8;
/// The fastest level, since a record of a large group is rewritten for each new member.
const LEVEL: i32 = 1;

/// What is known of an edition without unpacking its entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    /// `Edition::id`.
    pub id: String,
    pub snapshot_id: String,
    /// The edition that this one replaced.
    pub earlier: Option<String>,
    /// When this node got the edition, in seconds since 1970.
    pub timestamp: f64,
    pub users: usize,
    pub groups: usize,
    pub summary: String,
    /// How many changes it brought.
    pub changes: usize,
}

pub struct Entry<'a> {
    pub heading: Heading,
    changes: &'a [u8],
    undo: &'a [u8],
}

impl<'a> Entry<'a> {
    pub fn changes(&self) -> anyhow::Result<Vec<Change>> {
        Ok(serde_json::from_slice(&zstd::decode_all(self.changes)?)?)
    }

    pub fn undo(&self) -> io::Result<Vec<u8>> {
        zstd::decode_all(self.undo)
    }

    /// The first entry in `bytes`, and the bytes after it. `None` if it is cut short or damaged.
    fn split(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (sizes, mut rest) = bytes.split_first_chunk::<12>()?;
        let mut parts = Vec::new();
        for size in sizes.as_chunks().0 {
            parts.push(rest.split_off(..u32::from_le_bytes(*size) as usize)?);
        }
        let covered = &bytes[..bytes.len() - rest.len()];
        if rest.split_off(..CHECKSUM_SIZE)? != checksum(covered) {
            return None;
        }
        let entry = Self {
            heading: serde_json::from_slice(parts[0]).ok()?,
            changes: parts[1],
            undo: parts[2],
        };
        Some((entry, rest))
    }
}

fn checksum(bytes: &[u8]) -> Vec<u8> {
    blake3::hash(bytes).as_bytes()[..CHECKSUM_SIZE].to_vec()
}

/// The whole entries of a file, and the size that they fill. What follows them, a crash has left.
fn parse(file: &[u8]) -> (Vec<Entry<'_>>, usize) {
    let mut entries = Vec::new();
    let Some(mut rest) = file.strip_prefix(MAGIC) else {
        return (entries, 0);
    };
    while let Some((entry, after)) = Entry::split(rest) {
        entries.push(entry);
        rest = after;
    }
    (entries, file.len() - rest.len())
}

fn newer_path(folder: &Path) -> PathBuf {
    folder.join("history")
}

fn older_path(folder: &Path) -> PathBuf {
    folder.join("history.1")
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    match fs::read(path) {
        Ok(bytes) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!(
                "only root and the daemon's own user may read {}; use sudo",
                path.display()
            )
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// The content of both files, the older first.
pub struct Log(pub(super) [Vec<u8>; 2]);

impl Log {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let newer = read_file(&newer_path(folder))?;
        let mut older = read_file(&older_path(folder))?;
        // The daemon has moved the file between the two reads.
        if !newer.is_empty() && older.starts_with(&newer) {
            older.clear();
        }
        Ok(Self([older, newer]))
    }

    /// The oldest comes first.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        self.0.iter().flat_map(|file| parse(file).0).collect()
    }
}

pub struct Appender {
    folder: PathBuf,
    last_id: Option<String>,
}

impl Appender {
    /// Cuts off what a crash left at the end of the file. A file of another format is set aside.
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = newer_path(folder);
        let content = read_file(&path)?;
        let (mut entries, size) = parse(&content);
        if size == 0 && !MAGIC.starts_with(&content) {
            let aside = path.with_added_extension("damaged");
            fs::rename(&path, &aside).with_context(|| format!("cannot move {}", path.display()))?;
            tracing::warn!(
                "{} has an unknown format, and is set aside as {}",
                path.display(),
                aside.display()
            );
        } else if size < content.len() {
            let cut = open(&path).and_then(|file| file.set_len(size as u64));
            cut.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(Self {
            folder: folder.into(),
            last_id: entries.pop().map(|entry| entry.heading.id),
        })
    }

    pub fn last_id(&self) -> Option<&String> {
        self.last_id.as_ref()
    }

    pub fn append(
        &mut self,
        heading: &Heading,
        changes: &[Change],
        undo: &[u8],
    ) -> anyhow::Result<()> {
        let parts = [
            serde_json::to_vec(heading)?,
            zstd::bulk::compress(&serde_json::to_vec(changes)?, LEVEL)?,
            zstd::bulk::compress(undo, LEVEL)?,
        ];
        let mut entry = Vec::new();
        for part in &parts {
            entry.extend(u32::try_from(part.len())?.to_le_bytes());
        }
        entry.extend(parts.concat());
        entry.extend(checksum(&entry));
        let path = newer_path(&self.folder);
        self.write(&path, &entry)
            .with_context(|| format!("cannot write {}", path.display()))?;
        self.last_id = Some(heading.id.clone());
        Ok(())
    }

    fn write(&self, path: &Path, entry: &[u8]) -> io::Result<()> {
        atomic::make_folder(&self.folder)?;
        if fs::metadata(path).is_ok_and(|about| about.len() >= FULL) {
            fs::rename(path, older_path(&self.folder))?;
        }
        let mut file = open(path)?;
        if file.metadata()?.len() == 0 {
            file.write_all(MAGIC)?;
        }
        file.write_all(entry)?;
        file.sync_data()
    }
}

fn open(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(atomic::PRIVATE)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path)?;
    atomic::give_to_folders_owner(&file, path)?;
    Ok(file)
}
