//! A Unix socket that is open to every local user, and that none of them can monopolise.
//!
//! Most requests have arrived by the time they are accepted and are answered on the spot, with no task and no epoll
//! registration. The others wait under deadlines; when too many do, the user who has most loses their oldest.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{Backlog, Shutdown, SockFlag, accept4, listen, shutdown};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

pub use super::connection::Connection;
use super::connection::peer_uid;

/// Short, since a caller waits behind all that a flood has queued. Beyond it, callers wait their turn in connect.
const QUEUE: i32 = 256;
const MOST_WAITING: u64 = 1024;

pub struct Listener {
    socket: Arc<UnixListener>,
    path: PathBuf,
    inode: u64,
}

/// Takes the path over from whatever is there, without a moment in which it is absent or closed to others.
pub fn bind(path: &Path) -> io::Result<Listener> {
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let socket = Arc::new(UnixListener::bind(&draft)?);
    listen(&socket, Backlog::new(QUEUE).unwrap_or(Backlog::MAXCONN))?;
    fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
    let inode = fs::symlink_metadata(&draft)?.ino();
    fs::rename(&draft, path)?;
    Ok(Listener {
        socket,
        path: path.into(),
        inode,
    })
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

/// Runs `answer` for each connection, until dropped. That ends the listener and the open connections too.
pub async fn serve<F>(
    listener: impl Borrow<Listener>,
    answer: impl Fn(Connection) -> F + Send + 'static,
) where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = listener.borrow();
    let (hand_over, mut unfinished) = mpsc::channel(32);
    let (socket, runtime) = (Arc::clone(&listener.socket), Handle::current());
    let accepting = std::thread::Builder::new()
        .name("accept".into())
        .spawn(move || {
            let _timers_and_readiness = runtime.enter();
            accept(&socket, answer, &hand_over);
        });
    if let Err(error) = accepting {
        return tracing::error!("cannot serve {}: {error}", listener.path.display());
    }
    let _stop = StopAccepting(&listener.socket);
    let mut waiting = Waiting::new();
    loop {
        tokio::select! {
            biased;
            Some(ended) = waiting.tasks.join_next() => ended.into_iter().for_each(|ticket| waiting.forget(ticket)),
            Some((uid, work)) = unfinished.recv() => waiting.admit(uid, work),
            else => return,
        }
    }
}

/// A thread that is blocked in accept has the kernel's work for the next connection done before that arrives. Waking
/// from epoll first cost a fifth of a whole lookup.
fn accept<F: Future>(
    socket: &UnixListener,
    answer: impl Fn(Connection) -> F,
    hand_over: &mpsc::Sender<(u32, Pin<Box<F>>)>,
) {
    loop {
        let stream = match accept4(socket, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC) {
            Ok(stream) => Arc::new(UnixStream::from(stream)),
            Err(nix::Error::EINVAL) => return,
            // Out of descriptors or memory, for now.
            Err(_) => {
                std::thread::sleep(Duration::from_millis(2));
                continue;
            }
        };
        let mut work = Box::pin(answer(Connection::new(Arc::clone(&stream))));
        let waits = work
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending();
        if waits && hand_over.blocking_send((peer_uid(&stream), work)).is_err() {
            return;
        }
    }
}

/// Makes a blocked accept return EINVAL.
struct StopAccepting<'a>(&'a UnixListener);

impl Drop for StopAccepting<'_> {
    fn drop(&mut self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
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
        let capacity = getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(MOST_WAITING, |(limit, _)| (limit / 4).min(MOST_WAITING));
        Self {
            tasks: JoinSet::new(),
            by_uid: HashMap::new(),
            count: 0,
            capacity,
            serial: 0,
        }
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
        self.by_uid
            .entry(uid)
            .or_default()
            .insert(self.serial, task);
    }

    fn evict(&mut self) {
        let Some((&uid, tasks)) = self.by_uid.iter().max_by_key(|(_, tasks)| tasks.len()) else {
            return;
        };
        let Some((&serial, task)) = tasks.first_key_value() else {
            return;
        };
        task.abort();
        self.forget((uid, serial));
        crate::metrics::eviction();
    }

    fn forget(&mut self, (uid, serial): Ticket) {
        let Some(tasks) = self.by_uid.get_mut(&uid) else {
            return;
        };
        self.count -= u64::from(tasks.remove(&serial).is_some());
        if tasks.is_empty() {
            self.by_uid.remove(&uid);
        }
    }
}
