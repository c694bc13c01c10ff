//! How a watcher tells the engine that its peer has news. The news itself then comes by the usual path.

use nsswarm_core::hearing::Hearing;
use tokio::sync::watch;

/// What a watcher has said so far. Rings are only counted, so a storm of them takes no memory.
#[derive(Clone, Default)]
pub struct Heard {
    pub rings: u64,
    pub rings_for_fetch: u64,
    pub hearing: Option<Hearing>,
}

#[derive(Clone, Default)]
pub struct Bell(watch::Sender<Heard>);

impl Bell {
    pub fn listen(&self) -> watch::Receiver<Heard> {
        self.0.subscribe()
    }

    /// Asks for a check soon. A watcher also rings once it listens, to catch up on what it missed before.
    pub fn ring(&self) {
        self.0.send_modify(|heard| heard.rings += 1);
    }

    /// Asks for a full fetch soon.
    pub fn ring_for_fetch(&self) {
        self.0.send_modify(|heard| heard.rings_for_fetch += 1);
    }

    /// Says how the watcher listens, once it does.
    pub fn describe(&self, hearing: Hearing) {
        self.0.send_modify(|heard| heard.hearing = Some(hearing));
    }
}
