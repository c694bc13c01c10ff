//! The store's database, in SQLite.
//!
//! It uses a rollback journal. With a write-ahead log, one damaged byte would drop every later
//! commit in silence, and the store would seem whole with a block missing.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nsswarm_host::{atomic, files};
use rusqlite::{Connection, ErrorCode, OpenFlags, params};

use super::database::{Database, DatabaseError, Row, Table, Write};

/// How long the daemon and a command that reads the history wait for each other.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

const TABLES: [Table; 3] = [Table::Root, Table::History, Table::Replicas];

/// It connects for each use. That takes a fraction of a millisecond, and an idle daemon holds no
/// memory for it, and notices when the file has been removed or replaced.
pub(crate) struct Sqlite {
    path: PathBuf,
}

impl Sqlite {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: path.into() }
    }

    /// `None` if there is no file.
    fn connect(&self) -> Result<Option<Connection>, DatabaseError> {
        match files::open_trusted(&self.path) {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(None),
            Err(error) => match error.downcast::<io::Error>() {
                Ok(error) => return Err(error.into()),
                Err(error) => return Err(DatabaseError::Damaged(error.to_string())),
            },
        }
        let connection =
            Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        Ok(Some(connection))
    }

    /// Makes an empty file that only the folder's owner can read. SQLite's journal takes after it.
    fn create(&self) -> io::Result<()> {
        if self.path.exists() {
            // This gives the true cause, such as a read-only mount, where SQLite would not.
            return OpenOptions::new().write(true).open(&self.path).map(drop);
        }
        atomic::make_folder(self.path.parent().unwrap_or(&self.path))?;
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(atomic::PRIVATE);
        atomic::give_to_folders_owner(&options.open(&self.path)?, &self.path)?;
        atomic::sync_folder_of(&self.path)
    }
}

fn name(table: Table) -> &'static str {
    match table {
        Table::Root => "root",
        Table::History => "history",
        Table::Replicas => "replicas",
    }
}

impl Database for Sqlite {
    fn rows(&mut self, table: Table, first: u64) -> Result<Vec<Row>, DatabaseError> {
        let Some(connection) = self.connect()? else {
            return Ok(Vec::new());
        };
        let table = name(table);
        if !connection.table_exists(None, table)? {
            return Ok(Vec::new());
        }
        let query = format!("SELECT sequence, bytes FROM {table} WHERE sequence >= ? ORDER BY 1");
        let mut statement = connection.prepare(&query)?;
        let rows = statement.query_map([first as i64], |row| {
            Ok(Row::from_stored(row.get::<_, i64>(0)? as u64, row.get(1)?))
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn transact(&mut self, writes: Vec<Write>) -> Result<(), DatabaseError> {
        self.create()?;
        let gone = || DatabaseError::Unavailable("it was removed just now".into());
        let mut connection = self.connect()?.ok_or_else(gone)?;
        connection.execute_batch("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL")?;
        let transaction = connection.transaction()?;
        for table in TABLES.map(name) {
            let columns = "sequence INTEGER PRIMARY KEY, bytes BLOB NOT NULL";
            transaction.execute(
                &format!("CREATE TABLE IF NOT EXISTS {table} ({columns})"),
                [],
            )?;
        }
        for write in writes {
            match write {
                Write::Put(table, row) => transaction.execute(
                    &format!("INSERT OR REPLACE INTO {} VALUES (?, ?)", name(table)),
                    params![row.sequence as i64, row.stored()],
                ),
                Write::Clear(table, last) => transaction.execute(
                    &format!("DELETE FROM {} WHERE sequence <= ?", name(table)),
                    [i64::try_from(last).unwrap_or(i64::MAX)],
                ),
                Write::Trim(table, size) => transaction.execute(&trim(name(table)), [size as i64]),
            }?;
        }
        Ok(transaction.commit()?)
    }

    fn set_aside(&mut self) -> Result<(), DatabaseError> {
        let mut journal = self.path.clone().into_os_string();
        journal.push("-journal");
        files::remove(journal.as_ref())?;
        Ok(fs::rename(
            &self.path,
            self.path.with_added_extension("damaged"),
        )?)
    }

    fn identity(&self) -> String {
        // The file comes first, so that its first commit can name it.
        let _ = self.create();
        let host = nix::unistd::gethostname().unwrap_or_default();
        let file = fs::metadata(&self.path).map(|about| (about.ino(), about.created().ok()));
        let digest = blake3::hash(format!("{host:?} {:?}", file.ok()).as_bytes());
        format!("{:.16}", digest.to_hex())
    }
}

/// The statement for `Write::Trim`.
fn trim(table: &str) -> String {
    format!(
        "DELETE FROM {table} WHERE sequence IN (
            SELECT sequence FROM (
                SELECT sequence, sum(length(bytes)) OVER (ORDER BY sequence DESC) AS total
                FROM {table}
            ) WHERE total > ?
        )"
    )
}

impl From<rusqlite::Error> for DatabaseError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => io::Error::from_raw_os_error(libc::ENOSPC).into(),
            Some(
                ErrorCode::CannotOpen
                | ErrorCode::DatabaseBusy
                | ErrorCode::FileLockingProtocolFailed
                | ErrorCode::OutOfMemory
                | ErrorCode::PermissionDenied
                | ErrorCode::ReadOnly
                | ErrorCode::SystemIoFailure,
            ) => Self::Unavailable(error.to_string()),
            _ => Self::Damaged(error.to_string()),
        }
    }
}

impl From<io::Error> for DatabaseError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::PermissionDenied {
            let cure = "run `chown -R nsswarm:` on that folder, and restart the daemon";
            return Self::Unavailable(format!("{error}; {cure}"));
        }
        Self::Unavailable(error.to_string())
    }
}
