//! A guard for each source, so that a small one is measured against itself. A bundle node has one.

use std::sync::Arc;

use nsswarm_core::access::LoginChanges;
use nsswarm_core::config::Config;
use nsswarm_core::guard::{Evidence, Guard, GuardState, Step};
use nsswarm_core::{Delta, Moment, Pipeline, Progress, Reserved, SourceId, Uptime, stored_places};

use crate::store::Contents;

/// By `SourceId`.
pub(super) struct Guards(Vec<Guard>);

impl Guards {
    pub(super) fn of(contents: &Contents, now: Uptime) -> Self {
        let stored = contents.state.guards.iter().zip(&contents.held);
        Self(
            stored
                .map(|(state, held)| Guard::new(state.clone(), Arc::clone(held), now))
                .collect(),
        )
    }

    pub(super) fn copy_to(&self, contents: &mut Contents) {
        contents.state.guards = self.0.iter().map(|guard| guard.state.clone()).collect();
        contents.held = self.0.iter().map(|guard| Arc::clone(&guard.held)).collect();
    }

    /// Gives each source of a configuration the guard that it had among the `stored` ones. A node
    /// that begins or ceases to follow a head keeps its first.
    pub(super) fn rearrange(&mut self, config: &Config, stored: &[Progress], now: Uptime) {
        let mut places = stored_places(config, stored);
        if stored.is_empty() || config.bundle().is_some() {
            places[0] = Some(0);
        }
        let mut earlier = Vec::from_iter(self.0.drain(..).map(Some));
        for place in places {
            let own = place.and_then(|place| earlier.get_mut(place)?.take());
            self.0.push(
                own.unwrap_or_else(|| Guard::new(GuardState::default(), Arc::default(), now)),
            );
        }
    }

    pub(super) fn of_source(&self, source: SourceId) -> &Guard {
        &self.0[source.0]
    }

    pub(super) fn is_holding(&self, source: SourceId) -> bool {
        self.of_source(source).state.cause().is_some()
    }

    pub(super) fn wants_full_sync(&self, source: SourceId) -> bool {
        self.0.get(source.0).is_some_and(Guard::wants_full_sync)
    }

    /// What each directory keeps from the other sources.
    pub(super) fn reserved(&self, config: &Config) -> Vec<Reserved> {
        let directories = config.directories().count();
        let mut reserved =
            Vec::from_iter(self.0.iter().take(directories).map(|it| it.held.reserved()));
        reserved.resize_with(self.0.len(), Reserved::default);
        reserved
    }

    /// Has the guard that the evidence names judge the step, and gives who gains or loses a login.
    /// The others only give way to it. A step without evidence is trusted by all.
    pub(super) fn take(
        &mut self,
        step: &Step,
        evidence: Option<&Evidence>,
        config: &Config,
        pipeline: Option<&Pipeline>,
        now: Moment,
    ) -> LoginChanges {
        let no_change = Delta::default();
        let mut logins = LoginChanges::default();
        for (id, (guard, source)) in SourceId::all().zip(self.0.iter_mut().zip(&config.sources)) {
            let others = &pipeline
                .map(|it| it.counts_of_others(id))
                .unwrap_or_default();
            let own = Step {
                source: &source.name,
                others,
                ..*step
            };
            if evidence.is_none_or(|evidence| evidence.source == id) {
                logins = guard.take(&own, evidence, &source.refresh, now);
            } else {
                guard.give_way(&own, &source.refresh);
                let pause = Step {
                    before: step.after,
                    delta: &no_change,
                    ..own
                };
                guard.take(&pause, None, &source.refresh, now);
            }
        }
        logins
    }
}
