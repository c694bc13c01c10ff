//! Puts an edition where it is read from. The live files and the cache come first, and every other output subscribes.

pub mod access;
pub mod automount;
pub mod durable;
pub mod live;
pub mod output;
mod retired;
pub mod worker;

use std::sync::Arc;

use nsswarm_core::cache::Cache;
use nsswarm_core::edition::Edition;
use nsswarm_core::paths;
use nsswarm_core::skipped::Skipped;

use self::output::{Publication, Subscriber};

const MOST_SKIPPED_LOGGED: usize = 50;

pub struct Publisher {
    cache: Arc<Cache>,
    subscribers: Vec<Arc<dyn Subscriber>>,
    /// What lookups see. It lags behind the edition that was made last while there is no room for that.
    current: Publication,
    live_problem: Option<String>,
}

impl Publisher {
    /// Serves what a start found on the disk.
    pub fn new(
        cache: Arc<Cache>,
        subscribers: Vec<Arc<dyn Subscriber>>,
        restored: Publication,
    ) -> Self {
        let mut publisher = Self {
            cache,
            subscribers,
            current: restored,
            live_problem: None,
        };
        publisher.live_problem = write_live(&publisher.current).err();
        publisher.announce();
        publisher
    }

    /// True if lookups now see other data. After an error they all still see the old.
    ///
    /// Call it after every check, changed or not: it puts back what was removed, and reclaims retired files.
    pub fn publish(&mut self, next: Publication) -> Result<bool, String> {
        let is_changed = match (self.current.edition(), next.edition()) {
            (Some(old), Some(new)) => !old.serves_the_same(new),
            (None, new) => new.is_some(),
            (Some(_), None) => false,
        };
        self.live_problem = write_live(&next).err();
        // The routes would differ. With no live file at all, the socket serves alone.
        if let Some(cause) = &self.live_problem
            && is_changed
            && paths::live_snapshot().is_file()
        {
            let cause = cause.clone();
            self.live_problem = None;
            return Err(cause);
        }
        if let Some(edition) = next.edition() {
            log_skipped(self.current.edition(), edition);
            if is_changed {
                tracing::debug!(
                    "serving {} users and {} groups",
                    edition.counts.users(),
                    edition.counts.groups()
                );
            }
        }
        self.current = next;
        self.announce();
        Ok(is_changed)
    }

    fn announce(&self) {
        if let Some(edition) = self.current.edition() {
            self.cache.replace(Arc::clone(&edition.snapshot));
        }
        for subscriber in &self.subscribers {
            subscriber.offer(&self.current);
        }
    }

    pub fn current(&self) -> &Publication {
        &self.current
    }

    /// Why the live files could not be written, though lookups are answered.
    pub fn live_problem(&self) -> Option<String> {
        self.live_problem.clone()
    }
}

fn write_live(publication: &Publication) -> Result<(), String> {
    let Some(edition) = publication.edition() else {
        return Ok(());
    };
    if let Err(error) = live::note_signed(publication.saved.state.signed) {
        tracing::debug!("cannot write {}: {error}", paths::live_signed().display());
    }
    live::publish(edition, live::settings(&publication.config))
}

fn log_skipped(old: Option<&Edition>, new: &Edition) {
    if old.is_some_and(|old| Arc::ptr_eq(&old.skipped, &new.skipped)) {
        return;
    }
    let known = old.map_or(&[][..], |old| &old.skipped);
    let mut news = new
        .skipped
        .iter()
        .filter(|skipped| known.binary_search(skipped).is_err());
    for Skipped { entry, reason } in news.by_ref().take(MOST_SKIPPED_LOGGED) {
        tracing::warn!("skipped {entry}: {reason}");
    }
    if let more @ 1.. = news.count() {
        tracing::warn!("skipped {more} more; `nsswarm status` lists them");
    }
}
