//! The ways in which directories write a time, and the timestamps by which entries say when they
//! were last edited. No I/O here.

use nsswarm_core::generalized_time;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::schema::Schema;
use crate::lines;
use crate::net::ldap::Record;

/// Microseconds since 1970.
pub(crate) type Time = u64;

pub(crate) const SECOND: Time = 1_000_000;
/// A timestamp this far ahead of the local clock is suspect.
pub(crate) const FUTURE: Time = 3600 * SECOND;
/// More suspect timestamps than this mean that the local clock is the wrong one.
const MAX_OUTLIERS: usize = 100;
/// In seconds.
pub(crate) const DAY: i64 = 24 * 3600;
/// Windows counts in tenths of a microsecond.
pub(crate) const TICKS_IN_A_SECOND: i64 = 10_000_000;
/// 2020-01-02 12:00:00 UTC.
#[cfg(test)]
pub(crate) const NOON: Time = 1_577_966_400 * SECOND;

/// The local clock. It only measures how long ago something was, and tells a timestamp from the
/// future.
pub(crate) fn now() -> Time {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as Time
}

/// Writes a generalized time with microseconds.
pub(crate) fn written(time: Time) -> String {
    const END_OF_9999: Time = 253_402_300_799 * SECOND;
    let time = UNIX_EPOCH + Duration::from_micros(time.min(END_OF_9999));
    let text = humantime::format_rfc3339_micros(time).to_string();
    text.replace(['-', ':', 'T'], "")
}

/// Reads Windows' count of ticks since 1601 as seconds since 1970. Both 0 and the largest number
/// mean that there is no such time.
pub(crate) fn windows(ticks: i64) -> Option<i64> {
    const DAYS_BEFORE_1970: i64 = 134_774;
    if ticks <= 0 || ticks == i64::MAX {
        return None;
    }
    Some(ticks / TICKS_IN_A_SECOND - DAYS_BEFORE_1970 * DAY)
}

/// The attribute that holds the timestamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimestampKind {
    EntryCsn,
    #[default]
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

    /// When the entry was last edited, if it says so.
    pub(crate) fn of(self, record: &Record) -> Option<Time> {
        self.read(record.value(self.attribute())?)
    }

    /// Reads a generalized time, which is also how a CSN begins. Only a CSN's fraction counts.
    pub(crate) fn read(self, value: &[u8]) -> Option<Time> {
        let seconds = Time::try_from(generalized_time(value)?).ok()?;
        let micros = match value.get(14..22) {
            Some([b'.', micros @ .., b'Z']) if self == Self::EntryCsn => lines::number(micros)?,
            _ => 0,
        };
        Some(seconds * SECOND + micros)
    }

    /// Matches the entries that were edited at `since` or later.
    pub(crate) fn filter(self, since: Time) -> String {
        let text = written(since);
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
        timestamp.filter(|&time| time <= self.horizon).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON_IN_SECONDS: Option<i64> = Some((NOON / SECOND) as i64);

    #[test]
    fn a_generalized_time_is_read_in_each_form() {
        for form in [
            "20200102120000Z",
            "202001021200Z",
            "2020010212Z",
            "20200102120000.5Z",
            "20200102133000+0130",
            "2020010207-05",
        ] {
            assert_eq!(generalized_time(form.as_bytes()), NOON_IN_SECONDS, "{form}");
        }
        assert_eq!(generalized_time(b"000001010000Z"), Some(0));
        for bad in [
            "",
            "20200102120000",
            "20201302120000Z",
            "Z",
            "2020010212+1",
            "2020é10212Z",
        ] {
            assert_eq!(generalized_time(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn a_windows_time_is_read_unless_it_means_never() {
        assert_eq!(windows(132_224_400_000_000_000), NOON_IN_SECONDS);
        assert_eq!([0, i64::MAX].map(windows), [None, None]);
    }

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
        use TimestampKind::*;
        let csn = b"20200102120000.000042Z#000000#001#000000";
        assert_eq!(EntryCsn.read(csn), Some(NOON + 42));
        assert_eq!(WhenChanged.read(b"20200102120000.0Z"), Some(NOON));
        let read = |value: &[u8]| ModifyTimestamp.read(value);
        assert_eq!(read(b"20200102120001Z"), Some(NOON + SECOND));
        assert_eq!(read(b"20200102120000"), None);
        assert_eq!(read(b"20201302120000Z"), None);
        assert_eq!(read(b"2020"), None);
        assert_eq!(read(b"\xff\xff\xff\xff0102120000Z"), None);
    }
}
