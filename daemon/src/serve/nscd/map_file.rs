//! One map as a file, and the steps of its life.
//!
//! | state | what a client that holds it does |
//! |---|---|
//! | suspended | asks the socket, and keeps the map |
//! | live | reads it |
//! | retired | asks for another map |
//! | void | the same, and refuses this one if it is offered |
//!
//! A client that asks for a map and gets none never asks again. So a map is retired only when there
//! is another to give, and made void only when no client can still be about to accept it. Each step
//! changes a single byte of the header.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use nix::fcntl::{FallocateFlags, fallocate};
use nsswarm_host::huge_pages;
use tempfile::{NamedTempFile, TempPath};

use super::account::{Answer, Database, Key};
use super::layout::{
    self, ALIVE_AT, CYCLE_AT, DATA_SIZE_AT, END_OF_CHAIN, ENTRY_SIZE, GROWTH, Image, KEPT_FROM_AT,
    KEPT_TO_AT, KEY_AT, NEXT_AT, SPARE,
};

pub(super) const FOLDER: &str = "/run/nscd/nsswarm";
const UNFINISHED: &str = "new.";
/// Callers choose which keys are added, and must not make each other's lookups slow.
const LONGEST_CHAIN: usize = 8;

/// Any map, even one that an earlier daemon left.
pub(super) struct Map(pub(super) File);

impl Map {
    pub(super) fn open(database: Database) -> io::Result<Self> {
        let mut access = File::options();
        access.read(true).write(true).custom_flags(libc::O_NOFOLLOW);
        access.open(path_of(database)).map(Self)
    }

    pub(super) fn suspend(&self) -> io::Result<()> {
        self.write(CYCLE_AT, self.read(CYCLE_AT)? | 1)
    }

    /// Only for a map whose answers are all right again, and that was not reclaimed. The word gets
    /// a new value, so that a client throws away a lookup which began before the map was amended.
    pub(super) fn resume(&self) -> io::Result<()> {
        self.write(CYCLE_AT, ((self.read(CYCLE_AT)? | 1) + 1) % 256)
    }

    pub(super) fn retire(&self) -> io::Result<()> {
        self.suspend()?;
        self.write(DATA_SIZE_AT, self.read(DATA_SIZE_AT)? | GROWTH)
    }

    pub(super) fn void(&self) -> io::Result<()> {
        self.write(ALIVE_AT, 0)
    }

    /// Frees most of the memory, which every idle client would otherwise pin. A client in
    /// mid-lookup reads zeros, and then starts again because the map is suspended. The groups that
    /// have members stay: glibc subtracts one from each member's length and reads there, so a zero
    /// would crash it.
    pub(super) fn reclaim(&self) -> io::Result<()> {
        self.suspend()?;
        let from = self.read(KEPT_FROM_AT)? as libc::off_t;
        let to = self.read(KEPT_TO_AT)? as libc::off_t;
        let header = layout::HEADER_SIZE as libc::off_t;
        let end = self.0.metadata()?.len() as libc::off_t;
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&self.0, punch, header, from - header)?;
        Ok(fallocate(&self.0, punch, to, end - to)?)
    }

    fn read(&self, at: usize) -> io::Result<u32> {
        let mut word = [0; 4];
        self.0.read_exact_at(&mut word, at as u64)?;
        Ok(u32::from_ne_bytes(word))
    }

    fn write(&self, at: usize, word: u32) -> io::Result<()> {
        self.0.write_all_at(&word.to_ne_bytes(), at as u64)
    }
}

/// What a client is given: a map that is open for reading only, and its size. The file's mode
/// keeps others from opening it anew through /proc.
pub(super) type Offer = Arc<(File, u64)>;

/// A map that this daemon wrote.
pub(super) struct OwnMap {
    pub(super) map: Map,
    pub(super) offer: Offer,
    bucket_count: u32,
    data_at: usize,
    next_spare: u32,
    added: HashSet<u32>,
    /// What is left of the room for amendments.
    room: Range<u32>,
    /// Of the image that the map was written from, unless it has been amended since.
    pub(super) digest: Option<blake3::Hash>,
}

impl OwnMap {
    /// The file is suspended, and has a temporary name.
    pub(super) fn write(image: &Image) -> io::Result<(Self, TempPath)> {
        let mut private = DirBuilder::new();
        private.recursive(true).mode(0o700).create(FOLDER)?;
        let (mut file, path) = NamedTempFile::with_prefix_in(UNFINISHED, FOLDER)?.into_parts();
        huge_pages::prepare(&file, image.table.len() + image.data.len());
        file.write_all(&image.table)?;
        file.write_all(&image.data)?;
        let size = image.file_size as u64;
        file.set_len(size)?;
        let own = Self {
            map: Map(file),
            offer: Arc::new((File::open(&path)?, size)),
            bucket_count: image.bucket_count,
            data_at: image.table.len(),
            next_spare: SPARE.start,
            added: HashSet::default(),
            room: image.room.clone(),
            digest: None,
        };
        Ok((own, path))
    }

    /// Takes a key out of its chain. Its bytes stay, for a client that is reading them.
    pub(super) fn remove(&mut self, key: Key) -> io::Result<()> {
        self.digest = None;
        let mut wanted = Vec::new();
        let hash = layout::write_hand_back(key, 0, &mut wanted);
        let mut found = vec![0; wanted.len()];
        let mut link = layout::bucket_at(hash, self.bucket_count);
        loop {
            let next = self.map.read(link)?;
            if next == END_OF_CHAIN {
                return Ok(());
            }
            let entry = self.data_at + next as usize;
            self.map.0.read_at(&mut found, entry as u64)?;
            // An entry begins with the kind and the size of its key, and is followed by the key.
            if found[..KEY_AT] == wanted[..KEY_AT] && found[ENTRY_SIZE..] == wanted[ENTRY_SIZE..] {
                self.map.write(link, self.map.read(entry + NEXT_AT)?)?;
            } else {
                link = entry + NEXT_AT;
            }
        }
    }

    /// Adds one record that answers all of `keys`, which the map must lack. False if there is no
    /// room left, and then nothing is added.
    pub(super) fn add(&mut self, keys: &[Key], answer: &Answer) -> io::Result<bool> {
        let (mut bytes, mut entries) = (Vec::new(), Vec::new());
        layout::write_shared_record(keys, answer, self.room.start, &mut bytes, &mut entries);
        if bytes.len() > self.room.len() {
            return Ok(false);
        }
        self.digest = None;
        self.write_data(self.room.start, &bytes)?;
        self.room.start += bytes.len() as u32;
        // One at a time, since two keys may have the same bucket.
        for entry in entries {
            let bucket = layout::bucket_at(entry.hash, self.bucket_count);
            let link = self.data_at + entry.at as usize + NEXT_AT;
            self.map.write(link, self.map.read(bucket)?)?;
            self.map.write(bucket, entry.at)?;
        }
        Ok(true)
    }

    /// Makes clients take this id to libc's normal path without asking the socket, as long as there
    /// is room.
    ///
    /// Names are never added, since every user can read the map and a mistyped password is often
    /// looked up as a name.
    pub(super) fn hand_back(&mut self, key: Key) -> io::Result<()> {
        let (Key::Uid(id) | Key::Gid(id)) = key else {
            return Ok(());
        };
        let (at, mut entry) = (self.next_spare, Vec::new());
        let hash = layout::write_hand_back(key, at, &mut entry);
        let end = at + entry.len() as u32;
        if end > SPARE.end || self.added.contains(&id) {
            return Ok(());
        }
        // At the chain's end, it can neither hide nor slow an answer.
        let mut link = layout::bucket_at(hash, self.bucket_count);
        for _ in 0..LONGEST_CHAIN {
            let next = self.map.read(link)?;
            if next == END_OF_CHAIN {
                self.write_data(at, &entry)?;
                self.added.insert(id);
                self.next_spare = end;
                return self.map.write(link, at);
            }
            link = self.data_at + next as usize + NEXT_AT;
        }
        Ok(())
    }

    fn write_data(&self, at: u32, bytes: &[u8]) -> io::Result<()> {
        let offset = self.data_at as u64 + u64::from(at);
        self.map.0.write_all_at(bytes, offset)
    }
}

/// The name of the current map, which serves only the next daemon.
pub(super) fn path_of(database: Database) -> PathBuf {
    Path::new(FOLDER).join(database.name())
}

/// Removes what a daemon was writing when it died.
pub(super) fn remove_unfinished() {
    for entry in fs::read_dir(FOLDER).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(UNFINISHED) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
