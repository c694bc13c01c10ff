//! `nsswarm run`: starts the parts, and sees to signals and systemd.
//!
//! Each socket has a thread that answers what it can at once. The main thread takes over the connections that must
//! wait, and does nothing slow. Sources and building run on the refresh thread, and writes to the disk on workers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cache::Cache;
use crate::config::Refresh;
use crate::miss::Misses;
use crate::publish::{self, Publisher};
use crate::refresh::{Engine, Order, Setup};
use crate::serve::exporter::Exporter;
use crate::serve::{door, socket};
use crate::store::lock::Lock;
use crate::store::{self, live};
use crate::text::printable;
use crate::{metrics, paths};

/// With no data by then, boot goes on without us.
const READY_WITHOUT_DATA_AFTER: Duration = Duration::from_secs(15);
const STOP_WITHIN: Duration = Duration::from_secs(2);

/// What the threads have in common.
pub struct Shared {
    pub cache: Arc<Cache>,
    pub misses: Arc<Misses>,
    pub orders: mpsc::UnboundedSender<Order>,
    /// The latest `Report`, in JSON.
    pub report: watch::Sender<Arc<[u8]>>,
    /// The runtime that serves the sockets.
    pub serving: Handle,
}

pub fn run(config_path: &Path) -> anyhow::Result<()> {
    crate::system::memory::tune();
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(8192), hard);
    }
    let _lock = Lock::take()?;
    let serving = runtime()?;
    let result = serving.block_on(serve(config_path));
    // A thread that hangs on a mount or a name server must not hold up the exit.
    serving.shutdown_background();
    result
}

fn runtime() -> anyhow::Result<Runtime> {
    Builder::new_current_thread().enable_all().build().context("cannot start the runtime")
}

async fn serve(config_path: &Path) -> anyhow::Result<()> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let (mut hangup, mut terminate, mut interrupt) =
        (listen(SignalKind::hangup())?, listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let restored = publish::restore();
    let setup = Setup::load(config_path).inspect_err(|_| {
        // A mistake in the configuration must not take a rebooted node's accounts with it.
        if let Some(generation) = &restored.generation {
            let _ = live::publish(generation, publish::module_settings(&Refresh::default()));
        }
    })?;
    metrics::install()?;
    let (orders, inbox) = mpsc::unbounded_channel();
    let misses = Arc::new(Misses::new(&setup.config, orders.clone()));
    let report = watch::Sender::new(Arc::default());
    let shared = Arc::new(Shared { cache: Arc::default(), misses, orders, report, serving: Handle::current() });
    let metrics_settings = setup.config.metrics.clone();
    let engine = Engine::new(setup, Arc::clone(&shared), Publisher::new(Arc::clone(&shared), restored));

    let mut tasks = JoinSet::new();
    tasks.spawn(keep_socket(bind_socket()?, Arc::clone(&shared)));
    tasks.spawn(tell_systemd(Arc::clone(&shared)));
    let mut exporter = Exporter::start(metrics_settings, &shared);
    let (alive, mut engine_ended) = oneshot::channel::<()>();
    let refreshing = runtime()?;
    std::thread::Builder::new().name("refresh".into()).spawn(move || {
        let _alive = alive;
        refreshing.block_on(engine.run(inbox));
        refreshing.shutdown_background();
    })?;

    let mut reloads = JoinSet::new();
    loop {
        tokio::select! {
            // One at a time, so that an older file cannot land last; off this thread, since keys may be on a slow mount.
            _ = hangup.recv(), if reloads.is_empty() => {
                let path = config_path.to_owned();
                reloads.spawn_blocking(move || Setup::load(&path));
            }
            Some(Ok(loaded)) = reloads.join_next() => {
                if let Ok(setup) = &loaded {
                    exporter.reconfigure(&setup.config.metrics, &shared).await;
                }
                let loaded = loaded.map(Box::new).map_err(|error| printable(format!("the old configuration stays: {error:#}")));
                loaded.as_ref().map_or_else(|cause| tracing::error!("{cause}"), |_| tracing::info!("reloaded the configuration"));
                let _ = shared.orders.send(Order::Reload(loaded));
            }
            _ = &mut engine_ended => bail!("the refresh thread has failed; please report the panic above"),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let (stopped, stop) = oneshot::channel();
    let _ = shared.orders.send(Order::Stop(stopped));
    let _ = timeout(STOP_WITHIN, stop).await;
    tasks.shutdown().await;
    Ok(())
}

fn bind_socket() -> anyhow::Result<door::Listener> {
    let bound = store::make_folder(paths::live_folder()).and_then(|()| door::bind(paths::socket()));
    bound.with_context(|| format!("cannot listen on {}", paths::socket().display()))
}

/// Serves the socket, and makes it anew at the next check if somebody has removed it.
async fn keep_socket(mut listener: door::Listener, shared: Arc<Shared>) {
    let mut reports = shared.report.subscribe();
    loop {
        let replacement = async {
            while reports.changed().await.is_ok() {
                match (!listener.is_in_place()).then(bind_socket) {
                    Some(Ok(listener)) => return Some(listener),
                    Some(Err(error)) => tracing::warn!("{error:#}"),
                    None => {}
                }
            }
            None
        };
        let shared = Arc::clone(&shared);
        listener = tokio::select! {
            biased;
            () = door::serve(&listener, move |connection| socket::answer(connection, Arc::clone(&shared))) => return,
            Some(listener) = replacement => listener,
        };
    }
}

async fn tell_systemd(shared: Arc<Shared>) {
    let mut reports = shared.report.subscribe();
    let _ = timeout(READY_WITHOUT_DATA_AFTER, reports.wait_for(|_| shared.cache.current().is_some())).await;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    match shared.cache.current().map(|generation| generation.counts) {
        Some(counts) => tracing::info!("ready, with {} users and {} groups", counts.users, counts.groups),
        None => tracing::warn!("there is no data yet; lookups pass us by until the source answers"),
    }
    if let Some(limit) = sd_notify::watchdog_enabled() {
        loop {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            sleep(limit / 2).await;
        }
    }
}
