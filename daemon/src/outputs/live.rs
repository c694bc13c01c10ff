//! The files under /run that the modules and the commands read: the snapshot, and every sidecar but
//! the password hashes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use nsswarm_admin::client;
use nsswarm_core::config::{Config, Refresh};
use nsswarm_core::{Base, Edition, Payload, Sidecar, Sidecars, paths};
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_host::layers::{KnownFiles, LiveFile, Prepared};
use nsswarm_host::{files, shadow_group};
use nsswarm_proto::snapshot::Settings;

use super::retired;
use crate::node::{Live, LiveNote};

/// What the module needs of the configuration. `None` with `mapped = false`.
pub(crate) fn settings(config: &Config) -> Option<Settings> {
    let is_mapped = config.serve.mapped;
    is_mapped.then(|| module_settings(&config.refresh))
}

pub(crate) fn module_settings(refresh: &Refresh) -> Settings {
    Settings {
        on_miss: refresh.on_miss,
        miss_timeout_ms: refresh.miss_timeout.as_millis() as u32,
    }
}

fn note_path() -> PathBuf {
    paths::live_folder().join("state")
}

/// What an earlier daemon has left since the boot.
pub(crate) fn read() -> Live {
    Live {
        edition: read_edition(),
        note: read_note(),
    }
}

pub(crate) fn read_note() -> Option<LiveNote> {
    let (file, _) = files::open_trusted(&note_path()).ok()??;
    serde_json::from_reader(io::BufReader::new(file)).ok()
}

/// For a command, the edition being served and its note. They are several files, so they are read
/// again if a change comes in between.
pub(crate) fn read_served() -> anyhow::Result<(Edition, LiveNote)> {
    for _ in 0..20 {
        let edition = client::edition()?;
        let note = read_note()
            .context("only root and the daemon's own user may read its state; use sudo")?;
        if note.served == Some(edition.id()) {
            return Ok((edition, note));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    bail!("the live files do not fit together; `nsswarm status` says why")
}

/// The edition in the live files, which outlast the daemon. A damaged snapshot is withdrawn.
fn read_edition() -> Option<Edition> {
    let snapshot = files::read(paths::live_snapshot()).unwrap_or_else(|error| {
        tracing::warn!("{error:#}; it is withdrawn");
        let _ = withdraw();
        None
    })?;
    let mut found = Sidecars::new();
    for sidecar in Sidecar::SHARED {
        match files::read(&paths::live_sidecar(sidecar)) {
            Ok(payload) => found.extend(payload.map(|payload| (sidecar, Arc::new(payload)))),
            Err(error) => {
                tracing::warn!("{error:#}; it will be fetched again");
                let _ = files::remove(&paths::live_sidecar(sidecar));
                retired::sweep(retired::KEEP_AT_MOST);
            }
        }
    }
    Some(Edition::new(Arc::new(snapshot), found))
}

/// The note matters only while the store fails, and that is reported already. So an error is not.
pub(super) fn write_note(note: &LiveNote) {
    let path = note_path();
    let text = serde_json::to_vec(note).expect("the note is plain data");
    if std::fs::read(&path).is_ok_and(|written| written == text) {
        return;
    }
    let written = TempFile::write(&path, atomic::PRIVATE, &[&text]);
    if let Err(error) = written.and_then(TempFile::owned).and_then(TempFile::commit) {
        tracing::debug!("{}", blame(&path, &error));
    }
}

pub(super) fn blame(path: &Path, error: &io::Error) -> String {
    let path = path.display();
    format!("cannot write {path}: {error}; make room there, or mend its permissions")
}

/// Where a sidecar is published, or with `None` the snapshot. `None` for a secret sidecar, and for
/// the snapshot where there are no `settings`.
pub(crate) fn file_of(sidecar: Option<Sidecar>, settings: Option<Settings>) -> Option<LiveFile> {
    let (path, is_public, settings) = match sidecar {
        None => (paths::live_snapshot().into(), true, settings?),
        Some(sidecar) if sidecar.is_secret() => return None,
        Some(own) => (
            paths::live_sidecar(own),
            own.is_public(),
            Settings::default(),
        ),
    };
    let mode = if is_public {
        atomic::PUBLIC
    } else {
        atomic::PRIVATE
    };
    Some(LiveFile {
        path,
        mode,
        settings,
    })
}

/// A base with all the payload's records. With a `file`, it is mapped from that. `None` if that
/// cannot be written: the payload then stays on its old base, where small changes still fit.
pub(crate) fn make_base(payload: &Payload, file: Option<LiveFile>) -> Option<Arc<Base>> {
    let base = match file {
        None => payload.folded(),
        Some(file) => {
            let mapped = match payload.overlay() {
                Some(_) => file.fold(payload),
                None => file.map_base(payload.base()),
            };
            let warn = |error| tracing::warn!("no new base: {}", blame(&file.path, &error));
            mapped.map_err(warn).ok()?
        }
    };
    base.prepare_for_edits();
    Some(base)
}

/// Makes the live files those of this edition, unless they already are. Readers move to them on
/// their next call. With no `settings`, the snapshot is withdrawn, which sends readers to the
/// socket.
pub(crate) fn write(
    edition: &Edition,
    settings: Option<Settings>,
    known: &mut KnownFiles,
) -> Result<(), String> {
    // All are written before any is put in place, so that a full folder leaves the old edition
    // whole.
    let mut sidecars = Vec::new();
    for sidecar in Sidecar::SHARED {
        let path = paths::live_sidecar(sidecar);
        let prepared = match edition.sidecar(sidecar).zip(file_of(Some(sidecar), None)) {
            Some((payload, file)) => prepare(&file, payload, known),
            None => files::remove(&path).map(|_| None),
        };
        if let Some(prepared) = prepared.map_err(|error| blame(&path, &error))? {
            if sidecar == Sidecar::Logins && edition.counts.has_shadow() {
                shadow_group::share(&prepared.base);
                shadow_group::share(prepared.top.file());
            }
            sidecars.push(prepared);
        }
    }
    let written = replace_snapshot(&edition.snapshot, settings, known);
    written.map_err(|error| blame(paths::live_snapshot(), &error))?;
    let committed = sidecars.into_iter().try_for_each(|it| it.top.commit());
    committed.map_err(|error| blame(paths::live_folder(), &error))
}

fn replace_snapshot(
    snapshot: &Payload,
    settings: Option<Settings>,
    known: &mut KnownFiles,
) -> io::Result<()> {
    let Some(file) = file_of(None, settings) else {
        return withdraw();
    };
    if let Some(prepared) = prepare(&file, snapshot, known)? {
        let old = retired::remember_live();
        prepared.top.commit()?;
        old.inspect(|link| retired::retire_now(link));
    }
    Ok(())
}

fn withdraw() -> io::Result<()> {
    retired::remember_live();
    files::remove(paths::live_snapshot())?;
    retired::sweep(retired::KEEP_AT_MOST);
    Ok(())
}

/// `None` if the files hold the payload already. Where there is no room, the retired snapshots make
/// way.
fn prepare(
    file: &LiveFile,
    payload: &Payload,
    known: &mut KnownFiles,
) -> io::Result<Option<Prepared>> {
    file.prepare(payload, known).or_else(|_| {
        retired::sweep(0);
        file.prepare(payload, known)
    })
}
