//! One local caller's connection, with a deadline on reading and on writing.

use std::io::{self, IoSlice, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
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
        let count = self
            .when_ready(
                Interest::READABLE,
                self.accepted + READ_LIMIT,
                |mut stream| stream.read(buffer),
            )
            .await?;
        if count == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(count)
        }
    }

    /// Writes the parts in one call if they fit, and copies nothing while it waits.
    pub(crate) async fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.send(parts, &[]).await
    }

    pub(crate) async fn write_with_descriptor(
        &mut self,
        bytes: &[u8],
        descriptor: BorrowedFd<'_>,
    ) -> io::Result<()> {
        self.send(&[bytes], &[descriptor.as_raw_fd()]).await
    }

    async fn send(&mut self, parts: &[&[u8]], mut descriptors: &[i32]) -> io::Result<()> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        let deadline = Instant::now() + WRITE_LIMIT + Duration::from_micros(size as u64);
        let mut slices: Vec<_> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let send = |stream: &UnixStream| {
                let rights = [ControlMessage::ScmRights(descriptors)];
                let control = if descriptors.is_empty() {
                    &[][..]
                } else {
                    &rights
                };
                Ok(sendmsg::<()>(
                    stream.as_raw_fd(),
                    rest,
                    control,
                    MsgFlags::MSG_NOSIGNAL,
                    None,
                )?)
            };
            let sent = self.when_ready(Interest::WRITABLE, deadline, send).await?;
            IoSlice::advance_slices(&mut rest, sent);
            descriptors = &[];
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
        let watched = match self.watched.take() {
            Some(watched) => watched,
            None => watch(
                Arc::clone(&self.stream),
                Interest::READABLE | Interest::WRITABLE,
            )?,
        };
        timeout_at(
            deadline,
            self.watched
                .insert(watched)
                .async_io(interest, |stream| attempt(stream)),
        )
        .await?
    }
}
