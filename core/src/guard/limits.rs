//! How much may be lost in one step.

use crate::kinds::Counts;

/// So many may always go, short of all, or a small site would trip the guard all the time.
pub(super) const ALWAYS_ALLOWED: usize = 10;
const CURE: &str =
    "check the source and its access rules; if it is right, run `nsswarm refresh --force`";

/// Why the counts may not go from `served` to `next`. The `baseline` has those of the last accepted
/// full sync, so that small losses add up; `None` lifts the guard. See `Step::looks_hidden`.
pub(super) fn objection(
    baseline: Option<&Counts>,
    served: Option<&Counts>,
    next: &Counts,
    looks_hidden: bool,
    max_shrink_percent: u8,
) -> Option<String> {
    if next.users() == 0 {
        return Some(format!("the source has no users to serve; {CURE}"));
    }
    let (baseline, served) = baseline.zip(served)?;
    for (name, next) in next.iter() {
        let served = served.get(name);
        if next >= served {
            continue;
        }
        let most = served.max(baseline.get(name));
        let lost = most - next;
        let is_large_share = lost * 100 > most * usize::from(max_shrink_percent);
        // Renewing the one expired account of a site must not need --force.
        let loses_all = next == 0 && (!Counts::is_detail(name) || looks_hidden);
        if is_large_share && (lost > ALWAYS_ALLOWED || loses_all) {
            let what = name.replace('_', " ");
            return Some(format!(
                "{what} would shrink from {most} to {next}, past max_shrink_percent, so the old \
                 data stays; {CURE}"
            ));
        }
    }
    None
}

/// Whether there would be fewer expiry dates, locks or the like.
pub(super) fn loses_details(served: &Counts, next: &Counts) -> bool {
    let mut counts = next.iter();
    counts.any(|(name, next)| Counts::is_detail(name) && next < served.get(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the guard objects to a kind going from `old` to `new`, beside 1000 of each other.
    fn objects(kind: &str, old: usize, new: usize, looks_hidden: bool) -> bool {
        let counts = |count| Counts::named(|name| if name == kind { count } else { 1000 });
        let old = counts(old);
        objection(Some(&old), Some(&old), &counts(new), looks_hidden, 25).is_some()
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
                let is_refused = objects(kind, old, new, true);
                assert_eq!(is_refused, refused, "{kind}: {old} to {new}");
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
        assert!(objection(None, None, &Counts::default(), false, 100).is_some());
    }
}
