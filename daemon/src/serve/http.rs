//! `/metrics` over HTTP.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Any local user can connect, so connections are few and short. The oldest makes room.
const MOST_OPEN: usize = 16;
const LIFETIME: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener) {
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|task| !task.is_finished());
        if open.len() >= MOST_OPEN {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        let mut http = http1::Builder::new();
        http.keep_alive(false).max_buf_size(16 << 10);
        open.push_back(tokio::spawn(timeout(
            LIFETIME,
            http.serve_connection(TokioIo::new(stream), service_fn(respond)),
        )));
        tokio::task::yield_now().await;
    }
}

async fn respond(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, body) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, crate::metrics::render()),
        _ => (
            StatusCode::NOT_FOUND,
            "nsswarm serves only /metrics\n".into(),
        ),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}
