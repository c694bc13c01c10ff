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
/// How long a payload stays on its base after there was no room for another.
const RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Folds {
    /// `None` is the snapshot.
    current: BTreeMap<Option<Sidecar>, Fold>,
    /// The hash of the base that was last tried for mapping. With no live file it stays private.
    tried: BTreeMap<Option<Sidecar>, blake3::Hash>,
    /// When a new base could not be written, within `RETRY_AFTER`.
    failed: BTreeMap<Option<Sidecar>, Uptime>,
}

struct Fold {
    /// What is being folded. Changes go on meanwhile.
    payload: Arc<Payload>,
    chore: Chore<Option<Arc<Base>>>,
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
        if !layers::is_worth_mapping(base) {
            return None;
        }
        let tried_before = self.tried.insert(sidecar, base.hash);
        (tried_before != Some(base.hash)).then(|| Arc::new(Payload::whole(Arc::clone(base))))
    }

    /// Takes the results of the chores that have ended, and forgets what is old enough.
    fn collect(&mut self, now: Uptime) {
        self.failed.retain(|_, at| now.since(*at) < RETRY_AFTER);
        self.current.retain(|&sidecar, fold| {
            match fold.chore.result() {
                Some(Some(base)) => fold.done = Some((base, now)),
                Some(None) => {
                    self.tried.remove(&sidecar);
                    self.failed.insert(sidecar, now);
                    return false;
                }
                None => {}
            }
            let done = fold.done.as_ref();
            done.is_none_or(|(_, at)| now.since(*at) < REMEMBERED)
        });
    }
}

impl<M: Machine> Node<M> {
    /// Takes the bases that are ready, and begins those that are due. True if the edition is now
    /// served from other memory.
    pub(super) fn tend_folds(&mut self) -> bool {
        self.folds.collect(self.machine.now().uptime);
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
            if self.folds.current.contains_key(&sidecar) || self.folds.failed.contains_key(&sidecar)
            {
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
