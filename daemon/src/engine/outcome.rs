//! What a round of the build thread means for the schedule, the misses, the metrics and the
//! commands that wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::{Failure, Fault, Job, Moment, RequestId, Role, SourceId, SyncKind, SyncOutcome};
use nsswarm_host::memory;

use super::build_thread::{Round, Work};
use super::{Engine, Event};
use crate::command::Done;
use crate::metrics;
use crate::node::View;
use crate::outputs::Reach;

type Outcome = Result<SyncOutcome, Failure>;

impl Engine {
    pub(super) fn take_round(&mut self, (view, work): Round) {
        let earlier = std::mem::replace(&mut self.view, Arc::new(view));
        count_events(&earlier, &self.view);
        for id in self.source_ids() {
            if earlier.source(id).can_update && !self.view.source(id).can_update {
                self.sources[id.0]
                    .schedule
                    .notify(Job::Full, Duration::ZERO);
            }
        }
        match work {
            Work::Configured | Work::Other => {}
            Work::Synced(source, outcomes) => {
                let is_changed = match (&earlier.served.edition, &self.view.served.edition) {
                    (Some(old), Some(new)) => !old.serves_the_same(new),
                    (old, new) => old.is_some() != new.is_some(),
                };
                for (id, outcome) in outcomes {
                    self.conclude(source, id, outcome, is_changed);
                }
            }
            Work::Obeyed(done, result, reach) => self.tell(Some(done), result, reach),
        }
        self.report();
        // An output may yet fail, which the report must show.
        self.tell(None, Ok(()), Reach::All);
        drop(earlier);
        memory::give_back();
    }

    /// Tells a command its result, once the outputs that it must reach have acknowledged.
    pub(super) fn tell(&mut self, done: Option<Done>, result: Result<(), String>, reach: Reach) {
        let acknowledged = self.outputs.acknowledged(reach);
        self.events.spawn(async move {
            let acknowledgement = acknowledged.await;
            Event::Acknowledged(done, result.and(acknowledgement))
        });
    }

    /// `is_changed` says whether lookups now see other data.
    pub(super) fn conclude(
        &mut self,
        id: SourceId,
        request: RequestId,
        outcome: Outcome,
        is_changed: bool,
    ) {
        let Some(pending) = self.sources[id.0].requests.close(request) else {
            return;
        };
        let sent = pending.request.sent;
        match &pending.request.kind {
            SyncKind::Lookup(key) => self.after_lookup(id, request, key, &outcome),
            SyncKind::Incremental => {
                self.after_job(id, Job::Incremental, sent, &outcome, is_changed)
            }
            SyncKind::Full => self.after_job(id, Job::Full, sent, &outcome, is_changed),
        }
        for waiter in pending.waiters {
            let _ = waiter.outcome.send(outcome.clone());
        }
    }

    fn after_job(
        &mut self,
        id: SourceId,
        job: Job,
        sent: Moment,
        outcome: &Outcome,
        is_changed: bool,
    ) {
        self.sources[id.0].was_tried = true;
        match outcome {
            Ok(outcome) => self.after_response(id, job, *outcome),
            Err(failure) => self.after_failure(id, job, failure),
        }
        self.recover();
        let kind = match job {
            Job::Full => "full",
            Job::Incremental => "check",
        };
        let result = match outcome {
            Err(_) => "failed",
            Ok(SyncOutcome::Refused) => "refused",
            Ok(_) if is_changed => "changed",
            Ok(_) => "unchanged",
        };
        if self.is_shown(id) {
            metrics::refresh(
                &self.config.sources[id.0].name,
                kind,
                result,
                self.clock.now().since(sent),
            );
        }
    }

    fn after_failure(&mut self, id: SourceId, job: Job, failure: &Failure) {
        let has_data = self.has_data_of(id);
        // Whoever has broken a file is about to mend it.
        let is_site = self.is_site(id);
        let source = &mut self.sources[id.0];
        match is_site {
            true => source.schedule.failed_until_notified(job, Instant::now()),
            false => source
                .schedule
                .failed(job, failure.fault, has_data, Instant::now()),
        }
        match job {
            Job::Full => source.full_failure = Some(failure.message.clone()),
            Job::Incremental => source.incremental_failure = Some(failure.message.clone()),
        }
        // A server that refuses only the whole directory can still be asked for one account.
        self.set_down(
            id,
            job == Job::Incremental || failure.fault != Fault::Rejected,
        );
        if is_site {
            self.watch_server_in_use(id);
        }
    }

    fn after_response(&mut self, id: SourceId, job: Job, outcome: SyncOutcome) {
        let now = Instant::now();
        self.set_down(id, false);
        self.watch_server_in_use(id);
        let (source, status) = (&mut self.sources[id.0], self.view.source(id));
        source.schedule.answered(now);
        if self.config.role() == Role::Node {
            source.schedule.expect_notification();
        }
        source.incremental_failure = None;
        let was_full = job == Job::Full || outcome == SyncOutcome::Replaced;
        if was_full {
            source.full_failure = None;
            metrics::referrals(status.stored.progress.referrals);
        }
        if status.needs_full_sync {
            source.schedule.notify(Job::Full, Duration::ZERO);
        }
        if outcome == SyncOutcome::Refused {
            self.sync_in_full_soon(id, job);
        } else if was_full {
            source.schedule.fetched(now);
        }
    }

    /// Only a full sync can end a refusal. `job` is the one that was refused.
    pub(super) fn sync_in_full_soon(&mut self, id: SourceId, job: Job) {
        match (self.is_site(id), self.has_data_of(id)) {
            (true, _) => self.sources[id.0]
                .schedule
                .failed_until_notified(job, Instant::now()),
            (false, has_data) => self.sources[id.0]
                .schedule
                .refused(job, has_data, Instant::now()),
        }
    }

    /// Whether the node serves anything of this source, be it from a seed.
    fn has_data_of(&self, id: SourceId) -> bool {
        self.view.served.edition.is_some()
            && (self.view.merge.is_none() || self.view.source(id).is_served)
    }
}

/// Tells the metrics of a hold that has begun, and of a bundle that has come.
fn count_events(earlier: &View, view: &View) {
    for source in SourceId::all().take(view.sources.len()) {
        if !earlier.holds(source) && view.holds(source) {
            metrics::guard_trip();
        }
    }
    let signed = |view: &View| Some(view.state.bundle.as_ref()?.info.revision.checked.wall);
    if let Some(time) = signed(view)
        && signed(earlier) != Some(time)
        && view.state.sources.is_empty()
    {
        metrics::bundle_lag(time.elapsed().unwrap_or_default());
    }
}
