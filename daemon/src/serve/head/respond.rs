//! Answers one request to the head's listener.

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ALLOW, HeaderValue};
use hyper::{Method, Request, StatusCode};
use nsswarm_source::net::tcp::QUICK_STEP;
use tokio::sync::watch;
use tokio::time::timeout;

use super::announcer::Ticket;
use super::files::Files;
use crate::bundle::{Signed, bell};

type Response = hyper::Response<Full<Bytes>>;

/// All that the listener serves.
pub struct Content {
    pub files: Files,
    pub manifests: watch::Receiver<Option<Signed>>,
    pub tickets: watch::Receiver<Ticket>,
}

impl Content {
    pub async fn respond(&self, request: Request<Incoming>) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, "the folder is read-only");
            let allowed = HeaderValue::from_static("GET, HEAD");
            response.headers_mut().insert(ALLOW, allowed);
            return response;
        }
        let name = request.uri().path().trim_start_matches('/');
        if let Some(ticket) = name.strip_prefix(bell::PATH)
            && let Ok(ticket) = ticket.parse()
        {
            return self.next_manifest(ticket).await;
        }
        match self.files.get(name).await {
            Ok(Some(content)) => Response::new(Full::new(content)),
            Ok(None) => refusal(
                StatusCode::NOT_FOUND,
                "there is no such file; the folder is served at /, as in /manifest",
            ),
            Err(failure) => refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("the head cannot read its folder: {failure}"),
            ),
        }
    }

    /// Waits until the current ticket is another than the one `named`.
    async fn next_manifest(&self, named: u64) -> Response {
        let unpublished = || {
            let cause = "the head has not published; see `nsswarm status` there";
            refusal(StatusCode::SERVICE_UNAVAILABLE, cause)
        };
        let mut tickets = self.tickets.clone();
        // A head that has just started needs a moment to read its folder.
        if timeout(QUICK_STEP, tickets.wait_for(Option::is_some))
            .await
            .is_err()
        {
            return unpublished();
        }
        let _ = tickets.wait_for(|&current| current != Some(named)).await;
        let Some(ticket) = *tickets.borrow() else {
            return unpublished();
        };
        let Some(signed) = self.manifests.borrow().clone() else {
            return unpublished();
        };
        let mut response = Response::new(Full::new(Bytes::from_owner(signed.text)));
        response
            .headers_mut()
            .insert(bell::TICKET_HEADER, ticket.into());
        response
    }
}

fn refusal(status: StatusCode, cause: &str) -> Response {
    let mut response = Response::new(Full::from(format!("{cause}\n")));
    *response.status_mut() = status;
    response
}
