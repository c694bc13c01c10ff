//! From the sources' responses to the latest edition: replica, merge and build.
//!
//! Responses and times come in. The edition, its delta, the evidence for the guard and what the
//! store must save go out.

mod builder;
mod evidence;
mod intake;
mod progress;

use std::mem;

use self::builder::{Builder, Latest};
use self::intake::Intake;
use self::progress::{Currency, Doubt};
pub use self::progress::{LoginFacts, Progress, StoredSource};
use crate::access::Facts;
use crate::clock::{Moment, Uptime};
use crate::config::{Config, Source};
use crate::delta::PayloadDelta;
use crate::edition::Edition;
use crate::entries::Entries;
use crate::fetched::Update;
use crate::guard::Evidence;
use crate::merge::Merge;
use crate::packed::SourceId;
use crate::replica::{Changed, Replica, ReplicaDelta, Resolver, Unsaved};
use crate::sync::{RequestId, SyncOutcomes, SyncResponse};
use crate::tables::{Built, Rules};

pub struct Pipeline {
    /// By `SourceId`.
    sources: Vec<SourceState>,
    builder: Builder,
}

/// What the pipeline knows of one source.
struct SourceState {
    progress: Progress,
    replica: Option<Replica>,
    unsaved: Unsaved,
    /// Whether its entries carry the time of their last edit, where the server shows that.
    has_versions: bool,
    last_group_edit: Option<Uptime>,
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
}

impl Pipeline {
    /// Goes on from what an earlier run, or an earlier configuration, left. This builds the edition
    /// anew. `latest` is served until that works.
    pub fn new(config: &Config, stored: Vec<StoredSource>, latest: Option<Edition>) -> Self {
        let stored = stored.into_iter().next().unwrap_or_default();
        let sources = vec![SourceState::new(config, stored, latest.as_ref())];
        let no_entries = Entries::default();
        let replicas = sources.iter().map(|source| match &source.replica {
            Some(replica) => &replica.entries,
            None => &no_entries,
        });
        let builder = Builder {
            rules: Rules::of(config),
            merge: Merge::of(replicas),
            latest: Latest::Waiting(latest),
            steps: Vec::new(),
        };
        let mut pipeline = Self { sources, builder };
        pipeline.rebuild();
        pipeline
    }

    /// Goes on under another configuration. A doubt about a server stays.
    pub fn reload(&mut self, config: &Config) {
        let stored = self.statuses().into_iter().map(|status| status.stored);
        let latest = self.edition().cloned();
        let next = Self::new(config, stored.collect(), latest);
        let earlier = mem::replace(self, next);
        for (source, earlier) in self.sources.iter_mut().zip(earlier.sources) {
            source.currency.doubt = earlier.currency.doubt.or(source.currency.doubt.take());
        }
    }

    /// Applies the present rules to the entries held. Rules that leave no user change nothing; the
    /// next sync says why.
    fn rebuild(&mut self) {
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
        if proposal.edition().counts.users() > 0 {
            self.builder.accept(proposal);
        }
    }

    /// Takes a source's responses in the order in which they came. Partial ones that follow each
    /// other share one build.
    pub fn take(
        &mut self,
        id: SourceId,
        responses: Vec<SyncResponse<Update>>,
        now: Moment,
    ) -> (SyncOutcomes, Evidence) {
        let mut evidence = Evidence::default();
        let intake = Intake {
            id,
            source: &mut self.sources[id.0],
            builder: &mut self.builder,
            evidence: &mut evidence,
            now,
        };
        (intake.take(responses), evidence)
    }

    /// Serves an edition from elsewhere until the next full sync is accepted. It was current at
    /// `checked`. With `is_baseline`, the guard measures that sync against it.
    pub fn adopt(&mut self, edition: Edition, checked: Option<Moment>, is_baseline: bool) {
        for source in &mut self.sources {
            source.progress.is_outdated = true;
            source.progress.fetched = None;
            source.progress.checked = checked;
            source.progress.checked_cookie.clear();
            source.progress.has_baseline |= is_baseline;
        }
        self.builder.latest = Latest::Waiting(Some(edition));
    }

    pub fn edition(&self) -> Option<&Edition> {
        self.builder.edition()
    }

    /// Goes on with the same edition in other memory, as after a fold.
    pub fn relocate(&mut self, same: &Edition) {
        if let Latest::Waiting(Some(edition)) | Latest::Built(Built { edition, .. }) =
            &mut self.builder.latest
            && edition.serves_the_same(same)
        {
            *edition = edition.with_payloads(&same.snapshot, same.sidecars.clone());
        }
    }

    /// Does the work that the next change would otherwise wait for. False if there was none.
    pub fn tidy(&mut self) -> bool {
        let mut has_worked = false;
        for (id, source) in (0..).map(SourceId).zip(&mut self.sources) {
            if let Some(replica) = &mut source.replica
                && replica.entries.tidy()
            {
                let same = Changed::from(&replica.entries);
                self.builder.merge = self.builder.merge.after(id, &same).0;
                has_worked = true;
            }
        }
        has_worked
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
    fn new(config: &Config, stored: StoredSource, latest: Option<&Edition>) -> Self {
        let StoredSource {
            mut progress,
            replica,
        } = stored;
        let settings = config.fingerprint(&config.sources[0]);
        let earlier = progress.settings.replace(settings.clone());
        if earlier.as_ref() != Some(&settings) || replica.is_none() || progress.is_outdated {
            progress.fetched = None;
        }
        match earlier {
            Some(earlier) if earlier.scope != settings.scope => {
                progress.has_baseline = false;
                progress.implausible = None;
                progress.sync_cookie.clear();
            }
            Some(_) => {}
            None => progress.has_baseline = latest.is_some(),
        }
        if replica.is_none() {
            progress.sync_cookie.clear();
        }
        // The entries say who matched the filter under which they were fetched, and no other.
        let served = latest.and_then(Facts::of);
        if served.is_some_and(|facts| facts.rules.sources[0].filter != config.access.filter) {
            progress.logins = progress.logins.min(LoginFacts::Flags);
        }
        Self {
            progress,
            replica,
            unsaved: Unsaved::default(),
            has_versions: matches!(config.first_source(), Source::Ldap(_)),
            last_group_edit: None,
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
        let refusal = match (&self.progress.implausible, &self.currency.doubt) {
            (Some(cause), _) | (None, Some(Doubt::ServerBehind(cause))) => Some(cause.clone()),
            (None, _) => None,
        };
        SourceStatus {
            stored: StoredSource {
                progress: self.progress.clone(),
                replica: self.replica.clone(),
            },
            can_update: is_built && self.progress.has_baseline,
            needs_full_sync: refusal.is_none()
                && matches!(self.currency.doubt, Some(Doubt::OutOfTouch)),
            refusal,
        }
    }
}

#[cfg(test)]
mod tests;
