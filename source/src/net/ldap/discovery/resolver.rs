//! Asks the name servers of resolv.conf one at a time and in the file's order, as glibc does.
//!
//! hickory's own pool cannot: it either races the servers and believes the first denial, or spends
//! its whole timeout on a silent first one.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{LookupIpStrategy, ResolverConfig, ResolverOpts};
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData};
use hickory_resolver::system_conf::read_system_conf;

/// How long one name server gets before the next is asked.
const PATIENCE: Duration = Duration::from_secs(2);
/// How often each is asked. The network may only just have come up.
const ROUNDS: usize = 3;

pub(super) struct Resolver {
    /// One for each name server.
    servers: Vec<TokioResolver>,
    /// The server that last gave records. Requests start there, so that a silent server before it
    /// is waited for only once.
    first: AtomicUsize,
}

impl Resolver {
    /// Reads resolv.conf.
    pub(super) fn of_system() -> Result<Self, NetError> {
        let (config, mut options) = read_system_conf()?;
        options.timeout = PATIENCE;
        Self::new(&config, options)
    }

    pub(super) fn new(
        config: &ResolverConfig,
        mut options: ResolverOpts,
    ) -> Result<Self, NetError> {
        options.attempts = 0;
        options.ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
        let mut servers = Vec::new();
        for server in config.name_servers() {
            let alone = ResolverConfig::from_parts(None, Vec::new(), vec![server.clone()]);
            let builder = TokioResolver::builder_with_config(alone, Default::default());
            servers.push(builder.with_options(options.clone()).build()?);
        }
        let first = AtomicUsize::new(0);
        Ok(Self { servers, first })
    }

    pub(super) async fn services(&self, name: Name) -> Result<Vec<SRV>, NetError> {
        let lookup = match self.ask(|server| server.srv_lookup(name.clone())).await {
            Err(error) if error.is_no_records_found() => return Ok(Vec::new()),
            lookup => lookup?,
        };
        let mut records = Vec::new();
        for answer in lookup.answers() {
            // A target of "." says that there is no such service.
            if let RData::SRV(record) = &answer.data
                && !record.target.is_root()
            {
                records.push(record.clone());
            }
        }
        Ok(records)
    }

    /// Sorted, and empty after any failure.
    pub(super) async fn addresses(&self, host: Name) -> Vec<IpAddr> {
        let lookup = self.ask(|server| server.lookup_ip(host.clone())).await;
        let mut addresses = Vec::from_iter(lookup.iter().flat_map(|lookup| lookup.iter()));
        addresses.sort();
        addresses
    }

    /// The first answer, which may be that there are no such records. A server that is silent,
    /// fails or refuses is passed over.
    async fn ask<'a, T, F: Future<Output = Result<T, NetError>>>(
        &'a self,
        request: impl Fn(&'a TokioResolver) -> F,
    ) -> Result<T, NetError> {
        let first = self.first.load(Ordering::Relaxed);
        let mut failure = NetError::NoConnections;
        for turn in 0..ROUNDS * self.servers.len() {
            let place = (first + turn) % self.servers.len();
            match request(&self.servers[place]).await {
                Ok(records) => {
                    self.first.store(place, Ordering::Relaxed);
                    return Ok(records);
                }
                Err(error) if error.is_no_records_found() => return Err(error),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
