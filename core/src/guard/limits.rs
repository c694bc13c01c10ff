//! How much may be lost or altered in one step.

use nsswarm_proto::Table;

use crate::kinds::Counts;

/// So many may always go, short of all, or a small site would trip the guard with every other deletion.
const ALWAYS_ALLOWED: usize = 10;
const CURE: &str =
    "check the source and its access rules; if it is right, run `nsswarm refresh --force`";

/// The counts before a step and after it.
pub struct Shrinking<'a> {
    /// Those of the last accepted full sync, so that small losses add up. `None` lifts the guard.
    pub baseline: Option<&'a Counts>,
    pub served: &'a Counts,
    pub next: &'a Counts,
    /// See `Step::looks_hidden`.
    pub looks_hidden: bool,
}

impl Shrinking<'_> {
    /// Why the step may not be taken.
    pub fn objection(&self, max_shrink_percent: u8) -> Option<String> {
        if self.next.users() == 0 {
            return Some(format!("the source has no users to serve; {CURE}"));
        }
        let baseline = self.baseline?;
        for (counter, next) in self.next.iter() {
            let served = self.served.get(counter.name);
            if next >= served {
                continue;
            }
            let most = served.max(baseline.get(counter.name));
            let lost = most - next;
            let is_large_share = lost * 100 > most * usize::from(max_shrink_percent);
            // Renewing the one expired account of a site must not need --force.
            let loses_all = next == 0 && (!counter.is_detail || self.looks_hidden);
            if is_large_share && (lost > ALWAYS_ALLOWED || loses_all) {
                let what = counter.name.replace('_', " ");
                return Some(format!(
                    "{what} would shrink from {most} to {next}, past max_shrink_percent, so the \
                     old data stays; {CURE}"
                ));
            }
        }
        None
    }

    /// Whether there would be fewer expiry dates, locks or the like.
    pub fn loses_details(&self) -> bool {
        let mut counts = self.next.iter();
        counts.any(|(counter, next)| counter.is_detail && next < self.served.get(counter.name))
    }
}

/// Why so many of the users, or of the groups, may not be altered.
pub fn objection_to_change(
    table: Table,
    altered: usize,
    baseline: &Counts,
    max_change_percent: u8,
) -> Option<String> {
    let (all, what) = match table {
        Table::Groups => (baseline.groups(), "groups would get another gid"),
        _ => (
            baseline.users(),
            "users would get another uid, gid, home or shell",
        ),
    };
    let all = all.max(altered);
    if altered <= ALWAYS_ALLOWED || altered * 100 <= all * usize::from(max_change_percent) {
        return None;
    }
    Some(format!(
        "{altered} of {all} {what}, past max_change_percent, so the old data stays; `nsswarm status` shows what is \
         waiting, and if it is right, run `nsswarm refresh --force`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the guard objects to a kind going from `old` to `new`, beside a thousand of each other kind.
    fn objects(kind: &str, old: usize, new: usize, looks_hidden: bool) -> bool {
        let counts = |count| Counts::named(|name| if name == kind { count } else { 1000 });
        let shrinking = Shrinking {
            baseline: Some(&counts(old)),
            served: &counts(old),
            next: &counts(new),
            looks_hidden,
        };
        shrinking.objection(25).is_some()
    }

    #[test]
    fn a_large_or_total_loss_of_any_kind_is_refused() {
        for (kind, _) in Counts::default().iter() {
            for (old, new, refused) in [
                (1000, 750, false),
                (1000, 749, true),
                (11, 1, false),
                (12, 1, true),
                (3, 0, true),
                (3, 4, false),
            ] {
                assert_eq!(
                    objects(kind.name, old, new, true),
                    refused,
                    "{}: {old} to {new}",
                    kind.name
                );
            }
        }
    }

    #[test]
    fn the_last_few_of_a_detail_may_go_by_an_edit() {
        assert!(!objects("expiry_dates", 2, 0, false));
        assert!(objects("expiry_dates", 200, 0, false));
        assert!(objects("groups", 2, 0, false));
    }

    #[test]
    fn no_users_at_all_is_refused_even_with_no_baseline() {
        let shrinking = Shrinking {
            baseline: None,
            served: &Counts::default(),
            next: &Counts::default(),
            looks_hidden: false,
        };
        assert!(shrinking.objection(100).is_some());
    }
}
