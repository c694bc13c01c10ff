//! The files under /run that the modules and the commands read: the snapshot, and the sidecars that are not secret.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use nsswarm_core::config::{Config, Refresh};
use nsswarm_core::edition::{Edition, Sidecar, Sidecars};
use nsswarm_core::paths;
use nsswarm_core::payload::Payload;
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_host::files;
use nsswarm_proto::snapshot::Settings;

use super::retired;

/// What the module needs of the configuration. `None` with `mapped = false`.
pub fn settings(config: &Config) -> Option<Settings> {
    config
        .serve
        .mapped
        .then(|| module_settings(&config.refresh))
}

pub fn module_settings(refresh: &Refresh) -> Settings {
    Settings {
        on_miss: refresh.on_miss,
        miss_timeout_ms: refresh.miss_timeout.as_millis() as u32,
    }
}

fn sidecars() -> impl Iterator<Item = Sidecar> {
    Sidecar::ALL
        .into_iter()
        .filter(|sidecar| !sidecar.is_secret())
}

/// The edition in the live files, which outlast the daemon. A damaged snapshot is withdrawn.
pub fn read() -> Option<Edition> {
    let snapshot = files::read(paths::live_snapshot()).unwrap_or_else(|error| {
        tracing::warn!("{error:#}; it is withdrawn");
        let _ = withdraw();
        None
    })?;
    let mut found = Sidecars::new();
    for sidecar in sidecars() {
        match files::read(&paths::live_sidecar(sidecar)) {
            Ok(payload) => found.extend(payload.map(|payload| (sidecar, Arc::new(payload)))),
            Err(error) => tracing::warn!("{error:#}; it will be fetched again"),
        }
    }
    Some(Edition::new(Arc::new(snapshot), found, Arc::default()))
}

/// The latest signed time of a bundle that the live files have served.
pub fn signed() -> Option<SystemTime> {
    let (file, _) = files::open_trusted(&paths::live_signed()).ok()??;
    serde_json::from_reader(io::BufReader::new(file)).ok()
}

/// Notes the signed time of the bundle that is about to be served. `state.json` has it too, but is written later,
/// and a kill in between must not let an older bundle in.
pub fn note_signed(time: Option<SystemTime>) -> io::Result<()> {
    let path = paths::live_signed();
    if time == signed() {
        return Ok(());
    }
    let Some(time) = time else {
        return files::remove(&path).map(drop);
    };
    atomic::make_folder(paths::live_folder())?;
    TempFile::write(&path, atomic::PUBLIC, &[&serde_json::to_vec(&time)?])?
        .owned()?
        .commit()
}

/// Makes the live files those of this edition, unless they already are. Readers move to them on their next call.
/// With no `settings`, the snapshot is withdrawn, which sends readers to the socket.
pub fn publish(edition: &Edition, settings: Option<Settings>) -> Result<(), String> {
    let blame = |path: &Path, error: io::Error| {
        format!(
            "cannot write {}: {error}; make room there, or mend its permissions",
            path.display()
        )
    };
    // All are written before any is put in place, so that a full folder leaves the old edition whole.
    let mut drafts = Vec::new();
    for sidecar in sidecars() {
        let path = paths::live_sidecar(sidecar);
        let draft = match edition.sidecar(sidecar) {
            Some(payload) => draft(&path, payload, Settings::default()),
            None => files::remove(&path).map(|_| None),
        };
        drafts.extend(draft.map_err(|error| blame(&path, error))?);
    }
    let written = match settings {
        Some(settings) => replace_snapshot(&edition.snapshot, settings),
        None => withdraw(),
    };
    written.map_err(|error| blame(paths::live_snapshot(), error))?;
    for draft in drafts {
        draft
            .commit()
            .map_err(|error| blame(paths::live_folder(), error))?;
    }
    Ok(())
}

fn replace_snapshot(snapshot: &Payload, settings: Settings) -> io::Result<()> {
    if let Some(draft) = draft(paths::live_snapshot(), snapshot, settings)? {
        retired::remember_live();
        draft.commit()?;
    }
    retired::sweep(retired::KEEP_AT_MOST);
    Ok(())
}

fn withdraw() -> io::Result<()> {
    retired::remember_live();
    files::remove(paths::live_snapshot())?;
    retired::sweep(retired::KEEP_AT_MOST);
    Ok(())
}

/// `None` if the file holds the payload already. Where there is no room, the retired snapshots make way.
fn draft(path: &Path, payload: &Payload, settings: Settings) -> io::Result<Option<TempFile>> {
    if files::holds(path, payload, settings) {
        return Ok(None);
    }
    atomic::make_folder(paths::live_folder())?;
    if let Ok(draft) = files::temp_file(path, atomic::PUBLIC, payload, settings) {
        return Ok(Some(draft));
    }
    retired::sweep(0);
    files::temp_file(path, atomic::PUBLIC, payload, settings).map(Some)
}
