//! Reads this machine's clocks.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use nsswarm_core::{Moment, Uptime};

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// What the uptime would have been at the machine's boot.
    at_boot: Uptime,
}

impl Clock {
    /// A clock whose uptime goes on from the store's.
    pub(crate) fn starting_at(uptime: Uptime) -> Self {
        Self {
            at_boot: uptime - since_boot(),
        }
    }

    pub(crate) fn now(self) -> Moment {
        Moment {
            wall: SystemTime::now(),
            uptime: self.at_boot + since_boot(),
        }
    }
}

/// Unlike `Instant`, this counts the time for which the machine was suspended.
fn since_boot() -> Duration {
    let time = clock_gettime(ClockId::CLOCK_BOOTTIME);
    time.expect("Linux has this clock").into()
}
