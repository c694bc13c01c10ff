//! A bundle's folder on a web server.

mod client;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Body;
use hyper::header::{
    DATE, ETAG, HeaderMap, HeaderName, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED,
};
use hyper_util::client::proxy::matcher::Matcher;
use nsswarm_core::Failure;
use nsswarm_source::net::deadline::{Deadline, Limits};
use nsswarm_source::net::tcp::{SLOW_STEP, within};
use nsswarm_source::net::tls;
use parking_lot::Mutex;
use url::Url;

use self::client::{Client, Response, Retry, header_text};
use super::transport::Transport;
use super::{long_poll, manifest};

/// Longer than the limit on connecting, so that an absent server is told from a frozen one.
const MANIFEST_LIMIT: Duration = Duration::from_secs(7);

/// Longer than the head holds a request, with time for a cache to pass the answer on.
const HOLD_LIMIT: Duration = long_poll::LONGEST_HOLD.saturating_add(Duration::from_secs(30));

type Condition = (HeaderName, HeaderValue);

pub(crate) struct Site {
    client: Client,
    folder: Url,
    /// The last manifest, and the header that asks whether it has changed.
    last: Mutex<Option<(Condition, Vec<u8>)>>,
}

impl Site {
    pub(crate) fn new(folder: Url, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut tls = None;
        if folder.scheme() == "https" || ca_file.is_some() {
            tls = Some(tls::Client::trusting(ca_file)?);
        }
        Ok(Self {
            client: Client::new(tls, Matcher::from_env()),
            folder,
            last: Mutex::default(),
        })
    }

    /// Waits until the head has a cursor other than this one, and returns its manifest and that
    /// cursor.
    pub(crate) async fn next(&self, cursor: u64) -> Result<(Vec<u8>, u64), Failure> {
        let name = format!("{}{cursor}", long_poll::PATH);
        // A failure is not tried again here: all nodes lose this request at the same moment.
        let request = self.get(&name, None, Retry::Never);
        let response = within(HOLD_LIMIT, "the waiting request", request).await??;
        let next_cursor = header_text(response.headers(), long_poll::CURSOR_HEADER);
        let next_cursor = next_cursor.and_then(|text| text.parse().ok());
        let text = body(response, long_poll::PATH, manifest::MAX_SIZE).await?;
        match next_cursor {
            Some(next_cursor) if next_cursor != cursor => Ok((text, next_cursor)),
            _ => Err(Failure::rejected(
                "the answer to the waiting request has no new cursor; have the web server pass it on to the head",
            )),
        }
    }

    async fn get(
        &self,
        name: &str,
        condition: Option<Condition>,
        retry: Retry,
    ) -> Result<Response, Failure> {
        let mut url = self.folder.clone();
        let folder = self.folder.path().trim_end_matches('/');
        url.set_path(&format!("{folder}/{name}"));
        let headers = HeaderMap::from_iter(condition);
        self.client.get(url, headers, retry).await
    }
}

#[async_trait::async_trait]
impl Transport for Site {
    async fn manifest(&self, is_poll: bool) -> Result<Vec<u8>, Failure> {
        let last = self.last.lock().clone().filter(|_| is_poll);
        let read = async {
            let held = last.as_ref().map(|(condition, _)| condition.clone());
            let response = self.get(manifest::FILE_NAME, held, Retry::Once).await?;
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

    async fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
        let request = self.get(name, None, Retry::Once);
        let response = within(SLOW_STEP, "the request for the snapshot", request).await??;
        body(response, name, limit).await
    }

    fn as_site(&self) -> Option<&Site> {
        Some(self)
    }
}

/// Reads the body of a successful response, and stops soon after `limit` bytes.
async fn body(response: Response, name: &str, limit: usize) -> Result<Vec<u8>, Failure> {
    let status = response.status();
    if status != StatusCode::OK {
        let refusal = |cure| format!("the server answers {status} for {name}; {cure}");
        return Err(match status.as_u16() {
            408 | 429 | 500.. => Failure::busy(refusal("see its log")),
            404 => Failure::rejected(refusal(
                "check the URL, and that the head has published there",
            )),
            _ => Failure::rejected(refusal("check the URL, and that this node may read it")),
        });
    }
    let mut body = response.into_body();
    let announced = body.size_hint().lower().min(limit as u64);
    let mut bytes = Vec::with_capacity(announced as usize);
    let mut deadline = Deadline::start(format!("the request for {name}"), Limits::DOWNLOAD);
    while bytes.len() <= limit
        && let Some(frame) = deadline.wait(body.frame()).await?
    {
        let frame = frame.map_err(|error| {
            let cause = client::root_cause(&error);
            Failure::busy(format!(
                "{name} was cut short: {cause}; see the server's log"
            ))
        })?;
        if let Some(chunk) = frame.data_ref() {
            deadline.add_bytes(chunk.len())?;
            bytes.extend_from_slice(chunk);
        }
    }
    Ok(bytes)
}

/// nginx and others make both validators from a file's size and its time in whole seconds, and all
/// manifests are of one size. So a validator counts only if that second was over when the server
/// answered.
fn condition(headers: &HeaderMap) -> Option<Condition> {
    let time = |name| httpdate::parse_http_date(header_text(headers, name)?).ok();
    if time(DATE)? < time(LAST_MODIFIED)? + Duration::from_secs(2) {
        return None;
    }
    match headers.get(ETAG) {
        Some(tag) => Some((IF_NONE_MATCH, tag.clone())),
        None => Some((IF_MODIFIED_SINCE, headers.get(LAST_MODIFIED)?.clone())),
    }
}
