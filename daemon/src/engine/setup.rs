//! A configuration whose secrets and keys have been read.

use std::path::Path;
use std::sync::Arc;

use nsswarm_core::config::{Config, Source};
use nsswarm_core::failure::Failure;
use nsswarm_host::config_file;
use nsswarm_source as source;

use super::peer::Peer;
use crate::bundle::{self, Head, Offer};

pub struct Setup {
    pub config: Arc<Config>,
    /// In this node's order of preference.
    pub(super) peers: Vec<Peer>,
    pub head: Option<Head>,
}

impl Setup {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let config = config_file::load(path)?;
        let head = config.publish.as_ref().map(Head::new).transpose()?;
        let mut peers: Vec<Peer> = Vec::new();
        if let Source::Bundle(settings) = &config.source {
            // A bundle's URLs are a preference: the near cache first, say, then the head.
            peers.extend(
                bundle::mirrors(settings, &config)?
                    .into_iter()
                    .map(Arc::new)
                    .map(Peer::Mirror),
            );
        } else {
            // Nodes spread over a source's servers.
            peers.extend(source::open(&config)?.into_iter().map(Peer::Server));
            fastrand::shuffle(&mut peers);
        }
        Ok(Self {
            config: Arc::new(config),
            peers,
            head,
        })
    }
}

/// What a node with an empty disk starts from: on a head its own last bundle, else the configured seed.
pub(super) async fn read_seed(config: &Config) -> Result<Option<Offer>, Failure> {
    let own = bundle::last_bundle(config).await;
    match (own, &config.seed) {
        (Ok(None) | Err(_), Some(seed)) => bundle::seed(seed, config).await.map(Some),
        (own, _) => own,
    }
}
