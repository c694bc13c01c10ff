//! LDAP directories: RFC 2307, rfc2307bis and Active Directory.
//!
//! Each request has a connection of its own, so that an idle node holds none. From the top down:
//! `requests` decides what to read, `reader` turns records into entries, `bases` goes through the
//! bases and referrals, `split` divides a search that meets a limit, and `session` makes one
//! search, page by page. `objects` and `views` know FreeIPA's entries, sudo rules and subordinate
//! ids.
//!
//! Only `watch` keeps a connection. It queues `notifications`, which the next incremental sync
//! looks into by `reconciliation`. `deletions` decides what else that sync must look for.

mod absence;
mod access;
mod bases;
mod deletions;
pub mod dn;
mod errors;
mod filter;
mod fitness;
mod hidden;
mod id_map;
mod ids;
mod large_groups;
mod login;
mod lookup;
mod map_names;
mod mapping;
mod notifications;
mod objects;
mod pace;
mod position;
mod reader;
mod recent;
mod reconciliation;
mod referrals;
mod requests;
mod schema;
mod session;
mod split;
mod strays;
pub mod survey;
mod sync_cookie;
mod timestamp;
mod views;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use nsswarm_core::config::{Config, SourceConfig};
use nsswarm_core::{AccountKey, Detection, Failure, Fault, SyncPosition, Update, config};
use parking_lot::Mutex;

use self::large_groups::LargeGroups;
use self::lookup::Domains;
use self::notifications::Notifications;
use self::pace::Pace;
use self::referrals::OtherNames;
use self::schema::{Class, Schema};
use self::session::Paging;
use self::sync_cookie::SyncCookie;
use crate::net::ldap::{Connection, Endpoint};
use crate::notifier::Notifier;
use crate::{Known, Server, Wanted};

type Result<T, E = Failure> = std::result::Result<T, E>;

/// One for each member of `servers`. It reads the password, certificate and key files, and connects
/// to nothing.
pub fn servers(
    config: &config::Ldap,
    wanted: &Wanted,
    source: &SourceConfig,
    node: &Config,
) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let directory = Arc::new(Directory::new(config, wanted, source, node)?);
    let mut servers: Vec<Arc<dyn Server>> = Vec::new();
    for place in 0..directory.remotes.len() {
        let directory = Arc::clone(&directory);
        servers.push(Arc::new(LdapServer { directory, place }));
    }
    Ok(servers)
}

/// OpenLDAP's `contextCSN`. The counters of other directories differ from server to server.
pub(crate) fn sync_position(sync_cookie: &str) -> SyncPosition {
    match SyncCookie::parse(sync_cookie).and_then(|cookie| cookie.providers) {
        Some(providers) => providers.sync_position(),
        None => SyncPosition::new(),
    }
}

/// The directory as configured, which its servers share.
pub(crate) struct Directory {
    config: config::Ldap,
    schema: Schema,
    remotes: Vec<Remote>,
    /// The time between incremental syncs.
    interval: Duration,
    full_interval: Duration,
    pace: Mutex<Pace>,
    domains: Mutex<Domains>,
    other_names: Mutex<OtherNames>,
}

impl Directory {
    fn new(
        config: &config::Ldap,
        wanted: &Wanted,
        source: &SourceConfig,
        node: &Config,
    ) -> anyhow::Result<Self> {
        let remote = |endpoint| Remote {
            endpoint,
            learnt: Mutex::default(),
            notifications: Mutex::default(),
        };
        Ok(Self {
            remotes: Endpoint::all(config)?.into_iter().map(remote).collect(),
            config: config.clone(),
            schema: Schema::new(config, wanted),
            interval: source.refresh.interval,
            full_interval: source.refresh.full_interval,
            pace: Mutex::new(Pace::new(source, node)),
            domains: Mutex::default(),
            other_names: Mutex::default(),
        })
    }
}

/// One member of `servers`.
pub(crate) struct Remote {
    endpoint: Endpoint,
    learnt: Mutex<Learnt>,
    notifications: Mutex<Notifications>,
}

/// What earlier requests have shown about a server. Losing it costs only a few requests.
#[derive(Default)]
struct Learnt {
    /// The base that the server named, once it has been asked.
    base: Option<String>,
    paging: Paging,
    /// Whether it has refused a long list of attributes since the last full sync began.
    limits_attributes: bool,
    /// The ids at which the searches of a class were last split.
    cuts: HashMap<Class, BTreeSet<u32>>,
    /// How the server answered the last search for changes, if it refused that.
    refusal_of_changes: Option<String>,
    /// Whether it refused the last listing.
    refuses_listings: bool,
    /// Whether OpenLDAP has been asked for its session log in vain since the last full sync.
    lacks_session_log: bool,
    /// Whether it has FreeIPA's own sudo rules, once it has been asked since the last full sync.
    has_own_sudo_rules: Option<bool>,
    large_groups: LargeGroups,
}

pub(crate) struct LdapServer {
    directory: Arc<Directory>,
    /// Which of the directory's remotes this is.
    place: usize,
}

impl LdapServer {
    fn remote(&self) -> &Remote {
        &self.directory.remotes[self.place]
    }

    /// The source's base. The server is asked for it once, if the configuration has none.
    async fn base(&self, connection: &mut Connection) -> Result<String> {
        if !self.directory.config.base.is_empty() {
            return Ok(self.directory.config.base.clone());
        }
        if let Some(base) = &self.remote().learnt.lock().base {
            return Ok(base.clone());
        }
        let base = connection.default_base().await?;
        self.remote().learnt.lock().base = Some(base.clone());
        Ok(base)
    }

    /// After a failure, the next request trusts neither the page size nor the choice among
    /// discovered servers.
    fn forget_choices(&self) {
        self.remote().learnt.lock().paging = Paging::Untried;
        self.remote().endpoint.pass_over();
    }
}

#[async_trait::async_trait]
impl Server for LdapServer {
    fn label(&self) -> &str {
        self.remote().endpoint.label()
    }

    async fn full_sync(&self, known: &Known, force: bool) -> Result<Update> {
        let answer = requests::full_sync(self, known, force).await;
        answer.inspect_err(|_| self.forget_choices())
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update> {
        let answer = requests::incremental_sync(self, known).await;
        answer.inspect_err(|_| self.forget_choices())
    }

    async fn why_absent(&self, key: &AccountKey) -> Result<Option<String>> {
        absence::why(self, key).await
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update> {
        let answer = requests::lookup(self, key, known).await;
        // Any user chooses the key, so a refusal of it says nothing about the server.
        if matches!(&answer, Err(failure) if failure.fault == Fault::Busy) {
            self.forget_choices();
        }
        answer
    }

    fn detection(&self) -> Option<Detection> {
        let refuses_listings = self.remote().learnt.lock().refuses_listings;
        Some(deletions::describe(&self.directory, refuses_listings))
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(self, notifier).await;
        failure
    }
}
