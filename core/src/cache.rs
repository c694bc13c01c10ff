//! The snapshot being served. A read takes no lock.

use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::payload::Payload;

#[derive(Default)]
pub struct Cache(ArcSwapOption<Payload>);

impl Cache {
    pub fn current(&self) -> Option<Arc<Payload>> {
        self.0.load_full()
    }

    pub fn replace(&self, payload: Arc<Payload>) {
        self.0.store(Some(payload));
    }
}
