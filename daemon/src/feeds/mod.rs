//! Where news comes from: the servers of a source, or the mirrors of a head. A request goes to one
//! after another, in the order that `Failover` gives.

mod servers;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nsswarm_core::config::{Accounts, Config, Source};
use nsswarm_core::{
    AccountKey, Detection, Failure, Fault, ServerState, SourceId, SyncKind, SyncRequest,
};
use nsswarm_source::Server;
use nsswarm_source::failover::Failover;
use nsswarm_source::net::tcp;
use nsswarm_source::notifier::Notifier;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::bundle::{self, Held, Mirror};
use crate::node::{News, View};

/// One that failed is asked last for this many intervals.
const INTERVALS_OF_REST: u32 = 5;

/// The whole deadlines of a request to one server.
const SYNC_LIMIT: Duration = Duration::from_mins(15);
const LOOKUP_LIMIT: Duration = Duration::from_secs(30);

pub(crate) type Response = Result<News, Failure>;

enum Peer {
    Server(Arc<dyn Server>),
    Mirror(Box<Mirror>),
}

pub(crate) struct Feed {
    /// In this node's order of preference.
    peers: Vec<Peer>,
    source: SourceId,
    accounts: Accounts,
    rest: Duration,
    failover: Mutex<Failover>,
}

/// What a request needs of the node's data: `known` for a server, and `held` for a mirror.
#[derive(Default)]
struct OwnData {
    known: nsswarm_source::Known,
    held: Held,
}

impl Feed {
    /// The feed of one source. This reads its secrets and keys, and contacts nobody.
    pub(crate) fn open(id: SourceId, config: &Config) -> anyhow::Result<Self> {
        let source = &config.sources[id.0];
        let peers = if let Source::Bundle(settings) = &source.kind {
            // The order of their URLs is a preference: the near cache first, say.
            let mirrors = bundle::mirrors(settings, config)?;
            Vec::from_iter(mirrors.into_iter().map(Box::new).map(Peer::Mirror))
        } else {
            // Nodes spread over a source's servers.
            let mut servers = nsswarm_source::open(source, config)?;
            fastrand::shuffle(&mut servers);
            Vec::from_iter(servers.into_iter().map(Peer::Server))
        };
        let rest = source.refresh.interval * INTERVALS_OF_REST;
        Ok(Self {
            failover: Mutex::new(Failover::new(peers.len(), rest)),
            peers,
            source: id,
            accounts: source.accounts.clone(),
            rest,
        })
    }

    /// The first usable response, or every failure. A key in the request is as the caller gave it.
    ///
    /// An old bundle counts only if nobody has a later one, since a mirror that has stopped syncing
    /// still answers.
    pub(crate) async fn sync(
        self: Arc<Self>,
        request: &SyncRequest,
        view: Arc<View>,
        recent_users: &[Vec<u8>],
    ) -> Response {
        let (limit, what) = match request.kind {
            SyncKind::Full => (SYNC_LIMIT, "the full fetch"),
            SyncKind::Incremental => (SYNC_LIMIT, "the incremental sync"),
            SyncKind::Lookup(_) => (LOOKUP_LIMIT, "the lookup"),
        };
        let own = Arc::new(self.own_data(request, view, recent_users));
        let mut fault = Fault::Unreachable;
        let mut causes = Vec::new();
        let mut is_bind_refusal = false;
        let mut best: Option<(usize, News)> = None;
        let is_lookup = request.is_lookup();
        let order = self.failover.lock().order(is_lookup, Instant::now());
        for index in order {
            let label = self.label(index);
            let span = tracing::debug_span!("sync", id = request.id.0, server = label);
            let exchange = Arc::clone(&self).ask(index, request.clone(), Arc::clone(&own));
            let exchange = tcp::within(limit, what, exchange.instrument(span));
            let news = match catch_panic(async move { exchange.await? }).await {
                Ok(news) => news,
                Err(failure) => {
                    // Any user chooses the key, so a refusal of it says nothing about the server.
                    if !is_lookup || failure.fault != Fault::Rejected {
                        self.failover.lock().failed(index, Instant::now());
                    }
                    fault = fault.max(failure.fault);
                    is_bind_refusal |= failure.is_bind_refusal;
                    causes.push(format!("{label}: {failure}"));
                    continue;
                }
            };
            self.failover.lock().answered(index);
            let time = signed_at(&news);
            let is_old = time.is_some_and(|time| time + self.rest < request.sent.wall);
            if !is_old || best.as_ref().is_none_or(|(_, best)| time > signed_at(best)) {
                best = Some((index, news));
            }
            if !is_old {
                break;
            }
        }
        let Some((index, news)) = best else {
            causes.sort();
            let message = causes.join(" | ");
            return Err(Failure {
                fault,
                message,
                is_bind_refusal,
            });
        };
        self.failover.lock().chose(index, Instant::now());
        Ok(news)
    }

    /// It takes the view, so that a long fetch keeps no base that has been replaced meanwhile.
    fn own_data(
        &self,
        request: &SyncRequest,
        view: Arc<View>,
        recent_users: &[Vec<u8>],
    ) -> OwnData {
        let mut own = OwnData::default();
        if let Some(Peer::Mirror(_)) = self.peers.first() {
            own.held = Held::for_request(request, &view);
        } else {
            own.known = servers::known(self.source, request, &view);
            for name in recent_users {
                let name = self.accounts.directory_name(name);
                own.known.recent_users.push(name.into());
            }
        }
        own
    }

    async fn ask(
        self: Arc<Self>,
        index: usize,
        request: SyncRequest,
        own: Arc<OwnData>,
    ) -> Response {
        match &self.peers[index] {
            Peer::Server(server) => {
                let request = request.in_directorys_terms(&self.accounts);
                let update = servers::send(server.as_ref(), &request, &own.known).await?;
                Ok(News::Entries(update))
            }
            Peer::Mirror(mirror) => {
                let offer = mirror.sync(&request.kind, &own.held).await?;
                Ok(News::Bundle(Box::new(offer)))
            }
        }
    }

    /// Listens to the one at this index, until the connection is lost.
    pub(crate) async fn watch(&self, index: usize, notifier: &Notifier) -> Failure {
        match &self.peers[index] {
            Peer::Server(server) => server.watch(notifier).await,
            Peer::Mirror(mirror) => mirror.watch(notifier).await,
        }
    }

    /// Why the one at `index` gives no entry for a key, if it has one that it passes over.
    pub(crate) async fn why_absent(
        &self,
        index: usize,
        key: &AccountKey,
    ) -> Result<Option<String>, Failure> {
        let key = self.accounts.directory_key(key);
        match &self.peers[index] {
            Peer::Server(server) => server.why_absent(&key).await,
            Peer::Mirror(_) => Ok(None),
        }
    }

    /// How the server in use finds changes without a watcher, if it has anything to say of that.
    pub(crate) fn detection(&self) -> Option<Detection> {
        match self.peers.get(self.in_use().unwrap_or(0))? {
            Peer::Server(server) => server.detection(),
            Peer::Mirror(_) => None,
        }
    }

    /// The index of the one that answered last.
    pub(crate) fn in_use(&self) -> Option<usize> {
        self.failover.lock().in_use()
    }

    /// Whether the one in use is a mirror whose bundle is not encrypted.
    pub(crate) fn is_readable(&self) -> bool {
        match self.in_use().map(|index| &self.peers[index]) {
            Some(Peer::Mirror(mirror)) => mirror.is_readable(),
            Some(Peer::Server(_)) | None => false,
        }
    }

    pub(crate) fn label(&self, index: usize) -> &str {
        match &self.peers[index] {
            Peer::Server(server) => server.label(),
            Peer::Mirror(mirror) => mirror.label(),
        }
    }

    pub(crate) fn states(&self) -> Vec<ServerState> {
        let failover = self.failover.lock();
        let mut states = Vec::from_iter((0..self.peers.len()).map(|index| ServerState {
            name: self.label(index).into(),
            up: failover.is_up(index),
        }));
        states.sort_by(|a, b| a.name.cmp(&b.name));
        states
    }
}

fn signed_at(news: &News) -> Option<SystemTime> {
    match news {
        News::Bundle(offer) => Some(offer.info.revision.checked.wall),
        News::Entries(_) => None,
    }
}

/// Runs the exchange in a task of its own, so that a panic in a protocol library is only a failure.
async fn catch_panic(exchange: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut task = JoinSet::new();
    task.spawn(exchange);
    let response = task.join_next().await.and_then(Result::ok);
    let cause = "its answer could not be read; see the daemon's log";
    response.unwrap_or_else(|| Err(Failure::rejected(cause)))
}
