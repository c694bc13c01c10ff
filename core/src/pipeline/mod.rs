//! From the sources' responses to the latest edition: replica, merge, build and guard.
//!
//! Responses and times come in. The edition, its delta and what the store must save go out.

mod builder;
mod intake;
mod progress;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use self::builder::{Builder, Latest};
use self::intake::Intake;
use self::progress::{Currency, Doubt};
pub use self::progress::{LoginFacts, Progress, StoredSource};
use crate::clock::Moment;
use crate::config::{Access, Config};
use crate::delta::PayloadDelta;
use crate::edition::Edition;
use crate::entries::Entries;
use crate::fetched::Update;
use crate::guard::{Guard, GuardState};
use crate::merge::Merge;
use crate::payload::Allocate;
use crate::replica::{Changed, Replica, ReplicaDelta, Resolver, Unsaved};
use crate::sync::{RequestId, SyncOutcomes, SyncResponse};
use crate::tables::Rules;

/// A source's place in the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceId(pub usize);

impl SourceId {
    pub const FIRST: Self = Self(0);
}

pub struct Pipeline {
    /// By `SourceId`.
    sources: Vec<SourceState>,
    builder: Builder,
}

/// What the pipeline knows of one source.
struct SourceState {
    progress: Progress,
    guard: Guard,
    replica: Option<Replica>,
    unsaved: Unsaved,
    /// See `StoredSource::refused`.
    refused: Arc<Vec<u64>>,
    resolver: Resolver,
    currency: Currency,
    /// What a full sync learns under the present settings.
    wanted_logins: LoginFacts,
    /// The latest request whose response replaced everything.
    last_full: RequestId,
}

/// What the engine must know of a source to send the next request, and to report.
#[derive(Clone, Default)]
pub struct SourceStatus {
    pub stored: StoredSource,
    /// Whether anything short of a full sync can be applied.
    pub can_update: bool,
    /// Whether a full sync must come before the data counts as current again.
    pub needs_full_sync: bool,
    /// Why the source's last word was not taken in whole.
    pub refusal: Option<String>,
    pub hold_ends_in: Option<Duration>,
}

impl Pipeline {
    /// Goes on from what an earlier run, or an earlier configuration, left. This builds the edition
    /// anew. `latest` is served until that works.
    pub fn new(
        config: &Config,
        stored: Vec<StoredSource>,
        latest: Option<Edition>,
        now: Moment,
        allocate: Allocate,
    ) -> Self {
        let stored = stored.into_iter().next().unwrap_or_default();
        let is_reconfigured = stored.progress.settings != Some(config.fingerprint());
        let sources = vec![SourceState::new(config, stored, latest.as_ref(), now)];
        let no_entries = Entries::default();
        let replicas = sources.iter().map(|source| match &source.replica {
            Some(replica) => &replica.entries,
            None => &no_entries,
        });
        let builder = Builder {
            rules: Rules::of(config),
            allocate,
            merge: Merge::of(replicas),
            latest: Latest::Waiting(latest),
            steps: Vec::new(),
        };
        let mut pipeline = Self { sources, builder };
        pipeline.rebuild(is_reconfigured);
        pipeline
    }

    /// Goes on under another configuration. A doubt about a server stays.
    pub fn reload(&mut self, config: &Config, now: Moment) {
        let stored = self.statuses().into_iter().map(|status| status.stored);
        let latest = self.edition().cloned();
        let next = Self::new(config, stored.collect(), latest, now, self.builder.allocate);
        let earlier = mem::replace(self, next);
        for (source, earlier) in self.sources.iter_mut().zip(earlier.sources) {
            source.currency.doubt = earlier.currency.doubt.or(source.currency.doubt.take());
        }
    }

    /// Applies the present rules to the entries held. Rules that leave no user change nothing; the
    /// next sync says why.
    fn rebuild(&mut self, is_reconfigured: bool) {
        let first = &mut self.sources[0];
        let Some(replica) = &first.replica else {
            return;
        };
        if first.progress.is_outdated {
            return;
        }
        let unchanged = Changed::from(&replica.entries);
        let logins = first.knows_logins();
        let Ok(proposal) = self.builder.propose(SourceId::FIRST, &unchanged, logins) else {
            return;
        };
        let counts = &proposal.edition().counts;
        if counts.users() == 0 {
            return;
        }
        // The guard then judges the old entries and the new under the same rules.
        if is_reconfigured && first.guard.state.baseline.is_some() {
            first.guard.state.baseline = Some(counts.clone());
        }
        self.builder.accept(proposal);
    }

    /// Takes a source's responses in the order in which they came. Partial ones that follow each
    /// other share one build.
    pub fn take(
        &mut self,
        id: SourceId,
        responses: Vec<SyncResponse<Update>>,
        now: Moment,
    ) -> SyncOutcomes {
        let intake = Intake {
            id,
            source: &mut self.sources[id.0],
            builder: &mut self.builder,
            now: now.uptime,
        };
        intake.take(responses)
    }

    /// Serves an edition from elsewhere until the next full sync is accepted. It was current at
    /// `checked`. With `is_baseline`, the guard measures that sync against it.
    pub fn adopt(&mut self, edition: Edition, checked: Option<Moment>, is_baseline: bool) {
        for source in &mut self.sources {
            source.progress.is_outdated = true;
            source.progress.fetched = None;
            source.progress.checked = checked;
            source.progress.checked_cookie.clear();
            if is_baseline {
                source.guard.state.baseline = Some(edition.counts.clone());
            }
        }
        self.builder.latest = Latest::Waiting(Some(edition));
    }

    pub fn edition(&self) -> Option<&Edition> {
        self.builder.edition()
    }

    /// Whether the edition was built from the replicas.
    pub fn is_built(&self) -> bool {
        !self.builder.is_waiting()
    }

    /// The entries behind the edition, if it was built from the replicas.
    pub fn entries(&self) -> Option<Entries> {
        self.is_built().then(|| self.builder.merge.entries())
    }

    /// The deltas of the steps since the last call, in order.
    pub fn take_steps(&mut self) -> Vec<PayloadDelta> {
        mem::take(&mut self.builder.steps)
    }

    /// Each replica's change since the last call. `None` if they must be saved whole.
    pub fn take_replica_deltas(&mut self) -> Option<Vec<ReplicaDelta>> {
        let mut deltas = Vec::new();
        for source in &mut self.sources {
            deltas.push(match &source.replica {
                Some(replica) => replica.take_delta(&mut source.unsaved),
                None => Some(ReplicaDelta::default()),
            });
        }
        deltas.into_iter().collect()
    }

    /// By `SourceId`.
    pub fn statuses(&self) -> Vec<SourceStatus> {
        let statuses = self.sources.iter();
        statuses
            .map(|source| source.status(self.is_built()))
            .collect()
    }
}

impl SourceState {
    /// `latest` is the edition that was made under the stored settings.
    fn new(config: &Config, stored: StoredSource, latest: Option<&Edition>, now: Moment) -> Self {
        let StoredSource {
            mut progress,
            mut guard,
            replica,
            refused,
        } = stored;
        let settings = config.fingerprint();
        let earlier = progress.settings.replace(settings.clone());
        if earlier.as_ref() != Some(&settings) || replica.is_none() || progress.is_outdated {
            progress.fetched = None;
        }
        match earlier {
            Some(earlier) if earlier.scope != settings.scope => {
                guard = GuardState::default();
                progress.sync_cookie.clear();
            }
            Some(_) => {}
            None => guard.baseline = latest.map(|edition| edition.counts.clone()),
        }
        if replica.is_none() {
            progress.sync_cookie.clear();
        }
        // The entries say who matched the filter under which they were fetched, and no other.
        let served_access =
            latest.and_then(|edition| Access::of_snapshot(edition.snapshot.snapshot()));
        if served_access.is_some_and(|access| access.filter != config.access.filter) {
            progress.logins = progress.logins.min(LoginFacts::Flags);
        }
        Self {
            progress,
            guard: Guard::new(guard, &config.refresh, now.uptime),
            replica,
            unsaved: Unsaved::default(),
            refused,
            resolver: Resolver::default(),
            currency: Currency::new(config),
            wanted_logins: LoginFacts::wanted_by(config),
            last_full: RequestId::default(),
        }
    }

    /// Entries that lack a fact which a login depends on serve no logins at all.
    fn knows_logins(&self) -> bool {
        self.progress.logins >= self.wanted_logins
    }

    fn status(&self, is_built: bool) -> SourceStatus {
        let refusal = match (&self.guard.state.hold, &self.currency.doubt) {
            (Some(hold), _) => Some(hold.cause.clone()),
            (None, Some(Doubt::ServerBehind(cause))) => Some(cause.clone()),
            (None, _) => None,
        };
        SourceStatus {
            stored: StoredSource {
                progress: self.progress.clone(),
                guard: self.guard.state.clone(),
                replica: self.replica.clone(),
                refused: Arc::clone(&self.refused),
            },
            can_update: is_built && self.guard.state.baseline.is_some(),
            needs_full_sync: refusal.is_none()
                && matches!(self.currency.doubt, Some(Doubt::OutOfTouch)),
            refusal,
            hold_ends_in: self.guard.hold_ends_in(),
        }
    }
}

#[cfg(test)]
mod tests;
