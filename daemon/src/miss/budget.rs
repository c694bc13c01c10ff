//! How many misses may go to the source: for each caller, and for the node. A plain function of the time.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

struct Rate {
    every: Duration,
    burst: u32,
}

/// Names and ids count apart, so that `ls -l` over orphaned files does not cost its user the next `id`.
const CALLER: Rate = Rate { every: Duration::from_millis(200), burst: 50 };
const NODE: Rate = Rate { every: Duration::from_millis(50), burst: 200 };
/// Logins and provisioning scripts. No other user can spend it.
const ROOT_BY_NAME: Rate = Rate { every: Duration::from_millis(40), burst: 200 };

/// When the bucket will be full again; `None` if it has never been used.
#[derive(Clone, Copy, Default)]
struct Bucket(Option<Instant>);

impl Bucket {
    /// The bucket with one token less, or how long until it has one.
    fn spent(self, rate: &Rate, now: Instant) -> Result<Self, Duration> {
        let full_at = self.0.map_or(now, |full_at| full_at.max(now)) + rate.every;
        match (full_at - now).saturating_sub(rate.every * rate.burst) {
            Duration::ZERO => Ok(Self(Some(full_at))),
            wait => Err(wait),
        }
    }
}

#[derive(Default)]
pub struct Budget {
    node: Bucket,
    root_by_name: Bucket,
    callers: HashMap<(u32, bool), Bucket>,
}

impl Budget {
    /// Spends one query, or says how long until this caller has one.
    pub fn spend(&mut self, uid: u32, by_name: bool, now: Instant) -> Result<(), Duration> {
        if uid == 0 && by_name {
            return self.root_by_name.spent(&ROOT_BY_NAME, now).map(|bucket| self.root_by_name = bucket);
        }
        let caller = self.callers.get(&(uid, by_name)).copied().unwrap_or_default().spent(&CALLER, now)?;
        self.node = self.node.spent(&NODE, now)?;
        // The node's rate bounds how many buckets are short of full, and a full one need not be kept.
        self.callers.retain(|_, bucket| bucket.0 > Some(now));
        self.callers.insert((uid, by_name), caller);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn granted(budget: &mut Budget, uid: u32, by_name: bool, now: Instant) -> usize {
        (0..1000).filter(|_| budget.spend(uid, by_name, now).is_ok()).count()
    }

    #[test]
    fn one_caller_cannot_spend_anothers_share() {
        let (mut budget, now) = (Budget::default(), Instant::now());
        assert_eq!(granted(&mut budget, 1000, false, now), 50);
        assert_eq!(budget.spend(1000, false, now), Err(Duration::from_millis(200)));
        assert_eq!(granted(&mut budget, 1000, false, now + Duration::from_secs(1)), 5);
        assert_eq!(granted(&mut budget, 1001, false, now + Duration::from_secs(1)), 50);
    }

    #[test]
    fn many_callers_meet_the_nodes_limit_and_leave_roots_names() {
        let (mut budget, now) = (Budget::default(), Instant::now());
        assert_eq!((1..100).map(|uid| granted(&mut budget, uid, true, now)).sum::<usize>(), 200);
        assert_eq!(granted(&mut budget, 0, true, now), 200);
    }
}
