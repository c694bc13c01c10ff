//! TCP connections with a deadline on every step.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Failure;

/// Long enough for the kernel's first retransmission, and short enough to notice a late network within two seconds.
const CONNECT: Duration = Duration::from_millis(1800);
/// Outlasts two dead name servers.
const RESOLVE: Duration = Duration::from_secs(12);
/// For a step that takes a healthy server no work: a handshake, a bind, one key.
pub const QUICK_STEP: Duration = Duration::from_secs(5);
/// For the next part of a large answer.
pub const SLOW_STEP: Duration = Duration::from_secs(30);

/// Runs one step of a conversation. `what` completes "no answer to".
pub async fn within<T>(limit: Duration, what: &str, step: impl Future<Output = T>) -> Result<T, Failure> {
    timeout(limit, step).await.map_err(|_| {
        let limit = humantime::format_duration(limit);
        Failure::busy(format!("no answer to {what} within {limit}; see whether the server is overloaded or frozen"))
    })
}

/// Reads `host`, `host:port`, an IPv6 address or `[address]:port`.
pub fn split_address(text: &str) -> Result<(&str, Option<u16>), String> {
    let bad = || format!("holds {text:?}, which is no host; write a name or an address, with :port if it is fixed");
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
            (host, Some(port.parse().map_err(|_| bad())?))
        }
        _ => (text, None),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    if host.is_empty() || host.contains([' ', '/', ',']) { Err(bad()) } else { Ok((host, port)) }
}

/// Asks again each second without giving up on the earlier questions: one sent before the network came up would
/// otherwise hold us for the resolver's whole timeout.
pub async fn resolve(host: &str, port: u16) -> Result<Vec<SocketAddr>, Failure> {
    let mut questions = JoinSet::new();
    let first_answer = async {
        loop {
            let name = (host.to_owned(), port);
            questions.spawn(async { tokio::net::lookup_host(name).await.map(Vec::from_iter) });
            tokio::select! {
                Some(Ok(answer)) = questions.join_next() => return answer,
                () = sleep(Duration::from_secs(1)) => {}
            }
        }
    };
    timeout(RESOLVE, first_answer)
        .await
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
        .map_err(|error| Failure::unreachable(format!("cannot resolve {host}: {error}; check the name and DNS")))
}

pub async fn connect(host: &str, port: u16) -> Result<TcpStream, Failure> {
    connect_with(&resolve(host, port).await?, TcpStream::connect).await
}

/// Tries each address in turn.
pub async fn connect_with<F>(addresses: &[SocketAddr], open: impl Fn(SocketAddr) -> F) -> Result<TcpStream, Failure>
where
    F: Future<Output = io::Result<TcpStream>>,
{
    let mut cause = "no address".to_owned();
    for &address in addresses {
        match timeout(CONNECT, open(address)).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                return Ok(stream);
            }
            Err(error) => cause = format!("{address}: {error}"),
        }
    }
    Err(Failure::unreachable(format!("cannot connect to {cause}; check the network and that the server runs")))
}

#[cfg(test)]
mod tests {
    use super::split_address;

    #[test]
    fn addresses_are_read_in_every_form() {
        assert_eq!(split_address("nis1"), Ok(("nis1", None)));
        assert_eq!(split_address("nis1:834"), Ok(("nis1", Some(834))));
        assert_eq!(split_address("::1"), Ok(("::1", None)));
        assert_eq!(split_address("[::1]:834"), Ok(("::1", Some(834))));
        assert!(["", "a b", "nis://a", "a:b"].iter().all(|text| split_address(text).is_err()));
    }
}
