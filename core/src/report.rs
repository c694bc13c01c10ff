//! What the daemon says of itself: `nsswarm status --json`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::change::Changes;
use crate::detection::Detection;
use crate::kinds::Counts;
use crate::skipped::Skipped;

/// A wrong `min_id` can skip a million entries.
pub const MOST_SKIPPED_LISTED: usize = 10_000;

/// A time further in the future than this shows that a clock is wrong.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub health: Health,
    #[serde(flatten)]
    pub counts: Counts,
    pub snapshot_id: Option<String>,
    pub snapshot_bytes: usize,
    /// When the data was last known to be current, in seconds since 1970.
    pub last_success: Option<f64>,
    pub age_seconds: Option<u64>,
    pub stale_after_seconds: f64,
    /// Why the last refresh failed or was refused.
    pub last_error: Option<String>,
    pub guard_holding: bool,
    /// What the guard holds back.
    pub waiting: Option<Changes>,
    pub role: Role,
    /// The id of the edition that `nsswarm pin` keeps in force on this node.
    pub pinned: Option<String>,
    /// On a bundle node, the one that it keeps in force on the head.
    pub pinned_by_head: Option<String>,
    /// The users whom `nsswarm block` has blocked on this node.
    pub blocked: Vec<String>,
    /// On a bundle node, those whom it has blocked on the head.
    pub blocked_by_head: Vec<String>,
    /// When the last accepted full fetch began, in seconds since 1970.
    pub last_full_fetch: Option<f64>,
    /// Whether the last reload was refused, so that the file is not what is in force.
    pub reload_refused: bool,
    /// The server that answered last.
    pub server: Option<String>,
    pub servers: Vec<ServerState>,
    /// How changes and deletions are being found.
    pub found_by: Option<Detection>,
    /// Referrals that the last full fetch met and did not follow.
    pub referrals: u64,
    /// Trouble that does not touch the answers: a full disk, a reload that failed.
    pub warnings: Vec<String>,
    pub skipped_count: usize,
    pub skipped: Vec<Skipped>,
    pub version: String,
    /// `Config::id` of the configuration in force.
    pub config_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Healthy,
    Degraded,
    NoData,
    #[default]
    NoDaemon,
}

/// A node's place in its fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It asks the directory, and publishes bundles.
    Head,
    /// It follows a head.
    Node,
    /// It asks the directory, for itself alone.
    #[default]
    Direct,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    /// False if it failed lately, and has not answered since.
    pub up: bool,
}

pub fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}

/// Seconds since 1970 as a date and time in UTC.
pub fn date(seconds: u64) -> String {
    const YEAR_10000: u64 = 253_402_300_800;
    if seconds >= YEAR_10000 {
        return "for ever".into();
    }
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

impl Report {
    pub fn age(&self) -> Option<Duration> {
        let age = unix_seconds(SystemTime::now()) - self.last_success?;
        if age < -CLOCK_TOLERANCE.as_secs_f64() {
            return None;
        }
        Some(Duration::try_from_secs_f64(age).unwrap_or_default())
    }

    /// Data of unknown age counts as stale, and so does data whose last check seems to lie in the future.
    pub fn is_stale(&self) -> bool {
        self.age()
            .is_none_or(|age| age.as_secs_f64() > self.stale_after_seconds)
    }

    /// Fills in the fields that depend on the time.
    pub fn as_of_now(mut self) -> Self {
        self.age_seconds = self.age().map(|age| age.as_secs());
        self.health = if self.snapshot_id.is_none() {
            Health::NoData
        } else if self.last_error.is_some() || self.is_stale() {
            Health::Degraded
        } else {
            Health::Healthy
        };
        self
    }
}
