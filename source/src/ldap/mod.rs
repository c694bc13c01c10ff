//! LDAP directories: RFC 2307, rfc2307bis and Active Directory.
//!
//! Each request has a connection of its own, so that an idle node holds none. From the top down:
//! `requests` decides what to read, `reader` turns records into entries, `bases` goes through the
//! bases and referrals, `split` divides a search that meets a limit, and `session` makes one
//! search, page by page.
//!
//! Only `watch` keeps a connection. It queues `notifications`, which the next incremental sync
//! looks into by `reconciliation`.

mod absence;
mod access;
mod automount;
mod bases;
pub mod dn;
mod errors;
mod filter;
mod fitness;
mod id_map;
mod login;
mod lookup;
mod mapping;
mod notifications;
mod policy;
mod position;
mod providers;
mod ranges;
mod reader;
mod reconciliation;
mod referral;
mod remote;
mod requests;
mod schema;
mod session;
mod split;
mod sync_cookie;
mod time;
mod timestamp;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::fetched::{SyncPosition, Update};

use self::remote::{Directory, Paging, Remote};
use self::sync_cookie::SyncCookie;
use crate::notifier::Notifier;
use crate::{Known, Server, Wanted};

/// One for each member of `servers`. It reads the password, certificate and key files, and connects
/// to nothing.
pub fn servers(
    config: &config::Ldap,
    wanted: &Wanted,
    interval: Duration,
) -> anyhow::Result<Vec<Arc<dyn Server>>> {
    let directory = Arc::new(Directory::new(config, wanted, interval)?);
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

struct LdapServer {
    directory: Arc<Directory>,
    /// Which of the directory's remotes this is.
    place: usize,
}

impl LdapServer {
    fn remote(&self) -> &Remote {
        &self.directory.remotes[self.place]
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

    async fn full_sync(&self, known: &Known, force: bool) -> Result<Update, Failure> {
        let answer = requests::full_sync(&self.directory, self.remote(), known, force).await;
        answer.inspect_err(|_| self.forget_choices())
    }

    async fn incremental_sync(&self, known: &Known) -> Result<Update, Failure> {
        let answer = requests::incremental_sync(&self.directory, self.remote(), known).await;
        answer.inspect_err(|_| self.forget_choices())
    }

    async fn why_absent(&self, key: &AccountKey) -> Result<Option<String>, Failure> {
        absence::why(&self.directory, self.remote(), key).await
    }

    async fn lookup(&self, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
        let answer = requests::lookup(&self.directory, self.remote(), key, known).await;
        // Any user chooses the key, so a refusal of it says nothing about the server.
        if answer
            .as_ref()
            .is_err_and(|failure| failure.fault == Fault::Busy)
        {
            self.forget_choices();
        }
        answer
    }

    async fn watch(&self, notifier: &Notifier) -> Failure {
        let Err(failure) = watch::listen(&self.directory, self.remote(), notifier).await;
        failure
    }
}
