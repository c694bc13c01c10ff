//! The requests whose outcome is not known yet, and the commands that wait for them.

use std::collections::BTreeMap;
use std::time::Duration;

use nsswarm_core::{Failure, Moment, RequestId, SyncKind, SyncOutcome, SyncRequest, SyncResponse};

use tokio::sync::oneshot;

/// How far the `--force` of an `nsswarm refresh` reaches, among full syncs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Force {
    None,
    OneSource,
    AllSources,
}

/// An `nsswarm refresh` that waits for a request.
pub(crate) struct Waiter {
    pub force: Force,
    pub outcome: oneshot::Sender<Result<SyncOutcome, Failure>>,
}

pub(crate) struct Pending {
    pub request: SyncRequest,
    pub waiters: Vec<Waiter>,
    /// Whether the response has come, and is with the build thread.
    has_response: bool,
}

#[derive(Default)]
pub(crate) struct Requests {
    pending: BTreeMap<RequestId, Pending>,
    last: RequestId,
    /// Those who wait for a full sync that has not begun.
    pub queued: Vec<Waiter>,
}

impl Requests {
    pub(crate) fn open(
        &mut self,
        kind: SyncKind,
        is_forced: bool,
        waiters: Vec<Waiter>,
        now: Moment,
    ) -> SyncRequest {
        self.last.0 += 1;
        let request = SyncRequest {
            id: self.last,
            kind,
            is_forced,
            spares_others: waiters.iter().map(|it| it.force).max() == Some(Force::OneSource),
            sent: now,
        };
        let pending = Pending {
            request: request.clone(),
            waiters,
            has_response: false,
        };
        self.pending.insert(request.id, pending);
        request
    }

    /// Notes that the response to a request has come, and says which others are under way.
    pub(crate) fn respond<T>(
        &mut self,
        request: SyncRequest,
        result: Result<T, Failure>,
    ) -> SyncResponse<T> {
        let open = self.pending.values().find(|pending| !pending.has_response);
        let oldest_open = open.map_or(request.id, |pending| pending.request.id);
        if let Some(pending) = self.pending.get_mut(&request.id) {
            pending.has_response = true;
        }
        SyncResponse {
            request,
            oldest_open,
            newest_sent: self.last,
            result,
        }
    }

    pub(crate) fn close(&mut self, id: RequestId) -> Option<Pending> {
        self.pending.remove(&id)
    }

    /// Drops the requests under way. Those who waited for them ask again.
    pub(crate) fn drop_pending(&mut self) {
        self.pending.clear();
        self.queued.clear();
    }

    /// Whether a lookup has had no response for so long.
    pub(crate) fn has_overdue_lookup(&self, now: Moment, patience: Duration) -> bool {
        let mut lookups = self.pending.values().filter(|it| it.request.is_lookup());
        lookups.any(|it| !it.has_response && now.since(it.request.sent) >= patience.mul_f32(0.9))
    }

    /// Whether a full or an incremental sync is under way. They run one at a time.
    pub(crate) fn is_syncing(&self) -> bool {
        self.pending.values().any(|it| !it.request.is_lookup())
    }
}
