//! Which bundle a node serves. It never goes from a newer one to an older one, short of `refresh --force`.
//! Nothing here does I/O.

use std::time::SystemTime;

use nsswarm_core::config::Config;
use nsswarm_core::edition::{Edition, Sidecar};
use nsswarm_core::failure::Failure;
use nsswarm_core::question::{Asking, Question, Serial, Verdict};
use nsswarm_core::report::CLOCK_TOLERANCE;
use nsswarm_core::saved::{Saved, State};

/// A verified bundle.
pub struct Offer {
    pub edition: Edition,
    /// The time in its manifest: when the head last found the edition current.
    pub signed: SystemTime,
    /// The sidecars that this node wants and the head does not publish.
    pub lacking: Vec<Sidecar>,
    /// The id of the edition that is pinned on the head.
    pub pinned: Option<String>,
}

pub struct Follower {
    saved: Saved,
    lacking: Vec<Sidecar>,
    /// The last forced question. Answers to earlier ones may be what the admin wanted to be rid of.
    last_forced: Serial,
}

impl Follower {
    /// Of what a source of another kind left, only the edition is of use, until the first bundle replaces it.
    pub fn new(config: &Config, saved: Saved) -> Self {
        let state = State {
            settings: Some(config.fingerprint()),
            checked: saved.state.checked,
            fetched: saved.state.fetched,
            signed: saved.state.signed,
            pinned_by_head: saved.state.pinned_by_head,
            ..State::default()
        };
        let saved = Saved {
            edition: saved.edition,
            basis: None,
            state,
        };
        Self {
            saved,
            lacking: Vec::new(),
            last_forced: Serial::default(),
        }
    }

    pub fn saved(&self) -> &Saved {
        &self.saved
    }

    /// Serves a seed, unless there is data by now.
    pub fn seed(&mut self, seed: Saved) {
        if self.saved.edition.is_none() {
            self.saved.edition = seed.edition;
            self.saved.state.checked = seed.state.checked;
            self.saved.state.signed = self.saved.state.signed.max(seed.state.signed);
        }
    }

    /// The offer was checked against what the node held when it asked. Questions overlap, so it is checked again.
    pub fn take(&mut self, asking: &Asking, offer: Offer) -> Verdict {
        let is_forced = asking.is_forced && asking.question == Question::Fetch;
        if is_forced {
            self.last_forced = asking.serial;
            self.saved.state.signed = None;
        }
        let state = &mut self.saved.state;
        if asking.serial < self.last_forced || state.signed > Some(offer.signed) {
            return Verdict::Whole;
        }
        state.checked = Some(checked(offer.signed, state, asking.time));
        state.signed = Some(offer.signed);
        state.fetched = Some(asking.time);
        state.pinned_by_head = offer.pinned;
        self.saved.edition = Some(offer.edition);
        self.lacking = offer.lacking;
        Verdict::Whole
    }

    /// What an admin should know of the bundle being served.
    pub fn warnings(&self, now: SystemTime) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(signed) = self.saved.state.signed
            && signed > now + CLOCK_TOLERANCE
        {
            let time = humantime::format_rfc3339_seconds(signed);
            warnings.push(format!(
                "the bundle is signed with a time in the future, {time}, so the head's clock or this node's is wrong; \
                 set it right, and then run `nsswarm refresh --force` here if it was the head's"
            ));
        }
        for sidecar in &self.lacking {
            let name = sidecar.name();
            warnings.push(format!(
                "the head publishes no {name}; turn them on there, and upgrade it if it is older"
            ));
        }
        warnings
    }
}

impl Offer {
    /// The offer as the first thing that a node has.
    pub fn into_seed(self, now: SystemTime) -> Saved {
        let mut state = State::default();
        state.checked = Some(checked(self.signed, &state, now));
        state.signed = Some(self.signed);
        state.pinned_by_head = self.pinned;
        Saved {
            edition: Some(self.edition),
            basis: None,
            state,
        }
    }
}

/// When a bundle was current, by this node's clock. A time in the future cannot be believed, so then the data is only
/// as much newer than the `earlier` as the head's clock says, and never newer than the moment when it first came.
fn checked(signed: SystemTime, earlier: &State, now: SystemTime) -> SystemTime {
    match (earlier.signed, earlier.checked) {
        (Some(then), Some(checked)) if then == signed => checked,
        _ if signed <= now + CLOCK_TOLERANCE => signed,
        (Some(then), Some(checked)) => {
            now.min(checked + signed.duration_since(then).unwrap_or_default())
        }
        _ => now,
    }
}

/// Why a mirror's bundle is passed over.
pub(super) fn older_than_held(offered: SystemTime, held: SystemTime) -> Failure {
    let offered = humantime::format_rfc3339_millis(offered);
    let held = humantime::format_rfc3339_millis(held);
    Failure::rejected(format!(
        "the bundle, signed at {offered}, is older than the one held, of {held}; see whether this copy of the folder \
         lags, or, if the head's clock was wrong, run `nsswarm refresh --force`"
    ))
}
