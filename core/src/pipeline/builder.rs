//! Makes the edition that a change of one replica would give, and keeps the latest one.

use nsswarm_proto::Table;
use nsswarm_proto::snapshot::{MAX_PAYLOAD, TooLarge};

use crate::delta::{Delta, PayloadDelta};
use crate::edition::Edition;
use crate::entries::{Entries, EntryKind, Packed};
use crate::failure::Failure;
use crate::kinds::Counts;
use crate::merge::{Merge, Merged, Placed, ReplicaChange, Reserved};
use crate::packed::SourceId;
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
    /// By `SourceId`, what each source's changes have added to the edition's counts.
    shares: Vec<Counts>,
    /// The deltas of the steps that were accepted since they were last taken.
    pub steps: Vec<PayloadDelta>,
}

/// All that an edition is to be built of.
#[derive(Clone)]
pub(super) struct Inputs {
    /// By `SourceId`. A source that is not to be served yet has `None`.
    pub replicas: Vec<Option<Entries>>,
    pub rules: Rules,
}

/// An edition that has been built, and is not accepted yet.
pub(super) struct Proposal {
    merge: Merge,
    rules: Rules,
    /// It is `None` only while the first source is being built.
    built: Option<Built>,
    shares: Vec<Counts>,
    steps: Vec<PayloadDelta>,
}

impl Builder {
    pub(super) fn new(
        rules: Rules,
        latest: Option<Edition>,
        reserved: Vec<Reserved>,
        placed: Placed,
    ) -> Self {
        Self {
            merge: Merge::new(&rules, reserved, placed),
            latest: Latest::Waiting(latest),
            shares: vec![Counts::default(); rules.sources.len()],
            steps: Vec::new(),
            rules,
        }
    }

    pub(super) fn edition(&self) -> Option<&Edition> {
        match &self.latest {
            Latest::Waiting(edition) => edition.as_ref(),
            Latest::Built(built) => Some(&built.edition),
        }
    }

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self.latest, Latest::Waiting(_))
    }

    /// Whether the edition was built with the entries of this source.
    pub(super) fn serves(&self, source: SourceId) -> bool {
        !self.is_waiting() && self.merge.has(source)
    }

    pub(super) fn share(&self, source: SourceId) -> &Counts {
        &self.shares[source.0]
    }

    /// Builds the edition of `inputs`. Of the replicas that are merged already, only that of
    /// `change` may differ.
    pub(super) fn propose(
        &self,
        inputs: Inputs,
        change: Option<(SourceId, &Changed)>,
    ) -> Result<Proposal, Failure> {
        let continued = self.continued().filter(|it| it.rules == inputs.rules);
        let is_continued = continued.is_some();
        let mut next = continued.unwrap_or_else(|| Proposal {
            merge: Merge::new(
                &inputs.rules,
                self.merge.reserved().into(),
                self.merge.placed().clone(),
            ),
            built: None,
            shares: vec![Counts::default(); inputs.replicas.len()],
            steps: Vec::new(),
            rules: inputs.rules,
        });
        match change.filter(|(source, _)| next.merge.has(*source)) {
            Some((source, changed)) if changed.has_substance() => {
                let Changed {
                    entries,
                    removed,
                    put,
                    ..
                } = changed;
                next.change(&ReplicaChange {
                    source,
                    entries,
                    removed,
                    put,
                })?;
            }
            Some((source, changed)) => next.merge.relocate(source, &changed.entries),
            None => {}
        }
        // The sources join one by one, which tells the share of each.
        for (source, replica) in SourceId::all().zip(&inputs.replicas) {
            if let Some(entries) = replica.as_ref().filter(|_| !next.merge.has(source)) {
                let removed = &Entries::default();
                next.change(&ReplicaChange {
                    source,
                    entries,
                    removed,
                    put: entries,
                })?;
            }
        }
        if !is_continued {
            let delta = self
                .edition()
                .map(|old| Delta::between(old, next.edition()));
            next.steps = delta.unwrap_or_default().into_steps().into_iter().collect();
        }
        Ok(next)
    }

    /// Withholds what the sources have `reserved`, and nothing else. Gives a source whose entries
    /// have come or gone by that, if any has.
    pub(super) fn reserve(&mut self, reserved: Vec<Reserved>) -> Option<SourceId> {
        let merged = self.merge.with_reserved(reserved, &self.rules);
        let source = merged.put.packed().next().map(Packed::source);
        let Some(mut next) = self.continued() else {
            self.merge = merged.merge;
            return None;
        };
        // Entries that no longer fit into the snapshot stay withheld.
        next.take(merged, source.unwrap_or_default()).ok()?;
        self.accept(next);
        source
    }

    /// A proposal that changes nothing yet.
    fn continued(&self) -> Option<Proposal> {
        let Latest::Built(built) = &self.latest else {
            return None;
        };
        Some(Proposal {
            merge: self.merge.clone(),
            rules: self.rules.clone(),
            built: Some(built.clone()),
            shares: self.shares.clone(),
            steps: Vec::new(),
        })
    }

    pub(super) fn accept(&mut self, proposal: Proposal) {
        self.merge = proposal.merge;
        self.rules = proposal.rules;
        self.latest = Latest::Built(proposal.built.expect(HAS_A_SOURCE));
        self.shares = proposal.shares;
        self.steps.extend(proposal.steps);
    }
}

const HAS_A_SOURCE: &str = "the inputs have a replica";

impl Proposal {
    pub(super) fn edition(&self) -> &Edition {
        &self.built.as_ref().expect(HAS_A_SOURCE).edition
    }

    pub(super) fn share(&self, source: SourceId) -> &Counts {
        &self.shares[source.0]
    }

    pub(super) fn merge(&self) -> &Merge {
        &self.merge
    }

    fn change(&mut self, change: &ReplicaChange) -> Result<(), Failure> {
        let was_served = |entry: Packed| {
            let table = if entry.kind() == EntryKind::User {
                Table::Users
            } else {
                Table::Groups
            };
            let name = self.rules.served_name(entry);
            let served = self
                .built
                .as_ref()
                .and_then(|it| it.edition.snapshot.named(table, &name));
            served.is_some_and(|record| Some(record.id()) == crate::merge::id_of(entry))
        };
        let merged = self.merge.after(change, &was_served, &self.rules);
        self.take(merged, change.source)
    }

    /// Builds what has changed in the merge, on account of `source`.
    fn take(&mut self, merged: Merged, source: SourceId) -> Result<(), Failure> {
        let Merged {
            merge,
            removed,
            put,
        } = merged;
        self.merge = merge;
        let entries = self.merge.entries();
        let mut before = Counts::default();
        let built = match &self.built {
            Some(_) if removed.is_empty() && put.is_empty() => return Ok(()),
            Some(earlier) => {
                before.clone_from(&earlier.edition.counts);
                let updated = tables::update(earlier, entries, &removed, &put, &self.rules);
                let (built, delta) = updated.map_err(too_large)?;
                self.steps.extend(delta.into_steps());
                built
            }
            None => tables::build(entries, &self.rules).map_err(too_large)?,
        };
        let share = &mut self.shares[source.0];
        *share = share.plus(&built.edition.counts).beyond(&before);
        self.built = Some(built);
        Ok(())
    }
}

fn too_large(_: TooLarge) -> Failure {
    Failure::rejected(format!(
        "the snapshot would be over the limit of {} MiB; fetch less, or lower nesting",
        MAX_PAYLOAD >> 20
    ))
}
