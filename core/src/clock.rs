//! The two clocks by which a node keeps time.
//!
//! The wall clock can be stepped, so it only labels a moment. Order and age go by the uptime.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// A time further in the future than this shows that a clock is wrong.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);

/// For how many milliseconds daemons have run on a store, summed over all restarts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
pub struct Uptime(pub i64);

impl Uptime {
    /// Zero if `earlier` is the later one.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_millis() as i64))
    }
}

impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_millis() as i64))
    }
}

/// One moment, by both clocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub wall: SystemTime,
    pub uptime: Uptime,
}

impl Moment {
    pub fn since(self, earlier: Self) -> Duration {
        self.uptime.since(earlier.uptime)
    }

    /// The wall clock, in whole seconds since 1970.
    pub fn unix_seconds(self) -> u64 {
        unix_seconds(self.wall) as u64
    }

    /// The moment that lies `age` before this one.
    pub fn before(self, age: Duration) -> Self {
        let wall = self.wall.checked_sub(age).unwrap_or(UNIX_EPOCH);
        let uptime = self.uptime - age;
        Self { wall, uptime }
    }

    /// The moment at which the wall clock showed `wall`, if it has not been stepped since.
    pub fn at_wall(self, wall: SystemTime) -> Self {
        let age = self.wall.duration_since(wall).unwrap_or_default();
        let uptime = self.uptime - age;
        Self { wall, uptime }
    }

    /// A stored moment, as a daemon that starts at `start` must see it. The uptime stood still
    /// while no daemon ran, and only the wall clock can tell for how long.
    pub fn carried_over(self, start: Self) -> Self {
        let uptime = self.uptime.min(start.at_wall(self.wall).uptime);
        Self { uptime, ..self }
    }

    /// Whether `time` lies so far after this moment that a clock must be wrong.
    pub fn is_far_before(self, time: SystemTime) -> bool {
        time > self.wall + CLOCK_TOLERANCE
    }
}

pub fn unix_seconds(time: SystemTime) -> f64 {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_secs_f64()
}

/// Seconds since 1970 as a date and time in UTC.
pub fn date(seconds: u64) -> String {
    const YEAR_10000: u64 = 253_402_300_800;
    if seconds >= YEAR_10000 {
        return "for ever".into();
    }
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

/// Reads a generalized time as seconds since 1970: `YYYYmmddHH`, optional minutes, seconds and a
/// fraction, which is dropped, and then `Z` or an offset such as `+0100`.
pub fn generalized_time(value: &[u8]) -> Option<i64> {
    let text = str::from_utf8(value).ok()?;
    let (local, zone) = text.split_at(text.find(['Z', '+', '-'])?);
    let digits = local.split(['.', ',']).next()?;
    if !matches!(digits.len(), 10 | 12 | 14) || !is_digits(digits) {
        return None;
    }
    if digits < "1970" {
        return Some(0);
    }
    // Each entry of a sync passes through here, so this allocates nothing.
    let mut text = *b"0000-00-00T00:00:00Z";
    let blanks = text.iter_mut().filter(|place| **place == b'0');
    for (blank, digit) in blanks.zip(digits.bytes()) {
        *blank = digit;
    }
    let time = humantime::parse_rfc3339(str::from_utf8(&text).ok()?).ok()?;
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    Some(i64::try_from(seconds).ok()? - offset(zone)?)
}

/// How many seconds a time zone is ahead of UTC.
fn offset(zone: &str) -> Option<i64> {
    let (sign, digits) = zone.split_at(1);
    if sign == "Z" {
        return Some(0);
    }
    if !matches!(digits.len(), 2 | 4) || !is_digits(digits) {
        return None;
    }
    let number: i64 = format!("{digits:0<4}").parse().ok()?;
    let seconds = number / 100 * 3600 + number % 100 * 60;
    Some(if sign == "-" { -seconds } else { seconds })
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
