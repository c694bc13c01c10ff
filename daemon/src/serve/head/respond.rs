//! Answers one request to the head's listener.

use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use nsswarm_source::net::tcp::QUICK_STEP;
use tokio::sync::watch;
use tokio::time::timeout;

use super::announcer::Cursor;
use super::files::Files;
use crate::bundle::{Signed, long_poll};
use crate::serve::http::{Handler, Request, Response, error_response};

/// All that the listener serves.
pub(super) struct Content {
    pub(super) files: Files,
    pub(super) manifests: watch::Receiver<Option<Signed>>,
    pub(super) cursors: watch::Receiver<Cursor>,
}

impl Handler for Content {
    const MOST_OPEN: usize = 1024;
    /// A request may be a long poll or a slow download.
    const LIFETIME: Duration = long_poll::LONGEST_HOLD.saturating_add(Duration::from_secs(20));

    async fn respond(&self, request: Request) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response =
                error_response(StatusCode::METHOD_NOT_ALLOWED, "the folder is read-only");
            let allowed = HeaderValue::from_static("GET, HEAD");
            response.headers_mut().insert(ALLOW, allowed);
            return response;
        }
        let name = request.uri().path().trim_start_matches('/');
        if let Some(cursor) = name.strip_prefix(long_poll::PATH)
            && let Ok(cursor) = cursor.parse()
        {
            return self.next_manifest(cursor).await;
        }
        match self.files.get(name).await {
            Ok(Some(content)) => Response::new(Full::new(content)),
            Ok(None) => error_response(
                StatusCode::NOT_FOUND,
                "there is no such file; the folder is served at /, as in /manifest",
            ),
            Err(failure) => error_response(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("the head cannot read its folder: {failure}"),
            ),
        }
    }
}

impl Content {
    /// The long poll: waits until the current cursor differs from the one `named`.
    async fn next_manifest(&self, named: u64) -> Response {
        let unpublished = || {
            let cause = "the head has not published; see `nsswarm status` there";
            error_response(StatusCode::SERVICE_UNAVAILABLE, cause)
        };
        let mut cursors = self.cursors.clone();
        // A head that has just started needs a moment to read its folder.
        if timeout(QUICK_STEP, cursors.wait_for(Option::is_some))
            .await
            .is_err()
        {
            return unpublished();
        }
        let _ = cursors.wait_for(|&current| current != Some(named)).await;
        let Some(cursor) = *cursors.borrow() else {
            return unpublished();
        };
        let Some(signed) = self.manifests.borrow().clone() else {
            return unpublished();
        };
        let mut response = Response::new(Full::new(Bytes::from_owner(signed.text)));
        response
            .headers_mut()
            .insert(long_poll::CURSOR_HEADER, cursor.into());
        response
    }
}
