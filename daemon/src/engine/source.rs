//! What the engine keeps for each source. A directory waits only for the site's files to be read.

use std::sync::Arc;
use std::time::Instant;

use nsswarm_core::config::{Source, SourceConfig};
use nsswarm_core::{Job, Schedule, SourceId};

use super::watcher::Watcher;
use super::{Engine, Requests};
use crate::feeds::Feed;

pub(super) struct SourceSync {
    pub feed: Arc<Feed>,
    pub watcher: Option<Watcher>,
    pub schedule: Schedule,
    pub requests: Requests,
    /// Why each kind of sync last failed, if it has not succeeded since.
    pub incremental_failure: Option<String>,
    pub full_failure: Option<String>,
    /// Whether a miss need not try it.
    pub is_down: bool,
    /// Whether a sync has ended since the configuration was read, however it went.
    pub was_tried: bool,
}

impl SourceSync {
    pub(super) fn new(feed: Arc<Feed>, source: &SourceConfig) -> Self {
        Self {
            feed,
            watcher: None,
            schedule: Schedule::new(&source.refresh, None, Instant::now(), fastrand::Rng::new()),
            requests: Requests::default(),
            incremental_failure: None,
            full_failure: None,
            is_down: false,
            was_tried: false,
        }
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.incremental_failure
            .as_ref()
            .or(self.full_failure.as_ref())
    }
}

impl Engine {
    pub(super) fn source_ids(&self) -> impl Iterator<Item = SourceId> + use<> {
        SourceId::all().take(self.sources.len())
    }

    /// The sources that a miss may ask: the directories, or a bundle node's mirrors.
    pub(super) fn directory_ids(&self) -> impl Iterator<Item = SourceId> + use<> {
        SourceId::all().take(self.config.directories().count())
    }

    pub(super) fn is_site(&self, id: SourceId) -> bool {
        self.config.sources[id.0].kind == Source::Site
    }

    /// Whether `status` and the metrics tell of the source. Most sites have no accounts of their
    /// own.
    pub(super) fn is_shown(&self, id: SourceId) -> bool {
        let replica = self.view.source(id).stored.replica.as_ref();
        !self.is_site(id)
            || id == SourceId::FIRST
            || replica.is_some_and(|replica| !replica.entries.is_empty())
            || self.sources[id.0].failure().is_some()
    }

    /// Whether the source must begin no sync now.
    pub(super) fn is_busy(&self, id: SourceId) -> bool {
        self.recovery.deferred.is_some()
            || self.sources[id.0].requests.is_syncing()
            || (!self.is_site(id) && self.awaits_site())
    }

    /// The cluster's own files are read before any directory is asked, so that no user is served
    /// without their override. While they are broken, only a node that has built its edition goes
    /// on.
    pub(super) fn awaits_site(&self) -> bool {
        let Some(site) = self.source_ids().find(|&id| self.is_site(id)) else {
            return false;
        };
        let can_go_on = self.view.source(site).can_update || self.view.merge.is_some();
        !(self.sources[site.0].was_tried && can_go_on)
    }

    /// The sync that is due first.
    pub(super) fn next_job(&self) -> Option<(SourceId, Job, Instant)> {
        let ready = self.source_ids().filter(|&id| !self.is_busy(id));
        let jobs = ready.map(|id| {
            // Any sync of the cluster's own files reads them all.
            let (job, due) = self.sources[id.0]
                .schedule
                .next(self.view.source(id).can_update || self.is_site(id));
            (id, job, due)
        });
        jobs.min_by_key(|&(.., due)| due)
    }
}
