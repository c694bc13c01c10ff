//! The `nis` source. It speaks the protocol itself, and needs neither ypbind nor libnsl.

mod client;
pub mod host;
mod lookup;
mod maps;
mod orders;
mod passwords;
mod rpc;
mod sync;
mod xdr;
pub mod yp_conf;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nsswarm_core::{AccountKey, Failure, Update, config};
use parking_lot::Mutex;

use self::client::Client;
pub use self::client::read_map;
use self::orders::Orders;
pub(crate) use self::orders::sync_position;
use crate::notifier::Notifier;
use crate::{Known, Server, Wanted};

type Result<T, E = Failure> = std::result::Result<T, E>;

const WATCH_PERIOD: Duration = Duration::from_secs(1);

pub fn servers(config: &config::Nis, wanted: &Wanted) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let server = |address: Option<&String>| -> Arc<dyn Server> {
        Arc::new(Nis {
            label: match address {
                Some(address) => format!("nis://{address}"),
                None => "the host's NIS servers".to_owned(),
            },
            address: address.cloned(),
            config: config.clone(),
            wanted: wanted.clone(),
            preferred: AtomicUsize::new(fastrand::u16(..).into()),
            last_sync_cookie: Mutex::default(),
        })
    };
    if config.servers.is_empty() {
        return Ok(vec![server(None)]);
    }
    Ok(config.servers.iter().map(Some).map(server).collect())
}

struct Nis {
    label: String,
    /// `None` stands for all of the host's servers, whose number is not known in advance.
    address: Option<String>,
    config: config::Nis,
    wanted: Wanted,
    /// Which of the host's servers to ask first.
    preferred: AtomicUsize,
    /// The sync cookie of the maps as they were last read or found unchanged. The watcher compares
    /// with it.
    last_sync_cookie: Mutex<String>,
}

#[derive(Clone, Copy)]
enum Request<'a> {
    FullSync { is_forced: bool },
    IncrementalSync,
    Lookup(&'a AccountKey),
}

impl Nis {
    /// The domain and its servers: as configured, or else the host's. There is at least one server.
    fn domain_and_servers(&self) -> Result<(String, Vec<String>)> {
        let domain = self.config.domain.clone().map_or_else(host::domain, Ok)?;
        let servers = match &self.address {
            Some(address) => vec![address.clone()],
            None => host::servers(&domain)?,
        };
        Ok((domain, servers))
    }

    /// Tries each server in turn. If all fail, this reports the one that came furthest.
    async fn ask(&self, request: Request<'_>, known: &Known) -> Result<Update> {
        let (domain, servers) = self.domain_and_servers()?;
        let may_lag = self.config.servers.len() > 1 || servers.len() > 1;
        // Starting each full sync anywhere spreads the nodes again after an outage.
        let first = match request {
            Request::FullSync { .. } => fastrand::u16(..).into(),
            _ => self.preferred.load(Relaxed),
        };
        let mut furthest = Failure::unreachable("");
        for index in (first..first + servers.len()).map(|index| index % servers.len()) {
            let server = &servers[index];
            match self.ask_one(server, may_lag, &domain, request, known).await {
                Err(failure) if self.address.is_some() => return Err(failure),
                Err(failure) if failure.fault < furthest.fault => {}
                Err(failure) => {
                    furthest.fault = failure.fault;
                    furthest.message = format!("{server}: {failure}");
                }
                Ok(update) => {
                    self.preferred.store(index, Relaxed);
                    return Ok(update);
                }
            }
        }
        Err(furthest)
    }

    /// A server that `may_lag` behind another is refused if its maps are older than those held. A
    /// lone server whose maps are older has been restored, and is believed.
    async fn ask_one(
        &self,
        server: &str,
        may_lag: bool,
        domain: &str,
        request: Request<'_>,
        known: &Known,
    ) -> Result<Update> {
        let mut client = Client::connect(server, domain, self).await?;
        let cookie = &known.sync_cookie;
        if let Request::Lookup(key) = request {
            let update = lookup::one(&mut client, key, known).await?;
            if may_lag && !matches!(update, Update::None) {
                let orders = Orders::read(&mut client, cookie).await?;
                orders.check_not_behind(cookie)?;
            }
            return Ok(update);
        }
        let orders = Orders::read(&mut client, cookie).await?;
        if may_lag && !matches!(request, Request::FullSync { is_forced: true }) {
            orders.check_not_behind(cookie)?;
        }
        if matches!(request, Request::IncrementalSync) && !orders.timestamps.need_sync(cookie) {
            *self.last_sync_cookie.lock() = cookie.clone();
            return Ok(Update::None);
        }
        let fetched = sync::all(&mut client, orders, cookie).await?;
        *self.last_sync_cookie.lock() = fetched.sync_cookie.clone().unwrap_or_default();
        Ok(Update::Full(fetched))
    }

    /// Watches for rebuilt maps on the server that answers the incremental syncs, until that fails.
    /// NIS has no change notifications, so this asks for the maps' ORDER each second. No connection
    /// stays open between the rounds, since each idle one slows every answer of ypserv.
    async fn listen(&self, notifier: &Notifier) -> Result<Infallible> {
        loop {
            let preferred = self.preferred.load(Relaxed);
            let (domain, servers) = self.domain_and_servers()?;
            let mut server = servers[preferred % servers.len()].clone();
            let mut notified_of = None;
            while self.preferred.load(Relaxed) == preferred {
                let mut client = Client::connect(&server, &domain, self).await?;
                // Later rounds need neither DNS nor the portmapper.
                server = client.connection.peer.to_string();
                let sync_cookie = self.last_sync_cookie.lock().clone();
                let timestamps = Orders::read(&mut client, &sync_cookie).await?.timestamps;
                drop(client);
                if notified_of.is_none() {
                    notifier.describe_means("asking for the maps' ORDER each second");
                }
                // One notification is enough for one state of the maps, however long its sync takes
                // or however often it fails.
                let is_due = notified_of.is_none() || timestamps.need_sync(&sync_cookie);
                let state = Some((timestamps, sync_cookie));
                if is_due && state != notified_of {
                    notifier.notify();
                    notified_of = state;
                }
                tokio::time::sleep(WATCH_PERIOD).await;
            }
        }
    }
}

#[async_trait::async_trait]
impl Server for Nis {
    fn label(&self) -> &str {
        &self.label
    }

    async fn full_sync(&self, known: &Known, is_forced: bool) -> Result<Update> {
        self.ask(Request::FullSync { is_forced }, known).await
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update> {
        self.ask(Request::IncrementalSync, known).await
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update> {
        self.ask(Request::Lookup(key), known).await
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = self.listen(notifier).await;
        failure
    }
}
