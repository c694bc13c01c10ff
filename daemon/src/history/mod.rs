//! Adds each new edition to the history on disk.

pub mod log;

use std::time::SystemTime;

use nsswarm_core::change::Changes;
use nsswarm_core::edition::Edition;
use nsswarm_core::history::log::Heading;
use nsswarm_core::history::undo;
use nsswarm_core::paths;
use nsswarm_core::report::unix_seconds;

use self::log::Appender;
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
            let log = log::read(paths::durable_folder())?;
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

#[cfg(test)]
mod tests;
