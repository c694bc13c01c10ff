//! GET requests over HTTP/1.1, with redirects, proxies and the host's one TLS verifier.
//!
//! No message here holds a URL, since that may hold a password.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use dashmap::DashMap;
use http_body_util::Empty;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, AsHeaderName, HeaderMap, HeaderValue};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper::{Request, Uri};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nsswarm_core::Failure;
use nsswarm_source::net::tcp::{self, QUICK_STEP, Stream};
use nsswarm_source::net::tls;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::util::BoxCloneSyncService;
use tower::{ServiceExt, service_fn};
use url::{Position, Url};

const AGENT: &str = concat!("nsswarm/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 10;
/// How long DNS gets before the last addresses of a name are used again.
const DNS_PATIENCE: Duration = Duration::from_secs(1);

pub(super) type Response = hyper::Response<Incoming>;
type Pool = legacy::Client<BoxCloneSyncService<Uri, Socket, Failure>, Empty<Bytes>>;

/// Whether to send a request again if its connection fails. The server may have closed an idle
/// connection just as it was used.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Retry {
    Once,
    Never,
}

/// Keeps one idle connection to each host. The deadline of a request is the caller's.
pub(super) struct Client {
    pool: Pool,
    connector: Arc<Connector>,
}

impl Client {
    /// Without `tls`, it cannot reach an `https://` URL.
    pub(super) fn new(tls: Option<tls::Client>, proxies: Matcher) -> Self {
        let connector = Arc::new(Connector {
            tls,
            proxies,
            addresses: DashMap::new(),
        });
        let shared = Arc::clone(&connector);
        let connect = service_fn(move |uri| Arc::clone(&shared).connect(uri));
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(1)
            .build(BoxCloneSyncService::new(connect));
        Self { pool, connector }
    }

    /// Follows redirects. A password in `url` goes only to that URL's own scheme, host and port.
    pub(super) async fn get(
        &self,
        mut url: Url,
        mut headers: HeaderMap,
        retry: Retry,
    ) -> Result<Response, Failure> {
        headers.insert(header::USER_AGENT, HeaderValue::from_static(AGENT));
        headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        headers.extend(basic_auth(&url).map(|login| (header::AUTHORIZATION, login)));
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&url, &headers, retry).await?;
            let Some(next) = redirect(&url, &response) else {
                return Ok(response);
            };
            if next.origin() != url.origin() {
                headers.remove(header::AUTHORIZATION);
            }
            url = next;
        }
        Err(Failure::rejected(format!(
            "the server redirects more than {MAX_REDIRECTS} times; name the final URL"
        )))
    }

    async fn send(
        &self,
        url: &Url,
        headers: &HeaderMap,
        retry: Retry,
    ) -> Result<Response, Failure> {
        let without_login = &url[Position::BeforeHost..Position::AfterQuery];
        let request = Request::get(format!("{}://{without_login}", url.scheme()));
        let mut request = request.body(Empty::new()).map_err(|error| {
            Failure::rejected(format!("the URL is unusable: {error}; correct it"))
        })?;
        request.headers_mut().clone_from(headers);
        if !is_https(request.uri())
            && let Some(proxy) = self.connector.proxies.intercept(request.uri())
            && let Some(login) = proxy.basic_auth()
        {
            let headers = request.headers_mut();
            headers.insert(header::PROXY_AUTHORIZATION, login.clone());
        }
        let mut sent = self.pool.request(request.clone()).await;
        if retry == Retry::Once && sent.as_ref().is_err_and(|error| !error.is_connect()) {
            sent = self.pool.request(request).await;
        }
        sent.map_err(|error| {
            let cause = root_cause(&error);
            tls::explain(cause).unwrap_or_else(|| {
                Failure::busy(format!(
                    "the request failed: {cause}; check the URL, and see the server's log"
                ))
            })
        })
    }
}

fn basic_auth(url: &Url) -> Option<HeaderValue> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let login = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(&login)));
    HeaderValue::try_from(format!("Basic {login}")).ok()
}

/// Where a response to a request for `url` redirects to, if it does.
fn redirect(url: &Url, response: &Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
        return None;
    }
    let location = header_text(response.headers(), header::LOCATION)?;
    let next = url.join(location).ok()?;
    matches!(next.scheme(), "http" | "https").then_some(next)
}

/// A header's value, if it is text.
pub(super) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

pub(super) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An `io::Error` leaves the error that it wraps out of its sources.
    let inner = match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &dyn Error),
        None => error.source(),
    };
    inner.map_or(error, root_cause)
}

/// Opens connections.
struct Connector {
    tls: Option<tls::Client>,
    proxies: Matcher,
    /// The last answer of DNS for each name.
    addresses: DashMap<String, Vec<SocketAddr>>,
}

impl Connector {
    async fn connect(self: Arc<Self>, uri: Uri) -> Result<Socket, Failure> {
        let proxy = self.proxies.intercept(&uri);
        // A plain request is handed to the proxy, and an encrypted one is tunnelled through it.
        let (peer, tunnel, is_proxy) = match proxy {
            Some(proxy) if !is_https(&uri) => (proxy.uri().clone(), None, true),
            Some(proxy) if is_https(proxy.uri()) => {
                return Err(Failure::rejected(
                    "https_proxy names an https:// proxy; name an http:// one, or set no_proxy",
                ));
            }
            proxy => (uri, proxy, false),
        };
        let shared = Arc::clone(&self);
        let resolver = service_fn(move |name| Box::pin(resolve(name, Arc::clone(&shared))));
        let mut dialler = HttpConnector::new_with_resolver(resolver);
        dialler.enforce_http(false);
        dialler.set_nodelay(true);
        dialler.set_connect_timeout(Some(QUICK_STEP));
        let socket = match tunnel {
            None => dial(dialler.oneshot(peer.clone())).await?,
            Some(proxy) => {
                let mut tunnel = Tunnel::new(proxy.uri().clone(), dialler);
                if let Some(login) = proxy.basic_auth() {
                    tunnel = tunnel.with_auth(login.clone());
                }
                dial(tunnel.oneshot(peer.clone())).await?
            }
        };
        let host = peer.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream: Stream = match &self.tls {
            _ if !is_https(&peer) => Box::new(socket),
            Some(tls) => tls.connect(host, socket).await?.stream,
            None => {
                return Err(Failure::rejected(
                    "the http:// URL leads to https://; name the final URL, or set ca_file",
                ));
            }
        };
        let stream = TokioIo::new(stream);
        Ok(Socket { stream, is_proxy })
    }
}

/// Waits for a connection, with its name lookup and its tunnel.
async fn dial<E: Error + 'static>(
    connecting: impl Future<Output = Result<TokioIo<TcpStream>, E>>,
) -> Result<TcpStream, Failure> {
    let error: Box<dyn Error> = match timeout(QUICK_STEP, connecting).await {
        Ok(Ok(socket)) => return Ok(socket.into_inner()),
        Ok(Err(error)) => error.into(),
        Err(late) => io::Error::from(late).into(),
    };
    let cause = root_cause(&*error);
    Err(cause.downcast_ref().cloned().unwrap_or_else(|| {
        Failure::unreachable(format!(
            "cannot connect: {cause}; check the network and that the server runs"
        ))
    }))
}

/// Falls back on the last answer for a name. Resolving counts against the limit on connecting,
/// which one dead name server would otherwise use up every time.
async fn resolve(
    name: Name,
    connector: Arc<Connector>,
) -> Result<std::vec::IntoIter<SocketAddr>, Box<dyn Error + Send + Sync>> {
    let host = name.as_str().to_owned();
    let earlier = connector.addresses.get(&host).map(|last| last.clone());
    let lookup = tokio::spawn(async move {
        let addresses = tcp::resolve(&host, 0).await?;
        connector.addresses.insert(host, addresses.clone());
        Ok::<_, Failure>(addresses)
    });
    let addresses = match earlier {
        None => lookup.await??,
        Some(earlier) => match timeout(DNS_PATIENCE, lookup).await {
            Ok(Ok(Ok(addresses))) => addresses,
            _ => earlier,
        },
    };
    Ok(addresses.into_iter())
}

/// A stream that can tell the pool whether a proxy is at its other end.
struct Socket {
    stream: TokioIo<Stream>,
    is_proxy: bool,
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: ReadBufCursor,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
