//! The folder that outlasts a reboot: what a node needs to answer at once, and to go on from where it was.
//!
//! Each file is replaced by a synced rename, so a crash leaves the old one or the new. `snapshot` alone is enough to
//! answer. Whatever else is lost is fetched again at once.

mod entries_file;
mod entries_v1;
mod state_file;
pub mod steering_file;
mod writer;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::edition::{Edition, Sidecar, Sidecars};
use nsswarm_core::entries::Hashes;
use nsswarm_core::paths;
use nsswarm_core::payload::Payload;
use nsswarm_core::saved::{Saved, State};
use nsswarm_host::files;
use nsswarm_proto::Table;

pub use self::writer::Writer;
use super::live;

fn state_path() -> PathBuf {
    paths::durable_folder().join("state.json")
}

fn entries_path() -> PathBuf {
    paths::durable_folder().join("entries")
}

/// What a start can serve at once: the `live` edition, which is never the older of the two, else the durable one.
/// The basis is left for [`restore_basis`], since it takes longer to read.
pub fn restore(live: Option<Edition>) -> Saved {
    let read = |path: &Path| or_set_aside(path, files::read(path)).map(Arc::new);
    // These are read even where the live files serve, so that damage is found and mended.
    let snapshot = read(&paths::durable_snapshot());
    let mut sidecars = Sidecars::new();
    for sidecar in Sidecar::ALL {
        sidecars.extend(read(&paths::durable_sidecar(sidecar)).map(|payload| (sidecar, payload)));
    }
    let mut state = or_set_aside(&state_path(), state()).unwrap_or_default();
    state.signed = state.signed.max(live::signed());
    let snapshot = match (live, snapshot) {
        (Some(live), _) => {
            sidecars.retain(|sidecar, _| sidecar.is_secret());
            sidecars.extend(live.sidecars);
            live.snapshot
        }
        (None, Some(snapshot)) => snapshot,
        // A bundle node that has lost its data must still take no older bundle.
        (None, None) => {
            let state = State {
                signed: state.signed,
                ..State::default()
            };
            return Saved {
                state,
                ..Saved::default()
            };
        }
    };
    Saved {
        edition: Some(Edition::new(snapshot, sidecars, Arc::default())),
        basis: None,
        state,
    }
}

/// Adds the stored basis to `saved`, and notes whether it is that of its edition.
pub fn restore_basis(saved: &mut Saved) {
    let Some(edition) = &saved.edition else {
        return;
    };
    let path = entries_path();
    let stored = or_set_aside(&path, read_with(&path, entries_file::decode));
    let Some(mut stored) = stored else {
        return;
    };
    stored.basis.is_outdated = stored.snapshot != edition.snapshot.id;
    let hashes = edition.sidecar(Sidecar::Hashes);
    if let Some(hashes) = hashes {
        stored.basis.entries = stored.basis.entries.completed(&hashes_in(hashes), None);
    }
    if stored.hashes != hashes.map(|hashes| hashes.id) {
        saved.state.fetched = None;
    }
    saved.basis = Some(stored.basis);
}

pub fn state() -> anyhow::Result<Option<State>> {
    read_with(&state_path(), state_file::decode)
}

/// Moves a file that cannot be used out of the way, where an admin can still look at it.
fn or_set_aside<T>(path: &Path, read: anyhow::Result<Option<T>>) -> Option<T> {
    read.unwrap_or_else(|error| {
        let aside = path.with_added_extension("damaged");
        tracing::warn!(
            "{error:#}; it is set aside as {}, and will be fetched again",
            aside.display()
        );
        let _ = fs::rename(path, aside);
        None
    })
}

fn read_with<T>(path: &Path, decode: fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    let read = || -> anyhow::Result<_> {
        let Some((mut file, size)) = files::open_trusted(path)? else {
            return Ok(None);
        };
        let mut bytes = Vec::with_capacity(size);
        file.read_to_end(&mut bytes)?;
        decode(&bytes).map(Some)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

fn hashes_in(sidecar: &Payload) -> Hashes {
    let mut hashes = Hashes::new();
    for record in sidecar.records(Table::Shadow) {
        if let Ok(shadow) = record.shadow() {
            hashes.insert(shadow.tag.to_vec(), record.string(shadow.password).to_vec());
        }
    }
    hashes
}

#[cfg(test)]
mod tests;
