//! One simulated host: its disks, its clocks, its /run and its daemon.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nsswarm_core::config::{Config, Source};
use nsswarm_core::{
    Base, Blocks, Edition, EditionId, Failure, LineId, Moment, Payload, Sidecar, SourceId,
    SyncPosition, SyncRequest, Uptime,
};
use parking_lot::Mutex;

use super::directory::SOURCES;
use super::disk::{Disk, Fuse};
use crate::bundle::keys::SigningKey;
use crate::bundle::{Bundle, Head, Mirror, Published};
use crate::chore::Chore;
use crate::engine::Requests;
use crate::node::{Live, Machine, News, Node, OwnLine, Publication, Served, Start};
use crate::store::Store;

/// What all hosts share.
pub(super) struct Site {
    /// The true time.
    pub now: Mutex<SystemTime>,
    pub has_positions: bool,
    pub lines: Mutex<u64>,
}

/// What outlasts a daemon, and what it shows to the world.
#[derive(Default)]
pub(super) struct Surroundings {
    pub clock_error: i64,
    pub run: Live,
    pub is_run_full: bool,
    /// The blocks in the access file.
    pub blocks: Blocks,
    /// On a head, the blocks of the bundle that this daemon last wrote, or why it could not.
    pub published: Option<Result<Blocks, String>>,
}

pub(super) struct Host {
    pub config: Arc<Config>,
    pub store: Disk,
    pub backup: Option<Disk>,
    /// The folder that a head publishes to.
    pub folder: Disk,
    pub fuse: Fuse,
    pub surroundings: Arc<Mutex<Surroundings>>,
}

pub(super) struct Daemon {
    pub node: Node<SimulatedMachine>,
    pub clock: SimulatedClock,
    /// By `SourceId`.
    pub requests: [Requests; SOURCES],
    /// The responses that are on their way.
    pub in_flight: Vec<(SourceId, SyncRequest, Result<News, Failure>)>,
}

#[derive(Clone)]
pub(super) struct SimulatedClock {
    site: Arc<Site>,
    surroundings: Arc<Mutex<Surroundings>>,
    /// The true time and the uptime at the daemon's start.
    pub started: (SystemTime, Uptime),
}

pub(super) struct SimulatedMachine {
    clock: SimulatedClock,
    store: Store,
    fuse: Fuse,
    head: Head,
    served: Served,
}

pub(super) fn id(edition: &Option<Edition>) -> Option<EditionId> {
    edition.as_ref().map(Edition::id)
}

fn signing_key() -> SigningKey {
    SigningKey::from_seed([1; 32])
}

pub(super) fn mirror(folder: &Disk, config: &Config) -> Mirror {
    let keys = signing_key().public();
    Mirror::new(String::new(), Box::new(folder.clone()), keys, config)
}

impl Host {
    pub(super) fn new(config: &str) -> Self {
        let fuse = Fuse::default();
        let disk = || Disk {
            fuse: fuse.clone(),
            ..Disk::default()
        };
        Self {
            config: Arc::new(Config::parse(config).unwrap()),
            store: disk(),
            backup: None,
            folder: disk(),
            fuse,
            surroundings: Arc::default(),
        }
    }

    /// Starts a daemon, as far as it gets before it reads its folder or its feed.
    pub(super) fn start(&self, site: &Arc<Site>) -> Daemon {
        let mut store = self.store.store();
        let live = self.surroundings.lock().run.clone();
        let start = Start::new(store.open(), None, live);
        let clock = SimulatedClock {
            site: Arc::clone(site),
            surroundings: Arc::clone(&self.surroundings),
            started: (*site.now.lock(), start.uptime()),
        };
        self.surroundings.lock().published = None;
        let machine = SimulatedMachine {
            clock: clock.clone(),
            store,
            fuse: self.fuse.clone(),
            head: Head::new(Box::new(self.folder.clone()), signing_key(), false),
            served: Served::default(),
        };
        let mut node = Node::new(machine, Arc::clone(&self.config), start);
        node.resume();
        Daemon {
            node,
            clock,
            requests: Default::default(),
            in_flight: Vec::new(),
        }
    }

    pub(super) async fn inspect_folder(&self, own: &OwnLine) -> Published {
        if !crate::bundle::has_bundle(&self.folder) {
            return Published::NothingNew(None);
        }
        mirror(&self.folder, &self.config).inspect(own).await
    }
}

impl SimulatedClock {
    pub(super) fn now(&self) -> Moment {
        let now = *self.site.now.lock();
        let error = self.surroundings.lock().clock_error;
        let step = Duration::from_secs(error.unsigned_abs());
        let (started, uptime) = self.started;
        Moment {
            wall: if error < 0 { now - step } else { now + step },
            uptime: uptime + now.duration_since(started).unwrap(),
        }
    }
}

impl Machine for SimulatedMachine {
    fn now(&self) -> Moment {
        self.clock.now()
    }

    fn with_store<T>(
        &mut self,
        job: impl FnOnce(&mut Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        job(&mut self.store)
    }

    fn serve(&mut self, publication: Publication) -> Served {
        let now = self.now();
        let mut surroundings = self.clock.surroundings.lock();
        if !self.fuse.allows_write() {
            return self.served.clone();
        }
        let state = publication.state();
        let is_changed = id(&publication.edition) != id(&surroundings.run.edition)
            || state.all_blocks() != surroundings.blocks;
        if surroundings.is_run_full && is_changed {
            self.served.is_latest = false;
            self.served.failure = Some("/run is full".into());
        } else {
            self.served = Served {
                edition: publication.edition.clone(),
                checked: state.checked().map(|moment| moment.wall),
                is_latest: true,
                ..Served::default()
            };
            surroundings.blocks = state.all_blocks();
            if let Some(mut edition) = publication.edition.clone() {
                edition.sidecars.remove(&Sidecar::Hashes);
                surroundings.run.edition = Some(edition);
            }
            if !surroundings.is_run_full && self.fuse.allows_write() {
                surroundings.run.note = Some(publication.note.clone());
            }
        }
        if let Some(bundle) = Bundle::of(&publication) {
            let published = self.head.publish(&bundle, now.wall);
            let published = published.map_err(|error| error.to_string());
            surroundings.published = Some(published.map(|()| bundle.blocks));
        }
        self.served.clone()
    }

    fn make_base(
        &mut self,
        _: Option<Sidecar>,
        payload: Arc<Payload>,
        _: Option<&Config>,
    ) -> Option<Chore<Option<Arc<Base>>>> {
        Chore::start("fold", move || Some(payload.folded()))
    }

    fn sync_position(&self, _: &Source, sync_cookie: &str) -> SyncPosition {
        let position = sync_cookie
            .parse()
            .ok()
            .filter(|_| self.clock.site.has_positions);
        SyncPosition::from_iter(position.map(|position| ("edits".into(), position)))
    }

    fn host(&mut self) -> nsswarm_core::access::Host {
        nsswarm_core::access::Host::named("node")
    }

    fn offline_blocks(&self) -> Blocks {
        Blocks::default()
    }

    fn new_line(&mut self) -> LineId {
        let mut lines = self.clock.site.lines.lock();
        *lines += 1;
        LineId(*lines)
    }
}
