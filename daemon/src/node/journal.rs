//! Turns each change of the contents into a commit, and keeps its rows until the store has them.

use std::sync::Arc;

use nsswarm_core::history::{Heading, HistoryEntry};
use nsswarm_core::text::printable;
use nsswarm_core::{Changes, Delta, Edition, EditionId, Moment, ReplicaDelta, Trail};

use super::Machine;
use crate::store::{Commit, Contents, LogEntry, State};
use crate::{legacy, metrics};

/// While commits fail, no more than this of their rows is kept. The history then gets a gap.
const MOST_UNSAVED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Journal {
    /// The latest edition and the state, as they were last recorded.
    previous: Option<Edition>,
    previous_state: Option<State>,
    /// Editions that need no new entry in the history, though they are not `previous`.
    in_history: Vec<EditionId>,
    unsaved: Option<Unsaved>,
    /// Why the last commit failed.
    failure: Option<String>,
    has_committed: bool,
    is_checkpoint_due: bool,
    /// The id of the password hashes that were last written to their file.
    hashes: Option<blake3::Hash>,
    trail: Trail,
}

/// What the store has not confirmed yet.
#[derive(Default)]
struct Unsaved {
    log: Vec<Arc<LogEntry>>,
    needs_checkpoint: bool,
}

impl Journal {
    /// `stored` is the latest edition in the store, and `hashes` the id of its password hashes.
    pub(super) fn new(
        stored: Option<Edition>,
        in_history: Vec<EditionId>,
        hashes: Option<blake3::Hash>,
    ) -> Self {
        Self {
            previous: stored,
            in_history,
            hashes,
            ..Self::default()
        }
    }

    /// Makes the next commit write the contents whole, after these entries of the history.
    pub(super) fn import(&mut self, history: &[HistoryEntry], contents: &mut Contents) {
        let unsaved = self.unsaved.get_or_insert_default();
        unsaved.needs_checkpoint = true;
        for entry in history {
            contents.sequence += 1;
            unsaved.log.push(Arc::new(LogEntry {
                sequence: contents.sequence,
                history: Some(entry.to_stored()),
                replicas: None,
            }));
        }
    }

    /// The latest edition, as it was last recorded.
    pub(super) fn previous(&self) -> Option<&Edition> {
        self.previous.as_ref()
    }

    /// Has the next entry follow this edition, if the imported history ends in it.
    pub(super) fn go_on_from(&mut self, edition: &Edition) -> bool {
        let is_last = self.unsaved.is_some() && self.in_history.first() == Some(&edition.id());
        if is_last {
            self.previous = Some(edition.clone());
        }
        is_last
    }

    /// Numbers the contents as a new commit, if they have changed. `step` led to the latest
    /// edition, and `replicas` is `None` if those changed too much for a row. Gives the heading of
    /// a new edition.
    pub(super) fn record(
        &mut self,
        contents: &mut Contents,
        step: (Delta, Changes),
        replicas: Option<Vec<ReplicaDelta>>,
        now: Moment,
    ) -> Option<Heading> {
        let earlier = std::mem::replace(&mut self.previous, contents.latest.clone());
        let mut needs_checkpoint = replicas.is_none();
        let mut history = None;
        if let Some(latest) = &contents.latest {
            let id = latest.id();
            let is_new = earlier.as_ref().map(Edition::id) != Some(id.clone());
            let is_in_history = self.in_history.contains(&id);
            needs_checkpoint |= is_new && (earlier.is_none() || is_in_history);
            if !is_in_history {
                let (delta, changes) = step;
                let earlier = earlier.as_ref().filter(|_| is_new);
                history = Some(HistoryEntry::new(earlier, &delta, changes, latest, now));
                self.trail.push(Arc::new(delta));
            }
            self.in_history = vec![id];
        }
        let replicas = replicas.filter(|deltas| !deltas.iter().all(ReplicaDelta::is_empty));
        let has_rows = history.is_some() || replicas.is_some();
        let is_same_state = self.previous_state.as_ref() == Some(&contents.state);
        if is_same_state && !has_rows && !needs_checkpoint && !self.has_stale_hashes(contents) {
            return None;
        }

        self.previous_state = Some(contents.state.clone());
        contents.sequence += 1;
        contents.uptime = now.uptime;
        let unsaved = self.unsaved.get_or_insert_default();
        unsaved.needs_checkpoint |= needs_checkpoint;
        if has_rows {
            let encode = |deltas| bincode::encode_to_vec(deltas, bincode::config::standard());
            unsaved.push(LogEntry {
                sequence: contents.sequence,
                history: history.as_ref().map(HistoryEntry::to_stored),
                replicas: replicas
                    .map(|deltas| encode(deltas).expect("writing to memory cannot fail")),
            });
        }
        history.map(|entry| entry.heading)
    }

    /// Commits what the store lacks, if anything. `failure` then tells how that went.
    pub(super) fn commit(&mut self, machine: &mut impl Machine, contents: &Contents) {
        let Some(unsaved) = &self.unsaved else {
            return;
        };
        let _span = tracing::debug_span!("commit", sequence = contents.sequence).entered();
        let commit = Commit {
            contents: contents.clone(),
            log: unsaved.log.clone(),
            needs_checkpoint: unsaved.needs_checkpoint,
        };
        let may_have_old_files = !self.has_committed;
        let done = machine.with_store(move |store| {
            let hashes_kept = store.keep_hashes(commit.contents.latest.as_ref());
            let mut committed = store.commit(&commit);
            if committed.is_ok() && may_have_old_files {
                committed = store.remove_files(&legacy::FILES).and(committed);
            }
            Ok((hashes_kept.is_ok(), hashes_kept.and(committed)))
        });
        if matches!(done, Ok((true, _))) {
            self.hashes = contents.hashes();
        }
        match done.and_then(|(_, committed)| committed) {
            Ok(is_checkpoint_due) => {
                self.is_checkpoint_due |= is_checkpoint_due;
                self.has_committed = true;
                self.unsaved = None;
                self.failure = None;
            }
            Err(error) => {
                metrics::storage_error();
                let failure = printable(format!(
                    "{error:#}; lookups go on, but a reboot would lose the latest changes; make \
                     the folder writable, with room"
                ));
                if self.failure.as_ref() != Some(&failure) {
                    tracing::warn!("{failure}");
                }
                self.failure = Some(failure);
            }
        }
    }

    pub(super) fn checkpoint_if_due(&mut self, machine: &mut impl Machine, contents: &Contents) {
        if self.unsaved.is_some() || !std::mem::take(&mut self.is_checkpoint_due) {
            return;
        }
        let _span = tracing::debug_span!("commit", checkpoint = contents.sequence).entered();
        let contents = contents.clone();
        if let Err(error) = machine.with_store(move |store| store.checkpoint(contents)) {
            tracing::debug!("no checkpoint is begun: {error:#}");
        }
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.failure.as_ref()
    }

    /// Whether the file of password hashes lags behind, so that lookups must not read it.
    pub(super) fn has_stale_hashes(&self, contents: &Contents) -> bool {
        self.hashes != contents.hashes()
    }

    /// The whole history, with the entries that the store does not have yet.
    pub(super) fn history(&self, machine: &mut impl Machine) -> anyhow::Result<Vec<HistoryEntry>> {
        let mut entries = machine.with_store(|store| store.history())?;
        for entry in self.unsaved.iter().flat_map(|unsaved| &unsaved.log) {
            if let Some(stored) = &entry.history {
                entries.push(HistoryEntry::from_stored(stored)?);
            }
        }
        Ok(entries)
    }

    pub(super) fn trail(&self) -> Trail {
        self.trail.clone()
    }
}

impl Unsaved {
    fn push(&mut self, entry: LogEntry) {
        let size: usize = self.log.iter().map(|entry| entry.size()).sum();
        if size > MOST_UNSAVED_BYTES {
            self.log.clear();
            self.needs_checkpoint = true;
        }
        self.log.push(Arc::new(entry));
    }
}
