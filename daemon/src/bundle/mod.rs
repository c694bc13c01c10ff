//! Signed bundles: a head writes its edition into a folder, and other nodes read it from there by
//! any route.
//!
//! The folder holds a small signed manifest, and files that never change: compressed payloads,
//! patches and the list of blocks. Nothing between the head and a node is trusted, and nothing
//! there can read them.

mod chain;
pub mod cipher;
mod head;
mod http;
pub mod keys;
pub mod long_poll;
pub mod manifest;
mod mirror;
mod patch;
pub mod payload;
mod prune;
mod secrets;
mod series;
pub(crate) mod transport;
mod watch;

use std::path::Path;

use anyhow::anyhow;
use nsswarm_core::config::{self, Config};
use nsswarm_core::{Failure, SyncKind};
use nsswarm_source::net::mount::Folder as Mount;
use nsswarm_source::net::tcp::QUICK_STEP;
use url::Url;

pub(crate) use self::head::{Bundle, Head, Signed, ensure_secret_is_not_lost};
use self::http::Site;
use self::keys::{SigningKey, TrustedKeys};
pub(crate) use self::mirror::Published;
pub use self::mirror::{Held, Mirror, Offer};
pub(crate) use self::prune::has_bundle;
use self::transport::Transport;
use crate::folder::DiskFolder;
use crate::node::OwnLine;

/// One for each URL. It reads the keys, and contacts nobody.
pub fn mirrors(bundle: &config::Bundle, config: &Config) -> anyhow::Result<Vec<Mirror>> {
    let keys = TrustedKeys::load(&bundle.public_key_files)?;
    at_urls(&bundle.urls, bundle.ca_file.as_deref(), &keys, config)
}

/// The other heads of a head, which sign with its own key. It contacts nobody.
pub(crate) fn peers(config: &Config) -> anyhow::Result<Vec<Mirror>> {
    let Some(publish) = config.publish.as_ref().filter(|it| !it.peers.is_empty()) else {
        return Ok(Vec::new());
    };
    let keys = SigningKey::load(&publish.signing_key_file)?.public();
    at_urls(&publish.peers, None, &keys, config)
}

fn at_urls(
    urls: &[String],
    ca_file: Option<&Path>,
    keys: &TrustedKeys,
    config: &Config,
) -> anyhow::Result<Vec<Mirror>> {
    let mut mirrors = Vec::new();
    for text in urls {
        let url = Url::parse(text)?;
        let label = label(&url);
        let transport: Box<dyn Transport> = if url.scheme() == "file" {
            let path = url.to_file_path().map_err(|()| {
                anyhow!("{label} names a host; write file:///folder, with three slashes")
            })?;
            Box::new(Mount::new(&path))
        } else {
            Box::new(Site::new(url, ca_file)?)
        };
        mirrors.push(Mirror::new(label, transport, keys.clone(), config));
    }
    Ok(mirrors)
}

/// A URL without the parts that may hold a secret.
fn label(url: &Url) -> String {
    let mut url = url.clone();
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.into()
}

/// The bundle to start from when the disk is empty.
pub(crate) async fn seed(seed: &config::Seed, config: &Config) -> Result<Offer, Failure> {
    let mount = Mount::new(&seed.directory);
    let key_files = seed.public_key_files.clone();
    // The keys may be on the same mount as the bundle.
    let load_keys = move |_: &Path| TrustedKeys::load(&key_files).map_err(Failure::rejected);
    let keys = mount.run(QUICK_STEP, load_keys).await?;
    let mirror = Mirror::new(String::new(), Box::new(mount), keys, config);
    let mut offer = mirror.sync(&SyncKind::Full, &Held::default()).await?;
    // A seed may be a copy of a head's folder, from a time when that head was pinned.
    offer.info.pinned = None;
    Ok(offer)
}

/// What a head's own folder holds that its store does not know.
pub(crate) async fn inspect_own_folder(config: &Config, own: &OwnLine) -> Published {
    let Some(publish) = &config.publish else {
        return Published::NothingNew(None);
    };
    let mount = Mount::new(&publish.directory);
    let key_file = publish.signing_key_file.clone();
    let load_key = move |path: &Path| {
        if !has_bundle(&DiskFolder::public(path)) {
            return Ok(None);
        }
        let key = SigningKey::load(&key_file).map_err(Failure::rejected)?;
        Ok(Some(key.public()))
    };
    match mount.run(QUICK_STEP, load_key).await {
        Ok(Some(keys)) => {
            let mirror = Mirror::new(String::new(), Box::new(mount), keys, config);
            mirror.inspect(own).await
        }
        Ok(None) => Published::NothingNew(None),
        Err(failure) => Published::Unusable(failure.message, None),
    }
}

#[cfg(test)]
mod tests;
