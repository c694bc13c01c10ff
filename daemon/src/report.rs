//! What the daemon says of itself: `nsswarm status --json`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::accounts::Skipped;
use crate::cache::Counts;

/// A wrong `min_id` can skip a million entries.
pub const MOST_SKIPPED_LISTED: usize = 10_000;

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
    /// The server that answered last.
    pub server: Option<String>,
    pub servers: Vec<ServerState>,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    /// False if it failed lately, and has not answered since.
    pub up: bool,
}

pub fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

impl Report {
    pub fn age(&self) -> Option<Duration> {
        let now = unix_seconds(SystemTime::now());
        self.last_success.map(|then| Duration::try_from_secs_f64(now - then).unwrap_or_default())
    }

    /// Data of unknown age counts as stale.
    pub fn is_stale(&self) -> bool {
        self.age().is_none_or(|age| age.as_secs_f64() > self.stale_after_seconds)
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
