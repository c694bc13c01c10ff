//! Where news comes from: the servers of a source, or the mirrors of a head.

mod mirrors;
mod pool;
mod servers;

use std::sync::Arc;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::{Config, Source};
use nsswarm_core::failure::Failure;
use nsswarm_core::sync::SyncRequest;
use nsswarm_source::notifier::Notifier;

pub(crate) use self::pool::Pool;
use crate::node::{News, View};

#[async_trait::async_trait]
pub(crate) trait Feed: Send + Sync {
    /// The servers or mirrors, and how each has fared.
    fn pool(&self) -> &Pool;

    /// The first usable response, or the failure of each in the pool. A key in the request is as
    /// the caller gave it.
    async fn sync(&self, request: &SyncRequest, view: &View) -> Result<News, Failure>;

    /// Listens to the one at this place in the pool, until the connection is lost.
    async fn watch(&self, place: usize, notifier: &Notifier) -> Failure;

    /// Why the one at this place gives no entry for a key, if it has one that it passes over.
    async fn why_absent(
        &self,
        _place: usize,
        _key: &AccountKey,
    ) -> Result<Option<String>, Failure> {
        Ok(None)
    }
}

/// The configured feed. This reads its secrets and keys, and contacts nobody.
pub(crate) fn open(config: &Arc<Config>) -> anyhow::Result<Arc<dyn Feed>> {
    Ok(match &config.source {
        Source::Bundle(settings) => Arc::new(mirrors::Mirrors::open(settings, config)?),
        _ => Arc::new(servers::Servers::open(config)?),
    })
}
