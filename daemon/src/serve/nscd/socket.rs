//! nscd's socket path, which only one program can hold.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use crate::serve::listener::{self, Listener};

const FOLDER: &str = "/run/nscd";
pub(super) const PATH: &str = "/run/nscd/socket";
pub(super) const FOLDER_CURE: &str =
    "the daemon's user must own /run/nscd, which the unit sees to when it is restarted";

/// Tells one file at the path from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity(u64, u64);

impl Identity {
    pub(super) fn now() -> Option<Self> {
        fs::symlink_metadata(PATH)
            .ok()
            .map(|metadata| Self(metadata.dev(), metadata.ino()))
    }
}

/// Our hold on the path. Dropping it removes the socket at once, though a task may still have the
/// listener.
pub(super) struct Claim(pub(super) Arc<Listener>);

impl Claim {
    pub(super) fn new() -> anyhow::Result<Self> {
        ensure!(
            !is_taken(),
            "another program answers on {PATH}; stop nscd, or set nscd = false under [serve]"
        );
        if fs::create_dir(FOLDER).is_ok() {
            // Whatever the umask, every user must reach the socket.
            fs::set_permissions(FOLDER, Permissions::from_mode(0o755)).context(FOLDER_CURE)?;
        }
        let listener = listener::bind(Path::new(PATH));
        Ok(Self(
            listener
                .map_err(|error| anyhow!("cannot make {PATH}: {error}; {FOLDER_CURE}"))?
                .into(),
        ))
    }

    /// A real nscd takes the path without looking.
    pub(super) fn holds(&self) -> bool {
        self.0.is_in_place()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.unlink();
    }
}

/// A listener that is frozen, or has a full queue, holds the path too.
fn is_taken() -> bool {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let connected = socket(AddressFamily::Unix, SockType::Stream, flags, None)
        .and_then(|probe| connect(probe.as_raw_fd(), &UnixAddr::new(PATH)?));
    Identity::now().is_some() && connected != Err(Errno::ECONNREFUSED)
}
