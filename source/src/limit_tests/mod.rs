//! Replies that trickle or never end are refused, and honest ones on a slow link are not.
//!
//! The servers are mocks on loopback. The runtime's clock is paused, so the real limits apply and
//! take no real time.

mod ldap;
mod nis;

use std::io;
use std::iter::{once, repeat};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::config::Config;
use nsswarm_core::{Failure, Update};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

use crate::{Known, Server};

const SECOND: Duration = Duration::from_secs(1);
const AT_ONCE: Duration = Duration::ZERO;

/// The parts of a reply, which may never end.
type Parts = Box<dyn Iterator<Item = Vec<u8>> + Send>;

/// Starts a server that hands each connection to `converse`.
async fn listen<F>(converse: impl Fn(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            // A paused clock jumps to the next timer, even while bytes are on their way.
            tokio::select! {
                () = sleep(Duration::from_millis(5)) => {}
                Ok((socket, _)) = listener.accept() => {
                    socket.set_nodelay(true).unwrap();
                    tokio::spawn(converse(socket));
                }
            }
        }
    });
    address
}

/// Sends each part, and pauses after it.
async fn send(socket: &mut TcpStream, parts: Parts, pause: Duration) -> io::Result<()> {
    for part in parts {
        socket.write_all(&part).await?;
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }
    Ok(())
}

/// The server that these keys of `[source]` name.
fn open(kind: &str, keys: &str) -> Arc<dyn Server> {
    let config = Config::parse(&format!("[source]\nkind = '{kind}'\n{keys}\n")).unwrap();
    crate::open(&config.sources[0], &config).unwrap().remove(0)
}

async fn count_entries(server: Arc<dyn Server>) -> Result<usize, Failure> {
    match server.full_sync(&Known::default(), false).await? {
        Update::Full(fetched) => Ok(fetched.entries.len()),
        _ => panic!("a full sync brought only a part"),
    }
}

async fn assert_refused(server: Arc<dyn Server>, seconds: u64, words: &str) {
    let sync = async { count_entries(server).await.unwrap_err() };
    assert_fails(sync, seconds, words).await;
}

/// Demands a failure with these words, after at most so many whole seconds.
async fn assert_fails(attempt: impl Future<Output = Failure>, seconds: u64, words: &str) {
    let began = Instant::now();
    let failure = attempt.await;
    let took = began.elapsed();
    assert!(
        took.as_secs() <= seconds && failure.message.contains(words),
        "not {words:?} within {seconds} s, but after {took:?}: {failure}"
    );
}
