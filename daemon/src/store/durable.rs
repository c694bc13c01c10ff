//! What a node needs to answer at once after a reboot, and to go on from where it was.
//!
//! Each file is replaced by a rename, so a crash leaves the old one or the new. `snapshot` alone is enough to answer.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::Settings;
use serde::{Deserialize, Serialize};

use super::{Draft, PRIVATE, PUBLIC};
use crate::cache::{Counts, Generation};
use crate::paths;
use crate::refresh::guard::Hold;
use crate::source::{Entries, Hashes};

const STATE_FORMAT: u32 = 1;
/// The last byte is the format.
const ENTRIES_MAGIC: &[u8; 16] = b"nsswarm entries\x01";

/// `state.json`: small, and written after every check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    format: u32,
    /// The `[source]` and `[accounts]` settings of the last full fetch.
    pub settings: serde_json::Value,
    pub checked: Option<SystemTime>,
    pub fetched: Option<SystemTime>,
    /// What the last accepted full fetch held.
    pub baseline: Option<Counts>,
    pub hold: Option<Hold>,
}

/// `entries`: what a snapshot was built from, so that updates apply after a restart.
#[derive(Clone, Default, bincode::Encode, bincode::Decode)]
pub struct Basis {
    pub entries: Arc<Entries>,
    pub marker: String,
    /// Digests of the entries in the last fetch that the guard refused.
    pub refused: Arc<Vec<u64>>,
}

impl State {
    /// As after a full fetch with these counts.
    pub fn guarding(settings: serde_json::Value, baseline: Counts) -> Self {
        Self { settings, baseline: Some(baseline), ..Self::default() }
    }
}

pub struct Save {
    pub generation: Arc<Generation>,
    pub hashes: Option<Arc<Generation>>,
    pub basis: Option<Basis>,
    pub state: State,
}

fn file(name: &str) -> PathBuf {
    paths::durable_folder().join(name)
}

/// Moves a file that cannot be used out of the way, where an admin can still look at it.
fn or_set_aside<T>(path: &Path, read: anyhow::Result<Option<T>>) -> Option<T> {
    read.unwrap_or_else(|error| {
        let aside = path.with_added_extension("damaged");
        tracing::warn!("{error:#}; it is set aside as {}, and will be fetched again", aside.display());
        let _ = fs::rename(path, aside);
        None
    })
}

fn read_with<T>(path: &Path, decode: fn(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    let read = || -> anyhow::Result<_> {
        let Some((mut file, size)) = super::open_trusted(path)? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(size);
        file.read_to_end(&mut bytes)?;
        decode(&bytes).map(Some)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

pub fn snapshot() -> Option<Generation> {
    let path = paths::durable_snapshot();
    or_set_aside(&path, super::read_snapshot(&path))
}

pub fn state() -> anyhow::Result<Option<State>> {
    read_with(&file("state.json"), decode_state)
}

fn decode_state(bytes: &[u8]) -> anyhow::Result<State> {
    let state: State = serde_json::from_slice(bytes)?;
    ensure!(state.format == STATE_FORMAT, "it has format {}, which this release does not know", state.format);
    Ok(state)
}

/// The basis of the snapshot with this id, if that is the one stored.
pub fn basis(id: [u8; 32]) -> Option<Basis> {
    let path = file("entries");
    or_set_aside(&path, read_with(&path, decode_basis)).filter(|(of, _)| *of == id).map(|(_, basis)| basis)
}

fn decode_basis(bytes: &[u8]) -> anyhow::Result<([u8; 32], Basis)> {
    let rest = bytes.strip_prefix(ENTRIES_MAGIC).context("it is damaged, or of a later release")?;
    let (hash, body) = rest.split_first_chunk::<32>().context("it is cut short")?;
    ensure!(blake3::hash(body) == *hash, "it is damaged: its hash does not match");
    Ok(bincode::decode_from_slice(body, bincode::config::standard())?.0)
}

pub fn hashes() -> Hashes {
    or_set_aside(paths::hashes(), super::read_snapshot(paths::hashes())).as_ref().map(hashes_in).unwrap_or_default()
}

fn hashes_in(overlay: &Generation) -> Hashes {
    let records = overlay.snapshot().records(Table::Shadow).into_iter().flatten().flatten();
    let keyed = records.filter_map(|record| {
        let shadow = record.shadow().ok()?;
        Some((shadow.tag.to_vec(), record.string(shadow.password).to_vec()))
    });
    keyed.collect()
}

/// Writes what differs from the last time.
#[derive(Default)]
pub struct Writer {
    snapshot: Option<[u8; 32]>,
    hashes: Option<[u8; 32]>,
    /// A marker alone is not worth writing the entries again: an older one is only a little more to read.
    basis: Option<([u8; 32], Basis)>,
}

impl Writer {
    /// `snapshot` is the id of the one on disk.
    pub fn new(snapshot: Option<[u8; 32]>) -> Self {
        Self { snapshot, ..Self::default() }
    }

    pub fn save(&mut self, mut save: Save) -> anyhow::Result<()> {
        let folder = paths::durable_folder();
        super::make_folder(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        let id = save.generation.id;
        // First, since nothing else serves hashes, and a failure below must not keep an old password alive.
        let hashes = self.save_hashes(save.hashes.as_deref(), save.basis.is_some());
        if self.snapshot != Some(id) || !paths::durable_snapshot().exists() {
            write_snapshot(&paths::durable_snapshot(), PUBLIC, &save.generation)?;
            self.snapshot = Some(id);
        }
        save.state.format = STATE_FORMAT;
        let state = write(&file("state.json"), PRIVATE, &[&serde_json::to_vec_pretty(&save.state)?]);
        if let Some(basis) = save.basis.filter(|basis| !self.has_written(id, basis)) {
            let body = bincode::encode_to_vec((id, &basis), bincode::config::standard())?;
            write(&file("entries"), PRIVATE, &[ENTRIES_MAGIC, blake3::hash(&body).as_bytes(), &body])?;
            self.basis = Some((id, basis));
        }
        hashes.and(state)
    }

    fn has_written(&self, id: [u8; 32], basis: &Basis) -> bool {
        let same = |old: &Basis| Arc::ptr_eq(&old.entries, &basis.entries) && old.refused == basis.refused;
        self.basis.as_ref().is_some_and(|(of, old)| *of == id && same(old)) && file("entries").exists()
    }

    /// Without a basis we do not know the hashes, and leave those on disk alone.
    fn save_hashes(&mut self, overlay: Option<&Generation>, known: bool) -> anyhow::Result<()> {
        let path = paths::hashes();
        match overlay {
            Some(overlay) if self.hashes == Some(overlay.id) && path.exists() => Ok(()),
            Some(overlay) => write_snapshot(path, PRIVATE, overlay).map(|()| self.hashes = Some(overlay.id)),
            None if known && path.exists() => {
                fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
            }
            None => Ok(()),
        }
    }
}

fn write_snapshot(path: &Path, mode: u32, generation: &Generation) -> anyhow::Result<()> {
    write(path, mode, &[super::header(generation, Settings::default()).bytes(), generation.payload()])
}

fn write(path: &Path, mode: u32, parts: &[&[u8]]) -> anyhow::Result<()> {
    let write = || {
        let draft = Draft::write(path, mode, parts)?.owned()?;
        draft.file.sync_all()?;
        draft.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use nsswarm_proto::snapshot::HEADER_SIZE;

    use super::*;
    use crate::accounts::{self, Rules};

    const ENTRIES_1: &[u8] = include_bytes!("fixtures/entries-1");

    #[test]
    fn a_durable_folder_of_format_1_opens_whole() {
        let state = decode_state(include_bytes!("fixtures/state-1.json")).unwrap();
        let counts = Counts { users: 1, groups: 1, memberships: 2, shadow: 1, netgroups: 1 };
        assert_eq!(state.baseline, Some(counts));
        assert!(state.checked.is_some() && state.hold.unwrap().cause.starts_with("groups would shrink"));

        let overlay = Generation::new(include_bytes!("fixtures/hashes-1")[HEADER_SIZE..].into()).unwrap();
        let hashes = hashes_in(&overlay);
        assert_eq!(hashes, Hashes::from([(b"passwd: ana".into(), b"$6$made$up".into())]));

        let (id, basis) = decode_basis(ENTRIES_1).unwrap();
        let rules =
            Rules { accounts: serde_json::from_value(state.settings["accounts"].clone()).unwrap(), ..Rules::default() };
        let built = accounts::build(&basis.entries, &hashes, &rules).unwrap();
        assert_eq!((blake3::hash(&built.payload), built.skipped.len()), (id.into(), 1));
        assert!(!ENTRIES_1.windows(3).any(|bytes| bytes == b"$6$"));
    }

    #[test]
    fn damaged_entries_are_refused() {
        for at in 0..ENTRIES_1.len() {
            let mut bytes = ENTRIES_1.to_vec();
            bytes[at] ^= 1;
            assert!(decode_basis(&bytes).is_err() && decode_basis(&ENTRIES_1[..at]).is_err());
        }
    }
}
