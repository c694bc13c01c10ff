//! The timestamps by which entries say when they were last edited. No I/O here.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::schema::Schema;
use super::time;
use crate::lines;

/// Microseconds since 1970.
pub(crate) type Time = u64;

pub(crate) const SECOND: Time = 1_000_000;
/// A timestamp this far ahead of the local clock is suspect.
pub(crate) const FUTURE: Time = 3600 * SECOND;
/// More suspect timestamps than this mean that the local clock is the wrong one.
const MAX_OUTLIERS: usize = 100;

/// The local clock. It only measures how long ago something was, and tells a timestamp from the
/// future.
pub(crate) fn now() -> Time {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or_default().as_micros() as Time
}

/// The attribute that holds the timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimestampKind {
    EntryCsn,
    ModifyTimestamp,
    WhenChanged,
}

impl TimestampKind {
    /// The timestamp that any server of this schema can be expected to have.
    pub(crate) fn usual(schema: &Schema) -> Self {
        if schema.is_ad() {
            Self::WhenChanged
        } else {
            Self::ModifyTimestamp
        }
    }

    pub(crate) fn attribute(self) -> &'static str {
        match self {
            Self::EntryCsn => "entryCSN",
            Self::ModifyTimestamp => "modifyTimestamp",
            Self::WhenChanged => "whenChanged",
        }
    }

    pub(crate) fn resolution(self) -> Time {
        if self == Self::EntryCsn { 1 } else { SECOND }
    }

    /// Reads a generalized time, which is also how a CSN begins. Only a CSN's fraction counts.
    pub(crate) fn read(self, value: &[u8]) -> Option<Time> {
        let seconds = Time::try_from(time::generalized(value)?).ok()?;
        let micros = match value.get(14..22) {
            Some([b'.', micros @ .., b'Z']) if self == Self::EntryCsn => lines::number(micros)?,
            _ => 0,
        };
        Some(seconds * SECOND + micros)
    }

    /// Matches the entries that were edited at `since` or later.
    pub(crate) fn filter(self, since: Time) -> String {
        const END_OF_9999: Time = 253_402_300_799 * SECOND;
        let time = UNIX_EPOCH + Duration::from_micros(since.min(END_OF_9999));
        let text = humantime::format_rfc3339_micros(time).to_string();
        let text = text.replace(['-', ':', 'T'], "");
        match self {
            Self::EntryCsn => format!("(entryCSN>={text}#000000#000#000000)"),
            Self::ModifyTimestamp => format!("(modifyTimestamp>={text:.14}Z)"),
            Self::WhenChanged => format!("(whenChanged>={text:.14}.0Z)"),
        }
    }
}

/// The newest timestamp among some entries. One entry from the year 2099 must not hide every edit
/// until then.
#[derive(Debug)]
pub(crate) struct Newest {
    horizon: Time,
    plausible: Option<Time>,
    suspect: Option<Time>,
    suspects: usize,
}

impl Newest {
    pub(crate) fn new(now: Time) -> Self {
        Self {
            horizon: now + FUTURE,
            plausible: None,
            suspect: None,
            suspects: 0,
        }
    }

    pub(crate) fn note(&mut self, timestamp: Time) {
        if timestamp > self.horizon {
            self.suspect = self.suspect.max(Some(timestamp));
            self.suspects += 1;
        } else {
            self.plausible = self.plausible.max(Some(timestamp));
        }
    }

    pub(crate) fn get(&self) -> Option<Time> {
        if self.suspects > MAX_OUTLIERS {
            self.suspect
        } else {
            self.plausible
        }
    }

    /// The version of an entry with this timestamp. A suspect one counts as unknown, or no later
    /// edit could replace it.
    pub(crate) fn version(&self, timestamp: Option<Time>) -> u64 {
        match timestamp {
            Some(timestamp) if timestamp <= self.horizon => timestamp,
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2020-01-02 12:00:00 UTC.
    const NOON: Time = 1_577_966_400 * SECOND;

    #[test]
    fn a_few_timestamps_from_the_future_are_ignored_and_many_are_believed() {
        let mut newest = Newest::new(NOON);
        newest.note(NOON - 5);
        newest.note(2 * NOON);
        assert_eq!(newest.get(), Some(NOON - 5));
        assert_eq!(newest.version(Some(2 * NOON)), 0);
        for _ in 0..MAX_OUTLIERS {
            newest.note(2 * NOON);
        }
        assert_eq!(newest.get(), Some(2 * NOON));
    }

    #[test]
    fn timestamps_are_read_in_each_form() {
        assert_eq!(
            TimestampKind::EntryCsn.read(b"20200102120000.000042Z#000000#001#000000"),
            Some(NOON + 42)
        );
        assert_eq!(
            TimestampKind::WhenChanged.read(b"20200102120000.0Z"),
            Some(NOON)
        );
        assert_eq!(
            TimestampKind::ModifyTimestamp.read(b"20200102120001Z"),
            Some(NOON + SECOND)
        );
        for bad in [
            &b"20200102120000"[..],
            b"20201302120000Z",
            b"2020",
            b"\xff\xff\xff\xff0102120000Z",
        ] {
            assert_eq!(TimestampKind::ModifyTimestamp.read(bad), None);
        }
    }
}
