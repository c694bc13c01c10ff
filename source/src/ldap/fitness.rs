//! Whether a server is fit to answer. One that shows itself incomplete, or behind what this node
//! has seen, is not.

use std::ptr;
use std::time::{Duration, UNIX_EPOCH};

use nsswarm_core::Failure;

use super::Result;
use super::position::{Position, Providers};
use super::session::Session;
use super::sync_cookie::{Status, SyncCookie};
use crate::net::ldap::{Connection, Control, Query, code};

const CURE: &str = "`nsswarm refresh --force` takes its data as it is";

/// Fails if the server must be passed over. Otherwise it says whether the server was restored from
/// older data.
pub(crate) async fn judge(
    session: &mut Session<'_>,
    sync_cookie: &SyncCookie,
    at: &Position,
) -> Result<Status> {
    if at.is_synchronizing {
        return Err(incomplete("isSynchronized is FALSE"));
    }
    if let (Some(seen), Some(offered)) = (&sync_cookie.providers, &at.providers)
        && is_filled_copy(seen, offered)
        && lacks_context(&mut session.connection, offered).await?
    {
        return Err(incomplete("it has no contextCSN yet"));
    }
    match sync_cookie.status(at) {
        Status::Behind { provider, seen } => {
            let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_micros(seen));
            Err(Failure::busy(format!(
                "the server is behind: it lacks the edit that server id {provider} made at {time}, which this node has \
                 seen; mend its replication, or if that edit is lost for good, {CURE}"
            )))
        }
        status => Ok(status),
    }
}

/// Fails if the server is an OpenLDAP replica in its first replication, which a node can tell with
/// no sync cookie too.
///
/// Such a replica has no `contextCSN`, but neither has a server that takes no part in replication.
/// It takes part if it runs syncprov, or if another configured server has the same tree with a
/// `contextCSN`.
pub(crate) async fn refuse_if_filling(session: &mut Session<'_>, at: &Position) -> Result<()> {
    let Some(offered) = &at.providers else {
        return Ok(());
    };
    if !lacks_context(&mut session.connection, offered).await? {
        return Ok(());
    }
    if runs_syncprov(&mut session.connection, offered).await?
        || is_filled_elsewhere(session, offered).await
    {
        return Err(incomplete("it has no contextCSN yet"));
    }
    Ok(())
}

/// The root DSE lists the control even where the overlay is not in use, so only a request shows
/// whether it is.
pub(crate) async fn runs_syncprov(
    connection: &mut Connection,
    offered: &Providers,
) -> Result<bool> {
    let (query, controls) = (without_context(offered), [Control::sync_once(None)]);
    let (outcome, _) = connection.probe(query, &controls).await?;
    Ok(outcome.code == code::SUCCESS)
}

fn incomplete(sign: &str) -> Failure {
    Failure::busy(format!(
        "the server is incomplete: it is still being filled by replication ({sign}); wait for that, or {CURE}"
    ))
}

/// Whether `one` is of the same tree as `other`, and has timestamps.
fn is_filled_copy(one: &Providers, other: &Providers) -> bool {
    one.uuid == other.uuid && !one.timestamps.is_empty()
}

/// Whether `contextCSN` is absent, and not merely hidden. A test of a hidden attribute matches
/// neither way round.
async fn lacks_context(connection: &mut Connection, offered: &Providers) -> Result<bool> {
    if !offered.timestamps.is_empty() {
        return Ok(false);
    }
    let (_, found) = connection.probe(without_context(offered), &[]).await?;
    Ok(found.is_some())
}

fn without_context(offered: &Providers) -> Query<'_> {
    Query {
        filter: "(!(contextCSN=*))",
        ..Query::entry(&offered.suffix, &["1.1"])
    }
}

/// A server that does not answer shows nothing either way.
async fn is_filled_elsewhere(session: &mut Session<'_>, offered: &Providers) -> bool {
    for remote in &session.directory.remotes {
        if ptr::eq(remote, session.remote) {
            continue;
        }
        let Ok(mut connection) = remote.endpoint.open().await else {
            continue;
        };
        let theirs = Providers::read(&mut connection, &offered.suffix).await;
        connection.close().await;
        if theirs.is_ok_and(|theirs| is_filled_copy(&theirs, offered)) {
            return true;
        }
    }
    false
}
