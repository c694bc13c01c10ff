//! The snapshot being served on the sockets. A read takes no lock.

use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use nsswarm_core::{Payload, Trail};

#[derive(Default)]
pub(crate) struct Cache {
    snapshot: ArcSwapOption<Payload>,
    trail: ArcSwap<Trail>,
}

impl Cache {
    pub(crate) fn current(&self) -> Option<Arc<Payload>> {
        self.snapshot.load_full()
    }

    /// The deltas that led to the current snapshot.
    pub(crate) fn trail(&self) -> Arc<Trail> {
        self.trail.load_full()
    }

    pub(crate) fn replace(&self, snapshot: Arc<Payload>, trail: Trail) {
        self.trail.store(Arc::new(trail));
        self.snapshot.store(Some(snapshot));
    }
}
