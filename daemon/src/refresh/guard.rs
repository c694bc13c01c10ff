//! Access rules and broken exports hide entries without any error, so a directory that shrinks suddenly is suspect.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::cache::Counts;

/// So many may always go, short of all, or a small site would trip the guard with every other deletion.
const ALWAYS_ALLOWED: usize = 10;

/// The guard is keeping the old data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub since: SystemTime,
    pub cause: String,
    /// The source had no users at all, which time never makes acceptable.
    pub empty: bool,
}

impl Hold {
    /// How long until a fetch like the refused one is accepted by itself.
    pub fn time_left(&self, accept_after: Option<Duration>, now: SystemTime) -> Option<Duration> {
        let held_for = now.duration_since(self.since).unwrap_or_default();
        accept_after.filter(|_| !self.empty).map(|limit| limit.saturating_sub(held_for))
    }
}

/// Why `new` may not follow `baseline`, the last full fetch that was accepted.
pub fn objection(baseline: Option<Counts>, new: Counts, max_shrink_percent: u8) -> Option<String> {
    const CURE: &str = "check the source and its access rules; if it is right, run `nsswarm refresh --force`";
    if new.users == 0 {
        return Some(format!("the source has no users to serve; {CURE}"));
    }
    let old = baseline?;
    let measures = [
        ("users", old.users, new.users),
        ("groups", old.groups, new.groups),
        ("memberships", old.memberships, new.memberships),
    ];
    measures.into_iter().find_map(|(what, old, new)| {
        let lost = old.saturating_sub(new);
        let too_many = lost * 100 > old * usize::from(max_shrink_percent) && (lost > ALWAYS_ALLOWED || new == 0);
        too_many.then(|| {
            format!("{what} would shrink from {old} to {new}, past max_shrink_percent, so the old data stays; {CURE}")
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_or_total_loss_is_refused() {
        let counts = |users, groups, memberships| Counts { users, groups, memberships, ..Counts::default() };
        for (old, new, refused) in [
            (counts(1000, 100, 5000), counts(750, 75, 3750), false),
            (counts(1000, 100, 5000), counts(749, 100, 5000), true),
            (counts(1000, 100, 5000), counts(1000, 74, 5000), true),
            (counts(1000, 100, 5000), counts(1000, 100, 0), true),
            (counts(11, 3, 9), counts(1, 1, 1), false),
            (counts(12, 3, 9), counts(1, 1, 1), true),
            (counts(3, 3, 3), counts(3, 0, 3), true),
            (counts(3, 0, 0), counts(3, 0, 0), false),
        ] {
            assert_eq!(objection(Some(old), new, 25).is_some(), refused, "{old:?} to {new:?}");
        }
        assert!(objection(None, counts(0, 5, 5), 100).is_some());
    }
}
