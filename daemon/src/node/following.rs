//! What a node takes from bundles and seeds.

use nsswarm_core::guard::{self, Evidence};
use nsswarm_core::{HeldBundle, PayloadDelta, RequestId, Role, Sidecar, SyncOutcome, SyncRequest};

use super::{Machine, Node};
use crate::bundle::Offer;
use crate::legacy;

/// What a bundle node knows of its last bundles beyond what is stored.
#[derive(Default)]
pub(super) struct Following {
    /// The deltas that came with bundles since the last commit.
    pub steps: Vec<PayloadDelta>,
    /// The sidecars that this node wants and the head does not publish.
    pub lacking: Vec<Sidecar>,
    /// The last forced request. Earlier ones may bring what the admin wanted to be rid of.
    last_forced: RequestId,
}

impl<M: Machine> Node<M> {
    /// The offer was checked against what the node held when it asked. Requests overlap, so it is
    /// checked again.
    ///
    /// A node trusts its head's guard within one line. For the step to another line it adds to the
    /// `evidence` for its own.
    pub(super) fn take_bundle(
        &mut self,
        request: &SyncRequest,
        offer: Offer,
        evidence: &mut Option<Evidence>,
    ) -> SyncOutcome {
        let latest = self.latest();
        let state = &mut self.contents.state;
        // A seed is older than any head's guard.
        let has_followed = state.polled.is_some();
        if request.forces_all() {
            self.following.last_forced = request.id;
        }
        if !request.is_lookup() {
            state.polled = Some(request.sent);
        }
        state.head_blocks.merge(&offer.blocks);
        let held = state.bundle.as_ref().filter(|_| !request.forces_all());
        let is_older =
            held.is_some_and(|held| held.admit(&offer.info, request.sent.uptime).is_err());
        if request.id < self.following.last_forced || is_older {
            return SyncOutcome::Replaced;
        }
        if legacy::is_old(&offer.edition) {
            state.head_blocks.forget_undated();
            state
                .head_blocks
                .merge(&legacy::blocks_in(&offer.edition.snapshot));
        }

        if held.is_none_or(|held| held.is_forced_by(&offer.info)) {
            evidence.get_or_insert_default().is_forced = true;
        } else if has_followed
            && held.is_some_and(|held| held.info.revision.line != offer.info.revision.line)
        {
            if let Some(cause) =
                guard::implausible(latest.as_ref(), &offer.edition, 0, request.sent)
            {
                state.implausible_bundle =
                    Some(format!("the head is new or rebuilt, and {cause} there"));
                return SyncOutcome::Refused;
            }
            let evidence = evidence.get_or_insert_default();
            evidence.is_full = true;
            evidence.is_blind = true;
        }
        state.is_bind_refused = offer.info.is_bind_refused;
        state.bundle = Some(match held {
            Some(held) => held.then(offer.info, offer.blocks, request.sent),
            None => HeldBundle::first(offer.info, offer.blocks, request.sent),
        });
        state.implausible_bundle = None;
        self.contents.latest = self.folds.rebased(&offer.edition).or(Some(offer.edition));
        self.following.steps.extend(offer.steps);
        self.following.lacking = offer.lacking;
        SyncOutcome::Replaced
    }

    /// Serves a seed, unless there is data by now, or the node has served later data than that.
    pub(crate) fn take_seed(&mut self, seed: Offer) {
        let now = self.machine.now();
        let state = &mut self.contents.state;
        let is_older = match (&state.bundle, state.checked()) {
            (Some(held), _) => held.admit(&seed.info, now.uptime).is_err(),
            (None, checked) => checked.is_some_and(|it| it.wall > seed.info.revision.checked.wall),
        };
        if self.contents.latest.is_some() || is_older {
            return;
        }
        let role = self.config.role();
        let blocks = match role {
            Role::Head => &mut state.blocks,
            Role::Node | Role::Direct => &mut state.head_blocks,
        };
        blocks.merge(&seed.all_blocks());
        state.bundle = Some(HeldBundle::first(seed.info, seed.blocks, now));
        // A head's nodes may have that data already, so its guard measures against it.
        self.adopt(seed.edition, None, role == Role::Head);
        self.commit_and_serve(None);
    }
}
