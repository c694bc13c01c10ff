//! A request to one server of the source.

use std::sync::Arc;

use nsswarm_core::{Failure, SourceId, SyncKind, SyncRequest, Update};
use nsswarm_source::{Known, Server};

use crate::node::View;

/// What the server is told of the node's data.
pub(super) fn known(source: SourceId, request: &SyncRequest, view: &View) -> Known {
    let stored = &view.source(source).stored;
    let mut known = Known {
        entries: stored.replica.clone().unwrap_or_default().entries,
        sync_cookie: stored.progress.sync_cookie.clone(),
        ..Known::default()
    };
    if let SyncKind::Lookup(key) = &request.kind {
        known.asked_as = Some(key.clone());
        let latest = view.latest.as_ref();
        known.snapshot = latest.map(|latest| Arc::clone(&latest.snapshot));
    }
    known
}

pub(super) async fn send(
    server: &dyn Server,
    request: &SyncRequest,
    known: &Known,
) -> Result<Update, Failure> {
    let mut update = match &request.kind {
        SyncKind::Full => server.full_sync(known, request.is_forced).await?,
        SyncKind::Incremental => server.incremental_sync(known).await?,
        SyncKind::Lookup(key) => server.lookup(key, known).await?,
    };
    // While the guard holds, a source that can only give everything does so for each miss. That is
    // worth a build only if it tells of the account.
    if let (SyncKind::Lookup(key), Update::Full(fetched)) = (&request.kind, &update)
        && known.sync_cookie.is_empty()
        && fetched.deleted.is_empty()
        && !fetched.entries.packed().any(|entry| key.names(entry))
    {
        return Ok(Update::None);
    }
    if let Update::Some(fetched) | Update::Full(fetched) = &mut update
        && fetched.server.is_empty()
    {
        fetched.server = server.label().into();
    }
    Ok(update)
}
