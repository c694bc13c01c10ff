//! From the latest edition to the one that is served: the guard judges each step, and then what it
//! holds and any pin are applied.

use std::sync::Arc;

use nsswarm_core::access::{Facts, Policy};
use nsswarm_core::config::Source;
use nsswarm_core::guard::{Evidence, Step};
use nsswarm_core::history::MOST_LISTED;
use nsswarm_core::kinds::Counts;
use nsswarm_core::pin::Departed;
use nsswarm_core::{Changes, Delta, Edition, EditionId, PayloadDelta, Role};

use super::{Machine, Node};
use crate::legacy;

/// Editions that take a pass over all accounts to make, and seldom change.
#[derive(Default)]
pub(super) struct Derived {
    /// An edition of an earlier release, and the same in today's format.
    modernised: Option<(Edition, Edition)>,
    /// The edition to serve, after all that it was made of.
    served: Option<(Edition, Ingredients, Edition)>,
}

/// The ids of what each guard holds and of the pinned edition, and who has left since that.
type Ingredients = (Vec<String>, Option<EditionId>, Departed);

impl Derived {
    pub(super) fn forget_served(&mut self) {
        self.served = None;
    }

    fn modernised(&mut self, edition: &Edition) -> Edition {
        if !legacy::is_old(edition) {
            return edition.clone();
        }
        self.modernised
            .take_if(|(old, _)| !old.serves_the_same(edition));
        let convert = || (edition.clone(), legacy::modernised(edition));
        self.modernised.get_or_insert_with(convert).1.clone()
    }
}

impl<M: Machine> Node<M> {
    /// The latest edition, in today's format.
    pub(super) fn latest(&mut self) -> Option<Edition> {
        Some(self.derived.modernised(self.contents.latest.as_ref()?))
    }

    pub(super) fn edition_to_serve(&mut self) -> Option<Edition> {
        let latest = self.latest()?;
        let contents = &self.contents;
        let holds = contents.state.guards.iter().flat_map(|guard| &guard.hold);
        let holds = holds.map(|hold| hold.id.clone()).collect();
        let pinned = contents.pinned.as_ref().map(Edition::id);
        let ingredients = (holds, pinned, contents.state.departed.clone());
        let cached = &mut self.derived.served;
        cached.take_if(|(earlier, of, _)| !earlier.serves_the_same(&latest) || *of != ingredients);
        let make = || (latest.clone(), ingredients, contents.served(&latest));
        Some(Edition {
            skipped: Arc::clone(&latest.skipped),
            ..cached.get_or_insert_with(make).2.clone()
        })
    }

    /// Has the guard judge the step from the edition that was recorded last to the latest, which
    /// `steps` make up. Gives that step as the history keeps it.
    pub(super) fn judge_step(
        &mut self,
        steps: &[PayloadDelta],
        evidence: Option<&Evidence>,
    ) -> (Delta, Changes) {
        let Some(latest) = self.contents.latest.clone() else {
            return Default::default();
        };
        let earlier = self.journal.previous().unwrap_or(&latest).clone();
        let delta = Delta::joined(&earlier, &latest, steps);
        let (before, after) = (
            self.derived.modernised(&earlier),
            self.derived.modernised(&latest),
        );
        let is_converted = legacy::is_old(&earlier) || legacy::is_old(&latest);
        let converted = is_converted.then(|| Delta::between(&before, &after));

        // A head counts the logins of its fleet, and any other node its own.
        let host = self.host();
        let rules = |edition| Facts::of(edition).map(|facts| facts.rules.access.clone());
        let policy = match self.config.role() {
            Role::Head => Policy::default(),
            // The earlier edition must not be judged by the new rules.
            Role::Direct if rules(&before) != rules(&after) => Policy {
                own: None,
                host: Some(&host),
            },
            Role::Node | Role::Direct => Policy {
                own: Some(&self.config.access),
                host: Some(&host),
            },
        };
        let step = Step {
            source: "",
            others: &Counts::default(),
            before: &before,
            after: &after,
            delta: converted.as_ref().unwrap_or(&delta),
            policy,
            own_rules: &self.config.access,
        };
        let (pipeline, now) = (self.pipeline.as_ref(), self.machine.now());
        let logins = self
            .guards
            .take(&step, evidence, &self.config, pipeline, now);
        self.guards.copy_to(&mut self.contents);
        let state = &mut self.contents.state;
        let none = Evidence::default();
        let evidence = evidence.unwrap_or(&none);
        for blocks in [&mut state.blocks, &mut state.head_blocks] {
            blocks.follow([&before.snapshot, &after.snapshot], &evidence.renamed);
        }
        if let Some(pinned) = &self.contents.pinned {
            state.departed.note(pinned, step.delta, &evidence.replaced);
        }

        let mut changes = Changes::of(step.delta, &before, &after, &logins, MOST_LISTED);
        let ended_logins = state.guards[evidence.source.0].ended_logins();
        if let Some(ended_logins) = ended_logins.filter(|_| logins.gained == 0) {
            changes.summary += &format!("; {ended_logins}");
        }
        if legacy::is_old(&earlier) && !legacy::is_old(&latest) {
            return self.conversion(&latest, (delta, changes));
        }
        (delta, changes)
    }

    /// The `step` to the first edition in today's format. If the history ends in the same accounts
    /// in the old one, it goes on from there, though a pinned edition was served last.
    fn conversion(&mut self, latest: &Edition, mut step: (Delta, Changes)) -> (Delta, Changes) {
        let is_ldap = matches!(self.config.first_source(), Source::Ldap(_));
        if let Some(old) = legacy::in_old_layout(latest, is_ldap)
            && self.journal.go_on_from(&old)
        {
            step = (Delta::between(&old, latest), Changes::default());
        }
        if step.1.count == 0 {
            step.1.summary = "the same accounts, in another release's format".into();
        }
        step
    }
}
