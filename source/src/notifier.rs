//! How a watcher tells the engine that its server has changed. The change itself comes by a sync.

use nsswarm_core::Detection;
use tokio::sync::watch;

/// What a watcher has said so far. Notifications are only counted, so a storm of them takes no
/// memory.
#[derive(Clone, Default)]
pub struct Notices {
    /// How often it has asked for an incremental sync, and how often for a full one.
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

    /// Asks for an incremental sync soon. A watcher also notifies once it listens, to catch up on
    /// what it missed before.
    pub fn notify(&self) {
        self.0.send_modify(|notices| notices.changes += 1);
    }

    /// Asks for a full sync soon.
    pub fn request_full_sync(&self) {
        self.0.send_modify(|notices| notices.full_syncs += 1);
    }

    /// Says that the watcher finds edits and deletions alike by this means.
    pub(crate) fn describe_means(&self, means: &str) {
        self.describe(Detection {
            changes: means.into(),
            deletions: means.into(),
            advice: None,
        });
    }

    /// Says how the watcher finds changes.
    pub fn describe(&self, detection: Detection) {
        self.0
            .send_modify(|notices| notices.detection = Some(detection));
    }
}
