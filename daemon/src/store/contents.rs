//! What a store holds.

use std::sync::Arc;

use nsswarm_core::SourceId;
use nsswarm_core::config::SITE_SOURCE;
use nsswarm_core::guard::{GuardState, Held};
use nsswarm_core::pin::{self, Departed};
use nsswarm_core::{
    Blocks, Edition, EditionId, HeldBundle, Leads, Moment, Progress, Replica, Revision, Uptime,
};
use serde::{Deserialize, Serialize};

/// All that a node needs to go on after a restart. A copy is cheap.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// Counts the commits.
    pub sequence: u64,
    pub uptime: Uptime,
    pub state: State,
    /// The edition that the source or the head gives, whatever is held or pinned.
    pub latest: Option<Edition>,
    /// What each guard holds.
    pub held: Vec<Arc<Held>>,
    /// The edition that `state.pin` names.
    pub pinned: Option<Edition>,
    /// By source.
    pub replicas: Vec<Option<Replica>>,
}

/// The small part of the contents, which each commit writes whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// By source. A bundle node has none.
    pub sources: Vec<Progress>,
    /// By source. A bundle node has one.
    pub guards: Vec<GuardState>,
    /// The bundle or the seed that the latest edition is from, if it is from one.
    pub bundle: Option<HeldBundle>,
    /// When a bundle node last asked a mirror with success.
    pub polled: Option<Moment>,
    /// Why a bundle node takes nothing from another head's edition.
    pub implausible_bundle: Option<String>,
    /// The blocks that were given on this node, and on a head those of its peers too.
    pub blocks: Blocks,
    /// The blocks that came with bundles, from any head, or with a seed.
    pub head_blocks: Blocks,
    pub pin: Option<EditionId>,
    /// Whether it is a `pin --logins`. A change of that alone must cause a commit.
    pub pins_logins: bool,
    pub departed: Departed,
    /// See `BundleInfo::forced`.
    pub forced: Option<u64>,
    /// Whether the directory has refused the bind of this node, or of its head, and has not been
    /// read since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_bind_refused: bool,
    /// On a head, the bundle that it signed last, or is about to.
    pub signed: Option<SignedState>,
    /// Why a block or a pin may have been lost. It stays until an admin has seen to it.
    pub loss: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SignedState {
    pub revision: Revision,
    /// A hash of what the revision stands for. Anything else needs a new one.
    pub digest: String,
}

impl Contents {
    /// The id of the latest password hashes, if anybody has one.
    pub(crate) fn hashes(&self) -> Option<blake3::Hash> {
        Some(super::files::hashes_of(self.latest.as_ref()?)?.id)
    }

    /// The edition to serve, where `latest` is in today's format.
    pub(crate) fn served(&self, latest: &Edition) -> Edition {
        let guarded = self
            .held
            .iter()
            .fold(latest.clone(), |edition, held| held.applied_to(&edition));
        match self.pinned.as_ref().filter(|_| self.state.pin.is_some()) {
            Some(pinned) => pin::applied(pinned, &self.state.departed, &guarded),
            None => guarded,
        }
    }
}

impl State {
    /// When all of the latest edition was last known to be current. A later directory that has
    /// never been served is no part of it. The cluster's own files count only where they are all.
    pub(crate) fn checked(&self) -> Option<Moment> {
        if let Some(bundle) = &self.bundle {
            return Some(bundle.checked);
        }
        let (first, later) = self.sources.split_first()?;
        if first.checked.is_none() && !first.is_added {
            return None;
        }
        let later = later.iter().filter(|progress| progress.name != SITE_SOURCE);
        let checks = later.chain([first]).filter_map(|progress| progress.checked);
        checks.min_by_key(|moment| moment.uptime)
    }

    pub(crate) fn leads(&self) -> Leads {
        if let Some(bundle) = &self.bundle {
            return bundle.info.leads.clone();
        }
        let mut leads = Leads::new();
        for progress in self.sources.iter().filter(|it| it.name != SITE_SOURCE) {
            if let Some((own, of_all)) = progress.checked.zip(self.checked()) {
                leads.insert(progress.name.clone(), own.uptime.since(of_all.uptime));
            }
        }
        if leads.len() < 2 {
            leads.clear();
        }
        leads
    }

    /// Why the guard of a source holds, if it does.
    pub(crate) fn hold_cause(&self, source: SourceId) -> Option<&String> {
        self.guards.get(source.0)?.cause()
    }

    /// The blocks in force.
    pub(crate) fn all_blocks(&self) -> Blocks {
        self.blocks.together_with(&self.head_blocks)
    }

    /// Makes the blocks of heads this node's own.
    pub(crate) fn take_over_blocks(&mut self) {
        self.blocks.merge(&std::mem::take(&mut self.head_blocks));
    }

    /// Notes that the latest edition is not the one that the stored replicas give.
    pub(crate) fn outdate_replicas(&mut self) {
        for progress in &mut self.sources {
            progress.is_outdated = true;
        }
    }
}
