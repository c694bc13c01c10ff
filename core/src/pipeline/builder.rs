//! Makes the edition that a change of one replica would give, and keeps the latest one.

use nsswarm_proto::snapshot::{MAX_PAYLOAD, TooLarge};

use super::SourceId;
use crate::delta::{Delta, PayloadDelta};
use crate::edition::Edition;
use crate::failure::Failure;
use crate::merge::Merge;
use crate::replica::Changed;
use crate::tables::{self, Built, Rules};

pub(super) enum Latest {
    /// There is no edition that changes could be applied to. There may be one to serve meanwhile,
    /// from a seed or from the store.
    Waiting(Option<Edition>),
    /// What the rules make of the merge.
    Built(Built),
}

pub(super) struct Builder {
    pub rules: Rules,
    pub merge: Merge,
    pub latest: Latest,
    /// The deltas of the steps that were accepted since they were last taken.
    pub steps: Vec<PayloadDelta>,
}

/// An edition that has been built, and is not accepted yet.
pub(super) struct Proposal {
    merge: Merge,
    rules: Rules,
    built: Built,
    delta: Delta,
}

impl Builder {
    pub(super) fn edition(&self) -> Option<&Edition> {
        match &self.latest {
            Latest::Waiting(edition) => edition.as_ref(),
            Latest::Built(built) => Some(&built.edition),
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.latest, Latest::Waiting(_))
    }

    /// Builds the edition after `changed`. `logins` says whether the entries then tell who may
    /// log in.
    pub(super) fn propose(
        &self,
        source: SourceId,
        changed: &Changed,
        logins: bool,
    ) -> Result<Proposal, Failure> {
        let (merge, removed, put) = self.merge.after(source, changed);
        let entries = merge.entries();
        let rules = Rules {
            logins,
            ..self.rules.clone()
        };
        let (built, delta) = match &self.latest {
            Latest::Built(built) if rules == self.rules && !changed.has_substance() => {
                (built.clone(), Delta::default())
            }
            Latest::Built(built) if rules == self.rules => {
                tables::update(built, &entries, &removed, &put, &rules).map_err(too_large)?
            }
            _ => {
                let built = tables::build(&entries, &rules).map_err(too_large)?;
                let delta = self
                    .edition()
                    .map(|old| Delta::between(old, &built.edition));
                (built, delta.unwrap_or_default())
            }
        };
        Ok(Proposal {
            merge,
            rules,
            built,
            delta,
        })
    }

    pub(super) fn accept(&mut self, proposal: Proposal) {
        self.merge = proposal.merge;
        self.rules = proposal.rules;
        self.latest = Latest::Built(proposal.built);
        self.steps.extend(proposal.delta.into_steps());
    }
}

impl Proposal {
    pub(super) fn edition(&self) -> &Edition {
        &self.built.edition
    }
}

fn too_large(_: TooLarge) -> Failure {
    Failure::rejected(format!(
        "the snapshot would be over the limit of {} MiB; fetch less, or lower nesting",
        MAX_PAYLOAD >> 20
    ))
}
