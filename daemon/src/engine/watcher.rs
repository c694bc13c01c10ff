//! Keeps one watcher listening to the peer in use, and passes its rings on to the schedule.

use std::time::{Duration, Instant};

use nsswarm_core::config::Source;
use nsswarm_core::detection::Detection;
use nsswarm_core::replica::schedule::Job;
use nsswarm_core::text::printable;
use nsswarm_source::notifier::{Notices, Notifier};
use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Engine;
use super::peer::Peer;

/// A watcher that has lost its peer waits for up to this long, and for twice as long after each further failure.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A storm of edits is gathered into one check in each such time. A head passes changes on, so it is quicker.
const HEAD_SPACING: Duration = Duration::from_millis(100);
const NODE_SPACING: Duration = Duration::from_secs(1);

pub struct Watcher {
    peer: String,
    heard: Receiver<Notices>,
    /// What has been passed on so far.
    known: Notices,
    /// Dropping this ends the watcher.
    _task: JoinSet<()>,
}

impl Watcher {
    fn start(peer: Peer) -> Self {
        let notifier = Notifier::default();
        let heard = notifier.subscribe();
        let label = peer.label().to_owned();
        let mut task = JoinSet::new();
        task.spawn(keep_listening(peer, notifier));
        Self {
            peer: label,
            heard,
            known: Notices::default(),
            _task: task,
        }
    }

    /// Ends when the watcher, if there is one, has said something.
    pub async fn news(watcher: &mut Option<Self>) {
        if let Some(watcher) = watcher
            && watcher.heard.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

/// The pauses are jittered, so that the restart of a server brings no herd.
async fn keep_listening(peer: Peer, notifier: Notifier) {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let failure = peer.watch(&notifier).await;
        notifier.describe(Detection {
            changes: printable(format!("checks, until the watch is back: {failure}")),
            deletions: "checks, until the watch is back".into(),
            advice: None,
        });
        if began.elapsed() > pause {
            pause = FIRST_PAUSE;
        }
        sleep(pause.mul_f64(0.1 + 0.9 * fastrand::f64())).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

impl Engine {
    /// Moves the watcher to the peer that answered last.
    pub(super) fn watch_peer_in_use(&mut self) {
        if let Some(peer) = self.pool.in_use()
            && self.config.watches()
            && self.standing.can_update
            && self
                .watcher
                .as_ref()
                .is_none_or(|watcher| watcher.peer != peer.label())
        {
            self.watcher = Some(Watcher::start(peer.clone()));
        }
    }

    pub(super) fn take_news(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        let heard = watcher.heard.borrow_and_update().clone();
        let known = std::mem::replace(&mut watcher.known, heard.clone());
        let spacing = if self.config.publish.is_some() {
            HEAD_SPACING
        } else {
            NODE_SPACING
        };
        if heard.changes != known.changes {
            self.schedule.ring(Job::Check, spacing);
        }
        if heard.full_syncs != known.full_syncs {
            self.schedule.ring(Job::Full, spacing);
        }
        if heard.detection != known.detection {
            self.report();
        }
    }

    /// How changes and deletions are being found.
    pub(super) fn detection(&self) -> Detection {
        if let Some(detection) = self
            .watcher
            .as_ref()
            .and_then(|watcher| watcher.known.detection.clone())
        {
            return detection;
        }
        let changes = format!(
            "a check every {}",
            humantime::format_duration(self.config.refresh.interval)
        );
        let deletions = match self.config.source {
            Source::Ldap(_) => format!(
                "a full fetch every {}",
                humantime::format_duration(self.config.refresh.full_interval)
            ),
            _ => changes.clone(),
        };
        Detection {
            changes,
            deletions,
            advice: None,
        }
    }
}
