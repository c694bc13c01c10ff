//! Accepts connections, so that nobody who can reach the port can monopolise it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::respond::Content;
use crate::bundle::bell::LONGEST_HOLD;

const MOST_OPEN: u64 = 1024;
const LARGEST_REQUEST: usize = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(10);
/// A connection carries one request, which may be held or be a slow download.
const LIFETIME: Duration = LONGEST_HOLD.saturating_add(Duration::from_secs(20));

struct Open {
    peer: IpAddr,
    has_asked: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

pub async fn serve(listener: TcpListener, content: Arc<Content>) {
    // The sockets for lookups and the sources need descriptors too.
    let capacity = match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((limit, _)) => MOST_OPEN.min(limit / 4),
        Err(_) => MOST_OPEN,
    };
    let mut open: Vec<Open> = Vec::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() as u64 >= capacity {
            evict(&mut open);
        }
        let has_asked = Arc::new(AtomicBool::new(false));
        let task = tokio::spawn(answer(stream, Arc::clone(&content), Arc::clone(&has_asked)));
        open.push(Open {
            peer: peer.ip(),
            has_asked,
            task,
        });
        tokio::task::yield_now().await;
    }
}

/// The address that has most connections loses its oldest silent one, or else its oldest.
fn evict(open: &mut Vec<Open>) {
    let mut counts: HashMap<IpAddr, usize> = HashMap::new();
    for connection in open.iter() {
        *counts.entry(connection.peer).or_default() += 1;
    }
    let claim = |&place: &usize| {
        let connection = &open[place];
        let has_asked = connection.has_asked.load(Ordering::Relaxed);
        (std::cmp::Reverse(counts[&connection.peer]), has_asked)
    };
    if let Some(weakest) = (0..open.len()).min_by_key(claim) {
        open.remove(weakest).task.abort();
        crate::metrics::eviction();
    }
}

async fn answer(stream: TcpStream, content: Arc<Content>, has_asked: Arc<AtomicBool>) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| {
        has_asked.store(true, Ordering::Relaxed);
        let content = Arc::clone(&content);
        async move { Ok::<_, Infallible>(content.respond(request).await) }
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false);
    http.max_buf_size(LARGEST_REQUEST);
    http.timer(TokioTimer::new());
    http.header_read_timeout(TIME_TO_ASK);
    let connection = http.serve_connection(TokioIo::new(stream), service);
    let _ = timeout(LIFETIME, connection).await;
}
