//! An edition: everything that a node serves at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::kinds::Counts;
use super::payload::Payload;
use super::skipped::Skipped;

/// Data that is too large or too private for the snapshot that every process maps. It has a payload and a file of its
/// own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sidecar {
    /// A shadow table whose passwords are the hashes, and whose records are tagged with their entries' keys.
    Hashes,
    SshKeys,
    Automount,
}

impl Sidecar {
    pub const ALL: [Self; 3] = [Self::Hashes, Self::SshKeys, Self::Automount];

    /// The name of its file, and its name in a bundle's manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Hashes => "hashes",
            Self::SshKeys => "ssh-keys",
            Self::Automount => "automount-maps",
        }
    }

    /// A secret sidecar is readable only by root and the daemon, and never leaves the node.
    pub fn is_secret(self) -> bool {
        self == Self::Hashes
    }
}

pub type Sidecars = BTreeMap<Sidecar, Arc<Payload>>;

#[derive(Clone)]
pub struct Edition {
    pub snapshot: Arc<Payload>,
    /// A sidecar that is absent is not served.
    pub sidecars: Sidecars,
    /// Sorted. It is empty for an edition that was built elsewhere, or before a restart.
    pub skipped: Arc<Vec<Skipped>>,
    pub counts: Counts,
}

impl Edition {
    pub fn new(snapshot: Arc<Payload>, sidecars: Sidecars, skipped: Arc<Vec<Skipped>>) -> Self {
        let mut edition = Self {
            snapshot,
            sidecars,
            skipped,
            counts: Counts::default(),
        };
        edition.counts = Counts::of(&edition);
        edition
    }

    pub fn sidecar(&self, sidecar: Sidecar) -> Option<&Arc<Payload>> {
        self.sidecars.get(&sidecar)
    }

    /// A sidecar, or with `None` the snapshot.
    pub fn payload(&self, sidecar: Option<Sidecar>) -> Option<&Payload> {
        match sidecar {
            Some(sidecar) => self.sidecar(sidecar).map(|payload| &**payload),
            None => Some(&self.snapshot),
        }
    }

    /// Names the edition in the history. It is the snapshot's id, unless there are sidecars that are not secret.
    pub fn id(&self) -> String {
        let mut id = self.snapshot.id;
        for (sidecar, payload) in &self.sidecars {
            if !sidecar.is_secret() {
                id = blake3::keyed_hash(id.as_bytes(), payload.id.as_bytes());
            }
        }
        id.to_string()
    }

    /// Whether both editions have the same snapshot and sidecars.
    pub fn serves_the_same(&self, other: &Self) -> bool {
        let same_sidecar = |sidecar| {
            self.sidecar(sidecar).map(|own| own.id)
                == other.sidecar(sidecar).map(|theirs| theirs.id)
        };
        self.snapshot.id == other.snapshot.id && Sidecar::ALL.into_iter().all(same_sidecar)
    }
}
