//! Which server to ask first: spread over them, fail over, come back. A plain function of what
//! happened, and when.

use std::time::{Duration, Instant};

/// Servers are known by their place in the node's order of preference.
pub struct Failover {
    /// For how long a server that failed is asked last.
    rest: Duration,
    /// When each server failed, if it has not answered since.
    failed: Vec<Option<Instant>>,
    in_use: Option<usize>,
}

impl Failover {
    pub fn new(servers: usize, rest: Duration) -> Self {
        Self {
            rest,
            failed: vec![None; servers],
            in_use: None,
        }
    }

    /// Servers that failed come last: for a while, or, if somebody is waiting, until they have
    /// answered again.
    pub fn order(&self, somebody_waits: bool, now: Instant) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.failed.len()).collect();
        order.sort_by_key(|&place| {
            self.failed[place].filter(|&when| somebody_waits || now - when < self.rest)
        });
        order
    }

    pub fn failed(&mut self, place: usize, now: Instant) {
        self.failed[place] = Some(now);
    }

    pub fn answered(&mut self, place: usize) {
        self.failed[place] = None;
    }

    /// Notes that this server's answer is the one taken.
    pub fn chose(&mut self, place: usize, now: Instant) {
        self.in_use = Some(place);
        // A server that we prefer is tried again after each rest. The others are not, so their
        // failures lapse.
        for failed in &mut self.failed[place..] {
            failed.take_if(|when| now - *when > self.rest);
        }
    }

    pub fn in_use(&self) -> Option<usize> {
        self.in_use
    }

    pub fn is_up(&self, place: usize) -> bool {
        self.failed[place].is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REST: Duration = Duration::from_secs(300);

    #[test]
    fn a_failed_server_rests_and_is_then_preferred_again() {
        let now = Instant::now();
        let mut failover = Failover::new(3, REST);
        failover.failed(0, now);
        assert_eq!(failover.order(false, now + REST / 2), [1, 2, 0]);
        assert_eq!(failover.order(false, now + REST), [0, 1, 2]);
    }

    #[test]
    fn a_waiting_caller_is_never_the_one_to_try_a_failed_server() {
        let now = Instant::now();
        let mut failover = Failover::new(2, REST);
        failover.failed(0, now);
        assert_eq!(failover.order(true, now + 10 * REST), [1, 0]);
        failover.answered(0);
        assert_eq!(failover.order(true, now + 10 * REST), [0, 1]);
    }

    #[test]
    fn the_failure_of_a_server_that_is_not_needed_lapses() {
        let now = Instant::now();
        let mut failover = Failover::new(3, REST);
        failover.failed(0, now);
        failover.failed(2, now);
        failover.chose(1, now + 2 * REST);
        let are_up = [0, 1, 2].map(|place| failover.is_up(place));
        assert_eq!(are_up, [false, true, true]);
    }
}
