//! The stamps by which entries say when they were last edited. No I/O here.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::schema::Schema;

/// Microseconds since 1970.
pub type Time = u64;

pub const SECOND: Time = 1_000_000;
/// A stamp this far ahead of the local clock is suspect.
pub const FUTURE: Time = 3600 * SECOND;
/// More suspect stamps than this mean that the local clock is the wrong one.
const MAX_OUTLIERS: usize = 100;

/// The local clock. It only ever measures how long ago something was, or casts doubt on a stamp.
pub fn now() -> Time {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or_default().as_micros() as Time
}

/// The attribute that holds the stamp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stamp {
    EntryCsn,
    ModifyTimestamp,
    WhenChanged,
}

impl Stamp {
    /// The stamp that any server of this schema can be expected to have.
    pub fn usual(schema: &Schema) -> Self {
        if schema.is_ad() {
            Self::WhenChanged
        } else {
            Self::ModifyTimestamp
        }
    }

    pub fn attribute(self) -> &'static str {
        match self {
            Self::EntryCsn => "entryCSN",
            Self::ModifyTimestamp => "modifyTimestamp",
            Self::WhenChanged => "whenChanged",
        }
    }

    pub fn resolution(self) -> Time {
        if self == Self::EntryCsn { 1 } else { SECOND }
    }

    /// Reads `YYYYmmddHHMMSS`, an optional fraction and `Z`, which is also how a CSN begins. Each entry of a fetch
    /// passes through here, so it allocates nothing.
    pub fn read(self, value: &[u8]) -> Option<Time> {
        let (digits, rest) = value.split_first_chunk::<14>()?;
        let mut text = *b"____-__-__T__:__:__Z";
        let blanks = text.iter_mut().filter(|place| **place == b'_');
        for (blank, digit) in blanks.zip(digits) {
            *blank = *digit;
        }
        let time = humantime::parse_rfc3339(str::from_utf8(&text).ok()?).ok()?;
        let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
        let fraction = &rest[..rest.iter().position(|&byte| byte == b'Z')?];
        let micros = match fraction {
            [b'.', micros @ ..] if self == Self::EntryCsn && micros.len() == 6 => {
                str::from_utf8(micros).ok()?.parse().ok()?
            }
            _ => 0,
        };
        Some(seconds * SECOND + micros)
    }

    /// Matches the entries that were edited at `since` or later.
    pub fn filter(self, since: Time) -> String {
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

/// The newest stamp among some entries. One entry from the year 2099 must not hide every edit until then.
#[derive(Debug)]
pub struct Newest {
    horizon: Time,
    plausible: Option<Time>,
    suspect: Option<Time>,
    suspects: usize,
}

impl Newest {
    pub fn new(now: Time) -> Self {
        Self {
            horizon: now + FUTURE,
            plausible: None,
            suspect: None,
            suspects: 0,
        }
    }

    pub fn note(&mut self, stamp: Time) {
        if stamp > self.horizon {
            self.suspect = self.suspect.max(Some(stamp));
            self.suspects += 1;
        } else {
            self.plausible = self.plausible.max(Some(stamp));
        }
    }

    pub fn get(&self) -> Option<Time> {
        if self.suspects > MAX_OUTLIERS {
            self.suspect
        } else {
            self.plausible
        }
    }

    /// The version of an entry with this stamp. A suspect one counts as unknown, or no later edit could replace it.
    pub fn version(&self, stamp: Option<Time>) -> u64 {
        match stamp {
            Some(stamp) if stamp <= self.horizon => stamp,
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
    fn a_few_stamps_from_the_future_are_ignored_and_many_are_believed() {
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
    fn stamps_are_read_in_each_form() {
        assert_eq!(
            Stamp::EntryCsn.read(b"20200102120000.000042Z#000000#001#000000"),
            Some(NOON + 42)
        );
        assert_eq!(Stamp::WhenChanged.read(b"20200102120000.0Z"), Some(NOON));
        assert_eq!(
            Stamp::ModifyTimestamp.read(b"20200102120001Z"),
            Some(NOON + SECOND)
        );
        for bad in [
            &b"20200102120000+0100"[..],
            b"20201302120000Z",
            b"2020",
            b"\xff\xff\xff\xff0102120000Z",
        ] {
            assert_eq!(Stamp::ModifyTimestamp.read(bad), None);
        }
    }
}
