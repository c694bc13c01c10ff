//! The timed loops. Keys are loaded and answers are checked while the clock stands still.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::glibc::{Database, Slot};
use super::question::{Account, Answer, Call, Key};
use super::{Job, Task};
use crate::stats::median;

/// Quick calls are timed this many at once, since reading the clock costs as much as one of them.
const BATCH: usize = 32;
/// A batch that takes this long has no need to grow.
const LONG_BATCH_NS: f64 = 200_000.0;

/// Asks for each key once and times each call, until the keys or the time run out.
#[derive(Serialize, Deserialize)]
pub struct Once {
    pub call: Call,
    pub keys: Vec<Key>,
    /// So many keys are asked before the timing begins. One takes the loading of modules out of the
    /// figures.
    pub untimed: usize,
    pub limit: Duration,
}

/// The timed calls of a [`Once`], and what each key turned out to be.
#[derive(Serialize, Deserialize)]
pub struct Asked {
    /// Of the keys that exist.
    pub hits: Option<Timing>,
    pub misses: Option<Timing>,
    /// For each key that came without its right answer, and was reached.
    pub learned: Vec<Learned>,
}

#[derive(Serialize, Deserialize)]
pub struct Learned {
    /// With the answer that it got as the one expected.
    pub key: Key,
    pub exists: bool,
    pub account: Option<Account>,
}

/// Asks for the keys round and round, in a random order.
#[derive(Serialize, Deserialize)]
pub struct Repeat {
    pub call: Call,
    pub keys: Vec<Key>,
    /// So many keys are asked once before the timing begins.
    pub untimed: usize,
    pub threads: usize,
    pub limit: Duration,
    /// Runs as long again with each call timed alone, for the percentiles.
    pub percentiles: bool,
}

/// Reads a whole database, or as much as the time allows.
#[derive(Serialize, Deserialize)]
pub struct Enumerate {
    pub database: Database,
    pub limit: Duration,
    /// How many accounts to return, picked at random.
    pub sample: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub is_complete: bool,
    /// The sum of the entries' digests.
    pub digest: u64,
    pub timing: Option<Timing>,
    pub sample: Vec<Account>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub calls: u64,
    pub mean_ns: f64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

/// Adds up timed calls.
pub struct Tally {
    calls: u64,
    total_ns: f64,
    alone: Histogram<u64>,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            calls: 0,
            total_ns: 0.0,
            alone: Histogram::new(3).expect("3 digits are allowed"),
        }
    }

    pub fn add(&mut self, calls: usize, ns: f64) {
        self.calls += calls as u64;
        self.total_ns += ns;
        if calls == 1 {
            self.alone.record(ns as u64).expect("the histogram grows");
        }
    }

    fn merge(mut self, other: Self) -> Self {
        self.alone += other.alone;
        Self {
            calls: self.calls + other.calls,
            total_ns: self.total_ns + other.total_ns,
            ..self
        }
    }

    pub fn timing(&self) -> Option<Timing> {
        (self.calls > 0).then(|| Timing {
            calls: self.calls,
            mean_ns: self.total_ns / self.calls as f64,
            p50_ns: self.alone.value_at_quantile(0.5),
            p99_ns: self.alone.value_at_quantile(0.99),
            max_ns: self.alone.max(),
        })
    }
}

#[derive(Clone, Copy)]
struct Clock {
    /// What timing nothing at all shows.
    cost_ns: f64,
}

impl Clock {
    fn calibrate() -> Self {
        let raw = Self { cost_ns: 0.0 };
        Self {
            cost_ns: median(&[(); 101].map(|()| raw.time(|| ()))),
        }
    }

    fn time(self, action: impl FnOnce()) -> f64 {
        let start = Instant::now();
        action();
        (start.elapsed().as_nanos() as f64 - self.cost_ns).max(1.0)
    }
}

impl Job for Once {
    type Outcome = Asked;

    fn into_task(self) -> Task {
        Task::Once(self)
    }

    fn perform(self) -> Result<Asked> {
        let clock = Clock::calibrate();
        let mut slot = Slot::new(self.call);
        let start = Instant::now();
        let (mut hits, mut misses, mut learned) = (Tally::new(), Tally::new(), Vec::new());
        for (index, key) in self.keys.iter().enumerate() {
            slot.load(key);
            let ns = clock.time(|| slot.ask());
            let answer = slot.answer();
            key.check(self.call, &answer)?;
            let exists = !matches!(answer, Answer::Absent);
            if key.expected.is_none() {
                learned.push(Learned {
                    key: key.clone().expecting(&answer),
                    exists,
                    account: answer.account(),
                });
            }
            if index >= self.untimed {
                if exists { &mut hits } else { &mut misses }.add(1, ns);
                if start.elapsed() > self.limit {
                    break;
                }
            }
        }
        Ok(Asked {
            hits: hits.timing(),
            misses: misses.timing(),
            learned,
        })
    }
}

impl Job for Repeat {
    type Outcome = Timing;

    fn into_task(self) -> Task {
        Task::Repeat(self)
    }

    fn perform(mut self) -> Result<Timing> {
        ensure!(
            !self.keys.is_empty() && self.threads > 0,
            "there is nothing to ask"
        );
        let mut slot = Slot::new(self.call);
        for key in self.keys.iter().take(self.untimed) {
            slot.load(key);
            slot.ask();
            key.check(self.call, &slot.answer())?;
        }
        // Or a cache that was filled on demand would be read in the order in which it was written.
        fastrand::shuffle(&mut self.keys);
        let batched = self.in_threads(BATCH)?;
        if !self.percentiles {
            return Ok(batched);
        }
        let alone = self.in_threads(1)?;
        Ok(Timing {
            calls: batched.calls + alone.calls,
            mean_ns: batched.mean_ns,
            ..alone
        })
    }
}

impl Repeat {
    fn in_threads(&self, batch: usize) -> Result<Timing> {
        let start = Barrier::new(self.threads);
        let tally = thread::scope(|scope| {
            let start = &start;
            let others: Vec<_> = (1..self.threads)
                .map(|index| scope.spawn(move || self.spin(index, batch, start)))
                .collect();
            let own = self.spin(0, batch, start)?;
            others.into_iter().try_fold(own, |sum, other| {
                anyhow::Ok(sum.merge(other.join().expect("no panic")?))
            })
        })?;
        Ok(tally.timing().expect("each thread asks at least once"))
    }

    fn spin(&self, thread: usize, largest_batch: usize, start: &Barrier) -> Result<Tally> {
        let mut slots: Vec<_> = (0..largest_batch).map(|_| Slot::new(self.call)).collect();
        let mut keys = self
            .keys
            .iter()
            .cycle()
            .skip(thread * self.keys.len() / self.threads);
        let (clock, mut tally, mut size) = (Clock::calibrate(), Tally::new(), 1);
        start.wait();
        let began = Instant::now();
        loop {
            let (batch, asked) = (&mut slots[..size], keys.clone());
            batch
                .iter_mut()
                .zip(&mut keys)
                .for_each(|(slot, key)| slot.load(key));
            let ns = clock.time(|| batch.iter_mut().for_each(Slot::ask));
            batch
                .iter()
                .zip(asked)
                .try_for_each(|(slot, key)| key.check(self.call, &slot.answer()))?;
            tally.add(size, ns);
            if began.elapsed() > self.limit {
                return Ok(tally);
            }
            if ns < LONG_BATCH_NS {
                size = (size * 2).min(largest_batch);
            }
        }
    }
}

impl Job for Enumerate {
    type Outcome = Listing;

    fn into_task(self) -> Task {
        Task::Enumerate(self)
    }

    fn perform(self) -> Result<Listing> {
        let clock = Clock::calibrate();
        let mut slot = Slot::new(Call::GroupById);
        let start = Instant::now();
        let (mut tally, mut digest, mut accounts) = (Tally::new(), 0_u64, Vec::new());
        let is_complete = loop {
            let ns = clock.time(|| slot.next_entry(self.database));
            match slot.answer() {
                Answer::Absent => break true,
                failure @ Answer::Failed(_) => bail!("the enumeration failed: {failure}"),
                entry => {
                    tally.add(1, ns);
                    digest = digest.wrapping_add(entry.digest());
                    accounts.extend(entry.account().filter(|_| self.sample > 0));
                }
            }
            if start.elapsed() > self.limit {
                break false;
            }
        };
        fastrand::shuffle(&mut accounts);
        accounts.truncate(self.sample);
        Ok(Listing {
            is_complete,
            digest,
            timing: tally.timing(),
            sample: accounts,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_counts_every_call_and_percentiles_only_those_timed_alone() {
        let mut tally = Tally::new();
        assert!(tally.timing().is_none());
        (1..=100).for_each(|ns| tally.add(1, f64::from(ns)));
        let mut other = Tally::new();
        other.add(100, 14_950.0);
        let timing = tally.merge(other).timing().unwrap();
        assert_eq!((timing.calls, timing.mean_ns), (200, 100.0));
        assert_eq!((timing.p50_ns, timing.p99_ns, timing.max_ns), (50, 99, 100));
    }
}
