//! The sync cookie of a source that tells only when its maps or files were last written.
//!
//! Two writes within one tick of the source's clock look alike. So timestamps that were fresh when
//! they were read carry the time of that reading, and are trusted only after one more sync that
//! began a whole tick later.

use std::time::UNIX_EPOCH;

/// The coarsest tick, of a map or a file system, in seconds.
const TICK: u64 = 2;
const FIRST_SEEN: &str = " first-seen=";

#[derive(Clone, Debug)]
pub(crate) struct Timestamps {
    text: String,
    /// The latest of the timestamps, in seconds by the source's clock.
    newest: u64,
    /// When they were read, by ours.
    read: u64,
}

impl PartialEq for Timestamps {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Timestamps {
    /// Timestamps that were read just now.
    pub(crate) fn new(text: String, newest: u64) -> Self {
        let read = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { text, newest, read }
    }

    pub(crate) fn need_sync(&self, known: &str) -> bool {
        self.sync_cookie(known) != known
    }

    /// The sync cookie of a sync that began after these timestamps were read.
    pub(crate) fn sync_cookie(&self, known: &str) -> String {
        let first_seen = known
            .strip_prefix(&self.text)
            .and_then(|rest| rest.strip_prefix(FIRST_SEEN)?.parse().ok());
        let is_fresh = known != self.text && self.newest.saturating_add(TICK) > self.read;
        let first_seen = match first_seen {
            Some(first_seen) if self.read.abs_diff(first_seen) < TICK => first_seen,
            None if is_fresh => self.read,
            _ => return self.text.clone(),
        };
        format!("{}{FIRST_SEEN}{first_seen}", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times, of those given, at which an incremental sync fetches.
    fn fetches(newest: u64, checks: &[u64]) -> Vec<u64> {
        let (mut known, mut times) = (String::new(), Vec::new());
        for &read in checks {
            let text = newest.to_string();
            let timestamps = Timestamps { text, newest, read };
            if timestamps.need_sync(&known) {
                known = timestamps.sync_cookie(&known);
                times.push(read);
            }
        }
        times
    }

    #[test]
    fn an_old_timestamp_is_fetched_once() {
        assert_eq!(fetches(50, &[100, 101, 102, 900]), [100]);
    }

    #[test]
    fn a_fresh_timestamp_is_fetched_once_more_and_then_settles() {
        assert_eq!(fetches(100, &[100, 100, 101, 102, 103, 900]), [100, 102]);
    }

    #[test]
    fn a_wrong_clock_on_either_side_still_settles() {
        assert_eq!(fetches(5000, &[100, 160, 220, 280]), [100, 160]);
        assert_eq!(fetches(100, &[100, 10, 11, 70]), [100, 10]);
    }
}
