//! One local caller's connection, with a deadline on reading and on writing.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{ControlMessage, MsgFlags, getsockopt, sendmsg, sockopt};
use nsswarm_host::readiness::{Watched, watch};
use tokio::io::Interest;
use tokio::time::{Instant, timeout_at};

use super::accept::Client;

/// The time allowed for the whole request, from the accept.
const READ_LIMIT: Duration = Duration::from_secs(3);
/// The time allowed for a whole reply, plus a second for each megabyte.
const WRITE_LIMIT: Duration = Duration::from_secs(5);

impl Client for Arc<UnixStream> {
    type Peer = u32;

    /// The caller's uid, or one that no process has if the kernel will not say.
    fn peer(&self) -> u32 {
        getsockopt(self, sockopt::PeerCredentials).map_or(u32::MAX, |peer| peer.uid())
    }
}

pub(crate) struct Connection {
    stream: Arc<UnixStream>,
    /// Registered with the runtime only once it has to wait.
    watched: Option<Watched<Arc<UnixStream>>>,
    accepted: Instant,
}

impl Connection {
    /// `stream` does not block.
    pub(super) fn new(stream: Arc<UnixStream>) -> Self {
        Self {
            stream,
            watched: None,
            accepted: Instant::now(),
        }
    }

    pub(crate) fn uid(&self) -> u32 {
        self.stream.peer()
    }

    /// The time since the accept.
    pub(crate) fn age(&self) -> Duration {
        self.accepted.elapsed()
    }

    /// Reads at least one byte; the end of the stream is an error.
    pub(crate) async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let deadline = self.accepted + READ_LIMIT;
        let read = |mut stream: &UnixStream| stream.read(buffer);
        match self.when_ready(Interest::READABLE, deadline, read).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }

    /// Writes the parts in one call if they fit, and copies nothing while it waits. The descriptors
    /// in `files` go with the first byte.
    pub(crate) async fn write(&mut self, parts: &[&[u8]], mut files: &[RawFd]) -> io::Result<()> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let deadline = Instant::now() + WRITE_LIMIT + Duration::from_micros(size as u64);
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let send = |stream: &UnixStream| {
                let rights = (!files.is_empty()).then_some(ControlMessage::ScmRights(files));
                let (socket, flags) = (stream.as_raw_fd(), MsgFlags::MSG_NOSIGNAL);
                let some = &rest[..rest.len().min(libc::UIO_MAXIOV as usize)];
                Ok(sendmsg::<()>(socket, some, rights.as_slice(), flags, None)?)
            };
            let sent = self.when_ready(Interest::WRITABLE, deadline, send).await?;
            IoSlice::advance_slices(&mut rest, sent);
            files = &[];
        }
        Ok(())
    }

    async fn when_ready<T>(
        &mut self,
        interest: Interest,
        deadline: Instant,
        mut attempt: impl FnMut(&UnixStream) -> io::Result<T>,
    ) -> io::Result<T> {
        match attempt(&self.stream) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            done => return done,
        }
        let both = Interest::READABLE | Interest::WRITABLE;
        let watched = match &mut self.watched {
            Some(watched) => watched,
            unwatched => unwatched.insert(watch(Arc::clone(&self.stream), both)?),
        };
        let done = watched.async_io(interest, |stream| attempt(stream));
        timeout_at(deadline, done).await?
    }
}
