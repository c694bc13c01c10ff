//! Keeps a comparison from flooding the directory behind the other service.

use std::time::{Duration, Instant};

pub struct Pace {
    gap: Duration,
    next: Instant,
}

impl Pace {
    /// At most `rate` turns a second; with 0, any number.
    pub fn new(rate: u32) -> Self {
        Self {
            gap: Duration::from_secs(1).checked_div(rate).unwrap_or_default(),
            next: Instant::now(),
        }
    }

    /// Time lost to a slow answer is not made up, since a burst is the last thing that a slow server needs.
    pub fn wait_for_turn(&mut self) {
        let now = Instant::now();
        std::thread::sleep(self.next.saturating_duration_since(now));
        self.next = self.next.max(now) + self.gap;
    }
}
