//! Puts a step before the guard, and keeps the note of a refusal.

use super::alterations::Alterations;
use super::{Replica, guard};
use crate::change::Changes;
use crate::edition::Edition;
use crate::kinds::Counts;
use crate::question::{Asking, Question};
use crate::saved::Hold;
use crate::skipped::Skipped;

/// `nsswarm status` lists this many of the changes that wait.
const MOST_WAITING_LISTED: usize = 10;

/// Only a full fetch shows all that waits.
const MAYBE_MORE: &str = "; there may be more, which `nsswarm refresh` shows";

/// How much of the directory an answer has.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    Part,
}

impl Replica {
    /// The hold that the step to `next` would cause, if the guard objects to it.
    pub(super) fn objection(
        &self,
        next: &Edition,
        looks_hidden: bool,
        extent: Extent,
    ) -> Option<Hold> {
        let served = self.edition();
        let step = guard::Step {
            baseline: self.state.baseline,
            served: served.map(|served| served.counts).unwrap_or_default(),
            next: next.counts,
            looks_hidden,
        };
        let mass_change = self.mass_change(next, extent);
        let is_mass_change = mass_change.is_some();
        let cause = guard::objection(&step, self.limits.max_shrink_percent).or(mass_change)?;
        let mut waiting = served.map(|served| Changes::between(served, next, MOST_WAITING_LISTED));
        // Every user may read the report, and `state.json` is written often.
        for change in waiting.iter_mut().flat_map(|waiting| &mut waiting.listed) {
            change.keep_brief();
        }
        Some(Hold {
            held_for: Default::default(),
            cause: with_skipped(cause, served, next),
            empty: next.counts.users() == 0,
            is_mass_change,
            may_hide_details: loses_details(&step),
            refused: Some(next.counts),
            waiting,
        })
    }

    /// Why `next` alters too many accounts.
    fn mass_change(&self, next: &Edition, extent: Extent) -> Option<String> {
        let baseline = self.state.baseline?;
        let served = self.edition()?;
        self.alterations.iter().find_map(|alterations| {
            let altered = alterations.count_after(served, next)?;
            // The rest of a mass change must not trickle in while its beginning is held.
            if let Some(hold) = &self.state.hold
                && hold.is_mass_change
                && extent == Extent::Part
            {
                return Some(hold.cause.clone());
            }
            guard::objection_to_change(
                alterations.table,
                altered,
                baseline,
                self.limits.max_change_percent,
            )
        })
    }

    /// Counts what the step to `next` alters.
    pub(super) fn note_alterations(&mut self, next: &Edition) {
        let Some(served) = self.edition().cloned() else {
            return;
        };
        for alterations in &mut self.alterations {
            alterations.note(&served, next);
        }
    }

    /// Counts the step to an accepted copy of the whole directory, or lets the count begin anew. NIS and files give the
    /// whole for each edit, so that alone is no new beginning.
    pub(super) fn note_whole(&mut self, next: &Edition, asking: &Asking) {
        let counted_for = asking.time.duration_since(self.counted_since);
        let is_recent = counted_for.is_ok_and(|time| time < self.limits.full_interval);
        if is_recent && asking.question != Question::Fetch && self.state.hold.is_none() {
            self.note_alterations(next);
        } else {
            self.alterations = Alterations::none();
            self.counted_since = asking.time;
        }
    }

    /// Whether the guard has held for so long that a fetch with these counts is accepted.
    pub(super) fn has_lapsed(&self, next: Counts) -> bool {
        let is_due = self.hold_ends_in().is_some_and(|left| left.is_zero());
        is_due
            && self
                .state
                .hold
                .as_ref()
                .is_some_and(|hold| self.is_no_worse(next, hold))
    }

    /// Whether the guard would allow the step from what it refused with `hold` to `next`.
    fn is_no_worse(&self, next: Counts, hold: &Hold) -> bool {
        let step = guard::Step {
            baseline: hold.refused,
            served: hold.refused.unwrap_or_default(),
            next,
            looks_hidden: false,
        };
        guard::objection(&step, self.limits.max_shrink_percent).is_none()
    }

    /// Begins a hold, or goes on with the present one. Its time begins anew when the loss is of another size.
    pub(super) fn hold(&mut self, mut hold: Hold, extent: Extent) {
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
            (Some(earlier), Extent::Whole) => {
                let is_no_worse = hold
                    .refused
                    .is_some_and(|next| self.is_no_worse(next, &earlier));
                if is_no_worse && !earlier.empty {
                    hold.held_for = earlier.held_for;
                    hold.refused = earlier.refused.or(hold.refused);
                }
            }
            (None, Extent::Whole) => {}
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

fn loses_details(step: &guard::Step) -> bool {
    let mut counts = step.next.iter().zip(step.served.iter());
    counts.any(|((kind, next), (_, served))| kind.is_detail && next < served)
}

/// A refused edition's skipped entries are listed nowhere else, and may be the whole cause.
fn with_skipped(cause: String, served: Option<&Edition>, next: &Edition) -> String {
    let skipped_before = served.map_or(&[][..], |served| &served.skipped);
    let mut newly_skipped = next
        .skipped
        .iter()
        .filter(|skipped| skipped_before.binary_search(skipped).is_err());
    match newly_skipped.next() {
        Some(Skipped { entry, reason }) => {
            format!(
                "{cause}. Skipped in this fetch: {entry} ({reason}), and {} more",
                newly_skipped.count()
            )
        }
        None => cause,
    }
}
