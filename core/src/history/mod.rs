//! The record of a node's editions: when each came, what it changed, and how to make the one before it again.
//!
//! Only the records that a change replaced are kept, so an entry is about as large as its change.

pub mod log;
pub mod undo;

use anyhow::{Context, bail, ensure};

use self::log::{Entry, Heading, Log};
use crate::change::{Action, Change, Subject};
use crate::edition::Edition;
use crate::text::printable;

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

/// Makes again the edition whose id, or whose snapshot's id, begins with `prefix`. It has no secret sidecar.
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
