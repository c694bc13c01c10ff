//! The result of a build.

use std::sync::Arc;

use super::findings::Findings;
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;
use crate::skipped::Skipped;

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
        let edition = Edition::of_payloads(payloads).expect("every build writes a snapshot");
        Self {
            edition: Edition { skipped, ..edition },
            findings,
        }
    }
}
