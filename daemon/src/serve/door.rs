//! A Unix socket that is open to every local user, and that none of them can monopolise.
//!
//! Most requests have arrived by the time they are accepted and are answered on the spot, with no task and no epoll
//! registration. The others wait under deadlines; when too many do, the user who has most loses their oldest.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::io::{self, IoSlice, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{ControlMessage, MsgFlags, SockFlag, accept4, getsockopt, sendmsg, sockopt};
use tokio::io::Interest;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, timeout_at};

use crate::system::readiness::{Watched, watch};

const MOST_WAITING: u64 = 1024;
/// For the whole request, from the accept.
const READ_LIMIT: Duration = Duration::from_secs(3);
/// For a whole reply, plus a second for each megabyte.
const WRITE_LIMIT: Duration = Duration::from_secs(5);

pub struct Listener {
    socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

/// Takes the path over from whatever is there, without a moment in which it is absent or closed to others.
pub fn bind(path: &Path) -> io::Result<Listener> {
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let socket = UnixListener::bind(&draft)?;
    socket.set_nonblocking(true)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
    let inode = fs::symlink_metadata(&draft)?.ino();
    fs::rename(&draft, path)?;
    Ok(Listener { socket, path: path.into(), inode })
}

impl Listener {
    /// False once the socket has been removed or replaced.
    pub fn is_in_place(&self) -> bool {
        fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Runs `answer` for each connection, until dropped. That ends the open connections too.
pub async fn serve<F>(listener: impl std::borrow::Borrow<Listener>, answer: impl Fn(Connection) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = listener.borrow();
    let watched = match listener.socket.try_clone().and_then(|socket| watch(socket, Interest::READABLE)) {
        Ok(watched) => watched,
        Err(error) => return tracing::error!("cannot serve {}: {error}", listener.path.display()),
    };
    let mut waiting = Waiting::new();
    loop {
        let mut ready = tokio::select! {
            biased;
            Some(ended) = waiting.tasks.join_next() => {
                ended.into_iter().for_each(|ticket| waiting.forget(ticket));
                continue;
            }
            Ok(ready) = watched.readable() => ready,
        };
        // A batch at a time, so that the waiting connections get their turn and the evicted ones close.
        let drained = (0..32).try_for_each(|_| {
            let stream = Arc::new(UnixStream::from(accept4(
                &listener.socket,
                SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
            )?));
            let connection = Connection { stream: Arc::clone(&stream), watched: None, accepted: Instant::now() };
            let mut work = Box::pin(answer(connection));
            if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                waiting.admit(peer_uid(&stream), work);
            }
            Ok(())
        });
        match drained {
            Err(nix::Error::EAGAIN) => ready.clear_ready(),
            Err(nix::Error::EMFILE | nix::Error::ENFILE | nix::Error::ENOMEM | nix::Error::ENOBUFS) => {
                waiting.evict();
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            _ => tokio::task::yield_now().await,
        }
    }
}

/// A uid and a serial number.
type Ticket = (u32, u64);

struct Waiting {
    tasks: JoinSet<Ticket>,
    by_uid: HashMap<u32, BTreeMap<u64, AbortHandle>>,
    count: u64,
    capacity: u64,
    serial: u64,
}

impl Waiting {
    fn new() -> Self {
        // There may be two doors, and the sources need descriptors too.
        let capacity =
            getrlimit(Resource::RLIMIT_NOFILE).map_or(MOST_WAITING, |(limit, _)| (limit / 4).min(MOST_WAITING));
        Self { tasks: JoinSet::new(), by_uid: HashMap::new(), count: 0, capacity, serial: 0 }
    }

    fn admit(&mut self, uid: u32, work: impl Future<Output: Send> + Send + 'static) {
        if self.count >= self.capacity {
            self.evict();
        }
        (self.serial, self.count) = (self.serial + 1, self.count + 1);
        let ticket = (uid, self.serial);
        let task = self.tasks.spawn(async move {
            work.await;
            ticket
        });
        self.by_uid.entry(uid).or_default().insert(self.serial, task);
    }

    fn evict(&mut self) {
        let Some((&uid, tasks)) = self.by_uid.iter().max_by_key(|(_, tasks)| tasks.len()) else { return };
        let Some((&serial, task)) = tasks.first_key_value() else { return };
        task.abort();
        self.forget((uid, serial));
        crate::metrics::eviction();
    }

    fn forget(&mut self, (uid, serial): Ticket) {
        let Some(tasks) = self.by_uid.get_mut(&uid) else { return };
        self.count -= u64::from(tasks.remove(&serial).is_some());
        if tasks.is_empty() {
            self.by_uid.remove(&uid);
        }
    }
}

/// An id that no process has, if the kernel will not say.
fn peer_uid(stream: &UnixStream) -> u32 {
    getsockopt(stream, sockopt::PeerCredentials).map_or(u32::MAX, |peer| peer.uid())
}

pub struct Connection {
    stream: Arc<UnixStream>,
    /// Registered with the runtime only once it has to wait.
    watched: Option<Watched<Arc<UnixStream>>>,
    accepted: Instant,
}

impl Connection {
    pub fn uid(&self) -> u32 {
        peer_uid(&self.stream)
    }

    /// Since the accept.
    pub fn age(&self) -> Duration {
        self.accepted.elapsed()
    }

    /// At least one byte; the end of the stream is an error.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count =
            self.when_ready(Interest::READABLE, self.accepted + READ_LIMIT, |mut stream| stream.read(buffer)).await?;
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(count) }
    }

    /// Writes the parts in one call if they fit, and copies nothing while it waits.
    pub async fn write(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.send(parts, &[]).await
    }

    pub async fn write_with_descriptor(&mut self, bytes: &[u8], descriptor: BorrowedFd<'_>) -> io::Result<()> {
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
                let control = if descriptors.is_empty() { &[][..] } else { &rights };
                Ok(sendmsg::<()>(stream.as_raw_fd(), rest, control, MsgFlags::MSG_NOSIGNAL, None)?)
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
            None => watch(Arc::clone(&self.stream), Interest::READABLE | Interest::WRITABLE)?,
        };
        timeout_at(deadline, self.watched.insert(watched).async_io(interest, |stream| attempt(stream))).await?
    }
}
