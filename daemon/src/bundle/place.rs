//! A copy of the head's folder, on a web server or on a file system.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use nsswarm_core::failure::Failure;
use nsswarm_source::net::mount::Folder;
use nsswarm_source::net::tcp::{QUICK_STEP, SLOW_STEP};

use super::http::Site;
use super::manifest;

pub enum Place {
    Site(Box<Site>),
    Folder(Folder),
}

impl Place {
    /// With `is_poll`, a web server may answer that the manifest has not changed.
    pub async fn manifest(&self, is_poll: bool) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Site(site) => site.manifest(is_poll).await,
            Self::Folder(folder) => {
                let job = |folder: &Path| read(folder, manifest::FILE_NAME, manifest::MAX_SIZE);
                folder.run(QUICK_STEP, job).await
            }
        }
    }

    /// Stops soon after `limit` bytes.
    pub async fn file(&self, name: String, limit: usize) -> Result<Vec<u8>, Failure> {
        match self {
            Self::Site(site) => site.file(&name, limit).await,
            Self::Folder(folder) => {
                let job = move |folder: &Path| read(folder, &name, limit);
                folder.run(SLOW_STEP, job).await
            }
        }
    }
}

/// Reads one byte past `limit`, so that a longer file shows.
fn read(folder: &Path, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    let path = folder.join(name);
    let attempt = || {
        let mut bytes = Vec::with_capacity(limit);
        File::open(&path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    // On NFS, that is what a file says that was replaced while it was open.
    let is_stale = |error: &io::Error| error.kind() == io::ErrorKind::StaleNetworkFileHandle;
    attempt()
        .or_else(|error| {
            if is_stale(&error) {
                attempt()
            } else {
                Err(error)
            }
        })
        .map_err(|error| {
            let path = path.display();
            match error.kind() {
                io::ErrorKind::NotFound => Failure::unreachable(format!(
                    "{path} is missing; check its mount, and that the head publishes there"
                )),
                _ => Failure::rejected(format!(
                    "cannot read {path}: {error}; let the daemon's user read it"
                )),
            }
        })
}
