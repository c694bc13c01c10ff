//! The servers of a domain, found by DNS and remembered on disk.
//!
//! Only the very first request waits for DNS. From then on the last list is used, addresses and
//! all, while a new one is looked up in the background.

mod dns;
mod resolver;
mod scan;
mod site;

use std::collections::HashMap;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, io};

use nsswarm_core::text::printable;
use nsswarm_core::{Failure, paths};
use nsswarm_host::atomic::{self, TempFile};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::server::{Encryption, LDAP_PORT, Server, same_host};
use crate::net::renewed::Renewed;

const FILE_NAME: &str = "servers.json";
/// How often DNS is asked again while the servers answer, and while they do not.
const CALM_PAUSE: Duration = Duration::from_secs(15 * 60);
const URGENT_PAUSE: Duration = Duration::from_secs(5);
/// How long a server that has failed goes to the end of the list.
const PASS_OVER_FOR: Duration = Duration::from_secs(10 * 60);

/// The Active Directory site whose servers come first.
#[derive(Clone, PartialEq)]
pub(crate) enum Site {
    /// The directory has no sites.
    None,
    /// The one that a controller names for this node's address.
    Asked,
    Named(String),
}

pub(crate) struct Domain {
    /// How messages and metrics name it.
    pub label: String,
    pub encryption: Encryption,
    /// The label of the last server that answered.
    pub last_opened: Mutex<Option<String>>,
    name: String,
    site: Site,
    list: Renewed<List>,
    /// When each server, by its label, last failed.
    failures: Mutex<HashMap<String, Instant>>,
}

impl Domain {
    /// Reads what is remembered of the domain, and asks nobody.
    pub(crate) fn new(name: &str, site: Site, encryption: Encryption) -> Self {
        let name = name.trim_end_matches('.').to_ascii_lowercase();
        Self {
            label: format!("_ldap._tcp.{name}"),
            encryption,
            last_opened: Mutex::default(),
            list: Renewed::new(List::recall(&name)),
            name,
            site,
            failures: Mutex::default(),
        }
    }

    /// The servers, in the order in which to try them.
    pub(crate) async fn servers(&self) -> Result<Vec<Server>, Failure> {
        let list = match self.list.get() {
            Some(list) => {
                self.renew(CALM_PAUSE);
                list
            }
            None => {
                self.renew(Duration::ZERO);
                self.list.outcome().await?
            }
        };
        let mut servers = self.servers_in(&list);
        let mut failures = self.failures.lock();
        failures.retain(|_, time| time.elapsed() < PASS_OVER_FOR);
        servers.sort_by_key(|server| failures.get(&server.label).copied());
        Ok(servers)
    }

    /// Puts a server last for a while. It may have been moved or retired, so DNS is asked again.
    pub(crate) fn pass_over(&self, server: &str) {
        let now = Instant::now();
        self.failures.lock().insert(server.to_owned(), now);
        self.renew(URGENT_PAUSE);
    }

    /// Whether a referral to this host and port means the domain or one of its servers.
    pub(crate) fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        let is_at = |server: &Server| server.is_at(host, port);
        same_host(host, &self.name) || self.known_servers().iter().any(is_at)
    }

    pub(crate) fn known_servers(&self) -> Vec<Server> {
        self.servers_in(&self.list.get().unwrap_or_default())
    }

    fn servers_in(&self, list: &List) -> Vec<Server> {
        let found = list.servers.iter();
        found.map(|found| found.server(self.encryption)).collect()
    }

    fn renew(&self, pause: Duration) {
        let Some(renewal) = self.list.begin(pause) else {
            return;
        };
        let name = self.name.clone();
        let site = self.site.clone();
        let old = self.list.get();
        tokio::spawn(async move {
            let outcome = dns::discover(&name, &site, &old.clone().unwrap_or_default()).await;
            match &outcome {
                Ok(list) if old.as_deref() != Some(list) => list.remember(),
                // No request will report this failure.
                Err(failure) if old.is_some() => {
                    tracing::warn!("going on with the servers found earlier: {failure}")
                }
                _ => {}
            }
            renewal.end(outcome);
        });
    }
}

/// The servers that were found, as the file keeps them across a boot with no DNS.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
struct List {
    domain: String,
    /// The node's Active Directory site. It is empty if there is none.
    site: String,
    /// The best comes first.
    servers: Vec<Found>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Found {
    host: String,
    port: u16,
    /// If this is empty, the name is resolved at each connection.
    addresses: Vec<IpAddr>,
}

impl Found {
    fn server(&self, encryption: Encryption) -> Server {
        let (host, port) = (self.host.clone(), self.port);
        let label = match port {
            LDAP_PORT => format!("ldap://{host}"),
            _ => format!("ldap://{host}:{port}"),
        };
        Server {
            label,
            host,
            port,
            encryption,
            addresses: Vec::from_iter(self.addresses.iter().map(|&ip| (ip, port).into())),
        }
    }
}

impl List {
    /// The stored list, if it is whole and is of this domain.
    fn recall(domain: &str) -> Option<Self> {
        let bytes = fs::read(paths::durable_folder().join(FILE_NAME)).ok()?;
        let list: Self = serde_json::from_slice(&bytes).ok()?;
        (list.domain == domain && !list.servers.is_empty()).then_some(list)
    }

    /// Logs the list and stores it, on a thread of its own since the disk may be slow.
    fn remember(&self) {
        let hosts = Vec::from_iter(self.servers.iter().map(|found| found.host.as_str()));
        let mut line = format!("the servers of {} are {}", self.domain, hosts.join(", "));
        if !self.site.is_empty() {
            line += &format!("; this node's site is {}", self.site);
        }
        tracing::info!("{}", printable(line));
        let list = self.clone();
        let _ = crate::net::spawn("servers", move || {
            if let Err(error) = list.store() {
                let folder = paths::durable_folder().display();
                tracing::warn!(
                    "cannot write {FILE_NAME}: {error}; the next boot will need DNS, so check {folder}"
                );
            }
        });
    }

    fn store(&self) -> io::Result<()> {
        let folder = paths::durable_folder();
        // A command such as `doctor` discovers too, and leaves the daemon's folder alone.
        if fs::metadata(folder)?.uid() != nix::unistd::geteuid().as_raw() {
            return Ok(());
        }
        let text = serde_json::to_vec_pretty(self)?;
        TempFile::write(&folder.join(FILE_NAME), atomic::PUBLIC, &[&text])?.commit_durably(true)
    }
}
