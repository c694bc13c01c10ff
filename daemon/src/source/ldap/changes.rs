//! Which entries to ask for, so that no edit is missed and a quiet directory gives an empty answer. No I/O here.
//!
//! A server's update counter makes this exact, but holds on that server only. Otherwise the entries' own stamps are
//! used. The newest stamp seen is no safe place to go on from: another edit may come in the same second, or may have
//! hit an entry that a paged search had already passed. So a stamp is first *pending*, and the marker passes it only
//! after a later search, which began when that moment was over on the server.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970.
pub type Time = u64;

const SECOND: Time = 1_000_000;
/// How far another server may lag or run ahead. It is the clock skew that Kerberos allows.
const FAILOVER_OVERLAP: Time = 300 * SECOND;
/// A stamp this far ahead of the local clock is suspect.
const FUTURE: Time = 3600 * SECOND;
/// More suspect stamps than this mean that the local clock is the wrong one.
const MAX_OUTLIERS: usize = 100;
const VERSION: u32 = 1;

/// The local clock. It only ever measures how long ago something was, or casts doubt on a stamp.
pub fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as Time)
}

/// Where entries say when they were last edited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stamp {
    EntryCsn,
    ModifyTimestamp,
    WhenChanged,
}

impl Stamp {
    pub fn attribute(self) -> &'static str {
        match self {
            Self::EntryCsn => "entryCSN",
            Self::ModifyTimestamp => "modifyTimestamp",
            Self::WhenChanged => "whenChanged",
        }
    }

    fn resolution(self) -> Time {
        if self == Self::EntryCsn { 1 } else { SECOND }
    }

    /// Reads `YYYYmmddHHMMSS`, an optional fraction and `Z`, which is also how a CSN begins.
    pub fn read(self, value: &[u8]) -> Option<Time> {
        let (digits, rest) = value.split_first_chunk::<14>()?;
        let mut text = *b"____-__-__T__:__:__Z";
        text.iter_mut().filter(|place| **place == b'_').zip(digits).for_each(|(place, digit)| *place = *digit);
        let whole = humantime::parse_rfc3339(str::from_utf8(&text).ok()?).ok()?.duration_since(UNIX_EPOCH).ok()?;
        let fraction = &rest[..rest.iter().position(|&byte| byte == b'Z')?];
        let micros = match fraction {
            [b'.', micros @ ..] if self == Self::EntryCsn && micros.len() == 6 => {
                str::from_utf8(micros).ok()?.parse().ok()?
            }
            _ => 0,
        };
        Some(whole.as_secs() * SECOND + micros)
    }

    fn filter(self, since: Time) -> String {
        const END_OF_9999: Time = 253_402_300_799 * SECOND;
        let time = humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(since.min(END_OF_9999)));
        let text = time.to_string().replace(['-', ':', 'T'], "");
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
        Self { horizon: now + FUTURE, plausible: None, suspect: None, suspects: 0 }
    }

    pub fn extend(&mut self, stamp: Option<Time>) {
        if stamp > Some(self.horizon) {
            (self.suspect, self.suspects) = (self.suspect.max(stamp), self.suspects + 1);
        } else {
            self.plausible = self.plausible.max(stamp);
        }
    }

    pub fn get(&self) -> Option<Time> {
        if self.suspects > MAX_OUTLIERS { self.suspect } else { self.plausible }
    }

    pub fn saw_none(&self) -> bool {
        self.plausible.is_none() && self.suspects == 0
    }
}

/// A server's count of its updates: Active Directory's `uSNChanged`, or 389 Directory Server's `entryUSN`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// Tells servers apart behind one name, and a restored database from the one before.
    pub owner: String,
    pub value: u64,
}

/// What a server says of itself before a search.
#[derive(Clone, Debug)]
pub struct Position {
    pub server: String,
    pub stamp: Stamp,
    pub counter: Option<Counter>,
    /// The stamp of an edit that it has already made.
    pub reached: Option<Time>,
}

/// One pass over the directory, in local time, and the newest stamp that it met.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub began: Time,
    pub ended: Time,
    pub newest: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Pending {
    stamp: Time,
    /// In local time.
    seen: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    version: u32,
    pub server: String,
    pub stamp: Stamp,
    pub counter: Option<Counter>,
    /// Every edit with an earlier stamp has been read. `None` if the entries show no stamps.
    since: Option<Time>,
    pending: Option<Pending>,
}

impl Marker {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|marker: &Self| marker.version == VERSION)
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("a marker is plain data")
    }

    /// After a full fetch. `stamped` says whether the entries show stamps at all.
    pub fn after_fetch(previous: Option<&Self>, at: Position, pass: Pass, stamped: bool) -> Self {
        let resolution = at.stamp.resolution();
        let newest = pass.newest.unwrap_or(0);
        // Each of these lies before any edit that was made during the fetch.
        let before_fetch = [
            Some(newest.saturating_sub(pass.ended.saturating_sub(pass.began) + SECOND)),
            at.reached.filter(|&reached| reached <= pass.began + FUTURE).map(|reached| reached + 1),
            previous.filter(|marker| marker.server == at.server).and_then(|marker| marker.since),
        ];
        let since = before_fetch.into_iter().flatten().max().map(|since| since.min(newest + resolution));
        let pending = pass.newest.filter(|_| since <= pass.newest).map(|stamp| Pending { stamp, seen: pass.ended });
        let Position { server, stamp, counter, .. } = at;
        Self { version: VERSION, server, stamp, counter, since: since.filter(|_| stamped), pending }
    }

    /// The filter for what has changed, or `None` if there is no need or no way to ask.
    pub fn condition(&self, at: &Position) -> Option<String> {
        match self.counted(at) {
            Some((then, now)) if then == now => None,
            Some((then, _)) if at.stamp == Stamp::WhenChanged => Some(format!("(uSNChanged>={})", then + 1)),
            Some((then, _)) => Some(format!("(entryUSN>={})", then + 1)),
            None => self.since_on(at).map(|since| at.stamp.filter(since)),
        }
    }

    /// After the search that [`condition`](Self::condition) asked for.
    pub fn after_check(&self, at: Position, pass: Pass) -> Self {
        let (resolution, mut since) = (at.stamp.resolution(), self.since_on(&at));
        let mut pending = self.pending.filter(|pending| self.is_from(&at) && pending.seen <= pass.began);
        let Some(newest) = pass.newest else {
            return Self { version: VERSION, server: at.server, stamp: at.stamp, counter: at.counter, since, pending };
        };
        if let Some(ripe) = pending.take_if(|pending| pass.began - pending.seen >= resolution + resolution / 10) {
            // A server that has not caught up with the pending stamp vouches only for its own newest.
            since = since.max(Some(ripe.stamp.min(newest) + resolution));
        }
        let pending = pending.or((since <= Some(newest)).then_some(Pending { stamp: newest, seen: pass.ended }));
        Self { version: VERSION, server: at.server, stamp: at.stamp, counter: at.counter, since, pending }
    }

    /// The counter then and now, if they can be compared.
    fn counted(&self, at: &Position) -> Option<(u64, u64)> {
        let (then, now) = self.counter.as_ref().zip(at.counter.as_ref())?;
        (then.owner == now.owner && then.value <= now.value).then_some((then.value, now.value))
    }

    fn is_from(&self, at: &Position) -> bool {
        let uncounted = self.counter.is_none() && at.counter.is_none();
        self.counted(at).is_some() || (uncounted && self.server == at.server)
    }

    fn since_on(&self, at: &Position) -> Option<Time> {
        self.since.map(|since| if self.is_from(at) { since } else { since.saturating_sub(FAILOVER_OVERLAP) })
    }
}

#[cfg(test)]
mod tests;
