//! The node: the one owner of what is served.
//!
//! Every change takes the same path, in `commit_and_serve`. All I/O goes through a `Machine`, so
//! the simulation runs this very code.

mod admin;
mod journal;
mod line;
mod start;
mod view;

use std::sync::Arc;

use nsswarm_core::config::Config;
use nsswarm_core::kinds::passwords;
use nsswarm_core::{
    Edition, Failure, HeldBundle, LineId, Moment, PayloadDelta, Pipeline, RequestId, Revision,
    Role, Sidecar, SourceId, StoredSource, SyncOutcome, SyncOutcomes, SyncPosition, SyncRequest,
    SyncResponse, Update,
};
use nsswarm_host::huge_pages;

pub(crate) use self::admin::AdminCommand;
use self::journal::Journal;
use self::line::Inspection;
pub(crate) use self::line::OwnLine;
pub(crate) use self::start::{Live, LiveNote, Start};
pub(crate) use self::view::{Publication, Served, View};
use crate::bundle::Offer;
use crate::legacy;
use crate::store::{Contents, Store, StoredReplica};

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

    /// How far the data behind a sync cookie has come, in terms that two heads can compare.
    fn sync_position(&self, config: &Config, sync_cookie: &str) -> SyncPosition;

    fn new_line(&mut self) -> LineId;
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
    journal: Journal,
    inspection: Inspection,
    served: Served,
    /// What a bundle node knows of its last bundle beyond what is stored.
    following: Following,
}

#[derive(Default)]
struct Following {
    /// The deltas that came with bundles since the last commit.
    steps: Vec<PayloadDelta>,
    /// The sidecars that this node wants and the head does not publish.
    lacking: Vec<Sidecar>,
    /// The last forced request. Earlier ones may bring what the admin wanted to be rid of.
    last_forced: RequestId,
}

impl<M: Machine> Node<M> {
    /// Serves what the start has found. `resume` must follow, which takes longer.
    pub(crate) fn new(mut machine: M, config: Arc<Config>, start: Start) -> Self {
        let (contents, journal) = start.finish(&mut machine);
        let mut node = Self {
            machine,
            config,
            contents,
            pipeline: None,
            journal,
            inspection: Inspection::Pending,
            served: Served::default(),
            following: Following::default(),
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
            let hashes = passwords::hashes_in(hashes);
            for stored in &mut self.contents.replicas {
                stored.replica = stored.replica.take().map(|it| it.with_hashes(&hashes));
            }
        }
        self.reload(Arc::clone(&self.config));
    }

    pub(crate) fn reload(&mut self, config: Arc<Config>) {
        let _span = tracing::debug_span!("build", cause = "configuration").entered();
        let now = self.machine.now();
        match &mut self.pipeline {
            _ if config.role() == Role::Node => {
                self.pipeline = None;
                self.contents.state.sources.clear();
                self.contents.replicas.clear();
            }
            Some(pipeline) => pipeline.reload(&config, now),
            None => {
                // A bundle node that gets a source of its own keeps its head's blocks.
                let state = &mut self.contents.state;
                if state.polled.take().is_some() {
                    state.blocks = state.given_blocks();
                }
                let stored = stored_sources(&self.contents);
                let latest = self.contents.latest.clone();
                let allocate = huge_pages::large_buffer;
                self.pipeline = Some(Pipeline::new(&config, stored, latest, now, allocate));
            }
        }
        self.config = config;
        self.inspection = Inspection::Pending;
        self.following = Following::default();
        self.commit_and_serve();
    }

    /// Takes responses in the order in which they came, and commits and serves the result once.
    pub(crate) fn take(&mut self, responses: Vec<SyncResponse<News>>) -> SyncOutcomes {
        let span = tracing::debug_span!("build", responses = responses.len()).entered();
        let forced = responses
            .iter()
            .find(|response| response.request.forces_all());
        let forced = forced.map(|response| response.request.id);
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
                    self.take_bundle(&request, *offer);
                    outcomes.push((request.id, Ok(SyncOutcome::Replaced)));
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
            outcomes.extend(pipeline.take(SourceId::FIRST, updates, self.machine.now()));
        }
        let of_forced = outcomes.iter().find(|(id, _)| Some(*id) == forced);
        if let Some((_, Ok(_))) = of_forced {
            self.forgive_loss();
        }
        drop(span);

        self.commit_and_serve();
        if let Some(cause) = &self.served.failure
            && !self.served.is_latest
        {
            for (_, outcome) in outcomes.iter_mut().filter(|(_, outcome)| outcome.is_ok()) {
                *outcome = Err(Failure::rejected(cause));
            }
        }
        outcomes
    }

    /// The offer was checked against what the node held when it asked. Requests overlap, so it is
    /// checked again.
    fn take_bundle(&mut self, request: &SyncRequest, offer: Offer) {
        let state = &mut self.contents.state;
        if request.forces_all() {
            self.following.last_forced = request.id;
            state.bundle = None;
        }
        if !request.is_lookup() {
            state.polled = Some(request.sent);
        }
        if request.id < self.following.last_forced {
            return;
        }
        state.bundle = Some(match &state.bundle {
            None => HeldBundle::first(offer.info, offer.blocks, request.sent),
            Some(held) if held.admit(&offer.info, request.sent.uptime).is_err() => return,
            Some(held) => held.then(offer.info, offer.blocks, request.sent),
        });
        self.contents.latest = Some(offer.edition);
        self.following.steps.extend(offer.steps);
        self.following.lacking = offer.lacking;
    }

    /// Serves a seed, unless there is data by now, or the node has served later data than that.
    pub(crate) fn take_seed(&mut self, mut seed: Offer) {
        let now = self.machine.now();
        let state = &mut self.contents.state;
        let is_older = match (&state.bundle, state.checked()) {
            (Some(held), _) => held.admit(&seed.info, now.uptime).is_err(),
            (None, checked) => checked.is_some_and(|it| it.wall > seed.info.revision.checked.wall),
        };
        if self.contents.latest.is_some() || is_older {
            return;
        }
        let is_head = self.config.role() == Role::Head;
        if is_head {
            seed.edition = legacy::without_blocks(&seed.edition);
            state.blocks = state.blocks.union(&std::mem::take(&mut seed.blocks));
        }
        state.bundle = Some(HeldBundle::first(seed.info, seed.blocks, now));
        // A head's nodes may have that data already, so its guard measures against it.
        self.adopt(seed.edition, None, is_head);
        self.commit_and_serve();
    }

    /// Makes an edition from elsewhere the latest, until a full sync is accepted.
    fn adopt(&mut self, edition: Edition, checked: Option<Moment>, is_baseline: bool) {
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.adopt(edition.clone(), checked, is_baseline);
        }
        self.contents.latest = Some(edition);
    }

    /// Commits what has changed, and then serves it. If the commit fails, the news is served all
    /// the same, and the node is degraded until a later one succeeds.
    fn commit_and_serve(&mut self) {
        let mut steps = std::mem::take(&mut self.following.steps);
        let mut replica_deltas = Some(Vec::new());
        if let Some(pipeline) = &mut self.pipeline {
            steps = pipeline.take_steps();
            replica_deltas = pipeline.take_replica_deltas();
            copy_from(pipeline, &mut self.contents);
        }
        self.block_earlier_names();
        let revision = self.revise();
        let now = self.machine.now();
        let heading = self
            .journal
            .record(&mut self.contents, &steps, replica_deltas, now);
        self.journal.commit(&mut self.machine, &self.contents);
        if let Some(heading) = heading {
            let (id, summary) = (heading.id, heading.summary);
            match self.config.role() {
                Role::Head => tracing::info!("edition {id:.12}: {summary}"),
                Role::Node | Role::Direct => tracing::debug!("edition {id:.12}: {summary}"),
            }
        }
        self.serve(revision);
    }

    fn serve(&mut self, revision: Option<Revision>) {
        let edition = self.journal.served(&self.contents);
        self.served = self.machine.serve(Publication {
            config: Arc::clone(&self.config),
            note: LiveNote::of(&self.contents, edition.as_ref(), &self.journal),
            edition,
            trail: self.journal.trail(),
            revision,
        });
    }

    /// Does the work that no response and no command should wait for.
    pub(crate) fn tidy(&mut self) {
        self.journal
            .checkpoint_if_due(&mut self.machine, &self.contents);
        for stored in &self.contents.replicas {
            if let Some(replica) = &stored.replica {
                replica.entries.prepare_for_searches();
            }
        }
    }
}

fn stored_sources(contents: &Contents) -> Vec<StoredSource> {
    let mut replicas = contents.replicas.iter().cloned();
    let mut sources = Vec::new();
    for (progress, guard) in contents.state.sources.iter().cloned() {
        let StoredReplica { replica, refused } = replicas.next().unwrap_or_default();
        sources.push(StoredSource {
            progress,
            guard,
            replica,
            refused,
        });
    }
    sources
}

/// Brings the contents up to date with the pipeline.
fn copy_from(pipeline: &Pipeline, contents: &mut Contents) {
    contents.latest = pipeline.edition().cloned();
    if pipeline.is_built() {
        contents.state.bundle = None;
    }
    contents.state.sources.clear();
    contents.replicas.clear();
    for status in pipeline.statuses() {
        let StoredSource {
            progress,
            guard,
            replica,
            refused,
        } = status.stored;
        contents.state.sources.push((progress, guard));
        contents.replicas.push(StoredReplica { replica, refused });
    }
}
