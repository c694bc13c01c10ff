//! Decides whether a miss may go to the source. Nothing here waits or does I/O.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nsswarm_core::account_key::AccountKey;

use super::budget::{Budget, Caller};

const MOST_ABSENT: usize = 16_384;
/// While the source is down, a miss asks for an early check this often at most.
const NUDGE_EVERY: Duration = Duration::from_millis(500);

/// How a question to the source ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    Present,
    Absent,
    Failed,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// The source said lately that there is no such account, which holds for this much longer.
    Absent(Duration),
    /// The source is down or does not answer. With `nudge`, it is time to see whether it is back.
    SourceAway { nudge: bool },
    /// The caller has no share left for this long.
    Limited(Duration),
    /// Put a question to the source.
    Ask,
    /// A question about this key has been under way since then.
    Join(Instant),
}

/// A question under way.
struct Flight {
    began: Instant,
    caller: Caller,
    /// The source has answered, and the answer is being built. A long build says nothing about the source.
    is_answered: bool,
}

#[derive(Default)]
pub struct Gate {
    /// Until when each key counts as absent.
    absent: HashMap<AccountKey, Instant>,
    flights: HashMap<AccountKey, Flight>,
    budget: Budget,
    pub is_source_down: bool,
    nudged: Option<Instant>,
}

/// Root may have made the account a moment ago, so only a question put after its own will do.
pub fn needs_fresh_answer(caller: Caller) -> bool {
    caller.uid == 0 && caller.by_name
}

impl Gate {
    /// `patience` is how long a caller waits.
    pub fn decide(
        &mut self,
        key: &AccountKey,
        caller: Caller,
        patience: Duration,
        now: Instant,
    ) -> Decision {
        if let Some(&until) = self.absent.get(key)
            && until > now
            && !needs_fresh_answer(caller)
        {
            return Decision::Absent(until - now);
        }
        if self.is_source_down {
            let nudge = self.nudged.is_none_or(|when| now - when >= NUDGE_EVERY);
            if nudge {
                self.nudged = Some(now);
            }
            return Decision::SourceAway { nudge };
        }
        // A question that has outlasted its callers shows an outage before any deadline of the source does.
        let is_overdue =
            |flight: &Flight| !flight.is_answered && now - flight.began >= patience.mul_f32(0.98);
        if self.flights.values().any(is_overdue) {
            return Decision::SourceAway { nudge: false };
        }
        if let Some(flight) = self.flights.get(key) {
            return Decision::Join(flight.began);
        }
        if let Err(wait) = self.budget.spend(caller, now) {
            return Decision::Limited(wait);
        }
        self.flights.insert(
            key.clone(),
            Flight {
                began: now,
                caller,
                is_answered: false,
            },
        );
        Decision::Ask
    }

    pub fn answered(&mut self, key: &AccountKey) {
        if let Some(flight) = self.flights.get_mut(key) {
            flight.is_answered = true;
        }
    }

    /// Ends the question about `key`. Only absence is remembered, for `ttl`, and never a failure.
    pub fn finish(&mut self, key: &AccountKey, finding: Finding, ttl: Duration, now: Instant) {
        let flight = self.flights.remove(key);
        match (finding, flight) {
            (Finding::Present, Some(flight)) => self.budget.refund(flight.caller),
            (Finding::Absent, _) => {
                if self.absent.len() >= MOST_ABSENT {
                    self.absent.clear();
                } else if self.absent.len() % 256 == 255 {
                    self.absent.retain(|_, until| *until > now);
                }
                self.absent.insert(key.clone(), now + ttl);
            }
            _ => {}
        }
    }

    /// Forgets all but what the callers have spent.
    pub fn reset(&mut self) {
        let budget = std::mem::take(&mut self.budget);
        *self = Self {
            budget,
            ..Self::default()
        };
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

    #[test]
    fn callers_who_miss_one_key_share_one_question() {
        let mut gate = Gate::default();
        let now = Instant::now();
        assert_eq!(gate.decide(&key("ana"), USER, PATIENCE, now), Decision::Ask);
        assert_eq!(
            gate.decide(&key("ana"), ROOT, PATIENCE, now),
            Decision::Join(now)
        );
    }

    #[test]
    fn absence_is_remembered_for_all_but_root_and_a_failure_for_nobody() {
        let mut gate = Gate::default();
        let now = Instant::now();
        gate.finish(&key("ana"), Finding::Absent, TTL, now);
        gate.finish(&key("bob"), Finding::Failed, TTL, now);
        assert_eq!(
            gate.decide(&key("ana"), USER, PATIENCE, now),
            Decision::Absent(TTL)
        );
        assert_eq!(gate.decide(&key("ana"), ROOT, PATIENCE, now), Decision::Ask);
        assert_eq!(gate.decide(&key("bob"), USER, PATIENCE, now), Decision::Ask);
    }

    #[test]
    fn an_unanswered_question_shows_an_outage_and_a_long_build_does_not() {
        let mut gate = Gate::default();
        let now = Instant::now();
        gate.decide(&key("ana"), USER, PATIENCE, now);
        assert_eq!(
            gate.decide(&key("bob"), USER, PATIENCE, now + PATIENCE),
            Decision::SourceAway { nudge: false }
        );
        gate.answered(&key("ana"));
        assert_eq!(
            gate.decide(&key("bob"), USER, PATIENCE, now + PATIENCE),
            Decision::Ask
        );
    }

    #[test]
    fn a_source_that_is_down_is_nudged_only_now_and_then() {
        let mut gate = Gate {
            is_source_down: true,
            ..Gate::default()
        };
        let now = Instant::now();
        for (after, nudge) in [
            (Duration::ZERO, true),
            (NUDGE_EVERY / 2, false),
            (NUDGE_EVERY, true),
        ] {
            assert_eq!(
                gate.decide(&key("ana"), USER, PATIENCE, now + after),
                Decision::SourceAway { nudge }
            );
        }
    }
}
