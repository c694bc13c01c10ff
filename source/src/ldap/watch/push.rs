//! Gets change notifications from a search that does not end: OpenLDAP's syncrepl, or the
//! persistent search of 389 Directory Server.

use std::time::Duration;

use nsswarm_core::{Failure, Fault};
use tokio::time::{Instant, timeout, timeout_at};

use super::{Advice, Subscription};
use crate::ldap::Result;
use crate::net::deadline::{Deadline, Limits};
use crate::net::ldap::{
    Connection, Control, LdapResult, Query, Reply, Scope, SearchId, SyncInfo, code,
};
use crate::net::tcp::{QUICK_STEP, no_answer};

/// After this long with no change notification, the server is asked for a sign of life.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// A server does not confirm a persistent search. One that it has not refused after this long is
/// taken to run.
const TIME_TO_REFUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Push {
    Sync,
    PersistentSearch,
}

impl Push {
    pub(super) async fn listen(
        self,
        connection: &mut Connection,
        subscription: &mut Subscription<'_>,
    ) -> Result<Advice> {
        // No other request can be run to its end once a search is under way.
        let mut controls = Vec::new();
        for top in subscription.tops {
            controls.push(self.control(connection, top).await?);
        }
        let attributes = subscription.attributes();
        let mut searches = Vec::new();
        for (top, control) in subscription.tops.iter().zip(controls) {
            let query = Query {
                scope: Scope::Subtree,
                ..Query::entry(top, &attributes)
            };
            searches.push(connection.start(query, &[control]).await?);
        }
        let refused = match self {
            Self::Sync => end_of_refresh(connection, searches.clone()).await?,
            Self::PersistentSearch => early_refusal(connection).await?,
        };
        if let Some(outcome) = refused {
            return self.refusal(&outcome);
        }
        subscription.notifier.describe_means(self.name());
        subscription.begin(connection);
        let outcome = follow_until_end(self, connection, &searches, subscription).await?;
        // A large server may take longer to refuse than it was given.
        if outcome.code == code::ADMIN_LIMIT {
            return self.refusal(&outcome);
        }
        let (name, said) = (self.name(), outcome.said());
        let message = format!("the server has ended {name} ({said}); see its log");
        Err(Failure::busy(message))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Sync => "syncrepl",
            Self::PersistentSearch => "a persistent search",
        }
    }

    /// A sync search begins at the server's present state. From the start, it would stop at the
    /// size limit.
    async fn control(self, connection: &mut Connection, top: &str) -> Result<Control> {
        if self == Self::PersistentSearch {
            return Ok(Control::persistent_search());
        }
        let record = connection.read(top, &["contextCSN"]).await?;
        let timestamps = Vec::from_iter(record.iter().flat_map(|top| top.values("contextCSN")));
        if timestamps.is_empty() {
            return Ok(Control::sync_from(None));
        }
        let cookie = [&b"rid=000,csn="[..], &timestamps.join(&b';')].concat();
        Ok(Control::sync_from(Some(&cookie)))
    }

    /// A server that is only busy has not refused.
    fn refusal(self, outcome: &LdapResult) -> Result<Advice> {
        let (name, said) = (self.name(), outcome.said());
        let failure = outcome.refusal(name);
        if failure.fault != Fault::Rejected {
            return Err(failure);
        }
        let cure = match (self, outcome.code) {
            (Self::Sync, code::UNAVAILABLE_EXTENSION | code::SUCCESS) => {
                "on OpenLDAP, add the syncprov overlay to the database"
            }
            (Self::Sync, code::SIZE_LIMIT) => "let the client read contextCSN of the suffix",
            (Self::PersistentSearch, code::ADMIN_LIMIT) => "give the client nsLookThroughLimit -1",
            _ => "let the client search the whole suffix",
        };
        Ok(format!("{cure}; the server refuses {name} ({said})"))
    }
}

/// Waits until each sync search has sent all that is old, which the catch-up covers. It returns a
/// refusal if one comes.
async fn end_of_refresh(
    connection: &mut Connection,
    mut refreshing: Vec<SearchId>,
) -> Result<Option<LdapResult>> {
    let mut deadline = Deadline::start("a sync search", Limits::SEARCH);
    while !refreshing.is_empty() {
        match connection.next_within(&mut deadline).await? {
            (_, Reply::Done(outcome)) => return Ok(Some(outcome)),
            (search, Reply::Intermediate { name, value })
                if SyncInfo::read(&name, &value)? == SyncInfo::RefreshDone =>
            {
                refreshing.retain(|&other| other != search);
            }
            _ => {}
        }
    }
    Ok(None)
}

/// The refusal of a persistent search, if one comes soon. The catch-up covers the changes that come
/// meanwhile.
async fn early_refusal(connection: &mut Connection) -> Result<Option<LdapResult>> {
    let refusal = async {
        loop {
            if let (_, Reply::Done(outcome)) = connection.next().await? {
                return Ok(Some(outcome));
            }
        }
    };
    timeout(TIME_TO_REFUSE, refusal).await.unwrap_or(Ok(None))
}

/// Returns how the first of `searches` to end has ended. It fails if the server falls silent.
async fn follow_until_end(
    push: Push,
    connection: &mut Connection,
    searches: &[SearchId],
    subscription: &mut Subscription<'_>,
) -> Result<LdapResult> {
    // When the next heartbeat is to be sent or, once it has been, to be answered.
    let mut heartbeat_due = Instant::now() + HEARTBEAT;
    let mut is_heartbeat_sent = false;
    loop {
        subscription.reconcile_if_due()?;
        // A persistent search does not tell of an entry that moves to where the client may not
        // read.
        subscription.may_have_missed |= push == Push::PersistentSearch;
        if Instant::now() >= heartbeat_due {
            if is_heartbeat_sent {
                return Err(no_answer("a heartbeat", QUICK_STEP));
            }
            connection.start(Query::entry("", &["1.1"]), &[]).await?;
            is_heartbeat_sent = true;
            heartbeat_due = Instant::now() + QUICK_STEP;
        }
        let wake = heartbeat_due.min(subscription.reconciliation_due().unwrap_or(heartbeat_due));
        let Ok(next) = timeout_at(wake, connection.next()).await else {
            continue;
        };
        let (search, reply) = next?;
        // A server that sends only referrals or intermediate responses shows no sign of life.
        if matches!(reply, Reply::Entry(_) | Reply::Done(_)) {
            is_heartbeat_sent = false;
            heartbeat_due = Instant::now() + HEARTBEAT;
        }
        if !searches.contains(&search) {
            continue;
        }
        match reply {
            Reply::Entry(record) => subscription.note(&record)?,
            Reply::Intermediate { name, value } => match SyncInfo::read(&name, &value)? {
                SyncInfo::Deleted(uuids) => subscription.note_deleted(&uuids),
                SyncInfo::Present => subscription.note_unnamed(),
                SyncInfo::RefreshDone | SyncInfo::Other => {}
            },
            Reply::Referral(_) => {}
            Reply::Done(outcome) => return Ok(outcome),
        }
    }
}
