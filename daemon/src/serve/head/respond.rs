//! Answers one request to the head's listener.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind::{InvalidFilename, NotFound};
use std::path::Path;
use std::sync::{Arc, Weak};

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, StatusCode};
use nsswarm_core::Failure;
use nsswarm_source::net::mount::Folder;
use nsswarm_source::net::tcp::QUICK_STEP;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::announcer::Cursor;
use crate::bundle::{Signed, long_poll, manifest, payload};
use crate::serve::http::{Request, Response, error_response};

const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;

/// All that the listener serves.
pub(super) struct Content {
    pub(super) folder: Folder,
    /// The files that are being sent. Requests for one file share its bytes, so any number of slow
    /// readers hold each file once.
    pub(super) being_sent: Mutex<HashMap<String, Weak<Vec<u8>>>>,
    pub(super) manifests: watch::Receiver<Option<Signed>>,
    pub(super) cursors: watch::Receiver<Cursor>,
}

struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Content {
    pub(super) async fn respond(self: Arc<Self>, request: Request) -> Response {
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
            let cause = "the head has not published; see `nsswarm status` there";
            let response = self.next_manifest(cursor).await;
            return response.unwrap_or_else(|| error_response(UNAVAILABLE, cause));
        }
        match self.file(name).await {
            Ok(Some(content)) => Response::new(Full::new(content)),
            Ok(None) => error_response(
                StatusCode::NOT_FOUND,
                "there is no such file; the folder is served at /, as in /manifest",
            ),
            Err(failure) => {
                let cause = format!("the head cannot read its folder: {failure}");
                error_response(UNAVAILABLE, &cause)
            }
        }
    }

    /// The long poll: waits until the current cursor differs from the one `named`. `None` if the
    /// head has not published.
    async fn next_manifest(&self, named: u64) -> Option<Response> {
        let mut cursors = self.cursors.clone();
        // A head that has just started needs a moment to read its folder.
        let first = cursors.wait_for(Option::is_some);
        drop(timeout(QUICK_STEP, first).await.ok()?);
        let _ = cursors.wait_for(|&current| current != Some(named)).await;
        let cursor = (*cursors.borrow())?;
        let signed = self.manifests.borrow().clone()?;
        let mut response = Response::new(Full::new(Bytes::from_owner(signed.text)));
        let headers = response.headers_mut();
        headers.insert(long_poll::CURSOR_HEADER, cursor.into());
        Some(response)
    }

    /// `None` unless the folder has a file of this name that a head writes. Nothing else in it is
    /// served.
    async fn file(&self, name: &str) -> Result<Option<Bytes>, Failure> {
        if name == manifest::FILE_NAME {
            return Ok(self.read(name).await?.map(Bytes::from));
        }
        if name.contains('/') || payload::series(name).is_none() {
            return Ok(None);
        }
        let mut being_sent = self.being_sent.lock().await;
        being_sent.retain(|_, content| content.strong_count() > 0);
        let content = match being_sent.get(name).and_then(Weak::upgrade) {
            Some(content) => content,
            None => match self.read(name).await? {
                Some(content) => Arc::new(content),
                None => return Ok(None),
            },
        };
        being_sent.insert(name.to_owned(), Arc::downgrade(&content));
        Ok(Some(Bytes::from_owner(SharedBytes(content))))
    }

    async fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Failure> {
        let name = name.to_owned();
        let job = move |folder: &Path| match fs::read(folder.join(name)) {
            Ok(content) => Ok(Some(content)),
            Err(error) if matches!(error.kind(), NotFound | InvalidFilename) => Ok(None),
            Err(error) => Err(Failure::rejected(error)),
        };
        self.folder.run(QUICK_STEP, job).await
    }
}
