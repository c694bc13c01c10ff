//! Converts what releases 0.1.0 and 0.2.0 stored and published. Nothing is written for them.
//!
//! Their durable folder has a file for each thing. A start reads those, and the first commit that
//! succeeds removes them. Their heads put blocks into the snapshot, and order bundles by time.

mod entries;
mod history;
mod manifest;
mod state;
mod steering;
mod undo;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::history::HistoryEntry;
use nsswarm_core::{
    Blocks, BundleInfo, Edition, HeldBundle, Moment, Payload, Progress, Revision, Sidecar, Uptime,
    pin, public_payloads,
};
use nsswarm_host::files;
use nsswarm_proto::Section;
use nsswarm_proto::login::Rule;

pub(crate) use self::manifest::upgrade_manifest;
pub(crate) use self::undo::undo;
use crate::folder::{DiskFolder, Folder};
use crate::store::{Contents, Opened, SignedState, StoredReplica};

/// The files that the store takes the place of. The first shows that they are in force, so it is
/// the first to go.
pub(crate) const FILES: [&str; 8] = [
    "snapshot",
    "ssh-keys",
    "automount-maps",
    "entries",
    "state.json",
    "steering",
    "history",
    "history.1",
];

pub(crate) struct Converted {
    pub contents: Contents,
    /// Oldest first.
    pub history: Vec<HistoryEntry>,
}

/// What an earlier release has left in the durable `folder`, unless the store has taken its place.
/// `live` is the edition under /run, which such a release wrote first.
pub(crate) fn convert(
    folder: &Path,
    opened: &Opened,
    live: Option<&Edition>,
    is_head: bool,
) -> Option<Converted> {
    let is_there = |name: &str| folder.join(name).exists();
    let has_store = opened.contents.sequence > 0 || opened.contents.state.loss.is_some();
    if !is_there(FILES[0]) && (has_store || !FILES.into_iter().any(is_there)) {
        return None;
    }
    let served = live.cloned().or_else(|| read_edition(folder));
    let old = or_warn(read_with(folder, "state.json", state::decode)).unwrap_or_default();
    let moment = |wall| Moment {
        wall,
        uptime: Uptime::default(),
    };
    let mut contents = Contents::default();
    let mut progress = Progress {
        settings: old.settings,
        checked: old.checked.map(moment),
        fetched: old.fetched.map(moment),
        warnings: old.warnings,
        referrals: old.referrals,
        ..Progress::default()
    };
    if let Some(served) = &served
        && let Some((stored, entries)) = or_warn(read_with(folder, "entries", entries::decode))
    {
        if stored.hashes != opened.hashes.as_ref().map(|hashes| hashes.id.into()) {
            progress.fetched = None;
        }
        progress.is_outdated = served.snapshot.id != stored.snapshot;
        progress.logins = stored.logins();
        progress.sync_cookie = stored.sync_cookie;
        contents.replicas.push(StoredReplica {
            replica: Some(entries.into()),
            refused: stored.refused.into(),
        });
    }

    let state = &mut contents.state;
    let snapshot_blocks = served.as_ref().map(|served| blocks_in(&served.snapshot));
    let snapshot_blocks = snapshot_blocks.unwrap_or_default();
    match read_with(folder, "steering", steering::decode) {
        Ok(Some(steering)) => {
            state.blocks = steering.blocks;
            state.pin = steering.pin;
        }
        Ok(None) if is_head => state.blocks = snapshot_blocks.clone(),
        Ok(None) => {}
        Err(error) => {
            state.blocks = snapshot_blocks.clone();
            state.loss = Some(format!("{error:#}"));
        }
    }
    if let (Some(served), Some(signed)) = (&served, old.signed.max(state::live_signed())) {
        let info = BundleInfo {
            revision: Revision::of_time(signed),
            edition: served.id(),
            pinned: old.pinned_by_head,
        };
        let blocks = if is_head {
            Blocks::default()
        } else {
            snapshot_blocks
        };
        let mut bundle = HeldBundle::first(info, blocks, moment(signed));
        bundle.checked = progress.checked.unwrap_or(bundle.checked);
        state.bundle = Some(bundle);
    } else if let Some(checked) = old.checked.filter(|_| is_head) {
        state.signed = Some(SignedState {
            revision: Revision::of_time(checked),
            digest: String::new(),
        });
    }
    state.sources.push((progress, old.guard));

    contents.latest = match served {
        Some(served) if is_head => Some(without_blocks(&served)),
        served => served,
    };
    // Under a pin, the edition that they stored is the pinned one.
    if contents.state.pin.is_some() {
        contents.pinned = contents.latest.clone();
    }
    Some(Converted {
        contents,
        history: history::read(folder),
    })
}

/// The history of an earlier release, unless the store has taken its place.
pub(crate) fn history_in(folder: &Path) -> Option<Vec<HistoryEntry>> {
    let is_in_force = folder.join(FILES[0]).exists();
    is_in_force.then(|| history::read(folder))
}

fn read_edition(folder: &Path) -> Option<Edition> {
    let mut payloads = Vec::new();
    for sidecar in public_payloads() {
        let path = folder.join(sidecar.map_or(FILES[0], Sidecar::name));
        payloads.extend(or_warn(files::read(&path)).map(|payload| (sidecar, Arc::new(payload))));
    }
    Edition::of_payloads(payloads)
}

fn or_warn<T>(read: anyhow::Result<Option<T>>) -> Option<T> {
    read.unwrap_or_else(|error| {
        tracing::warn!("{error:#}; it will be fetched again");
        None
    })
}

type Decoder<T> = fn(&[u8]) -> anyhow::Result<T>;

fn read_with<T>(folder: &Path, name: &str, decode: Decoder<T>) -> anyhow::Result<Option<T>> {
    let context = || format!("cannot use {}", folder.join(name).display());
    let bytes = DiskFolder::private(folder).read(name);
    let decoded = bytes.with_context(context)?.as_deref().map(decode);
    decoded.transpose().with_context(context)
}

/// The users whom a head of 0.2.0 has blocked in its snapshot.
pub(crate) fn blocks_in(snapshot: &Payload) -> Blocks {
    let mut blocks = Blocks::default();
    for record in snapshot.records(Section::Access) {
        if let Ok(Rule::BlockUser(name)) = Rule::read(record) {
            blocks.insert(name);
        }
    }
    blocks
}

/// The edition without such blocks, for a head that keeps them in its store from now on.
pub(crate) fn without_blocks(edition: &Edition) -> Edition {
    let snapshot = &edition.snapshot;
    if blocks_in(snapshot).is_empty() {
        return edition.clone();
    }
    let mut access = Vec::new();
    for record in snapshot.records(Section::Access) {
        if !matches!(Rule::read(record), Ok(Rule::BlockUser(_))) {
            access.extend(record.bytes());
        }
    }
    let snapshot = pin::with_access(snapshot, &access, snapshot);
    Edition::new(Arc::new(snapshot), edition.sidecars.clone())
}

#[cfg(test)]
mod tests;
