//! The feed of a node that asks its source itself.

use std::sync::Arc;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Config;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Update;
use nsswarm_core::sync::{SyncKind, SyncRequest};
use nsswarm_source::notifier::Notifier;
use nsswarm_source::{Known, Server};

use super::{Feed, Pool};
use crate::node::{News, View};

pub(super) struct Servers {
    servers: Vec<Arc<dyn Server>>,
    pool: Pool,
    config: Arc<Config>,
}

impl Servers {
    pub fn open(config: &Arc<Config>) -> anyhow::Result<Self> {
        let mut servers = nsswarm_source::open(config)?;
        // Nodes spread over a source's servers.
        fastrand::shuffle(&mut servers);
        let labels = servers.iter().map(|server| server.label().into());
        Ok(Self {
            pool: Pool::new(labels.collect(), config),
            servers,
            config: Arc::clone(config),
        })
    }
}

#[async_trait::async_trait]
impl Feed for Servers {
    fn pool(&self) -> &Pool {
        &self.pool
    }

    async fn sync(&self, request: &SyncRequest, view: &View) -> Result<News, Failure> {
        let known = known(request, view);
        let request = request.in_directorys_terms(&self.config.accounts);
        let send = |place| {
            send(
                Arc::clone(&self.servers[place]),
                request.clone(),
                known.clone(),
            )
        };
        let update = self.pool.ask(&request, send, |_| None).await?;
        Ok(News::Entries(update))
    }

    async fn watch(&self, place: usize, notifier: &Notifier) -> Failure {
        self.servers[place].watch(notifier).await
    }

    async fn why_absent(&self, place: usize, key: &AccountKey) -> Result<Option<String>, Failure> {
        let key = self.config.accounts.directory_key(key);
        self.servers[place].why_absent(&key).await
    }
}

fn known(request: &SyncRequest, view: &View) -> Known {
    let stored = &view.source.stored;
    let mut known = Known {
        entries: stored.replica.clone().unwrap_or_default().entries,
        sync_cookie: stored.progress.sync_cookie.clone(),
        ..Known::default()
    };
    if let SyncKind::Lookup(key) = &request.kind {
        known.asked_as = Some(key.clone());
        known.snapshot = view
            .latest
            .as_ref()
            .map(|latest| Arc::clone(&latest.snapshot));
        // What the source showed last was refused, so "nothing has changed" would not answer a miss.
        if stored.guard.hold.is_some() && !stored.refused.is_empty() {
            known.sync_cookie.clear();
        }
    }
    known
}

async fn send(
    server: Arc<dyn Server>,
    request: SyncRequest,
    known: Known,
) -> Result<Update, Failure> {
    let mut update = match &request.kind {
        SyncKind::Full => server.full_sync(&known, request.is_forced).await?,
        SyncKind::Incremental => server.incremental_sync(&known).await?,
        SyncKind::Lookup(key) => lookup(server.as_ref(), key, &known).await?,
    };
    if let Update::Some(fetched) | Update::All(fetched) = &mut update
        && fetched.server.is_empty()
    {
        fetched.server = server.label().into();
    }
    Ok(update)
}

/// While the guard holds, a source that can only give everything does so for each miss. That is
/// worth a build only if it tells of the account.
async fn lookup(server: &dyn Server, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
    let update = server.lookup(key, known).await?;
    if let Update::All(fetched) = &update
        && known.sync_cookie.is_empty()
        && fetched.deleted.is_empty()
        && !fetched.entries.packed().any(|entry| key.names(entry))
    {
        return Ok(Update::None);
    }
    Ok(update)
}
