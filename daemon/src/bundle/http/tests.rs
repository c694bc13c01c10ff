//! The servers here are mocks on loopback. The runtime's clock is paused, so the real limits apply
//! and take no real time.

use std::iter::{once, repeat};
use std::sync::mpsc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const LIMIT: usize = 1 << 20;
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
const SIZED: &str = "HTTP/1.1 200 OK\r\ncontent-length: 9999\r\n\r\n";
const EMPTY: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

/// Starts a server that answers each request with `parts`, and pauses after each part. It gives
/// the server's URL, and the heads of the requests.
async fn server(
    parts: impl Iterator<Item = String> + Clone + Send + 'static,
    pause: Duration,
) -> (Url, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/accounts", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    tokio::spawn(async move {
        loop {
            // A paused clock jumps to the next timer, even while bytes are on their way.
            tokio::select! {
                () = sleep(Duration::from_millis(5)) => {}
                Ok((socket, _)) = listener.accept() => {
                    tokio::spawn(converse(socket, parts.clone(), pause, sender.clone()));
                }
            }
        }
    });
    (url.parse().unwrap(), requests)
}

async fn converse(
    socket: TcpStream,
    parts: impl Iterator<Item = String> + Clone,
    pause: Duration,
    requests: mpsc::Sender<String>,
) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while socket.read_line(&mut head).await? > 0 {
        if head.ends_with("\r\n\r\n") {
            let _ = requests.send(std::mem::take(&mut head));
            for part in parts.clone() {
                socket.write_all(part.as_bytes()).await?;
                sleep(pause).await;
            }
        }
    }
    Ok(())
}

/// A site that is reached through `proxy` or directly, whatever the environment says.
fn site(folder: Url, proxy: Option<&Url>) -> Site {
    let proxy = proxy.map(Url::to_string).unwrap_or_default();
    Site {
        client: Client::new(None, Matcher::builder().all(proxy).build()),
        folder,
        last: Mutex::default(),
    }
}

fn endless(start: &str, part: String) -> impl Iterator<Item = String> + Clone + use<> {
    once(start.to_owned()).chain(repeat(part))
}

fn chunk(size: usize) -> String {
    format!("{size:x}\r\n{}\r\n", "a".repeat(size))
}

fn redirect(location: &str) -> impl Iterator<Item = String> + Clone + use<> {
    once(format!(
        "HTTP/1.1 302 Found\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n"
    ))
}

fn with_login(mut url: Url) -> Url {
    url.set_username("ana").unwrap();
    url.set_password(Some("p@ss")).unwrap();
    url
}

/// The header's value for [`with_login`].
const LOGIN: &str = "Basic YW5hOnBAc3M=";

#[tokio::test(start_paused = true)]
async fn a_response_may_not_trickle() {
    for (start, part, seconds, words) in [
        ("HTTP/1.1 200 OK\r\nx: ", "a", 30, "no answer"),
        ("", "HTTP/1.1 100 Continue\r\n\r\n", 30, "no answer"),
        (SIZED, "a", 10, "behind the least rate"),
        (CHUNKED, "1\r\na\r\n", 10, "behind the least rate"),
    ] {
        let (url, _) = server(endless(start, part.to_owned()), SECOND).await;
        let site = site(url, None);
        let began = Instant::now();
        let failure = site.file("snapshot", LIMIT).await.unwrap_err();
        assert!(failure.message.contains(words), "{failure}");
        assert_eq!(began.elapsed().as_secs(), seconds);
        let failure = site.manifest(false).await.unwrap_err();
        assert!(failure.message.contains("manifest within 7s"), "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_without_end_is_read_only_to_its_limit() {
    let (url, _) = server(endless(CHUNKED, chunk(LIMIT / 16)), SECOND).await;
    let bytes = site(url, None).file("snapshot", LIMIT).await.unwrap();
    assert!((LIMIT + 1..=LIMIT + LIMIT / 16).contains(&bytes.len()));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_takes_minutes_on_a_slow_link_loads() {
    let parts = endless(CHUNKED, chunk(2048)).take(121).chain([chunk(0)]);
    let (url, _) = server(parts, SECOND).await;
    let bytes = site(url, None).file("snapshot", LIMIT).await.unwrap();
    assert_eq!(bytes.len(), 120 * 2048);
}

#[tokio::test(start_paused = true)]
async fn redirects_must_end() {
    let (url, requests) = server(redirect("again"), Duration::ZERO).await;
    let failure = site(url, None).manifest(false).await.unwrap_err();
    assert!(failure.message.contains("more than 10 times"), "{failure}");
    assert_eq!(requests.try_iter().count(), 11);
}

#[tokio::test(start_paused = true)]
async fn a_password_does_not_follow_a_redirect_to_another_server() {
    let (other, at_other) = server(once(EMPTY.to_owned()), Duration::ZERO).await;
    let (first, at_first) = server(redirect(other.as_str()), Duration::ZERO).await;
    site(with_login(first), None).manifest(false).await.unwrap();
    assert!(at_first.try_recv().unwrap().contains(LOGIN));
    assert!(!at_other.try_recv().unwrap().contains(LOGIN));
}

#[tokio::test(start_paused = true)]
async fn a_proxy_gets_plain_requests_whole_and_encrypted_ones_as_a_tunnel() {
    let (proxy, requests) = server(once(EMPTY.to_owned()), Duration::ZERO).await;
    let proxy = with_login(proxy);
    for (folder, start) in [
        ("http://head.test/a", "GET http://head.test/a/manifest "),
        ("https://head.test/a", "CONNECT head.test:443 "),
    ] {
        let site = site(folder.parse().unwrap(), Some(&proxy));
        let manifest = site.manifest(false).await;
        assert_eq!(manifest.is_ok(), start.starts_with("GET"));
        let request = requests.try_recv().unwrap();
        assert!(request.starts_with(start), "{request}");
        assert!(request.contains(LOGIN), "{request}");
    }
}

#[test]
fn a_validator_counts_only_once_its_second_is_over() {
    let tag = HeaderValue::from_static("\"1\"");
    let at = |date| {
        let mut headers = HeaderMap::from_iter([(ETAG, tag.clone())]);
        headers.insert(DATE, HeaderValue::from_static(date));
        let modified = HeaderValue::from_static("Sat, 31 Jan 2026 23:59:59 GMT");
        headers.insert(LAST_MODIFIED, modified);
        condition(&headers)
    };
    assert_eq!(at("Sat, 31 Jan 2026 23:59:59 GMT"), None);
    assert_eq!(at("Sat, 31 Jan 2026 23:59:50 GMT"), None);
    assert_eq!(at("soon"), None);
    let later = at("Sun, 01 Feb 2026 00:00:01 GMT");
    assert_eq!(later, Some((IF_NONE_MATCH, tag)));
}
