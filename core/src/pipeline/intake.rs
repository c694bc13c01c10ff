//! Takes one source's responses in: orders them, builds what they would give, and asks the guard.

use std::mem;
use std::sync::Arc;

use super::builder::{Builder, Proposal};
use super::progress::Doubt;
use super::{SourceId, SourceState};
use crate::account_key::AccountKey;
use crate::clock::Uptime;
use crate::entries::{Entries, EntryKind, ServerId};
use crate::failure::Failure;
use crate::fetched::{Fetched, Update};
use crate::guard::{Extent, Hold, harmless};
use crate::replica::{Changed, EntryChanges, Reading, Replica, Trust, Unsaved};
use crate::sync::{RequestId, SyncKind, SyncOutcome, SyncOutcomes, SyncRequest, SyncResponse};

pub(super) struct Intake<'a> {
    pub id: SourceId,
    pub source: &'a mut SourceState,
    pub builder: &'a mut Builder,
    pub now: Uptime,
}

/// A response, ready to be ordered against the replica.
struct Received {
    request: SyncRequest,
    reading: Reading,
    sync_cookie: Option<String>,
}

impl Intake<'_> {
    pub(super) fn take(mut self, responses: Vec<SyncResponse<Update>>) -> SyncOutcomes {
        self.source.guard.tick(self.now);
        let oldest_open = responses.last().map(|response| response.oldest_open);
        let mut outcomes = SyncOutcomes::new();
        let mut partials = Vec::new();
        for response in responses {
            let request = response.request;
            let id = request.id;
            let newest_sent = response.newest_sent;
            match response.result {
                // A later response has replaced everything.
                Ok(_) if id < self.source.last_full => {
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
                    self.source.progress.warnings = mem::take(&mut fetched.warnings);
                    self.source.progress.referrals = fetched.referrals;
                    let outcome = self.take_full(self.receive(request, newest_sent, fetched));
                    if outcome.is_err() {
                        self.source.currency.doubt = Some(Doubt::FullSyncFailed);
                    }
                    outcomes.push((id, outcome));
                }
                Err(failure) => {
                    self.source.currency.note_failure(&request);
                    outcomes.push((id, Err(failure)));
                }
            }
        }
        self.take_partials(partials, &mut outcomes);
        if let Some(oldest_open) = oldest_open {
            self.source.resolver.forget_before(oldest_open);
        }
        outcomes
    }

    fn receive(&self, request: SyncRequest, newest_sent: RequestId, fetched: Fetched) -> Received {
        let has_baseline = self.source.guard.state.baseline.is_some();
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
            last_edit: self.source.progress.last_edit,
        };
        Received {
            request,
            reading,
            sync_cookie: fetched.sync_cookie,
        }
    }

    fn take_partials(&mut self, partials: Vec<Received>, outcomes: &mut SyncOutcomes) {
        if partials.is_empty() {
            return;
        }
        let outcome = self.take_changes(&partials);
        for partial in partials {
            if outcome.is_ok() {
                self.advance(partial.sync_cookie);
                if partial.request.kind == SyncKind::Incremental {
                    self.confirm(&partial.request);
                }
            }
            outcomes.push((partial.request.id, outcome.clone()));
        }
    }

    /// The replica, if changes can be applied to it.
    fn replica(&self) -> Result<Replica, Failure> {
        match &self.source.replica {
            Some(replica) if !self.builder.is_waiting() => Ok(replica.clone()),
            _ => Err(Failure::rejected(
                "there has been no full fetch to add to; run `nsswarm refresh`",
            )),
        }
    }

    /// Applies all the changes of `partials`, or those that lose nothing if the guard objects.
    fn take_changes(&mut self, partials: &[Received]) -> Result<SyncOutcome, Failure> {
        let replica = self.replica()?;
        let mut changed = Changed::from(&replica.entries);
        // A lookup of one user needs no guard for the user's deletion, nor with --force for an
        // edit.
        let mut exempt = Changed::from(&replica.entries);
        let mut behind = 0;
        for partial in partials {
            let reading = &partial.reading;
            if reading.entries.is_empty() && reading.deleted.is_empty() {
                continue;
            }
            let held = changed.replica(&replica);
            let cautious = self.with_limits_kept(partial, &held.entries);
            let reading = cautious.as_ref().unwrap_or(reading);
            let changes = self.source.resolver.changes(&held, reading);
            changed.apply(&changes);
            if let SyncKind::Lookup(key) = &partial.request.kind {
                exempt.apply(&about_user(&changes, key, partial.request.is_forced));
            }
            behind += changes.behind;
        }

        let next = self.propose(&changed)?;
        let step = self.builder.step(&next, changed.looks_hidden, Extent::Part);
        if changed.has_substance()
            && let Some(hold) = self.source.guard.objection(&step)
        {
            return self.take_despite(hold, &changed, exempt);
        }
        self.accept_part(changed, next);
        Ok(self.outcome_of_lag(behind, SyncOutcome::Updated))
    }

    /// While the source may be hiding expiry dates or locks, an edit of a user shows none, and must
    /// not lift them.
    fn with_limits_kept(&self, partial: &Received, held: &Entries) -> Option<Reading> {
        let hold = self.source.guard.state.hold.as_ref()?;
        if !hold.may_hide_details || partial.request.is_forced {
            return None;
        }
        Some(Reading {
            entries: harmless::with_limits_kept(&partial.reading.entries, held),
            deleted: partial.reading.deleted.clone(),
            ..partial.reading
        })
    }

    /// The guard objects to `changed`. This takes its `exempt` part, and then what loses nothing.
    fn take_despite(
        &mut self,
        hold: Hold,
        changed: &Changed,
        exempt: Changed,
    ) -> Result<SyncOutcome, Failure> {
        let next = self.propose(&exempt)?;
        let is_all =
            exempt.removed.len() == changed.removed.len() && exempt.put.len() == changed.put.len();
        let taken = exempt.put.clone();
        self.accept_part(exempt, next);
        if is_all {
            return Ok(SyncOutcome::Updated);
        }

        let gains = harmless::without_losses(changed, hold.is_mass_change);
        let is_taken = |key| taken.packed().any(|entry| entry.key() == key);
        let mut gained = Changed::from(&self.replica()?.entries);
        gained.apply(&EntryChanges {
            put: gains
                .packed()
                .filter(|gain| !is_taken(gain.key()))
                .collect(),
            ..EntryChanges::default()
        });
        let next = self.propose(&gained)?;
        let step = self.builder.step(&next, false, Extent::Part);
        if self.source.guard.objection(&step).is_none() {
            self.accept_part(gained, next);
        }
        self.source.guard.hold(hold, Extent::Part);
        Ok(SyncOutcome::Refused)
    }

    fn take_full(&mut self, mut full: Received) -> Result<SyncOutcome, Failure> {
        full.reading.is_full = true;
        let mut behind = 0;
        let mut changed = Changed::from(&full.reading.entries);
        if let Some(replica) = &self.source.replica {
            let changes = self.source.resolver.changes(replica, &full.reading);
            behind = changes.behind;
            changed = Changed::from(&replica.entries);
            changed.apply(&changes);
        }
        // Without the entries behind the edition, nothing shows what was edited.
        let looks_hidden = changed.looks_hidden || self.builder.is_waiting();
        let next = self.builder.propose(self.id, &changed, true)?;
        let step = self.builder.step(&next, looks_hidden, Extent::Full);

        let request = &full.request;
        if !request.forces_all()
            && !self.source.guard.has_lapsed(&next.edition().counts)
            && let Some(hold) = self.source.guard.objection(&step)
        {
            drop((changed, next));
            self.source.guard.hold(hold, Extent::Full);
            self.take_news(full)?;
            return Ok(SyncOutcome::Refused);
        }

        let source = &mut *self.source;
        source.guard.note_full(&step, request);
        source.progress.fetched = Some(request.sent);
        source.progress.sync_cookie = full.sync_cookie.unwrap_or_default();
        source.progress.logins = source.wanted_logins;
        source.progress.is_outdated = false;
        source.refused = Arc::default();
        source.last_full = request.id;
        source.currency.doubt = None;
        if self.builder.is_waiting() {
            source.unsaved = Unsaved::All;
        }
        self.accept(changed, next);
        let outcome = self.outcome_of_lag(behind, SyncOutcome::Replaced);
        self.confirm(request);
        Ok(outcome)
    }

    /// A refused full sync changes nothing. But NIS and files can only give everything, and the
    /// node must not be wedged. So what differs from the refused sync before it counts as an
    /// update, and a miss gets the account that it asked for.
    fn take_news(&mut self, mut full: Received) -> Result<(), Failure> {
        let Ok(replica) = self.replica() else {
            return Ok(());
        };
        let entries = &full.reading.entries;
        let before = mem::replace(&mut self.source.refused, harmless::digests(entries).into());
        let asked_for = match &full.request.kind {
            SyncKind::Lookup(key) => Some(key),
            _ => None,
        };
        full.reading.entries = harmless::news(entries, &replica.entries, &before, asked_for);
        full.reading.is_full = false;
        // After a full sync the cookie stays, so that the next incremental one finds its edits.
        if full.request.kind == SyncKind::Incremental {
            self.advance(full.sync_cookie.take());
        }
        self.take_changes(&[full])?;
        Ok(())
    }

    fn propose(&self, changed: &Changed) -> Result<Proposal, Failure> {
        let logins = self.source.knows_logins();
        self.builder.propose(self.id, changed, logins)
    }

    fn accept_part(&mut self, changed: Changed, next: Proposal) {
        self.source.guard.note_part(next.delta());
        self.accept(changed, next);
    }

    fn accept(&mut self, changed: Changed, next: Proposal) {
        if !changed.put.is_empty() {
            self.source.progress.last_edit = Some(self.now);
        }
        let replica = self.source.replica.get_or_insert_default();
        replica.accept(changed, self.now, &mut self.source.unsaved);
        self.builder.accept(next);
    }

    fn advance(&mut self, sync_cookie: Option<String>) {
        if let Some(sync_cookie) = sync_cookie {
            self.source.progress.sync_cookie = sync_cookie;
        }
    }

    fn confirm(&mut self, request: &SyncRequest) {
        let source = &mut *self.source;
        if source.guard.state.hold.is_none() {
            source.currency.confirm(request, &mut source.progress);
        }
    }

    fn outcome_of_lag(&mut self, behind: usize, otherwise: SyncOutcome) -> SyncOutcome {
        if behind == 0 {
            return otherwise;
        }
        self.source.currency.doubt = Some(Doubt::ServerBehind(format!(
            "the server is behind what this node has seen, so the newer state of {behind} entries \
             stays; check its replication, or if it is right, run `nsswarm refresh --force`"
        )));
        SyncOutcome::Refused
    }
}

/// The deletions of users among `changes`, and with `is_forced` the put of the user `key` too.
fn about_user<'a>(
    changes: &EntryChanges<'a>,
    key: &AccountKey,
    is_forced: bool,
) -> EntryChanges<'a> {
    let mut about_user = EntryChanges::default();
    for &(entry, tombstone) in &changes.deleted {
        if entry.kind() == EntryKind::User {
            about_user.deleted.push((entry, tombstone));
        }
    }
    if is_forced {
        let put = changes.put.iter().filter(|&&entry| key.names(entry));
        about_user.put.extend(put);
    }
    about_user
}
