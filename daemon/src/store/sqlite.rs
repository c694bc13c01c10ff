//! The store's database, in SQLite.
//!
//! It uses a rollback journal. With a write-ahead log, one damaged byte would drop every later
//! commit in silence, and the store would seem whole with a block missing.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nsswarm_host::files::FileVersion;
use nsswarm_host::{atomic, files};
use rusqlite::{Connection, ErrorCode, OpenFlags, params};

use super::database::{Database, DatabaseError, Row, Table, Write};

/// How long the daemon and a command that reads the history wait for each other.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// The cache has 256 KiB.
const SETTINGS: &str =
    "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA cache_size = -256";

const TABLES: [Table; 3] = [Table::Root, Table::History, Table::Replicas];

/// It stays connected while nobody else touches the file. So it notices when that has been removed,
/// replaced or written to.
pub(crate) struct Sqlite {
    path: PathBuf,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    /// The file as the last use left it.
    version: Option<FileVersion>,
    /// Whether the connection is set up for writing, and the tables exist.
    has_written: bool,
}

impl Sqlite {
    pub(super) fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            session: None,
        }
    }

    /// The session of the last use, if that succeeded and the file is as it was left.
    fn take_session(&mut self) -> Option<Session> {
        let is_current =
            |it: &Session| it.version.is_some() && it.version == FileVersion::of(&self.path);
        self.session.take().filter(is_current)
    }

    /// `None` if there is no file.
    fn connect(&self) -> Result<Option<Session>, DatabaseError> {
        let version = FileVersion::of(&self.path);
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
        Ok(Some(Session {
            connection,
            version,
            has_written: false,
        }))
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
        let session = self
            .take_session()
            .map_or_else(|| self.connect(), |it| Ok(Some(it)));
        let Some(session) = session? else {
            return Ok(Vec::new());
        };
        let table = name(table);
        if !session.has_written && !session.connection.table_exists(None, table)? {
            return Ok(Vec::new());
        }
        let query = format!("SELECT sequence, bytes FROM {table} WHERE sequence >= ? ORDER BY 1");
        let row =
            |row: &rusqlite::Row| Ok(Row::from_stored(row.get::<_, i64>(0)? as u64, row.get(1)?));
        let mut statement = session.connection.prepare_cached(&query)?;
        let rows = statement
            .query_map([first as i64], row)?
            .collect::<Result<_, _>>()?;
        drop(statement);
        self.session = Some(session);
        Ok(rows)
    }

    fn transact(&mut self, writes: Vec<Write>) -> Result<(), DatabaseError> {
        let mut session = match self.take_session().filter(|it| it.has_written) {
            Some(session) => session,
            None => {
                self.create()?;
                let gone = || DatabaseError::Unavailable("it was removed just now".into());
                let session = self.connect()?.ok_or_else(gone)?;
                session.connection.execute_batch(SETTINGS)?;
                session
            }
        };
        let transaction = session.connection.transaction()?;
        for table in TABLES.map(name).iter().filter(|_| !session.has_written) {
            let columns = "sequence INTEGER PRIMARY KEY, bytes BLOB NOT NULL";
            transaction.execute(
                &format!("CREATE TABLE IF NOT EXISTS {table} ({columns})"),
                [],
            )?;
        }
        for write in writes {
            match write {
                Write::Put(table, row) => transaction
                    .prepare_cached(&format!(
                        "INSERT OR REPLACE INTO {} VALUES (?, ?)",
                        name(table)
                    ))?
                    .execute(params![row.sequence as i64, row.stored()]),
                Write::Clear(table, last) => transaction.execute(
                    &format!("DELETE FROM {} WHERE sequence <= ?", name(table)),
                    [i64::try_from(last).unwrap_or(i64::MAX)],
                ),
                Write::Trim(table, size) => transaction.execute(&trim(name(table)), [size as i64]),
            }?;
        }
        transaction.commit()?;
        session.has_written = true;
        session.version = FileVersion::of(&self.path);
        self.session = Some(session);
        Ok(())
    }

    fn set_aside(&mut self) -> Result<(), DatabaseError> {
        self.session = None;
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
        if !self.path.exists() {
            let _ = self.create();
        }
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
