//! The history: when each edition came, what it changed, and the delta that led to it.

use anyhow::{Context, bail, ensure};
use bincode::config::standard;
use serde::{Deserialize, Serialize};

use crate::change::{Action, Change, Changes, Subject};
use crate::clock::{Moment, unix_seconds};
use crate::delta::Delta;
use crate::edition::{Edition, EditionId};
use crate::kinds::fields::Detail;
use crate::text::printable;

/// One entry lists this many changes, and counts the rest.
pub const MOST_LISTED: usize = 100_000;

/// What `nsswarm history` shows of an edition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub id: EditionId,
    pub snapshot_id: String,
    /// The edition that this one replaced.
    pub earlier: Option<EditionId>,
    /// When this node got the edition, in seconds since 1970.
    pub timestamp: f64,
    pub users: usize,
    pub groups: usize,
    pub summary: String,
    /// How many changes it brought.
    pub changes: usize,
}

/// One edition in the history. Its lists are kept compressed, since most readers need only the
/// heading.
#[derive(Clone)]
pub struct HistoryEntry {
    pub heading: Heading,
    /// The delta in an admin's terms, as JSON. It names groups as they were called at the time.
    changes: Vec<u8>,
    /// The delta in bincode, or in an imported entry the undo that came with it.
    delta: Vec<u8>,
    is_imported: bool,
}

impl HistoryEntry {
    /// The entry of `edition`, which `delta` made of `earlier`. `changes` say the same in words.
    pub fn new(
        earlier: Option<&Edition>,
        delta: &Delta,
        mut changes: Changes,
        edition: &Edition,
        now: Moment,
    ) -> Self {
        if earlier.is_none() {
            changes.summary = "the record begins here".into();
        }
        let heading = Heading {
            id: edition.id(),
            snapshot_id: edition.snapshot.id.to_string(),
            earlier: earlier.map(Edition::id),
            timestamp: unix_seconds(now.wall),
            users: edition.counts.users(),
            groups: edition.counts.groups(),
            summary: changes.summary,
            changes: changes.count,
        };
        let listed = serde_json::to_vec(&changes.listed).expect("changes are plain data");
        Self {
            heading,
            changes: compress(&listed),
            delta: compress(&encode(delta)),
            is_imported: false,
        }
    }

    /// An entry from the history of an earlier release. Both lists are compressed already.
    pub fn imported(heading: Heading, changes: &[u8], undo: &[u8]) -> Self {
        Self {
            heading,
            changes: changes.into(),
            delta: undo.into(),
            is_imported: true,
        }
    }

    pub fn changes(&self) -> anyhow::Result<Vec<Change>> {
        let json = zstd::decode_all(self.changes.as_slice())?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn delta(&self) -> anyhow::Result<Delta> {
        let bytes = zstd::decode_all(self.delta.as_slice())?;
        Ok(bincode::decode_from_slice(&bytes, standard())?.0)
    }

    /// The entry as the store keeps it.
    pub fn to_stored(&self) -> Vec<u8> {
        let heading = serde_json::to_vec(&self.heading).expect("a heading is plain data");
        encode((heading, &self.changes, &self.delta, self.is_imported))
    }

    pub fn from_stored(bytes: &[u8]) -> anyhow::Result<Self> {
        let ((heading, changes, delta, is_imported), _): ((Vec<u8>, _, _, _), _) =
            bincode::decode_from_slice(bytes, standard())?;
        Ok(Self {
            heading: serde_json::from_slice(&heading)?,
            changes,
            delta,
            is_imported,
        })
    }
}

fn encode(value: impl bincode::Encode) -> Vec<u8> {
    bincode::encode_to_vec(value, standard()).expect("writing to memory cannot fail")
}

/// At the fastest level, since a change waits for it.
fn compress(bytes: &[u8]) -> Vec<u8> {
    crate::compression::compress(bytes, 1)
}

/// The entry of the edition with this id, and those that led to it, newest first.
pub fn lineage<'a>(entries: &'a [HistoryEntry], id: &EditionId) -> Vec<&'a HistoryEntry> {
    let mut wanted = Some(id);
    let mut lineage = Vec::new();
    for entry in entries.iter().rev() {
        if wanted == Some(&entry.heading.id) {
            wanted = entry.heading.earlier.as_ref();
            lineage.push(entry);
        }
    }
    lineage
}

/// The uid of the last user with this name whose removal the history tells of.
pub fn removed_uid(entries: &[HistoryEntry], name: &[u8]) -> Option<u32> {
    let name = printable(name);
    let is_removal = |change: &Change| {
        change.action == Action::Removed && change.kind == Subject::User && change.name == name
    };
    let lists = entries
        .iter()
        .rev()
        .filter_map(|entry| entry.changes().ok());
    let removal = lists.flatten().find(is_removal)?;
    removal.details.iter().find_map(|detail| match detail {
        Detail::Value { field, old, .. } if field == "uid" => old.as_ref()?.parse().ok(),
        _ => None,
    })
}

/// The deltas that led from the edition `id` to `latest`, oldest first. Imported entries have none.
pub fn deltas_since(entries: &[HistoryEntry], id: &EditionId, latest: &Edition) -> Vec<Delta> {
    let mut lineage = lineage(entries, &latest.id());
    let steps = lineage.iter().position(|entry| entry.heading.id == *id);
    lineage.truncate(steps.unwrap_or(0));
    let own = lineage.into_iter().rev().filter(|entry| !entry.is_imported);
    own.filter_map(|entry| entry.delta().ok()).collect()
}

/// Makes again the edition whose id, or whose snapshot's id, begins with `prefix`, by inverting
/// the deltas since. It has no secret sidecar. `undo_imported` applies the undos of imported
/// entries, newest first.
pub fn recall(
    entries: &[HistoryEntry],
    latest: &Edition,
    prefix: &str,
    undo_imported: fn(&Edition, &[Vec<u8>]) -> anyhow::Result<Edition>,
) -> anyhow::Result<Edition> {
    let lineage = lineage(entries, &latest.id());
    let named_by = |id_of: fn(&Heading) -> &str| -> Vec<(usize, &str)> {
        let ids = lineage.iter().map(|entry| id_of(&entry.heading));
        let ids = ids.enumerate();
        ids.filter(|(_, id)| id.starts_with(prefix)).collect()
    };
    let mut found = named_by(|heading| heading.id.as_str());
    if found.is_empty() {
        found = named_by(|heading| &heading.snapshot_id);
    }
    let Some(&(steps, first)) = found.first() else {
        bail!("this node has no edition {prefix}; take an id from `nsswarm history`");
    };
    ensure!(
        found.iter().all(|(_, id)| *id == first),
        "several editions begin with {prefix}; give more of the id"
    );

    let id = &lineage[steps].heading.id;
    let damaged = || {
        format!("the history is damaged, so edition {id:.12} cannot be made again; try a later one")
    };
    let undo_all = || {
        let mut edition = Delta::apply(latest, &[])?;
        for run in lineage[..steps].chunk_by(|one, other| one.is_imported == other.is_imported) {
            edition = if run[0].is_imported {
                let undos = run.iter().map(|entry| zstd::decode_all(&entry.delta[..]));
                undo_imported(&edition, &undos.collect::<Result<Vec<_>, _>>()?)?
            } else {
                let undos = run.iter().map(|entry| entry.delta().map(Delta::inverse));
                let undos = undos.collect::<Result<Vec<_>, _>>()?;
                Delta::apply(&edition, &undos)?
            };
        }
        anyhow::Ok(edition)
    };
    let edition = undo_all().with_context(damaged)?;
    ensure!(edition.id() == *id, damaged());
    Ok(edition)
}
