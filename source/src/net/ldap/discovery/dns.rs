//! Finds a domain's servers by their SRV records (RFC 2782), those of the node's site first.

use std::sync::Arc;
use std::time::Duration;

use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::Name;
use hickory_resolver::proto::rr::rdata::SRV;
use nsswarm_core::Failure;
use tokio::time::timeout;

use super::resolver::Resolver;
use super::scan::scan;
use super::{Found, List, Site, site};
use crate::net::ldap::server::Encryption;
use crate::net::tcp::{SLOW_STEP, within};

/// The most servers that are kept of the site, and of the rest. A large domain has hundreds.
const MAX_SERVERS: usize = 16;
/// How long one server gets to show that this node can reach it.
const PING_PATIENCE: Duration = Duration::from_secs(3);

/// Asks the name servers of resolv.conf, which is read afresh since DHCP may have written it after
/// the daemon started. `old` is the last list, and fills in what nobody says this time.
pub(super) async fn discover(domain: &str, site: &Site, old: &List) -> Result<List, Failure> {
    let resolver = Resolver::of_system().map_err(|error| {
        Failure::unreachable(format!(
            "cannot ask DNS for the servers of {domain}: {error}; check /etc/resolv.conf"
        ))
    })?;
    let finder = Finder {
        resolver: Arc::new(resolver),
        domain,
        old,
    };
    finder.discover(site).await
}

struct Finder<'a> {
    resolver: Arc<Resolver>,
    domain: &'a str,
    /// The last list, which is empty if there was none.
    old: &'a List,
}

/// The servers of a site, or of the whole domain.
#[derive(Default)]
struct Servers {
    /// Those that answered come first.
    best: Vec<Found>,
    has_answered: bool,
    /// The node's site, if a server has named it.
    site: Option<String>,
}

impl Finder<'_> {
    async fn discover(&self, site: &Site) -> Result<List, Failure> {
        let what = format!("the search for the servers of {} in DNS", self.domain);
        within(SLOW_STEP, &what, self.list(site)).await?
    }

    async fn list(&self, site: &Site) -> Result<List, Failure> {
        let domain = self.domain.to_owned();
        let mut near = Servers::default();
        if let Site::Named(name) = site {
            near = self.servers(&[name, "_sites"], None).await?;
            if near.best.is_empty() {
                tracing::warn!("DNS names no server of {domain} in the site {name}; check site");
            }
        }
        let everywhere = self.servers(&[], near.best.first()).await?;
        let name = match site {
            Site::None => String::new(),
            Site::Named(name) => name.clone(),
            Site::Asked => everywhere.site.unwrap_or_else(|| self.old.site.clone()),
        };
        if *site == Site::Asked && !name.is_empty() {
            near = self.servers(&[&name, "_sites"], None).await?;
        }

        let mut order = [near.best, everywhere.best];
        if everywhere.has_answered && !near.has_answered {
            order.reverse();
        }
        let mut servers = Vec::new();
        for found in order.into_iter().flatten() {
            if !servers.contains(&found) {
                servers.push(found);
            }
        }
        if servers.is_empty() {
            return Err(Failure::rejected(format!(
                "DNS has no SRV record _ldap._tcp.{domain}; check domain and /etc/resolv.conf, or list the servers in servers"
            )));
        }
        Ok(List {
            domain,
            site: name,
            servers,
        })
    }

    /// The best servers under `_ldap._tcp.PLACE.DOMAIN`, in order and with their addresses.
    /// `favourite`, or else the best of the last list, is likely to answer.
    async fn servers(&self, place: &[&str], favourite: Option<&Found>) -> Result<Servers, Failure> {
        let domain = self.domain;
        let mut records = self.records(place).await.map_err(|error| {
            Failure::unreachable(format!(
                "DNS does not say where the servers of {domain} are: {error}; check the network and /etc/resolv.conf"
            ))
        })?;
        let node = nix::unistd::gethostname().unwrap_or_default();
        sort(&mut records, node.as_encoded_bytes());

        let favourite = favourite.or(self.old.servers.first());
        let is_favourite = |record| favourite.is_some_and(|found| found.host == host(record));
        let pings = Vec::from_iter(records.iter().map(|record| self.ping(record)));
        let answers = scan(pings, records.iter().position(is_favourite)).await;

        let mut ranked = Vec::from_iter(records.iter().enumerate());
        ranked.sort_by_key(|(place, _)| !answers.contains_key(place));
        let mut lookups = Vec::new();
        for (_, record) in ranked.into_iter().take(MAX_SERVERS) {
            lookups.push(tokio::spawn(self.locate(record)));
        }
        let mut best = Vec::new();
        for lookup in lookups {
            best.extend(lookup.await);
        }
        Ok(Servers {
            best,
            has_answered: !answers.is_empty(),
            site: answers.into_values().find_map(|answer| answer.site),
        })
    }

    async fn records(&self, place: &[&str]) -> Result<Vec<SRV>, NetError> {
        let labels = ["_ldap", "_tcp"].into_iter().chain(place.iter().copied());
        let labels = labels.chain(self.domain.split('.'));
        let name = Name::from_labels(labels.map(str::as_bytes))?;
        self.resolver.services(name).await
    }

    /// The server that `record` names, with its addresses.
    fn locate(&self, record: &SRV) -> impl Future<Output = Found> + use<> {
        let (host, port, target) = (host(record), record.port, record.target.clone());
        let old = self.old.servers.iter().find(|old| old.host == host);
        let old_addresses = old.map(|old| old.addresses.clone()).unwrap_or_default();
        let resolver = self.resolver.clone();
        async move {
            let mut addresses = resolver.addresses(target).await;
            if addresses.is_empty() {
                addresses = old_addresses;
            }
            Found {
                host,
                port,
                addresses,
            }
        }
    }

    /// The answer of the server that `record` names, if this node can reach it.
    fn ping(&self, record: &SRV) -> impl Future<Output = Option<site::Answer>> + use<> {
        let (found, domain) = (self.locate(record), self.domain.to_owned());
        async move {
            let found = found.await;
            if found.addresses.is_empty() {
                return None;
            }
            let ping = site::ask(found.server(Encryption::None), domain);
            timeout(PING_PATIENCE, ping).await.ok()?
        }
    }
}

fn host(record: &SRV) -> String {
    let name = record.target.to_ascii();
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// Orders records by priority, and by a lottery in which each has a chance in proportion to its
/// weight.
///
/// The lots are drawn from the node's name. So a fleet spreads out as the weights say, and yet each
/// node stays with one server, whose count of changes it can follow.
fn sort(records: &mut [SRV], node: &[u8]) {
    /// A weight of 0 is to have a very small chance.
    const LEAST_WEIGHT: f64 = 0.01;
    let lot = |record: &SRV| {
        let hash = blake3::hash(&[node, b" ", host(record).as_bytes()].concat());
        let [a, b, c, d, ..] = *hash.as_bytes();
        let chance = (f64::from(u32::from_le_bytes([a, b, c, d])) + 1.0) / 2_f64.powi(32);
        -chance.ln() / f64::from(record.weight).max(LEAST_WEIGHT)
    };
    records.sort_by(|one, other| {
        let by_lot = lot(one).total_cmp(&lot(other));
        one.priority.cmp(&other.priority).then(by_lot)
    });
}

#[cfg(test)]
mod tests {
    use hickory_resolver::config::{NameServerConfig, ResolverConfig, ResolverOpts};

    use super::*;

    #[test]
    fn a_fleet_spreads_by_weight_within_the_best_priority_and_each_node_keeps_its_order() {
        let records = [(1, 900, "backup."), (0, 25, "small."), (0, 75, "large.")];
        let records = records
            .map(|(priority, weight, host)| SRV::new(priority, weight, 389, host.parse().unwrap()));
        let mut on_large = 0;
        for node in 0..1000 {
            let node = format!("node{node}");
            let mut order = records.clone();
            sort(&mut order, node.as_bytes());
            let mut again = records.clone();
            again.reverse();
            sort(&mut again, node.as_bytes());
            assert_eq!(order, again);
            assert_eq!(host(&order[2]), "backup");
            on_large += usize::from(host(&order[0]) == "large");
        }
        assert!((700..800).contains(&on_large), "{on_large}");
    }

    #[tokio::test(start_paused = true)]
    async fn discovery_ends_however_long_the_resolver_would_wait() {
        let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = silent.local_addr().unwrap();
        let mut name_server = NameServerConfig::udp(address.ip());
        name_server.connections[0].port = address.port();
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![name_server]);
        let mut options = ResolverOpts::default();
        options.timeout = Duration::from_hours(1);
        let finder = Finder {
            resolver: Arc::new(Resolver::new(&config, options).unwrap()),
            domain: "example.org",
            old: &List::default(),
        };
        let failure = finder.discover(&Site::None).await.unwrap_err();
        assert!(failure.message.contains("in DNS within 30s"), "{failure}");
    }
}
