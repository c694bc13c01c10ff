//! What a node keeps beside its edition, so that it can go on after a restart or a reload.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::change::Changes;
use super::edition::Edition;
use super::entries::Entries;
use super::fingerprint::Fingerprint;
use super::kinds::Counts;

#[derive(Clone, Default)]
pub struct Saved {
    pub edition: Option<Edition>,
    /// Absent on a bundle node, and until the first full fetch.
    pub basis: Option<Basis>,
    pub state: State,
}

/// The content of `state.json`, which is small and written after every check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// The settings under which the rest was noted. `None` if they are unknown.
    pub settings: Option<Fingerprint>,
    /// When the edition was last known to be current.
    pub checked: Option<SystemTime>,
    /// When the last accepted full fetch began. `None` makes the next one due at once.
    pub fetched: Option<SystemTime>,
    /// The latest time that a head signed for a bundle which this node took.
    pub signed: Option<SystemTime>,
    /// The id of the edition that was pinned on the head, as of that bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned_by_head: Option<String>,
    /// What the guard measures against: the counts of the last accepted full fetch. `None` lifts the guard.
    pub baseline: Option<Counts>,
    pub hold: Option<Hold>,
    /// What the source had to say about the last full fetch.
    pub warnings: Vec<String>,
    /// Referrals that the last full fetch met and did not follow.
    pub referrals: u64,
}

/// The guard is keeping the old data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// For how long a running daemon has seen it hold. A step of the clock adds nothing to that.
    #[serde(default)]
    pub held_for: Duration,
    pub cause: String,
    /// The source had no users at all, which time never makes acceptable.
    pub empty: bool,
    /// Too many users would get another uid, gid, home or shell, or too many groups another gid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_mass_change: bool,
    /// The source shows fewer expiry dates, locks or the like than are served, so it may be hiding them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_hide_details: bool,
    /// The counts that were refused when `held_for` began. Time makes only that loss acceptable, and no greater one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<Counts>,
    /// What `nsswarm refresh --force` would change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Changes>,
}

/// The content of `entries`: what an edition was built from, so that changes can be applied to it.
#[derive(Clone, Default)]
pub struct Basis {
    pub entries: Entries,
    /// The source's own note of how far it has read.
    pub sync_cookie: String,
    /// Digests of the entries in the last full fetch, if the guard refused it.
    pub refused: Arc<Vec<u64>>,
    pub logins: LoginFacts,
    /// The daemon was killed before it had stored the entries of the edition being served. These older ones give no
    /// edition. They only keep the next full fetch from going back behind them.
    pub is_outdated: bool,
}

/// How much the last accepted full fetch learned of who may log in.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, bincode::Encode, bincode::Decode,
)]
pub enum LoginFacts {
    /// Release 0.1.0 made the fetch.
    #[default]
    None,
    Flags,
    FlagsAndFilter,
}
