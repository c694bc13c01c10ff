//! Keeps the durable folder up to date.
//!
//! A change rewrites the large files whole. So during a burst they are put off, and what a crash then loses the next
//! check brings back, since the stored sync cookie is as old as the stored entries. Deletions are never put off.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use nsswarm_core::edition::{Edition, Sidecar};
use nsswarm_core::paths;
use nsswarm_core::payload::{Payload, PayloadId};
use nsswarm_core::saved::{Basis, State};
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_host::files;
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::Settings;

use super::entries_file::{self, Stored};
use super::{entries_path, state_file, state_path};
use crate::publish::output::{Output, Publication};

/// After a write, the next waits for as long as this rate would have taken for it.
const BYTES_A_SECOND: f64 = (1 << 20) as f64;

#[derive(Default)]
pub struct Writer {
    /// What the file `entries` was last written for.
    entries: Option<EntriesMark>,
    /// When the edition on disk was last known to be current.
    checked: Option<SystemTime>,
    /// The id of the edition that the entries in hand give.
    latest: Option<String>,
    urgency: u64,
    /// The large files are not written again before this time, unless that is urgent.
    rested: Option<Instant>,
    is_behind: bool,
}

/// A sync cookie alone is not worth writing the entries again: an older one is only a little more to read.
#[derive(PartialEq)]
struct EntriesMark {
    snapshot: PayloadId,
    sidecars: Vec<PayloadId>,
    /// Under a pin the entries change while the snapshot does not.
    latest: Option<String>,
    size: usize,
    refused: PayloadId,
}

impl Output for Writer {
    fn write(&mut self, publication: &Publication) -> anyhow::Result<()> {
        self.is_behind = false;
        let Some(edition) = publication.edition() else {
            return Ok(());
        };
        let basis = publication
            .saved
            .basis
            .as_ref()
            .filter(|basis| !basis.is_outdated);
        self.latest = publication.latest.as_ref().map(Edition::id);
        let folder = paths::durable_folder();
        atomic::make_folder(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        // The hashes come first, since nothing else serves them, and a failure below must not keep an old password alive.
        let hashes = write_payload(paths::hashes(), atomic::PRIVATE, hashes_of(edition));

        let is_urgent = publication.urgency != self.urgency;
        let is_rested = self.rested.is_none_or(|rested| Instant::now() >= rested);
        let mut large = Ok(());
        if is_urgent || is_rested {
            large = self.write_large(edition, basis);
        } else {
            self.is_behind = !self.holds(edition, basis);
        }
        if large.is_ok() && !self.is_behind {
            self.urgency = publication.urgency;
            self.checked = publication.checked();
        }
        let mut state = publication.saved.state.clone();
        state.checked = self.checked;
        // The entries on disk may then be older than the last full fetch, or stem from other settings.
        if large.is_err() {
            state.fetched = None;
        }
        hashes.and(large).and(write_state(&state))
    }

    fn due(&self) -> Option<Instant> {
        if self.is_behind { self.rested } else { None }
    }
}

impl Writer {
    /// `checked` is the stored time, which stays until a newer edition is on disk.
    pub fn new(checked: Option<SystemTime>) -> Self {
        Self {
            checked,
            ..Self::default()
        }
    }

    fn holds(&self, edition: &Edition, basis: Option<&Basis>) -> bool {
        let holds = |path: &Path, payload: Option<&Payload>| match payload {
            Some(payload) => files::holds(path, payload, Settings::default()),
            None => !path.exists(),
        };
        public_files(edition).all(|(path, payload)| holds(&path, payload))
            && self.holds_entries(edition, basis)
    }

    fn holds_entries(&self, edition: &Edition, basis: Option<&Basis>) -> bool {
        basis.is_none_or(|basis| {
            self.entries == Some(EntriesMark::of(edition, basis, self.latest.clone()))
                && entries_path().exists()
        })
    }

    fn write_large(&mut self, edition: &Edition, basis: Option<&Basis>) -> anyhow::Result<()> {
        let mut bytes = 0;
        for (path, payload) in public_files(edition) {
            bytes += write_payload(&path, atomic::PUBLIC, payload)?;
        }
        if let Some(basis) = basis
            && !self.holds_entries(edition, Some(basis))
        {
            let hashes = hashes_of(edition).map(|hashes| hashes.id);
            write_entries(&Stored {
                snapshot: edition.snapshot.id,
                hashes,
                basis: basis.clone(),
            })?;
            self.entries = Some(EntriesMark::of(edition, basis, self.latest.clone()));
            bytes += basis.entries.size();
        }
        if bytes > 0 {
            self.rested =
                Some(Instant::now() + Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND));
        }
        Ok(())
    }
}

impl EntriesMark {
    fn of(edition: &Edition, basis: &Basis, latest: Option<String>) -> Self {
        let mut refused = blake3::Hasher::new();
        for digest in basis.refused.iter() {
            refused.update(&digest.to_le_bytes());
        }
        Self {
            snapshot: edition.snapshot.id,
            sidecars: edition
                .sidecars
                .values()
                .map(|sidecar| sidecar.id)
                .collect(),
            latest,
            size: basis.entries.size(),
            refused: refused.finalize(),
        }
    }
}

/// A node on which nobody has a hash has no file for them.
fn hashes_of(edition: &Edition) -> Option<&Payload> {
    let hashes = edition.sidecar(Sidecar::Hashes)?;
    if hashes.snapshot().count(Table::Shadow) == 0 {
        None
    } else {
        Some(hashes)
    }
}

/// Each file that every user may read, with the payload that it should hold, if it should exist.
fn public_files(edition: &Edition) -> impl Iterator<Item = (std::path::PathBuf, Option<&Payload>)> {
    let sidecars = Sidecar::ALL
        .into_iter()
        .filter(|sidecar| !sidecar.is_secret());
    let sidecars = sidecars.map(|sidecar| {
        (
            paths::durable_sidecar(sidecar),
            edition.sidecar(sidecar).map(|payload| &**payload),
        )
    });
    sidecars.chain([(paths::durable_snapshot(), Some(&*edition.snapshot))])
}

/// Makes the file hold the payload, or removes it if there is none. Returns the bytes written.
fn write_payload(path: &Path, mode: u32, payload: Option<&Payload>) -> anyhow::Result<usize> {
    let write = || {
        let Some(payload) = payload else {
            if files::remove(path)? {
                atomic::sync_folder_of(path)?;
            }
            return std::io::Result::Ok(0);
        };
        if files::holds(path, payload, Settings::default()) {
            return Ok(0);
        }
        files::temp_file(path, mode, payload, Settings::default())?.commit_durably(true)?;
        Ok(payload.bytes().len())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_entries(stored: &Stored) -> anyhow::Result<()> {
    let path = entries_path();
    let write = || {
        let draft = TempFile::write(&path, atomic::PRIVATE, &[])?.owned()?;
        entries_file::write(stored, draft.file())?;
        draft.commit_durably(true)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn write_state(state: &State) -> anyhow::Result<()> {
    let path = state_path();
    let text = state_file::encode(state)?;
    if std::fs::read(&path).is_ok_and(|stored| stored == text) {
        return Ok(());
    }
    let write = || {
        TempFile::write(&path, atomic::PRIVATE, &[&text])?
            .owned()?
            .commit_durably(true)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
