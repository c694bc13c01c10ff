//! The HTTP server behind `/metrics` and a head's bundles.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{Backlog, listen};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::accept::{self, Client};

pub(super) type Request = hyper::Request<Incoming>;
pub(super) type Response = hyper::Response<Full<Bytes>>;

const LARGEST_REQUEST: usize = 16 << 10;
/// How long a connection may wait for its first request, or its next.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The kernel takes a response of this size at once, so its connection counts as idle from then on.
/// A larger one ends its connection.
const SMALL_RESPONSE: u64 = 16 << 10;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub most_open: usize,
    /// From the start of a request to the end of its response.
    pub longest_request: Duration,
    /// Whether a connection may carry several requests.
    pub keep_alive: bool,
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpListener::bind(address)?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket)
}

/// Serves until the future is dropped.
pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
    socket: TcpListener,
    limits: Limits,
    respond: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> io::Result<Infallible> {
    let open = move |socket: OwnedFd| {
        let stream = TcpStream::from(socket);
        let client = Arc::new(HttpClient {
            address: stream.peer_addr().ok().map(|address| address.ip()),
            is_waiting: AtomicBool::new(false),
        });
        let work = answer(stream, Arc::clone(&client), limits, respond.clone());
        (client, work)
    };
    accept::serve(socket, limits.most_open, open).await
}

/// A response whose body is one line that says what is wrong.
pub(super) fn error_response(status: StatusCode, cause: &str) -> Response {
    let mut response = Response::new(Full::from(format!("{cause}\n")));
    *response.status_mut() = status;
    response
}

struct HttpClient {
    /// `None` if the client has already gone.
    address: Option<IpAddr>,
    /// Whether it has sent a request, and waits for the response.
    is_waiting: AtomicBool,
}

impl Client for Arc<HttpClient> {
    type Peer = Option<IpAddr>;

    fn peer(&self) -> Self::Peer {
        self.address
    }

    /// A long poll outlasts silent connections from the same address, such as a proxy's.
    fn is_preferred(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }
}

async fn answer<F: Future<Output = Response>>(
    stream: TcpStream,
    client: Arc<HttpClient>,
    limits: Limits,
    respond: impl Fn(Request) -> F,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::net::TcpStream::from_std(stream)?;
    let new_request = Notify::new();
    let service = service_fn(|request| async {
        new_request.notify_one();
        client.is_waiting.store(true, Ordering::Relaxed);
        let mut response = respond(request).await;
        if response.body().size_hint().lower() <= SMALL_RESPONSE {
            client.is_waiting.store(false, Ordering::Relaxed);
        } else {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        Ok::<_, Infallible>(response)
    });
    let mut http = http1::Builder::new();
    http.keep_alive(limits.keep_alive);
    http.max_buf_size(LARGEST_REQUEST);
    http.timer(TokioTimer::new());
    http.header_read_timeout(REQUEST_TIMEOUT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    loop {
        tokio::select! {
            served = &mut connection => return served.map_err(io::Error::other),
            next = timeout(limits.longest_request, new_request.notified()) => next?,
        }
    }
}
