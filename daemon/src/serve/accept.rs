//! The accept loop of every listening socket. No peer can monopolise a socket.
//!
//! Most requests on a Unix socket have arrived by the time they are accepted. They are answered on
//! the spot, with no task and no epoll registration. Any other connection becomes a task, and when
//! there are too many of those, the peer that has most loses one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::hash::Hash;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dashmap::DashMap;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::socket::{Shutdown, SockFlag, accept4, shutdown};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};

/// How many evicted connections may still be open before the loop waits for them to close.
const MOST_CLOSING: usize = 16;
/// The pause after a failed accept, which means that descriptors or memory have run out for now.
const RETRY_AFTER: Duration = Duration::from_millis(2);

/// The other end of one connection.
pub(super) trait Client: Send + Sync + 'static {
    /// Whom a connection counts against: a user or an address.
    type Peer: Copy + Eq + Hash + Send + Sync;

    fn peer(&self) -> Self::Peer;

    /// Whether to keep this connection in preference to the peer's others.
    fn is_preferred(&self) -> bool {
        false
    }
}

/// Accepts on a blocking `socket`, and runs the future that `answer` makes for each connection.
///
/// Dropping the returned future stops the socket from listening and closes the open connections.
pub(super) async fn serve<C: Client, F>(
    socket: impl AsFd,
    most_open: usize,
    answer: impl Fn(OwnedFd) -> (C, F) + Send + 'static,
) -> io::Result<Infallible>
where
    F: Future + Send + 'static,
{
    let connections = Arc::new(Connections::new(most_open));
    let descriptors = Arc::clone(&connections.descriptors);
    let listening = socket.as_fd().try_clone_to_owned()?;
    let thread = thread::Builder::new()
        .name("accept".into())
        .spawn(move || accept(&listening, &connections, answer))?;
    let _stop = StopOnDrop {
        socket: socket.as_fd(),
        descriptors,
        thread: Some(thread),
    };
    std::future::pending().await
}

/// The loop. It blocks a thread, because the kernel then prepares the next connection before that
/// arrives. Waking from epoll first would add a fifth to the time of a lookup.
fn accept<C: Client, F: Future + Send + 'static>(
    socket: &OwnedFd,
    connections: &Arc<Connections<C>>,
    answer: impl Fn(OwnedFd) -> (C, F),
) {
    let _timers_and_readiness = connections.runtime.enter();
    let mut serial = 0;
    while !connections.descriptors.is_closed() {
        let Ok(stream) = accept4(socket, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC) else {
            thread::sleep(RETRY_AFTER);
            continue;
        };
        let (client, work) = answer(stream);
        let mut work = Box::pin(work);
        let first_poll = work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        if first_poll.is_pending() {
            connections.spawn(serial, client, work);
            serial += 1;
        }
    }
    connections.by_peer.clear();
}

/// Ends the accept thread, and waits for it so that it does not outlive the runtime.
struct StopOnDrop<'a> {
    socket: BorrowedFd<'a>,
    descriptors: Arc<Semaphore>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.descriptors.close();
        // This makes a blocked accept return.
        let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// The connections that could not be answered on the spot.
struct Connections<C: Client> {
    /// Each peer's connections, by serial number.
    by_peer: DashMap<C::Peer, BTreeMap<u64, Open<C>>>,
    most_open: usize,
    /// One permit for each connection that is open or closing.
    descriptors: Arc<Semaphore>,
    runtime: Handle,
}

struct Open<C> {
    client: C,
    /// Dropping this ends the connection's task.
    _keep_open: oneshot::Sender<Infallible>,
}

impl<C: Client> Connections<C> {
    fn new(mut most_open: usize) -> Self {
        // The other sockets and the sources need descriptors too.
        if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
            most_open = most_open.min(limit as usize / 4);
        }
        Self {
            by_peer: crate::small_dashmap(),
            most_open,
            descriptors: Arc::new(Semaphore::new(most_open + MOST_CLOSING)),
            runtime: Handle::current(),
        }
    }

    /// Finishes `work` on the runtime, unless the connection is evicted first.
    fn spawn(self: &Arc<Self>, serial: u64, client: C, work: impl Future + Send + 'static) {
        if self.by_peer.iter().map(|open| open.len()).sum::<usize>() >= self.most_open {
            self.evict();
        }
        let permit = Arc::clone(&self.descriptors).acquire_owned();
        let Ok(permit) = self.runtime.block_on(permit) else {
            return;
        };
        let peer = client.peer();
        let (_keep_open, evicted) = oneshot::channel();
        let open = Open { client, _keep_open };
        self.by_peer.entry(peer).or_default().insert(serial, open);
        let connections = Arc::clone(self);
        self.runtime.spawn(async move {
            tokio::select! {
                _ = work => {}
                _ = evicted => {}
            }
            connections.remove(peer, serial);
            drop(permit);
        });
    }

    fn remove(&self, peer: C::Peer, serial: u64) {
        if let Some(mut open) = self.by_peer.get_mut(&peer) {
            open.remove(&serial);
        }
        self.by_peer.remove_if(&peer, |_, open| open.is_empty());
    }

    /// Closes a connection of the peer that has most: one that is not preferred, and the oldest.
    fn evict(&self) {
        let candidates = self.by_peer.iter().filter_map(|open| {
            let ranks = open.iter();
            let ranks = ranks.map(|(&serial, each)| (each.client.is_preferred(), serial));
            Some((*open.key(), Reverse(open.len()), ranks.min()?))
        });
        let weakest = candidates.min_by_key(|&(_, count, rank)| (count, rank));
        if let Some((peer, _, (_, serial))) = weakest {
            self.remove(peer, serial);
            crate::metrics::eviction();
        }
    }
}
