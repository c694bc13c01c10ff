//! An edition: everything that a node serves at one moment.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::kinds::Counts;
use super::payload::{Payload, PayloadId};
use super::report::Skipped;

/// Data that is too large or too private for the snapshot that every process maps. It has a payload
/// and a file of its own. Deltas store the variants by number, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum Sidecar {
    /// A shadow table whose passwords are the hashes, and whose records are tagged with their
    /// entries' keys.
    Hashes,
    SshKeys,
    Automount,
    /// What the directory says on logins, the access rules, and the numbers of the shadow lines.
    Logins,
    /// Under a pin, what the pinned edition says on the users who have gained a login since.
    PinnedLogins,
    Sudo,
    Subids,
}

impl Sidecar {
    /// Those that are not secret, and so are in the history and in bundles.
    pub const SHARED: [Self; 6] = [
        Self::SshKeys,
        Self::Automount,
        Self::Logins,
        Self::PinnedLogins,
        Self::Sudo,
        Self::Subids,
    ];

    /// The name of its file, and its name in a bundle's manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hashes => "hashes",
            Self::SshKeys => "ssh-keys",
            Self::Automount => "automount-maps",
            Self::Logins => "logins",
            Self::PinnedLogins => "pinned-logins",
            Self::Sudo => "sudo-rules",
            Self::Subids => "subids",
        }
    }

    /// A secret sidecar is readable only by root and the daemon, and never leaves the node.
    pub fn is_secret(self) -> bool {
        self == Self::Hashes
    }

    /// Whether every user of the node may read it.
    pub fn is_public(self) -> bool {
        matches!(self, Self::SshKeys | Self::Automount | Self::Subids)
    }
}

pub type Sidecars = BTreeMap<Sidecar, Arc<Payload>>;

/// Names an edition in the history and in a pin. It follows from the content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EditionId(String);

impl EditionId {
    /// `sidecars` are the ids of those that are not secret, in order.
    pub fn of(snapshot: PayloadId, sidecars: impl IntoIterator<Item = PayloadId>) -> Self {
        let mut id = snapshot;
        for sidecar in sidecars {
            id = blake3::keyed_hash(id.as_bytes(), sidecar.as_bytes());
        }
        Self(id.to_string())
    }

    pub fn parse(text: impl AsRef<[u8]>) -> Option<Self> {
        Some(Self(blake3::Hash::from_hex(text).ok()?.to_string()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for EditionId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&self.0)
    }
}

/// Each payload that may leave the node: `None` for the snapshot, and then the shared sidecars.
pub fn shared_payloads() -> impl Iterator<Item = Option<Sidecar>> {
    std::iter::once(None).chain(Sidecar::SHARED.map(Some))
}

#[derive(Clone, Debug)]
pub struct Edition {
    pub snapshot: Arc<Payload>,
    /// A sidecar that is absent is not served.
    pub sidecars: Sidecars,
    /// Sorted. It is empty for an edition that was built elsewhere, or before a restart.
    pub skipped: Arc<Vec<Skipped>>,
    pub counts: Counts,
}

impl Edition {
    pub fn new(snapshot: Arc<Payload>, sidecars: Sidecars) -> Self {
        let mut edition = Self {
            snapshot,
            sidecars,
            skipped: Arc::default(),
            counts: Counts::default(),
        };
        edition.counts = Counts::of(&edition);
        edition
    }

    /// The edition of these payloads, where `None` marks the snapshot. `None` if that is missing.
    pub fn of_payloads(
        payloads: impl IntoIterator<Item = (Option<Sidecar>, Arc<Payload>)>,
    ) -> Option<Self> {
        let mut payloads = BTreeMap::from_iter(payloads);
        let snapshot = payloads.remove(&None)?;
        let sidecars = payloads.into_iter().filter_map(|(id, it)| Some((id?, it)));
        Some(Self::new(snapshot, sidecars.collect()))
    }

    /// The edition with another payload in the place of a sidecar, or with none there.
    pub fn with_sidecar(&self, sidecar: Sidecar, payload: Option<Arc<Payload>>) -> Self {
        let mut sidecars = self.sidecars.clone();
        sidecars.remove(&sidecar);
        sidecars.extend(payload.map(|payload| (sidecar, payload)));
        self.with_payloads(&self.snapshot, sidecars)
    }

    /// An edition of other payloads, which reports the same skipped entries.
    pub(crate) fn with_payloads(&self, snapshot: &Arc<Payload>, sidecars: Sidecars) -> Self {
        Self {
            skipped: Arc::clone(&self.skipped),
            ..Self::new(Arc::clone(snapshot), sidecars)
        }
    }

    pub fn sidecar(&self, sidecar: Sidecar) -> Option<&Arc<Payload>> {
        self.sidecars.get(&sidecar)
    }

    /// A sidecar, or with `None` the snapshot.
    pub fn payload(&self, sidecar: Option<Sidecar>) -> Option<&Arc<Payload>> {
        match sidecar {
            Some(sidecar) => self.sidecar(sidecar),
            None => Some(&self.snapshot),
        }
    }

    pub fn id(&self) -> EditionId {
        let sidecars = Sidecar::SHARED.map(|sidecar| self.sidecar(sidecar));
        let ids = sidecars.into_iter().flatten().map(|payload| payload.id);
        EditionId::of(self.snapshot.id, ids)
    }

    /// Whether both editions have the same snapshot and sidecars.
    pub fn serves_the_same(&self, other: &Self) -> bool {
        self.has_payloads(&other.snapshot, &other.sidecars)
    }

    pub fn has_payloads(&self, snapshot: &Payload, sidecars: &Sidecars) -> bool {
        let ids = |all: &Sidecars| Vec::from_iter(all.iter().map(|(name, it)| (*name, it.id)));
        self.snapshot.id == snapshot.id && ids(&self.sidecars) == ids(sidecars)
    }
}
