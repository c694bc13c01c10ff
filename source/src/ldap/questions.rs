//! The three questions that a source answers: a full fetch, a check for changes, and the search for one account.

use std::time::Instant;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::failure::{Failure, Fault};
use nsswarm_core::fetched::{Fetched, Update};

use super::changes::{Condition, Pass, Standing, SyncCookie};
use super::lookup::{self, Holders};
use super::notices::{Leads, Need};
use super::position::{self, Position};
use super::reader::Reader;
use super::remote::{Directory, Paging, Remote};
use super::stamp::{self, Newest};
use super::survey::Survey;
use super::{access, errors, fitness};
use crate::Known;

pub async fn fetch(
    directory: &Directory,
    remote: &Remote,
    known: &Known,
    force: bool,
) -> Result<Update, Failure> {
    // A refusal that has passed, such as one for a quota, must not keep the pages small.
    remote.habits.lock().paging = Paging::Untried;
    let mut reader = Reader::open(directory, remote, &known.entries).await?;
    let leads = leads(&reader);
    let at = position::ask(&mut reader.bases).await?;
    let mut previous = SyncCookie::parse(&known.sync_cookie);
    let mut restored = false;
    if !force {
        let session = &mut reader.bases.session;
        restored = fitness::judge(session, previous.as_ref(), &at).await? == Standing::Restored;
        fitness::refuse_if_filling(session, &at).await?;
    }
    if force || restored {
        previous = None;
    }

    let pass = read_all_classes(&mut reader, &at, "").await?;
    let blindness = why_edits_are_unseen(&reader, &at);
    let stamped = reader.harvest.may_have_stamps();
    let mut sync_cookie = SyncCookie::after_fetch(previous.as_ref(), at, pass, stamped);
    sync_cookie.has_dynamic_groups = reader.harvest.has_dynamic_groups;

    let mut fetched = reader.finish().await;
    fetched.warnings.extend(blindness);
    fetched.sync_cookie = Some(sync_cookie.text());
    fetched.server = sync_cookie.database;
    fetched.restored = restored;
    remote.notices.lock().settle(&leads, Instant::now());
    Ok(Update::All(fetched))
}

pub async fn check(
    directory: &Directory,
    remote: &Remote,
    known: &Known,
) -> Result<Update, Failure> {
    if let Some(sync_cookie) = SyncCookie::parse(&known.sync_cookie) {
        let mut reader = Reader::open(directory, remote, &known.entries).await?;
        let leads = leads(&reader);
        let checked = read_changes(&mut reader, &sync_cookie, known, &leads).await?;
        let mut fetched = reader.finish().await;
        if let Checked::UpTo(next) = checked {
            if *next != sync_cookie {
                fetched.sync_cookie = Some(next.text());
            }
            remote.notices.lock().settle(&leads, Instant::now());
            return Ok(partial(fetched));
        }
    }
    fetch(directory, remote, known, false).await
}

pub async fn find(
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
        reader.harvest.stamp = sync_cookie.stamp;
    }
    reader.read_any(class, filters).await?;
    if known.serves(key) {
        lookup::note_deletions(&mut reader, key, &known.entries).await?;
    }

    // Most lookups find nothing, and then it does not matter who answered.
    let fetched = &reader.harvest.fetched;
    if !fetched.entries.is_empty() || !fetched.deleted.is_empty() {
        let at = match &sync_cookie {
            Some(sync_cookie) => fitness::recall(&mut reader.bases, sync_cookie).await?,
            None => position::ask(&mut reader.bases).await?,
        };
        fitness::judge(&mut reader.bases.session, sync_cookie.as_ref(), &at).await?;
        reader.harvest.fetched.server = at.database;
        let has_dynamic_groups =
            sync_cookie.is_some_and(|sync_cookie| sync_cookie.has_dynamic_groups);
        lookup::follow(
            &mut reader,
            &known.entries,
            Holders::Read,
            has_dynamic_groups,
        )
        .await?;
    }
    Ok(partial(reader.finish().await))
}

/// How a search for changes went.
enum Checked {
    /// The reader holds the changes up to this sync cookie, if there are any.
    UpTo(Box<SyncCookie>),
    /// Only a full fetch can bring the node up to date.
    NeedsFetch,
}

/// How a search for edited entries went.
enum Edits {
    Read(Pass),
    /// Nothing has been edited, or the server cannot say what has.
    None,
    NeedFetch,
}

async fn read_changes(
    reader: &mut Reader<'_>,
    sync_cookie: &SyncCookie,
    known: &Known,
    leads: &Leads,
) -> Result<Checked, Failure> {
    let mut at = fitness::recall(&mut reader.bases, sync_cookie).await?;
    if fitness::judge(&mut reader.bases.session, Some(sync_cookie), &at).await?
        == Standing::Restored
    {
        return Ok(Checked::NeedsFetch);
    }
    let is_blind = sync_cookie.condition(&at) == Condition::Unknown
        || reader
            .bases
            .session
            .remote
            .habits
            .lock()
            .refuses_checks
            .is_some();
    if is_blind && leads.need == Need::CatchUp {
        return Ok(Checked::NeedsFetch);
    }
    let survey = survey(reader, known, leads, is_blind).await?;
    if survey.calls_for_fetch(&at.database) {
        return Ok(Checked::NeedsFetch);
    }
    // The survey may have met a rename that the server has counted since.
    if !survey.is_empty() && sync_cookie.condition(&at) == Condition::Unchanged {
        at = fitness::recall(&mut reader.bases, sync_cookie).await?;
    }

    reader.harvest.stamp = at.stamp;
    reader.harvest.fetched.server.clone_from(&at.database);
    let pass = match read_edits(reader, sync_cookie, &at).await? {
        Edits::Read(pass) => Some(pass),
        Edits::None => None,
        Edits::NeedFetch => return Ok(Checked::NeedsFetch),
    };
    survey.conclude(reader).await?;
    lookup::follow(
        reader,
        &known.entries,
        Holders::Leave,
        sync_cookie.has_dynamic_groups,
    )
    .await?;
    let mut next = sync_cookie.clone();
    if let Some(pass) = pass {
        if access::changes_unstamped(reader.schema) {
            reader
                .admitted
                .revise(reader.schema, &known.entries, &mut reader.harvest.fetched)?;
        }
        next = sync_cookie.after_check(at, pass);
    }
    next.has_dynamic_groups |= reader.harvest.has_dynamic_groups;
    Ok(Checked::UpTo(Box::new(next)))
}

/// A survey that the server refuses must not keep the edits out. A full fetch then does its work, or reports the cause.
async fn survey<'a>(
    reader: &mut Reader<'_>,
    known: &'a Known,
    leads: &Leads,
    is_blind: bool,
) -> Result<Survey<'a>, Failure> {
    match Survey::take(&mut reader.bases, &known.entries, leads, is_blind).await {
        Err(failure) if failure.fault == Fault::Rejected => {
            reader.bases.refusal = None;
            reader
                .bases
                .session
                .remote
                .notices
                .lock()
                .request_full_sync();
            Ok(Survey::default())
        }
        survey => survey,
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
        // After a full fetch, this server's counter can be followed.
        Condition::Unknown if at.counter.is_some() => return Ok(Edits::NeedFetch),
        Condition::Unknown | Condition::Unchanged => return Ok(Edits::None),
    };
    if access::changes_unstamped(reader.schema) {
        reader.admitted.ask(&mut reader.bases, "").await?;
    }

    // Some servers show stamps and refuse to compare them. The warning of that comes and goes with a full fetch.
    let pass = read_all_classes(reader, at, &condition).await;
    let refusal = reader
        .bases
        .refusal
        .take()
        .filter(errors::may_reject_a_filter);
    let mut habits = reader.bases.session.remote.habits.lock();
    if let Some(refusal) = refusal {
        return Ok(match habits.refuses_checks.replace(refusal.said()) {
            Some(_) => Edits::None,
            None => Edits::NeedFetch,
        });
    }
    let pass = pass?;
    if habits.refuses_checks.take().is_some() {
        return Ok(Edits::NeedFetch);
    }
    Ok(Edits::Read(pass))
}

/// What the watcher has heard, for the question that `reader` is about to put.
fn leads(reader: &Reader) -> Leads {
    let session = &reader.bases.session;
    let server = session.connection.server();
    session.remote.notices.lock().leads(server, Instant::now())
}

/// Reads the entries of every class that meet `condition`.
async fn read_all_classes(
    reader: &mut Reader<'_>,
    at: &Position,
    condition: &str,
) -> Result<Pass, Failure> {
    let began = stamp::now();
    reader.harvest.stamp = at.stamp;
    reader.harvest.newest = Newest::new(began);
    for &class in &reader.schema.classes {
        reader.read(class, condition).await?;
    }
    Ok(Pass {
        began,
        ended: stamp::now(),
        newest: reader.harvest.newest.get(),
    })
}

/// The warning for a server on which checks cannot find edits.
fn why_edits_are_unseen(reader: &Reader, at: &Position) -> Option<String> {
    let attribute = at.stamp.attribute();
    if let Some(said) = &reader.bases.session.remote.habits.lock().refuses_checks {
        return Some(format!(
            "the server refuses to search for changes ({said}), so edits wait for a full fetch; shorten full_interval \
             in [refresh]"
        ));
    }
    let classes: Vec<_> = reader
        .harvest
        .unstamped_classes()
        .into_iter()
        .map(|class| class.table())
        .collect();
    if classes.is_empty() || at.counter.is_some() {
        return None;
    }
    Some(format!(
        "among {}, no entry shows its {attribute}, so their edits wait for a full fetch; grant read and search access \
         to that attribute",
        classes.join(" and ")
    ))
}

/// The answer to a check or a lookup. Only a full fetch meets all that there is to warn of, so this has no warnings.
fn partial(mut fetched: Fetched) -> Update {
    if fetched.entries.is_empty() && fetched.deleted.is_empty() && fetched.sync_cookie.is_none() {
        return Update::None;
    }
    fetched.warnings.clear();
    Update::Some(fetched)
}
