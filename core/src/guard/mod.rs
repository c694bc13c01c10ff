//! The guard refuses a step that loses or alters too much. While it refuses, it *holds*.
//!
//! Access rules and broken exports hide entries without any error, so a directory that shrinks
//! suddenly is suspect. Each source has a guard of its own.

mod alterations;
pub(crate) mod harmless;
mod limits;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::alterations::Alterations;
use crate::change::Changes;
use crate::clock::Uptime;
use crate::config::Refresh;
use crate::delta::Delta;
use crate::edition::Edition;
use crate::kinds::Counts;
use crate::report::Skipped;
use crate::sync::{SyncKind, SyncRequest};

/// `nsswarm status` lists this many of the changes that wait.
const MOST_WAITING_LISTED: usize = 10;

/// Only a full sync shows all that waits.
const MAYBE_MORE: &str = "; there may be more, which `nsswarm refresh` shows";

/// What the store keeps of a guard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardState {
    /// What it measures against: the counts of the last accepted full sync. `None` lifts it.
    pub baseline: Option<Counts>,
    pub hold: Option<Hold>,
}

/// Why the guard is keeping the old data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hold {
    /// For how long a running daemon has seen it hold. A step of the clock adds nothing to that.
    held_for: Duration,
    pub cause: String,
    /// The source had no users at all, which time never makes acceptable.
    empty: bool,
    /// Too many users would get another uid, gid, home or shell, or too many groups another gid.
    pub(crate) is_mass_change: bool,
    /// The source shows fewer expiry dates or locks than are served, so it may be hiding them.
    pub(crate) may_hide_details: bool,
    /// The counts that were refused when `held_for` began. Time accepts no greater loss.
    refused: Option<Counts>,
    /// What `nsswarm refresh --force` would change.
    pub waiting: Option<Changes>,
}

/// A step that the guard is to judge.
pub(crate) struct Step<'a> {
    pub served: Option<&'a Edition>,
    pub next: &'a Edition,
    /// From `served` to `next`. It is empty if nothing is served.
    pub delta: &'a Delta,
    /// Whether entries differ that nobody seems to have edited, as after a new access rule.
    pub looks_hidden: bool,
    pub extent: Extent,
}

/// How much of the directory a response has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    Full,
    Part,
}

pub(crate) struct Guard {
    pub state: GuardState,
    limits: Refresh,
    alterations: [Alterations; 2],
    /// When `alterations` began to count.
    counted_since: Option<Uptime>,
    /// When the time of the hold was last counted.
    last_tick: Uptime,
}

impl Guard {
    pub(crate) fn new(state: GuardState, limits: &Refresh, now: Uptime) -> Self {
        Self {
            state,
            limits: limits.clone(),
            alterations: Alterations::none(),
            counted_since: None,
            last_tick: now,
        }
    }

    /// Counts the time for which the guard has held.
    pub(crate) fn tick(&mut self, now: Uptime) {
        if let Some(hold) = &mut self.state.hold {
            hold.held_for += now.since(self.last_tick);
        }
        self.last_tick = now;
    }

    /// The hold that `step` would cause, if the guard objects to it.
    pub(crate) fn objection(&self, step: &Step) -> Option<Hold> {
        let baseline = self.state.baseline.as_ref();
        let served = step.served.map(|served| &served.counts);
        let next = &step.next.counts;
        let limit = self.limits.max_shrink_percent;
        let shrinking = limits::objection(baseline, served, next, step.looks_hidden, limit);
        let mass_change = self.mass_change(step);
        let is_mass_change = mass_change.is_some();
        Some(Hold {
            held_for: Duration::ZERO,
            cause: with_skipped(shrinking.or(mass_change)?, step),
            empty: next.users() == 0,
            is_mass_change,
            may_hide_details: served.is_some_and(|served| limits::loses_details(served, next)),
            refused: Some(next.clone()),
            waiting: waiting(step),
        })
    }

    /// Why `step` alters too many accounts.
    fn mass_change(&self, step: &Step) -> Option<String> {
        let baseline = self.state.baseline.as_ref()?;
        self.alterations.iter().find_map(|alterations| {
            let altered = alterations.count_after(step.delta)?;
            // The rest of a mass change must not trickle in while its beginning is held.
            if let Some(hold) = &self.state.hold
                && hold.is_mass_change
                && step.extent == Extent::Part
            {
                return Some(hold.cause.clone());
            }
            alterations.objection(altered, baseline, self.limits.max_change_percent)
        })
    }

    /// Counts what a step that was taken has altered.
    pub(crate) fn note_part(&mut self, delta: &Delta) {
        for alterations in &mut self.alterations {
            alterations.note(delta);
        }
    }

    /// Takes an accepted copy of the whole directory as the baseline, and ends any hold.
    ///
    /// NIS and files give the whole for each edit, so that alone does not restart the count of
    /// alterations.
    pub(crate) fn note_full(&mut self, step: &Step, request: &SyncRequest) {
        let now = request.sent.uptime;
        let is_recent = |since| now.since(since) < self.limits.full_interval;
        if self.counted_since.is_some_and(is_recent)
            && request.kind != SyncKind::Full
            && self.state.hold.is_none()
        {
            self.note_part(step.delta);
        } else {
            self.alterations = Alterations::none();
            self.counted_since = Some(now);
        }
        self.state.baseline = Some(step.next.counts.clone());
        self.state.hold = None;
    }

    /// How long until a sync like the refused one is accepted by itself.
    pub(crate) fn hold_ends_in(&self) -> Option<Duration> {
        let hold = self.state.hold.as_ref().filter(|hold| !hold.empty)?;
        let longest = self.limits.accept_shrink_after?;
        Some(longest.saturating_sub(hold.held_for))
    }

    /// Whether the guard has held for so long that a sync with these counts is accepted.
    pub(crate) fn has_lapsed(&self, next: &Counts) -> bool {
        let is_no_worse = |hold| self.is_no_worse(next, hold);
        self.hold_ends_in() == Some(Duration::ZERO)
            && self.state.hold.as_ref().is_some_and(is_no_worse)
    }

    /// Whether the guard would allow the step from what it refused with `hold` to `next`.
    fn is_no_worse(&self, next: &Counts, hold: &Hold) -> bool {
        let refused = hold.refused.as_ref();
        let limit = self.limits.max_shrink_percent;
        limits::objection(refused, refused, next, false, limit).is_none()
    }

    /// Begins a hold, or goes on with the present one. Its time begins anew with a greater loss.
    pub(crate) fn hold(&mut self, mut hold: Hold, extent: Extent) {
        match (self.state.hold.take(), extent) {
            // A part of the directory tells less than what is known already.
            (Some(earlier), Extent::Part) => {
                hold = Hold {
                    cause: hold.cause,
                    is_mass_change: hold.is_mass_change || earlier.is_mass_change,
                    may_hide_details: hold.may_hide_details || earlier.may_hide_details,
                    ..earlier
                };
            }
            (None, Extent::Part) => hold.empty = false,
            (Some(earlier), Extent::Full) => {
                let is_no_worse = |next| self.is_no_worse(next, &earlier);
                if hold.refused.as_ref().is_some_and(is_no_worse) && !earlier.empty {
                    hold.held_for = earlier.held_for;
                    hold.refused = earlier.refused.or(hold.refused);
                }
            }
            (None, Extent::Full) => {}
        }
        if let Some(waiting) = &mut hold.waiting
            && extent == Extent::Part
            && !waiting.summary.ends_with(MAYBE_MORE)
        {
            waiting.summary += MAYBE_MORE;
        }
        self.state.hold = Some(hold);
    }
}

/// The first changes of a refused step, in brief, since every user may read the report.
fn waiting(step: &Step) -> Option<Changes> {
    let mut waiting = Changes::of(step.delta, step.served?, step.next, MOST_WAITING_LISTED);
    for change in &mut waiting.listed {
        change.keep_brief();
    }
    Some(waiting)
}

/// A refused edition's skipped entries are listed nowhere else, and may be the whole cause.
fn with_skipped(cause: String, step: &Step) -> String {
    let skipped_before = step.served.map_or(&[][..], |served| &served.skipped);
    let is_new = |skipped: &&Skipped| skipped_before.binary_search(skipped).is_err();
    let mut newly_skipped = step.next.skipped.iter().filter(is_new);
    let Some(Skipped { entry, reason }) = newly_skipped.next() else {
        return cause;
    };
    let more = newly_skipped.count();
    format!("{cause}. Skipped in this fetch: {entry} ({reason}), and {more} more")
}
