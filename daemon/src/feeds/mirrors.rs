//! The feed of a bundle node.

use std::sync::Arc;

use nsswarm_core::config::{self, Config};
use nsswarm_core::failure::Failure;
use nsswarm_core::sync::SyncRequest;
use nsswarm_source::notifier::Notifier;

use super::{Feed, Pool};
use crate::bundle::{self, Held, Mirror, Offer};
use crate::node::{News, View};

pub(super) struct Mirrors {
    /// In the order of their URLs, which is a preference: the near cache first, say.
    mirrors: Vec<Arc<Mirror>>,
    pool: Pool,
}

impl Mirrors {
    pub fn open(settings: &config::Bundle, config: &Config) -> anyhow::Result<Self> {
        let mirrors = bundle::mirrors(settings, config)?;
        let labels = mirrors.iter().map(|mirror| mirror.label().into());
        Ok(Self {
            pool: Pool::new(labels.collect(), config),
            mirrors: mirrors.into_iter().map(Arc::new).collect(),
        })
    }
}

#[async_trait::async_trait]
impl Feed for Mirrors {
    fn pool(&self) -> &Pool {
        &self.pool
    }

    async fn sync(&self, request: &SyncRequest, view: &View) -> Result<News, Failure> {
        let send = |place: usize| {
            let mirror = Arc::clone(&self.mirrors[place]);
            let held = Held::for_request(request, view);
            let kind = request.kind.clone();
            async move { mirror.sync(&kind, &held).await }
        };
        let signed = |offer: &Offer| Some(offer.info.revision.checked.wall);
        let offer = self.pool.ask(request, send, signed).await?;
        Ok(News::Bundle(Box::new(offer)))
    }

    async fn watch(&self, place: usize, notifier: &Notifier) -> Failure {
        self.mirrors[place].watch(notifier).await
    }
}
