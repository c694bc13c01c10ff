//! nscd's socket path, which only one program can hold.

use std::fs::{self, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use crate::serve::listener::{self, Listener};

const FOLDER: &str = "/run/nscd";
pub(super) const PATH: &str = "/run/nscd/socket";
pub(super) const FOLDER_CURE: &str =
    "the daemon's user must own /run/nscd, which the unit sees to when it is restarted";

/// The device and inode of the file at the path, which tell one file from the next.
pub(super) type Identity = Option<(u64, u64)>;

pub(super) fn identity() -> Identity {
    let metadata = fs::symlink_metadata(PATH).ok()?;
    Some((metadata.dev(), metadata.ino()))
}

/// Listens on the path, unless another program does.
pub(super) fn claim() -> anyhow::Result<Listener> {
    ensure!(
        !is_taken(),
        "another program answers on {PATH}; stop nscd, or set nscd = false under [serve]"
    );
    if fs::create_dir(FOLDER).is_ok() {
        // Whatever the umask, every user must reach the socket.
        fs::set_permissions(FOLDER, Permissions::from_mode(0o755)).context(FOLDER_CURE)?;
    }
    listener::bind(Path::new(PATH))
        .map_err(|error| anyhow!("cannot make {PATH}: {error}; {FOLDER_CURE}"))
}

/// A listener that is frozen, or has a full queue, holds the path too.
fn is_taken() -> bool {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let connected = socket(AddressFamily::Unix, SockType::Stream, flags, None)
        .and_then(|probe| connect(probe.as_raw_fd(), &UnixAddr::new(PATH)?));
    identity().is_some() && connected != Err(Errno::ECONNREFUSED)
}
