//! The metrics' listener and textfile. Neither failing is fatal.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use nsswarm_core::config::Metrics;
use nsswarm_host::atomic::{self, TempFile};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{Shared, http};
use crate::metrics;
use crate::publish::worker::Worker;

pub struct Exporter {
    settings: Metrics,
    tasks: JoinSet<()>,
}

impl Exporter {
    pub fn start(settings: Metrics, shared: &Shared) -> Self {
        let mut tasks = JoinSet::new();
        settings
            .listen
            .map(|address| tasks.spawn(Self::listen(address, shared.report.subscribe())));
        settings
            .textfile
            .clone()
            .map(|path| tasks.spawn(Self::write(path, shared.report.subscribe())));
        Self { settings, tasks }
    }

    pub async fn reconfigure(&mut self, settings: &Metrics, shared: &Shared) {
        if *settings != self.settings {
            self.tasks.shutdown().await;
            *self = Self::start(settings.clone(), shared);
        }
    }

    /// An address may come up after us, so a failure is tried again at each check.
    async fn listen(address: SocketAddr, mut reports: watch::Receiver<Arc<[u8]>>) {
        for attempt in 0_u64.. {
            match tokio::net::TcpListener::bind(address).await {
                Ok(listener) => return http::serve(listener).await,
                Err(error) if attempt == 0 => {
                    tracing::warn!(
                        "cannot serve metrics on {address}: {error}; change [metrics] listen"
                    )
                }
                Err(_) => {}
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
