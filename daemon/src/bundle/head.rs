//! The head's side: writes bundles into a folder.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwapOption;
use nsswarm_core::config;
use nsswarm_core::edition::{Edition, Sidecar, Sidecars};
use nsswarm_core::payload::Payload;
use nsswarm_core::report::CLOCK_TOLERANCE;
use nsswarm_core::steering::{Blocked, Steered, Steering};
use nsswarm_host::atomic::{self, TempFile};
use nsswarm_proto::Section;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::keys::SigningKey;
use super::manifest::{self, Manifest};
use super::patch::{self, Link, Patch};
use super::payload::{Packing, PayloadFile};
use super::prune;
use super::step::Step;
use crate::publish::output::{Output, Publication};

/// A change waits for its whole file, which few nodes read. So a payload of this size or more is packed
/// quickly at first, and tightly once it has stood for `SETTLED`.
const LARGE_PAYLOAD: usize = 1 << 20;
const SETTLED: Duration = Duration::from_secs(30);

/// It goes by what the folder holds, so it mends whatever was removed or damaged there.
pub struct Head {
    directory: PathBuf,
    key: SigningKey,
    has_bell: bool,
    /// The payloads published last, which saves unpacking them to make the next patch.
    published: Mutex<Vec<Arc<Payload>>>,
    /// When each payload that is still packed quickly was written. `None` is the snapshot.
    packed_quickly: Mutex<BTreeMap<Option<Sidecar>, SystemTime>>,
}

/// A manifest that is in the head's folder, with all the files that it names.
#[derive(Clone, PartialEq)]
pub struct Signed {
    pub manifest: Manifest,
    pub text: Arc<[u8]>,
}

/// Publishes each edition through the head that the configuration has at the time, if it has one.
#[derive(Clone, Default)]
pub struct HeadOutput {
    head: Arc<ArcSwapOption<Head>>,
    latest: watch::Sender<Option<Signed>>,
}

impl HeadOutput {
    pub fn set(&self, head: Option<Head>) {
        self.head.store(head.map(Arc::new));
    }

    /// Tells of each new manifest.
    pub fn manifests(&self) -> watch::Receiver<Option<Signed>> {
        self.latest.subscribe()
    }
}

impl Output for HeadOutput {
    fn write(&mut self, publication: &Publication) -> anyhow::Result<()> {
        let Some(head) = self.head.load_full() else {
            return Ok(());
        };
        // A head signs only what it has fetched itself, never a seed. And what it restored after a power cut may be
        // older than what it had published. Only a pin, or its end, is a reason to send the nodes other accounts.
        let is_own = publication.saved.basis.is_some()
            && (publication.is_confirmed || head.signed().is_none());
        let steering = &publication.steering;
        if let Some(edition) = publication.edition()
            && let Some(checked) = publication.checked()
            && (is_own || publication.steered == Steered::Edition)
        {
            head.publish(edition, steering.pinned_id(), checked, SystemTime::now())?;
        } else if publication.steered == Steered::Blocks {
            head.publish_blocks(&steering.blocked, SystemTime::now())?;
        }
        let signed = head.signed();
        if *self.latest.borrow() != signed {
            self.latest.send_replace(signed);
        }
        Ok(())
    }
}

impl Head {
    /// Reads the key. It leaves the folder alone, since that may be on a hung mount.
    pub fn new(config: &config::Publish) -> anyhow::Result<Self> {
        Ok(Self {
            directory: config.directory.clone(),
            key: SigningKey::load(&config.signing_key_file)?,
            has_bell: config.listen.is_some(),
            published: Mutex::default(),
            packed_quickly: Mutex::default(),
        })
    }

    /// Publishes an edition as having been current at `checked`, and waits for the disk. `pinned` is the id of the pin
    /// in force.
    pub fn publish(
        &self,
        edition: &Edition,
        pinned: Option<&str>,
        checked: SystemTime,
        now: SystemTime,
    ) -> anyhow::Result<()> {
        let mut written = self.write_bundle(edition, pinned, checked, now);
        if written.as_ref().is_err_and(is_out_of_room) {
            prune::unused_files(&self.directory, self.manifest().as_ref());
            written = self.write_bundle(edition, pinned, checked, now);
        }
        written.map_err(|error| {
            let folder = self.directory.display();
            anyhow!("cannot publish to {folder}: {error}; it must have room, and be writable by the daemon's user")
        })
    }

    /// Publishes the bundle that is in the folder again, with these users as its blocked ones.
    fn publish_blocks(&self, blocked: &Arc<Blocked>, now: SystemTime) -> anyhow::Result<()> {
        const FAULT: &str = "blocks reach no node until this head has taken a fetch of its source, since it has no \
                             bundle to add them to; meanwhile run `nsswarm block` on the nodes";
        let manifest = self.manifest().context(FAULT)?;
        let snapshot = self.payload_of(manifest.payload()?).context(FAULT)?;
        ensure!(snapshot.part(Section::Access.into()).is_some(), FAULT);
        let mut sidecars = Sidecars::new();
        for sidecar in Sidecar::ALL {
            if let Some(file) = manifest.sidecar(sidecar) {
                sidecars.insert(sidecar, self.payload_of(file).context(FAULT)?);
            }
        }
        let steering = Steering {
            pin: None,
            blocked: Arc::clone(blocked),
        };
        let edition = steering.applied_to(&Edition::new(snapshot, sidecars, Arc::default()), true);
        self.publish(&edition, manifest.pinned.as_deref(), manifest.time(), now)
    }

    /// Makes the folder a seed of this edition, with no file of an earlier one. False if only its time is new.
    pub fn write_seed(&self, edition: &Edition, checked: SystemTime) -> anyhow::Result<bool> {
        let content = |manifest: Option<Manifest>| {
            Some(Vec::from_iter(
                manifest?.payloads.iter().map(|file| file.id),
            ))
        };
        let before = content(self.manifest());
        self.publish(edition, None, checked, SystemTime::now())?;
        prune::unused_files(&self.directory, self.manifest().as_ref());
        Ok(before != content(self.manifest()))
    }

    /// The manifest in the folder, if this head signed it.
    fn signed(&self) -> Option<Signed> {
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
        fs::read(self.directory.join(name)).unwrap_or_default()
    }

    fn write_bundle(
        &self,
        edition: &Edition,
        pinned: Option<&str>,
        checked: SystemTime,
        now: SystemTime,
    ) -> io::Result<()> {
        atomic::make_folder(&self.directory)?;
        let previous = self.manifest();
        let mut published = vec![Arc::clone(&edition.snapshot)];
        let mut payloads =
            vec![self.write_payload(None, &edition.snapshot, previous.as_ref(), now)?];
        for (&sidecar, payload) in &edition.sidecars {
            if !sidecar.is_secret() {
                published.push(Arc::clone(payload));
                payloads.push(self.write_payload(
                    Some(sidecar),
                    payload,
                    previous.as_ref(),
                    now,
                )?);
            }
        }
        let mut manifest = Manifest {
            checked: manifest::milliseconds(checked),
            payloads,
            has_bell: self.has_bell,
            pinned: pinned.map(String::from),
        };
        // A miss makes a new edition with no new check, and so does a check while the guard holds. Nodes must still see
        // it as the later one. But a signed time in the future stems from a wrong clock, and is not carried on.
        if let Some(previous) = &previous
            && previous.time() <= now + CLOCK_TOLERANCE
        {
            let is_new =
                previous.payloads != manifest.payloads || previous.pinned != manifest.pinned;
            manifest.checked = manifest.checked.max(previous.checked + u64::from(is_new));
        }
        if previous.as_ref() != Some(&manifest) {
            self.write(manifest::FILE_NAME, manifest.sign(&self.key).as_bytes())?;
        }
        *self.published.lock() = published;
        prune::old_files(&self.directory, &manifest);
        Ok(())
    }

    /// Writes a payload's whole file and its patch, unless the `previous` manifest names an intact file of it.
    fn write_payload(
        &self,
        sidecar: Option<Sidecar>,
        payload: &Payload,
        previous: Option<&Manifest>,
        now: SystemTime,
    ) -> io::Result<PayloadFile> {
        let packed_quickly = self.packed_quickly.lock().get(&sidecar).copied();
        let is_due_for_packing = packed_quickly.is_some_and(|since| since + SETTLED <= now);
        let before = previous.and_then(|manifest| manifest.file(sidecar));
        if let Some(before) = before
            && before.id == payload.id
            && !is_due_for_packing
            && before.verify(&self.read(&before.file_name())).is_ok()
        {
            return Ok(before.clone());
        }
        let is_change = before.is_some_and(|before| before.id != payload.id);
        let packing = if is_change && payload.bytes().len() >= LARGE_PAYLOAD {
            Packing::Quick
        } else {
            Packing::Tight
        };
        let (mut file, content) = PayloadFile::pack(sidecar, payload, packing)?;
        self.write(&file.file_name(), &content)?;
        match packing {
            Packing::Quick => self.packed_quickly.lock().insert(sidecar, now),
            Packing::Tight => self.packed_quickly.lock().remove(&sidecar),
        };
        file.patch = match before {
            Some(before) if before.id == payload.id => before.patch,
            Some(before) => self.write_patch(before, payload, patch::budget(&file))?,
            None => None,
        };
        Ok(file)
    }

    /// Writes the patch that leads from `before` to `payload`, if one can be made within `budget` bytes.
    fn write_patch(
        &self,
        before: &PayloadFile,
        payload: &Payload,
        budget: u64,
    ) -> io::Result<Option<Link>> {
        let content = match self.make_patch(before, payload) {
            Ok(content) if content.len() as u64 <= budget => content,
            Ok(_) => return Ok(None),
            Err(error) => {
                tracing::info!("nodes will fetch this bundle whole: {error:#}");
                return Ok(None);
            }
        };
        let link = Link::to(&content);
        let path = self.directory.join(link.file_name(before.sidecar));
        // The file is not synced, since a patch that a power cut damages only makes nodes take the whole.
        TempFile::write(&path, atomic::PUBLIC, &[&content])?.commit()?;
        Ok(Some(link))
    }

    fn make_patch(&self, before: &PayloadFile, payload: &Payload) -> anyhow::Result<Vec<u8>> {
        let step = Step::between(&*self.payload_of(before)?, payload)?;
        let mut latest = None;
        if let Some(link) = before.patch
            && let Ok(patch) = link.open(&self.read(&link.file_name(before.sidecar)))
        {
            latest = Some((link, patch));
        }
        Patch::after(latest, step)
    }

    /// The payload that a file of the folder holds.
    fn payload_of(&self, file: &PayloadFile) -> anyhow::Result<Arc<Payload>> {
        let published = self.published.lock().clone();
        if let Some(payload) = published.into_iter().find(|payload| payload.id == file.id) {
            return Ok(payload);
        }
        let content = self.read(&file.file_name());
        file.verify(&content)?;
        Ok(Arc::new(file.unpack(&content)?))
    }

    /// Who may read a bundle is for the folder's mode to say.
    fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let draft = TempFile::write(&self.directory.join(name), atomic::PUBLIC, &[content])?;
        // Web servers make the ETag from this time, so it must not lag behind the rename by a slow sync.
        draft.file().sync_all()?;
        let _ = draft.file().set_modified(SystemTime::now());
        draft.commit_durably(true)
    }
}

fn is_out_of_room(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}
