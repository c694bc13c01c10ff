//! A bundle's folder on a web server.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use dashmap::DashMap;
use nsswarm_core::failure::Failure;
use nsswarm_source::net::tcp::{self, QUICK_STEP, SLOW_STEP, within};
use nsswarm_source::net::tls;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{
    DATE, ETAG, HeaderMap, HeaderName, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use reqwest::{Client, Response, StatusCode};
use url::Url;

use super::{bell, manifest};

/// Longer than the limit on connecting, so that an absent server is told from a frozen one.
const MANIFEST_LIMIT: Duration = Duration::from_secs(7);

/// Longer than the head holds a request, with time for a cache to pass the answer on.
const HOLD_LIMIT: Duration = bell::LONGEST_HOLD.saturating_add(Duration::from_secs(30));

type Condition = (HeaderName, HeaderValue);

pub struct Site {
    client: Client,
    folder: Url,
    /// The last manifest, and the header that asks whether it has changed.
    last: Mutex<Option<(Condition, Vec<u8>)>>,
}

impl Site {
    pub fn new(folder: Url, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut builder = Client::builder()
            .user_agent(concat!("nsswarm/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(QUICK_STEP)
            .pool_max_idle_per_host(1)
            // Its probes would cost an idle node more packets than its polls.
            .tcp_keepalive(None)
            .dns_resolver(Arc::new(Resolver::default()));
        if folder.scheme() == "https" || ca_file.is_some() {
            builder = builder.use_preconfigured_tls(tls::client(ca_file)?.with_no_client_auth());
        }
        Ok(Self {
            client: builder.build().context("setting up HTTP")?,
            folder,
            last: Mutex::default(),
        })
    }

    pub async fn manifest(&self, conditional: bool) -> Result<Vec<u8>, Failure> {
        let last = self.last.lock().clone().filter(|_| conditional);
        let read = async {
            let response = self
                .get(
                    manifest::FILE_NAME,
                    last.as_ref().map(|(condition, _)| condition),
                )
                .await?;
            if let (StatusCode::NOT_MODIFIED, Some((_, bytes))) = (response.status(), last) {
                return Ok(bytes);
            }
            let condition = condition(response.headers());
            let bytes = body(response, manifest::FILE_NAME, manifest::MAX_SIZE).await?;
            *self.last.lock() = condition.map(|it| (it, bytes.clone()));
            Ok(bytes)
        };
        within(MANIFEST_LIMIT, "the request for the manifest", read).await?
    }

    /// Stops soon after `limit` bytes.
    pub async fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
        body(
            within(
                SLOW_STEP,
                "the request for the snapshot",
                self.get(name, None),
            )
            .await??,
            name,
            limit,
        )
        .await
    }

    /// Waits until the head has a ticket other than this one, and returns its manifest and that ticket.
    pub async fn next(&self, ticket: u64) -> Result<(Vec<u8>, u64), Failure> {
        let name = format!("{}{ticket}", bell::PATH);
        // A failure is not tried again here: all nodes lose this request at the same moment.
        let request = self.client.get(self.url(&name)).send();
        let response = within(HOLD_LIMIT, "the waiting request", request).await?;
        let response = response.map_err(explain)?;
        let next_ticket = next_ticket(response.headers());
        let text = body(response, bell::PATH, manifest::MAX_SIZE).await?;
        match next_ticket {
            Some(next_ticket) if next_ticket != ticket => Ok((text, next_ticket)),
            _ => Err(Failure::rejected(
                "the answer to the waiting request has no new ticket; have the web server pass it on to the head",
            )),
        }
    }

    fn url(&self, name: &str) -> Url {
        let mut url = self.folder.clone();
        url.set_path(&format!(
            "{}/{name}",
            self.folder.path().trim_end_matches('/')
        ));
        url
    }

    async fn get(&self, name: &str, condition: Option<&Condition>) -> Result<Response, Failure> {
        let url = self.url(name);
        let send = || {
            self.client
                .get(url.clone())
                .headers(condition.cloned().into_iter().collect())
                .send()
        };
        match send().await {
            // The server may have closed an idle connection just as we used it.
            Err(error) if error.is_request() && !error.is_connect() => {
                send().await.map_err(explain)
            }
            sent => sent.map_err(explain),
        }
    }
}

fn next_ticket(headers: &HeaderMap) -> Option<u64> {
    headers
        .get(bell::TICKET_HEADER)?
        .to_str()
        .ok()?
        .parse()
        .ok()
}

async fn body(mut response: Response, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    let status = response.status();
    let refusal = |cure| format!("the server answers {status} for {name}; {cure}");
    match status.as_u16() {
        200 => {}
        408 | 429 | 500.. => return Err(Failure::busy(refusal("see its log"))),
        404 => {
            return Err(Failure::rejected(refusal(
                "check the URL, and that the head has published there",
            )));
        }
        _ => {
            return Err(Failure::rejected(refusal(
                "check the URL, and that this node may read it",
            )));
        }
    }
    let mut bytes = Vec::with_capacity(limit.min(response.content_length().unwrap_or(0) as usize));
    while bytes.len() <= limit {
        match within(SLOW_STEP, "the download", response.chunk()).await? {
            Ok(Some(chunk)) => bytes.extend_from_slice(&chunk),
            Ok(None) => break,
            Err(error) => {
                let cause = root_cause(&error.without_url()).to_string();
                return Err(Failure::busy(format!(
                    "{name} was cut short: {cause}; see the server's log"
                )));
            }
        }
    }
    Ok(bytes)
}

/// nginx and others make both validators from a file's size and its time in whole seconds, and all manifests are of
/// one size. So a validator counts only if that second was over when the server answered.
fn condition(headers: &HeaderMap) -> Option<Condition> {
    let time = |name| httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok();
    time(DATE)?
        .duration_since(time(LAST_MODIFIED)?)
        .ok()
        .filter(|&age| age >= Duration::from_secs(2))?;
    let by_tag = headers.get(ETAG).map(|tag| (IF_NONE_MATCH, tag.clone()));
    by_tag.or_else(|| Some((IF_MODIFIED_SINCE, headers.get(LAST_MODIFIED)?.clone())))
}

/// Leaves out the URL, which may hold a password.
fn explain(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let cause = root_cause(&error);
    if let Some(failure) = cause.downcast_ref::<Failure>() {
        failure.clone()
    } else if cause.is::<rustls::Error>() {
        Failure::rejected(format!(
            "TLS failed: {cause}; check the host's name, ca_file and this node's clock"
        ))
    } else if error.is_connect() {
        Failure::unreachable(format!(
            "cannot connect: {cause}; check the network and that the server runs"
        ))
    } else {
        Failure::busy(format!(
            "the request failed: {cause}; check the URL, and see the server's log"
        ))
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // An `io::Error` leaves the error that it wraps out of its sources.
    let wrapped = error
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref);
    wrapped
        .map(|inner| inner as &dyn Error)
        .or_else(|| error.source())
        .map_or(error, root_cause)
}

/// Falls back on the last answer for a name. Resolving counts against the limit on connecting, which one dead name
/// server would otherwise use up every time.
#[derive(Default)]
struct Resolver(Arc<DashMap<String, Vec<SocketAddr>>>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let known = self.0.clone();
        let earlier = self.0.get(name.as_str()).map(|addresses| addresses.clone());
        let question = tokio::spawn(async move {
            let addresses = tcp::resolve(name.as_str(), 0).await?;
            known.insert(name.as_str().to_owned(), addresses.clone());
            Ok::<_, Failure>(addresses)
        });
        Box::pin(async move {
            let addresses = match earlier {
                None => question.await??,
                Some(earlier) => match tokio::time::timeout(Duration::from_secs(1), question).await
                {
                    Ok(Ok(Ok(addresses))) => addresses,
                    _ => earlier,
                },
            };
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_validator_counts_only_once_its_second_is_over() {
        let at = |date: &'static str| {
            let headers = [
                (DATE, date),
                (LAST_MODIFIED, "Sat, 31 Jan 2026 23:59:59 GMT"),
                (ETAG, "\"1\""),
            ];
            condition(
                &headers
                    .into_iter()
                    .map(|(name, value)| (name, HeaderValue::from_static(value)))
                    .collect(),
            )
        };
        assert_eq!(at("Sat, 31 Jan 2026 23:59:59 GMT"), None);
        assert_eq!(at("Sat, 31 Jan 2026 23:59:50 GMT"), None);
        assert_eq!(at("soon"), None);
        assert_eq!(
            at("Sun, 01 Feb 2026 00:00:01 GMT"),
            Some((IF_NONE_MATCH, HeaderValue::from_static("\"1\"")))
        );
    }
}
