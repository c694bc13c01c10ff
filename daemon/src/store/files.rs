//! The large files beside the database. Each is named `WHAT.HASH`, and never changes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail};
use nsswarm_core::guard::Held;
use nsswarm_core::{
    Base, Edition, Payload, Replica, Sidecar, checksum, shared_payloads, two_threads,
};
use nsswarm_host::files::header_of_whole;
use nsswarm_proto::Table;
use nsswarm_proto::snapshot::{HEADER_SIZE, Header, Settings};

use super::Contents;
use super::root::{Checkpoint, EditionFiles, Root};
use crate::folder::{Folder, Pieces, one_piece};

/// The label of an overlay is that of its base with this added.
const OVERLAY: &str = "-overlay";

#[derive(Clone)]
pub(super) struct Files(pub Arc<dyn Folder>);

fn label(sidecar: Option<Sidecar>) -> &'static str {
    sidecar.map_or("snapshot", Sidecar::name)
}

/// What a file holds, and its hash, if it has a name of the store's.
fn split_name(name: &str) -> Option<(&str, blake3::Hash)> {
    let (label, hash) = name.split_once('.')?;
    Some((label, blake3::Hash::from_hex(hash).ok()?))
}

/// The password hashes, if anybody has one.
pub(super) fn hashes_of(edition: &Edition) -> Option<&Arc<Payload>> {
    let hashes = edition.sidecar(Sidecar::Hashes);
    hashes.filter(|hashes| hashes.snapshot().count(Table::Shadow) > 0)
}

impl Files {
    /// The names of the store's files.
    pub(super) fn names(&self) -> BTreeSet<String> {
        let names = self.0.names().into_iter();
        names.filter(|name| split_name(name).is_some()).collect()
    }

    /// Whether a store has been here, going by the files that it leaves.
    pub(super) fn show_earlier_life(&self) -> bool {
        let mut names = self.0.names().into_iter();
        names.any(|name| split_name(&name).is_some() || name == "store.db.damaged")
    }

    /// Removes the files that `root` does not refer to.
    pub(super) fn remove_unused(&self, root: &Root) {
        for name in self.names() {
            if !root.files().any(|used| *used == name) {
                let _ = self.0.remove(&name);
            }
        }
    }

    /// Writes a file unless it is there, and gives its name.
    fn keep(&self, label: &str, hash: blake3::Hash, content: Pieces) -> anyhow::Result<String> {
        let name = format!("{label}.{hash}");
        if self.0.about(&name).is_none() {
            let written = self.0.write(&name, content);
            written.with_context(|| format!("cannot write to {}", self.0.path().display()))?;
        }
        Ok(name)
    }

    /// Reads a file, and checks it with `open`, which gives its value and its hash. A damaged file
    /// is set aside, where an admin can still look at it.
    fn read<T>(
        &self,
        name: &str,
        open: impl FnOnce(Vec<u8>) -> Option<(T, blake3::Hash)>,
    ) -> anyhow::Result<T> {
        let (label, hash) = split_name(name).context("the store names an unknown file")?;
        let cause = match self.0.read(name).map(|bytes| bytes.map(open)) {
            Ok(Some(Some((value, found)))) if found == hash => return Ok(value),
            Ok(Some(_)) => "it is damaged".to_owned(),
            Ok(None) => "it is missing".to_owned(),
            Err(error) => error.to_string(),
        };
        let _ = self.0.rename(name, &format!("{label}.damaged"));
        bail!("cannot use {}: {cause}", self.0.path().join(name).display())
    }

    pub(super) fn read_bytes(&self, name: &str) -> anyhow::Result<Vec<u8>> {
        self.read(name, |bytes| {
            let hash = blake3::hash(&bytes);
            Some((bytes, hash))
        })
    }

    pub(super) fn keep_edition(&self, edition: Option<&Edition>) -> anyhow::Result<EditionFiles> {
        let mut files = EditionFiles::new();
        for sidecar in shared_payloads() {
            if let Some(payload) = edition.and_then(|edition| edition.payload(sidecar)) {
                let (label, base) = (label(sidecar), payload.base());
                let pieces = std::iter::once_with(|| {
                    base.assert_intact();
                    base.bytes().into()
                });
                files.insert(label.into(), self.keep(label, base.hash, Box::new(pieces))?);
                if let Some(overlay) = payload.overlay() {
                    let label = format!("{label}{OVERLAY}");
                    let name = self.keep(&label, blake3::hash(overlay), one_piece(overlay))?;
                    files.insert(label, name);
                }
            }
        }
        Ok(files)
    }

    pub(super) fn read_edition(&self, files: &EditionFiles) -> anyhow::Result<Option<Edition>> {
        let mut payloads = Vec::new();
        for sidecar in shared_payloads() {
            if let Some(name) = files.get(label(sidecar)) {
                let base = self.read(name, |bytes| {
                    let base = Base::owned(bytes).ok()?;
                    let hash = base.hash;
                    Some((Arc::new(base), hash))
                })?;
                let overlay = files.get(&format!("{}{OVERLAY}", label(sidecar)));
                let overlay = overlay.map(|name| self.read_bytes(name)).transpose()?;
                let payload = Payload::layered(base, overlay)?;
                payloads.push((sidecar, Arc::new(payload)));
            }
        }
        Ok(Edition::of_payloads(payloads))
    }

    /// Writes the latest edition and the replicas whole.
    pub(super) fn keep_checkpoint(&self, contents: &Contents) -> anyhow::Result<Checkpoint> {
        let latest = contents.latest.as_ref();
        let replicas = contents.replicas.iter().map(|stored| {
            let name = stored.as_ref().map(|replica| self.keep_replica(replica));
            name.transpose()
        });
        let (edition, replicas) = two_threads::join(
            latest.map_or(0, |it| it.snapshot.snapshot().count(Table::Users)),
            || self.keep_edition(latest),
            || replicas.collect::<anyhow::Result<_>>(),
        );
        Ok(Checkpoint {
            sequence: contents.sequence,
            edition: edition?,
            replicas: replicas?,
            ..Checkpoint::default()
        })
    }

    fn keep_replica(&self, replica: &Replica) -> anyhow::Result<String> {
        let mut hasher = blake3::Hasher::new();
        for piece in replica.to_stored() {
            hasher.update(&piece);
        }
        let pieces = Box::new(replica.to_stored().map(Cow::Owned));
        self.keep("replica", hasher.finalize(), pieces)
    }

    pub(super) fn keep_held(&self, held: &Held) -> anyhow::Result<Option<String>> {
        if held.is_empty() {
            return Ok(None);
        }
        let bytes = held.to_stored();
        self.keep("held", blake3::hash(&bytes), one_piece(&bytes))
            .map(Some)
    }

    pub(super) fn read_held(&self, name: &str) -> anyhow::Result<Held> {
        Held::from_stored(&self.read_bytes(name)?).context("the guard's hold is of a later release")
    }

    /// Makes the file `hashes`, which root's lookups read, hold these password hashes. There is no
    /// such file while nobody has one. Gives their id, if there are any.
    ///
    /// `stored` is the id of those that were written last.
    pub(super) fn keep_hashes(
        &self,
        edition: &Edition,
        stored: Option<&str>,
    ) -> anyhow::Result<Option<String>> {
        let name = Sidecar::Hashes.name();
        let failure = || format!("cannot write {}", self.0.path().join(name).display());
        let exists = self.0.about(name).is_some();
        let Some(hashes) = hashes_of(edition) else {
            if exists {
                self.0
                    .remove(name)
                    .and_then(|()| self.0.sync())
                    .with_context(failure)?;
            }
            return Ok(None);
        };
        let id = hashes.id.to_string();
        if !exists || stored != Some(&id) {
            // It is written whole, so that no earlier password stays on the disk.
            let whole = hashes.folded();
            let header = header_of_whole(&whole, Settings::default());
            let pieces = || Box::new([header.bytes(), whole.bytes()].map(Cow::from).into_iter());
            let write = || self.0.write(name, pieces());
            if write().is_err() {
                // On a full disk the old passwords make way.
                let _ = self.0.remove(name);
                write().with_context(failure)?;
            }
        }
        Ok(Some(id))
    }

    /// A damaged file is set aside, since the hashes can be fetched again.
    pub(super) fn read_hashes(&self) -> Option<Payload> {
        let name = Sidecar::Hashes.name();
        let open = |mut bytes: Vec<u8>| {
            let header = Header::read(&bytes, bytes.len()).ok()?;
            let payload = Payload::new(bytes.split_off(HEADER_SIZE)).ok()?;
            let is_intact = checksum(payload.base().hash) == header.checksum();
            is_intact.then_some(payload)
        };
        let hashes = self.0.read(name).transpose()?.ok().and_then(open);
        if hashes.is_none() {
            let path = self.0.path().join(name);
            tracing::warn!("{} is damaged, and will be fetched again", path.display());
            let _ = self.0.rename(name, "hashes.damaged");
        }
        hashes
    }
}
