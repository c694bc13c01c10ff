//! One connection to a server, with a deadline on each step. It has no task of its own, so dropping it closes it.

use std::net::TcpStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, ensure};
use ldap3::{Ldap, LdapConnAsync, LdapConnSettings, LdapError, StdStream};
use tokio::time::sleep;
use url::{Host, Url};

use super::credentials::Credentials;
use super::{errors, meter};
use crate::source::net::{self, QUICK_STEP};
use crate::source::{Failure, MAX_ENTRY_BYTES};

/// How often a step under way is looked at.
const TICK: Duration = Duration::from_millis(200);

/// A server, and how to reach it.
pub struct Endpoint {
    pub label: String,
    url: Url,
    host: String,
    port: u16,
    start_tls: bool,
    credentials: Arc<Credentials>,
    /// Which of the page sizes the server last accepted.
    pub paging: AtomicUsize,
}

impl Endpoint {
    pub fn new(url: Url, start_tls: bool, credentials: Arc<Credentials>) -> anyhow::Result<Self> {
        let ldaps = url.scheme() == "ldaps";
        let (host, spelled) = url.host().zip(url.host_str()).context("source.servers holds a URL with no host")?;
        let label =
            format!("{}://{spelled}{}", url.scheme(), url.port().map(|port| format!(":{port}")).unwrap_or_default());
        let host = match host {
            Host::Ipv6(address) => {
                ensure!(!ldaps && !start_tls, "{label}: TLS to an IPv6 address is not supported; use the host's name");
                address.to_string()
            }
            _ => spelled.to_owned(),
        };
        let port = url.port().unwrap_or(if ldaps { 636 } else { 389 });
        Ok(Self { label, url, host, port, start_tls: start_tls && !ldaps, credentials, paging: AtomicUsize::new(0) })
    }

    pub fn bind_dn(&self) -> Option<&str> {
        self.credentials.bind.as_ref().map(|(dn, _)| dn.as_str())
    }

    /// Connects and binds. Even an anonymous client binds: the answer is cheap, and shows that the server is awake.
    pub async fn open(&self) -> Result<Connection<'_>, Failure> {
        let local =
            |error| Failure::unreachable(format!("cannot set up a socket: {error}; check the limit on open files"));
        let socket = net::connect(&self.host, self.port).await?.into_std().map_err(local)?;
        let stream = StdStream::Tcp(socket.try_clone().map_err(local)?);
        let mut settings = LdapConnSettings::new().set_std_stream(stream).set_starttls(self.start_tls);
        if let Some(tls) = &self.credentials.tls {
            settings = settings.set_config(tls.clone());
        }
        let handshake = contained(LdapConnAsync::from_url_with_settings(settings, &self.url));
        let (driver, ldap) = net::within(QUICK_STEP, "the TLS handshake", handshake)
            .await??
            .map_err(|error| self.hint(errors::transport(&error)))?;
        let mut connection = Connection { endpoint: self, ldap, driver: Some(Box::pin(driver.drive())), socket };
        let (dn, password) = self.credentials.bind.as_ref().map_or(("", ""), |(dn, password)| (dn, password));
        let mut ldap = connection.handle();
        let bind = async { ldap.simple_bind(dn, password).await.map_err(|error| errors::transport(&error)) };
        let result = connection.step(QUICK_STEP, "the bind", &AtomicBool::new(false), bind).await;
        let result = result.map_err(|failure| self.hint(failure))?;
        // A server may refuse the anonymous bind and still allow an anonymous search.
        if result.rc != 0 && !dn.is_empty() {
            return Err(errors::bind(dn, &result));
        }
        Ok(connection)
    }

    /// A server that dislikes how a connection began often closes it without a word.
    fn hint(&self, mut failure: Failure) -> Failure {
        if errors::is_dropped(&failure) {
            failure.message +=
                ", and check that the port suits the URL's scheme and whether it demands a client certificate";
        }
        failure
    }
}

type Driver = Pin<Box<dyn Future<Output = Result<(), LdapError>> + Send>>;

pub struct Connection<'a> {
    pub endpoint: &'a Endpoint,
    ldap: Ldap,
    /// Moves messages between the socket and `ldap`. `None` once it has ended.
    driver: Option<Driver>,
    socket: TcpStream,
}

impl Connection<'_> {
    /// For the work given to [`step`](Self::step).
    pub fn handle(&self) -> Ldap {
        self.ldap.clone()
    }

    /// Runs `work`, which sets `heard` at each message, and fails if there is none for `limit`.
    pub async fn step<T>(
        &mut self,
        limit: Duration,
        what: &str,
        heard: &AtomicBool,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let driver = &mut self.driver;
        let drive = async move {
            let Some(running) = driver else { return errors::dropped("closed") };
            let ended = contained(running).await;
            *driver = None;
            match ended {
                Ok(Err(error)) => errors::transport(&error),
                Ok(Ok(())) => errors::dropped("closed"),
                Err(failure) => failure,
            }
        };
        let mut work = pin!(contained(work));
        // The watch comes first: while a long message pours in, the driver uses up the task's turn.
        tokio::select! {
            biased;
            failure = watch(&self.socket, limit, what, heard) => Err(failure),
            result = &mut work => result?,
            // The answer may have come just before the end.
            cause = drive => work.await?.map_err(|failure| if errors::is_dropped(&failure) { cause } else { failure }),
        }
    }

    /// Says goodbye, so that the server logs no lost connection.
    pub async fn close(mut self) {
        let mut ldap = self.handle();
        let unbind = async { Ok(ldap.unbind().await) };
        let _ = self.step(TICK, "the unbind", &AtomicBool::new(false), unbind).await;
    }
}

/// Ends when the server has been silent for `limit`, or is sending a message that is too long or takes too long.
async fn watch(socket: &TcpStream, limit: Duration, what: &str, heard: &AtomicBool) -> Failure {
    loop {
        let start = meter::bytes_received(socket);
        let next_message = async {
            while !heard.swap(false, Ordering::Relaxed) {
                // The kernel's receive buffer may hold some megabytes of later messages.
                if meter::bytes_received(socket).saturating_sub(start) > (MAX_ENTRY_BYTES + MAX_ENTRY_BYTES / 4) as u64
                {
                    let limit = MAX_ENTRY_BYTES >> 20;
                    return Err(Failure::rejected(format!("an entry is over the limit of {limit} MiB; split it")));
                }
                sleep(TICK).await;
            }
            Ok(())
        };
        if let Err(failure) = net::within(limit, what, next_message).await.flatten() {
            return failure;
        }
    }
}

/// ldap3 panics on many malformed messages.
async fn contained<T>(future: impl Future<Output = T>) -> Result<T, Failure> {
    let mut future = pin!(future);
    std::future::poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(context))) {
        Ok(progress) => progress.map(Ok),
        Err(_) => Poll::Ready(Err(errors::malformed())),
    })
    .await
}
