//! Decides whether a miss may go to the source. Nothing here waits or does I/O.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use nsswarm_core::AccountKey;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::budget::{Budget, Caller};

const MOST_ABSENT: usize = 16_384;
/// While the source is down, a miss asks for an early sync this often at most.
const NUDGE_EVERY: Duration = Duration::from_millis(500);

/// How a request to the source ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LookupResult {
    Present,
    Absent,
    Failed,
}

/// What to do about one miss.
#[derive(Debug)]
pub(super) enum Admission {
    /// The source said lately that there is no such account, which holds for this much longer.
    Absent(Duration),
    /// The source is down or does not answer. With `nudge`, it is time to see whether it is back.
    SourceDown { nudge: bool },
    /// The caller has no share left for this long.
    Limited(Duration),
    /// Send a request to the source, and wait for it.
    Send(Pending),
    /// Wait for the request that is already in flight.
    Join(Pending),
}

/// A caller's handle on a request in flight.
#[derive(Debug)]
pub(super) struct Pending {
    pub(super) began: Instant,
    result: watch::Receiver<Option<LookupResult>>,
}

impl Pending {
    /// How the request ends, or `None` if a reload drops it.
    pub(super) async fn result(&mut self) -> Option<LookupResult> {
        *self.result.wait_for(Option::is_some).await.ok()?
    }
}

/// A request in flight.
struct Flight {
    began: Instant,
    caller: Caller,
    /// Whether only the build is left. A long build says nothing about the source.
    is_answered: bool,
    result: watch::Sender<Option<LookupResult>>,
}

impl Flight {
    fn subscribe(&self) -> Pending {
        Pending {
            began: self.began,
            result: self.result.subscribe(),
        }
    }
}

pub(super) struct Gate {
    /// The negative cache: until when each key counts as absent.
    absent: DashMap<AccountKey, Instant>,
    flights: DashMap<AccountKey, Flight>,
    budget: Budget,
    is_source_down: AtomicBool,
    last_nudge: Mutex<Option<Instant>>,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self {
            absent: crate::small_dashmap(),
            flights: crate::small_dashmap(),
            budget: Budget::new(),
            is_source_down: AtomicBool::new(false),
            last_nudge: Mutex::default(),
        }
    }

    pub(super) fn set_source_down(&self, is_down: bool) {
        self.is_source_down.store(is_down, Ordering::Relaxed);
    }

    /// `patience` is how long a caller waits.
    pub(super) fn admit(
        &self,
        key: &AccountKey,
        caller: Caller,
        patience: Duration,
        now: Instant,
    ) -> Admission {
        if let Some(until) = self.absent.get(key)
            && *until > now
            && !caller.needs_fresh_answer()
        {
            return Admission::Absent(*until - now);
        }
        if self.is_source_down.load(Ordering::Relaxed) {
            let mut last_nudge = self.last_nudge.lock();
            let nudge = last_nudge.is_none_or(|when| now - when >= NUDGE_EVERY);
            if nudge {
                *last_nudge = Some(now);
            }
            return Admission::SourceDown { nudge };
        }
        // A request that has outlasted its callers shows an outage before the source times out.
        let is_overdue =
            |flight: &Flight| !flight.is_answered && now - flight.began >= patience.mul_f32(0.98);
        if self.flights.iter().any(|flight| is_overdue(&flight)) {
            return Admission::SourceDown { nudge: false };
        }
        let vacant = match self.flights.entry(key.clone()) {
            Entry::Occupied(flight) => return Admission::Join(flight.get().subscribe()),
            Entry::Vacant(vacant) => vacant,
        };
        if let Err(wait) = self.budget.spend(caller, now) {
            return Admission::Limited(wait);
        }
        let flight = vacant.insert(Flight {
            began: now,
            caller,
            is_answered: false,
            result: watch::Sender::new(None),
        });
        Admission::Send(flight.subscribe())
    }

    pub(super) fn answered(&self, key: &AccountKey) {
        if let Some(mut flight) = self.flights.get_mut(key) {
            flight.is_answered = true;
        }
    }

    /// Ends the request for `key`. Absence is remembered for `ttl`, and a failure never.
    pub(super) fn finish(
        &self,
        key: &AccountKey,
        result: LookupResult,
        ttl: Duration,
        now: Instant,
    ) {
        if result == LookupResult::Absent {
            if self.absent.len() >= MOST_ABSENT {
                self.absent.clear();
            } else if self.absent.len() % 256 == 255 {
                self.absent.retain(|_, until| *until > now);
            }
            self.absent.insert(key.clone(), now + ttl);
        }
        if let Some((_, flight)) = self.flights.remove(key) {
            if result == LookupResult::Present {
                self.budget.refund(flight.caller);
            }
            flight.result.send_replace(Some(result));
        }
    }

    /// Forgets all but what the callers have spent.
    pub(super) fn reset(&self) {
        self.set_source_down(false);
        *self.last_nudge.lock() = None;
        self.absent.clear();
        self.flights.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_millis(450);
    const TTL: Duration = Duration::from_secs(5);
    const USER: Caller = Caller {
        uid: 1000,
        by_name: true,
    };
    const ROOT: Caller = Caller {
        uid: 0,
        by_name: true,
    };

    fn key(name: &str) -> AccountKey {
        AccountKey::User(name.into())
    }

    #[tokio::test]
    async fn callers_who_miss_one_key_share_one_request() {
        let gate = Gate::new();
        let now = Instant::now();
        let first = gate.admit(&key("ana"), USER, PATIENCE, now);
        let second = gate.admit(&key("ana"), ROOT, PATIENCE, now);
        let (Admission::Send(mut first), Admission::Join(mut second)) = (first, second) else {
            panic!("the second caller did not join the first");
        };
        gate.finish(&key("ana"), LookupResult::Present, TTL, now);
        assert_eq!(first.result().await, Some(LookupResult::Present));
        assert_eq!(second.result().await, Some(LookupResult::Present));
    }

    #[test]
    fn absence_is_remembered_for_all_but_root_and_a_failure_for_nobody() {
        let gate = Gate::new();
        let now = Instant::now();
        gate.finish(&key("ana"), LookupResult::Absent, TTL, now);
        gate.finish(&key("bob"), LookupResult::Failed, TTL, now);
        let admit = |name, caller| gate.admit(&key(name), caller, PATIENCE, now);
        assert!(matches!(admit("ana", USER), Admission::Absent(TTL)));
        assert!(matches!(admit("ana", ROOT), Admission::Send(_)));
        assert!(matches!(admit("bob", USER), Admission::Send(_)));
    }

    #[test]
    fn an_unanswered_request_shows_an_outage_and_a_long_build_does_not() {
        let gate = Gate::new();
        let now = Instant::now();
        gate.admit(&key("ana"), USER, PATIENCE, now);
        let later = || gate.admit(&key("bob"), USER, PATIENCE, now + PATIENCE);
        assert!(matches!(later(), Admission::SourceDown { nudge: false }));
        gate.answered(&key("ana"));
        assert!(matches!(later(), Admission::Send(_)));
    }

    #[test]
    fn a_source_that_is_down_is_nudged_only_now_and_then() {
        let gate = Gate::new();
        gate.set_source_down(true);
        let now = Instant::now();
        let nudges = [Duration::ZERO, NUDGE_EVERY / 2, NUDGE_EVERY].map(|after| {
            let admission = gate.admit(&key("ana"), USER, PATIENCE, now + after);
            matches!(admission, Admission::SourceDown { nudge: true })
        });
        assert_eq!(nudges, [true, false, true]);
    }
}
