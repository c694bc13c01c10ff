//! How far a source has been read, and whether that shows the data to be current.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::{Moment, Uptime};

use crate::fetched::Coverage;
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
    pub name: String,
    /// See `SourceRules::former_names`.
    pub former_names: Vec<String>,
    /// Only the site has any.
    pub placed: crate::merge::Placed,
    /// The settings under which the rest was noted. `None` if they are unknown.
    pub settings: Option<Fingerprint>,
    /// The source's own note of how far it has read.
    pub sync_cookie: String,
    /// When the data was last known to be current.
    pub checked: Option<Moment>,
    /// The sync cookie of that moment.
    pub checked_cookie: String,
    /// The same two for a replica that is not served yet, and so is ahead of them.
    pub unserved_check: Option<(Moment, String)>,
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
    /// The source was configured on a node that already served others, and has not been fetched.
    pub is_added: bool,
    /// Whether it has refused our bind, and has not been read since.
    pub is_bind_refused: bool,
    /// Why the source's last response was not believed, until a full sync is.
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

/// Why a sync that succeeds does not show the data to be current.
pub(super) enum Doubt {
    FullSyncFailed,
    /// The node has been out of touch, and still goes by notifications, which may have been lost.
    OutOfTouch,
    ServerBehind(String),
}

/// Decides up to which moment the data counts as current.
pub(super) struct Currency {
    interval: Duration,
    /// Whether a sync has found every deletion since the last start, failure or long silence.
    is_in_touch: bool,
    pub doubt: Option<Doubt>,
}

impl Currency {
    /// A node that has not synced for this many intervals has been stopped or suspended.
    const INTERVALS_OUT_OF_TOUCH: u32 = 3;

    pub(super) fn new(interval: Duration) -> Self {
        Self {
            interval,
            is_in_touch: false,
            doubt: None,
        }
    }

    pub(super) fn note_failure(&mut self, request: &SyncRequest) {
        match request.kind {
            SyncKind::Full => self.doubt = Some(Doubt::FullSyncFailed),
            SyncKind::Incremental => self.is_in_touch = false,
            SyncKind::Lookup(_) => {}
        }
    }

    /// Notes that the data was current when `request` was sent, unless it may hold an account that
    /// was deleted before then.
    pub(super) fn confirm(
        &mut self,
        request: &SyncRequest,
        coverage: Coverage,
        progress: &mut Progress,
    ) {
        let now = request.sent;
        let Some(fetched) = progress.fetched else {
            return;
        };
        let silence = now.since(progress.checked.unwrap_or(fetched));
        if silence > self.interval * Self::INTERVALS_OUT_OF_TOUCH {
            self.is_in_touch = false;
        }
        match coverage {
            Coverage::Complete => {
                self.is_in_touch = true;
                self.doubt
                    .take_if(|doubt| matches!(doubt, Doubt::OutOfTouch));
            }
            Coverage::Notified if self.is_in_touch => {}
            Coverage::Notified => {
                self.doubt.get_or_insert(Doubt::OutOfTouch);
            }
            Coverage::Partial => return,
        }
        if self.doubt.is_none() {
            progress.checked = Some(now);
            progress.checked_cookie.clone_from(&progress.sync_cookie);
        }
    }
}
