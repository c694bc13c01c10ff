//! How a watcher tells the engine that its peer has news. The news itself then comes by the usual path.

use nsswarm_core::detection::Detection;
use tokio::sync::watch;

/// What a watcher has said so far. Rings are only counted, so a storm of them takes no memory.
#[derive(Clone, Default)]
pub struct Notices {
    pub changes: u64,
    pub full_syncs: u64,
    pub detection: Option<Detection>,
}

#[derive(Clone, Default)]
pub struct Notifier(watch::Sender<Notices>);

impl Notifier {
    pub fn subscribe(&self) -> watch::Receiver<Notices> {
        self.0.subscribe()
    }

    /// Asks for a check soon. A watcher also rings once it listens, to catch up on what it missed before.
    pub fn notify(&self) {
        self.0.send_modify(|notices| notices.changes += 1);
    }

    /// Asks for a full fetch soon.
    pub fn request_full_sync(&self) {
        self.0.send_modify(|notices| notices.full_syncs += 1);
    }

    /// Says how the watcher listens, once it does.
    pub fn describe(&self, detection: Detection) {
        self.0
            .send_modify(|notices| notices.detection = Some(detection));
    }
}
