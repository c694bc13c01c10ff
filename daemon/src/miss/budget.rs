//! Token buckets that limit the misses which go to the source, for each caller and for the node.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

/// How far from full a bucket may be: 50 requests for a caller, and 200 for the node.
const WINDOW: Duration = Duration::from_secs(10);
/// What one request costs a caller while there are few of them.
const CALLER_COST: Duration = Duration::from_millis(200);
const NODE_COST: Duration = Duration::from_millis(50);
/// Root asks by name for logins and provisioning scripts, and may send 200 requests at once.
const ROOT_BY_NAME_COST: Duration = Duration::from_millis(40);
const ROOT_BY_NAME_WINDOW: Duration = Duration::from_secs(8);
/// The last part of the node's bucket, kept for callers who have used less than this of their own.
const RESERVE: Duration = Duration::from_secs(2);

/// Who pays for a request. Names and ids count apart, so that `ls -l` over orphaned files does not
/// cost its user the next `id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub(super) uid: u32,
    pub(super) by_name: bool,
}

impl Caller {
    /// Whether only a request sent after this caller's own will do. Root may have created the
    /// account a moment ago.
    pub(super) fn needs_fresh_answer(self) -> bool {
        self.uid == 0 && self.by_name
    }

    /// The cost of one request while the node is quiet, and how far from full the bucket may be.
    fn rate(self) -> (Duration, Duration) {
        if self.needs_fresh_answer() {
            (ROOT_BY_NAME_COST, ROOT_BY_NAME_WINDOW)
        } else {
            (CALLER_COST, WINDOW)
        }
    }
}

/// When the bucket will be full again; `None` if it has never been used.
#[derive(Clone, Copy, Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// How far it is from full.
    fn used(self, now: Instant) -> Duration {
        self.0.unwrap_or(now).saturating_duration_since(now)
    }

    /// The bucket after a request, or how long until it can pay for one.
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

pub(super) struct Budget {
    /// All callers but root draw on this, so that no other user can spend what root needs.
    node: Mutex<Bucket>,
    callers: DashMap<Caller, Bucket>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            node: Mutex::default(),
            callers: crate::small_dashmap(),
        }
    }

    /// Pays for one request, or says how long until this caller can.
    pub(super) fn spend(&self, caller: Caller, now: Instant) -> Result<(), Duration> {
        if caller.uid != 0 {
            return self.spend_share(caller, now);
        }
        let (cost, window) = caller.rate();
        let mut own = self.callers.entry(caller).or_default();
        *own = own.spent(cost, window, now)?;
        Ok(())
    }

    /// The busy callers share the node's rate with one more, so that some is left for a newcomer.
    fn spend_share(&self, caller: Caller, now: Instant) -> Result<(), Duration> {
        let mut node = self.node.lock();
        // A full bucket need not be kept, and the node's rate bounds the number of the others.
        self.callers.retain(|_, bucket| !bucket.used(now).is_zero());
        let own = self.callers.get(&caller).map_or(Bucket(None), |own| *own);
        let mut cost = CALLER_COST;
        let mut node_window = WINDOW;
        if own.used(now) >= RESERVE {
            let busy = self.callers.iter();
            let busy = busy.filter(|each| each.key().uid != 0 && each.used(now) >= RESERVE);
            cost = (NODE_COST * (busy.count() as u32 + 1)).clamp(CALLER_COST, WINDOW - RESERVE);
            node_window -= RESERVE;
        }
        let own = own.spent(cost, WINDOW, now)?;
        // A caller pays even when the node has nothing left, or a noisy one would pass for new.
        self.callers.alter(&caller, |_, _| own);
        *node = node.spent(NODE_COST, node_window, now)?;
        self.callers.insert(caller, own);
        Ok(())
    }

    /// Gives back the cost of a request that found a new account, which only an admin can cause.
    pub(super) fn refund(&self, caller: Caller) {
        if caller.uid != 0 {
            self.node.lock().refund(NODE_COST);
        }
        let (cost, _) = caller.rate();
        if let Some(mut own) = self.callers.get_mut(&caller) {
            own.refund(cost);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(uid: u32, by_name: bool) -> Caller {
        Caller { uid, by_name }
    }

    /// How many of a burst of requests are granted.
    fn granted(budget: &Budget, uid: u32, by_name: bool, now: Instant) -> usize {
        let burst = (0..1000).map(|_| budget.spend(caller(uid, by_name), now));
        burst.flatten().count()
    }

    #[test]
    fn one_caller_cannot_spend_anothers_share() {
        let budget = Budget::new();
        let now = Instant::now();
        assert_eq!(granted(&budget, 1000, false, now), 50);
        let wait = Duration::from_millis(200);
        assert_eq!(budget.spend(caller(1000, false), now), Err(wait));
        let later = now + Duration::from_secs(1);
        assert_eq!(granted(&budget, 1000, false, later), 5);
        assert_eq!(granted(&budget, 1001, false, later), 50);
    }

    #[test]
    fn many_callers_meet_the_nodes_limit_and_leave_roots_shares() {
        let budget = Budget::new();
        let now = Instant::now();
        let shares = (1..100).map(|uid| granted(&budget, uid, true, now));
        assert_eq!(shares.sum::<usize>(), 200);
        assert_eq!(granted(&budget, 0, true, now), 200);
        assert_eq!(granted(&budget, 0, false, now), 50);
    }

    #[test]
    fn noisy_callers_share_evenly_and_never_starve_a_quiet_one() {
        for noisy in [3, 6, 12] {
            let budget = Budget::new();
            let start = Instant::now();
            let mut shares = vec![0; noisy];
            for tick in 0..1200 {
                let now = start + Duration::from_millis(50) * tick;
                for (uid, share) in (1..).zip(&mut shares) {
                    let is_granted = budget.spend(Caller { uid, by_name: true }, now).is_ok();
                    *share += usize::from(is_granted && tick >= 600);
                }
                if tick % 20 == 19 {
                    let quiet = budget.spend(caller(99, true), now);
                    assert_eq!(quiet, Ok(()), "{noisy} noisy, tick {tick}");
                }
            }
            assert!(shares.iter().sum::<usize>() <= 30 * 20, "{shares:?}");
            assert!(shares.iter().all(|&share| share >= 30), "{shares:?}");
        }
    }

    #[test]
    fn requests_that_find_an_account_never_run_out() {
        let budget = Budget::new();
        let now = Instant::now();
        for caller in [caller(0, true), caller(0, false), caller(5, true)] {
            for _ in 0..1000 {
                assert_eq!(budget.spend(caller, now), Ok(()));
                budget.refund(caller);
            }
        }
    }
}
