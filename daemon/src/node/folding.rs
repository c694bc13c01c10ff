//! Gives the latest edition's payloads new bases: when an overlay has grown large, and when a base
//! is in private memory though a live file has the same bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::{Base, Edition, Payload, Sidecar, Uptime};
use nsswarm_host::layers;

use super::{Machine, Node};
use crate::chore::Chore;

/// A bundle that was patched onto the old base may still arrive for this long.
const REMEMBERED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Folds {
    /// `None` is the snapshot.
    current: BTreeMap<Option<Sidecar>, Fold>,
    /// The hash of the base that was last tried for mapping, so that a failure is not repeated.
    tried: BTreeMap<Option<Sidecar>, blake3::Hash>,
}

struct Fold {
    /// What is being folded. Changes go on meanwhile.
    payload: Arc<Payload>,
    chore: Chore<Arc<Base>>,
    done: Option<(Arc<Base>, Uptime)>,
}

impl Folds {
    pub(super) fn is_busy(&self) -> bool {
        !self.current.is_empty()
    }

    /// The same edition on the bases that are ready. `None` if it needs none of them.
    pub(super) fn rebased(&self, edition: &Edition) -> Option<Edition> {
        let mut rebased: Option<Edition> = None;
        for (&sidecar, fold) in &self.current {
            if let Some(((base, _), payload)) = fold.done.as_ref().zip(edition.payload(sidecar))
                && !Arc::ptr_eq(base, payload.base())
                && let Some(payload) = payload.rebased(&fold.payload, base)
            {
                let edition = rebased.get_or_insert_with(|| edition.clone());
                match sidecar {
                    Some(sidecar) => drop(edition.sidecars.insert(sidecar, Arc::new(payload))),
                    None => edition.snapshot = Arc::new(payload),
                }
            }
        }
        rebased
    }

    /// What to make a new base of, if this payload should have one.
    fn wanted(&mut self, sidecar: Option<Sidecar>, payload: &Arc<Payload>) -> Option<Arc<Payload>> {
        let base = payload.base();
        // The simulation's sites are too small to fill an overlay.
        if payload.is_due_for_folding() || (cfg!(test) && payload.overlay().is_some()) {
            return Some(Arc::clone(payload));
        }
        let is_untried = || self.tried.insert(sidecar, base.hash) != Some(base.hash);
        (layers::is_worth_mapping(base) && { is_untried }())
            .then(|| Arc::new(Payload::whole(Arc::clone(base))))
    }
}

impl<M: Machine> Node<M> {
    /// Takes the bases that are ready, and begins those that are due. True if the edition is now
    /// served from other memory.
    pub(super) fn tend_folds(&mut self) -> bool {
        let now = self.machine.now().uptime;
        self.folds.current.retain(|_, fold| {
            if let Some(base) = fold.chore.result() {
                fold.done = Some((base, now));
            }
            fold.done
                .as_ref()
                .is_none_or(|(_, since)| now.since(*since) < REMEMBERED)
        });
        let Some(latest) = self.contents.latest.clone() else {
            return false;
        };
        if let Some(rebased) = self.folds.rebased(&latest) {
            if let Some(pipeline) = &mut self.pipeline {
                pipeline.relocate(&rebased);
            }
            self.contents.latest = Some(rebased);
            self.derived.forget_served();
            self.serve_again();
            return true;
        }
        let sidecars = latest.sidecars.iter().map(|(&name, it)| (Some(name), it));
        for (sidecar, payload) in sidecars.chain([(None, &latest.snapshot)]) {
            if self.folds.current.contains_key(&sidecar) {
                continue;
            }
            // Where there is no room for the live files, a base must not take any.
            let may_map = self.served.is_latest && self.served.warning.is_none();
            if let Some(payload) = self.folds.wanted(sidecar, payload)
                && let config = may_map.then_some(&*self.config)
                && let Some(chore) = self
                    .machine
                    .make_base(sidecar, Arc::clone(&payload), config)
            {
                let done = None;
                self.folds.current.insert(
                    sidecar,
                    Fold {
                        payload,
                        chore,
                        done,
                    },
                );
            }
        }
        false
    }
}
