//! The immutable views of a node that the other threads get.

use std::sync::Arc;
use std::time::SystemTime;

use nsswarm_core::config::Config;

use nsswarm_core::{Edition, Merge, Pipeline, Revision, Role, SourceId, SourceStatus, Trail};

use super::{LiveNote, Machine, Node, OwnLine};
use crate::store::State;

/// What is to be served. The outputs get one at the start, and after every sync, command and
/// reload, whether or not anything has changed.
#[derive(Clone)]
pub(crate) struct Publication {
    pub config: Arc<Config>,
    /// With what the guard holds, and any pin. `None` until the node has data.
    pub edition: Option<Edition>,
    pub trail: Trail,
    pub note: LiveNote,
    /// The revision under which a head is to sign it. `None` if it must sign nothing.
    pub revision: Option<Revision>,
}

impl Publication {
    pub(crate) fn state(&self) -> &State {
        &self.note.state
    }
}

/// What lookups and logins see.
#[derive(Clone, Default)]
pub(crate) struct Served {
    pub edition: Option<Edition>,
    /// When that edition was last known to be current.
    pub checked: Option<SystemTime>,
    /// False while there is no room for the edition that was published last.
    pub is_latest: bool,
    /// Why the last publication is not wholly in force.
    pub failure: Option<String>,
    /// Trouble that does not touch the answers.
    pub warning: Option<String>,
    /// How many users may log in by SSH.
    pub admitted: usize,
    /// When that next changes by itself, as by an expiry date. In seconds since 1970.
    pub next_change: Option<u64>,
}

/// What the engine needs to send the next request, and to report.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub state: State,
    pub latest: Option<Edition>,
    /// The entries behind the latest edition, if this node has them.
    pub merge: Option<Merge>,
    /// By `SourceId`. On a bundle node, only `can_update` and `refusal` are set.
    pub sources: Vec<SourceStatus>,
    pub served: Served,
    /// Why the node may have lost a block or a pin, or cannot sign.
    pub problem: Option<String>,
    pub store_failure: Option<String>,
    pub warnings: Vec<String>,
    /// On a head that has yet to find its folder in order, what to compare that with.
    pub to_inspect: Option<OwnLine>,
}

impl View {
    pub(crate) fn source(&self, id: SourceId) -> &SourceStatus {
        &self.sources[id.0]
    }

    /// Whether a source's guard holds some records, or a whole listing or bundle was not believed.
    pub(crate) fn holds(&self, source: SourceId) -> bool {
        let state = &self.state;
        let progress = state.sources.get(source.0);
        state.hold_cause(source).is_some()
            || state.implausible_bundle.is_some()
            || progress.is_some_and(|progress| progress.implausible.is_some())
    }

    /// The same for any source.
    pub(crate) fn is_holding(&self) -> bool {
        SourceId::all().any(|source| self.holds(source))
    }
}

impl<M: Machine> Node<M> {
    pub(crate) fn view(&self) -> View {
        let state = &self.contents.state;
        let mut sources = match &self.pipeline {
            Some(pipeline) => pipeline.statuses(),
            None => {
                let status = SourceStatus {
                    can_update: self.contents.latest.is_some() && self.config.role() == Role::Node,
                    refusal: state.sources.iter().find_map(|it| it.implausible.clone()),
                    ..SourceStatus::default()
                };
                vec![status; self.config.sources.len()]
            }
        };
        for (id, source) in SourceId::all().zip(&mut sources) {
            let of_guard = state.implausible_bundle.as_ref().or(state.hold_cause(id));
            source.refusal = source.refusal.take().or(of_guard.cloned());
            source.needs_full_sync |=
                self.guards.wants_full_sync(id) && source.stored.progress.implausible.is_none();
        }

        let must_inspect = self.config.role() == Role::Head && !self.is_in_order();
        View {
            state: state.clone(),
            latest: self.contents.latest.clone(),
            merge: self.pipeline.as_ref().and_then(Pipeline::merge),
            served: self.served.clone(),
            problem: self.withholding().or_else(|| self.loss()),
            store_failure: self.journal.failure().cloned(),
            warnings: self.warnings(&sources),
            to_inspect: must_inspect.then(|| self.own_line()),
            sources,
        }
    }

    fn loss(&self) -> Option<String> {
        let cause = self.contents.state.loss.as_ref()?;
        let effect = match self.config.role() {
            Role::Head => "this head may have lost a block or a pin, and signs nothing",
            Role::Node | Role::Direct => "this node may have lost a block or a pin",
        };
        Some(format!(
            "{effect}: {cause}. Give them again, if there were any, and then run \
             `nsswarm refresh --force`"
        ))
    }

    /// What an admin should know of the sources, or of the bundle being served.
    fn warnings(&self, sources: &[SourceStatus]) -> Vec<String> {
        let mut warnings = Vec::new();
        for (id, source) in SourceId::all().zip(sources) {
            let own = source.stored.progress.warnings.iter();
            warnings.extend(own.map(|warning| self.config.about(id, warning)));
        }
        if let Some(bundle) = &self.contents.state.bundle
            && let signed = bundle.info.revision.checked.wall
            && self.machine.now().is_far_before(signed)
        {
            warnings.push(format!(
                "the bundle is signed with a time in the future, {}, so the head's clock or this \
                 node's is wrong; set it right",
                humantime::format_rfc3339_seconds(signed)
            ));
        }
        for sidecar in &self.following.lacking {
            let name = sidecar.name();
            warnings.push(format!(
                "the head publishes no {name}; turn them on in its configuration too"
            ));
        }
        warnings
    }
}
