//! How many misses may go to the source: for each caller, and for the node. A plain function of the time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A bucket may be this far from full. At the rates below that is 50 questions for a caller, and 200 for the node.
const WINDOW: Duration = Duration::from_secs(10);
/// What one question costs a caller while there are few of them.
const CALLER_COST: Duration = Duration::from_millis(200);
const NODE_COST: Duration = Duration::from_millis(50);
/// Root asks by name for logins and provisioning scripts, and may put 200 questions at once.
const ROOT_BY_NAME_COST: Duration = Duration::from_millis(40);
const ROOT_BY_NAME_WINDOW: Duration = Duration::from_secs(8);
/// The last part of the node's bucket is only for callers who have used less than this part of their own.
const RESERVE: Duration = Duration::from_secs(2);

/// Names and ids count apart, so that `ls -l` over orphaned files does not cost its user the next `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller {
    pub uid: u32,
    pub by_name: bool,
}

/// When the bucket will be full again; `None` if it has never been used.
#[derive(Clone, Copy, Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// How far it is from full.
    fn used(self, now: Instant) -> Duration {
        self.0.map_or(Duration::ZERO, |full_at| {
            full_at.saturating_duration_since(now)
        })
    }

    /// The bucket after a question, or how long until it can pay for one.
    fn spent(self, cost: Duration, window: Duration, now: Instant) -> Result<Self, Duration> {
        let used = self.used(now) + cost;
        match used.saturating_sub(window) {
            Duration::ZERO => Ok(Self(Some(now + used))),
            wait => Err(wait),
        }
    }

    fn refund(&mut self, cost: Duration) {
        self.0 = self.0.and_then(|full_at| full_at.checked_sub(cost));
    }
}

#[derive(Default)]
pub struct Budget {
    /// All callers but root draw on this, so that no other user can spend what root needs.
    node: Bucket,
    root_by_name: Bucket,
    root_by_id: Bucket,
    callers: HashMap<Caller, Bucket>,
}

impl Budget {
    /// Spends one question, or says how long until this caller has one.
    pub fn spend(&mut self, caller: Caller, now: Instant) -> Result<(), Duration> {
        match caller {
            Caller {
                uid: 0,
                by_name: true,
            } => {
                self.root_by_name =
                    self.root_by_name
                        .spent(ROOT_BY_NAME_COST, ROOT_BY_NAME_WINDOW, now)?
            }
            Caller {
                uid: 0,
                by_name: false,
            } => self.root_by_id = self.root_by_id.spent(CALLER_COST, WINDOW, now)?,
            _ => self.spend_share(caller, now)?,
        }
        Ok(())
    }

    /// The busy callers share the node's rate with one more, so that there is always some left for a newcomer.
    fn spend_share(&mut self, caller: Caller, now: Instant) -> Result<(), Duration> {
        // The node's rate bounds how many buckets are short of full, and a full one need not be kept.
        self.callers.retain(|_, bucket| !bucket.used(now).is_zero());
        let own = self.callers.get(&caller).copied().unwrap_or_default();
        let busy = self
            .callers
            .values()
            .filter(|bucket| bucket.used(now) >= RESERVE)
            .count() as u32;
        let mut cost = CALLER_COST;
        let mut node_window = WINDOW;
        if own.used(now) >= RESERVE {
            cost = (NODE_COST * (busy + 1)).clamp(CALLER_COST, WINDOW - RESERVE);
            node_window -= RESERVE;
        }
        let own = own.spent(cost, WINDOW, now)?;
        // A caller pays even when the node has nothing left, or a noisy one would soon pass for a newcomer.
        if let Some(bucket) = self.callers.get_mut(&caller) {
            *bucket = own;
        }
        self.node = self.node.spent(NODE_COST, node_window, now)?;
        self.callers.insert(caller, own);
        Ok(())
    }

    /// Gives a question back. One that found a new account costs nothing, since only the directory's admin can cause it.
    pub fn refund(&mut self, caller: Caller) {
        match caller {
            Caller {
                uid: 0,
                by_name: true,
            } => self.root_by_name.refund(ROOT_BY_NAME_COST),
            Caller {
                uid: 0,
                by_name: false,
            } => self.root_by_id.refund(CALLER_COST),
            _ => {
                self.node.refund(NODE_COST);
                if let Some(bucket) = self.callers.get_mut(&caller) {
                    bucket.refund(CALLER_COST);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(budget: &mut Budget, uid: u32, by_name: bool, now: Instant) -> usize {
        (0..1000)
            .filter(|_| budget.spend(Caller { uid, by_name }, now).is_ok())
            .count()
    }

    #[test]
    fn one_caller_cannot_spend_anothers_share() {
        let mut budget = Budget::default();
        let now = Instant::now();
        assert_eq!(granted(&mut budget, 1000, false, now), 50);
        assert_eq!(
            budget.spend(
                Caller {
                    uid: 1000,
                    by_name: false
                },
                now
            ),
            Err(Duration::from_millis(200))
        );
        assert_eq!(
            granted(&mut budget, 1000, false, now + Duration::from_secs(1)),
            5
        );
        assert_eq!(
            granted(&mut budget, 1001, false, now + Duration::from_secs(1)),
            50
        );
    }

    #[test]
    fn many_callers_meet_the_nodes_limit_and_leave_roots_shares() {
        let mut budget = Budget::default();
        let now = Instant::now();
        assert_eq!(
            (1..100)
                .map(|uid| granted(&mut budget, uid, true, now))
                .sum::<usize>(),
            200
        );
        assert_eq!(granted(&mut budget, 0, true, now), 200);
        assert_eq!(granted(&mut budget, 0, false, now), 50);
    }

    #[test]
    fn noisy_callers_share_evenly_and_never_starve_a_quiet_one() {
        for noisy in [3, 6, 12] {
            let mut budget = Budget::default();
            let start = Instant::now();
            let mut shares = vec![0; noisy];
            for tick in 0..1200 {
                let now = start + Duration::from_millis(50) * tick;
                for (uid, share) in (1..).zip(&mut shares) {
                    let is_granted = budget.spend(Caller { uid, by_name: true }, now).is_ok();
                    *share += usize::from(is_granted && tick >= 600);
                }
                if tick % 20 == 19 {
                    assert_eq!(
                        budget.spend(
                            Caller {
                                uid: 99,
                                by_name: true
                            },
                            now
                        ),
                        Ok(()),
                        "{noisy} noisy, tick {tick}"
                    );
                }
            }
            assert!(shares.iter().sum::<usize>() <= 30 * 20, "{shares:?}");
            assert!(shares.iter().all(|&share| share >= 30), "{shares:?}");
        }
    }

    #[test]
    fn questions_that_find_an_account_never_run_out() {
        let mut budget = Budget::default();
        let now = Instant::now();
        for caller in [
            Caller {
                uid: 0,
                by_name: true,
            },
            Caller {
                uid: 0,
                by_name: false,
            },
            Caller {
                uid: 5,
                by_name: true,
            },
        ] {
            for _ in 0..1000 {
                assert_eq!(budget.spend(caller, now), Ok(()));
                budget.refund(caller);
            }
        }
    }
}
