//! Converts what releases 0.1.0 and 0.2.0 stored and published. Nothing is written for them.
//!
//! Their durable folder has a file for each thing. A start reads those, and the first commit that
//! succeeds removes them. Their heads put blocks into the snapshot, and order bundles by time.

mod edition;
mod entries;
mod history;
mod manifest;
mod state;
mod steering;
mod undo;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::config::Access;
use nsswarm_core::history::HistoryEntry;
use nsswarm_core::{
    Block, Blocks, BundleInfo, Edition, HeldBundle, Moment, Progress, Revision, Sidecar, Uptime,
    pin, shared_payloads,
};
use nsswarm_host::files;

pub(crate) use self::edition::{blocks_in, in_old_layout, is_old, is_old_form_of, modernised};
pub(crate) use self::manifest::upgrade_manifest;
pub(crate) use self::undo::undo;
use crate::folder::{DiskFolder, Folder};
use crate::store::{Contents, Opened, SignedState};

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
    // With no time of a full sync one follows at once, which brings what the entries lack.
    let mut progress = Progress {
        settings: old.settings,
        checked: old.checked.map(moment),
        has_baseline: old.baseline.is_some(),
        implausible: old.hold.map(|hold| hold.cause),
        warnings: old.warnings,
        referrals: old.referrals,
        ..Progress::default()
    };
    if let Some(served) = &served
        && let Some((stored, entries)) = or_warn(read_with(folder, "entries", entries::decode))
    {
        progress.is_outdated = served.snapshot.id != stored.snapshot;
        progress.logins = stored.logins();
        progress.sync_cookie = stored.sync_cookie;
        contents.replicas.push(Some(entries.into()));
    }

    let state = &mut contents.state;
    let snapshot_blocks = served.as_ref().map(|served| blocks_in(&served.snapshot));
    let snapshot_blocks = snapshot_blocks.unwrap_or_default();
    match read_with(folder, "steering", steering::decode) {
        Ok(Some(steering)) => {
            let snapshot = served.as_ref().map(|served| &*served.snapshot);
            state.blocks = steering
                .blocks
                .iter()
                .map(|name| Block::undated(name, snapshot))
                .collect();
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
            forced: None,
            is_bind_refused: false,
            leads: Default::default(),
        };
        if !is_head {
            state.head_blocks = snapshot_blocks;
        }
        let mut bundle = HeldBundle::first(info, Blocks::default(), moment(signed));
        bundle.checked = progress.checked.unwrap_or(bundle.checked);
        state.bundle = Some(bundle);
    } else if let Some(checked) = old.checked.filter(|_| is_head) {
        state.signed = Some(SignedState {
            revision: Revision::of_time(checked),
            digest: String::new(),
        });
    }
    state.sources.push(progress);

    // Under a pin, the edition that they stored is the pinned one.
    if contents.state.pin.is_some() {
        contents.pinned = served.as_ref().map(pinned);
    }
    contents.latest = served;
    Some(Converted {
        contents,
        history: history::read(folder),
    })
}

/// What to keep of an edition that 0.2.0 has pinned. It goes on refusing whomever it refused.
pub(crate) fn pinned(edition: &Edition) -> Edition {
    pin::without_later_grants(&modernised(edition), None, &Access::default())
}

/// The history of an earlier release, unless the store has taken its place.
pub(crate) fn history_in(folder: &Path) -> Option<Vec<HistoryEntry>> {
    let is_in_force = folder.join(FILES[0]).exists();
    is_in_force.then(|| history::read(folder))
}

fn read_edition(folder: &Path) -> Option<Edition> {
    let mut payloads = Vec::new();
    for sidecar in shared_payloads() {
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

#[cfg(test)]
mod tests;
