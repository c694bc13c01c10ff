//! From the sources' responses to the latest edition: replica, merge and build.
//!
//! Responses and times come in. The edition, its delta, the evidence for the guard and what the
//! store must save go out.

mod builder;
mod evidence;
mod intake;
mod precedence;
mod progress;
mod source;

use std::mem;

use self::builder::{Builder, Latest};
use self::intake::Intake;
pub use self::progress::{LoginFacts, Progress, StoredSource};
use self::source::SourceState;
pub use self::source::{SourceStatus, stored_places};
use crate::clock::Moment;
use crate::config::Config;
use crate::delta::PayloadDelta;
use crate::edition::Edition;
use crate::fetched::Update;
use crate::guard::Evidence;
use crate::kinds::Counts;
use crate::merge::{Merge, Reserved};
use crate::packed::SourceId;
use crate::replica::{ReplicaDelta, Unsaved};
use crate::sync::{SyncOutcomes, SyncResponse};
use crate::tables::{Built, Rules};

pub struct Pipeline {
    /// By `SourceId`.
    sources: Vec<SourceState>,
    builder: Builder,
}

impl Pipeline {
    /// Goes on from what an earlier run, or an earlier configuration, left. This builds the edition
    /// anew. `latest` is served until that works. `reserved` is by the new `SourceId`.
    pub fn new(
        config: &Config,
        mut stored: Vec<StoredSource>,
        latest: Option<Edition>,
        reserved: Vec<Reserved>,
    ) -> Self {
        let progress = Vec::from_iter(stored.iter().map(|it| it.progress.clone()));
        let has_own_data = stored
            .iter()
            .any(|it| it.replica.is_some() && !it.progress.is_outdated);
        let mut sources = Vec::new();
        for (source, place) in config.sources.iter().zip(stored_places(config, &progress)) {
            let mut own = place
                .map(|place| mem::take(&mut stored[place]))
                .unwrap_or_default();
            own.progress.is_added |= place.is_none() && has_own_data && latest.is_some();
            let mut state = SourceState::new(source, config, own, latest.as_ref());
            // The store keeps the replicas by their places.
            if place != Some(sources.len()) && (place.is_some() || sources.len() < stored.len()) {
                state.unsaved = Unsaved::All;
            }
            sources.push(state);
        }
        let mut rules = Rules::of(config);
        for (own, state) in rules.sources.iter_mut().zip(&sources) {
            own.former_names.clone_from(&state.progress.former_names);
        }
        let placed = rules
            .site()
            .map(|site| mem::take(&mut sources[site.0].progress.placed));
        let builder = Builder::new(rules, latest, reserved, placed.unwrap_or_default());
        let mut pipeline = Self { sources, builder };
        pipeline.rebuild();
        pipeline
    }

    /// Goes on under another configuration. A doubt about a server stays.
    pub fn reload(&mut self, config: &Config, reserved: Vec<Reserved>) {
        let stored = Vec::from_iter(self.statuses().into_iter().map(|status| status.stored));
        let progress = Vec::from_iter(stored.iter().map(|it| it.progress.clone()));
        let next = Self::new(config, stored, self.edition().cloned(), reserved);
        let mut earlier = mem::replace(self, next);
        for (source, place) in self
            .sources
            .iter_mut()
            .zip(stored_places(config, &progress))
        {
            let doubt = place.and_then(|place| earlier.sources[place].currency.doubt.take());
            source.currency.doubt = doubt.or(source.currency.doubt.take());
        }
    }

    /// Applies the present rules to the entries held. Rules that leave no user change nothing; the
    /// next sync says why.
    fn rebuild(&mut self) {
        if let Some(inputs) = self.inputs(None)
            && let Ok(proposal) = self.builder.propose(inputs, None)
            && proposal.edition().counts.users() > 0
        {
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
        let had_stand_in = self.builder.is_waiting() && self.edition().is_some();
        let spares_others = responses.iter().any(|it| it.request.spares_others);
        let had_failed = self.sources[id.0].has_failed;
        let mut evidence = Evidence {
            source: id,
            ..Evidence::default()
        };
        let intake = Intake {
            id,
            pipeline: self,
            evidence: &mut evidence,
            now,
        };
        let outcomes = intake.take(responses);
        if had_stand_in && self.builder.is_waiting() && self.sources[id.0].has_failed != had_failed
        {
            self.rebuild();
        }
        if had_stand_in && self.is_built() {
            let (judge, is_missing) = self.first_judge();
            evidence.source = judge;
            evidence.is_forced &= !is_missing && (judge == id || !spares_others);
            (evidence.is_full, evidence.is_blind) = (true, true);
        }
        (outcomes, evidence)
    }

    /// Withholds from other sources the names and ids that each guard holds, by `SourceId`, and
    /// releases the rest. Gives evidence if that changed any entry.
    pub fn reserve(&mut self, reserved: Vec<Reserved>) -> Option<Evidence> {
        if reserved == self.builder.merge.reserved() {
            return None;
        }
        let source = self.builder.reserve(reserved)?;
        Some(Evidence {
            source,
            ..Evidence::default()
        })
    }

    /// Serves an edition from elsewhere until the next full syncs are accepted. It was current at
    /// `checked`. With `is_baseline`, the guard measures them against it.
    pub fn adopt(&mut self, edition: Edition, checked: Option<Moment>, is_baseline: bool) {
        let rules = &self.builder.rules;
        // The cluster's own accounts are read at each start, before any directory is asked.
        let spared = rules
            .site()
            .filter(|_| rules.directories().next().is_some());
        for (id, source) in SourceId::all().zip(&mut self.sources) {
            if Some(id) != spared {
                source.outdate(checked, is_baseline);
            }
        }
        self.builder.latest = Latest::Waiting(Some(edition));
    }

    /// The part of the edition's counts that is not this source's. Of an edition that was not built
    /// here, that may be all.
    pub fn counts_of_others(&self, source: SourceId) -> Counts {
        if let Latest::Waiting(Some(edition)) = &self.builder.latest
            && self.builder.rules.directories().count() > 1
        {
            return edition.counts.clone();
        }
        let others = SourceId::all()
            .take(self.sources.len())
            .filter(|&id| id != source);
        others.fold(Counts::default(), |sum, id| {
            sum.plus(self.builder.share(id))
        })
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
                self.builder.merge.relocate(id, &replica.entries);
                has_worked = true;
            }
        }
        self.builder.merge.tidy() || has_worked
    }

    /// Whether the edition was built from the replicas.
    pub fn is_built(&self) -> bool {
        !self.builder.is_waiting()
    }

    /// The entries behind the edition, if it was built from the replicas.
    pub fn merge(&self) -> Option<Merge> {
        self.is_built().then(|| self.builder.merge.clone())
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
                None => match mem::take(&mut source.unsaved) {
                    Unsaved::All => None,
                    Unsaved::Nothing | Unsaved::Keys(..) => Some(ReplicaDelta::default()),
                },
            });
        }
        deltas.into_iter().collect()
    }

    /// By `SourceId`.
    pub fn statuses(&self) -> Vec<SourceStatus> {
        let mut statuses = Vec::new();
        for (id, source) in SourceId::all().zip(&self.sources) {
            statuses.push(SourceStatus {
                can_update: self.takes_changes(id) && source.progress.has_baseline,
                users: self.builder.share(id).users(),
                ..source.status(self.builder.serves(id))
            });
        }
        if let Some(site) = self.builder.rules.site() {
            statuses[site.0]
                .stored
                .progress
                .placed
                .clone_from(self.builder.merge.placed());
        }
        statuses
    }

    /// Whether the source has a replica that is served, or only waits for other sources.
    fn takes_changes(&self, id: SourceId) -> bool {
        self.sources[id.0].usable_replica().is_some()
            && (self.is_built() || self.inputs(None).is_none())
    }
}

#[cfg(test)]
mod tests;
