//! Listens to the server or mirror in use for change notifications.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::text::printable;
use nsswarm_core::{Detection, Job, Role};
use nsswarm_source::notifier::{Notices, Notifier};
use tokio::sync::watch::Receiver;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Engine;
use crate::feeds::Feed;

/// A watcher that has lost its connection waits for up to this long, and for twice as long after
/// each further failure.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A storm of edits is gathered into one sync in each such time. A head passes changes on, so it
/// is quicker.
const HEAD_SPACING: Duration = Duration::from_millis(100);
const NODE_SPACING: Duration = Duration::from_secs(1);
/// A new user comes as several edits in a row: the entry, and then each group. This short wait makes
/// one sync and one edition of them.
const GATHERING: Duration = Duration::from_millis(30);

pub(super) struct Watcher {
    /// The place in the feed that it listens to.
    place: usize,
    notices: Receiver<Notices>,
    /// What has been passed on so far.
    passed_on: Notices,
    /// Dropping this ends the watcher.
    _task: JoinSet<()>,
}

impl Watcher {
    /// Ends when the watcher, if there is one, has said something.
    pub(super) async fn notified(watcher: &mut Option<Self>) {
        if let Some(watcher) = watcher
            && watcher.notices.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

impl Engine {
    /// Moves the watcher to the server or mirror that answered last.
    pub(super) fn watch_server_in_use(&mut self) {
        if let Some(place) = self.feed.in_use()
            && self.config.watches(&self.config.sources[0])
            && self.view.source.can_update
            && self.watcher.as_ref().is_none_or(|it| it.place != place)
        {
            let notifier = Notifier::default();
            let notices = notifier.subscribe();
            let mut task = JoinSet::new();
            task.spawn(keep_listening(Arc::clone(&self.feed), place, notifier));
            self.watcher = Some(Watcher {
                place,
                notices,
                passed_on: Notices::default(),
                _task: task,
            });
        }
    }

    /// Passes new notifications on to the schedule, and reports a new way of listening.
    pub(super) fn take_notices(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        let notices = watcher.notices.borrow_and_update().clone();
        let earlier = std::mem::replace(&mut watcher.passed_on, notices.clone());
        let spacing = match self.config.publish {
            Some(_) => HEAD_SPACING,
            None => NODE_SPACING,
        };
        if notices.changes != earlier.changes {
            let wait = match self.config.role() {
                Role::Node => Duration::ZERO,
                Role::Head | Role::Direct => GATHERING,
            };
            self.schedule.notify_by(Instant::now() + wait, spacing);
        }
        if notices.full_syncs != earlier.full_syncs {
            self.schedule.notify(Job::Full, spacing);
        }
        if notices.detection != earlier.detection {
            self.report();
        }
    }

    /// How changes and deletions are being found.
    pub(super) fn detection(&self) -> Detection {
        let watcher = self.watcher.as_ref();
        let watched = watcher.and_then(|watcher| watcher.passed_on.detection.clone());
        if let Some(detection) = watched.or_else(|| self.feed.detection()) {
            return detection;
        }
        let interval = humantime::format_duration(self.config.refresh.interval);
        let means = format!("a check every {interval}");
        Detection {
            changes: means.clone(),
            deletions: means,
            advice: None,
        }
    }
}

/// The pauses are jittered, so that the restart of a server brings no herd.
async fn keep_listening(feed: Arc<Feed>, place: usize, notifier: Notifier) {
    let mut pause = FIRST_PAUSE;
    loop {
        let began = Instant::now();
        let failure = feed.watch(place, &notifier).await;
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
