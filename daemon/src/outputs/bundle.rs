//! The output of a head: the signed bundle in its folder.

use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwapOption;
use tokio::sync::watch;

use crate::bundle::{Bundle, Head, Signed};
use crate::node::Publication;

pub(crate) const CURE: &str = "nodes keep their old data meanwhile";

/// Publishes through the head that the configuration has at the time, if it has one.
#[derive(Clone, Default)]
pub(crate) struct BundleOutput {
    head: Arc<ArcSwapOption<Head>>,
    latest: watch::Sender<Option<Signed>>,
}

impl BundleOutput {
    pub(crate) fn set(&self, head: Option<Head>) {
        self.head.store(head.map(Arc::new));
    }

    /// Tells of each new manifest.
    pub(crate) fn manifests(&self) -> watch::Receiver<Option<Signed>> {
        self.latest.subscribe()
    }

    pub(crate) fn write(&self, publication: &Publication) -> anyhow::Result<()> {
        let (Some(head), Some(settings)) = (self.head.load_full(), &publication.config.publish)
        else {
            return Ok(());
        };
        // After a reload, a publication of the old configuration must not reach a new folder.
        if let Some(bundle) = Bundle::of(publication)
            && head.directory() == settings.directory
        {
            head.publish(&bundle, SystemTime::now())?;
        }
        let signed = head.signed();
        if *self.latest.borrow() != signed {
            self.latest.send_replace(signed);
        }
        Ok(())
    }
}
