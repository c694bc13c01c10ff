//! When a head may sign, and under which revision.
//!
//! Before it signs anything, a head inspects the folder that it publishes to. A bundle there which
//! its store does not know is a sign of an earlier life. The head then takes that bundle's blocks,
//! pin and edition back, or signs nothing.

use std::cmp::Ordering;

use nsswarm_core::pin::Departed;
use nsswarm_core::{Edition, LineId, Revision, Role, Sidecar, SyncPosition};

use super::{Machine, Node};
use crate::bundle::{Offer, Published};
use crate::legacy;
use crate::store::SignedState;

pub(super) enum Inspection {
    Pending,
    /// The head may sign. A new line follows the bundle that was found.
    Passed(Option<Revision>),
    Failed(String, Option<Revision>),
}

/// What a head's store knows of its own bundles.
#[derive(Clone, Default)]
pub(crate) struct OwnLine {
    signed: Option<Revision>,
    /// Whether the store has the edition, the blocks and the pin of that revision.
    is_whole: bool,
}

impl OwnLine {
    /// Whether the bundle of this revision has anything that the store lacks.
    pub(crate) fn lacks(&self, found: &Revision) -> bool {
        let signed = self.signed.as_ref();
        match signed.and_then(|own| own.order_by_line(found)) {
            Some(Ordering::Greater) => false,
            Some(Ordering::Equal) => !self.is_whole,
            Some(Ordering::Less) | None => true,
        }
    }
}

impl<M: Machine> Node<M> {
    pub(super) fn own_line(&self) -> OwnLine {
        let state = &self.contents.state;
        OwnLine {
            signed: state.signed.as_ref().map(|signed| signed.revision.clone()),
            is_whole: self.contents.latest.is_some() && state.loss.is_none(),
        }
    }

    /// Whether a head has no need to inspect its folder.
    pub(super) fn is_in_order(&self) -> bool {
        matches!(self.inspection, Inspection::Passed(_)) && self.contents.state.loss.is_none()
    }

    pub(crate) fn take_published(&mut self, published: Published) {
        // A copied store has begun a line in which it has signed nothing yet.
        let signed = self.contents.state.signed.as_ref();
        let has_line = signed.is_some_and(|signed| !signed.revision.is_beginning());
        self.inspection = match published {
            Published::NothingNew(found) => Inspection::Passed(found),
            // The reading began before an admin's `refresh --force`, which has settled the matter.
            Published::Unusable(..) if self.is_in_order() => return,
            // A head that has its store mends its folder, as after a change of its key.
            Published::Unusable(_, None) if has_line => Inspection::Passed(None),
            Published::Unusable(cause, None) => Inspection::Failed(cause, None),
            Published::Unusable(cause, Some((found, blocks))) => {
                self.contents.state.blocks.merge(&blocks);
                Inspection::Failed(cause, Some(found))
            }
            Published::Intact(offer) => {
                let found = offer.info.revision.clone();
                if self.own_line().lacks(&found) {
                    self.take_back(*offer);
                }
                Inspection::Passed(Some(found))
            }
        };
        self.commit_and_serve(None);
    }

    /// Goes on from a bundle of an earlier life, in a new line.
    fn take_back(&mut self, offer: Offer) {
        let found = &offer.info.revision;
        tracing::info!("going on from the bundle in the folder, with its blocks and its pin");
        let state = &mut self.contents.state;
        state.blocks.merge(&offer.all_blocks());
        let own = state.signed.take();
        let is_own_later = own.is_some_and(|own| own.revision.order(found) == Ordering::Greater);
        if is_own_later && self.contents.latest.is_some() {
            return;
        }
        let own = self
            .contents
            .pinned
            .as_ref()
            .or(self.contents.latest.as_ref());
        let is_served = own.is_some_and(|own| legacy::is_old_form_of(&offer.edition, own))
            || self.edition_to_serve().as_ref().map(Edition::id) == Some(offer.edition.id());
        let state = &mut self.contents.state;
        if offer.info.pinned != state.pin {
            state.pin = offer.info.pinned;
            state.departed = Departed::default();
            self.contents.pinned =
                state
                    .pin
                    .as_ref()
                    .map(|_| match legacy::is_old(&offer.edition) {
                        true => legacy::pinned(&offer.edition),
                        false => offer.edition.clone(),
                    });
        }
        let edition = legacy::modernised(&offer.edition);
        state.forced = offer.info.forced;
        state.loss = None;
        state.bundle = None;
        if !is_served || state.checked().is_none() {
            let checked = self.machine.now().at_wall(found.checked.wall);
            self.adopt(
                edition.with_sidecar(Sidecar::PinnedLogins, None),
                Some(checked),
                true,
            );
        }
    }

    /// An admin has forced a full sync, and so taken note of whatever was lost.
    pub(super) fn forgive_loss(&mut self) {
        self.contents.state.loss = None;
        if let Inspection::Failed(_, found) = &mut self.inspection {
            self.inspection = Inspection::Passed(found.take());
            self.contents.state.signed = None;
        }
    }

    /// Why a head withholds its signature until an admin acts.
    pub(super) fn withholding(&self) -> Option<String> {
        match &self.inspection {
            Inspection::Failed(cause, _) => Some(format!(
                "this head signs nothing, since its folder shows an earlier bundle that cannot be \
                 read: {cause}. Restore the folder; or compare the blocks and counts with a \
                 node's, and run `nsswarm refresh --force`"
            )),
            Inspection::Pending | Inspection::Passed(_) => None,
        }
    }

    /// Whether a head has an edition of its own to sign, and nothing speaks against it.
    pub(super) fn may_sign(&self) -> bool {
        let state = &self.contents.state;
        self.config.role() == Role::Head
            && matches!(self.inspection, Inspection::Passed(_))
            && self.contents.latest.is_some()
            && state.checked().is_some()
            && state.loss.is_none()
            && state.bundle.is_none()
    }

    /// The revision under which to publish the contents, if this node may. It is new if they have
    /// changed, and is committed with them.
    pub(super) fn revise(&mut self) -> Option<Revision> {
        let Inspection::Passed(found) = &self.inspection else {
            return None;
        };
        if !self.may_sign() {
            return None;
        }
        let found = found.clone();
        let served = self.edition_to_serve()?.id();
        let state = &mut self.contents.state;
        let checked = state.checked()?;
        let content = (
            served,
            &state.blocks,
            &state.pin,
            state.forced,
            state.is_bind_refused,
            state.leads(),
            checked.wall,
        );
        let content = serde_json::to_vec(&content).expect("the state is plain data");
        let digest = format!("{:.32}", blake3::hash(&content).to_hex());

        let own = state.signed.take();
        let last = match own {
            Some(own) if own.revision.line != LineId::NONE && own.digest == digest => {
                return Some(state.signed.insert(own).revision.clone());
            }
            Some(own) if own.revision.line != LineId::NONE => own.revision,
            _ => match found {
                Some(found) => found.continued_in(self.machine.new_line()),
                None => Revision::first_of(self.machine.new_line()),
            },
        };
        // An edition that was taken back from the folder has no sync cookie, and keeps its place.
        let mut position = SyncPosition::new();
        let mut has_cookie = false;
        for (id, (source, progress)) in self.config.directories().zip(&state.sources).enumerate() {
            has_cookie |= !progress.checked_cookie.is_empty();
            for (key, value) in self
                .machine
                .sync_position(&source.kind, &progress.checked_cookie)
            {
                let key = if id == 0 {
                    key
                } else {
                    format!("{}/{key}", source.name)
                };
                position.insert(key, value);
            }
        }
        if !has_cookie {
            position.clone_from(&last.position);
        }
        let revision = last.next(checked, position);
        state.signed = Some(SignedState {
            revision: revision.clone(),
            digest,
        });
        Some(revision)
    }
}
