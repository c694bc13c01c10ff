//! A miss and `nsswarm refresh` ask several sources at once, and get one result.

use std::time::Instant;

use nsswarm_core::access::Facts;
use nsswarm_core::{
    AccountKey, Failure, Fault, Job, RequestId, Role, SourceId, SyncKind, SyncOutcome,
};
use nsswarm_proto::Table;
use tokio::sync::oneshot;

use super::requests::{Force, Waiter};
use super::{Engine, Event, explain};
use crate::command::{Done, Subject};
use crate::miss::LookupResult;
use crate::outputs::Reach;

/// The lookups that are under way for one miss.
pub(super) struct Miss {
    open: Vec<(SourceId, RequestId)>,
    /// Whether a source that may have the account has not said.
    has_failed: bool,
}

/// An `nsswarm refresh` whose requests have all ended.
pub(super) struct Refreshed {
    /// The name after `--user`, and whether lookups had that user when the command came.
    user: Option<(Vec<u8>, bool)>,
    outcomes: Vec<(SourceId, Result<SyncOutcome, Failure>)>,
    /// Whether a reload has dropped one of the requests.
    is_cut_short: bool,
    done: Done,
}

impl Engine {
    pub(super) fn look_up(&mut self, key: AccountKey) {
        let mut miss = Miss {
            open: Vec::new(),
            has_failed: false,
        };
        // One that has let a caller's deadline pass must not make each later miss wait as long.
        let (now, patience) = (self.clock.now(), self.config.refresh.miss_timeout);
        let has_others = self.directory_ids().count() > 1;
        for id in self.directory_ids() {
            let source = &mut self.sources[id.0];
            if has_others && (source.is_down || source.requests.has_overdue_lookup(now, patience)) {
                source.schedule.nudge(Instant::now());
                miss.has_failed = true;
            } else if self.view.source(id).can_update {
                let request = self.send(id, SyncKind::Lookup(key.clone()), false, Vec::new());
                miss.open.push((id, request));
            } else {
                miss.has_failed = true;
            }
        }
        match miss.open.is_empty() {
            true => self.shared.misses.finish(&key, LookupResult::Failed),
            false => drop(self.misses.insert(key, miss)),
        }
    }

    /// The miss ends once the account is served, or the last source has spoken.
    pub(super) fn after_lookup(
        &mut self,
        id: SourceId,
        request: RequestId,
        key: &AccountKey,
        outcome: &Result<SyncOutcome, Failure>,
    ) {
        match outcome {
            Ok(SyncOutcome::Refused) => self.sync_in_full_soon(id, Job::Incremental),
            Err(failure) if failure.fault != Fault::Rejected => {
                self.set_down(id, true);
                self.sources[id.0].schedule.nudge(Instant::now());
            }
            _ => {}
        }
        let is_served = self.serves(key);
        let Some(miss) = self
            .misses
            .get_mut(key)
            .filter(|it| it.open.contains(&(id, request)))
        else {
            return;
        };
        miss.open.retain(|&open| open != (id, request));
        miss.has_failed |= matches!(outcome, Ok(SyncOutcome::Refused) | Err(_));
        let result = if is_served {
            LookupResult::Present
        } else if !miss.open.is_empty() {
            // One source has responded, so the wait for the others must not count as an outage.
            return self.shared.misses.answered(key);
        } else if miss.has_failed {
            LookupResult::Failed
        } else {
            LookupResult::Absent
        };
        self.misses.remove(key);
        self.shared.misses.finish(key, result);
    }

    /// Misses do not wait while every directory is down.
    pub(super) fn set_down(&mut self, id: SourceId, is_down: bool) {
        self.sources[id.0].is_down = is_down;
        let are_all_down = self.directory_ids().all(|id| self.sources[id.0].is_down);
        self.shared.misses.set_source_down(are_all_down);
    }

    pub(super) fn refresh(&mut self, subject: Subject, force: bool, done: Done) {
        let mut sources = Vec::from_iter(self.source_ids());
        let (user, reach) = match subject {
            Subject::Everything => (None, Force::AllSources),
            Subject::User(name) => (Some(name), Force::None),
            Subject::Source(name) => {
                sources.retain(|id| self.config.sources[id.0].name == name);
                if sources.is_empty() {
                    let names = Vec::from_iter(self.config.sources.iter().map(|it| &*it.name));
                    let names = names.join(", ");
                    let fault = format!("no source is called {name:?}; give one of: {names}");
                    return drop(done.send(Err(fault)));
                }
                (None, Force::OneSource)
            }
        };
        let key = user.clone().map(AccountKey::User);
        let user = user.zip(key.as_ref().map(|key| self.serves(key)));
        let mut awaited = Vec::new();
        for id in sources {
            if key.is_some() && self.is_idle_site(id) {
                continue;
            }
            let (sender, outcome) = oneshot::channel();
            let waiter = Waiter {
                force: if force { reach } else { Force::None },
                outcome: sender,
            };
            awaited.push((id, outcome));
            let can_look_up = self.view.source(id).can_update
                && self.recovery.deferred.is_none()
                && !self.is_site(id);
            match key.clone().filter(|_| can_look_up) {
                Some(key) => drop(self.send(id, SyncKind::Lookup(key), force, vec![waiter])),
                // Fall back to a full sync, which `--force --user` does not force.
                None => self.sources[id.0].requests.queued.push(waiter),
            }
        }
        self.events.spawn(async move {
            let (asked, mut outcomes) = (awaited.len(), Vec::new());
            for (id, outcome) in awaited {
                outcomes.extend(outcome.await.ok().map(|outcome| (id, outcome)));
            }
            Event::Refreshed(Box::new(Refreshed {
                is_cut_short: outcomes.len() < asked,
                user,
                outcomes,
                done,
            }))
        });
    }

    /// Whether this is a site with no accounts, as at most clusters. Reading it would only make
    /// `refresh --user` wait for a build.
    fn is_idle_site(&self, id: SourceId) -> bool {
        let replica = self.view.source(id).stored.replica.as_ref();
        self.is_site(id)
            && self.directory_ids().count() > 0
            && self.sources[id.0].failure().is_none()
            && !self.is_busy(id)
            && replica.is_some_and(|it| it.entries.is_empty())
    }

    /// Begins the full syncs that commands wait for.
    pub(super) fn send_queued(&mut self) {
        let site = self.source_ids().find(|&id| self.is_site(id));
        for id in self.source_ids() {
            if self.sources[id.0].requests.queued.is_empty() {
                continue;
            }
            if !self.is_busy(id) {
                let waiters = std::mem::take(&mut self.sources[id.0].requests.queued);
                let is_forced = waiters.iter().any(|waiter| waiter.force != Force::None);
                self.send(id, SyncKind::Full, is_forced, waiters);
            } else if let Some(site) = site.map(|site| &self.sources[site.0])
                && self.awaits_site()
                && site.failure().is_some()
                && site.requests.queued.is_empty()
                && !site.requests.is_syncing()
            {
                // The command fails with the error of the broken file.
                self.sources[id.0].requests.queued.clear();
            }
        }
    }

    pub(super) fn after_refresh(&mut self, refreshed: Refreshed) {
        let has_failure = refreshed.outcomes.iter().any(|(_, it)| it.is_err());
        if refreshed.is_cut_short && !has_failure {
            // A directory is not asked while the site's files are broken, so that is the result.
            let site = self.source_ids().find(|&id| self.is_site(id));
            if let Some(cause) = site.and_then(|id| self.sources[id.0].failure())
                && self.awaits_site()
            {
                return drop(refreshed.done.send(Err(cause.clone())));
            }
            // A command that gets no result is sent again.
            return;
        }
        let result = self.result_of_refresh(&refreshed);
        self.tell(Some(refreshed.done), result, Reach::All);
    }

    fn result_of_refresh(
        &self,
        Refreshed { user, outcomes, .. }: &Refreshed,
    ) -> Result<(), String> {
        let view = &self.view;
        // For a user who is served, the directories after their own do not matter.
        let own_source = user.as_ref().and_then(|(name, _)| self.source_of(name));
        let matters = |id: SourceId| own_source.is_none_or(|own| id <= own) || self.is_site(id);
        let outcomes = || outcomes.iter().filter(|(id, _)| matters(*id));
        for (id, outcome) in outcomes() {
            if let Err(failure) = outcome {
                return Err(self.config.about(*id, &failure.message));
            }
        }
        if let Some((name, was_served)) = user {
            let key = &AccountKey::User(name.clone());
            if !(self.serves(key) && view.latest.as_ref().is_some_and(|it| it.snapshot.has(key))) {
                return Err(explain::why_not_refreshed(
                    name,
                    *was_served,
                    view,
                    &self.config,
                ));
            }
        }
        for (id, outcome) in outcomes() {
            if let (Ok(SyncOutcome::Refused), Some(refusal)) = (outcome, &view.source(*id).refusal)
            {
                return Err(self.config.about(*id, refusal));
            }
        }
        // On a head, a refresh is for the nodes' sake.
        let withholding = view
            .problem
            .as_ref()
            .filter(|_| self.config.role() == Role::Head);
        view.served
            .failure
            .as_ref()
            .or(withholding)
            .cloned()
            .map_or(Ok(()), Err)
    }

    /// The source of a user of the latest edition.
    fn source_of(&self, name: &[u8]) -> Option<SourceId> {
        let facts = Facts::of(self.view.latest.as_ref()?)?;
        let permit = facts.permit(facts.snapshot.named(Table::Users, name)?.name());
        self.source_ids()
            .find(|id| self.config.sources[id.0].name == facts.source_of(&permit))
    }
}
