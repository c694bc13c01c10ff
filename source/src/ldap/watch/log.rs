//! Asks a server which entries it has changed or deleted since the last sync, for a node that keeps
//! no connection. Active Directory has tombstones for that, and OpenLDAP its session log.
//!
//! The answer is queued as change notifications. It never spares a listing, since neither server
//! says whether it has left something out.

use std::time::Duration;

use tokio::time::Instant;

use super::{Subscription, tops_of, usn};
use crate::ldap::Result;
use crate::ldap::position::{Position, Providers};
use crate::ldap::session::Session;
use crate::ldap::sync_cookie::SyncCookie;
use crate::net::ldap::{Connection, Control, Query, Reply, Scope, SyncInfo};
use crate::net::tcp::within;
use crate::notifier::Notifier;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub(crate) async fn read_log(
    session: &mut Session<'_>,
    sync_cookie: &SyncCookie,
    at: &Position,
) -> Result<()> {
    let remote = session.remote;
    let mut subscription = Subscription {
        directory: session.directory,
        remote,
        notifier: &Notifier::default(),
        tops: &tops_of(session).await?,
        last_reconciliation: Instant::now(),
        may_have_missed: false,
    };
    let connection = &mut session.connection;
    if let Some((then, now)) = sync_cookie.counted(at)
        && session.directory.schema.is_ad()
        && then < now
    {
        let filter = usn::updated_between(then, now);
        usn::note_matching(connection, &filter, &mut subscription).await?;
    }
    if let (Some(then), Some(now)) = (&sync_cookie.providers, &at.providers)
        && now.missing_from(then).is_some()
        && !remote.learnt.lock().lacks_session_log
    {
        // This stays set if the search fails.
        remote.learnt.lock().lacks_session_log = true;
        let search = read_session_log(connection, then, &mut subscription);
        let has_log = within(TIME_LIMIT, "a sync search", search).await??;
        remote.learnt.lock().lacks_session_log = !has_log;
    }
    Ok(())
}

/// Returns false if the server has no log that goes back to `since`. It then names every entry that
/// is still there, which costs it nearly as much as a listing.
async fn read_session_log(
    connection: &mut Connection,
    since: &Providers,
    subscription: &mut Subscription<'_>,
) -> Result<bool> {
    let attributes = subscription.attributes();
    let query = Query {
        scope: Scope::Subtree,
        ..Query::entry(&since.suffix, &attributes)
    };
    let cookie = format!("rid=000,csn={}", since.csns());
    let controls = [Control::sync_once(Some(cookie.as_bytes()))];
    connection.start(query, &controls).await?;
    let mut has_log = true;
    loop {
        match connection.next().await?.1 {
            Reply::Entry(record) => subscription.note(&record)?,
            Reply::Intermediate { name, value } => match SyncInfo::read(&name, &value)? {
                SyncInfo::Deleted(uuids) => subscription.note_deleted(&uuids),
                SyncInfo::Present => has_log = false,
                SyncInfo::RefreshDone | SyncInfo::Other => {}
            },
            Reply::Referral(_) => {}
            Reply::Done(_) => return Ok(has_log),
        }
    }
}
