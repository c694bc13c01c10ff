//! What the store needs of a transactional database: three tables of numbered rows.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    /// One row, the `Root`.
    Root,
    /// A `HistoryEntry` for each commit that changed the edition.
    History,
    /// The replicas' deltas, for each commit since the checkpoint that changed an entry.
    Replicas,
}

#[derive(Clone)]
pub(crate) struct Row {
    /// The number of the commit that wrote it. The root's is 0.
    pub sequence: u64,
    /// A checksum, and then the content. SQLite checks only its own structure.
    bytes: Vec<u8>,
}

pub(crate) enum Write {
    /// Adds a row, or replaces the one with its number.
    Put(Table, Row),
    /// Removes the rows up to this number.
    Clear(Table, u64),
    /// Removes the oldest rows, until the rest have no more than this many bytes.
    Trim(Table, usize),
}

#[derive(Debug)]
pub(crate) enum DatabaseError {
    /// The content cannot be used, now or later.
    Damaged(String),
    /// The disk is full or read-only, for example.
    Unavailable(String),
}

pub(crate) trait Database: Send {
    /// The rows of a table from number `first` on, in order.
    fn rows(&mut self, table: Table, first: u64) -> Result<Vec<Row>, DatabaseError>;

    /// Makes all of the writes or none. After `Ok` they outlast a power cut.
    fn transact(&mut self, writes: Vec<Write>) -> Result<(), DatabaseError>;

    /// Moves the content to where an admin can look at it, and begins anew.
    fn set_aside(&mut self) -> Result<(), DatabaseError>;

    /// A text that differs for a copy of the database, such as one restored from a backup.
    fn identity(&self) -> String;
}

impl Row {
    const CHECKSUM_SIZE: usize = 16;

    pub(crate) fn new(sequence: u64, content: &[u8]) -> Self {
        let checksum = Self::checksum(sequence, content);
        Self::from_stored(sequence, [&checksum[..], content].concat())
    }

    pub(crate) fn from_stored(sequence: u64, bytes: Vec<u8>) -> Self {
        Self { sequence, bytes }
    }

    pub(crate) fn stored(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn content(&self) -> Result<&[u8], DatabaseError> {
        match self.bytes.split_first_chunk() {
            Some((checksum, content)) if *checksum == Self::checksum(self.sequence, content) => {
                Ok(content)
            }
            _ => Err(DatabaseError::Damaged(
                "a row's checksum does not match".into(),
            )),
        }
    }

    fn checksum(sequence: u64, content: &[u8]) -> [u8; Self::CHECKSUM_SIZE] {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&sequence.to_le_bytes()).update(content);
        let mut checksum = [0; Self::CHECKSUM_SIZE];
        hasher.finalize_xof().fill(&mut checksum);
        checksum
    }
}

impl fmt::Display for DatabaseError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Damaged(cause) => write!(out, "it is damaged: {cause}"),
            Self::Unavailable(cause) => out.write_str(cause),
        }
    }
}

impl std::error::Error for DatabaseError {}
