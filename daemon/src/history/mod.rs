//! The record of a node's editions: when each came, what it changed, and how to make the one before it again.
//!
//! Only the records that a change replaced are kept, so an entry is about as large as its change.

pub mod log;
mod undo;

use std::time::SystemTime;

use anyhow::{Context, bail, ensure};

use self::log::{Appender, Entry, Heading, Log};
use crate::model::change::{Action, Change, Changes, Subject};
use crate::model::edition::Edition;
use crate::model::paths;
use crate::model::report::unix_seconds;
use crate::model::text::printable;
use crate::publish::output::{Output, Publication};

/// One entry lists this many changes, and counts the rest.
const MOST_LISTED: usize = 100_000;

/// The output that adds each new edition to the log. It records what the source gives, whatever is pinned.
pub struct Recorder {
    appender: Option<Appender>,
    /// What was served before the start, until it is recorded. New settings may have changed the edition since.
    restored: Option<Edition>,
    /// The edition that was recorded last.
    previous: Option<Edition>,
}

impl Output for Recorder {
    fn write(&mut self, publication: &Publication) -> anyhow::Result<()> {
        let Some(edition) = &publication.latest else {
            return Ok(());
        };
        if let Some(restored) = self.restored.take() {
            self.note(&restored)?;
        }
        if let Some(Heading { id, summary, .. }) = self.note(edition)? {
            if publication.config.publish.is_some() {
                tracing::info!("edition {id:.12}: {summary}");
            } else {
                tracing::debug!("edition {id:.12}: {summary}");
            }
        }
        Ok(())
    }
}

impl Recorder {
    pub fn new(restored: Option<Edition>) -> Self {
        Self {
            appender: None,
            restored,
            previous: None,
        }
    }

    /// Adds an edition to the log and returns its heading, unless it is there already.
    fn note(&mut self, edition: &Edition) -> anyhow::Result<Option<Heading>> {
        let id = edition.id();
        if self
            .previous
            .as_ref()
            .is_some_and(|previous| previous.id() == id)
        {
            return Ok(None);
        }
        // After a failure the file is opened anew, which cuts off what was half written.
        let mut appender = match self.appender.take() {
            Some(appender) => appender,
            None => Appender::open(paths::durable_folder())?,
        };
        let mut is_recorded = appender.last_id() == Some(&id);
        if !is_recorded && self.previous.is_none() {
            let log = Log::read(paths::durable_folder())?;
            is_recorded = log.entries().iter().any(|entry| entry.heading.id == id);
        }
        let mut heading = None;
        if !is_recorded {
            heading = Some(record(
                self.previous.as_ref(),
                edition,
                SystemTime::now(),
                &mut appender,
            )?);
        }
        self.appender = Some(appender);
        self.previous = Some(edition.clone());
        Ok(heading)
    }
}

/// Appends the step from `previous` to `edition`.
fn record(
    previous: Option<&Edition>,
    edition: &Edition,
    time: SystemTime,
    appender: &mut Appender,
) -> anyhow::Result<Heading> {
    let mut changes = Changes {
        summary: "the record begins here".into(),
        ..Changes::default()
    };
    let mut undo = Vec::new();
    if let Some(previous) = previous {
        changes = Changes::between(previous, edition, MOST_LISTED);
        undo = undo::encode(previous, edition)?;
    }
    let heading = Heading {
        id: edition.id(),
        snapshot_id: edition.snapshot.id.to_string(),
        earlier: previous.map(Edition::id),
        timestamp: unix_seconds(time),
        users: edition.counts.users(),
        groups: edition.counts.groups(),
        summary: changes.summary,
        changes: changes.count,
    };
    appender.append(&heading, &changes.listed, &undo)?;
    Ok(heading)
}

/// The entries of the edition with this id and of those that led to it, newest first. An edition that a crash took
/// back led to none.
pub fn lineage<'e, 'a>(entries: &'e [Entry<'a>], id: &str) -> Vec<&'e Entry<'a>> {
    let mut wanted = Some(id);
    let mut lineage = Vec::new();
    for entry in entries.iter().rev() {
        if wanted == Some(&entry.heading.id) {
            wanted = entry.heading.earlier.as_deref();
            lineage.push(entry);
        }
    }
    lineage
}

/// Whether the log tells of the removal of a user with this name.
pub fn has_removal_of(log: &Log, name: &[u8]) -> bool {
    let name = printable(name);
    let is_removal = |change: &Change| {
        change.action == Action::Removed && change.kind == Subject::User && change.name == name
    };
    log.entries()
        .iter()
        .any(|entry| entry.changes().unwrap_or_default().iter().any(is_removal))
}

/// Makes again the edition whose id, or whose snapshot's id, begins with `prefix`. It has no secret annex.
pub fn recall(log: &Log, latest: &Edition, prefix: &str) -> anyhow::Result<Edition> {
    const CURE: &str = "take an id from `nsswarm history`";
    let entries = log.entries();
    let lineage = lineage(&entries, &latest.id());
    let named_by = |id_of: fn(&Heading) -> &String| -> Vec<(usize, &String)> {
        let ids = lineage
            .iter()
            .map(|entry| id_of(&entry.heading))
            .enumerate();
        ids.filter(|(_, id)| id.starts_with(prefix)).collect()
    };
    let mut found = named_by(|heading| &heading.id);
    if found.is_empty() {
        found = named_by(|heading| &heading.snapshot_id);
    }
    let Some(&(steps, first)) = found.first() else {
        bail!("this node has no edition {prefix}; {CURE}");
    };
    ensure!(
        found.iter().all(|(_, id)| *id == first),
        "several editions begin with {prefix}; give more of the id"
    );

    let id = &lineage[steps].heading.id;
    let damaged = || {
        format!("the history is damaged, so edition {id:.12} cannot be made again; try a later one")
    };
    let mut undos = Vec::new();
    for entry in &lineage[..steps] {
        undos.push(entry.undo().with_context(damaged)?);
    }
    let edition = undo::apply(latest, &undos).with_context(damaged)?;
    ensure!(edition.id() == *id, damaged());
    Ok(edition)
}

#[cfg(test)]
mod tests;
