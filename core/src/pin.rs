//! A pin: an earlier edition that is served in the place of the latest.

use std::sync::Arc;

use nsswarm_proto::snapshot::Assembly;
use nsswarm_proto::{Part, Section};

use crate::edition::{Edition, EditionId, Sidecar};
use crate::payload::Payload;

const ACCESS: Part = Part::Section(Section::Access);

#[derive(Clone)]
pub struct Pin {
    /// The edition's id in the history.
    pub id: EditionId,
    pub edition: Edition,
}

impl Pin {
    /// The edition to serve, where `latest` is what the source gives.
    ///
    /// A pin takes back the directory's records alone. The access lists and the password hashes
    /// stay the latest.
    pub fn applied_to(&self, latest: &Edition) -> Edition {
        let mut sidecars = latest.sidecars.clone();
        for sidecar in Sidecar::PUBLIC {
            if let Some(pinned) = self.edition.sidecar(sidecar)
                && let Some(payload) = sidecars.get_mut(&sidecar)
            {
                *payload = Arc::clone(pinned);
            }
        }
        let mut snapshot = Arc::clone(&self.edition.snapshot);
        if let Some(access) = latest.snapshot.part(ACCESS)
            && snapshot.part(ACCESS) != Some(access)
        {
            snapshot = Arc::new(with_access(&snapshot, access, &latest.snapshot));
        }
        Edition {
            skipped: Arc::clone(&latest.skipped),
            ..Edition::new(snapshot, sidecars)
        }
    }
}

/// `snapshot` with these access records. A section that it lacks comes from `latest`.
pub fn with_access(snapshot: &Payload, access: &[u8], latest: &Payload) -> Payload {
    let mut assembly = Assembly::new(snapshot.snapshot().folds_case());
    for part in Part::all() {
        if part == ACCESS {
            assembly.append(part, access);
        } else if let Some(records) = snapshot.part(part).or_else(|| latest.part(part)) {
            assembly.append(part, records);
        }
    }
    Payload::assemble(&assembly, Vec::with_capacity).expect("a few rules more fit in a payload")
}
