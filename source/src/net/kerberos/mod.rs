//! Kerberos, through MIT's library, which is loaded when it is first needed.
//!
//! Whoever holds a host's key, or even its ticket-granting ticket, can make tickets to that host in
//! any user's name. So the work is split. [`keytab`] turns the key into a [`Ticket`] to one LDAP
//! server, in a process of root's where only root may read it: see [`helper`]. A [`Session`] then
//! needs that ticket alone, and never waits for the KDC.

mod api;
pub mod helper;
mod keytab;
mod krb5;
mod session;

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use nsswarm_core::{Failure, config};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(super) use self::session::Session;
use super::renewed::Renewed;
use super::tcp::QUICK_STEP;

/// A ticket is not used in the last twentieth of its life, since the server's clock may be ahead.
const LAST_PART: u32 = 20;
/// A renewal that fails is tried again after a hundredth of the ticket's life, which is usually six
/// minutes.
const RETRY_PART: u32 = 100;

/// Whose tickets to get.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Identity {
    keytab: PathBuf,
    principal: Option<String>,
    /// The directory's DNS domain. Where it is given, each LDAP server is taken to be a KDC too.
    domain: Option<String>,
}

/// The LDAP server that a ticket is wanted for.
#[derive(Deserialize, Serialize)]
struct Target {
    host: String,
    /// Where it has just been reached.
    address: IpAddr,
}

/// What one client needs to bind to one server.
#[derive(Deserialize, Serialize)]
pub(super) struct Ticket {
    pub client: String,
    pub service: String,
    /// The ticket and its session key, as `gss_export_cred` writes them.
    credential: Vec<u8>,
    /// When it was asked for, by this node's clock.
    issued: SystemTime,
    /// How long it lasts from the login that led to it.
    lifetime: Duration,
}

/// The tickets of one source, each renewed halfway through its life.
pub(super) struct Tickets {
    identity: Identity,
    /// The principal that the first ticket was for.
    client: OnceLock<String>,
    by_host: Mutex<HashMap<String, Arc<Renewed<Ticket>>>>,
}

impl Identity {
    fn of(config: &config::Ldap) -> Option<Self> {
        Some(Self {
            keytab: config.keytab.clone()?,
            principal: config.principal.clone(),
            domain: config.domain.clone(),
        })
    }

    /// Gets a new ticket, by way of the helper if the keytab is closed to this process. It may
    /// block for minutes.
    fn fetch(&self, target: &Target) -> Result<Ticket, Failure> {
        match File::open(&self.keytab) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => helper::ask(self, target),
            _ => keytab::ticket(self, target),
        }
    }
}

impl Tickets {
    /// `None` if the configuration names no keytab. This loads the library, and contacts nobody.
    pub(crate) fn new(config: &config::Ldap) -> anyhow::Result<Option<Self>> {
        let Some(identity) = Identity::of(config) else {
            return Ok(None);
        };
        api::load()?;
        Ok(Some(Self {
            identity,
            client: OnceLock::new(),
            by_host: Mutex::default(),
        }))
    }

    /// How messages name the client.
    pub(crate) fn client(&self) -> &str {
        let principal = self.client.get().or(self.identity.principal.as_ref());
        principal.map_or("the keytab's principal", String::as_str)
    }

    /// A ticket to `host`. This waits for the KDC only if none is held.
    pub(crate) async fn get(&self, host: &str, address: IpAddr) -> Result<Arc<Ticket>, Failure> {
        let slot = self.slot(host);
        let host = host.to_owned();
        let target = Target { host, address };
        if let Some(ticket) = slot.get() {
            let lifetime = ticket.lifetime;
            // A clock that was set back makes every ticket seem used up.
            let age = ticket.issued.elapsed().unwrap_or(lifetime);
            if age < lifetime - lifetime / LAST_PART {
                if age > lifetime / 2 {
                    self.renew(target, Some(lifetime / RETRY_PART));
                }
                return Ok(ticket);
            }
        }
        self.renew(target, None);
        let Ok(outcome) = tokio::time::timeout(QUICK_STEP, slot.outcome()).await else {
            let limit = humantime::format_duration(QUICK_STEP);
            return Err(Failure::busy(format!(
                "no ticket from the Kerberos KDC within {limit}; see whether it runs, and check port 88 and DNS"
            )));
        };
        let ticket = outcome?;
        self.client.get_or_init(|| ticket.client.clone());
        Ok(ticket)
    }

    /// Forgets a ticket that its server has refused, as it does once its own key has changed.
    pub(crate) fn forget(&self, host: &str) {
        self.slot(host).forget();
    }

    fn slot(&self, host: &str) -> Arc<Renewed<Ticket>> {
        let mut by_host = self.by_host.lock();
        let slot = by_host.entry(host.to_owned());
        slot.or_insert_with(|| Arc::new(Renewed::new(None))).clone()
    }

    /// Begins to get a new ticket. An early renewal has a `pause` between its attempts, and logs
    /// its failure, since no request fails with it.
    ///
    /// The library cannot be interrupted, so it gets a thread that nobody waits for, even at exit.
    fn renew(&self, target: Target, pause: Option<Duration>) {
        let Some(renewal) = self.slot(&target.host).begin(pause.unwrap_or_default()) else {
            return;
        };
        let is_early = pause.is_some();
        let identity = self.identity.clone();
        let fetch = move || {
            let outcome = identity.fetch(&target);
            if is_early && let Err(failure) = &outcome {
                tracing::warn!(
                    "the Kerberos ticket to {} still works, but cannot be renewed: {failure}",
                    target.host
                );
            }
            renewal.end(outcome);
        };
        // If the thread cannot start, the renewal is dropped and reports that.
        let _ = super::spawn("kerberos", fetch);
    }
}
