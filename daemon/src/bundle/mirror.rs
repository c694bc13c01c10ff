//! Reads and verifies the bundle in one place: at a URL, or in a folder.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, bail, ensure};
use nsswarm_core::config::Config;
use nsswarm_core::text::printable;
use nsswarm_core::{
    Blocks, BundleInfo, Edition, Failure, HeldBundle, Payload, PayloadDelta, PayloadId, Revision,
    Sidecar, Sidecars, SyncKind, SyncRequest, Uptime,
};
use nsswarm_source::notifier::Notifier;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::cipher::Cipher;
use super::keys::TrustedKeys;
use super::manifest::{BLOCKS_EXTENSION, Manifest};
use super::patch::{self, Patch};
use super::payload::{Link, PayloadFile, within_limit};
use super::transport::Transport;
use super::watch::Watch;
use crate::legacy;
use crate::node::{OwnLine, View};

/// The deltas of some patches, oldest first.
type Steps = Vec<PayloadDelta>;

/// Fewer bytes of deltas are applied sooner than a thread is started for them.
const SMALL_STEPS: usize = 64 << 10;

/// A verified bundle.
#[derive(Clone)]
pub struct Offer {
    pub(crate) info: BundleInfo,
    /// With the sidecars that this node wants.
    pub edition: Edition,
    pub(crate) blocks: Blocks,
    /// The deltas of the patches by which the edition was made from the one held.
    pub(crate) steps: Steps,
    /// The sidecars that this node wants and the head does not publish.
    pub(crate) lacking: Vec<Sidecar>,
}

impl Offer {
    /// With those that a head of 0.2.0 has put into its snapshot.
    pub(crate) fn all_blocks(&self) -> Blocks {
        let mut blocks = self.blocks.clone();
        blocks.merge(&legacy::blocks_in(&self.edition.snapshot));
        blocks
    }
}

/// What a head has found in its folder.
pub(crate) enum Published {
    /// No bundle, or one that the store knows.
    NothingNew(Option<Revision>),
    /// A bundle with something that the store lacks.
    Intact(Box<Offer>),
    /// Signs of a bundle that cannot be read. The revision is known if the manifest is intact, and
    /// the blocks if their file is too.
    Unusable(String, Option<(Revision, Blocks)>),
}

/// What a node has when it asks. That is not read again, and nothing older is taken.
#[derive(Clone, Default)]
pub struct Held {
    pub edition: Option<Edition>,
    pub bundle: Option<HeldBundle>,
    pub now: Uptime,
}

impl Held {
    pub(crate) fn for_request(request: &SyncRequest, view: &View) -> Self {
        Self {
            edition: view.latest.clone(),
            bundle: view.state.bundle.clone().filter(|_| !request.forces_all()),
            now: request.sent.uptime,
        }
    }

    fn admit(&self, manifest: &Manifest) -> Result<(), Failure> {
        match &self.bundle {
            Some(bundle) => bundle.admit(&manifest.info()?, self.now),
            None => Ok(()),
        }
    }

    fn has_content_of(&self, manifest: &Manifest) -> bool {
        let (Some(_), Some(bundle), Ok(info)) = (&self.edition, &self.bundle, manifest.info())
        else {
            return false;
        };
        let has_blocks = match manifest.blocks {
            Some(link) => self.blocks_at(manifest.cipher, link).is_some(),
            None => bundle.blocks == Blocks::default(),
        };
        has_blocks && info.edition == bundle.info.edition && info.pinned == bundle.info.pinned
    }

    /// The blocks held, if they are what the link vouches for.
    fn blocks_at(&self, cipher: Cipher, link: Link) -> Option<&Blocks> {
        let blocks = &self.bundle.as_ref()?.blocks;
        (Link::seal(cipher, blocks.to_json()).0 == link).then_some(blocks)
    }
}

pub struct Mirror {
    label: String,
    transport: Box<dyn Transport>,
    keys: TrustedKeys,
    /// The sidecars that this node uses. It downloads no others.
    wanted: Vec<Sidecar>,
    /// The payloads last read, so that overlapping requests share one download. `None` is the
    /// snapshot.
    recent: Mutex<BTreeMap<Option<Sidecar>, Weak<Payload>>>,
    watch: Watch,
}

impl Mirror {
    pub(crate) fn new(
        label: String,
        transport: Box<dyn Transport>,
        keys: TrustedKeys,
        config: &Config,
    ) -> Self {
        let is_wanted = |sidecar: &Sidecar| match sidecar {
            Sidecar::Hashes => false,
            Sidecar::Logins | Sidecar::PinnedLogins => true,
            Sidecar::SshKeys => config.accounts.ssh_keys,
            Sidecar::Automount => config.automount.is_some(),
            Sidecar::Sudo => config.sudo.is_some(),
            Sidecar::Subids => config.subids.is_some(),
        };
        Self {
            label,
            transport,
            keys,
            wanted: Sidecar::SHARED.into_iter().filter(is_wanted).collect(),
            recent: Mutex::default(),
            watch: Watch::new(config.refresh.interval),
        }
    }

    /// How messages and metrics name it. Holds no secret.
    pub(crate) fn label(&self) -> &str {
        &self.label
    }

    /// Whether the bundle last read here was not encrypted.
    pub(crate) fn is_readable(&self) -> bool {
        self.watch.was_readable()
    }

    /// The manifest, if this node trusts it and can use it.
    pub(crate) async fn probe(&self) -> Result<Manifest, Failure> {
        self.manifest(false).await
    }

    /// Whether the patches are there that a node with an empty disk would need. One that is up to
    /// date never asks for them.
    pub(crate) async fn probe_patches(&self) -> Result<(), Failure> {
        let manifest = self.probe().await?;
        for file in &manifest.payloads {
            self.steps_since_base(manifest.cipher, file).await?;
        }
        Ok(())
    }

    /// With `is_poll`, a web server may answer that the manifest has not changed.
    async fn manifest(&self, is_poll: bool) -> Result<Manifest, Failure> {
        let text = self.transport.manifest(is_poll).await?;
        let manifest = Manifest::verify_on_node(&text, &self.keys).await?;
        manifest.payload()?;
        Ok(manifest)
    }

    /// The bundle that the mirror has now. A mirror has only whole bundles, so a lookup is a poll.
    pub async fn sync(&self, kind: &SyncKind, held: &Held) -> Result<Offer, Failure> {
        // A manifest that the long poll has just brought saves the request.
        if *kind == SyncKind::Incremental
            && let Some(manifest) = self.watch.take_news()
            && held.admit(&manifest).is_ok()
        {
            return self.offer(&manifest, held).await;
        }
        let mut manifest = self.manifest(*kind != SyncKind::Full).await?;
        if held.bundle.is_some() {
            manifest = self.watch.later_of(manifest);
        }
        // A mirror that lags, and has the same content, does no harm.
        if !held.has_content_of(&manifest) {
            held.admit(&manifest)?;
        }
        self.offer(&manifest, held).await
    }

    /// The blocks and the unblocks of the bundle, unless they are `known`.
    pub(crate) async fn other_blocks(&self, known: &Blocks) -> Result<Option<Blocks>, Failure> {
        let manifest = self.manifest(true).await?;
        if manifest.blocks == Some(Link::seal(manifest.cipher, known.to_json()).0) {
            return Ok(None);
        }
        let blocks = self.blocks(&manifest, &Held::default()).await?;
        Ok(Some(blocks).filter(|blocks| blocks != known))
    }

    /// What a head's own folder holds, compared with what its store knows.
    pub(crate) async fn inspect(&self, own: &OwnLine) -> Published {
        let manifest = match self.probe().await {
            Ok(manifest) => manifest,
            Err(failure) => return Published::Unusable(failure.message, None),
        };
        let revision = manifest.revision.clone();
        if !own.lacks(&revision) {
            return Published::NothingNew(Some(revision));
        }
        match self.offer(&manifest, &Held::default()).await {
            Ok(offer) => Published::Intact(Box::new(offer)),
            Err(failure) => {
                let blocks = self.blocks(&manifest, &Held::default()).await;
                Published::Unusable(
                    failure.message,
                    Some((revision, blocks.unwrap_or_default())),
                )
            }
        }
    }

    async fn offer(&self, manifest: &Manifest, held: &Held) -> Result<Offer, Failure> {
        let mut steps = Vec::new();
        let cipher = manifest.cipher;
        let snapshot = self
            .payload(cipher, manifest.payload()?, held, &mut steps)
            .await?;
        let mut sidecars = Sidecars::new();
        let mut lacking = Vec::new();
        for &sidecar in &self.wanted {
            if let Some(file) = manifest.file(Some(sidecar)) {
                sidecars.insert(sidecar, self.payload(cipher, file, held, &mut steps).await?);
            } else if sidecar.is_public() {
                lacking.push(sidecar);
            }
        }
        let blocks = self.blocks(manifest, held).await?;
        self.watch.note_poll(manifest);
        let edition = match &held.edition {
            Some(edition) if edition.has_payloads(&snapshot, &sidecars) => edition.clone(),
            _ => Edition::new(snapshot, sidecars),
        };
        Ok(Offer {
            info: manifest.info()?,
            edition,
            blocks,
            steps,
            lacking,
        })
    }

    /// Notifies of each new manifest, until the connection is lost. A folder is only polled.
    pub(crate) async fn watch(&self, notifier: &Notifier) -> Failure {
        match self.transport.as_site() {
            Some(site) => self.watch.run(site, &self.keys, notifier).await,
            None => std::future::pending().await,
        }
    }

    async fn blocks(&self, manifest: &Manifest, held: &Held) -> Result<Blocks, Failure> {
        let Some(link) = manifest.blocks else {
            return Ok(Blocks::default());
        };
        if let Some(blocks) = held.blocks_at(manifest.cipher, link) {
            return Ok(blocks.clone());
        }
        let name = link.file_name(None, BLOCKS_EXTENSION);
        let content = self.file(manifest.cipher, link, &name).await?;
        Blocks::from_json(&content).map_err(Failure::rejected)
    }

    /// Reads a file, checks it against the signed link, and decrypts it.
    async fn file(&self, cipher: Cipher, link: Link, name: &str) -> Result<Vec<u8>, Failure> {
        let stored = self.transport.file(name, within_limit(link.size)?).await?;
        link.open(cipher, name, stored)
    }

    /// The payload that `file` describes: the one held, or that one patched, or on any doubt the
    /// bundle's base with its patches. The deltas of the patches are added to `steps`.
    async fn payload(
        &self,
        cipher: Cipher,
        file: &PayloadFile,
        held: &Held,
        steps: &mut Steps,
    ) -> Result<Arc<Payload>, Failure> {
        let held = held
            .edition
            .as_ref()
            .and_then(|it| it.payload(file.sidecar));
        if let Some(held) = held.filter(|held| held.id == file.id) {
            return Ok(Arc::clone(held));
        }
        within_limit(file.size.max(file.whole.size))?;
        let mut recent = self.recent.lock().await;
        if let Some(payload) = recent.get(&file.sidecar).and_then(Weak::upgrade)
            && payload.id == file.id
        {
            return Ok(payload);
        }
        let payload = match self.patched(cipher, held, file).await {
            Ok((payload, deltas)) => {
                steps.extend(deltas);
                payload
            }
            Err(error) => {
                let cause = printable(format!("{error:#}"));
                tracing::debug!("fetching {} whole: {cause}", file.file_name());
                self.anew(cipher, file).await?
            }
        };
        recent.insert(file.sidecar, Arc::downgrade(&payload));
        Ok(payload)
    }

    async fn patched(
        &self,
        cipher: Cipher,
        held: Option<&Arc<Payload>>,
        file: &PayloadFile,
    ) -> anyhow::Result<(Arc<Payload>, Steps)> {
        let held = Arc::clone(held.context("there is none to patch")?);
        let steps = self.steps_since(cipher, held.id, file).await?;
        let size: usize = steps.iter().map(PayloadDelta::size).sum();
        let id = file.id;
        let patch = move || Ok((apply(&held, &steps, id)?, steps));
        match size {
            ..SMALL_STEPS => patch(),
            _ => spawn_blocking(patch).await?,
        }
    }

    /// The payload, made of the bundle's files alone.
    async fn anew(&self, cipher: Cipher, file: &PayloadFile) -> Result<Arc<Payload>, Failure> {
        // The patches come first, so that a mirror which lacks one costs no large download.
        let steps = self.steps_since_base(cipher, file).await?;
        let content = self.file(cipher, file.whole, &file.file_name()).await?;
        let file = file.clone();
        let make = move || apply(&Arc::new(file.unpack(&content)?), &steps, file.id);
        spawn_blocking(make)
            .await
            .map_err(Failure::rejected)?
            .map_err(as_failure)
    }

    async fn steps_since_base(&self, cipher: Cipher, file: &PayloadFile) -> Result<Steps, Failure> {
        if file.base_id == file.id {
            return Ok(Steps::new());
        }
        let steps = self.steps_since(cipher, file.base_id, file).await;
        steps.map_err(as_failure)
    }

    /// The deltas that lead from the payload `held` to that of `file`, oldest first.
    async fn steps_since(
        &self,
        cipher: Cipher,
        held: PayloadId,
        file: &PayloadFile,
    ) -> anyhow::Result<Steps> {
        let mut steps = Vec::new();
        let mut budget = patch::budget(file);
        let mut next = file.patch;
        for _ in 0..patch::LONGEST_CHAIN {
            let link = next.context("the patches do not reach back to the payload held")?;
            ensure!(link.size <= budget, "the patches would save too little");
            budget -= link.size;
            let name = file.name_of_patch(link);
            let patch = Patch::decode(&self.file(cipher, link, &name).await?).context(name)?;
            for step in patch.steps.into_iter().rev() {
                let is_first = step.start_id() == Some(held);
                steps.push(step);
                if is_first {
                    steps.reverse();
                    return Ok(steps);
                }
            }
            next = patch.earlier;
        }
        bail!("the payload held is too many patches behind")
    }
}

fn as_failure(error: anyhow::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| {
        Failure::rejected(format!("{error:#}; run `nsswarm refresh` on the head"))
    })
}

/// What the steps make of `start`, if that is the payload with the signed id.
fn apply(start: &Arc<Payload>, steps: &Steps, id: PayloadId) -> anyhow::Result<Arc<Payload>> {
    let payload = PayloadDelta::apply(Some(start), &Vec::from_iter(steps))?;
    let signed = payload.filter(|payload| payload.id == id);
    signed.context("the patches do not make the signed payload")
}
