//! Name lookups, TCP connections and their errors, and the deadline of a single step.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nsswarm_core::Failure;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// Long enough for the kernel's first retransmission, and short enough to notice a late network
/// within two seconds.
const CONNECT: Duration = Duration::from_millis(1800);
/// After this long, no further address of a host is tried.
const ALL_ADDRESSES: Duration = Duration::from_secs(10);
/// Outlasts two dead name servers.
const RESOLVE: Duration = Duration::from_secs(12);
/// For a step that takes a healthy server no work: a handshake, a bind, one key.
pub const QUICK_STEP: Duration = Duration::from_secs(5);
/// For a step that may take a server some work, such as a search.
pub const SLOW_STEP: Duration = Duration::from_secs(30);

/// A socket, or a TLS session on one.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub type Stream = Box<dyn Transport>;

/// Runs one step of a conversation. `what` completes "no answer to".
pub async fn within<T>(
    limit: Duration,
    what: &str,
    step: impl Future<Output = T>,
) -> Result<T, Failure> {
    timeout(limit, step)
        .await
        .map_err(|_| no_answer(what, limit))
}

pub(crate) fn no_answer(what: &str, limit: Duration) -> Failure {
    let limit = humantime::format_duration(limit);
    Failure::busy(format!(
        "no answer to {what} within {limit}; see whether the server is overloaded or frozen"
    ))
}

/// Asks again each second without giving up on the earlier requests: one sent before the network
/// came up would otherwise hold us for the resolver's whole timeout.
pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Failure> {
    let mut requests = JoinSet::new();
    let first_answer = async {
        loop {
            let name = (host.to_owned(), port);
            requests.spawn(async { tokio::net::lookup_host(name).await.map(Vec::from_iter) });
            tokio::select! {
                Some(Ok(answer)) = requests.join_next() => return answer,
                () = sleep(Duration::from_secs(1)) => {}
            }
        }
    };
    let answer = timeout(RESOLVE, first_answer).await;
    let answer = answer.unwrap_or_else(|late| Err(late.into()));
    answer.map_err(|error| {
        Failure::unreachable(format!(
            "cannot resolve {host}: {error}; check the name and DNS"
        ))
    })
}

/// Tries each address in turn.
pub(crate) async fn connect_with<F>(
    addresses: &[SocketAddr],
    open: impl Fn(SocketAddr) -> F,
) -> Result<TcpStream, Failure>
where
    F: Future<Output = io::Result<TcpStream>>,
{
    let mut cause = "no address".to_owned();
    let began = Instant::now();
    for &address in addresses {
        if began.elapsed() >= ALL_ADDRESSES {
            break;
        }
        let opened = timeout(CONNECT, open(address)).await;
        match opened.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Err(error) => cause = format!("{address}: {error}"),
        }
    }
    Err(Failure::unreachable(format!(
        "cannot connect to {cause}; check the network and that the server runs"
    )))
}

/// What an error of a socket, or of TLS above it, means.
pub(super) fn failure(error: io::Error) -> Failure {
    let cause = error.get_ref().and_then(|inner| super::tls::explain(inner));
    cause.unwrap_or_else(|| dropped(&error.kind().to_string()))
}

pub(super) fn dropped(how: &str) -> Failure {
    Failure::busy(format!(
        "the server dropped the connection ({how}); see its log"
    ))
}
