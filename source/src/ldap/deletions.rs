//! Chooses how an incremental sync looks for the entries that are gone. It takes the first of these
//! that applies:
//!
//! 1. Change notifications are coming in, so it looks for the entries that they name.
//! 2. The server has counted no write since the last listing, so nothing is gone.
//! 3. The `pace` allows a listing.
//! 4. It looks for the entries that the server's log names, for the recently used accounts, and for
//!    every HBAC and sudo rule.

use std::time::{Duration, Instant};

use foldhash::HashSet;
use nsswarm_core::{Coverage, Detection, Fault};

use super::notifications::{Backlog, Need};
use super::position::Position;
use super::reconciliation::{Reconciliation, Sought};
use super::session::Session;
use super::sync_cookie::SyncCookie;
use super::{Directory, Result, fitness, recent, timestamp, watch};
use crate::Known;

pub(crate) struct Findings<'a> {
    pub reconciliation: Reconciliation<'a>,
    pub coverage: Coverage,
    pub has_listed: bool,
    /// For the next sync cookie.
    pub listed_at: Option<String>,
}

/// `at` is what the server said of itself before any search. The server's log may add to `backlog`.
/// For `is_blind`, see [`Sought::Named`].
pub(crate) async fn find<'a>(
    session: &mut Session<'a>,
    known: &'a Known,
    sync_cookie: &SyncCookie,
    at: &Position,
    backlog: &mut Backlog,
    is_blind: bool,
) -> Result<Findings<'a>> {
    let mut coverage = Coverage::Notified;
    let mut listed_at = sync_cookie.listed_at.clone();
    let mut used = HashSet::default();
    if backlog.need != Need::Nothing {
        let count = write_count(session, sync_cookie, at).await?;
        if count.is_some() && count == listed_at {
            coverage = Coverage::Complete;
        } else if let Some(reconciliation) = list_if_due(session, backlog).await? {
            return Ok(Findings {
                reconciliation,
                coverage: Coverage::Complete,
                has_listed: true,
                listed_at: count.filter(|_| !session.was_referred),
            });
        } else {
            coverage = Coverage::Partial;
            listed_at = None;
            if count.is_some() {
                watch::read_log(session, sync_cookie, at).await?;
                *backlog = session.backlog();
            }
            used = recent::keys(&known.entries, &known.recent_users);
        }
    }

    let mut classes = session.directory.schema.classes.iter();
    let lists_rules = coverage == Coverage::Partial && classes.any(|class| class.holds_rules());
    let sought = Sought::Named {
        used,
        is_blind,
        lists_rules,
    };
    let reconciliation = reconcile(session, backlog, &sought).await?;
    if reconciliation.is_none() && coverage == Coverage::Notified {
        coverage = Coverage::Partial;
    }
    Ok(Findings {
        reconciliation: reconciliation.unwrap_or_default(),
        coverage,
        has_listed: false,
        listed_at,
    })
}

/// A value that changes with every write under the bases, deletions included. `None` if the server
/// has none, or may not show all the writes that it has counted yet.
pub(crate) async fn write_count(
    session: &mut Session<'_>,
    sync_cookie: &SyncCookie,
    at: &Position,
) -> Result<Option<String>> {
    let now = timestamp::now();
    if let Some(counter) = &at.counter {
        let count = format!("{} {}", counter.owner, counter.value);
        return Ok(sync_cookie.is_committed(at, now).then_some(count));
    }
    let Some(providers) = &at.providers else {
        return Ok(None);
    };
    // Only syncprov moves `contextCSN` at a deletion: for its own database, and never backwards.
    let is_counting = providers.newest().is_some_and(|newest| newest <= now)
        && fitness::runs_syncprov(&mut session.connection, providers).await?
        && watch::tops_of(session).await? == [providers.suffix.as_str()];
    Ok(is_counting.then(|| format!("{} {}", providers.uuid, providers.csns())))
}

/// `None` if the pace allows no listing, or the server refuses it.
async fn list_if_due<'a>(
    session: &mut Session<'a>,
    backlog: &Backlog,
) -> Result<Option<Reconciliation<'a>>> {
    let pace = &session.directory.pace;
    let began = Instant::now();
    if !pace.lock().take_turn(began) {
        return Ok(None);
    }
    let listing = reconcile(session, backlog, &Sought::All).await?;
    let entries = session.known.len();
    pace.lock().note_listing(entries, began.elapsed());
    session.remote.learnt.lock().refuses_listings = listing.is_none();
    Ok(listing)
}

/// `None` if the server refuses, which must not keep the edits out. A full sync then does the work,
/// or reports the cause.
async fn reconcile<'a>(
    session: &mut Session<'a>,
    backlog: &Backlog,
    sought: &Sought<'_>,
) -> Result<Option<Reconciliation<'a>>> {
    match Reconciliation::take(session, backlog, sought).await {
        Err(failure) if failure.fault == Fault::Rejected => {
            session.refusal = None;
            if let Some(notifier) = &session.remote.notifications.lock().notifier {
                notifier.request_full_sync();
            }
            Ok(None)
        }
        reconciliation => reconciliation.map(Some),
    }
}

/// How a node that does not watch finds changes.
pub(crate) fn describe(directory: &Directory, refuses_listings: bool) -> Detection {
    let shown = humantime::format_duration;
    let interval = shown(directory.interval);
    let full_fetch = format!("a full fetch every {}", shown(directory.full_interval));
    let mut detection = Detection {
        changes: format!("a check every {interval}"),
        deletions: format!("a listing within {interval}"),
        advice: None,
    };
    let (means, advice) = if refuses_listings {
        let advice = "lift the server's limits, which stop a listing";
        (full_fetch, advice)
    } else if let Some(period) = directory.pace.lock().period() {
        // The listing is made by the first incremental sync after the period.
        let seconds = (period + directory.interval).as_secs_f64().ceil();
        let delay = Duration::from_secs_f64(seconds);
        let advice = "follow a head, or on a few nodes set watch = true in [refresh]";
        if delay < directory.full_interval {
            (format!("a listing within {}", shown(delay)), advice)
        } else {
            (full_fetch, advice)
        }
    } else {
        return detection;
    };
    detection.deletions = format!("{means}, or within {interval} for recently used accounts");
    detection.advice = Some(advice.into());
    detection
}
