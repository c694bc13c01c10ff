//! The files `history` and `history.1`. Entries are appended to the first, which replaces the second when it is full.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nsswarm_core::change::Change;
use nsswarm_core::history::log::{Heading, Log, MAGIC, encode, parse};
use nsswarm_host::atomic;

/// A file takes no further entry once it has this size.
const FULL: u64 = 8 << 20;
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

/// Reads both files.
pub fn read(folder: &Path) -> anyhow::Result<Log> {
    let newer = read_file(&newer_path(folder))?;
    let mut older = read_file(&older_path(folder))?;
    // The daemon has moved the file between the two reads.
    if !newer.is_empty() && older.starts_with(&newer) {
        older.clear();
    }
    Ok(Log([older, newer]))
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
        let entry = encode(heading, changes, undo)?;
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
