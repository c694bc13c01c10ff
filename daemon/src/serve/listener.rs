//! A Unix socket that is open to every local user.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::socket::{Backlog, listen};

use super::accept;
use super::connection::Connection;

/// The listen backlog. It is short, since a caller waits behind all that a flood has queued.
const BACKLOG: i32 = 256;
const MOST_OPEN: usize = 1024;

pub(crate) struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

/// Takes the path over from whatever is there, without a moment in which it is absent or closed to
/// others.
pub(crate) fn bind(path: &Path) -> io::Result<Listener> {
    let temporary = path.with_added_extension("new");
    let _ = fs::remove_file(&temporary);
    let socket = UnixListener::bind(&temporary)?;
    listen(&socket, Backlog::new(BACKLOG).unwrap_or(Backlog::MAXCONN))?;
    fs::set_permissions(&temporary, Permissions::from_mode(0o666))?;
    let inode = fs::symlink_metadata(&temporary)?.ino();
    fs::rename(&temporary, path)?;
    Ok(Listener {
        socket,
        path: path.into(),
        inode,
    })
}

impl Listener {
    /// False once the socket has been removed or replaced.
    pub(crate) fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }

    /// Removes the socket's path, unless another program has taken it over.
    pub(super) fn unlink(&self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.unlink();
    }
}

/// Runs `answer` for each connection. Dropping the future closes the open connections too.
pub(crate) async fn serve<F: Future + Send + 'static>(
    listener: &Listener,
    answer: impl Fn(Connection) -> F + Send + 'static,
) {
    let open = move |socket: OwnedFd| {
        let stream = Arc::new(UnixStream::from(socket));
        let connection = Connection::new(Arc::clone(&stream));
        (stream, answer(connection))
    };
    let Err(error) = accept::serve(&listener.socket, MOST_OPEN, open).await;
    tracing::error!("cannot serve {}: {error}", listener.path.display());
}
