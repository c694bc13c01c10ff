//! A configuration whose secrets and keys have been read.

use std::path::Path;
use std::sync::Arc;

use nsswarm_core::config::Config;
use nsswarm_host::config_file;

use crate::bundle::Head;
use crate::feeds::{self, Feed};

pub(crate) struct Setup {
    pub config: Arc<Config>,
    pub feed: Arc<dyn Feed>,
    pub head: Option<Head>,
}

impl Setup {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let config = Arc::new(config_file::load(path)?);
        Ok(Self {
            head: config.publish.as_ref().map(Head::open).transpose()?,
            feed: feeds::open(&config)?,
            config,
        })
    }
}
