//! What the daemon requests of a source, and what becomes of each response.

use crate::account_key::AccountKey;
use crate::clock::Moment;
use crate::config::Accounts;
use crate::failure::Failure;

#[derive(Clone, Debug, PartialEq)]
pub enum SyncKind {
    /// The whole directory. The manual and the metrics call this a full fetch.
    Full,
    /// What has changed since the sync cookie. The manual and the metrics call this a check.
    Incremental,
    /// One account.
    Lookup(AccountKey),
}

/// Numbers the requests in the order in which they were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub struct SyncRequest {
    pub id: RequestId,
    pub kind: SyncKind,
    /// Whether it stems from `nsswarm refresh --force`.
    pub is_forced: bool,
    /// Whether that had `--source`, and so accepts nothing that may concern another source.
    pub spares_others: bool,
    pub sent: Moment,
}

impl SyncRequest {
    /// Whether an admin has ordered that the whole directory be taken as it is.
    pub fn forces_all(&self) -> bool {
        self.is_forced && self.kind == SyncKind::Full
    }

    pub fn is_lookup(&self) -> bool {
        matches!(self.kind, SyncKind::Lookup(_))
    }

    /// The request as it goes to the source, which knows a name without the domain that a caller
    /// may have added.
    pub fn in_directorys_terms(&self, accounts: &Accounts) -> Self {
        let mut request = self.clone();
        if let SyncKind::Lookup(key) = &mut request.kind {
            *key = accounts.directory_key(key);
        }
        request
    }
}

/// The response to a request. Requests overlap, so it says which others were under way.
pub struct SyncResponse<T> {
    pub request: SyncRequest,
    /// The first request that has no response yet, this one included.
    pub oldest_open: RequestId,
    /// The last request that has been sent.
    pub newest_sent: RequestId,
    pub result: Result<T, Failure>,
}

/// What became of a response.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncOutcome {
    /// The whole directory arrived and was accepted.
    Replaced,
    /// The changes, if there were any, were accepted.
    Updated,
    /// The listing was not believed, or the server was behind. In the second case the rest landed.
    Refused,
}

pub type SyncOutcomes = Vec<(RequestId, Result<SyncOutcome, Failure>)>;
