//! The `nis` source. It speaks the protocol itself, and needs neither ypbind nor libnsl.

mod automount;
mod client;
pub mod host;
mod lookup;
mod maps;
mod netid;
mod orders;
mod passwords;
mod records;
mod rpc;
mod sync;
mod watch;
mod xdr;
pub mod yp_conf;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Update;
use parking_lot::Mutex;

use self::client::Client;
pub use self::client::read_map;
use self::orders::Orders;
pub(crate) use self::orders::sync_position;
use crate::notifier::Notifier;
use crate::{Known, Server, Wanted};

pub fn servers(config: &config::Nis, wanted: &Wanted) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let server = |address: Option<&String>| -> Arc<dyn Server> {
        Arc::new(Nis {
            label: address.map_or_else(
                || "the host's NIS servers".to_owned(),
                |address| format!("nis://{address}"),
            ),
            address: address.cloned(),
            has_peers: config.servers.len() > 1,
            domain: config.domain.clone(),
            options: Options {
                shadow: wanted.shadow,
                automount: wanted.automount,
                netid: config.netid,
            },
            preferred: AtomicUsize::new(fastrand::u16(..).into()),
            last_sync_cookie: Mutex::default(),
        })
    };
    Ok(if config.servers.is_empty() {
        vec![server(None)]
    } else {
        config.servers.iter().map(Some).map(server).collect()
    })
}

#[derive(Clone, Copy)]
struct Options {
    shadow: bool,
    netid: bool,
    automount: bool,
}

struct Nis {
    label: String,
    /// `None` stands for all of the host's servers, whose number is not known in advance.
    address: Option<String>,
    /// Whether other servers are configured beside this one.
    has_peers: bool,
    domain: Option<String>,
    options: Options,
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
    fn domain(&self) -> Result<String, Failure> {
        self.domain.clone().map_or_else(host::domain, Ok)
    }

    /// The configured server, or else those of the host. There is at least one.
    fn servers(&self, domain: &str) -> Result<Vec<String>, Failure> {
        match &self.address {
            Some(address) => Ok(vec![address.clone()]),
            None => host::servers(domain),
        }
    }

    /// Tries each server in turn. If all fail, this reports the one that came furthest.
    async fn ask(&self, request: Request<'_>, known: &Known) -> Result<Update, Failure> {
        let domain = self.domain()?;
        let servers = self.servers(&domain)?;
        let may_lag = self.has_peers || servers.len() > 1;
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
    ) -> Result<Update, Failure> {
        let mut client = Client::connect(server, domain, self.options).await?;
        if let Request::Lookup(key) = request {
            let update = lookup::one(&mut client, key, known).await?;
            if may_lag && !matches!(update, Update::None) {
                let orders = Orders::read(&mut client, &known.sync_cookie).await?;
                orders.check_not_behind(&known.sync_cookie)?;
            }
            return Ok(update);
        }
        let orders = Orders::read(&mut client, &known.sync_cookie).await?;
        if may_lag && !matches!(request, Request::FullSync { is_forced: true }) {
            orders.check_not_behind(&known.sync_cookie)?;
        }
        let update = match request {
            Request::IncrementalSync => sync::if_changed(&mut client, orders, known).await?,
            _ => sync::all(&mut client, orders, known).await?,
        };
        *self.last_sync_cookie.lock() = match &update {
            Update::All(fetched) => fetched.sync_cookie.clone().unwrap_or_default(),
            _ => known.sync_cookie.clone(),
        };
        Ok(update)
    }
}

#[async_trait::async_trait]
impl Server for Nis {
    fn label(&self) -> &str {
        &self.label
    }

    async fn full_sync(&self, known: &Known, is_forced: bool) -> Result<Update, Failure> {
        self.ask(Request::FullSync { is_forced }, known).await
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure> {
        self.ask(Request::IncrementalSync, known).await
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
        self.ask(Request::Lookup(key), known).await
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(self, notifier).await;
        failure
    }
}
