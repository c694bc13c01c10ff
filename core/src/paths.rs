//! The daemon's folders and files.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nsswarm_proto::paths;

use super::edition::Sidecar;

fn path(name: &'static CStr) -> &'static Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}

pub fn live_folder() -> &'static Path {
    path(paths::LIVE_FOLDER)
}

pub fn live_snapshot() -> &'static Path {
    path(paths::SNAPSHOT)
}

pub fn socket() -> &'static Path {
    path(paths::SOCKET)
}

pub fn durable_folder() -> &'static Path {
    path(paths::DURABLE_FOLDER)
}

/// The database of the store.
pub fn store() -> PathBuf {
    durable_folder().join("store.db")
}

/// Where a shared sidecar is read from while the node runs.
pub fn live_sidecar(sidecar: Sidecar) -> PathBuf {
    live_folder().join(sidecar.name())
}

pub fn hashes() -> &'static Path {
    path(paths::HASHES)
}

pub fn stale_hashes() -> &'static Path {
    path(paths::STALE_HASHES)
}

/// The public access file, and the private one.
pub fn access_files() -> [&'static Path; 2] {
    [path(paths::ACCESS), path(paths::PRIVATE_ACCESS)]
}

pub fn bind_refused() -> &'static Path {
    path(paths::BIND_REFUSED)
}

pub fn pam_record() -> &'static Path {
    path(paths::PAM_RECORD)
}
