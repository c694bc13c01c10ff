//! One place from which a node reads bundles: a URL, or a seed's folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use anyhow::{Context, anyhow, bail, ensure};
use nsswarm_core::config::{self, Config};
use nsswarm_core::edition::{Edition, Sidecar, Sidecars};
use nsswarm_core::failure::Failure;
use nsswarm_core::payload::{Payload, PayloadId};
use nsswarm_core::text::printable;
use nsswarm_source::net::mount::Folder;
use nsswarm_source::net::tcp::QUICK_STEP;
use nsswarm_source::notifier::Notifier;
use url::Url;

use super::follower::{Offer, older_than_held};
use super::http::Site;
use super::keys::{SigningKey, TrustedKeys};
use super::manifest::{self, Manifest};
use super::patch;
use super::payload::PayloadFile;
use super::place::Place;
use super::step::{self, Step};
use super::watch::Watch;

/// One for each URL. It reads the keys, and contacts nobody.
pub fn mirrors(bundle: &config::Bundle, config: &Config) -> anyhow::Result<Vec<Mirror>> {
    let keys = TrustedKeys::load(&bundle.public_key_files)?;
    let mut mirrors = Vec::new();
    for text in &bundle.urls {
        let url = Url::parse(text)?;
        let label = label(&url);
        let place = if url.scheme() == "file" {
            let cure = |()| {
                anyhow!(
                    "source.urls: {label} names a host; write file:///folder, with three slashes"
                )
            };
            Place::Folder(Folder::new(&url.to_file_path().map_err(cure)?))
        } else {
            Place::Site(Box::new(Site::new(url, bundle.ca_file.as_deref())?))
        };
        mirrors.push(Mirror::new(label, place, keys.clone(), config));
    }
    Ok(mirrors)
}

/// The bundle to start from when the disk is empty.
pub async fn seed(seed: &config::Seed, config: &Config) -> Result<Offer, Failure> {
    let folder = Folder::new(&seed.directory);
    let key_files = seed.public_key_files.clone();
    // The keys may be on the same mount as the bundle.
    let keys = folder
        .run(QUICK_STEP, move |_| {
            TrustedKeys::load(&key_files).map_err(Failure::rejected)
        })
        .await?;
    let mirror = Mirror::new(String::new(), Place::Folder(folder), keys, config);
    let mut offer = mirror.offer(None, None, false).await?;
    // A seed may be a copy of a head's folder, from a time when that head was pinned.
    offer.pinned = None;
    Ok(offer)
}

/// The bundle in a head's own folder. `None` if this node is no head, or has not published yet.
pub async fn last_bundle(config: &Config) -> Result<Option<Offer>, Failure> {
    let Some(publish) = &config.publish else {
        return Ok(None);
    };
    let folder = Folder::new(&publish.directory);
    let key_file = publish.signing_key_file.clone();
    let find_keys = move |folder: &Path| {
        if !folder.join(manifest::FILE_NAME).exists() {
            return Ok(None);
        }
        let key = SigningKey::load(&key_file).map_err(Failure::rejected)?;
        Ok(Some(key.public()))
    };
    let Some(keys) = folder.run(QUICK_STEP, find_keys).await? else {
        return Ok(None);
    };
    let mirror = Mirror::new(String::new(), Place::Folder(folder), keys, config);
    mirror.offer(None, None, false).await.map(Some)
}

/// The sidecars that a node with this configuration uses. It downloads no others.
fn wanted(config: &Config) -> Vec<Sidecar> {
    let is_wanted = |sidecar: &Sidecar| match sidecar {
        Sidecar::Hashes => false,
        Sidecar::SshKeys => config.accounts.ssh_keys,
        Sidecar::Automount => config.automount.is_some(),
    };
    Sidecar::ALL.into_iter().filter(is_wanted).collect()
}

/// A URL without the parts that may hold a secret.
fn label(url: &Url) -> String {
    let mut url = url.clone();
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.into()
}

pub struct Mirror {
    label: String,
    place: Place,
    keys: TrustedKeys,
    wanted: Vec<Sidecar>,
    /// The files last read, until the node serves them, so that overlapping questions share one download.
    /// `None` is the snapshot.
    downloads: tokio::sync::Mutex<BTreeMap<Option<Sidecar>, Download>>,
    /// The payloads last made from patches, so that overlapping questions share that work too.
    patched: tokio::sync::Mutex<BTreeMap<Option<Sidecar>, Weak<Payload>>>,
    watch: Watch,
}

struct Download {
    hash: blake3::Hash,
    bytes: Arc<Vec<u8>>,
}

impl Mirror {
    fn new(label: String, place: Place, keys: TrustedKeys, config: &Config) -> Self {
        Self {
            label,
            place,
            keys,
            wanted: wanted(config),
            downloads: Default::default(),
            patched: Default::default(),
            watch: Watch::new(config.refresh.interval),
        }
    }

    /// How messages and metrics name it. Holds no secret.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Fails unless the mirror has a manifest that this node trusts and can use.
    pub async fn probe(&self) -> Result<(), Failure> {
        let text = self.place.manifest(false).await?;
        Manifest::verify(&text, &self.keys)?.payload()?;
        Ok(())
    }

    /// The bundle that the mirror has now. What is in `held` already is not read again. Another bundle that was signed
    /// before `not_before` is refused. With `is_poll`, a web server may answer that the manifest has not changed.
    pub async fn offer(
        &self,
        held: Option<&Edition>,
        not_before: Option<SystemTime>,
        is_poll: bool,
    ) -> Result<Offer, Failure> {
        let text = self.place.manifest(is_poll).await?;
        let mut manifest = Manifest::verify(&text, &self.keys)?;
        if not_before.is_some() {
            manifest = self.watch.later_of(manifest);
        }
        self.offer_of(&manifest, held, not_before).await
    }

    /// As [`offer`](Self::offer) for a poll, but a manifest that the bell has just brought saves the request.
    pub async fn check(
        &self,
        held: Option<&Edition>,
        not_before: Option<SystemTime>,
    ) -> Result<Offer, Failure> {
        match self.watch.take_news() {
            Some(manifest) if Some(manifest.time()) >= not_before => {
                self.offer_of(&manifest, held, not_before).await
            }
            _ => self.offer(held, not_before, true).await,
        }
    }

    async fn offer_of(
        &self,
        manifest: &Manifest,
        held: Option<&Edition>,
        not_before: Option<SystemTime>,
    ) -> Result<Offer, Failure> {
        let signed = manifest.time();
        let snapshot = manifest.payload()?;
        let lacking = self
            .wanted
            .iter()
            .copied()
            .filter(|&sidecar| manifest.sidecar(sidecar).is_none())
            .collect();
        let sidecars: Vec<_> = self
            .wanted
            .iter()
            .filter_map(|&sidecar| Some((sidecar, manifest.sidecar(sidecar)?)))
            .collect();

        // A mirror that lags, and has the same content, does no harm.
        if let Some(held) = held
            && held.snapshot.id == snapshot.id
            && held
                .sidecars
                .iter()
                .map(|(&sidecar, own)| (sidecar, own.id))
                .eq(sidecars.iter().map(|&(sidecar, file)| (sidecar, file.id)))
        {
            if let Ok(mut downloads) = self.downloads.try_lock() {
                downloads.clear();
            }
            self.watch.note_check(manifest);
            return Ok(Offer {
                edition: held.clone(),
                signed,
                lacking,
                pinned: manifest.pinned.clone(),
            });
        }
        if let Some(latest) = not_before
            && manifest::milliseconds(latest) > manifest.checked
        {
            return Err(older_than_held(signed, latest));
        }
        let snapshot = self
            .payload(snapshot, held.map(|held| &held.snapshot))
            .await?;
        let mut payloads = Sidecars::new();
        for (sidecar, file) in sidecars {
            payloads.insert(
                sidecar,
                self.payload(file, held.and_then(|held| held.sidecar(sidecar)))
                    .await?,
            );
        }
        self.watch.note_check(manifest);
        Ok(Offer {
            edition: Edition::new(snapshot, payloads, Arc::default()),
            signed,
            lacking,
            pinned: manifest.pinned.clone(),
        })
    }

    /// Rings for each new manifest, until the connection is lost. A folder never rings, and is polled.
    pub async fn watch(&self, notifier: &Notifier) -> Failure {
        match &self.place {
            Place::Site(site) => self.watch.run(site, &self.keys, notifier).await,
            Place::Folder(_) => std::future::pending().await,
        }
    }

    /// The payload that `file` describes: the one held, or that one patched, or on any doubt the whole file.
    async fn payload(
        &self,
        file: &PayloadFile,
        held: Option<&Arc<Payload>>,
    ) -> Result<Arc<Payload>, Failure> {
        if let Some(held) = held.filter(|held| held.id == file.id) {
            return Ok(Arc::clone(held));
        }
        file.size_to_read()?;
        if let Some(held) = held {
            match self.patch(held, file).await {
                Ok(payload) => return Ok(payload),
                Err(error) => {
                    let cause = printable(format!("{error:#}"));
                    tracing::debug!("fetching {} whole: {cause}", file.file_name());
                }
            }
        }
        let bytes = self.download(file).await?;
        let file = file.clone();
        let unpacked = tokio::task::spawn_blocking(move || file.unpack(&bytes)).await;
        unpacked.map_err(Failure::rejected)?.map(Arc::new)
    }

    async fn patch(&self, held: &Arc<Payload>, file: &PayloadFile) -> anyhow::Result<Arc<Payload>> {
        let mut patched = self.patched.lock().await;
        if let Some(payload) = patched.get(&file.sidecar).and_then(Weak::upgrade)
            && payload.id == file.id
        {
            return Ok(payload);
        }
        let steps = self.steps_since(held.id, file).await?;
        let held = Arc::clone(held);
        let payload = tokio::task::spawn_blocking(move || step::apply(&held, &steps)).await??;
        ensure!(
            payload.id == file.id && payload.bytes().len() as u64 == file.size,
            "the patches do not make the signed payload"
        );
        let payload = Arc::new(payload);
        patched.insert(file.sidecar, Arc::downgrade(&payload));
        Ok(payload)
    }

    /// The steps that lead from the payload `held` to that of `file`, oldest first.
    async fn steps_since(&self, held: PayloadId, file: &PayloadFile) -> anyhow::Result<Vec<Step>> {
        let mut steps = Vec::new();
        let mut budget = patch::budget(file);
        let mut next = file.patch;
        for _ in 0..patch::LONGEST_CHAIN {
            let link = next.context("the patches do not reach back to the payload held")?;
            ensure!(link.size <= budget, "the patches would save too little");
            budget -= link.size;
            let name = link.file_name(file.sidecar);
            let content = self.place.file(name.clone(), link.size as usize).await?;
            let patch = link.open(&content).context(name)?;
            for step in patch.steps.into_iter().rev() {
                let is_first = step.starts_from(held);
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

    async fn download(&self, file: &PayloadFile) -> Result<Arc<Vec<u8>>, Failure> {
        let name = file.file_name();
        let size = file.size_to_read()?;
        let mut downloads = self.downloads.lock().await;
        if let Some(download) = downloads
            .get(&file.sidecar)
            .filter(|download| download.hash == file.file_hash)
        {
            return Ok(Arc::clone(&download.bytes));
        }
        let bytes = Arc::new(self.place.file(name, size).await?);
        file.verify(&bytes)?;
        downloads.insert(
            file.sidecar,
            Download {
                hash: file.file_hash,
                bytes: Arc::clone(&bytes),
            },
        );
        Ok(bytes)
    }
}
