//! nscd's socket path, which only one program can hold.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use crate::serve::door::{self, Listener};

const FOLDER: &str = "/run/nscd";
pub const PATH: &str = "/run/nscd/socket";
pub const FOLDER_CURE: &str =
    "the daemon's user must own /run/nscd, which the unit sees to when it is restarted";

/// Tells one file at the path from the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Identity(u64, u64);

impl Identity {
    pub fn now() -> Option<Self> {
        fs::symlink_metadata(PATH)
            .ok()
            .map(|metadata| Self(metadata.dev(), metadata.ino()))
    }
}

/// Our hold on the path. Dropping it removes the socket at once, though a task may still have the listener.
pub struct Claim(pub Arc<Listener>);

impl Claim {
    pub fn new() -> anyhow::Result<Self> {
        ensure!(
            !is_taken(),
            "another program answers on {PATH}; stop nscd, or set nscd = false under [serve]"
        );
        if fs::create_dir(FOLDER).is_ok() {
            // Whatever the umask, every user must reach the socket.
            fs::set_permissions(FOLDER, Permissions::from_mode(0o755)).context(FOLDER_CURE)?;
        }
        let listener = door::bind(Path::new(PATH));
        Ok(Self(
            listener
                .map_err(|error| anyhow!("cannot make {PATH}: {error}; {FOLDER_CURE}"))?
                .into(),
        ))
    }

    /// A real nscd takes the path without looking.
    pub fn holds(&self) -> bool {
        self.0.is_in_place()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.holds() {
            let _ = fs::remove_file(PATH);
        }
    }
}

/// A listener that is frozen, or has a full queue, holds the path too.
fn is_taken() -> bool {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let connected = socket(AddressFamily::Unix, SockType::Stream, flags, None)
        .and_then(|probe| connect(probe.as_raw_fd(), &UnixAddr::new(PATH)?));
    Identity::now().is_some() && connected != Err(Errno::ECONNREFUSED)
}
