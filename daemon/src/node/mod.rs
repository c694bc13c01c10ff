//! The node: the one owner of what is served.
//!
//! Every change takes the same path, in `commit_and_serve`. All I/O goes through a `Machine`, so
//! the simulation runs this very code.

mod admin;
mod folding;
mod following;
mod guards;
mod journal;
mod line;
mod serving;
mod start;
mod view;

use std::sync::Arc;

use nsswarm_core::access::Host;
use nsswarm_core::config::{Config, Source};
use nsswarm_core::guard::Evidence;
use nsswarm_core::kinds::passwords;
use nsswarm_core::{
    AccountKey, Base, Blocks, Edition, Failure, LineId, Moment, Payload, Pipeline, Revision, Role,
    Sidecar, SourceId, StoredSource, SyncKind, SyncOutcome, SyncOutcomes, SyncPosition,
    SyncRequest, SyncResponse, Update, milliseconds,
};

pub(crate) use self::admin::AdminCommand;
use self::folding::Folds;
use self::following::Following;
use self::guards::Guards;
use self::journal::Journal;
use self::line::Inspection;
pub(crate) use self::line::OwnLine;
use self::serving::Derived;
pub(crate) use self::start::{Live, LiveNote, Start};
pub(crate) use self::view::{Publication, Served, View};
use crate::bundle::Offer;
use crate::chore::Chore;
use crate::store::{Contents, Store};

/// What a node needs of the machine that it runs on.
pub(crate) trait Machine {
    fn now(&self) -> Moment;

    /// Runs a job on the store. After an error the job may or may not have been done.
    fn with_store<T: Send + 'static>(
        &mut self,
        job: impl FnOnce(&mut Store) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T>;

    /// Puts a publication in force, and hands it to the outputs.
    fn serve(&mut self, publication: Publication) -> Served;

    /// Begins to make a base of all the payload's records. With a `config`, the base is mapped
    /// from its live file, and the chore gives none if that cannot be written.
    fn make_base(
        &mut self,
        sidecar: Option<Sidecar>,
        payload: Arc<Payload>,
        config: Option<&Config>,
    ) -> Option<Chore<Option<Arc<Base>>>>;

    /// How far the data behind a sync cookie has come, in terms that two heads can compare.
    fn sync_position(&self, source: &Source, sync_cookie: &str) -> SyncPosition;

    fn new_line(&mut self) -> LineId;

    /// The names that the machine goes by now.
    fn host(&mut self) -> Host;

    /// The blocks that were given since the boot while no daemon answered.
    fn offline_blocks(&self) -> Blocks;
}

/// What a feed has brought.
pub(crate) enum News {
    Entries(Update),
    Bundle(Box<Offer>),
}

pub(crate) struct Node<M> {
    machine: M,
    config: Arc<Config>,
    contents: Contents,
    /// A bundle node has none, and no node has until `resume`.
    pipeline: Option<Pipeline>,
    guards: Guards,
    derived: Derived,
    journal: Journal,
    inspection: Inspection,
    served: Served,
    following: Following,
    folds: Folds,
}

impl<M: Machine> Node<M> {
    /// Serves what the start has found. `resume` must follow, which takes longer.
    pub(crate) fn new(mut machine: M, config: Arc<Config>, start: Start) -> Self {
        let (contents, journal) = start.finish(&mut machine);

        let mut node = Self {
            guards: Guards::of(&contents, machine.now().uptime),
            derived: Derived::default(),
            machine,
            config,
            contents,
            pipeline: None,
            journal,
            inspection: Inspection::Pending,
            served: Served::default(),
            following: Following::default(),
            folds: Folds::default(),
        };
        node.serve(None);
        node
    }

    /// Reads the replicas, and goes on under the present configuration.
    pub(crate) fn resume(&mut self) {
        if self.contents.replicas.is_empty() && self.config.role() != Role::Node {
            let read = self.machine.with_store(|store| Ok(store.read_replicas()));
            self.contents.replicas = read.unwrap_or_default();
        }
        let latest = self.contents.latest.as_ref();
        if let Some(hashes) = latest.and_then(|latest| latest.sidecar(Sidecar::Hashes)) {
            for (source, stored) in SourceId::all().zip(&mut self.contents.replicas) {
                let hashes = passwords::hashes_in(hashes, source);
                *stored = stored.take().map(|it| it.with_hashes(&hashes));
            }
        }
        self.reload(Arc::clone(&self.config));
    }

    pub(crate) fn reload(&mut self, config: Arc<Config>) {
        let _span = tracing::debug_span!("build", cause = "configuration").entered();
        self.guards.rearrange(
            &config,
            &self.contents.state.sources,
            self.machine.now().uptime,
        );
        self.guards.copy_to(&mut self.contents);
        let reserved = self.guards.reserved(&config);
        match &mut self.pipeline {
            _ if config.role() == Role::Node => {
                self.pipeline = None;
                self.contents.state.sources.clear();
                self.contents.replicas.clear();
            }
            Some(pipeline) => pipeline.reload(&config, reserved),
            None => {
                // A bundle node that gets a source of its own keeps its head's blocks.
                let state = &mut self.contents.state;
                state.polled = None;
                state.implausible_bundle = None;
                state.take_over_blocks();
                let stored = stored_sources(&self.contents);
                let latest = self.contents.latest.clone();
                self.pipeline = Some(Pipeline::new(&config, stored, latest, reserved));
            }
        }
        self.config = config;
        self.inspection = Inspection::Pending;
        self.following = Following::default();
        self.commit_and_serve(None);
    }

    /// Takes a source's responses in the order in which they came, and commits and serves the
    /// result.
    pub(crate) fn take(
        &mut self,
        source: SourceId,
        responses: Vec<SyncResponse<News>>,
    ) -> SyncOutcomes {
        let span = tracing::debug_span!("build", responses = responses.len()).entered();
        let requests = Vec::from_iter(responses.iter().map(|response| response.request.clone()));
        let mut evidence = None;
        let mut outcomes = SyncOutcomes::new();
        let mut updates = Vec::new();
        for SyncResponse {
            request,
            oldest_open,
            newest_sent,
            result,
        } in responses
        {
            let result = match result {
                Ok(News::Bundle(offer)) => {
                    let outcome = self.take_bundle(&request, *offer, &mut evidence);
                    outcomes.push((request.id, Ok(outcome)));
                    continue;
                }
                Err(failure) if self.pipeline.is_none() => {
                    outcomes.push((request.id, Err(failure)));
                    continue;
                }
                Ok(News::Entries(update)) => Ok(update),
                Err(failure) => Err(failure),
            };

            updates.push(SyncResponse {
                request,
                oldest_open,
                newest_sent,
                result,
            });
        }
        if let Some(pipeline) = &mut self.pipeline {
            let (taken, gathered) = pipeline.take(source, updates, self.machine.now());
            outcomes.extend(taken);
            evidence = Some(gathered);
        }
        let request_of = |id| requests.iter().find(|request| request.id == id);
        for (id, _) in outcomes.iter().filter(|(_, outcome)| outcome.is_ok()) {
            // Beside directories, the cluster's own files say nothing of what was lost.
            if let Some(request) = request_of(*id).filter(|request| request.forces_all())
                && !request.spares_others
                && (source == SourceId::FIRST || self.config.sources[source.0].kind != Source::Site)
            {
                self.forgive_loss();
                self.contents.state.forced = Some(milliseconds(request.sent.wall));
            }
        }
        drop(span);

        let was_holding = self.guards.is_holding(source);
        self.commit_and_serve(evidence.as_ref());
        for (id, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.is_ok()) {
            if let Some(cause) = self
                .served
                .failure
                .as_ref()
                .filter(|_| !self.served.is_latest)
            {
                *outcome = Err(Failure::rejected(cause));
            } else if request_of(*id)
                .is_some_and(|request| self.is_held_back(source, request, was_holding))
            {
                *outcome = Ok(SyncOutcome::Refused);
            }
        }
        outcomes
    }

    /// Whether the guard holds some of what a request was for.
    fn is_held_back(&self, source: SourceId, request: &SyncRequest, was_holding: bool) -> bool {
        let is_holding = self.guards.is_holding(source);
        match &request.kind {
            SyncKind::Full => is_holding,
            SyncKind::Incremental => is_holding && !was_holding,
            SyncKind::Lookup(AccountKey::User(name)) => {
                let name = self.config.sources[source.0].accounts.served_name(name);
                is_holding && self.guards.of_source(source).held.has_user(&name)
            }
            SyncKind::Lookup(_) => false,
        }
    }

    /// Puts the publication in force anew, since a date has passed or the host has another name.
    pub(crate) fn serve_again(&mut self) {
        self.commit_and_serve(None);
    }

    /// The names by which rules know this host.
    fn host(&mut self) -> Host {
        self.machine.host().with_node_name(&self.config.access)
    }

    /// Makes an edition from elsewhere the latest, until a full sync is accepted.
    fn adopt(&mut self, edition: Edition, checked: Option<Moment>, is_baseline: bool) {
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.adopt(edition.clone(), checked, is_baseline);
        }
        self.contents.latest = Some(edition);
    }

    /// Has the guard judge what has changed, by the `evidence` if there is any. Then commits it,
    /// and then serves it. If the commit fails, the news is served all the same, and the node is
    /// degraded until a later one succeeds.
    fn commit_and_serve(&mut self, evidence: Option<&Evidence>) {
        let mut revision = self.commit(evidence);
        // What the guards have let go of, later directories may have now.
        let reserved = self.guards.reserved(&self.config);
        if let Some(evidence) = self.pipeline.as_mut().and_then(|it| it.reserve(reserved)) {
            revision = self.commit(Some(&evidence));
        }
        self.serve(revision);
    }

    /// Gives the revision under which a head is to sign the result.
    fn commit(&mut self, evidence: Option<&Evidence>) -> Option<Revision> {
        let mut steps = std::mem::take(&mut self.following.steps);
        let mut replica_deltas = Some(Vec::new());
        if let Some(pipeline) = &mut self.pipeline {
            steps = pipeline.take_steps();
            replica_deltas = pipeline.take_replica_deltas();
            copy_from(pipeline, &mut self.contents);
        }
        let step = self.judge_step(&steps, evidence);
        self.contents
            .state
            .blocks
            .merge(&self.machine.offline_blocks());
        self.contents.state.pins_logins = self
            .contents
            .pinned
            .as_ref()
            .is_some_and(nsswarm_core::pin::has_logins);
        let revision = self.revise();
        let now = self.machine.now();
        let heading = self
            .journal
            .record(&mut self.contents, step, replica_deltas, now);
        self.journal.commit(&mut self.machine, &self.contents);
        if let Some(heading) = heading {
            let (id, summary) = (heading.id, heading.summary);
            match self.config.role() {
                Role::Head => tracing::info!("edition {id:.12}: {summary}"),
                Role::Node | Role::Direct => tracing::debug!("edition {id:.12}: {summary}"),
            }
        }
        revision
    }

    fn serve(&mut self, revision: Option<Revision>) {
        let edition = self.edition_to_serve();
        let host = self.host();
        self.served = self.machine.serve(Publication {
            config: Arc::clone(&self.config),
            note: LiveNote::of(
                &self.contents,
                edition.as_ref(),
                &self.journal,
                &self.config.access,
                host,
            ),
            edition,
            trail: self.journal.trail(),
            revision,
        });
    }

    /// Does or begins the work that no response and no command should wait for. True if the `view`
    /// should be taken anew.
    pub(crate) fn tidy(&mut self) -> bool {
        let has_tidied = self.pipeline.as_mut().is_some_and(Pipeline::tidy);
        if let Some(pipeline) = self.pipeline.as_ref().filter(|_| has_tidied) {
            copy_from(pipeline, &mut self.contents);
        }
        self.journal
            .checkpoint_if_due(&mut self.machine, &self.contents);
        self.tend_folds() || has_tidied
    }

    /// Whether `tidy` should be called again soon, even if nothing happens.
    pub(crate) fn is_folding(&self) -> bool {
        self.folds.is_busy()
    }
}

fn stored_sources(contents: &Contents) -> Vec<StoredSource> {
    let mut replicas = contents.replicas.iter().cloned();
    let stored = |progress| StoredSource {
        progress,
        replica: replicas.next().flatten(),
    };
    contents.state.sources.iter().cloned().map(stored).collect()
}

/// Brings the contents up to date with the pipeline.
fn copy_from(pipeline: &Pipeline, contents: &mut Contents) {
    contents.latest = pipeline.edition().cloned();
    if pipeline.is_built() {
        contents.state.bundle = None;
    }
    let stored = pipeline.statuses().into_iter().map(|status| status.stored);
    (contents.state.sources, contents.replicas) =
        stored.map(|it| (it.progress, it.replica)).unzip();
    contents.state.is_bind_refused = contents.state.sources.iter().any(|it| it.is_bind_refused);
}
