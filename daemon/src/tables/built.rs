//! The result of a build.

use std::sync::Arc;

use nsswarm_proto::snapshot::{Assembly, TooLarge};

use super::findings::Findings;
use crate::host::huge_pages;
use crate::model::edition::{Annex, Annexes, Edition};
use crate::model::payload::Payload;
use crate::model::skipped::Skipped;

/// Each payload of an edition. `None` is the snapshot.
pub(super) type Payloads = Vec<(Option<Annex>, Arc<Payload>)>;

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
        let mut annexes = Annexes::new();
        for (annex, payload) in payloads {
            match annex {
                None => snapshot = Some(payload),
                Some(annex) => drop(annexes.insert(annex, payload)),
            }
        }
        let snapshot = snapshot.expect("every build writes a snapshot");
        Self {
            edition: Edition::new(snapshot, annexes, skipped),
            findings,
        }
    }

    pub(super) fn payload(&self, annex: Option<Annex>) -> &Arc<Payload> {
        match annex {
            None => &self.edition.snapshot,
            Some(annex) => self
                .edition
                .annex(annex)
                .expect("the same rules serve the same annexes"),
        }
    }
}

pub(super) fn payload(assembly: &Assembly) -> Result<Arc<Payload>, TooLarge> {
    let bytes = assembly.finish_in(huge_pages::large_buffer)?;
    Ok(Arc::new(
        Payload::new(bytes).expect("a payload that was just assembled can be read"),
    ))
}
