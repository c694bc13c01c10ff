//! Spaces a node's listings by their cost, so that many nodes together do not overload the server.
//! No I/O here.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nsswarm_core::Role;
use nsswarm_core::config::{Config, SourceConfig};

/// So many nodes together keep the server listing all the time, which takes one of its cores.
const NODES_PER_CORE: u32 = 1000;
/// A directory with no more entries than this is listed in every interval. Its listing is one page,
/// whose time says more about the network than about the server.
const SMALL_DIRECTORY: usize = 1000;
/// The cost is the least of this many timings, since a busy machine only ever adds to one.
const TIMINGS_KEPT: usize = 4;

pub(crate) struct Pace {
    interval: Duration,
    /// The longest time between two listings, whatever they cost.
    longest_period: Duration,
    timings: VecDeque<Duration>,
    /// When the last listing began. The first waits for nothing, and gives the true cost.
    last_listing: Option<Instant>,
    last_full_sync: Option<Instant>,
}

impl Pace {
    pub(crate) fn new(source: &SourceConfig, config: &Config) -> Self {
        // The data ages between listings, which must not degrade the node or end its logins.
        let max_age = config.access.max_age.unwrap_or(Duration::MAX);
        let mut longest_period = source.refresh.stale_after.min(max_age) / 2;
        if config.role() == Role::Head || config.watches(source) {
            longest_period = Duration::ZERO;
        }
        Self {
            interval: source.refresh.interval,
            longest_period,
            timings: VecDeque::new(),
            last_listing: None,
            last_full_sync: None,
        }
    }

    /// The least time between two listings, or `None` if each incremental sync may make one.
    pub(crate) fn period(&self) -> Option<Duration> {
        let cost = self.timings.iter().min()?;
        let period = self.longest_period.min(*cost * NODES_PER_CORE);
        (period > self.interval).then_some(period)
    }

    /// Whether a listing may begin now. If so, it counts as begun.
    pub(crate) fn take_turn(&mut self, now: Instant) -> bool {
        if let (Some(last), Some(period)) = (self.last_listing, self.period())
            && now < last + period
        {
            return false;
        }
        self.last_listing = Some(now);
        true
    }

    /// As [`take_turn`](Self::take_turn), for a full sync in a listing's place. Even a head makes
    /// only one in each interval, whose shortest wait is three quarters of it.
    pub(crate) fn take_turn_for_full_sync(&mut self, now: Instant) -> bool {
        let pause = self.interval.mul_f64(0.75);
        self.last_full_sync.is_none_or(|last| now >= last + pause) && self.take_turn(now)
    }

    /// Notes how long the listing of a directory with so many entries took.
    pub(crate) fn note_listing(&mut self, entries: usize, took: Duration) {
        if entries <= SMALL_DIRECTORY {
            self.timings.clear();
            return;
        }
        self.timings.push_front(took);
        self.timings.truncate(TIMINGS_KEPT);
    }

    /// A full sync does the work of a listing, and costs at least as much.
    pub(crate) fn note_full_sync(&mut self, entries: usize, began: Instant, took: Duration) {
        self.note_listing(entries, took);
        self.last_full_sync = Some(began);
        if let Some(last) = &mut self.last_listing {
            *last = began;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\n";

    fn after_listings(settings: &str, entries: usize, milliseconds: &[u64]) -> Pace {
        let config = Config::parse(&format!("{SOURCE}{settings}")).unwrap();
        let mut pace = Pace::new(&config.sources[0], &config);
        for &took in milliseconds {
            pace.note_listing(entries, Duration::from_millis(took));
        }
        pace
    }

    #[test]
    fn a_costly_listing_waits_a_thousand_times_its_cost_but_the_first_is_made_at_once() {
        let mut pace = after_listings("", 50_000, &[300]);
        let start = Instant::now();
        let turns = [0, 60, 299, 300, 360, 600];
        let turns = turns.map(|second| pace.take_turn(start + Duration::from_secs(second)));
        assert_eq!(turns, [true, false, false, true, false, true]);
    }

    #[test]
    fn a_busy_machine_does_not_slow_the_listings_of_a_small_or_cheap_directory() {
        assert_eq!(after_listings("", 1000, &[5000]).period(), None);
        assert_eq!(after_listings("", 5000, &[40, 900, 700]).period(), None);
    }

    #[test]
    fn a_head_and_a_node_that_watches_are_not_paced() {
        let head = "[publish]\ndirectory = '/srv/a'\nsigning_key_file = '/etc/key'\n";
        let unwatched_head = format!("{head}[refresh]\nwatch = false\n");
        for settings in [head, &unwatched_head, "[refresh]\nwatch = true\n"] {
            assert_eq!(after_listings(settings, 50_000, &[300]).period(), None);
        }
    }

    #[test]
    fn the_pace_never_lets_the_data_grow_too_old() {
        let period = |settings| after_listings(settings, 50_000, &[20_000]).period();
        assert_eq!(period(""), Some(Duration::from_hours(1)));
        let strict = "[access]\nmax_age = '10m'\n";
        assert_eq!(period(strict), Some(Duration::from_mins(5)));
    }
}
