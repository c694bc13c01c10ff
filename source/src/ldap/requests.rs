//! The three requests that a source answers: a full sync, an incremental sync and a lookup.

use std::time::Instant;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::fetched::{Fetched, Update};

use super::lookup::{self, Holders};
use super::notifications::{Backlog, Need};
use super::position::{self, Position};
use super::reader::Reader;
use super::reconciliation::Reconciliation;
use super::remote::{Directory, Paging, Remote};
use super::sync_cookie::{Condition, Pass, Status, SyncCookie};
use super::timestamp::{self, Newest};
use super::{access, errors, fitness};
use crate::Known;

pub(crate) async fn full_sync(
    directory: &Directory,
    remote: &Remote,
    known: &Known,
    force: bool,
) -> Result<Update, Failure> {
    // A refusal that has passed, such as one for a quota, must not keep the pages small.
    remote.learnt.lock().paging = Paging::Untried;
    let mut reader = Reader::open(directory, remote, &known.entries).await?;
    let backlog = backlog(&reader);
    let at = position::ask(&mut reader.bases).await?;
    let mut previous = SyncCookie::parse(&known.sync_cookie);
    let mut restored = false;
    if !force {
        let session = &mut reader.bases.session;
        restored = fitness::judge(session, previous.as_ref(), &at).await? == Status::Restored;
        fitness::refuse_if_filling(session, &at).await?;
    }
    if force || restored {
        previous = None;
    }

    let pass = read_all_classes(&mut reader, &at, "").await?;
    let blindness = why_edits_are_unseen(&reader, &at);
    let has_timestamps = reader.results.may_have_timestamps();
    let mut sync_cookie = SyncCookie::after_full_sync(previous.as_ref(), at, pass, has_timestamps);
    sync_cookie.has_dynamic_groups = reader.results.has_dynamic_groups;

    let mut fetched = reader.finish().await;
    fetched.warnings.extend(blindness);
    fetched.sync_cookie = Some(sync_cookie.text());
    fetched.server = sync_cookie.database;
    fetched.restored = restored;
    remote.notifications.lock().settle(&backlog, Instant::now());
    Ok(Update::All(fetched))
}

pub(crate) async fn incremental_sync(
    directory: &Directory,
    remote: &Remote,
    known: &Known,
) -> Result<Update, Failure> {
    if let Some(sync_cookie) = SyncCookie::parse(&known.sync_cookie) {
        let mut reader = Reader::open(directory, remote, &known.entries).await?;
        let backlog = backlog(&reader);
        let next_cookie = read_changes(&mut reader, &sync_cookie, known, &backlog).await?;
        let mut fetched = reader.finish().await;
        if let Some(next) = next_cookie {
            if next != sync_cookie {
                fetched.sync_cookie = Some(next.text());
            }
            remote.notifications.lock().settle(&backlog, Instant::now());
            return Ok(partial(fetched));
        }
    }
    full_sync(directory, remote, known, false).await
}

pub(crate) async fn lookup(
    directory: &Directory,
    remote: &Remote,
    key: &AccountKey,
    known: &Known,
) -> Result<Update, Failure> {
    let (class, filters) = lookup::filters(directory, key, &known.entries);
    if filters.is_empty() {
        return Ok(Update::None);
    }
    let sync_cookie = SyncCookie::parse(&known.sync_cookie);
    let mut reader = Reader::open(directory, remote, &known.entries).await?;
    reader.bases.session.expects_few = true;
    if let Some(sync_cookie) = &sync_cookie {
        reader.results.timestamp = sync_cookie.timestamp;
    }
    reader.read_any(class, filters).await?;
    if known.serves(key) {
        lookup::note_deletions(&mut reader, key, &known.entries).await?;
    }

    // Most lookups find nothing, and then it does not matter who answered.
    let fetched = &reader.results.fetched;
    if !fetched.entries.is_empty() || !fetched.deleted.is_empty() {
        let at = match &sync_cookie {
            Some(sync_cookie) => fitness::recall(&mut reader.bases, sync_cookie).await?,
            None => position::ask(&mut reader.bases).await?,
        };
        fitness::judge(&mut reader.bases.session, sync_cookie.as_ref(), &at).await?;
        reader.results.fetched.server = at.database;
        let has_dynamic = sync_cookie.is_some_and(|sync_cookie| sync_cookie.has_dynamic_groups);
        lookup::follow(&mut reader, &known.entries, Holders::Read, has_dynamic).await?;
    }
    Ok(partial(reader.finish().await))
}

/// How a search for edited entries went.
enum Edits {
    Read(Pass),
    /// Nothing has been edited, or the server cannot say what has.
    None,
    NeedFullSync,
}

/// Reads what has changed since `sync_cookie`, and gives the next one. `None` means that only a
/// full sync can bring the node up to date.
async fn read_changes(
    reader: &mut Reader<'_>,
    sync_cookie: &SyncCookie,
    known: &Known,
    backlog: &Backlog,
) -> Result<Option<SyncCookie>, Failure> {
    let mut at = fitness::recall(&mut reader.bases, sync_cookie).await?;
    let status = fitness::judge(&mut reader.bases.session, Some(sync_cookie), &at).await?;
    if status == Status::Restored {
        return Ok(None);
    }
    let is_refused = reader.remote.learnt.lock().refusal_of_changes.is_some();
    let is_blind = is_refused || sync_cookie.condition(&at) == Condition::Unknown;
    if is_blind && backlog.need == Need::CatchUp {
        return Ok(None);
    }
    let reconciliation = reconcile(reader, known, backlog, is_blind).await?;
    if reconciliation.needs_full_sync(&at.database) {
        return Ok(None);
    }
    // The reconciliation may have met a rename that the server has counted since.
    if !reconciliation.is_empty() && sync_cookie.condition(&at) == Condition::Unchanged {
        at = fitness::recall(&mut reader.bases, sync_cookie).await?;
    }

    reader.results.timestamp = at.timestamp;
    reader.results.fetched.server.clone_from(&at.database);
    let pass = match read_edits(reader, sync_cookie, &at).await? {
        Edits::Read(pass) => Some(pass),
        Edits::None => None,
        Edits::NeedFullSync => return Ok(None),
    };
    reconciliation.conclude(reader).await?;
    let has_dynamic = sync_cookie.has_dynamic_groups;
    lookup::follow(reader, &known.entries, Holders::Leave, has_dynamic).await?;
    let mut next = sync_cookie.clone();
    if let Some(pass) = pass {
        if access::changes_without_timestamp(reader.schema) {
            let fetched = &mut reader.results.fetched;
            reader
                .admitted
                .revise(reader.schema, &known.entries, fetched)?;
        }
        next = sync_cookie.after_incremental_sync(at, pass);
    }
    next.has_dynamic_groups |= reader.results.has_dynamic_groups;
    Ok(Some(next))
}

/// A reconciliation that the server refuses must not keep the edits out. A full sync then does its
/// work, or reports the cause.
async fn reconcile<'a>(
    reader: &mut Reader<'_>,
    known: &'a Known,
    backlog: &Backlog,
    is_blind: bool,
) -> Result<Reconciliation<'a>, Failure> {
    match Reconciliation::take(&mut reader.bases, &known.entries, backlog, is_blind).await {
        Err(failure) if failure.fault == Fault::Rejected => {
            reader.bases.refusal = None;
            reader.remote.notifications.lock().request_full_sync();
            Ok(Reconciliation::default())
        }
        reconciliation => reconciliation,
    }
}

/// Reads the entries that were added or edited since `sync_cookie`.
async fn read_edits(
    reader: &mut Reader<'_>,
    sync_cookie: &SyncCookie,
    at: &Position,
) -> Result<Edits, Failure> {
    let condition = match sync_cookie.condition(at) {
        Condition::Filter(condition) => condition,
        // After a full sync, this server's counter can be followed.
        Condition::Unknown if at.counter.is_some() => return Ok(Edits::NeedFullSync),
        Condition::Unknown | Condition::Unchanged => return Ok(Edits::None),
    };
    if access::changes_without_timestamp(reader.schema) {
        reader.admitted.ask(&mut reader.bases, "").await?;
    }

    // Some servers show timestamps and refuse to compare them. The warning of that comes and goes
    // with a full sync.
    let pass = read_all_classes(reader, at, &condition).await;
    let mut learnt = reader.remote.learnt.lock();
    if let Some(refusal) = reader.bases.refusal.take()
        && errors::may_reject_a_filter(&refusal)
    {
        return match learnt.refusal_of_changes.replace(refusal.said()) {
            Some(_) => Ok(Edits::None),
            None => Ok(Edits::NeedFullSync),
        };
    }
    let pass = pass?;
    if learnt.refusal_of_changes.take().is_some() {
        return Ok(Edits::NeedFullSync);
    }
    Ok(Edits::Read(pass))
}

/// The change notifications that the request of `reader` is to look into.
fn backlog(reader: &Reader) -> Backlog {
    let server = reader.bases.session.connection.server();
    let mut notifications = reader.remote.notifications.lock();
    notifications.backlog(server, Instant::now())
}

/// Reads the entries of every class that meet `condition`.
async fn read_all_classes(
    reader: &mut Reader<'_>,
    at: &Position,
    condition: &str,
) -> Result<Pass, Failure> {
    let began = timestamp::now();
    reader.results.timestamp = at.timestamp;
    reader.results.newest = Newest::new(began);
    for &class in &reader.schema.classes {
        reader.read(class, condition).await?;
    }
    Ok(Pass {
        began,
        ended: timestamp::now(),
        newest: reader.results.newest.get(),
    })
}

/// The warning for a server on which incremental syncs cannot find edits.
fn why_edits_are_unseen(reader: &Reader, at: &Position) -> Option<String> {
    let attribute = at.timestamp.attribute();
    if let Some(said) = &reader.remote.learnt.lock().refusal_of_changes {
        return Some(format!(
            "the server refuses to search for changes ({said}), so edits wait for a full fetch; shorten full_interval \
             in [refresh]"
        ));
    }
    let classes = reader.results.tables_without_timestamps();
    if classes.is_empty() || at.counter.is_some() {
        return None;
    }
    Some(format!(
        "among {}, no entry shows its {attribute}, so their edits wait for a full fetch; grant read and search access \
         to that attribute",
        classes.join(" and ")
    ))
}

/// The answer to an incremental sync or a lookup. Only a full sync meets all that there is to warn
/// of, so this has no warnings.
fn partial(mut fetched: Fetched) -> Update {
    if fetched.entries.is_empty() && fetched.deleted.is_empty() && fetched.sync_cookie.is_none() {
        return Update::None;
    }
    fetched.warnings.clear();
    Update::Some(fetched)
}
