//! Finds a domain's servers by their SRV records (RFC 2782), those of the node's site first.

use std::net::IpAddr;
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::config::LookupIpStrategy;
use hickory_resolver::net::NetError;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData};
use nsswarm_core::Failure;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Found, List, site};
use crate::net::ldap::server::Encryption;
use crate::net::tcp::{QUICK_STEP, SLOW_STEP, within};

/// The most servers that are kept of the site, and of the rest. A large domain has hundreds.
const MAX_SERVERS: usize = 16;
/// How long one name server gets before the request is asked again. The network may only just have
/// come up.
const DNS_PATIENCE: Duration = Duration::from_secs(2);
/// How long one controller gets to name the site before the next is asked too.
const PING_STAGGER: Duration = Duration::from_millis(200);

/// Asks the name servers of resolv.conf, which is read afresh since DHCP may have written it after
/// the daemon started. `old` is the last list, and fills in what nobody says this time.
pub(super) async fn discover(domain: &str, has_sites: bool, old: &List) -> Result<List, Failure> {
    let resolver = TokioResolver::builder_tokio().and_then(|mut builder| {
        builder.options_mut().timeout = DNS_PATIENCE;
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4thenIpv6;
        builder.build()
    });
    let resolver = resolver.map_err(|error| {
        Failure::unreachable(format!(
            "cannot ask DNS for the servers of {domain}: {error}; check /etc/resolv.conf"
        ))
    })?;
    let finder = Finder {
        resolver,
        domain,
        old,
    };
    finder.discover(has_sites).await
}

struct Finder<'a> {
    resolver: TokioResolver,
    domain: &'a str,
    /// The last list, which is empty if there was none.
    old: &'a List,
}

impl Finder<'_> {
    async fn discover(&self, has_sites: bool) -> Result<List, Failure> {
        let what = format!("the search for the servers of {} in DNS", self.domain);
        within(SLOW_STEP, &what, self.list(has_sites)).await?
    }

    async fn list(&self, has_sites: bool) -> Result<List, Failure> {
        let domain = self.domain.to_owned();
        let everywhere = self.servers(&[]).await?;
        if everywhere.is_empty() {
            return Err(Failure::rejected(format!(
                "DNS has no SRV record _ldap._tcp.{domain}; check domain and /etc/resolv.conf, or list the servers in servers"
            )));
        }
        let mut list = List {
            domain,
            ..List::default()
        };
        if has_sites {
            list.site = self.site(&everywhere).await;
        }
        if !list.site.is_empty() {
            list.servers = self.servers(&[&list.site, "_sites"]).await?;
        }
        for found in everywhere {
            if !list.servers.contains(&found) {
                list.servers.push(found);
            }
        }
        Ok(list)
    }

    /// The best servers under `_ldap._tcp.PLACE.DOMAIN`, in order and with their addresses.
    async fn servers(&self, place: &[&str]) -> Result<Vec<Found>, Failure> {
        let domain = self.domain;
        let mut records = self.records(place).await.map_err(|error| {
            Failure::unreachable(format!(
                "DNS does not say where the servers of {domain} are: {error}; check the network and /etc/resolv.conf"
            ))
        })?;
        let node = nix::unistd::gethostname().unwrap_or_default();
        sort(&mut records, node.as_encoded_bytes());
        records.truncate(MAX_SERVERS);
        let look_up = |record: &SRV| addresses(self.resolver.clone(), record.target.clone());
        let lookups = Vec::from_iter(records.iter().map(look_up).map(tokio::spawn));
        let mut servers = Vec::new();
        for (record, lookup) in records.iter().zip(lookups) {
            let host = host(record);
            let mut addresses = lookup.await.unwrap_or_default();
            if addresses.is_empty()
                && let Some(old) = self.old.servers.iter().find(|old| old.host == host)
            {
                addresses.clone_from(&old.addresses);
            }
            servers.push(Found {
                host,
                port: record.port,
                addresses,
            });
        }
        Ok(servers)
    }

    async fn records(&self, place: &[&str]) -> Result<Vec<SRV>, NetError> {
        let labels = ["_ldap", "_tcp"].into_iter().chain(place.iter().copied());
        let labels = labels.chain(self.domain.split('.'));
        let name = Name::from_labels(labels.map(str::as_bytes))?;
        let lookup = match self.resolver.srv_lookup(name).await {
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

    /// The node's site, by the first controller that answers. Those of other sites are often behind
    /// a firewall, so the one that was best last time is asked first.
    async fn site(&self, servers: &[Found]) -> String {
        let mut pings = JoinSet::new();
        let mut delay = Duration::ZERO;
        for found in self.old.servers.iter().take(1).chain(servers) {
            let ping = site::ask(found.server(Encryption::None), self.domain.to_owned());
            pings.spawn(async move {
                sleep(delay).await;
                timeout(QUICK_STEP, ping).await
            });
            delay += PING_STAGGER;
        }
        while let Some(answer) = pings.join_next().await {
            if let Ok(Ok(Some(site))) = answer {
                return site;
            }
        }
        self.old.site.clone()
    }
}

async fn addresses(resolver: TokioResolver, host: Name) -> Vec<IpAddr> {
    let lookup = resolver.lookup_ip(host).await;
    let mut addresses = Vec::from_iter(lookup.iter().flat_map(|lookup| lookup.iter()));
    addresses.sort();
    addresses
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
    use hickory_resolver::config::{NameServerConfig, ResolverConfig};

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
        let mut builder = TokioResolver::builder_with_config(config, Default::default());
        builder.options_mut().timeout = Duration::from_hours(1);
        let finder = Finder {
            resolver: builder.build().unwrap(),
            domain: "example.org",
            old: &List::default(),
        };
        let failure = finder.discover(false).await.unwrap_err();
        assert!(failure.message.contains("in DNS within 30s"), "{failure}");
    }
}
