//! When to ask the source next. Every delay is jittered, so that nodes that booted together drift
//! apart.

use std::time::{Duration, Instant};

use crate::config::Refresh;
use crate::failure::Fault;

/// For so long after the start, a source that cannot be reached is tried about twice a second: the
/// network may be late.
const EAGER_FOR: Duration = Duration::from_mins(10);
const EAGER_RETRY: Duration = Duration::from_millis(750);
const FIRST_BACK_OFF: Duration = Duration::from_secs(2);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// A watcher causes a full sync no more often than this.
const FULL_SYNC_SPACING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Incremental,
    Full,
}

/// When one job is to run.
#[derive(Clone, Copy)]
struct Timer {
    due: Instant,
    /// Failures or refusals in a row.
    setbacks: u32,
    /// When the job last began.
    began: Option<Instant>,
    /// When it is due because of a watcher's notification that came since then.
    notified: Option<Instant>,
    /// Whether it last began after a notification.
    was_notified: bool,
}

impl Timer {
    /// A notification never cuts a back-off short.
    fn next(&self) -> Instant {
        match self.notified {
            Some(notified) if self.setbacks == 0 => notified.min(self.due),
            _ => self.due,
        }
    }
}

pub struct Schedule {
    interval: Duration,
    full_interval: Duration,
    started: Instant,
    incremental: Timer,
    full: Timer,
    last_failure: Option<(Instant, Fault)>,
    random: fastrand::Rng,
}

impl Schedule {
    /// `fetched_ago` is the age of the last full sync, if updates can be applied to it.
    pub fn new(
        settings: &Refresh,
        fetched_ago: Option<Duration>,
        now: Instant,
        random: fastrand::Rng,
    ) -> Self {
        let timer = Timer {
            due: now,
            setbacks: 0,
            began: None,
            notified: None,
            was_notified: false,
        };
        let mut schedule = Self {
            interval: settings.interval,
            full_interval: settings.full_interval,
            started: now,
            incremental: timer,
            full: timer,
            last_failure: None,
            random,
        };
        if let Some(age) = fetched_ago {
            // After a power cut every node is overdue at once.
            let spread = schedule.between(0.0, settings.interval.min(settings.full_interval));
            let period = schedule.between(0.75, settings.full_interval);
            schedule.full.due = now + period.saturating_sub(age).max(spread);
        }
        schedule
    }

    /// A random time from `share` of `longest` up to all of it.
    fn between(&mut self, share: f64, longest: Duration) -> Duration {
        longest.mul_f64(share + (1.0 - share) * self.random.f64())
    }

    fn timer(&mut self, job: Job) -> &mut Timer {
        match job {
            Job::Incremental => &mut self.incremental,
            Job::Full => &mut self.full,
        }
    }

    pub fn next(&self, can_update: bool) -> (Job, Instant) {
        if can_update && self.incremental.next() < self.full.next() {
            (Job::Incremental, self.incremental.next())
        } else {
            (Job::Full, self.full.next())
        }
    }

    /// A watcher has told of a change. The job runs at once, unless it began within `spacing`.
    pub fn notify(&mut self, job: Job, mut spacing: Duration) {
        if job == Job::Full {
            spacing = spacing.max(FULL_SYNC_SPACING);
        }
        let earliest = self.timer(job).began.map(|began| began + spacing);
        self.timer(job).notified = Some(earliest.unwrap_or(self.started));
    }

    /// As `notify` of an incremental sync, which waits until `gathered` for the rest of a change.
    pub fn notify_by(&mut self, gathered: Instant, spacing: Duration) {
        let earlier = self.incremental.notified;
        self.notify(Job::Incremental, spacing);
        self.incremental.notified = earlier.or(self.incremental.notified.max(Some(gathered)));
    }

    /// A job that begins now finds all that was notified so far. A later one calls for another.
    pub fn began(&mut self, job: Job, now: Instant) {
        let timer = self.timer(job);
        timer.began = Some(now);
        timer.was_notified = timer.notified.is_some();
        timer.notified = None;
    }

    /// A head notifies its nodes after each of its own syncs. While it does, a node's timer waits
    /// longer, so that an idle node is not woken by both.
    pub fn expect_notification(&mut self) {
        if self.incremental.was_notified {
            self.incremental.due += self.interval / 2;
        }
    }

    /// The source answered. A full sync counts as an incremental one too.
    pub fn answered(&mut self, now: Instant) {
        self.last_failure = None;
        self.incremental.due = now + self.between(0.75, self.interval);
        self.incremental.setbacks = 0;
    }

    /// The whole directory arrived and was accepted.
    pub fn fetched(&mut self, now: Instant) {
        self.full.due = now + self.between(0.75, self.full_interval);
        self.full.setbacks = 0;
    }

    /// An answer was refused, and only a full sync can end that: soon in case the source is mended,
    /// and then ever more rarely.
    pub fn refused(&mut self, job: Job, has_data: bool, now: Instant) {
        let delay = if has_data {
            doubled(self.interval, self.full.setbacks)
        } else {
            doubled(FIRST_BACK_OFF, self.full.setbacks).min(LONGEST_BACK_OFF)
        };
        let due = now + self.between(0.75, delay.min(self.full_interval));
        if job == Job::Full {
            self.full.due = due;
            self.full.setbacks += 1;
        } else {
            self.full.due = due.min(self.full.due);
        }
    }

    pub fn failed(&mut self, job: Job, fault: Fault, has_data: bool, now: Instant) {
        self.last_failure = Some((now, fault));
        if fault == Fault::Unreachable && now - self.started < EAGER_FOR {
            self.timer(job).due = now + self.between(0.5, EAGER_RETRY);
            return;
        }
        let longest = match job {
            Job::Full if has_data && fault != Fault::Unreachable => self.full_interval,
            Job::Full => LONGEST_BACK_OFF,
            Job::Incremental => self.interval,
        };
        let delay = doubled(FIRST_BACK_OFF, self.timer(job).setbacks);
        let delay = delay.min(longest.max(LONGEST_BACK_OFF));
        self.timer(job).due = now + self.between(0.5, delay);
        self.timer(job).setbacks += 1;
    }

    /// The job has failed, and a watcher will tell when the cause may be gone. Its notification is
    /// not held back as after other failures.
    pub fn failed_until_notified(&mut self, job: Job, now: Instant) {
        self.timer(job).due = now + LONGEST_BACK_OFF.min(self.interval);
    }

    /// Somebody wants an account that only the source can confirm, so find out early whether it is
    /// back.
    pub fn nudge(&mut self, now: Instant) {
        let earliest = match self.last_failure {
            None => now,
            Some((when, Fault::Unreachable)) => when + Duration::from_secs(1),
            Some((when, _)) => when + Duration::from_secs(10),
        };
        self.incremental.due = self.incremental.due.min(earliest);
    }
}

fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(1 << times.min(20))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(fetched_ago: Option<u64>, now: Instant, seed: u64) -> Schedule {
        let age = fetched_ago.map(Duration::from_secs);
        let random = fastrand::Rng::with_seed(seed);
        Schedule::new(&Refresh::default(), age, now, random)
    }

    /// The gaps between the attempts of a node with no data, while each fails like this.
    fn gaps(fault: Fault, attempts: usize) -> Vec<f64> {
        let mut now = Instant::now();
        let mut schedule = schedule(None, now, 1);
        let attempt = |_| {
            schedule.failed(Job::Full, fault, false, now);
            let before = std::mem::replace(&mut now, schedule.next(false).1);
            (now - before).as_secs_f64()
        };
        (0..attempts).map(attempt).collect()
    }

    #[test]
    fn a_late_network_is_tried_eagerly_for_minutes_only() {
        let gaps = gaps(Fault::Unreachable, 1200);
        assert!(gaps[..800].iter().all(|gap| (0.3..=0.75).contains(gap)));
        assert!((30.0..=60.0).contains(&gaps[1199]));
    }

    #[test]
    fn a_busy_server_gets_a_growing_back_off() {
        let gaps = gaps(Fault::Busy, 12);
        assert!((1.0..=2.0).contains(&gaps[0]));
        assert!((8.0..=16.0).contains(&gaps[3]));
        assert!((30.0..=60.0).contains(&gaps[11]));
    }

    #[test]
    fn checks_are_spread_and_never_late() {
        let now = Instant::now();
        let delay = |seed| {
            let mut schedule = schedule(Some(0), now, seed);
            schedule.answered(now);
            (schedule.next(true).1 - now).as_secs()
        };
        let delays: std::collections::BTreeSet<_> = (0..200).map(delay).collect();
        assert_eq!(delays, (45..60).collect());
    }

    #[test]
    fn a_restart_checks_at_once_and_spreads_the_overdue_fetch() {
        let now = Instant::now();
        let schedule = schedule(Some(86_400), now, 1);
        assert_eq!(schedule.next(true), (Job::Incremental, now));
        assert!(schedule.full.due > now && schedule.full.due <= now + Duration::from_secs(60));
    }

    #[test]
    fn a_storm_of_notifications_is_gathered_and_one_during_a_check_is_not_lost() {
        let now = Instant::now();
        let second = Duration::from_secs(1);
        let mut schedule = schedule(Some(0), now, 1);
        schedule.answered(now);
        schedule.notify(Job::Incremental, second);
        assert_eq!(schedule.next(true), (Job::Incremental, now));
        schedule.began(Job::Incremental, now);
        for _ in 0..100 {
            schedule.notify(Job::Incremental, second);
        }
        schedule.answered(now);
        assert_eq!(schedule.next(true), (Job::Incremental, now + second));
        schedule.began(Job::Incremental, now + second);
        schedule.answered(now + second);
        assert!(schedule.next(true).1 > now + 40 * second);
    }

    #[test]
    fn a_node_whose_head_notifies_it_polls_only_when_that_is_overdue() {
        let now = Instant::now();
        let mut schedule = schedule(Some(0), now, 1);
        schedule.notify(Job::Incremental, Duration::ZERO);
        for seconds in [75..90, 45..60] {
            schedule.began(Job::Incremental, now);
            schedule.answered(now);
            schedule.expect_notification();
            assert!(seconds.contains(&(schedule.next(true).1 - now).as_secs()));
        }
    }

    #[test]
    fn a_fetch_that_keeps_failing_leaves_room_for_checks() {
        let now = Instant::now();
        let mut schedule = schedule(Some(0), now, 1);
        schedule.answered(now);
        (0..10).for_each(|_| schedule.failed(Job::Full, Fault::Rejected, true, now));
        assert_eq!(schedule.next(true).0, Job::Incremental);
    }
}
