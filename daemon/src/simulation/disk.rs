//! A disk in memory, with a folder and a database on it. It can fill up, fail and lose power.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use nsswarm_core::Failure;
use parking_lot::Mutex;

use crate::bundle::manifest;
use crate::bundle::transport::Transport;
use crate::folder::{FileInfo, Folder, Pieces};
use crate::store::Store;
use crate::store::database::{Database, DatabaseError, Row, Table, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Room {
    #[default]
    Plenty,
    /// The database can still grow a little, and no file fits.
    ForRowsOnly,
    None,
    ReadOnly,
}

/// One file or row is cut short, has a flipped bit, or is gone.
#[derive(Clone, Copy, Debug)]
pub(super) struct Damage {
    pub which: usize,
    pub kind: u8,
}

/// Counts a daemon's writes down to the one in which it dies. All its disks share it.
#[derive(Clone, Default)]
pub(super) struct Fuse(Arc<Mutex<Option<i64>>>);

impl Fuse {
    pub(super) fn set(&self, writes: Option<u32>) {
        *self.0.lock() = writes.map(i64::from);
    }

    pub(super) fn has_blown(&self) -> bool {
        self.0.lock().is_some_and(|left| left < 0)
    }

    /// Whether the daemon lives to make one more write.
    pub(super) fn allows_write(&self) -> bool {
        if let Some(left) = &mut *self.0.lock() {
            *left -= 1;
        }
        !self.has_blown()
    }
}

type Rows = BTreeMap<(Table, u64), Vec<u8>>;

#[derive(Clone)]
struct File {
    content: Vec<u8>,
    /// Counts the disk's writes.
    written: u64,
}

#[derive(Clone, Default)]
pub(super) struct Content {
    files: BTreeMap<String, File>,
    /// Files whose removal a power cut would undo.
    removed: BTreeMap<String, File>,
    rows: Rows,
    /// The rows that a power cut would bring back, if the database lies about its commits.
    pub synced_rows: Option<Rows>,
    writes: u64,
    /// Stands for the database's inode.
    pub identity: u64,
    pub room: Room,
}

#[derive(Clone, Default)]
pub(super) struct Disk {
    pub content: Arc<Mutex<Content>>,
    pub fuse: Fuse,
}

impl Disk {
    pub(super) fn store(&self) -> Store {
        Store::new(Box::new(self.clone()), Box::new(self.clone()))
    }

    /// Another disk with the same content.
    pub(super) fn copy(&self) -> Self {
        Self {
            content: Arc::new(Mutex::new(self.content.lock().clone())),
            fuse: Fuse::default(),
        }
    }

    pub(super) fn lose_power(&self) {
        let mut content = self.content.lock();
        for (name, file) in std::mem::take(&mut content.removed) {
            content.files.entry(name).or_insert(file);
        }
        if let Some(rows) = content.synced_rows.clone() {
            content.rows = rows;
        }
    }

    /// How many files and rows there are to damage.
    fn pieces(&self) -> usize {
        let content = self.content.lock();
        content.files.len() + content.rows.len()
    }

    pub(super) fn damage(&self, damage: Damage) {
        let which = damage.which % self.pieces().max(1);
        let content = &mut *self.content.lock();
        // The names hold hashes, which differ from run to run. The order of writing does not.
        let mut files = Vec::from_iter(content.files.values_mut());
        files.sort_by_key(|file| file.written);
        let files = files.into_iter().map(|file| &mut file.content);
        if let Some(bytes) = files.chain(content.rows.values_mut()).nth(which) {
            let middle = bytes.len() / 2;
            match damage.kind {
                0 => bytes.truncate(middle + 1),
                1 if middle < bytes.len() => bytes[middle] ^= 1,
                _ => bytes.clear(),
            }
        }
        content.files.retain(|_, file| !file.content.is_empty());
        content.rows.retain(|_, bytes| !bytes.is_empty());
    }

    /// Makes a change, if there is room for it and the daemon lives.
    fn change(&self, fits: &[Room], change: impl FnOnce(&mut Content)) -> io::Result<()> {
        let mut content = self.content.lock();
        if content.room != Room::Plenty && !fits.contains(&content.room) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        if !self.fuse.allows_write() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        content.writes += 1;
        change(&mut content);
        Ok(())
    }
}

/// What takes no room fits on a full disk.
const FULL: [Room; 2] = [Room::ForRowsOnly, Room::None];

impl Folder for Disk {
    fn path(&self) -> &Path {
        Path::new("/folder")
    }

    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let content = self.content.lock();
        Ok(content.files.get(name).map(|file| file.content.clone()))
    }

    fn write(&self, name: &str, pieces: Pieces) -> io::Result<()> {
        self.change(&[], |content| {
            let file = File {
                content: Vec::from_iter(pieces).concat(),
                written: content.writes,
            };
            content.removed.clear();
            content.files.insert(name.into(), file);
        })
    }

    fn rename(&self, name: &str, new_name: &str) -> io::Result<()> {
        self.change(&FULL, |content| {
            if let Some(file) = content.files.remove(name) {
                content.files.insert(new_name.into(), file);
            }
        })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.change(&FULL, |content| {
            let file = content.files.remove_entry(name);
            content.removed.extend(file);
        })
    }

    fn sync(&self) -> io::Result<()> {
        self.change(&FULL, |content| content.removed.clear())
    }

    fn names(&self) -> Vec<String> {
        self.content.lock().files.keys().cloned().collect()
    }

    fn about(&self, name: &str) -> Option<FileInfo> {
        self.content.lock().files.get(name).map(|file| FileInfo {
            name: name.into(),
            size: file.content.len() as u64,
            modified: UNIX_EPOCH + Duration::from_millis(file.written),
        })
    }
}

impl Database for Disk {
    fn rows(&mut self, table: Table, first: u64) -> Result<Vec<Row>, DatabaseError> {
        let content = self.content.lock();
        let rows = content.rows.range((table, first)..=(table, u64::MAX));
        Ok(rows
            .map(|((_, sequence), bytes)| Row::from_stored(*sequence, bytes.clone()))
            .collect())
    }

    /// The history never grows large here, so it is not trimmed.
    fn transact(&mut self, writes: Vec<Write>) -> Result<(), DatabaseError> {
        Ok(self.change(&[Room::ForRowsOnly], |content| {
            for write in writes {
                match write {
                    Write::Put(table, row) => {
                        let key = (table, row.sequence);
                        content.rows.insert(key, row.stored().into());
                    }
                    Write::Clear(table, last) => content
                        .rows
                        .retain(|&(own, number), _| own != table || number > last),
                    Write::Trim(..) => {}
                }
            }
        })?)
    }

    fn set_aside(&mut self) -> Result<(), DatabaseError> {
        Ok(self.change(&FULL, |content| {
            let file = File {
                content: vec![0],
                written: content.writes,
            };
            content.files.insert("store.db.damaged".into(), file);
            content.rows.clear();
            content.identity += 1;
        })?)
    }

    fn identity(&self) -> String {
        self.content.lock().identity.to_string()
    }
}

#[async_trait::async_trait]
impl Transport for Disk {
    async fn manifest(&self, _is_poll: bool) -> Result<Vec<u8>, Failure> {
        self.file(manifest::FILE_NAME, manifest::MAX_SIZE).await
    }

    async fn file(&self, name: &str, _limit: usize) -> Result<Vec<u8>, Failure> {
        let content = self.read(name).ok().flatten();
        content.ok_or_else(|| Failure::unreachable(format!("{name} is missing")))
    }
}
