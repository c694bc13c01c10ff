//! Takes one source's responses in: orders them, and builds what they give.

use std::mem;
use std::time::Duration;

use super::builder::{Inputs, Proposal};
use super::progress::Doubt;
use super::{Pipeline, SourceState, evidence};
use crate::account_key::AccountKey;
use crate::clock::Moment;
use crate::entries::Packed;
use crate::entries::ServerId;
use crate::failure::Failure;
use crate::fetched::{Coverage, Fetched, Update};
use crate::guard::{self, Evidence};
use crate::packed::SourceId;
use crate::replica::{Changed, Reading, Replica, Trust, Unsaved};
use crate::sync::{RequestId, SyncKind, SyncOutcome, SyncOutcomes, SyncRequest, SyncResponse};
use crate::tables;

/// What a server derives from a group may arrive this long after the group's own edit.
const LONGEST_DERIVING: Duration = Duration::from_mins(5);

pub(super) struct Intake<'a> {
    pub id: SourceId,
    pub pipeline: &'a mut Pipeline,
    pub evidence: &'a mut Evidence,
    pub now: Moment,
}

/// A response, ready to be ordered against the replica.
struct Received {
    request: SyncRequest,
    reading: Reading,
    sync_cookie: Option<String>,
    tells_of_deletions: bool,
    coverage: Coverage,
}

impl Intake<'_> {
    fn source(&mut self) -> &mut SourceState {
        &mut self.pipeline.sources[self.id.0]
    }

    pub(super) fn take(mut self, responses: Vec<SyncResponse<Update>>) -> SyncOutcomes {
        let oldest_open = responses.last().map(|response| response.oldest_open);
        let mut outcomes = SyncOutcomes::new();
        let mut partials = Vec::new();
        for response in responses {
            let request = response.request;
            let id = request.id;
            let newest_sent = response.newest_sent;
            if !request.is_lookup() {
                let is_refused = &mut self.source().progress.is_bind_refused;
                match &response.result {
                    Ok(_) => *is_refused = false,
                    Err(failure) => *is_refused |= failure.is_bind_refusal,
                }
            }
            match response.result {
                // A later response has replaced everything.
                Ok(_) if id < self.source().last_full => {
                    outcomes.push((id, Ok(SyncOutcome::Updated)))
                }
                Ok(Update::None) => {
                    partials.push(self.receive(request, newest_sent, Fetched::default()))
                }
                Ok(Update::Some(fetched)) => {
                    partials.push(self.receive(request, newest_sent, fetched))
                }
                Ok(Update::Full(mut fetched)) => {
                    self.take_partials(mem::take(&mut partials), &mut outcomes);
                    self.source().progress.warnings = mem::take(&mut fetched.warnings);
                    self.source().progress.referrals = fetched.referrals;
                    let full = self.receive(request, newest_sent, fetched);
                    let outcome = self.take_full(full);
                    if outcome.is_err() {
                        self.source().currency.doubt = Some(Doubt::FullSyncFailed);
                    }
                    self.source().has_failed |= !matches!(outcome, Ok(SyncOutcome::Replaced));
                    outcomes.push((id, outcome));
                }
                Err(failure) => {
                    self.source().has_failed |= request.kind == SyncKind::Full;
                    self.source().currency.note_failure(&request);
                    outcomes.push((id, Err(failure)));
                }
            }
        }
        self.take_partials(partials, &mut outcomes);
        if let Some(oldest_open) = oldest_open {
            self.source().resolver.forget_before(oldest_open);
        }
        outcomes
    }

    fn receive(
        &mut self,
        request: SyncRequest,
        newest_sent: RequestId,
        fetched: Fetched,
    ) -> Received {
        let has_baseline = self.source().progress.has_baseline;
        let trust = if request.forces_all() || fetched.restored || !has_baseline {
            Trust::All
        } else if request.is_forced {
            Trust::Users
        } else {
            Trust::None
        };
        let server = ServerId::of(&fetched.server);
        let reading = Reading {
            entries: fetched.entries.completed(&fetched.hashes, Some(server)),
            deleted: fetched.deleted,
            is_full: false,
            server,
            trust,
            id: request.id,
            newest_sent,
            sent: request.sent,
            last_edit: self.source().progress.last_edit,
        };
        Received {
            request,
            reading,
            sync_cookie: fetched.sync_cookie,
            tells_of_deletions: fetched.tells_of_deletions,
            coverage: fetched.coverage,
        }
    }

    fn take_partials(&mut self, partials: Vec<Received>, outcomes: &mut SyncOutcomes) {
        if partials.is_empty() {
            return;
        }
        let taken = self.take_changes(&partials);
        let is_taken = matches!(taken, Ok(Some(_)));
        let outcome = taken.map(|outcome| outcome.unwrap_or(SyncOutcome::Refused));
        for partial in partials {
            if is_taken {
                self.advance(partial.sync_cookie);
                if partial.request.kind == SyncKind::Incremental {
                    self.confirm(&partial.request, partial.coverage);
                }
            } else {
                self.source().currency.note_failure(&partial.request);
            }
            outcomes.push((partial.request.id, outcome.clone()));
        }
    }

    /// The replica, if changes can be applied to it.
    fn replica(&self) -> Result<Replica, Failure> {
        match &self.pipeline.sources[self.id.0].replica {
            Some(replica) if self.pipeline.takes_changes(self.id) => Ok(replica.clone()),
            _ => Err(Failure::rejected(
                "there has been no full fetch to add to; run `nsswarm refresh`",
            )),
        }
    }

    /// Applies the changes of `partials`. `None` if they are not believed.
    fn take_changes(&mut self, partials: &[Received]) -> Result<Option<SyncOutcome>, Failure> {
        let replica = self.replica()?;
        let mut changed = Changed::from(&replica.entries);
        let mut behind = 0;
        let mut is_vouched_for = true;
        for partial in partials {
            self.note_lookup(&partial.request);
            let reading = &partial.reading;
            if reading.entries.is_empty() && reading.deleted.is_empty() {
                continue;
            }
            let held = changed.replica(&replica);
            let changes = self.source().resolver.changes(&held, reading);
            changed.apply(&changes, &reading.entries);
            behind += changes.behind;
            is_vouched_for &= partial.tells_of_deletions || partial.request.is_lookup();
        }
        let next = self.propose(self.pipeline.inputs(None), &changed)?;
        if changed.has_substance() && !self.is_plausible(&changed, next.as_ref(), is_vouched_for) {
            return Ok(None);
        }
        self.accept(changed, next);
        Ok(Some(self.outcome_of_lag(behind, SyncOutcome::Updated)))
    }

    fn take_full(&mut self, mut full: Received) -> Result<SyncOutcome, Failure> {
        full.reading.is_full = true;
        let mut behind = 0;
        let mut changed = Changed::from(&full.reading.entries);
        let source = &mut self.pipeline.sources[self.id.0];
        if let Some(replica) = &source.replica {
            let changes = source.resolver.changes(replica, &full.reading);
            behind = changes.behind;
            changed = Changed::from(&replica.entries);
            changed.apply(&changes, &full.reading.entries);
        }
        let next = self.propose(self.pipeline.inputs(Some(self.id)), &changed)?;
        let request = &full.request;
        let is_trusted = request.forces_all() || !self.source().progress.has_baseline;
        if !request.forces_all() && !self.is_plausible(&changed, next.as_ref(), is_trusted) {
            return Ok(SyncOutcome::Refused);
        }
        self.note_lookup(request);
        // An admin's own edit of the cluster's accounts needs no second look.
        self.evidence.is_forced |= is_trusted || self.is_site();
        self.evidence.is_full = true;
        let source = self.source();
        if source.usable_replica().is_none() {
            source.unsaved = Unsaved::All;
        }
        source.progress.is_added = false;
        source.progress.fetched = Some(request.sent);
        source.progress.sync_cookie = full.sync_cookie.unwrap_or_default();
        source.progress.logins = source.wanted_logins;
        source.progress.is_outdated = false;
        source.progress.has_baseline = true;
        source.progress.implausible = None;
        source.last_full = request.id;
        source.currency.doubt = None;

        self.accept(changed, next);
        let outcome = self.outcome_of_lag(behind, SyncOutcome::Replaced);
        self.confirm(request, Coverage::Complete);
        Ok(outcome)
    }

    fn is_site(&self) -> bool {
        self.pipeline.builder.rules.site() == Some(self.id)
    }

    /// The edition after the change. `None` while the source waits for others.
    fn propose(
        &self,
        inputs: Option<Inputs>,
        changed: &Changed,
    ) -> Result<Option<Proposal>, Failure> {
        let Some(mut inputs) = inputs.filter(|it| it.replicas[self.id.0].is_some()) else {
            return Ok(None);
        };
        inputs.replicas[self.id.0] = Some(changed.entries.clone());
        self.pipeline
            .builder
            .propose(inputs, Some((self.id, changed)))
            .map(Some)
    }

    /// A server that hides nearly everybody has failed. `is_vouched_for` says that the server or an
    /// admin has confirmed the deletions.
    fn is_plausible(
        &mut self,
        changed: &Changed,
        next: Option<&Proposal>,
        is_vouched_for: bool,
    ) -> bool {
        let mut cause = None;
        if !self.is_site() && self.pipeline.builder.rules.directories().count() > 1 {
            let (before, after) = self.count_users(changed);
            // A later directory may have only groups.
            let may_have_none = self.id != SourceId::FIRST && !changed.entries.is_empty();
            // Once a source is accepted under these settings, only a loss can be implausible.
            let is_accepted = self.source().progress.fetched.is_some();
            if !(is_accepted && (is_vouched_for || before == 0)) {
                cause = guard::implausible_by_itself(before, after, may_have_none, is_vouched_for);
            }
        }
        let rules = &self.pipeline.builder.rules;
        let latest = self.pipeline.edition();
        // A directory that is missing is the guard's concern.
        let next = next.filter(|next| rules.directories().all(|id| next.merge().has(id)));
        if let Some(next) = next.filter(|_| !self.is_site() || latest.is_none()) {
            let site = rules.site().filter(|_| !self.is_site());
            let own_users = site.map_or(0, |site| next.share(site).users());
            let latest = latest.filter(|_| !is_vouched_for);
            cause = cause.or(guard::implausible(
                latest,
                next.edition(),
                own_users,
                self.now,
            ));
        }
        let is_plausible = cause.is_none();
        if !is_plausible {
            self.source().progress.implausible = cause;
        }
        is_plausible
    }

    /// How many users the replica gives by itself, before the change and after it.
    fn count_users(&mut self, changed: &Changed) -> (usize, usize) {
        let count = |entries| tables::count_users(entries, self.id, &self.pipeline.builder.rules);
        let source = &self.pipeline.sources[self.id.0];
        let Some(replica) = &source.replica else {
            return (0, count(&changed.entries));
        };
        let before = source.users.unwrap_or_else(|| count(&replica.entries));
        let after = before + count(&changed.put) - count(&changed.removed);
        self.source().users = Some(before);
        (before, after)
    }

    /// Only `nsswarm refresh --user` looks up a user who is served, as a held one is.
    fn note_lookup(&mut self, request: &SyncRequest) {
        if let SyncKind::Lookup(AccountKey::User(name)) = &request.kind {
            let accounts = &self.pipeline.builder.rules.sources[self.id.0].accounts;
            let name = accounts.served_name(name).into_owned();
            self.evidence.refreshed.push((name, request.is_forced));
        }
    }

    fn accept(&mut self, changed: Changed, next: Option<Proposal>) {
        if self.source().users.is_some() {
            self.source().users = Some(self.count_users(&changed).1);
        }
        let Pipeline { sources, builder } = &mut *self.pipeline;
        let (source, now) = (&mut sources[self.id.0], self.now.uptime);
        if let Some(next) = &next {
            let old_name =
                |entry: Packed| builder.merge.served_name(self.id, entry, &builder.rules);
            let new_name = |entry: Packed| next.merge().served_name(self.id, entry, &builder.rules);
            evidence::gather(
                &changed,
                [&old_name, &new_name],
                source.has_versions,
                self.evidence,
            );
            self.evidence
                .renamed
                .extend(next.merge().renamed_since(&builder.merge, &builder.rules));
        }
        if self.evidence.has_group_edit {
            source.last_group_edit = Some(now);
        }
        let is_recent = |edited| now.since(edited) < LONGEST_DERIVING;
        self.evidence.has_group_edit |=
            source.last_group_edit.is_some_and(is_recent) && changed.has_substance();
        if !changed.put.is_empty() {
            source.progress.last_edit = Some(now);
        }
        let replica = source.replica.get_or_insert_default();
        replica.accept(changed, now, &mut source.unsaved);
        if let Some(next) = next {
            builder.accept(next);
        }
    }

    fn advance(&mut self, sync_cookie: Option<String>) {
        if let Some(sync_cookie) = sync_cookie {
            self.source().progress.sync_cookie = sync_cookie;
        }
    }

    fn confirm(&mut self, request: &SyncRequest, coverage: Coverage) {
        let source = self.source();
        if source.progress.implausible.is_none() {
            source
                .currency
                .confirm(request, coverage, &mut source.progress);
        }
    }

    fn outcome_of_lag(&mut self, behind: usize, otherwise: SyncOutcome) -> SyncOutcome {
        if behind == 0 {
            return otherwise;
        }
        self.source().currency.doubt = Some(Doubt::ServerBehind(format!(
            "the server is behind what this node has seen, so the newer state of {behind} entries \
             stays; check its replication, or if it is right, run `nsswarm refresh --force`"
        )));
        SyncOutcome::Refused
    }
}
