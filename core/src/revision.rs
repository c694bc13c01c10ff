//! The order of a head's bundles.
//!
//! A *line* is one head with one store, and its bundles count up. A head that has lost its store,
//! or was restored, begins a new line.

use std::cmp::Ordering;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Uptime};
use crate::fetched::SyncPosition;

/// A random number that names a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineId(pub u64);

impl LineId {
    /// The line of all bundles that are ordered by their signed time alone, as seeds are.
    pub const NONE: Self = Self(0);
}

/// Where a bundle stands among all bundles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub line: LineId,
    /// Counts up within the line.
    pub number: u64,
    /// The bundle that the head had found in its folder when it began the line.
    pub follows: Option<(LineId, u64)>,
    /// When the head last found the data current, by its own clocks.
    pub checked: Moment,
    /// How far the source's data had come by then, where the source can say.
    pub position: SyncPosition,
}

impl Revision {
    /// The revision of a bundle that belongs to no line.
    pub fn of_time(checked: SystemTime) -> Self {
        let number = milliseconds(checked);
        Self {
            line: LineId::NONE,
            number,
            follows: None,
            checked: Moment {
                wall: UNIX_EPOCH + Duration::from_millis(number),
                uptime: Uptime(number as i64),
            },
            position: SyncPosition::new(),
        }
    }

    /// Revision 0 of a new line, which is never signed.
    pub fn first_of(line: LineId) -> Self {
        Self {
            line,
            ..Self::of_time(UNIX_EPOCH)
        }
    }

    /// This revision as the beginning of another line, which follows it.
    pub fn continued_in(&self, line: LineId) -> Self {
        Self {
            line,
            follows: Some((self.line, self.number)),
            ..self.clone()
        }
    }

    /// Whether this is the beginning of a line that follows another, and has no bundle yet.
    pub fn is_beginning(&self) -> bool {
        self.follows
            .is_some_and(|(_, number)| number == self.number)
    }

    /// The next revision of this line.
    ///
    /// Its number is at least the time of the check. So a head whose virtual machine went back to a
    /// snapshot, which no file shows, is ahead of its nodes again as soon as it has synced.
    pub fn next(&self, checked: Moment, position: SyncPosition) -> Self {
        Self {
            number: self
                .number
                .saturating_add(1)
                .max(milliseconds(checked.wall)),
            checked: Moment {
                wall: Self::of_time(checked.wall).checked.wall,
                uptime: checked.uptime,
            },
            position,
            ..*self
        }
    }

    /// The order of two bundles, if their lines give one.
    pub fn order_by_line(&self, other: &Self) -> Option<Ordering> {
        // A line that has no bundle yet stands where the one that it follows did.
        let line = match self.follows {
            Some((followed, _)) if self.is_beginning() => followed,
            _ => self.line,
        };
        if line == other.line {
            Some(self.number.cmp(&other.number))
        } else if self.continues(other.line, other.number) {
            Some(Ordering::Greater)
        } else if other.continues(line, self.number) {
            Some(Ordering::Less)
        } else {
            None
        }
    }

    fn continues(&self, line: LineId, number: u64) -> bool {
        let is_past = |(followed, last)| followed == line && last >= number;
        self.follows.is_some_and(is_past)
    }

    /// The order of two bundles by their sync positions, if one is ahead and nowhere behind.
    pub fn order_by_position(&self, other: &Self) -> Option<Ordering> {
        let mut found = None;
        for (key, own) in &self.position {
            match other.position.get(key).map(|theirs| own.cmp(theirs)) {
                None | Some(Ordering::Equal) => {}
                order if found.is_none() || found == order => found = order,
                Some(_) => return None,
            }
        }
        found
    }

    /// The order of any two bundles: by line, else by sync position, else by signed time.
    pub fn order(&self, other: &Self) -> Ordering {
        self.order_by_line(other)
            .or_else(|| self.order_by_position(other))
            .unwrap_or_else(|| self.checked.wall.cmp(&other.checked.wall))
    }
}

/// Since 1970, up to the end of the year 9999, beyond which a time cannot be printed.
pub fn milliseconds(time: SystemTime) -> u64 {
    const LATEST: u128 = 253_402_300_799_999;
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_millis().min(LATEST) as u64
}
