//! The HTTP server behind `/metrics` and a head's bundles. A connection carries one request.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::Full;
use hyper::StatusCode;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::sys::socket::{Backlog, listen};
use tokio::time::timeout;

use super::accept::{self, Client};

pub(super) type Request = hyper::Request<Incoming>;
pub(super) type Response = hyper::Response<Full<Bytes>>;

const LARGEST_REQUEST: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = TcpListener::bind(address)?;
    listen(&socket, Backlog::MAXCONN)?;
    Ok(socket)
}

/// Serves until the future is dropped. At most `most_open` connections are open at once, and none
/// for longer than `lifetime`.
pub(super) async fn serve<F: Future<Output = Response> + Send + 'static>(
    socket: TcpListener,
    most_open: usize,
    lifetime: Duration,
    respond: impl Fn(Request) -> F + Clone + Send + Sync + 'static,
) -> io::Result<Infallible> {
    let open = move |socket: OwnedFd| {
        let stream = TcpStream::from(socket);
        let client = Arc::new(HttpClient {
            address: stream.peer_addr().ok().map(|address| address.ip()),
            has_sent_request: AtomicBool::new(false),
        });
        let work = answer(stream, Arc::clone(&client), lifetime, respond.clone());
        (client, work)
    };
    accept::serve(socket, most_open, open).await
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
    has_sent_request: AtomicBool,
}

impl Client for Arc<HttpClient> {
    type Peer = Option<IpAddr>;

    fn peer(&self) -> Self::Peer {
        self.address
    }

    /// A long poll outlasts silent connections from the same address, such as a proxy's.
    fn is_preferred(&self) -> bool {
        self.has_sent_request.load(Ordering::Relaxed)
    }
}

async fn answer<F: Future<Output = Response>>(
    stream: TcpStream,
    client: Arc<HttpClient>,
    lifetime: Duration,
    respond: impl Fn(Request) -> F,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::net::TcpStream::from_std(stream)?;
    let service = service_fn(|request| async {
        client.has_sent_request.store(true, Ordering::Relaxed);
        Ok::<_, Infallible>(respond(request).await)
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false);
    http.max_buf_size(LARGEST_REQUEST);
    http.timer(TokioTimer::new());
    http.header_read_timeout(REQUEST_TIMEOUT);
    let connection = http.serve_connection(TokioIo::new(stream), service);
    let served = timeout(lifetime, connection).await?;
    served.map_err(io::Error::other)
}
