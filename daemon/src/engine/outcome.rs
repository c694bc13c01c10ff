//! What the outcome of a question means for the schedule, the misses, the metrics and the commands that wait.

use std::time::Instant;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Source;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::question::{Question, Serial, Verdict};
use nsswarm_core::replica::schedule::Job;
use nsswarm_core::tables::{self, Rules};

use super::{Engine, Waiter};
use crate::metrics;
use crate::miss::LookupResult;

impl Engine {
    /// `is_changed` says whether lookups now see other data.
    pub(super) fn conclude(
        &mut self,
        serial: Serial,
        verdict: Result<Verdict, Failure>,
        is_changed: bool,
    ) {
        let Some(pending) = self.pending.remove(&serial) else {
            return;
        };
        match &pending.asking.question {
            Question::Find(key) => self.after_find(key, &verdict),
            Question::Check => self.after_job(Job::Check, &verdict, is_changed, pending.began),
            Question::Fetch => self.after_job(Job::Full, &verdict, is_changed, pending.began),
        }
        for waiter in pending.waiting {
            let result = self.result_for_command(&waiter, verdict.clone());
            self.tell_once_flushed(vec![waiter.done], result);
        }
    }

    /// What `nsswarm refresh` says.
    fn result_for_command(
        &self,
        waiter: &Waiter,
        verdict: Result<Verdict, Failure>,
    ) -> Result<(), String> {
        let verdict = verdict.map_err(|failure| failure.message)?;
        if let Some(name) = &waiter.user
            && !self.serves(&AccountKey::User(name.clone()))
        {
            return Err(self.why_absent(name, waiter.was_served));
        }
        match (verdict, &self.standing.refusal) {
            (Verdict::Refused, Some(cause)) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    fn why_absent(&self, name: &[u8], was_served: bool) -> String {
        if self.served.steering.pin.is_some() || self.standing.saved.state.pinned_by_head.is_some()
        {
            return "the pinned edition has no such user; changes wait for `nsswarm unpin`".into();
        }
        let saved = &self.standing.saved;
        let mut by_rule = None;
        if let (Some(basis), Some(edition)) = (&saved.basis, &saved.edition) {
            by_rule = tables::why_not_served(
                name,
                &basis.entries,
                &edition.skipped,
                &Rules::of(&self.config),
            );
        }
        match (by_rule, was_served) {
            (Some(cause), true) => format!("the user is removed: {cause}"),
            (Some(cause), false) => cause,
            (None, true) => {
                "the user is removed, since the source has no such user any more".into()
            }
            (None, false) => {
                "the source has no such user; check the name, and the filters if there are any"
                    .into()
            }
        }
    }

    fn after_find(&mut self, key: &AccountKey, verdict: &Result<Verdict, Failure>) {
        let finding = match verdict {
            _ if self.serves(key) => LookupResult::Present,
            Ok(Verdict::Refused) | Err(_) => LookupResult::Failed,
            Ok(_) => LookupResult::Absent,
        };
        match verdict {
            Ok(Verdict::Refused) => self.fetch_again_soon(Job::Check),
            Err(failure) if failure.fault != Fault::Rejected => {
                self.shared.misses.set_source_down(true);
                self.schedule.nudge(Instant::now());
            }
            _ => {}
        }
        self.shared.misses.finish(key, finding);
    }

    fn after_job(
        &mut self,
        job: Job,
        verdict: &Result<Verdict, Failure>,
        is_changed: bool,
        began: Instant,
    ) {
        let result = match verdict {
            Err(failure) => {
                self.after_failure(job, failure);
                "failed"
            }
            Ok(verdict) => {
                self.after_answer(job, *verdict);
                match verdict {
                    Verdict::Refused => "refused",
                    _ if is_changed => "changed",
                    _ => "unchanged",
                }
            }
        };
        let kind = if job == Job::Full { "full" } else { "check" };
        metrics::refresh(kind, result, began.elapsed());
    }

    fn after_failure(&mut self, job: Job, failure: &Failure) {
        self.schedule.failed(
            job,
            failure.fault,
            self.served.edition.is_some(),
            Instant::now(),
        );
        match job {
            Job::Full => self.trouble.full = Some(failure.message.clone()),
            Job::Check => self.trouble.check = Some(failure.message.clone()),
        }
        // A server that refuses only the whole directory can still be asked for one account.
        self.shared
            .misses
            .set_source_down(job == Job::Check || failure.fault != Fault::Rejected);
        self.seed();
    }

    fn after_answer(&mut self, job: Job, verdict: Verdict) {
        let now = Instant::now();
        self.schedule.answered(now);
        if matches!(self.config.source, Source::Bundle(_)) {
            self.schedule.expect_ring();
        }
        self.shared.misses.set_source_down(false);
        self.trouble.check = None;
        self.watch_peer_in_use();
        let was_whole = job == Job::Full || verdict == Verdict::Whole;
        if was_whole {
            self.trouble.full = None;
            metrics::referrals(self.standing.saved.state.referrals);
        }
        if verdict == Verdict::Refused {
            self.fetch_again_soon(job);
        } else if was_whole {
            self.schedule.fetched(now);
        }
    }

    /// Only a full fetch can end a refusal. `job` is the one that was refused.
    pub(super) fn fetch_again_soon(&mut self, job: Job) {
        self.schedule.refused(
            job,
            self.standing.hold_ends_in,
            self.served.edition.is_some(),
            Instant::now(),
        );
    }
}
