//! What the daemon says of itself: `nsswarm status --json`.

use std::time::{Duration, SystemTime};

use nsswarm_proto::login::Refusal;
use serde::{Deserialize, Serialize};

use crate::blocks::Block;
use crate::change::Changes;
use crate::clock::{CLOCK_TOLERANCE, date, unix_seconds};
use crate::config::SITE_SOURCE;
use crate::kinds::Counts;
use crate::payload::Payload;
use crate::text::printable;

/// A wrong `min_id` can skip a million entries.
pub const MOST_SKIPPED_LISTED: usize = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub health: Health,
    #[serde(flatten)]
    pub counts: Counts,
    /// How many of the users may log in to this node by SSH.
    pub admitted_users: usize,
    pub snapshot_id: Option<String>,
    pub snapshot_bytes: usize,
    /// When the data was last known to be current, in seconds since 1970.
    pub last_success: Option<f64>,
    pub age_seconds: Option<u64>,
    pub stale_after_seconds: f64,
    /// When `max_age` under `[access]` ends all logins, in seconds since 1970.
    pub logins_end: Option<f64>,
    /// Why the node is degraded: a failed or refused refresh, a failed write, or a lost block.
    pub last_error: Option<String>,
    /// Why the store cannot be written. It is among the warnings too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_error: Option<String>,
    pub guard_holding: bool,
    /// What the guard holds back.
    pub waiting: Option<Changes>,
    pub role: Role,
    /// The id of the edition that `nsswarm pin` keeps in force on this node.
    pub pinned: Option<String>,
    /// On a bundle node, the one that it keeps in force on the head.
    pub pinned_by_head: Option<String>,
    /// Whether the pin takes back who may log in as well.
    pub pinned_logins: bool,
    /// The users whom `nsswarm block` has blocked on this node.
    pub blocked: Vec<String>,
    /// On a bundle node, those whom it has blocked on the head.
    pub blocked_by_head: Vec<String>,
    /// The same blocks, each with its time and reason.
    pub blocks: Vec<BlockReport>,
    /// When the last accepted full fetch began, in seconds since 1970.
    pub last_full_fetch: Option<f64>,
    /// Whether the last reload was refused, so that the file is not what is in force.
    pub reload_refused: bool,
    /// Whether the bundle that this host publishes or follows is not encrypted.
    pub bundle_readable: bool,
    /// The server that answered last.
    pub server: Option<String>,
    pub servers: Vec<ServerState>,
    /// How changes and deletions are being found.
    pub found_by: Option<Detection>,
    /// Referrals that the last full fetch met and did not follow.
    pub referrals: u64,
    /// Each directory, and the cluster's own accounts if there are any. A bundle node has none.
    pub sources: Vec<SourceReport>,
    /// Trouble that does not touch the answers: a reload that failed, for one.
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

/// One source. The fields mean what those of `Report` do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceReport {
    pub name: String,
    pub health: Health,
    /// How many of the served users are its own.
    pub users: usize,
    pub last_success: Option<f64>,
    pub age_seconds: Option<u64>,
    pub last_full_fetch: Option<f64>,
    pub last_error: Option<String>,
    pub guard_holding: bool,
    /// Whether its accounts are served. If not, it waits for its first fetch, or for that of an
    /// earlier source.
    pub served: bool,
    pub server: Option<String>,
    pub servers: Vec<ServerState>,
    pub found_by: Option<Detection>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerState {
    pub name: String,
    /// False if it failed lately, and has not answered since.
    pub up: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockReport {
    /// The name that the user has now.
    pub user: String,
    pub uid: Option<u32>,
    /// When it was given, in seconds since 1970. 0.2.0 kept no time.
    pub timestamp: Option<u64>,
    pub reason: Option<String>,
    pub by_head: bool,
    /// Whether /etc/passwd has the user too, so that they can still log in to this node.
    pub has_local_account: bool,
}

impl BlockReport {
    /// Where, when and why it was given, as in `on the head since 2026-01-02 03:04:05: lost key`.
    pub fn circumstances(&self) -> String {
        let mut text = String::from(if self.by_head {
            "on the head"
        } else {
            "on this node"
        });
        if let Some(time) = self.timestamp {
            text += &format!(" since {}", date(time));
        }
        if let Some(reason) = &self.reason {
            text += &format!(": {reason}");
        }
        text
    }

    pub fn new(
        block: &Block,
        by_head: bool,
        snapshot: Option<&Payload>,
        local_uids: &[u32],
    ) -> Self {
        let (_, uid) = block.person();
        Self {
            user: printable(block.names(snapshot).first().unwrap_or(&block.name)),
            uid,
            timestamp: block.timestamp(),
            reason: Some(printable(&block.reason)).filter(|reason| !reason.is_empty()),
            by_head,
            has_local_account: uid.is_some_and(|uid| local_uids.contains(&uid)),
        }
    }
}

/// An entry that is left out, in whole or in part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub entry: String,
    pub reason: String,
}

/// How changes are being found, in words for `status` and `doctor`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    /// Completes "edits are found by".
    pub changes: String,
    /// Completes "deletions are found by".
    pub deletions: String,
    /// The setting on the server that would make either faster.
    pub advice: Option<String>,
}

/// The time since `checked`, which is in seconds since 1970. `None` if that lies in the future.
fn age(checked: f64, now: SystemTime) -> Option<Duration> {
    let age = unix_seconds(now) - checked;
    if age < -CLOCK_TOLERANCE.as_secs_f64() {
        return None;
    }
    Some(Duration::try_from_secs_f64(age).unwrap_or_default())
}

impl Report {
    /// The data's age at `now`. `None` if it is unknown, or the last check lies in the future.
    pub fn age(&self, now: SystemTime) -> Option<Duration> {
        age(self.last_success?, now)
    }

    /// Whether some sources are served, and the first fetch of the next has not ended yet.
    pub fn awaits_a_source(&self) -> bool {
        let first_missing = self.sources.iter().find(|source| !source.served);
        self.sources.iter().any(|source| source.served)
            && first_missing.is_some_and(|source| source.last_error.is_none())
    }

    /// Data of unknown age counts as stale.
    pub fn is_stale(&self, now: SystemTime) -> bool {
        self.age(now)
            .is_none_or(|age| age.as_secs_f64() > self.stale_after_seconds)
    }

    /// The report for ordinary users, which names nobody as blocked, expired or the like.
    pub fn public(self) -> Self {
        Self {
            waiting: None,
            blocked: Vec::new(),
            blocked_by_head: Vec::new(),
            blocks: Vec::new(),
            ..self
        }
    }

    /// Fills in the fields that depend on the time.
    pub fn as_of(mut self, now: SystemTime) -> Self {
        self.age_seconds = self.age(now).map(|age| age.as_secs());
        for source in &mut self.sources {
            let age = source.last_success.and_then(|checked| age(checked, now));
            source.age_seconds = age.map(|age| age.as_secs());
            // The cluster's own files are watched, and do not age.
            let is_stale = source.name != SITE_SOURCE
                && age.is_none_or(|age| age.as_secs_f64() > self.stale_after_seconds);
            source.health = match source.served {
                false => Health::NoData,
                true if source.last_error.is_some() || is_stale => Health::Degraded,
                true => Health::Healthy,
            };
        }
        let logins_have_ended = self.logins_end.is_some_and(|end| unix_seconds(now) >= end);
        if logins_have_ended && self.last_error.is_none() {
            let reason = Refusal::TooOld.reason();
            self.last_error = Some(format!("every login is refused: {reason}"));
        }
        self.health = if self.snapshot_id.is_none() {
            Health::NoData
        } else if self.last_error.is_some() || self.is_stale(now) {
            Health::Degraded
        } else {
            Health::Healthy
        };
        self
    }
}
