//! The metrics' listener and textfile. Neither failing is fatal.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use nsswarm_core::config::Metrics;
use nsswarm_host::atomic::{self, TempFile};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Shared;
use super::http::{self, Request, Response};
use crate::{metrics, threads};

/// Any local user can connect, so connections are few and short.
const LIMITS: http::Limits = http::Limits {
    most_open: 16,
    longest_request: Duration::from_secs(10),
    keep_alive: false,
};

pub(crate) struct Exporter {
    settings: Metrics,
    tasks: JoinSet<()>,
}

impl Exporter {
    pub(crate) fn start(settings: Metrics, shared: &Shared) -> Self {
        let mut tasks = JoinSet::new();
        if let Some(address) = settings.listen {
            tasks.spawn(listen(address, shared.report.subscribe()));
        }
        if let Some(path) = &settings.textfile {
            tasks.spawn(keep_textfile(path.clone(), shared.report.subscribe()));
        }
        Self { settings, tasks }
    }

    pub(crate) async fn reconfigure(&mut self, settings: &Metrics, shared: &Shared) {
        if *settings != self.settings {
            self.tasks.shutdown().await;
            *self = Self::start(settings.clone(), shared);
        }
    }
}

/// An address may come up after us, so a failure is tried again at each sync.
async fn listen(address: SocketAddr, mut reports: watch::Receiver<Arc<[u8]>>) {
    let serve = || async { http::serve(http::bind(address)?, LIMITS, respond).await };
    let Err(error) = serve().await;
    tracing::warn!("cannot serve metrics on {address}: {error}; change [metrics] listen");
    while reports.changed().await.is_ok() {
        let _ = serve().await;
    }
}

/// The file may be on a mount that hangs, so it has a thread of its own.
async fn keep_textfile(path: PathBuf, mut reports: watch::Receiver<Arc<[u8]>>) {
    let (wake, woken) = mpsc::sync_channel(1);
    if let Err(error) = threads::spawn("textfile", move || write_textfile(&path, woken)) {
        tracing::warn!("cannot start the thread for the metrics textfile: {error}");
    }
    reports.mark_changed();
    while reports.changed().await.is_ok() {
        let _ = wake.try_send(());
    }
}

fn write_textfile(path: &Path, woken: mpsc::Receiver<()>) {
    let mut has_failed = false;
    for () in woken {
        let written = TempFile::write(path, atomic::PUBLIC, &[metrics::render().as_bytes()]);
        let written = written.and_then(TempFile::commit);
        if let Err(error) = &written {
            metrics::storage_error();
            if !has_failed {
                tracing::warn!(
                    "cannot write {}: {error}; make its folder writable, or change [metrics] textfile",
                    path.display()
                );
            }
        }
        has_failed = written.is_err();
    }
}

async fn respond(request: Request) -> Response {
    if request.uri().path() != "/metrics" {
        return http::error_response(StatusCode::NOT_FOUND, "nsswarm serves only /metrics");
    }
    let mut response = Response::new(metrics::render().into());
    let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, format);
    response
}
