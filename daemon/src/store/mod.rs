//! The store: all that a node keeps across a reboot, changed by one transaction at a time.
//!
//! A commit writes the `Root`, and adds the change as rows. Now and then a *checkpoint* writes the
//! latest edition and the replicas whole, as files that are named by their hashes. Commits go on
//! meanwhile, and the first one after it names its files in the root. A file is synced before the
//! root that names it, and removed only after a root that does not.

mod contents;
pub(crate) mod database;
mod files;
mod open;
mod root;
mod sqlite;
mod thread;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::history::HistoryEntry;
use nsswarm_core::{Edition, paths};

pub(crate) use self::contents::{Contents, SignedState, State};
use self::database::{Database, DatabaseError, Row, Table, Write};
use self::files::Files;
pub(crate) use self::open::Opened;
use self::root::{Checkpoint, Root};
use self::sqlite::Sqlite;
pub(crate) use self::thread::StoreThread;
use crate::chore::Chore;
use crate::folder::{DiskFolder, Folder};

/// A checkpoint is due after 256 commits for each 10 MiB of snapshot, or after 4 MiB of rows. That
/// bounds what a start must replay, and a change bears the same share of it at any size of site.
const COMMITS_TO_A_CHECKPOINT: usize = if cfg!(test) { 8 } else { 256 };
const USUAL_SNAPSHOT: usize = 10 << 20;
const BYTES_TO_A_CHECKPOINT: usize = 4 << 20;
/// A checkpoint cuts the history down to this size.
const HISTORY_SIZE: usize = 16 << 20;

/// The rows that one commit adds.
pub(crate) struct LogEntry {
    pub sequence: u64,
    /// `HistoryEntry::to_stored`, if the edition changed.
    pub history: Option<Vec<u8>>,
    /// A `ReplicaDelta` for each source in bincode, if an entry changed.
    pub replicas: Option<Vec<u8>>,
}

pub(crate) struct Commit {
    pub contents: Contents,
    /// The rows of this commit, after those of earlier ones that failed.
    pub log: Vec<Arc<LogEntry>>,
    /// Whether the log does not lead to the contents, so that they must be written whole.
    pub needs_checkpoint: bool,
}

pub(crate) struct Store {
    database: Box<dyn Database>,
    files: Files,
    /// The last commit that is known to be stored whole. `None` if there is none to add to.
    committed: Option<u64>,
    /// The root of the last commit, with its row. It spares the next one the parsing.
    written: Option<(Row, Root)>,
    /// The database could not be reached at the start, so what it has must not be written over.
    is_unread: bool,
    /// The id of the password hashes in their file.
    hashes: Option<String>,
    /// The commits and bytes since the checkpoint, when the next one was last tried.
    last_try: (usize, usize),
    next_checkpoint: Option<NextCheckpoint>,
}

/// A checkpoint whose files are being written.
struct NextCheckpoint {
    chore: Chore<anyhow::Result<Checkpoint>>,
    /// The one in force, with its counts, when this one began.
    earlier: Checkpoint,
}

impl LogEntry {
    pub(crate) fn size(&self) -> usize {
        [&self.history, &self.replicas]
            .into_iter()
            .flatten()
            .map(Vec::len)
            .sum()
    }
}

impl Store {
    pub(crate) fn new(database: Box<dyn Database>, folder: Box<dyn Folder>) -> Self {
        Self {
            database,
            files: Files(folder.into()),
            committed: None,
            written: None,
            is_unread: false,
            hashes: None,
            last_try: (0, 0),
            next_checkpoint: None,
        }
    }

    /// The store in this node's durable folder.
    pub(crate) fn on_disk() -> Self {
        let folder = DiskFolder::private(paths::durable_folder());
        Self::new(Box::new(Sqlite::new(&paths::store())), Box::new(folder))
    }

    /// After `Ok`, the commit outlasts a power cut. After an error it may or may not, and it can be
    /// tried again. True if it is time to call `checkpoint`.
    pub(crate) fn commit(&mut self, commit: &Commit) -> anyhow::Result<bool> {
        let mut written = self.write(commit);
        if let Err(error) = &written
            && let Some(DatabaseError::Damaged(_)) = error.downcast_ref()
        {
            tracing::warn!("{error:#}; it is set aside and written anew, without its history");
            self.database
                .set_aside()
                .with_context(|| self.cannot("write"))?;
            self.committed = None;
            written = self.write(commit);
        }
        let checkpoint = written?;
        let (commits, bytes) = self.last_try;
        let latest = commit.contents.latest.as_ref();
        let scale = latest
            .map_or(0, |it| it.snapshot.size() / USUAL_SNAPSHOT)
            .max(1);
        let is_due = checkpoint.commits >= commits + scale * COMMITS_TO_A_CHECKPOINT
            || checkpoint.bytes >= bytes + BYTES_TO_A_CHECKPOINT;
        if is_due {
            self.last_try = (checkpoint.commits, checkpoint.bytes);
        }
        Ok(is_due)
    }

    /// Begins to write the contents of the last commit whole. If that fails, nothing is lost.
    pub(crate) fn checkpoint(&mut self, contents: Contents) -> anyhow::Result<()> {
        let root = Root::read(&mut *self.database).with_context(|| self.cannot("write"))?;
        if let Some(root) = root.filter(|root| root.sequence == contents.sequence)
            && self.next_checkpoint.is_none()
        {
            let files = self.files.clone();
            let chore = Chore::start("checkpoint", move || files.keep_checkpoint(&contents));
            let earlier = root.checkpoint;
            self.next_checkpoint = chore.map(|chore| NextCheckpoint { chore, earlier });
        }
        Ok(())
    }

    /// The checkpoint that is to follow `current`, if its files are ready.
    fn finished_checkpoint(&mut self, current: &Checkpoint) -> Option<Checkpoint> {
        let result = self.next_checkpoint.as_ref()?.chore.result()?;
        let earlier = self.next_checkpoint.take()?.earlier;
        let written = result.inspect_err(|error| {
            crate::metrics::storage_error();
            tracing::warn!("{error:#}; nothing is lost, but the store grows until there is room");
        });
        let next = Checkpoint {
            replica_rows: current.replica_rows.checked_sub(earlier.replica_rows)?,
            commits: current.commits.checked_sub(earlier.commits)?,
            bytes: current.bytes.checked_sub(earlier.bytes)?,
            ..written.ok()?
        };
        (current.sequence == earlier.sequence).then_some(next)
    }

    /// The files of a checkpoint that is under way are not in the root yet.
    fn remove_unused_files(&self, root: &Root) {
        if self.next_checkpoint.is_none() {
            self.files.remove_unused(root);
        }
    }

    /// Removes files that the store has taken the place of.
    pub(crate) fn remove_files(&mut self, names: &[&str]) -> anyhow::Result<()> {
        let folder = &self.files.0;
        let present = folder.names();
        for name in names {
            if present.iter().any(|file| file == name) {
                folder
                    .remove(name)
                    .and_then(|()| folder.sync())
                    .with_context(|| self.cannot("write"))?;
            }
        }
        Ok(())
    }

    /// The editions that are recorded, oldest first. One whose row is damaged is left out.
    pub(crate) fn history(&mut self) -> anyhow::Result<Vec<HistoryEntry>> {
        let rows = self.database.rows(Table::History, 0);
        let mut entries = Vec::new();
        for row in rows.with_context(|| self.cannot("read"))? {
            match row.content() {
                Ok(content) => entries.push(HistoryEntry::from_stored(content)?),
                Err(error) => tracing::warn!("an edition of the history is left out: {error}"),
            }
        }
        Ok(entries)
    }

    fn cannot(&self, verb: &str) -> String {
        let folder = self.files.0.path().display();
        format!("cannot {verb} the store in {folder}")
    }

    /// Writes the password hashes, which are no part of a commit: lookups read their file.
    pub(crate) fn keep_hashes(&mut self, latest: Option<&Edition>) -> anyhow::Result<()> {
        if let Some(latest) = latest {
            // After a failure the file may have either content.
            let stored = self.hashes.take();
            self.hashes = self.files.keep_hashes(latest, stored.as_deref())?;
        }
        Ok(())
    }

    /// Writes the files that the commit needs, and then its rows. Gives the checkpoint in force.
    fn write(&mut self, commit: &Commit) -> anyhow::Result<Checkpoint> {
        let stored = self
            .stored_root(commit)
            .with_context(|| self.cannot("write"))?;
        let present = self.files.names();
        let (mut root, mut writes) = match self.prepare(commit, stored.as_ref(), &present) {
            Ok(prepared) => prepared,
            Err(error) => {
                // On a full disk, half a checkpoint must not take the room of later commits.
                if let Some(stored) = &stored {
                    self.remove_unused_files(stored);
                }
                return Err(error);
            }
        };
        let had_other_files = present
            .iter()
            .any(|name| root.files().all(|own| own != name));
        let row = root.row();
        writes.push(Write::Put(Table::Root, row.clone()));
        if let Err(error) = self.database.transact(writes) {
            if let Ok(Some(stored)) = Root::read(&mut *self.database) {
                self.remove_unused_files(&stored);
            }
            return Err(error).with_context(|| self.cannot("write"));
        }
        self.committed = Some(root.sequence);
        self.is_unread = false;
        if stored.is_none_or(|it| it.checkpoint.sequence != root.checkpoint.sequence) {
            self.last_try = (0, 0);
        }
        if had_other_files {
            self.remove_unused_files(&root);
        }
        let checkpoint = root.checkpoint.clone();
        self.written = Some((row, root));
        Ok(checkpoint)
    }

    /// The root is read for each commit, since a failed one may have landed, and since an admin may
    /// have removed or replaced the database.
    fn stored_root(&mut self, commit: &Commit) -> Result<Option<Root>, DatabaseError> {
        let root = Root::read_again(&mut *self.database, self.written.take())?;
        match &root {
            Some(_) if self.is_unread => Err(DatabaseError::Unavailable(
                "it could not be read when the daemon started, so restart the daemon".into(),
            )),
            Some(root) if root.sequence > commit.contents.sequence => Err(DatabaseError::Damaged(
                "it has commits that this daemon did not make".into(),
            )),
            _ => Ok(root),
        }
    }

    /// The next root and the other writes of its transaction, once its files are on the disk.
    fn prepare(
        &mut self,
        commit: &Commit,
        stored: Option<&Root>,
        present: &BTreeSet<String>,
    ) -> anyhow::Result<(Root, Vec<Write>)> {
        let contents = &commit.contents;
        let mut root = stored.cloned().unwrap_or_default();
        let can_add = !commit.needs_checkpoint
            && stored.is_some()
            && self
                .committed
                .is_some_and(|committed| root.sequence >= committed)
            && root.files().all(|name| present.contains(name));

        let mut writes = Vec::new();
        if stored.is_none() {
            // Rows that have outlived their root would be taken for later commits.
            writes.push(Write::Clear(Table::History, u64::MAX));
        }
        for entry in commit
            .log
            .iter()
            .filter(|entry| entry.sequence > root.sequence)
        {
            if let Some(history) = &entry.history {
                writes.push(Write::Put(
                    Table::History,
                    Row::new(entry.sequence, history),
                ));
            }
            if let Some(replicas) = entry.replicas.as_ref().filter(|_| can_add) {
                writes.push(Write::Put(
                    Table::Replicas,
                    Row::new(entry.sequence, replicas),
                ));
                root.checkpoint.replica_rows += 1;
            }
            root.checkpoint.commits += 1;
            root.checkpoint.bytes += entry.size();
        }
        // The history must keep the rows that follow the checkpoint.
        let finished = self.finished_checkpoint(&root.checkpoint).filter(|next| {
            let present = self.files.names();
            next.bytes <= HISTORY_SIZE / 2 && next.files().all(|name| present.contains(name))
        });
        let next = match can_add {
            true => finished.map(|next| (next.sequence, next)),
            false => Some((u64::MAX, self.files.keep_checkpoint(contents)?)),
        };
        if let Some((last_needless, checkpoint)) = next {
            root.checkpoint = checkpoint;
            writes.push(Write::Clear(Table::Replicas, last_needless));
            writes.push(Write::Trim(Table::History, HISTORY_SIZE));
        }
        root.identity = self.database.identity();
        root.sequence = contents.sequence;
        root.uptime = contents.uptime;
        root.state = contents.state.clone();
        root.latest = contents.latest.as_ref().map(Edition::id);
        root.pinned = self.files.keep_edition(contents.pinned.as_ref())?;
        let holds = contents.held.iter().map(|held| self.files.keep_held(held));
        root.holds = holds.collect::<Result<_, _>>()?;
        root.hashes = contents.hashes().map(|id| id.to_string());
        Ok((root, writes))
    }
}

#[cfg(test)]
mod tests;
