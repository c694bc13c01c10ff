//! Puts a snapshot everywhere that it is read from: the live file, the cache, the nscd route, the disk and the bundle folder.

use std::sync::Arc;
use std::time::SystemTime;

use nsswarm_proto::snapshot::Settings;

use crate::accounts::Skipped;
use crate::cache::Generation;
use crate::config::{Config, Refresh};
use crate::daemon::Shared;
use crate::refresh::{Edition, Order};
use crate::serve::nscd;
use crate::store::durable::{self, Basis, Save, State};
use crate::store::{self, live};
use crate::worker::Worker;
use crate::{bundle, paths};

const MOST_SKIPPED_LOGGED: usize = 50;

/// What a start finds: the live file, which is never the older of the two, else the durable one.
pub struct Restored {
    pub generation: Option<Arc<Generation>>,
    /// The id of the durable snapshot.
    on_disk: Option<[u8; 32]>,
}

pub fn restore() -> Restored {
    let live = store::read_snapshot(paths::live_snapshot()).unwrap_or_else(|error| {
        tracing::warn!("{error:#}; it is withdrawn");
        let _ = live::withdraw();
        None
    });
    let durable = durable::snapshot();
    Restored { on_disk: durable.as_ref().map(|durable| durable.id), generation: live.or(durable).map(Arc::new) }
}

pub fn module_settings(refresh: &Refresh) -> Settings {
    Settings { on_miss: refresh.on_miss, miss_timeout_ms: refresh.miss_timeout.as_millis() as u32 }
}

pub struct Publisher {
    shared: Arc<Shared>,
    /// `None` with `mapped = false`.
    mapped: Option<Settings>,
    live_problem: Option<String>,
    nscd: Option<nscd::Route>,
    disk: Worker<Save>,
    bundles: Option<Worker<(Arc<Generation>, SystemTime)>>,
    skipped: Arc<Vec<Skipped>>,
    checked: Option<SystemTime>,
}

impl Publisher {
    pub fn new(shared: Arc<Shared>, restored: Restored) -> Self {
        let mut writer = durable::Writer::new(restored.on_disk);
        let cure =
            "lookups go on, but a reboot would start from older data or none; make the folder writable, with room";
        restored.generation.into_iter().for_each(|generation| shared.cache.replace(generation));
        Self {
            shared,
            mapped: None,
            live_problem: None,
            nscd: None,
            disk: Worker::spawn("disk", cure, move |save| writer.save(save)),
            bundles: None,
            skipped: Arc::default(),
            checked: None,
        }
    }

    pub fn configure(&mut self, config: &Config, bundles: Option<bundle::Publisher>) {
        self.mapped = config.serve.mapped.then(|| module_settings(&config.refresh));
        self.bundles = bundles.map(|bundles| {
            Worker::spawn(
                "bundle",
                "nodes keep their old data meanwhile",
                move |(generation, checked): (Arc<Generation>, _)| {
                    bundles.publish(generation.payload(), &generation.id, checked)
                },
            )
        });
        self.repair();
        self.nscd =
            self.nscd.take().filter(|_| config.serve.nscd).or_else(|| config.serve.nscd.then(|| self.start_nscd()));
    }

    fn start_nscd(&self) -> nscd::Route {
        let Shared { cache, misses, orders, serving, .. } = &*self.shared;
        let orders = orders.clone();
        nscd::Route::start(Arc::clone(cache), Arc::clone(misses), serving, move || drop(orders.send(Order::Report)))
    }

    /// Puts the live file back if somebody has removed it, and reclaims the retired ones that are due.
    pub fn repair(&mut self) {
        if let Some(generation) = self.shared.cache.current() {
            self.live_problem = self.write_live(&generation).err();
        }
    }

    fn write_live(&self, generation: &Generation) -> Result<(), String> {
        self.mapped.map_or_else(live::withdraw, |settings| live::publish(generation, settings)).map_err(|error| {
            format!(
                "cannot write {}: {error}; make room there, or mend its permissions",
                paths::live_snapshot().display()
            )
        })
    }

    /// True if lookups now see another snapshot. After an error they all still see the old one.
    pub async fn publish(&mut self, edition: &Edition, basis: Option<&Basis>, state: &State) -> Result<bool, String> {
        let generation = &edition.generation;
        let save = |basis: Option<&Basis>| Save {
            generation: Arc::clone(generation),
            hashes: edition.hashes.clone(),
            basis: basis.cloned(),
            state: state.clone(),
        };
        let old = self.shared.cache.current();
        if old.is_none() {
            // Once a node has said that it is ready, a power cut must not leave it with an empty disk.
            self.disk.submit(save(None));
            self.disk.flushed().await;
        }
        let changed = old.is_none_or(|old| old.id != generation.id);
        self.live_problem = match self.write_live(generation) {
            // The routes would differ. With no live file at all, the socket serves alone.
            Err(cause) if changed && paths::live_snapshot().is_file() => return Err(cause),
            written => written.err(),
        };
        self.shared.cache.replace(Arc::clone(generation));
        if changed {
            self.nscd.iter().for_each(nscd::Route::snapshot_changed);
            tracing::debug!("serving {} users and {} groups", generation.counts.users, generation.counts.groups);
        }
        self.log_skipped(&edition.skipped);
        self.checked = state.checked;
        self.disk.submit(save(basis));
        // A head signs only what it has fetched itself, never a seed.
        if let (Some(bundles), Some(checked), Some(_)) = (&self.bundles, state.checked, basis) {
            bundles.submit((Arc::clone(generation), checked));
        }
        Ok(changed)
    }

    fn log_skipped(&mut self, skipped: &Arc<Vec<Skipped>>) {
        let mut news = skipped.iter().filter(|skipped| self.skipped.binary_search(skipped).is_err());
        for Skipped { entry, reason } in news.by_ref().take(MOST_SKIPPED_LOGGED) {
            tracing::warn!("skipped {entry}: {reason}");
        }
        if let more @ 1.. = news.count() {
            tracing::warn!("skipped {more} more; `nsswarm status` lists them");
        }
        self.skipped = Arc::clone(skipped);
    }

    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }

    /// When the snapshot being served was last known to be current.
    pub fn checked(&self) -> Option<SystemTime> {
        self.checked
    }

    pub fn problems(&self) -> impl Iterator<Item = String> + use<> {
        let nscd = self.nscd.as_ref().and_then(nscd::Route::problem);
        [self.live_problem.clone(), nscd, self.disk.problem(), self.bundle_problem()].into_iter().flatten()
    }

    pub fn bundle_problem(&self) -> Option<String> {
        self.bundles.as_ref().and_then(Worker::problem)
    }

    /// Ends when the disk and the bundle folder have what was published so far, or have taken too long.
    pub fn flushed(&self) -> impl Future<Output = ()> + use<> {
        let (disk, bundles) = (self.disk.flushed(), self.bundles.as_ref().map(Worker::flushed));
        async move {
            disk.await;
            if let Some(bundles) = bundles {
                bundles.await;
            }
        }
    }

    /// The live file stays, so that lookups go on while the daemon is stopped or upgraded.
    pub async fn close(self) {
        let flushed = self.disk.flushed();
        drop(self);
        flushed.await;
    }
}
