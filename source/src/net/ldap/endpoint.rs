//! One member of `servers`, with all that it takes to open a connection to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nsswarm_core::config::{
    self,
    ldap::{DISCOVERED, Schema},
};
use nsswarm_core::failure::{Failure, Fault};
use parking_lot::Mutex;

use super::bind::Bind;
use super::connection::Connection;
use super::discovery::Domain;
use super::server::{Encryption, Server};
use crate::net::tls;

/// After this long, no further server of a domain is tried for one request. The next goes on where
/// that one stopped.
const DOMAIN_PATIENCE: Duration = Duration::from_secs(10);
/// After this many refusals the fault is probably ours, and each more would count towards locking
/// the account.
const MAX_REFUSALS: usize = 2;

#[derive(Clone)]
pub struct Endpoint {
    location: Arc<Location>,
    credentials: Arc<Credentials>,
}

enum Location {
    Listed(Server),
    /// Whichever server of a domain answers, with the label of the last that did.
    Discovered(Domain, Mutex<Option<String>>),
}

/// What all endpoints of a source share.
struct Credentials {
    bind: Bind,
    /// `None` if no server is reached over TLS.
    tls: Option<tls::Client>,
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
        let credentials = Arc::new(Credentials {
            bind: Bind::load(config)?,
            tls: tls_client(config, locations.iter().any(Location::uses_tls))?,
        });
        let endpoint = |location| Self {
            location: Arc::new(location),
            credentials: credentials.clone(),
        };
        Ok(locations.into_iter().map(endpoint).collect())
    }

    /// How messages and metrics name it.
    pub fn label(&self) -> &str {
        match &*self.location {
            Location::Listed(server) => &server.label,
            Location::Discovered(domain, _) => &domain.label,
        }
    }

    /// How messages name the client, or `None` if it is anonymous.
    pub(crate) fn reader(&self) -> Option<&str> {
        self.credentials.bind.reader()
    }

    /// Whether a referral to this host and port means this endpoint.
    pub(crate) fn is_at(&self, host: &str, port: Option<u16>) -> bool {
        match &*self.location {
            Location::Listed(server) => server.is_at(host, port),
            Location::Discovered(domain, _) => domain.is_at(host, port),
        }
    }

    /// Notes that the server last opened has failed a request. A domain then tries its others
    /// first.
    pub(crate) fn pass_over(&self) {
        if let Location::Discovered(domain, last) = &*self.location
            && let Some(server) = last.lock().take()
        {
            domain.pass_over(&server);
        }
    }

    pub fn uses_tls(&self) -> bool {
        self.location.uses_tls()
    }

    /// Connects and binds.
    pub(crate) async fn open(&self) -> Result<Connection, Failure> {
        match &*self.location {
            Location::Listed(server) => self.open_at(server).await,
            Location::Discovered(domain, last) => {
                let connection = self.open_in(domain).await?;
                *last.lock() = Some(connection.server().to_owned());
                Ok(connection)
            }
        }
    }

    async fn open_at(&self, server: &Server) -> Result<Connection, Failure> {
        let Credentials { bind, tls } = &*self.credentials;
        let mut connection = server.connect(tls.as_ref()).await?;
        bind.run(&mut connection, &server.host).await?;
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
                Ok(connection) => return Ok(connection),
                Err(failure) => failure,
            };
            domain.pass_over(&server.label);
            if failure.fault >= furthest.fault {
                furthest.fault = failure.fault;
                furthest.message = format!("{}: {failure}", server.label);
            }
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
        let Some(tls) = &self.credentials.tls else {
            return false;
        };
        let servers = match &*self.location {
            Location::Listed(server) => vec![server.clone()],
            Location::Discovered(domain, _) => domain.servers().await.unwrap_or_default(),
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
        if server != DISCOVERED {
            return Ok(Self::Listed(Server::from_url(server, config.start_tls)?));
        }
        let name = config
            .domain
            .as_deref()
            .context("[source] needs servers or domain")?;
        let encryption = if config.start_tls {
            Encryption::StartTls
        } else {
            Encryption::None
        };
        let domain = Domain::new(name, config.schema == Schema::Ad, encryption);
        Ok(Self::Discovered(domain, Mutex::default()))
    }

    fn uses_tls(&self) -> bool {
        let encryption = match self {
            Self::Listed(server) => server.encryption,
            Self::Discovered(domain, _) => domain.encryption,
        };
        encryption != Encryption::None
    }
}

fn tls_client(config: &config::Ldap, uses_tls: bool) -> anyhow::Result<Option<tls::Client>> {
    if !uses_tls {
        ensure!(
            config.client_cert_file.is_none(),
            "client_cert_file has no effect without TLS; use ldaps:// or set start_tls = true"
        );
        return Ok(None);
    }
    if !config.verify_certificate {
        tracing::warn!(
            "verify_certificate = false: whoever can intercept the connection can read the bind password and invent \
             accounts; set ca_file instead"
        );
    }
    let files = config
        .client_cert_file
        .clone()
        .zip(config.client_key_file.clone());
    let identity = files.map(|(cert_file, key_file)| tls::Identity {
        cert_file,
        key_file,
    });
    let client = tls::Client::new(tls::Settings {
        ca_file: config.ca_file.clone(),
        verify: config.verify_certificate,
        identity,
        ahead: Duration::ZERO,
    })?;
    Ok(Some(client))
}
