//! What a store holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use nsswarm_core::pin::Pin;
use nsswarm_core::{
    Blocks, Edition, EditionId, GuardState, HeldBundle, Moment, Progress, Replica, Revision, Uptime,
};
use serde::{Deserialize, Serialize};

/// All that a node needs to go on after a restart. A copy is cheap.
#[derive(Clone, Default)]
pub(crate) struct Contents {
    /// Counts the commits.
    pub sequence: u64,
    pub uptime: Uptime,
    pub state: State,
    /// The edition that the source or the head gives, whatever is pinned.
    pub latest: Option<Edition>,
    /// The edition that `state.pin` names.
    pub pinned: Option<Edition>,
    /// By source.
    pub replicas: Vec<StoredReplica>,
}

/// The small part of the contents, which each commit writes whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// By source. A bundle node has none.
    pub sources: Vec<(Progress, GuardState)>,
    /// The bundle or the seed that the latest edition is from, if it is from one.
    pub bundle: Option<HeldBundle>,
    /// When a bundle node last asked a mirror with success.
    pub polled: Option<Moment>,
    /// The users who were blocked on this node.
    pub blocks: Blocks,
    pub pin: Option<EditionId>,
    /// Blocked names, each with another name that its user has in the pinned edition.
    pub earlier_names: BTreeSet<(Vec<u8>, Vec<u8>)>,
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

#[derive(Clone, Default)]
pub(crate) struct StoredReplica {
    pub replica: Option<Replica>,
    /// See `StoredSource::refused`.
    pub refused: Arc<Vec<u64>>,
}

impl Contents {
    /// The id of the latest password hashes, if anybody has one.
    pub(crate) fn hashes(&self) -> Option<blake3::Hash> {
        Some(super::files::hashes_of(self.latest.as_ref()?)?.id)
    }

    pub(crate) fn pin(&self) -> Option<Pin> {
        Some(Pin {
            id: self.state.pin.clone()?,
            edition: self.pinned.clone()?,
        })
    }

    /// The edition to serve.
    pub(crate) fn served(&self) -> Option<Edition> {
        let latest = self.latest.as_ref()?;
        match self.pin() {
            Some(pin) => Some(pin.applied_to(latest)),
            None => Some(latest.clone()),
        }
    }
}

impl State {
    /// When the latest edition was last known to be current.
    pub(crate) fn checked(&self) -> Option<Moment> {
        if let Some(bundle) = &self.bundle {
            return Some(bundle.checked);
        }
        let checks = self.sources.iter().map(|(progress, _)| progress.checked);
        checks.min_by_key(|checked| checked.map(|moment| moment.uptime))?
    }

    /// The blocks in force.
    pub(crate) fn all_blocks(&self) -> Blocks {
        let earlier_names = self.earlier_names.iter().map(|(_, name)| &name[..]);
        self.given_blocks().union(&earlier_names.collect())
    }

    /// The blocks that were given on this node, and those that came with its bundle.
    pub(crate) fn given_blocks(&self) -> Blocks {
        match &self.bundle {
            Some(bundle) => self.blocks.union(&bundle.blocks),
            None => self.blocks.clone(),
        }
    }

    /// Notes that the latest edition is not the one that the stored replicas give.
    pub(crate) fn outdate_replicas(&mut self) {
        for (progress, _) in &mut self.sources {
            progress.is_outdated = true;
        }
    }
}
