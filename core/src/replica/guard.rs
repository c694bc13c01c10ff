//! Access rules and broken exports hide entries without any error, so a directory that shrinks suddenly is suspect.

use nsswarm_proto::Table;

use crate::kinds::Counts;

/// So many may always go, short of all, or a small site would trip the guard with every other deletion.
const ALWAYS_ALLOWED: usize = 10;
const CURE: &str =
    "check the source and its access rules; if it is right, run `nsswarm refresh --force`";

/// A step from the edition being served to the next.
pub struct Step {
    /// The counts of the last accepted full fetch, so that many small losses add up. `None` lifts the guard.
    pub baseline: Option<Counts>,
    pub served: Counts,
    pub next: Counts,
    /// Whether entries differ that nobody seems to have edited, which is what a new access rule looks like.
    pub looks_hidden: bool,
}

/// Why the step may not be taken.
pub fn objection(step: &Step, max_shrink_percent: u8) -> Option<String> {
    if step.next.users() == 0 {
        return Some(format!("the source has no users to serve; {CURE}"));
    }
    let most = step.baseline?.max(step.served);
    for (((kind, next), (_, served)), (_, most)) in
        step.next.iter().zip(step.served.iter()).zip(most.iter())
    {
        if next >= served {
            continue;
        }
        let lost = most - next;
        let is_large_share = lost * 100 > most * usize::from(max_shrink_percent);
        // Renewing the one expired account of a site must not need --force.
        let loses_all = next == 0 && (!kind.is_detail || step.looks_hidden);
        if is_large_share && (lost > ALWAYS_ALLOWED || loses_all) {
            let what = kind.name.replace('_', " ");
            return Some(format!(
                "{what} would shrink from {most} to {next}, past max_shrink_percent, so the old data stays; {CURE}"
            ));
        }
    }
    None
}

/// Why so many of the users, or of the groups, may not be altered.
pub fn objection_to_change(
    table: Table,
    altered: usize,
    baseline: Counts,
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
    use crate::kinds::KINDS;

    /// Whether the guard objects to a kind going from `old` to `new`, beside a thousand of each other kind.
    fn objects(kind: &str, old: usize, new: usize, looks_hidden: bool) -> bool {
        let counts = |count| Counts::named(|name| Some(if name == kind { count } else { 1000 }));
        let step = Step {
            baseline: Some(counts(old)),
            served: counts(old),
            next: counts(new),
            looks_hidden,
        };
        objection(&step, 25).is_some()
    }

    #[test]
    fn a_large_or_total_loss_of_any_kind_is_refused() {
        for kind in &KINDS {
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
        let step = Step {
            baseline: None,
            served: Counts::default(),
            next: Counts::default(),
            looks_hidden: false,
        };
        assert!(objection(&step, 100).is_some());
    }
}
