//! A copy of the head's folder, on a web server or on a file system.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use nsswarm_core::Failure;
use nsswarm_source::net::mount::Folder as Mount;
use nsswarm_source::net::tcp::{QUICK_STEP, SLOW_STEP};

use super::http::Site;
use super::manifest;

#[async_trait::async_trait]
pub(crate) trait Transport: Send + Sync {
    /// With `is_poll`, a web server may answer that the manifest has not changed.
    async fn manifest(&self, is_poll: bool) -> Result<Vec<u8>, Failure>;

    /// Stops soon after `limit` bytes.
    async fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Failure>;

    /// The web server, if this is one. Only that can offer a long poll.
    fn as_site(&self) -> Option<&Site> {
        None
    }
}

#[async_trait::async_trait]
impl Transport for Mount {
    async fn manifest(&self, _is_poll: bool) -> Result<Vec<u8>, Failure> {
        let job = |folder: &Path| read(folder, manifest::FILE_NAME, manifest::MAX_SIZE);
        self.run(QUICK_STEP, job).await
    }

    async fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
        let name = name.to_owned();
        self.run(SLOW_STEP, move |folder: &Path| read(folder, &name, limit))
            .await
    }
}

/// Reads one byte past `limit`, so that a longer file shows.
fn read(folder: &Path, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    let path = folder.join(name);
    let attempt = || -> io::Result<_> {
        let mut bytes = Vec::with_capacity(limit);
        let file = File::open(&path)?;
        file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let outcome = match attempt() {
        // On NFS, that is what a file says that was replaced while it was open.
        Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => attempt(),
        outcome => outcome,
    };
    let path = path.display();
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if name == manifest::FILE_NAME => Failure::unreachable(format!(
            "{path} is missing; check its mount, and that the head publishes there"
        )),
        io::ErrorKind::NotFound => Failure::unreachable(format!(
            "{path} is missing; if the folder is a copy, copy all of it again"
        )),
        _ => Failure::rejected(format!(
            "cannot read {path}: {error}; let the daemon's user read it"
        )),
    })
}
