//! What a round of the build thread means for the schedule, the misses, the metrics and the
//! commands that wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use nsswarm_core::{
    AccountKey, Failure, Fault, Job, Moment, RequestId, Role, SyncKind, SyncOutcome,
};
use nsswarm_host::memory;

use super::build_thread::{Round, Work};
use super::requests::Waiter;
use super::{Engine, Event, explain};
use crate::command::Done;
use crate::metrics;
use crate::miss::LookupResult;
use crate::node::View;
use crate::outputs::Reach;

type Outcome = Result<SyncOutcome, Failure>;

impl Engine {
    pub(super) fn take_round(&mut self, (view, work): Round) {
        let earlier = std::mem::replace(&mut self.view, Arc::new(view));
        count_events(&earlier, &self.view);
        if earlier.source.can_update && !self.view.source.can_update {
            self.schedule.notify(Job::Full, Duration::ZERO);
        }
        match work {
            Work::Configured | Work::Other => {}
            Work::Synced(outcomes) => {
                let is_changed = match (&earlier.served.edition, &self.view.served.edition) {
                    (Some(old), Some(new)) => !old.serves_the_same(new),
                    (old, new) => old.is_some() != new.is_some(),
                };
                for (id, outcome) in outcomes {
                    self.conclude(id, outcome, is_changed);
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
    fn tell(&mut self, done: Option<Done>, result: Result<(), String>, reach: Reach) {
        let acknowledged = self.outputs.acknowledged(reach);
        self.events.spawn(async move {
            let acknowledgement = acknowledged.await;
            Event::Acknowledged(done, result.and(acknowledgement))
        });
    }

    /// `is_changed` says whether lookups now see other data.
    pub(super) fn conclude(&mut self, id: RequestId, outcome: Outcome, is_changed: bool) {
        let Some(pending) = self.requests.close(id) else {
            return;
        };
        let sent = pending.request.sent;
        match &pending.request.kind {
            SyncKind::Lookup(key) => self.after_lookup(key, &outcome),
            SyncKind::Incremental => self.after_job(Job::Incremental, sent, &outcome, is_changed),
            SyncKind::Full => self.after_job(Job::Full, sent, &outcome, is_changed),
        }
        for waiter in pending.waiters {
            let result = self.result_of_refresh(&waiter, outcome.clone());
            self.tell(Some(waiter.done), result, Reach::All);
        }
    }

    fn result_of_refresh(&self, waiter: &Waiter, outcome: Outcome) -> Result<(), String> {
        let outcome = outcome.map_err(|failure| failure.message)?;
        let view = &self.view;
        let is_latest = |key| view.latest.as_ref().is_some_and(|it| it.snapshot.has(key));
        if let Some(name) = &waiter.user
            && let key = &AccountKey::User(name.clone())
            && !(self.serves(key) && is_latest(key))
        {
            let cause = explain::why_not_refreshed(name, waiter.was_served, view, &self.config);
            return Err(cause);
        }
        let cause = match (&view.source.refusal, &view.served.failure, &view.problem) {
            (Some(refusal), _, _) if outcome == SyncOutcome::Refused => refusal,
            (_, Some(failure), _) => failure,
            // On a head, a refresh is for the nodes' sake.
            (_, _, Some(withholding)) if self.config.role() == Role::Head => withholding,
            _ => return Ok(()),
        };
        Err(cause.clone())
    }

    fn after_lookup(&mut self, key: &AccountKey, outcome: &Outcome) {
        let result = match outcome {
            _ if self.serves(key) => LookupResult::Present,
            Ok(SyncOutcome::Refused) | Err(_) => LookupResult::Failed,
            Ok(_) => LookupResult::Absent,
        };
        match outcome {
            Ok(SyncOutcome::Refused) => self.sync_in_full_soon(Job::Incremental),
            Err(failure) if failure.fault != Fault::Rejected => {
                self.shared.misses.set_source_down(true);
                self.schedule.nudge(Instant::now());
            }
            _ => {}
        }
        self.shared.misses.finish(key, result);
    }

    fn after_job(&mut self, job: Job, sent: Moment, outcome: &Outcome, is_changed: bool) {
        match outcome {
            Ok(outcome) => self.after_response(job, *outcome),
            Err(failure) => self.after_failure(job, failure),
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
        metrics::refresh(kind, result, self.clock.now().since(sent));
    }

    fn after_failure(&mut self, job: Job, failure: &Failure) {
        let has_data = self.view.served.edition.is_some();
        self.schedule
            .failed(job, failure.fault, has_data, Instant::now());
        match job {
            Job::Full => self.reporter.full_sync = Some(failure.message.clone()),
            Job::Incremental => self.reporter.incremental_sync = Some(failure.message.clone()),
        }
        // A server that refuses only the whole directory can still be asked for one account.
        let is_down = job == Job::Incremental || failure.fault != Fault::Rejected;
        self.shared.misses.set_source_down(is_down);
    }

    fn after_response(&mut self, job: Job, outcome: SyncOutcome) {
        let now = Instant::now();
        self.schedule.answered(now);
        if self.config.role() == Role::Node {
            self.schedule.expect_notification();
        }
        self.shared.misses.set_source_down(false);
        self.reporter.incremental_sync = None;
        self.watch_server_in_use();
        let was_full = job == Job::Full || outcome == SyncOutcome::Replaced;
        if was_full {
            self.reporter.full_sync = None;
            metrics::referrals(self.view.source.stored.progress.referrals);
        }
        if outcome == SyncOutcome::Refused {
            self.sync_in_full_soon(job);
        } else if was_full {
            self.schedule.fetched(now);
        }
        if self.view.source.needs_full_sync {
            self.schedule.notify(Job::Full, Duration::ZERO);
        }
    }

    /// Only a full sync can end a refusal. `job` is the one that was refused.
    pub(super) fn sync_in_full_soon(&mut self, job: Job) {
        let has_data = self.view.served.edition.is_some();
        self.schedule.refused(job, has_data, Instant::now());
    }
}

/// Tells the metrics of a hold that has begun, and of a bundle that has come.
fn count_events(earlier: &View, view: &View) {
    if !earlier.is_holding() && view.is_holding() {
        metrics::guard_trip();
    }
    let signed = |view: &View| Some(view.state.bundle.as_ref()?.info.revision.checked.wall);
    if let Some(time) = signed(view)
        && signed(earlier) != Some(time)
        && view.state.sources.is_empty()
    {
        metrics::bundle_lag(time.elapsed().unwrap_or_default());
    }
}
