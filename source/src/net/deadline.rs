//! The limits of an exchange with a server: a whole deadline, a least rate and a size.
//!
//! An exchange starts with a grace period, and each [`LEAST_RATE`] bytes of the reply earn it one
//! more second. It can never save up more than the grace period. So a large reply on a slow link
//! goes on, and one that stalls, trickles or goes in circles is soon refused.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashSet;
use humantime::format_duration;
use nsswarm_core::{Failure, MAX_ENTRY_BYTES, MAX_FETCH_BYTES};
use tokio::time::{Instant, timeout_at};

use super::tcp::{QUICK_STEP, SLOW_STEP, no_answer};

/// The rate that a reply must keep up, in bytes a second.
const LEAST_RATE: u64 = 1024;
/// How many useless parts a reply may have, beyond two for each useful one.
const MAX_USELESS_PARTS: usize = 1000;

/// What one kind of exchange may take.
#[derive(Clone, Copy)]
pub struct Limits {
    /// How long the server may be silent, and how far it may fall behind the least rate.
    grace: Duration,
    /// How long the exchange may last in all.
    whole: Duration,
    bytes: u64,
}

impl Limits {
    /// For a request that costs the server no work and brings one entry at most.
    pub(crate) const QUICK: Self = Self {
        grace: QUICK_STEP,
        whole: Duration::from_secs(20),
        bytes: 2 * MAX_ENTRY_BYTES as u64,
    };

    /// For an LDAP search. The server may scan for a while between two entries, and an entry takes
    /// more room on the wire than in memory.
    pub(crate) const SEARCH: Self = Self {
        grace: SLOW_STEP,
        whole: Duration::from_mins(15),
        bytes: 4 * MAX_FETCH_BYTES as u64,
    };

    /// For a search with a filter that may be costly, such as Active Directory's in-chain rule. A
    /// controller may work on one page for its `MaxQueryDuration`, which is 120 s by default.
    pub(crate) const COSTLY_SEARCH: Self = Self {
        grace: Duration::from_secs(130),
        ..Self::SEARCH
    };

    /// For data that the server only has to copy: a NIS map, or a file of a bundle.
    pub const DOWNLOAD: Self = Self {
        grace: Duration::from_secs(10),
        whole: Duration::from_mins(15),
        bytes: MAX_FETCH_BYTES as u64,
    };
}

/// Holds one exchange to its [`Limits`].
pub struct Deadline {
    /// Names the exchange in messages. It completes "the answer to".
    what: String,
    limits: Limits,
    began: Instant,
    /// When the exchange fails unless more arrives.
    due: Instant,
    /// What `due` was after the last useful part.
    due_when_useful: Instant,
    received: u64,
    /// The hashes of the keys of the entries so far.
    keys: HashSet<u64>,
    useless_parts: usize,
}

impl Deadline {
    pub fn start(what: impl Into<String>, limits: Limits) -> Self {
        let began = Instant::now();
        Self {
            what: what.into(),
            limits,
            began,
            due: began + limits.grace,
            due_when_useful: began + limits.grace,
            received: 0,
            keys: HashSet::default(),
            useless_parts: 0,
        }
    }

    pub(crate) fn what(&self) -> &str {
        &self.what
    }

    /// Waits for the next read, for as long as the limits allow.
    pub async fn wait<T>(&self, read: impl Future<Output = T>) -> Result<T, Failure> {
        let due = self.due.min(self.began + self.limits.whole);
        // A timeout alone would never end a reply whose next bytes are always there.
        if Instant::now() >= due {
            return Err(self.overdue());
        }
        timeout_at(due, read).await.map_err(|_| self.overdue())
    }

    /// Counts bytes of the reply against the limit on size, and grants the time that they earn.
    pub fn add_bytes(&mut self, count: usize) -> Result<(), Failure> {
        self.received += count as u64;
        if self.received > self.limits.bytes {
            let limit = self.limits.bytes >> 20;
            return Err(Failure::rejected(format!(
                "the answer to {} is over the limit of {limit} MiB; fetch less of it",
                self.what
            )));
        }
        let earned = Duration::from_micros(count as u64 * 1_000_000 / LEAST_RATE);
        self.due = (self.due + earned).min(Instant::now() + self.limits.grace);
        Ok(())
    }

    /// Notes a whole entry. One whose key has come before is a useless part.
    pub(crate) fn add_entry(&mut self, key: impl Hash) -> Result<(), Failure> {
        let hash = self.keys.hasher().hash_one(key);
        if !self.keys.insert(hash) {
            return self.add_useless("the same entries");
        }
        self.due_when_useful = self.due;
        Ok(())
    }

    /// Notes a part that brings the reply no nearer to its end, and takes back the time that it
    /// earned. `parts` completes "the server sends".
    pub(crate) fn add_useless(&mut self, parts: &str) -> Result<(), Failure> {
        self.due = self.due_when_useful;
        self.useless_parts += 1;
        if self.useless_parts > 2 * self.keys.len() + MAX_USELESS_PARTS {
            return Err(Failure::rejected(format!(
                "the server sends {parts} without end; see its log"
            )));
        }
        Ok(())
    }

    /// Goes on with a further request, which may rightly bring the same entries again.
    pub(crate) fn forget_entries(&mut self) {
        self.keys = HashSet::default();
        self.useless_parts = 0;
    }

    fn overdue(&self) -> Failure {
        let Limits { grace, whole, .. } = self.limits;
        if self.received == 0 {
            return no_answer(&self.what, grace);
        }
        let fault = if self.began.elapsed() >= whole {
            format!("has not ended within {}", format_duration(whole))
        } else {
            let grace = format_duration(grace);
            let rate = LEAST_RATE >> 10;
            format!("has stalled or trickles: it is {grace} behind the least rate of {rate} KiB/s")
        };
        Failure::busy(format!(
            "the answer to {} {fault}; check the link, and see whether the server is overloaded",
            self.what
        ))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_endless_reply_meets_a_limit_at_any_rate() {
        // The server sends so many bytes each second.
        for (bytes, seconds, words) in [
            (0, 10, "no answer to a download within 10s"),
            (512, 19, "10s behind the least rate of 1 KiB/s"),
            (1024, 900, "has not ended within 15m"),
            (256 << 20, 5, "over the limit of 1024 MiB"),
        ] {
            let mut deadline = Deadline::start("a download", Limits::DOWNLOAD);
            let failure = loop {
                let read = deadline.wait(sleep(Duration::from_secs(1))).await;
                if let Err(failure) = read.and_then(|()| deadline.add_bytes(bytes)) {
                    break failure;
                }
            };
            assert!(failure.message.contains(words), "{failure}");
            assert_eq!(deadline.began.elapsed().as_secs(), seconds);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fast_start_saves_up_no_more_than_the_grace_period() {
        let mut deadline = Deadline::start("a download", Limits::DOWNLOAD);
        deadline.add_bytes(100 << 20).unwrap();
        deadline.wait(sleep(Duration::MAX)).await.unwrap_err();
        assert_eq!(deadline.began.elapsed().as_secs(), 10);
    }
}
