//! Reads a store back. What is damaged is left out, and never replaced by something older.

use std::sync::Arc;

use anyhow::{Context, ensure};
use nsswarm_core::history::HistoryEntry;
use nsswarm_core::{Delta, Edition, EditionId, Payload, Replica, ReplicaDelta};

use super::database::{DatabaseError, Table};
use super::root::Root;
use super::{Contents, Store};

/// What a start finds in the store.
#[derive(Default)]
pub(crate) struct Opened {
    /// Without the replicas, which take longer to read. The editions lack the password hashes.
    pub contents: Contents,
    /// The id of the latest edition, even if that cannot be read.
    pub latest_id: Option<EditionId>,
    pub hashes: Option<Arc<Payload>>,
    /// Whether the database is not the file that made the last commit, as after a restore.
    pub is_copy: bool,
}

impl Store {
    pub(crate) fn open(&mut self) -> Opened {
        let mut opened = Opened {
            hashes: self.files.read_hashes().map(Arc::new),
            ..Opened::default()
        };
        self.hashes = opened.hashes.as_ref().map(|hashes| hashes.id.to_string());
        let root = match Root::read(&mut *self.database) {
            Ok(Some(root)) => root,
            Ok(None) if !self.files.show_earlier_life() => return opened,
            Ok(None) => return self.lost("its database is missing or empty", opened),
            Err(error) => {
                self.is_unread = matches!(error, DatabaseError::Unavailable(_));
                return self.lost(&error.to_string(), opened);
            }
        };
        match self.read_latest(&root) {
            Ok(latest) => {
                opened.contents.latest = latest;
                self.committed = Some(root.sequence);
            }
            Err(error) => tracing::warn!("{error:#}; the accounts will be built or fetched again"),
        }
        match self.files.read_edition(&root.pinned) {
            Ok(pinned) => opened.contents.pinned = pinned,
            Err(error) => tracing::warn!("{error:#}"),
        }
        for name in &root.holds {
            let held = name.as_ref().and_then(|name| {
                let read = self.files.read_held(name);
                read.inspect_err(|error| tracing::warn!("{error:#}")).ok()
            });
            opened
                .contents
                .held
                .push(Arc::new(held.unwrap_or_default()));
        }
        opened.is_copy = root.identity != self.database.identity();
        opened.latest_id = root.latest;
        opened.contents.sequence = root.sequence;
        opened.contents.uptime = root.uptime;
        opened.contents.state = root.state;
        // With other hashes the replicas would give another edition, and perhaps lift a lock.
        if root.hashes != self.hashes {
            opened.contents.state.outdate_replicas();
        }
        opened
    }

    fn lost(&self, cause: &str, mut opened: Opened) -> Opened {
        let loss = format!("{}: {cause}", self.cannot("read"));
        tracing::warn!("{loss}");
        opened.contents.state.loss = Some(loss);
        opened
    }

    /// The edition of the checkpoint, with the deltas of the history since.
    fn read_latest(&mut self, root: &Root) -> anyhow::Result<Option<Edition>> {
        let Some(edition) = self.files.read_edition(&root.checkpoint.edition)? else {
            return Ok(None);
        };
        let mut replay = || {
            let mut deltas = Vec::new();
            for row in self
                .database
                .rows(Table::History, root.checkpoint.sequence + 1)?
            {
                deltas.push(HistoryEntry::from_stored(row.content()?)?.delta()?);
            }
            let mut latest = edition.clone();
            if !deltas.is_empty() {
                latest = Delta::apply(&edition, &deltas)?;
            }
            ensure!(Some(latest.id()) == root.latest, "a row is missing");
            Ok(latest)
        };
        replay().map(Some).with_context(|| self.cannot("read"))
    }

    /// The replicas, by source, without password hashes. None if any is damaged, since a full sync
    /// brings them back.
    pub(crate) fn read_replicas(&mut self) -> Vec<Option<Replica>> {
        self.try_read_replicas().unwrap_or_else(|error| {
            tracing::warn!("{error:#}; the entries will be fetched again");
            self.committed = None;
            Vec::new()
        })
    }

    fn try_read_replicas(&mut self) -> anyhow::Result<Vec<Option<Replica>>> {
        let Ok(Some(root)) = Root::read(&mut *self.database) else {
            return Ok(Vec::new());
        };
        let deltas = self
            .read_replica_deltas(&root)
            .with_context(|| self.cannot("read"))?;
        let mut replicas = Vec::new();
        for (source, name) in root.checkpoint.replicas.iter().enumerate() {
            let mut stored = None;
            if let Some(name) = name {
                let own = deltas.iter().filter_map(|deltas| deltas.get(source));
                let replica = Replica::from_stored(&self.files.read_bytes(name)?, own);
                stored = Some(replica.context("a stored entry is of a later release")?);
            }
            replicas.push(stored);
        }
        Ok(replicas)
    }

    /// For each commit since the checkpoint, the delta of each source.
    fn read_replica_deltas(&mut self, root: &Root) -> anyhow::Result<Vec<Vec<ReplicaDelta>>> {
        let mut deltas = Vec::new();
        for row in self.database.rows(Table::Replicas, 0)? {
            deltas.push(bincode::decode_from_slice(row.content()?, bincode::config::standard())?.0);
        }
        ensure!(
            deltas.len() == root.checkpoint.replica_rows,
            "a row is missing"
        );
        Ok(deltas)
    }
}
