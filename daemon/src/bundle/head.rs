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
    Blocks, Edition, EditionId, Payload, Revision, Sidecar, Trail, config, paths, shared_payloads,
};
use parking_lot::Mutex;

use super::cipher::Cipher;
use super::keys::SigningKey;
use super::manifest::{self, BLOCKS_EXTENSION, Manifest};
use super::patch::{self, Patch};
use super::payload::{Link, Packing, PayloadFile};
use super::prune;
use crate::folder::Durability::{self, Synced, Unsynced};
use crate::folder::{DiskFolder, Folder, one_piece};
use crate::node::Publication;

/// A change waits for its whole file, which few nodes read. So a payload of this size or more is
/// packed quickly at first, and tightly once it has stood for `SETTLED`.
const LARGE_PAYLOAD: usize = 1 << 20;
const SETTLED: Duration = Duration::from_secs(30);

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
    /// The edition published last, which saves unpacking it to make the next patch.
    published: Mutex<Option<Edition>>,
    /// When each payload that is still packed quickly was written. `None` is the snapshot.
    packed_quickly: Mutex<BTreeMap<Option<Sidecar>, SystemTime>>,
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
            published: Mutex::default(),
            packed_quickly: Mutex::default(),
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
        ensure!(
            !self.is_readable() || !manifest::is_encrypted(&self.read(manifest::FILE_NAME)),
            lost_secret(&self.key)
        );
        let mut written = self.write_bundle(bundle, now);
        if let Err(StorageFull | QuotaExceeded) = written.as_ref().map_err(io::Error::kind) {
            prune::unused_files(&*self.folder, self.manifest().as_ref());
            written = self.write_bundle(bundle, now);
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
                || folder.write(MARKER, one_piece(MARKER_TEXT), Synced).is_ok())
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
        self.publish(bundle, SystemTime::now())?;
        prune::unused_files(&*self.folder, self.manifest().as_ref());
        Ok(before != content())
    }

    /// The manifest in the folder, if this head signed it.
    pub(crate) fn signed(&self) -> Option<Signed> {
        let text = self.read(manifest::FILE_NAME);
        Some(Signed {
            manifest: Manifest::verify(&text, &self.key.public()).ok()?,
            text: text.into(),
        })
    }

    fn manifest(&self) -> Option<Manifest> {
        Some(self.signed()?.manifest)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        self.folder.read(name).ok().flatten().unwrap_or_default()
    }

    /// The content of a file, if it is what the link vouches for.
    fn content(&self, link: Link, name: &str) -> anyhow::Result<Vec<u8>> {
        Ok(link.open(self.key.cipher(), name, self.read(name))?)
    }

    fn write(&self, name: &str, content: &[u8], durability: Durability) -> io::Result<()> {
        self.folder.write(name, one_piece(content), durability)
    }

    fn write_bundle(&self, bundle: &Bundle, now: SystemTime) -> io::Result<()> {
        let cipher = self.key.cipher();
        // No file of another cipher is used again, so a new secret begins a new chain of patches.
        let previous = self.manifest().filter(|it| it.cipher == cipher);
        let mut manifest = Manifest {
            cipher,
            revision: bundle.revision.clone(),
            payloads: Vec::new(),
            blocks: self.write_blocks(&bundle.blocks)?,
            has_long_poll: self.has_long_poll,
            pinned: bundle.pinned.clone(),
            forced: bundle.forced,
            is_bind_refused: bundle.is_bind_refused,
        };
        for sidecar in shared_payloads() {
            if let Some(payload) = bundle.edition.payload(sidecar) {
                let before = previous.as_ref().and_then(|it| it.file(sidecar));
                let file = self.write_payload(sidecar, payload, before, &bundle.trail, now)?;
                manifest.payloads.push(file);
            }
        }
        if previous.as_ref() != Some(&manifest) {
            let text = manifest.sign(&self.key);
            self.write(manifest::FILE_NAME, text.as_bytes(), Synced)?;
        }
        *self.published.lock() = Some(bundle.edition.clone());
        prune::old_files(&*self.folder, &manifest, now);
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
            self.write(&name, &content, Synced)?;
        }
        Ok(Some(link))
    }

    /// Writes a payload's whole file and its patch, unless `before` is an intact file of it.
    fn write_payload(
        &self,
        sidecar: Option<Sidecar>,
        payload: &Payload,
        before: Option<&PayloadFile>,
        trail: &Trail,
        now: SystemTime,
    ) -> io::Result<PayloadFile> {
        let packed_quickly = self.packed_quickly.lock().get(&sidecar).copied();
        let is_due_for_packing = packed_quickly.is_some_and(|since| since + SETTLED <= now);
        if let Some(before) = before
            && before.id == payload.id
            && !is_due_for_packing
            && Link::to(&self.read(&before.file_name())) == before.whole
        {
            return Ok(before.clone());
        }
        let is_change = before.is_some_and(|before| before.id != payload.id);
        let packing = if is_change && payload.bytes().len() >= LARGE_PAYLOAD {
            Packing::Quick
        } else {
            Packing::Tight
        };
        let (mut file, content) = PayloadFile::pack(sidecar, payload, packing, self.key.cipher())?;
        self.write(&file.file_name(), &content, Synced)?;
        match packing {
            Packing::Quick => self.packed_quickly.lock().insert(sidecar, now),
            Packing::Tight => self.packed_quickly.lock().remove(&sidecar),
        };
        match before {
            Some(before) if is_change => match self.make_patch(before, payload, trail) {
                Ok(patch) if patch.len() as u64 <= patch::budget(&file) => {
                    let (link, patch) = Link::seal(self.key.cipher(), patch);
                    let name = link.file_name(sidecar, patch::EXTENSION);
                    // A patch that a power cut damages only makes nodes take the whole file.
                    self.write(&name, &patch, Unsynced)?;
                    file.patch = Some(link);
                }
                Ok(_not_worth_reading) => {}
                Err(error) => tracing::info!("nodes will fetch this bundle whole: {error:#}"),
            },
            Some(before) => file.patch = before.patch,
            None => {}
        }
        Ok(file)
    }

    /// The content of the patch that leads from `before` to `payload`.
    fn make_patch(
        &self,
        before: &PayloadFile,
        payload: &Payload,
        trail: &Trail,
    ) -> anyhow::Result<Vec<u8>> {
        let step = trail.delta(before.sidecar, &*self.payload_of(before)?, payload);
        let mut latest = None;
        if let (Some(link), Some(name)) = (before.patch, before.patch_name())
            && let Ok(content) = self.content(link, &name)
        {
            latest = Patch::decode(&content).ok().map(|patch| (link, patch));
        }
        Patch::after(latest, step)
    }

    /// The payload that a file of the folder holds.
    fn payload_of(&self, file: &PayloadFile) -> anyhow::Result<Arc<Payload>> {
        if let Some(edition) = &*self.published.lock()
            && let Some(payload) = edition.payload(file.sidecar)
            && payload.id == file.id
        {
            return Ok(Arc::clone(payload));
        }
        let content = self.content(file.whole, &file.file_name())?;
        Ok(Arc::new(file.unpack(&content)?))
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
