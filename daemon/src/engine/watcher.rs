//! Listens to the server or mirror in use for change notifications.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::text::printable;
use nsswarm_core::{Detection, Job, Role, SourceId};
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
/// is quicker. So is any node with the cluster's own files.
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
    _tasks: JoinSet<()>,
}

impl Engine {
    /// Moves a source's watcher to the server or mirror that answered last. The cluster's own files
    /// are watched whatever became of their reading.
    pub(super) fn watch_server_in_use(&mut self, id: SourceId) {
        let source = &self.sources[id.0];
        let place = match self.is_site(id) {
            true => Some(0),
            false => source
                .feed
                .in_use()
                .filter(|_| self.view.source(id).can_update),
        };
        if let Some(place) = place
            && self.config.watches(&self.config.sources[id.0])
            && source.watcher.as_ref().is_none_or(|it| it.place != place)
        {
            let notifier = Notifier::default();
            let notices = notifier.subscribe();
            let (mut heard, engine) = (notifier.subscribe(), Arc::clone(&self.notices));
            let mut tasks = JoinSet::new();
            tasks.spawn(async move {
                while heard.changed().await.is_ok() {
                    engine.notify_one();
                }
            });
            tasks.spawn(keep_listening(Arc::clone(&source.feed), place, notifier));
            self.sources[id.0].watcher = Some(Watcher {
                place,
                notices,
                passed_on: Notices::default(),
                _tasks: tasks,
            });
        }
    }

    /// Passes new notifications on to the schedules, and reports a new way of listening.
    pub(super) fn take_notices(&mut self) {
        for id in self.source_ids() {
            let is_quick = self.config.publish.is_some() || self.is_site(id);
            let spacing = if is_quick { HEAD_SPACING } else { NODE_SPACING };
            let source = &mut self.sources[id.0];
            let Some(watcher) = &mut source.watcher else {
                continue;
            };
            let notices = watcher.notices.borrow().clone();
            let earlier = std::mem::replace(&mut watcher.passed_on, notices.clone());
            if notices.changes != earlier.changes {
                let wait = match self.config.role() {
                    Role::Node => Duration::ZERO,
                    Role::Head | Role::Direct => GATHERING,
                };
                source.schedule.notify_by(Instant::now() + wait, spacing);
            }
            if notices.full_syncs != earlier.full_syncs {
                source.schedule.notify(Job::Full, spacing);
            }
            if notices.detection != earlier.detection {
                self.report();
            }
        }
    }

    /// How a source's changes and deletions are being found.
    pub(super) fn detection(&self, id: SourceId) -> Detection {
        let source = &self.sources[id.0];
        let watched = source
            .watcher
            .as_ref()
            .and_then(|it| it.passed_on.detection.clone());
        if let Some(detection) = watched.or_else(|| source.feed.detection()) {
            return detection;
        }
        let interval = humantime::format_duration(self.config.sources[id.0].refresh.interval);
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
