//! The three requests that a source answers: a full sync, an incremental sync and a lookup.

use std::time::Instant;

use nsswarm_core::entries::EntryKind;
use nsswarm_core::{AccountKey, Coverage, Fetched, Update};

use super::errors::FILTER_REFUSALS;
use super::lookup::{self, Holders};
use super::notifications::{Backlog, Need};
use super::position::{self, Position};
use super::reader::Reader;
use super::schema::Class;
use super::session::{OPENLDAP_PAGE_SIZES, Paging};
use super::sync_cookie::{Condition, Pass, Status, SyncCookie};
use super::timestamp::{self, Newest, TimestampKind};
use super::{LdapServer, Result, access, deletions, dn, fitness, views};
use crate::Known;

pub(crate) async fn full_sync(server: &LdapServer, known: &Known, force: bool) -> Result<Update> {
    let remote = server.remote();
    // A refusal that has passed, such as one for a quota, must not keep the pages small.
    remote.learnt.lock().paging = Paging::Untried;
    remote.learnt.lock().lacks_session_log = false;
    remote.learnt.lock().limits_attributes = false;
    remote.learnt.lock().has_own_sudo_rules = None;
    server.directory.other_names.lock().forget_strangers();
    let mut reader = Reader::open(server, &known.entries).await?;
    let backlog = reader.session.backlog();
    let at = position::ask(&mut reader.session).await?;
    if at.providers.is_some() {
        reader.session.page_sizes = &OPENLDAP_PAGE_SIZES;
    }
    let mut previous = SyncCookie::parse(&known.sync_cookie).unwrap_or_default();
    let mut restored = false;
    if !force {
        restored = fitness::judge(&mut reader.session, &previous, &at).await? == Status::Restored;
        fitness::refuse_if_filling(&mut reader.session, &at).await?;
    }
    if force || restored {
        previous = SyncCookie::default();
    }

    views::choose(&mut reader.session).await?;
    let count = deletions::write_count(&mut reader.session, &previous, &at).await?;
    let began = Instant::now();
    let pass = read_all_classes(&mut reader, &at, "").await?;
    let (pace, entries) = (&server.directory.pace, reader.results.keys.len());
    pace.lock().note_full_sync(entries, began, began.elapsed());
    let mut warnings = Vec::from_iter(why_edits_are_unseen(&reader, &at));
    let is_controller = reader.schema.is_ad() && at.counter.is_some();
    let who = remote.endpoint.reader().unwrap_or("anonymous clients");
    if is_controller {
        warnings.extend(reader.results.hidden.warnings(who));
    }
    let (read, base) = (&reader.results.fetched.entries, &reader.session.base);
    warnings.extend(reader.schema.objects.hbac_warning(read, base, who));
    let classes = &reader.results.classes;
    let may_have_timestamps = classes.is_empty() || classes.values().any(|&is_shown| is_shown);
    let mut sync_cookie = previous.after_full_sync(at, pass, may_have_timestamps);
    sync_cookie.has_dynamic_groups = reader.results.has_dynamic_groups;
    sync_cookie.view.clone_from(&reader.session.view);
    if is_controller && reader.results.hidden.hides_edits() {
        sync_cookie
            .hidden_edits_from
            .clone_from(&sync_cookie.counter);
    }
    sync_cookie.listed_at = count.filter(|_| !reader.session.was_referred);

    let mut fetched = reader.finish().await;
    fetched.warnings.extend(warnings);
    fetched.sync_cookie = Some(sync_cookie.text());
    fetched.server = sync_cookie.database;
    fetched.restored = restored;
    remote.notifications.lock().settle(&backlog, Instant::now());
    Ok(Update::Full(fetched))
}

pub(crate) async fn incremental_sync(server: &LdapServer, known: &Known) -> Result<Update> {
    let remote = server.remote();
    if let Some(sync_cookie) = SyncCookie::parse(&known.sync_cookie) {
        let mut reader = Reader::open(server, &known.entries).await?;
        let mut backlog = reader.session.backlog();
        let next_cookie = read_changes(&mut reader, known, &sync_cookie, &mut backlog).await?;
        let mut fetched = reader.finish().await;
        if let Some(next) = next_cookie {
            if next != sync_cookie {
                fetched.sync_cookie = Some(next.text());
            }
            remote.notifications.lock().settle(&backlog, Instant::now());
            return Ok(partial(fetched));
        }
    }
    full_sync(server, known, false).await
}

pub(crate) async fn lookup(server: &LdapServer, key: &AccountKey, known: &Known) -> Result<Update> {
    let (class, filters) = lookup::filters(&server.directory, key, &known.entries);
    if filters.is_empty() {
        return Ok(Update::None);
    }
    let sync_cookie = SyncCookie::parse(&known.sync_cookie);
    let mut reader = Reader::open(server, &known.entries).await?;
    reader.session.expects_few = true;
    if let Some(sync_cookie) = &sync_cookie {
        reader.timestamp = sync_cookie.timestamp;
    }
    views::choose(&mut reader.session).await?;
    reader.read_any(class, filters).await?;
    let is_served = matches!(key, AccountKey::User(_) | AccountKey::Group(_)) && known.serves(key);
    if is_served {
        lookup::note_deletions(&mut reader, class, key).await?;
    }
    views::read_accounts_called(&mut reader, key, is_served).await?;

    // Most lookups find nothing, and then it does not matter who answered.
    let fetched = &reader.results.fetched;
    if !fetched.entries.is_empty() || !fetched.deleted.is_empty() {
        let sync_cookie = sync_cookie.unwrap_or_default();
        let at = position::recall(&mut reader.session, &sync_cookie).await?;
        fitness::judge(&mut reader.session, &sync_cookie, &at).await?;
        reader.results.fetched.server = at.database;
        lookup::follow(&mut reader, Holders::Read, sync_cookie.has_dynamic_groups).await?;
        views::read_overrides(&mut reader).await?;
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
async fn read_changes<'a>(
    reader: &mut Reader<'a>,
    known: &'a Known,
    sync_cookie: &SyncCookie,
    backlog: &mut Backlog,
) -> Result<Option<SyncCookie>> {
    let remote = reader.session.remote;
    let mut at = position::recall(&mut reader.session, sync_cookie).await?;
    if fitness::judge(&mut reader.session, sync_cookie, &at).await? == Status::Restored {
        return Ok(None);
    }
    views::choose(&mut reader.session).await?;
    if reader.session.view != sync_cookie.view {
        return Ok(None);
    }
    let is_refused = remote.learnt.lock().refusal_of_changes.is_some();
    let is_blind = is_refused || sync_cookie.condition(&at) == Condition::Unknown;
    if is_blind && backlog.need == Need::CatchUp {
        return Ok(None);
    }
    let session = &mut reader.session;
    if sync_cookie.may_lack_hidden_edits(&at) {
        let pace = &session.directory.pace;
        if pace.lock().take_turn_for_full_sync(Instant::now()) {
            return Ok(None);
        }
    }
    let findings = deletions::find(session, known, sync_cookie, &at, backlog, is_blind).await?;
    reader.results.fetched.coverage = findings.coverage;
    let reconciliation = findings.reconciliation;
    if reconciliation.needs_full_sync(&at.database) {
        return Ok(None);
    }
    // The reconciliation may have met a rename that the server has counted since.
    if !reconciliation.is_empty() && sync_cookie.condition(&at) == Condition::Unchanged {
        at = position::recall(&mut reader.session, sync_cookie).await?;
    }

    reader.timestamp = at.timestamp;
    reader.results.fetched.server.clone_from(&at.database);
    let edits = read_edits(reader, sync_cookie.condition(&at), &at).await?;
    if let Edits::NeedFullSync = edits {
        return Ok(None);
    }
    let is_notified = findings.coverage == Coverage::Notified && matches!(edits, Edits::Read(_));
    if (is_notified || findings.has_listed) && has_computed_netgroups(known) {
        reader.read(Class::Netgroup, "").await?;
    }
    reconciliation.conclude(reader).await?;
    lookup::follow(reader, Holders::Leave, sync_cookie.has_dynamic_groups).await?;
    let mut next = sync_cookie.clone();
    if let Edits::Read(pass) = edits {
        if access::changes_without_timestamp(reader.schema) {
            let fetched = &mut reader.results.fetched;
            reader.admitted.revise(&reader.session, fetched)?;
        }
        next = sync_cookie.after_incremental_sync(at, pass);
    }
    next.has_dynamic_groups |= reader.results.has_dynamic_groups;
    next.listed_at = findings.listed_at;
    Ok(Some(next))
}

/// Whether netgroups come from FreeIPA's compat tree. It computes their triples from other entries,
/// whose edits leave no timestamp on the netgroup.
fn has_computed_netgroups(known: &Known) -> bool {
    let mut last_parent = &b""[..];
    for netgroup in known.entries.of_kind(EntryKind::Netgroup) {
        let parent = dn::without_rdn(netgroup.origin());
        if parent != last_parent && dn::normal(parent).starts_with(b"cn=ng,cn=compat,") {
            return true;
        }
        last_parent = parent;
    }
    false
}

/// Reads the entries that were added or edited, which are those that meet `condition`.
async fn read_edits(reader: &mut Reader<'_>, condition: Condition, at: &Position) -> Result<Edits> {
    let condition = match condition {
        Condition::Filter(condition) => condition,
        // After a full sync, this server's counter can be followed.
        Condition::Unknown if at.counter.is_some() => return Ok(Edits::NeedFullSync),
        Condition::Unknown | Condition::Unchanged => return Ok(Edits::None),
    };
    if access::changes_without_timestamp(reader.schema) {
        reader
            .admitted
            .ask(&mut reader.session, reader.timestamp, "")
            .await?;
    }

    // Some servers show timestamps and refuse to compare them. The warning of that comes and goes
    // with a full sync.
    let pass = read_all_classes(reader, at, &condition).await;
    let mut learnt = reader.session.remote.learnt.lock();
    if let Some(refusal) = reader.session.refusal.take()
        && FILTER_REFUSALS.contains(&refusal.code)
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

/// Reads the entries of every class that meet `condition`, which is empty or a filter for edits.
async fn read_all_classes(reader: &mut Reader<'_>, at: &Position, condition: &str) -> Result<Pass> {
    let began = timestamp::now();
    reader.timestamp = at.timestamp;
    reader.newest = Newest::new(began);
    for &class in &reader.schema.classes {
        let mut condition = condition.to_owned();
        let asks_by_csn = at.timestamp == TimestampKind::EntryCsn && !condition.is_empty();
        if class == Class::Group && asks_by_csn {
            condition += &reader.session.large_groups().exclusions(reader.schema);
        }
        reader.read(class, &condition).await?;
    }
    Ok(Pass {
        began,
        ended: timestamp::now(),
        newest: reader.newest.get(),
    })
}

/// The warning for a server on which incremental syncs cannot find edits.
fn why_edits_are_unseen(reader: &Reader, at: &Position) -> Option<String> {
    let attribute = at.timestamp.attribute();
    if let Some(said) = &reader.session.remote.learnt.lock().refusal_of_changes {
        return Some(format!(
            "the server refuses to search for changes ({said}), so edits wait for a full fetch; shorten full_interval \
             in [refresh]"
        ));
    }
    let mut classes = reader.results.classes.clone();
    classes.retain(|_, has_timestamps| !*has_timestamps);
    let mut classes = Vec::from_iter(classes.into_keys().map(Class::table));
    classes.dedup();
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
    let has_news = !fetched.entries.is_empty() || !fetched.deleted.is_empty();
    if !has_news && fetched.sync_cookie.is_none() && fetched.coverage == Coverage::Complete {
        return Update::None;
    }
    fetched.warnings.clear();
    Update::Some(fetched)
}
