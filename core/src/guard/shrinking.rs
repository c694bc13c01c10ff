//! How many names may be lost. Losses add up, since each count is measured against its peak.

use serde::{Deserialize, Serialize};

use super::losses::Losses;
use crate::kinds::Counts;

/// So many may always go, short of all, or a small site would trip the guard all the time.
pub(super) const ALWAYS_ALLOWED: usize = 10;

/// The counters of names.
const GUARDED: [&str; 6] = [
    "users",
    "groups",
    "memberships",
    "netgroups",
    "netgroup_members",
    "automount_lines",
];

/// Which limits are passed.
#[derive(Clone, Copy, Default)]
pub(super) struct Exceeded {
    pub users: bool,
    pub groups: bool,
    pub memberships: bool,
    pub netgroups: bool,
    pub netgroup_members: bool,
    pub automount_lines: bool,
    pub alterations: bool,
}

/// The most that has been served of each thing, less what went with leavers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Peak {
    pub counts: Counts,
    /// How many leavers have been purged lately. Each may be followed by a group, an automount line
    /// and a netgroup's member of their own.
    purged: usize,
}

impl Peak {
    pub(super) fn at(counts: &Counts) -> Self {
        Self {
            counts: counts.clone(),
            purged: 0,
        }
    }

    /// Lowers it by what a step has lost in the ordinary way.
    pub(super) fn excuse(&mut self, losses: &Losses) {
        self.purged += losses.leavers;
        self.counts = Counts::named(|counter| {
            self.counts.get(counter).saturating_sub(match counter {
                "users" => losses.leavers,
                "groups" => losses.leavers_groups,
                "memberships" => losses.excused_memberships,
                _ => 0,
            })
        });
    }

    /// Raises it to what is now served.
    pub(super) fn raise(&mut self, served: &Counts) {
        let newcomers = served.users().saturating_sub(self.counts.users());
        self.purged = self.purged.saturating_sub(newcomers);
        self.counts = Counts::named(|counter| self.counts.get(counter).max(served.get(counter)));
    }

    /// The counters by which `next` is too far below the peak.
    fn passed(&self, next: &Counts, max_percent: u8) -> impl Iterator<Item = &'static str> {
        GUARDED.into_iter().filter(move |&counter| {
            let most = self.counts.get(counter);
            let mut lost = most.saturating_sub(next.get(counter));
            if matches!(counter, "groups" | "netgroup_members" | "automount_lines") {
                lost = lost.saturating_sub(self.purged);
            }
            lost * 100 > most * usize::from(max_percent) && (lost > ALWAYS_ALLOWED || lost == most)
        })
    }

    pub(super) fn exceeded(&self, next: &Counts, max_percent: u8) -> Exceeded {
        let passed = Vec::from_iter(self.passed(next, max_percent));
        let [
            users,
            groups,
            memberships,
            netgroups,
            netgroup_members,
            automount_lines,
        ] = GUARDED.map(|counter| passed.contains(&counter));
        Exceeded {
            users,
            groups,
            memberships,
            netgroups,
            netgroup_members,
            automount_lines,
            alterations: false,
        }
    }

    /// Why the counts may not fall to `next`.
    pub(super) fn objection(&self, next: &Counts, max_percent: u8) -> Option<String> {
        let counter = self.passed(next, max_percent).next()?;
        let (most, next) = (self.counts.get(counter), next.get(counter));
        let what = counter.replace('_', " ");
        Some(format!(
            "{what} would shrink from {most} to {next}, past max_shrink_percent"
        ))
    }
}
