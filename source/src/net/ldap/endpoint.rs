//! One member of `servers`, with all that it takes to open a connection to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nsswarm_core::config::ldap::{DISCOVERED, Schema};
use nsswarm_core::{Failure, Fault, config};

use super::Connection;
use super::bind::Bind;
use super::discovery::{Domain, Site};
use super::server::{Encryption, Server};
use crate::net::tls;

/// After this long, no further server of a domain is tried for one request. The next goes on where
/// that one stopped.
const DOMAIN_PATIENCE: Duration = Duration::from_secs(10);
/// After this many refusals the fault is probably ours, and each more would count towards locking
/// the account.
const MAX_REFUSALS: usize = 2;

pub struct Endpoint {
    location: Location,
    bind: Arc<Bind>,
    /// `None` if no server of the source is reached over TLS.
    tls: Option<Arc<tls::Client>>,
}

enum Location {
    Listed(Server),
    /// Whichever server of a domain answers.
    Discovered(Domain),
}

impl Endpoint {
    /// The configured endpoints, in order. This reads the password, certificate and key files, and
    /// connects to nothing.
    pub fn all(config: &config::Ldap) -> anyhow::Result<Vec<Self>> {
        let mut locations = Vec::new();
        for server in &config.servers {
            locations.push(Location::new(server, config)?);
        }
        if locations.is_empty() {
            locations.push(Location::new(DISCOVERED, config)?);
        }
        let bind = Arc::new(Bind::load(config)?);
        let mut tls = None;
        if locations.iter().any(Location::uses_tls) {
            tls = Some(Arc::new(tls::Client::for_ldap(config)?));
        }
        ensure!(
            tls.is_some() || config.client_cert_file.is_none(),
            "client_cert_file has no effect without TLS; use ldaps:// or set start_tls = true"
        );
        let endpoint = |location| Self {
            location,
            bind: bind.clone(),
            tls: tls.clone(),
        };
        Ok(locations.into_iter().map(endpoint).collect())
    }

    /// How messages and metrics name it.
    pub fn label(&self) -> &str {
        match &self.location {
            Location::Listed(server) => &server.label,
            Location::Discovered(domain) => &domain.label,
        }
    }

    /// How messages name the client, or `None` if it is anonymous.
    pub(crate) fn reader(&self) -> Option<&str> {
        match &*self.bind {
            Bind::Anonymous => None,
            Bind::Simple { dn, .. } => Some(dn),
            Bind::Kerberos(tickets) => Some(tickets.client()),
        }
    }

    /// Whether a referral to this host and port means this endpoint.
    pub(crate) fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        match &self.location {
            Location::Listed(server) => server.is_at(host, port),
            Location::Discovered(domain) => domain.is_at(host, port),
        }
    }

    /// The servers that this stands for, as far as they have been found.
    pub(crate) fn known_servers(&self) -> Vec<Server> {
        match &self.location {
            Location::Listed(server) => vec![server.clone()],
            Location::Discovered(domain) => domain.known_servers(),
        }
    }

    /// Notes that the server last opened has failed a request. A domain then tries its others
    /// first.
    pub(crate) fn pass_over(&self) {
        if let Location::Discovered(domain) = &self.location
            && let Some(server) = domain.last_opened.lock().take()
        {
            domain.pass_over(&server);
        }
    }

    pub fn uses_tls(&self) -> bool {
        self.location.uses_tls()
    }

    /// Connects and binds.
    pub(crate) async fn open(&self) -> Result<Connection, Failure> {
        match &self.location {
            Location::Listed(server) => self.open_at(server).await,
            Location::Discovered(domain) => self.open_in(domain).await,
        }
    }

    async fn open_at(&self, server: &Server) -> Result<Connection, Failure> {
        let mut connection = server.connect(self.tls.as_deref()).await?;
        self.bind.run(&mut connection, &server.host).await?;
        Ok(connection)
    }

    /// Tries the domain's servers in turn. If all fail, this reports the one that came furthest.
    async fn open_in(&self, domain: &Domain) -> Result<Connection, Failure> {
        let servers = domain.servers().await?;
        let start = Instant::now();
        let mut furthest = Failure::unreachable("the domain has no server");
        let mut refusals = 0;
        for server in &servers {
            let failure = match self.open_at(server).await {
                Ok(connection) => {
                    *domain.last_opened.lock() = Some(server.label.clone());
                    return Ok(connection);
                }
                Err(failure) => failure,
            };
            domain.pass_over(&server.label);
            if failure.fault >= furthest.fault {
                furthest.fault = failure.fault;
                furthest.message = format!("{}: {failure}", server.label);
            }
            furthest.is_bind_refusal |= failure.is_bind_refusal;
            refusals += usize::from(failure.fault == Fault::Rejected);
            if refusals == MAX_REFUSALS || start.elapsed() > DOMAIN_PATIENCE {
                break;
            }
        }
        Err(furthest)
    }

    /// Whether the server's certificate will be refused after `time`. If it is accepted now, the
    /// cause is that it, or one above it, expires. Of a domain this asks the best server.
    pub async fn is_expired_after(&self, time: Duration) -> bool {
        let Some(tls) = &self.tls else {
            return false;
        };
        let servers = match &self.location {
            Location::Listed(server) => vec![server.clone()],
            Location::Discovered(domain) => domain.servers().await.unwrap_or_default(),
        };
        let (Ok(later), Some(server)) = (tls.later_by(time), servers.first()) else {
            return false;
        };
        let connection = server.connect(Some(&later)).await;
        connection.is_err_and(|failure| failure.fault == Fault::Rejected)
    }
}

impl Location {
    /// `server` is a member of `servers`.
    fn new(server: &str, config: &config::Ldap) -> anyhow::Result<Self> {
        let encryption = if config.start_tls {
            Encryption::StartTls
        } else {
            Encryption::None
        };
        if server != DISCOVERED {
            return Ok(Self::Listed(Server::from_url(server, encryption)?));
        }
        let name = config.domain.as_deref();
        let name = name.context("[source] needs servers or domain")?;
        let site = match &config.site {
            Some(site) => Site::Named(site.clone()),
            None if config.schema == Schema::Ad => Site::Asked,
            None => Site::None,
        };
        Ok(Self::Discovered(Domain::new(name, site, encryption)))
    }

    fn uses_tls(&self) -> bool {
        match self {
            Self::Listed(server) => server.encryption != Encryption::None,
            Self::Discovered(domain) => domain.encryption != Encryption::None,
        }
    }
}
