//! The node's side: reads bundles from one URL.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use url::Url;

use super::http::Site;
use super::keys::TrustedKeys;
use super::manifest::{self, Manifest};
use super::payload::Payload;
use crate::config;
use crate::source::blocking::Folder;
use crate::source::net::{QUICK_STEP, SLOW_STEP};
use crate::source::{Failure, Held, Key, Server, Update};

pub fn servers(config: &config::Bundle) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let keys = TrustedKeys::load(&config.public_key_files)?;
    let server = |text: &String| -> anyhow::Result<Arc<dyn Server>> {
        let url = Url::parse(text)?;
        let label = label(&url);
        let place = if url.scheme() == "file" {
            let cure = |()| anyhow!("source.urls: {label} names a host; write file:///folder, with three slashes");
            Place::Folder(Folder::new(&url.to_file_path().map_err(cure)?))
        } else {
            Place::Site(Box::new(Site::new(url, config.ca_file.as_deref())?))
        };
        Ok(Arc::new(Mirror::new(label, place, keys.clone())))
    };
    config.urls.iter().map(server).collect()
}

/// The bundle to start from when the disk is empty.
pub async fn seed(config: &config::Seed) -> Result<Update, Failure> {
    let (folder, key_files) = (Folder::new(&config.directory), config.public_key_files.clone());
    // The keys may be on the same mount as the bundle.
    let keys = folder.run(QUICK_STEP, move |_| TrustedKeys::load(&key_files).map_err(Failure::rejected)).await?;
    Mirror::new(String::new(), Place::Folder(folder), keys).fetch(&Held::default(), false).await
}

/// A URL without the parts that may hold a secret.
fn label(url: &Url) -> String {
    let mut url = url.clone();
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.into()
}

enum Place {
    Site(Box<Site>),
    Folder(Folder),
}

struct Mirror {
    label: String,
    place: Place,
    keys: TrustedKeys,
    /// The payload file last read, until the node serves it, so that overlapping questions share one download.
    download: tokio::sync::Mutex<Option<(blake3::Hash, Arc<Vec<u8>>)>>,
}

impl Mirror {
    fn new(label: String, place: Place, keys: TrustedKeys) -> Self {
        Self { label, place, keys, download: Default::default() }
    }

    async fn update(&self, held: &Held, conditional: bool, force: bool) -> Result<Update, Failure> {
        let bytes = match &self.place {
            Place::Site(site) => site.manifest(conditional).await?,
            Place::Folder(folder) => {
                folder.run(QUICK_STEP, |folder| read(folder, manifest::FILE_NAME, manifest::MAX_SIZE)).await?
            }
        };
        let manifest = Manifest::verify(&bytes, &self.keys)?;
        let payload = manifest.payload()?;
        let later = held.checked.filter(|&time| !force && manifest::milliseconds(time) > manifest.checked);
        let (payload, checked) = if held.snapshot.as_ref() == Some(payload.id.as_bytes()) {
            if let Ok(mut download) = self.download.try_lock() {
                *download = None;
            }
            // A mirror that lags, and has the same snapshot, does no harm.
            (None, later.unwrap_or(manifest.time()))
        } else if let Some(later) = later {
            let [offered, ours] = [manifest.time(), later].map(humantime::format_rfc3339_millis);
            return Err(Failure::rejected(format!(
                "the bundle, signed at {offered}, is older than the one held, of {ours}; see whether this copy of the \
                 folder lags, or, if the head's clock was wrong, run `nsswarm refresh --force`"
            )));
        } else {
            (Some(self.download(payload.clone()).await?), manifest.time())
        };
        Ok(Update::Built { payload, checked, marker: String::new() })
    }

    async fn download(&self, payload: Payload) -> Result<Vec<u8>, Failure> {
        let (name, size) = (payload.file_name(), payload.size_to_read()?);
        let mut download = self.download.lock().await;
        let file = match &*download {
            Some((hash, file)) if *hash == payload.file_hash => file.clone(),
            _ => {
                let file = match &self.place {
                    Place::Site(site) => site.file(&name, size).await?,
                    Place::Folder(folder) => folder.run(SLOW_STEP, move |folder| read(folder, &name, size)).await?,
                };
                payload.verify(&file)?;
                download.insert((payload.file_hash, Arc::new(file))).1.clone()
            }
        };
        tokio::task::spawn_blocking(move || payload.unpack(&file)).await.map_err(Failure::rejected)?
    }
}

#[async_trait::async_trait]
impl Server for Mirror {
    fn label(&self) -> &str {
        &self.label
    }

    async fn fetch(&self, held: &Held, force: bool) -> Result<Update, Failure> {
        self.update(held, false, force).await
    }

    async fn check(&self, held: &Held) -> Result<Update, Failure> {
        self.update(held, true, false).await
    }

    async fn find(&self, _key: &Key, held: &Held) -> Result<Update, Failure> {
        self.check(held).await
    }
}

/// Reads one byte past `limit`, so that a longer file shows.
fn read(folder: &Path, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    let path = folder.join(name);
    let attempt = || {
        let mut bytes = Vec::with_capacity(limit);
        File::open(&path)?.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    // On NFS, that is what a file says that was replaced while it was open.
    let is_stale = |error: &io::Error| error.kind() == io::ErrorKind::StaleNetworkFileHandle;
    attempt().or_else(|error| if is_stale(&error) { attempt() } else { Err(error) }).map_err(|error| {
        let path = path.display();
        match error.kind() {
            io::ErrorKind::NotFound => {
                Failure::unreachable(format!("{path} is missing; check its mount, and that the head publishes there"))
            }
            _ => Failure::rejected(format!("cannot read {path}: {error}; let the daemon's user read it")),
        }
    })
}
