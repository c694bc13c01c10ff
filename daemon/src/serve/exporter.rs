//! The metrics' listener and textfile. Neither failing is fatal.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use nsswarm_core::config::Metrics;
use nsswarm_host::atomic::{self, TempFile};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Shared;
use super::http::{self, Handler, Request, Response};
use crate::metrics;
use crate::publish::worker::Worker;

pub(crate) struct Exporter {
    settings: Metrics,
    tasks: JoinSet<()>,
}

impl Exporter {
    pub(crate) fn start(settings: Metrics, shared: &Shared) -> Self {
        let mut tasks = JoinSet::new();
        if let Some(address) = settings.listen {
            tasks.spawn(Self::listen(address, shared.report.subscribe()));
        }
        if let Some(path) = &settings.textfile {
            tasks.spawn(Self::write(path.clone(), shared.report.subscribe()));
        }
        Self { settings, tasks }
    }

    pub(crate) async fn reconfigure(&mut self, settings: &Metrics, shared: &Shared) {
        if *settings != self.settings {
            self.tasks.shutdown().await;
            *self = Self::start(settings.clone(), shared);
        }
    }

    /// An address may come up after us, so a failure is tried again at each check.
    async fn listen(address: SocketAddr, mut reports: watch::Receiver<Arc<[u8]>>) {
        for attempt in 0_u64.. {
            let Err(error) = async { http::serve(http::bind(address)?, MetricsPage).await }.await;
            if attempt == 0 {
                tracing::warn!(
                    "cannot serve metrics on {address}: {error}; change [metrics] listen"
                );
            }
            if reports.changed().await.is_err() {
                return;
            }
        }
    }

    async fn write(path: PathBuf, mut reports: watch::Receiver<Arc<[u8]>>) {
        let writer = Worker::spawn(
            "textfile",
            "make its folder writable, or change [metrics] textfile",
            move |&()| {
                let written =
                    TempFile::write(&path, atomic::PUBLIC, &[metrics::render().as_bytes()])
                        .and_then(TempFile::commit);
                written.with_context(|| format!("cannot write {}", path.display()))?;
                Ok(None)
            },
        );
        writer.submit(());
        while reports.changed().await.is_ok() {
            writer.submit(());
        }
    }
}

struct MetricsPage;

impl Handler for MetricsPage {
    // Any local user can connect, so connections are few and short.
    const MOST_OPEN: usize = 16;
    const LIFETIME: Duration = Duration::from_secs(10);

    async fn respond(&self, request: Request) -> Response {
        if request.uri().path() != "/metrics" {
            return http::error_response(StatusCode::NOT_FOUND, "nsswarm serves only /metrics");
        }
        let mut response = Response::new(metrics::render().into());
        let format = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, format);
        response
    }
}
