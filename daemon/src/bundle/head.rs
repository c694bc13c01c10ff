//! The head's side: writes bundles into a folder.

use std::collections::BTreeMap;
use std::io;
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use anyhow::{anyhow, ensure};
use nsswarm_core::{
    Blocks, Edition, EditionId, Leads, Revision, Sidecar, Trail, config, paths, shared_payloads,
};
use parking_lot::Mutex;

use super::chain::{Checker, Verified};
use super::cipher::Cipher;
use super::keys::SigningKey;
use super::manifest::{self, BLOCKS_EXTENSION, Manifest};
use super::payload::Link;
use super::prune;
use super::series::{NextPayload, Series};
use crate::folder::{DiskFolder, Folder, one_piece};
use crate::node::Publication;

/// Old files are removed at the first bundle after so long, or after so many bundles.
const PRUNE_EVERY: (Duration, usize) = (Duration::from_secs(30), 16);

/// A file in the durable folder of a head that has encrypted. With it, the head knows that its
/// secret is lost even if the published folder is lost too.
const MARKER: &str = "encrypts";
const MARKER_TEXT: &[u8] = b"While this file exists, this head publishes no readable bundle.\n";

/// What a head is to publish.
pub(crate) struct Bundle {
    pub revision: Revision,
    pub edition: Edition,
    pub blocks: Blocks,
    pub pinned: Option<EditionId>,
    pub forced: Option<u64>,
    pub is_bind_refused: bool,
    pub leads: Leads,
    /// The deltas that led to the edition.
    pub trail: Trail,
}

impl Bundle {
    /// `None` unless the node may sign the publication.
    pub(crate) fn of(publication: &Publication) -> Option<Self> {
        Some(Self {
            revision: publication.revision.clone()?,
            edition: publication.edition.clone()?,
            blocks: publication.state().blocks.clone(),
            forced: publication.state().forced,
            is_bind_refused: publication.state().is_bind_refused,
            leads: publication.state().leads(),
            pinned: publication.state().pin.clone(),
            trail: publication.trail.clone(),
        })
    }
}

/// It goes by what the folder holds, so it mends whatever was removed or damaged there.
pub(crate) struct Head {
    folder: Box<dyn Folder>,
    key: SigningKey,
    has_long_poll: bool,
    /// Where `MARKER` is still to be written.
    unmarked: Mutex<Option<DiskFolder>>,
    /// Whether the folder is known to hold no file of another cipher.
    is_swept: AtomicBool,
    /// The manifest that was written or verified last.
    signed: Mutex<Option<Signed>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// `None` is the snapshot.
    series: BTreeMap<Option<Sidecar>, Series>,
    verified: Verified,
    /// When old files were last removed, and how many bundles have been written since.
    pruned: Option<(SystemTime, usize)>,
}

/// A manifest that is in the head's folder, with all the files that it names.
#[derive(Clone, PartialEq)]
pub(crate) struct Signed {
    pub manifest: Manifest,
    pub text: Arc<[u8]>,
}

impl Head {
    /// Reads the key. It leaves the folder alone, since that may be on a hung mount.
    pub(crate) fn open(config: &config::Publish) -> anyhow::Result<Self> {
        let folder = Box::new(DiskFolder::public(&config.directory));
        let key = SigningKey::load(&config.signing_key_file)?;
        ensure_secret_is_not_lost(&key)?;
        let head = Self::new(folder, key, config.listen.is_some());
        if !head.is_readable() {
            *head.unmarked.lock() = Some(DiskFolder::private(paths::durable_folder()));
        }
        Ok(head)
    }

    pub(crate) fn new(folder: Box<dyn Folder>, key: SigningKey, has_long_poll: bool) -> Self {
        Self {
            folder,
            key,
            has_long_poll,
            unmarked: Mutex::default(),
            is_swept: AtomicBool::new(false),
            signed: Mutex::default(),
            memory: Mutex::default(),
        }
    }

    pub(crate) fn directory(&self) -> &Path {
        self.folder.path()
    }

    /// Whether its key has no secret.
    pub(crate) fn is_readable(&self) -> bool {
        self.key.cipher() == Cipher::Readable
    }

    /// After `Ok`, the folder has the bundle, even after a power cut.
    pub(crate) fn publish(&self, bundle: &Bundle, now: SystemTime) -> anyhow::Result<()> {
        self.publish_after(self.manifest(), bundle, now)
    }

    /// `previous` is the manifest that patches are to lead on from.
    fn publish_after(
        &self,
        previous: Option<Manifest>,
        bundle: &Bundle,
        now: SystemTime,
    ) -> anyhow::Result<()> {
        ensure!(
            !self.is_readable() || !manifest::is_encrypted(&self.read(manifest::FILE_NAME)),
            lost_secret(&self.key)
        );
        let mut written = self.write_bundle(previous.as_ref(), bundle, now);
        if let Err(StorageFull | QuotaExceeded) = written.as_ref().map_err(io::Error::kind) {
            self.remove_unused_files();
            written = self.write_bundle(previous.as_ref(), bundle, now);
        }
        written.map_err(|error| {
            anyhow!(
                "cannot publish to {}: {error}; it must have room, and be writable by the daemon's \
                 user",
                self.directory().display()
            )
        })
    }

    /// Writes `MARKER`, if that is still to do. A full disk must not keep a bundle from the nodes.
    fn mark(&self) {
        let mut unmarked = self.unmarked.lock();
        if let Some(folder) = &*unmarked
            && (folder.path().join(MARKER).exists()
                || folder.write(MARKER, one_piece(MARKER_TEXT)).is_ok())
        {
            *unmarked = None;
        }
    }

    /// Makes the folder a seed, with no file of an earlier one. False if only its time is new.
    pub(crate) fn write_seed(&self, bundle: &Bundle) -> anyhow::Result<bool> {
        let content = || {
            let manifest = self.manifest()?;
            let edition = manifest.info().ok()?.edition;
            Some((edition, manifest.blocks, manifest.cipher))
        };
        let before = content();
        self.publish_after(None, bundle, SystemTime::now())?;
        self.remove_unused_files();
        Ok(before != content())
    }

    /// The manifest in the folder, if this head signed it.
    pub(crate) fn signed(&self) -> Option<Signed> {
        let text = self.read(manifest::FILE_NAME);
        let mut known = self.signed.lock();
        if known.as_ref().is_none_or(|known| *known.text != *text) {
            let manifest = Manifest::verify(&text, &self.key.public()).ok();
            let text = text.into();
            *known = manifest.map(|manifest| Signed { manifest, text });
        }
        known.clone()
    }

    fn manifest(&self) -> Option<Manifest> {
        Some(self.signed()?.manifest)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.folder.read(name).ok().flatten().unwrap_or_default()
    }

    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.folder.write(name, one_piece(content))
    }

    fn checker<'a>(&'a self, cipher: Cipher, verified: &'a mut Verified) -> Checker<'a> {
        Checker {
            folder: &*self.folder,
            cipher,
            verified,
        }
    }

    /// Removes all of our files that the bundle in the folder does not need.
    fn remove_unused_files(&self) {
        let verified = &mut self.memory.lock().verified;
        let in_use = |manifest: Manifest| {
            self.checker(manifest.cipher, verified)
                .files_in_use(&manifest)
        };
        prune::unused_files(
            &*self.folder,
            &self.manifest().map(in_use).unwrap_or_default(),
        );
    }

    fn write_bundle(
        &self,
        previous: Option<&Manifest>,
        bundle: &Bundle,
        now: SystemTime,
    ) -> io::Result<()> {
        let cipher = self.key.cipher();
        // No file of another cipher is used again, so a new secret begins a new chain of patches.
        let previous = previous.filter(|it| it.cipher == cipher);
        let memory = &mut *self.memory.lock();
        let mut files = self.checker(cipher, &mut memory.verified);
        let mut manifest = Manifest {
            cipher,
            revision: bundle.revision.clone(),
            payloads: Vec::new(),
            blocks: self.write_blocks(&bundle.blocks)?,
            has_long_poll: self.has_long_poll,
            pinned: bundle.pinned.clone(),
            forced: bundle.forced,
            is_bind_refused: bundle.is_bind_refused,
            leads: bundle.leads.clone(),
        };
        for sidecar in shared_payloads() {
            let Some(payload) = bundle.edition.payload(sidecar) else {
                memory.series.remove(&sidecar);
                continue;
            };
            let next = NextPayload {
                sidecar,
                payload,
                before: previous.and_then(|it| it.file(sidecar)),
                trail: &bundle.trail,
            };
            let series = memory.series.entry(sidecar).or_default();
            manifest.payloads.push(series.write(&next, &mut files)?);
        }
        if previous != Some(&manifest) {
            let text: Arc<[u8]> = manifest.sign(&self.key).as_bytes().into();
            self.write(manifest::FILE_NAME, &text)?;
            let manifest = manifest.clone();
            *self.signed.lock() = Some(Signed { manifest, text });
        }
        let (interval, most_bundles) = PRUNE_EVERY;
        let is_recent = |time: SystemTime| now.duration_since(time).is_ok_and(|age| age < interval);
        let wholes = |it: &Manifest| Vec::from_iter(it.payloads.iter().map(|file| file.whole));
        let has_new_base = previous.map(wholes) != Some(wholes(&manifest));
        match &mut memory.pruned {
            Some((time, count)) if is_recent(*time) && *count < most_bundles && !has_new_base => {
                *count += 1
            }
            pruned => {
                let in_use = files.files_in_use(&manifest);
                prune::old_files(&*self.folder, &manifest, &in_use, now);
                memory.verified.keep_only(&in_use);
                *pruned = Some((now, 0));
            }
        }
        self.mark();
        if !self.is_swept.load(Relaxed) || previous.is_none() {
            self.is_swept.store(false, Relaxed);
            prune::files_of_other_ciphers(&*self.folder, &manifest)?;
            self.is_swept.store(true, Relaxed);
        }
        Ok(())
    }

    fn write_blocks(&self, blocks: &Blocks) -> io::Result<Option<Link>> {
        if *blocks == Blocks::default() {
            return Ok(None);
        }
        let (link, content) = Link::seal(self.key.cipher(), blocks.to_json());
        let name = link.file_name(None, BLOCKS_EXTENSION);
        if self.read(&name) != content {
            self.write(&name, &content)?;
        }
        Ok(Some(link))
    }
}

/// Fails if this host has published encrypted bundles, and its key now has no secret.
pub(crate) fn ensure_secret_is_not_lost(key: &SigningKey) -> anyhow::Result<()> {
    let is_lost = key.cipher() == Cipher::Readable && paths::durable_folder().join(MARKER).exists();
    ensure!(!is_lost, lost_secret(key));
    Ok(())
}

fn lost_secret(key: &SigningKey) -> String {
    format!(
        "{} is missing, and earlier bundles were encrypted; copy it back from a node, or make a \
         new one with `nsswarm keygen --out KEY --secret add` and give it to every node; then run \
         `nsswarm reload`",
        key.secret_file().display()
    )
}
