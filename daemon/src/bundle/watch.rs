//! A node's side of the long poll: it keeps one request waiting, which the head answers when it has
//! a newer manifest.

use std::time::{Duration, Instant};

use nsswarm_core::{Detection, Failure, Fault};
use nsswarm_source::notifier::Notifier;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::cipher::Cipher;
use super::http::Site;
use super::keys::TrustedKeys;
use super::long_poll::FIRST_CURSOR;
use super::manifest::Manifest;

/// How long the long poll may lag behind a poll before its connection counts as dead.
const LONGEST_LAG: Duration = Duration::from_secs(5);
/// The wait after a change, or after an answer that came at once. It leaves the connection free for
/// the patch, and keeps a server that never holds a request from making the node spin.
const PAUSE: Duration = Duration::from_millis(200);
/// A server that does not know the path, such as an object store, is asked again after one to two
/// times this.
const REST: Duration = Duration::from_hours(1);

/// What a mirror's syncs and its watcher tell each other.
pub(super) struct Watch {
    /// The node's time between polls.
    interval: Duration,
    /// The manifest that a sync used last.
    checked: watch::Sender<Option<Manifest>>,
    /// The manifest that the long poll brought last.
    announced: Mutex<Option<Manifest>>,
    /// The same, if the engine was notified of it and no sync has come since.
    news: Mutex<Option<Manifest>>,
}

impl Watch {
    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            checked: watch::Sender::default(),
            announced: Mutex::default(),
            news: Mutex::default(),
        }
    }

    /// The manifest of which the engine was notified, once.
    pub(super) fn take_news(&self) -> Option<Manifest> {
        self.news.lock().take()
    }

    /// The later of `polled` and the announced manifest. A cache may answer polls with an older one
    /// for a moment.
    pub(super) fn later_of(&self, polled: Manifest) -> Manifest {
        match &*self.announced.lock() {
            Some(heard) if heard.revision.order(&polled.revision).is_gt() => heard.clone(),
            _ => polled,
        }
    }

    /// Whether the manifest that a sync used last was readable.
    pub(super) fn was_readable(&self) -> bool {
        let checked = self.checked.borrow();
        checked.as_ref().map(|it| it.cipher) == Some(Cipher::Readable)
    }

    pub(super) fn note_poll(&self, manifest: &Manifest) {
        self.checked.send_replace(Some(manifest.clone()));
    }

    /// Notifies of each new manifest, until the connection is lost. It asks nothing of a head that
    /// does not listen.
    pub(super) async fn run(
        &self,
        site: &Site,
        keys: &TrustedKeys,
        notifier: &Notifier,
    ) -> Failure {
        let has_long_poll =
            |checked: &Option<Manifest>| checked.as_ref().is_some_and(|it| it.has_long_poll);
        let interval = humantime::format_duration(self.interval);
        let polls = format!("a check every {interval}");
        loop {
            if !has_long_poll(&self.checked.borrow()) {
                let advice = "set `listen` under [publish] on the head";
                describe(notifier, &polls, Some(advice));
                let _ = self.checked.subscribe().wait_for(has_long_poll).await;
            }
            let ending = self.listen(site, keys, notifier).await;
            *self.announced.lock() = None;
            *self.news.lock() = None;
            if let Err(failure) = ending {
                return failure;
            }
            let advice = "have the web server pass next/ on to the head's `listen` address, as \
                          docs/fleet.md shows";
            describe(notifier, &polls, Some(advice));
            sleep(REST.mul_f64(1.0 + fastrand::f64())).await;
        }
    }

    /// Ends with `Ok` if the server does not pass the request on to the head.
    async fn listen(
        &self,
        site: &Site,
        keys: &TrustedKeys,
        notifier: &Notifier,
    ) -> Result<(), Failure> {
        let mut cursor = FIRST_CURSOR;
        loop {
            let asked = Instant::now();
            let answer = tokio::select! {
                answer = site.next(cursor) => answer,
                () = self.until_left_behind() => Err(Failure::busy(
                    "a poll found a change that the waiting request did not bring; see the web server's log",
                )),
            };
            if cursor == FIRST_CURSOR && matches!(&answer, Err(it) if it.fault == Fault::Rejected) {
                return Ok(());
            }
            let (text, next_cursor) = answer?;
            let manifest = Manifest::verify_on_node(&text, keys).await?;
            if cursor == FIRST_CURSOR {
                let means = "a long poll, a request that waits for the head's next manifest";
                describe(notifier, means, None);
            }
            cursor = next_cursor;
            let is_change = self.announce(manifest, notifier);
            if is_change || asked.elapsed() < PAUSE {
                sleep(PAUSE).await;
            }
        }
    }

    /// Keeps the manifest for the next sync, and notifies unless a sync has had it. True if it has
    /// other content.
    fn announce(&self, manifest: Manifest, notifier: &Notifier) -> bool {
        let checked = self.checked.borrow().clone();
        let is_news = checked.as_ref() != Some(&manifest);
        let is_change = checked.is_none_or(|checked| manifest.has_changed_from(&checked));
        *self.news.lock() = is_news.then(|| manifest.clone());
        *self.announced.lock() = Some(manifest);
        if is_news {
            notifier.notify();
        }
        is_change
    }

    /// Ends when a poll has found a change, and the long poll has had time to bring it. That shows
    /// a connection which died in silence.
    async fn until_left_behind(&self) {
        let announced = self.announced.lock().clone();
        let known = announced.or_else(|| self.checked.borrow().clone());
        let is_ahead = |checked: &Option<Manifest>| match (checked, &known) {
            (Some(checked), Some(known)) => {
                checked.revision.order(&known.revision).is_gt() && checked.has_changed_from(known)
            }
            _ => false,
        };
        let _ = self.checked.subscribe().wait_for(is_ahead).await;
        sleep(LONGEST_LAG).await;
    }
}

/// Says by what means changes are found. A bundle brings deletions as it brings edits.
fn describe(notifier: &Notifier, means: &str, advice: Option<&str>) {
    notifier.describe(Detection {
        changes: means.into(),
        deletions: means.into(),
        advice: advice.map(Into::into),
    });
}
