//! `nsswarm run`: starts the parts, and sees to signals and systemd.
//!
//! This file only wires the parts together. `docs/architecture.md` lists the threads.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nsswarm_core::config::Refresh;
use nsswarm_core::text::printable;
use nsswarm_core::{Report, paths};
use nsswarm_host::lock::Lock;
use nsswarm_host::{atomic, memory};
use sd_notify::NotifyState;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::clock::Clock;
use crate::command::Done;
use crate::engine::{Control, Engine, Setup, ThisMachine};
use crate::miss::Misses;
use crate::node::{Live, Node, Start};
use crate::outputs::bundle::{self, BundleOutput};
use crate::outputs::{Background, Outputs, Publisher, automount, live, root_files};
use crate::serve::exporter::Exporter;
use crate::serve::head::HeadListener;
use crate::serve::listener::{self, Listener};
use crate::serve::nscd::NscdOutput;
use crate::serve::{Shared, socket};
use crate::store::{Store, StoreThread};
use crate::{legacy, metrics, offline_blocks, threads};

/// With no data by then, boot goes on without us.
const READY_WITHOUT_DATA_AFTER: Duration = Duration::from_secs(15);
const STOP_WITHIN: Duration = Duration::from_secs(2);

pub(crate) fn run(config_path: &Path) -> anyhow::Result<()> {
    memory::tune();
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
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.context("cannot start the runtime")
}

async fn serve(config_path: &Path) -> anyhow::Result<()> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut hangup = listen(SignalKind::hangup())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;

    let setup = Setup::load(config_path);
    let is_head = setup.as_ref().is_ok_and(|setup| setup.head.is_some());
    let mut store = Store::on_disk();
    let start = read_start(&mut store, live::read(), is_head);
    let mut setup = setup.inspect_err(|_| {
        // A mistake in the configuration must not take a rebooted node's accounts with it.
        if let Some(edition) = start.served() {
            let settings = live::module_settings(&Refresh::default());
            let _ = live::write(&edition, Some(settings), &mut Default::default());
        }
    })?;
    metrics::install()?;
    let (commands, command_inbox) = mpsc::unbounded_channel();
    let shared = Arc::new(Shared {
        cache: Arc::default(),
        misses: Arc::new(Misses::new(&setup.config, commands.clone())),
        commands,
        report: watch::Sender::default(),
        private_report: Default::default(),
        recent_users: Default::default(),
    });
    let head = BundleOutput::default();
    head.set(setup.head.take());
    let outputs = outputs(&shared, &head, config_path)?;
    let clock = Clock::starting_at(start.uptime());
    let machine = ThisMachine {
        clock,
        host: None,
        store: StoreThread::spawn(store)?,
        publisher: Publisher::new(Arc::clone(&shared.cache), outputs.clone()),
    };
    let node = Node::new(machine, Arc::clone(&setup.config), start);
    let metrics_settings = setup.config.metrics.clone();
    let engine = Engine::new(setup, node, clock, outputs, Arc::clone(&shared))?;

    let mut tasks = JoinSet::new();
    let (reload_commands, mut reload_inbox) = mpsc::unbounded_channel();
    let listener = bind_socket()?;
    tasks.spawn(keep_socket(listener, Arc::clone(&shared), reload_commands));
    tasks.spawn(tell_systemd(Arc::clone(&shared)));
    let mut exporter = Exporter::start(metrics_settings, &shared);
    let (controls, control_inbox) = mpsc::unbounded_channel();
    let refreshing = runtime()?;
    threads::spawn("refresh", move || {
        refreshing.block_on(engine.run(command_inbox, control_inbox));
        refreshing.shutdown_background();
    })?;

    let mut reloads = JoinSet::new();
    let load = |done: Option<Done>| {
        let path = config_path.to_owned();
        move || (Setup::load(&path), done)
    };
    loop {
        tokio::select! {
            // Reloads run one at a time, so that an older file cannot land last. They run off this
            // thread, since keys may be on a slow mount.
            _ = hangup.recv(), if reloads.is_empty() => {
                reloads.spawn_blocking(load(None));
            }
            Some(done) = reload_inbox.recv(), if reloads.is_empty() => {
                reloads.spawn_blocking(load(Some(done)));
            }
            Some(Ok((loaded, done))) = reloads.join_next() => {
                let loaded = match loaded {
                    Ok(mut setup) => {
                        exporter.reconfigure(&setup.config.metrics, &shared).await;
                        head.set(setup.head.take());
                        tracing::info!("reloaded the configuration");
                        Ok(Box::new(setup))
                    }
                    Err(error) => {
                        let cause = printable(format!("the old configuration stays: {error:#}"));
                        tracing::error!("{cause}");
                        Err(cause)
                    }
                };
                let _ = controls.send(Control::Reload(loaded, done));
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    let (stopped, stop) = oneshot::channel();
    let _ = controls.send(Control::Stop(stopped));
    let _ = timeout(STOP_WITHIN, stop).await;
    tasks.shutdown().await;
    Ok(())
}

/// What a daemon would start from, given the `live` files.
pub(crate) fn read_start(store: &mut Store, live: Live, is_head: bool) -> Start {
    let opened = store.open();
    let edition = live.edition.as_ref();
    let converted = legacy::convert(paths::durable_folder(), &opened, edition, is_head);
    let mut start = Start::new(opened, converted, live);
    start.add_blocks(&offline_blocks::read(paths::durable_folder()));
    start
}

/// Every output besides the live files.
fn outputs(
    shared: &Arc<Shared>,
    head: &BundleOutput,
    config_path: &Path,
) -> std::io::Result<Outputs> {
    let with_cure = |error: anyhow::Error, cure: &str| anyhow!("{error:#}; {cure}");
    let mut written = None;
    let maps = Background::spawn(
        "automount",
        false,
        |it| it.automount.is_some(),
        move |it, _| {
            automount::write(&mut written, it).map_err(|error| with_cure(error, automount::CURE))
        },
    )?;
    let writer = head.clone();
    let bundle = Background::spawn(
        "bundle",
        true,
        |it| it.publish.is_some(),
        move |it, _| {
            writer
                .write(it)
                .map_err(|error| with_cure(error, bundle::CURE))
        },
    )?;
    Ok(Outputs(vec![
        Arc::new(NscdOutput::new(Arc::clone(shared), Handle::current())),
        Arc::new(maps),
        Arc::new(bundle),
        Arc::new(root_files::sudoers(config_path)?),
        Arc::new(root_files::subids(config_path)?),
        Arc::new(HeadListener::new(head.manifests())),
    ]))
}

fn bind_socket() -> anyhow::Result<Listener> {
    let bound =
        atomic::make_folder(paths::live_folder()).and_then(|()| listener::bind(paths::socket()));
    bound.with_context(|| format!("cannot listen on {}", paths::socket().display()))
}

/// Serves the socket, and makes it anew at the next sync if somebody has removed it.
async fn keep_socket(mut listener: Listener, shared: Arc<Shared>, reloads: socket::Reloads) {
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
        let reloads = reloads.clone();
        listener = tokio::select! {
            biased;
            () = listener::serve(&listener, move |connection| socket::answer(connection, Arc::clone(&shared), reloads.clone())) => return,
            Some(listener) = replacement => listener,
        };
    }
}

async fn tell_systemd(shared: Arc<Shared>) {
    let mut reports = shared.report.subscribe();
    let decode = |report: &[u8]| serde_json::from_slice::<Report>(report).unwrap_or_default();
    let has_data = reports.wait_for(|report| {
        let report = decode(report);
        report.snapshot_id.is_some() && !report.awaits_a_source()
    });
    let _ = timeout(READY_WITHOUT_DATA_AFTER, has_data).await;
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let report = decode(&reports.borrow());
    if report.snapshot_id.is_some() {
        let (users, groups) = (report.counts.users(), report.counts.groups());
        tracing::info!("ready, with {users} users and {groups} groups");
    } else {
        tracing::warn!("there is no data yet; lookups pass us by until the source answers");
    }
    if let Some(limit) = sd_notify::watchdog_enabled() {
        loop {
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            sleep(limit / 2).await;
        }
    }
}
