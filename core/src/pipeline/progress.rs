//! How far a source has been read, and whether that shows the data to be current.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Uptime};
use crate::config::Config;
use crate::fingerprint::Fingerprint;
use crate::replica::Replica;
use crate::sync::{SyncKind, SyncRequest};

/// All that the store keeps of one source.
#[derive(Clone, Default)]
pub struct StoredSource {
    pub progress: Progress,
    /// Absent until the first full sync.
    pub replica: Option<Replica>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The settings under which the rest was noted. `None` if they are unknown.
    pub settings: Option<Fingerprint>,
    /// The source's own note of how far it has read.
    pub sync_cookie: String,
    /// When the data was last known to be current.
    pub checked: Option<Moment>,
    /// The sync cookie of that moment.
    pub checked_cookie: String,
    /// When the last accepted full sync began. `None` makes the next one due at once.
    pub fetched: Option<Moment>,
    /// When an edit last arrived, the first full sync aside.
    pub last_edit: Option<Uptime>,
    pub logins: LoginFacts,
    /// The edition being served is later than the replica, which therefore gives none. It only
    /// keeps the next full sync from going back behind it.
    pub is_outdated: bool,
    /// Whether the edition being served is one that the next sync must be measured against. A seed
    /// is not, nor is the result of other bases or filters.
    pub has_baseline: bool,
    /// Why the source's last listing was not believed, until a later one is.
    pub implausible: Option<String>,
    /// What the source had to say about the last full sync.
    pub warnings: Vec<String>,
    /// Referrals that the last full sync met and did not follow.
    pub referrals: u64,
}

/// How much the last accepted full sync learned of who may log in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LoginFacts {
    #[default]
    None,
    Flags,
    FlagsAndFilter,
}

impl LoginFacts {
    /// What a full sync learns under this configuration.
    pub(super) fn wanted_by(config: &Config) -> Self {
        match config.access.filter {
            Some(_) => Self::FlagsAndFilter,
            None => Self::Flags,
        }
    }
}

/// Why a sync that succeeds does not show the data to be current.
pub(super) enum Doubt {
    FullSyncFailed,
    /// A head has been out of touch, and may have missed a deletion that another head has signed.
    OutOfTouch,
    ServerBehind(String),
}

/// Decides up to which moment the data counts as current.
pub(super) struct Currency {
    syncs_deletions: bool,
    is_head: bool,
    interval: Duration,
    full_interval: Duration,
    pub doubt: Option<Doubt>,
}

impl Currency {
    /// A head that has not synced for this many intervals has been stopped or suspended.
    const INTERVALS_OUT_OF_TOUCH: u32 = 3;

    pub(super) fn new(config: &Config) -> Self {
        let mut currency = Self {
            syncs_deletions: config.source.syncs_deletions(),
            is_head: config.publish.is_some(),
            interval: config.refresh.interval,
            full_interval: config.refresh.full_interval,
            doubt: None,
        };
        currency.lose_touch();
        currency
    }

    pub(super) fn note_failure(&mut self, request: &SyncRequest) {
        match request.kind {
            SyncKind::Full => self.doubt = Some(Doubt::FullSyncFailed),
            SyncKind::Incremental => self.lose_touch(),
            SyncKind::Lookup(_) => {}
        }
    }

    fn lose_touch(&mut self) {
        if self.is_head && !self.syncs_deletions && self.doubt.is_none() {
            self.doubt = Some(Doubt::OutOfTouch);
        }
    }

    /// Notes that the data was current when `request` was sent, unless it may hold an account that
    /// was deleted before then.
    pub(super) fn confirm(&mut self, request: &SyncRequest, progress: &mut Progress) {
        let now = request.sent;
        let Some(fetched) = progress.fetched else {
            return;
        };
        let silence = now.since(progress.checked.unwrap_or(fetched));
        if fetched != now && silence > self.interval * Self::INTERVALS_OUT_OF_TOUCH {
            self.lose_touch();
        }
        if self.doubt.is_some() {
            return;
        }
        let mut overdue = Duration::ZERO;
        if !self.syncs_deletions {
            overdue = now.since(fetched).saturating_sub(self.full_interval);
        }
        progress.checked = Some(now.before(overdue));
        progress.checked_cookie.clone_from(&progress.sync_cookie);
    }
}
