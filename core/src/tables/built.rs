//! The result of a build.

use std::sync::Arc;

use nsswarm_proto::snapshot::{Assembly, TooLarge};

use super::findings::Findings;
use crate::edition::{Edition, Sidecar, Sidecars};
use crate::payload::Payload;
use crate::skipped::Skipped;

/// Makes an empty buffer of at least this capacity, for a payload. The daemon gives it huge pages.
pub type Allocate = fn(usize) -> Vec<u8>;

/// Each payload of an edition. `None` is the snapshot.
pub(super) type Payloads = Vec<(Option<Sidecar>, Arc<Payload>)>;

/// An edition, with what the next update needs to know of how it came about.
#[derive(Clone)]
pub struct Built {
    pub edition: Edition,
    pub(super) findings: Arc<Findings>,
}

impl Built {
    pub(super) fn new(payloads: Payloads, findings: Findings) -> Self {
        let skipped = Arc::new(findings.skipped());
        Self::with_skipped(payloads, Arc::new(findings), skipped)
    }

    pub(super) fn with_skipped(
        payloads: Payloads,
        findings: Arc<Findings>,
        skipped: Arc<Vec<Skipped>>,
    ) -> Self {
        let mut snapshot = None;
        let mut sidecars = Sidecars::new();
        for (sidecar, payload) in payloads {
            match sidecar {
                None => snapshot = Some(payload),
                Some(sidecar) => drop(sidecars.insert(sidecar, payload)),
            }
        }
        let snapshot = snapshot.expect("every build writes a snapshot");
        Self {
            edition: Edition::new(snapshot, sidecars, skipped),
            findings,
        }
    }

    pub(super) fn payload(&self, sidecar: Option<Sidecar>) -> &Arc<Payload> {
        match sidecar {
            None => &self.edition.snapshot,
            Some(sidecar) => self
                .edition
                .sidecar(sidecar)
                .expect("the same rules serve the same sidecars"),
        }
    }
}

pub(super) fn payload(assembly: &Assembly, allocate: Allocate) -> Result<Arc<Payload>, TooLarge> {
    let bytes = assembly.finish_in(allocate)?;
    Ok(Arc::new(
        Payload::new(bytes).expect("a payload that was just assembled can be read"),
    ))
}
