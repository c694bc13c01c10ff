//! Keeps a connection on which the server tells of its changes, and notifies the engine of each.
//!
//! The whole naming context is watched, with no filter, since a server says nothing of an entry
//! that leaves what is watched. Where the server cannot tell of changes, no connection is kept, and
//! each incremental sync lists all entries.

mod push;
mod subscription;
mod usn;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use nsswarm_core::detection::Detection;
use nsswarm_core::failure::{Failure, Fault};

use self::push::Push;
use self::subscription::Subscription;
use super::remote::{Directory, Remote};
use super::session::Session;
use super::{dn, position};
use crate::net::ldap::{LdapResult, PERSISTENT_SEARCH, Record};
use crate::notifier::Notifier;

/// A server that has refused to be watched is asked again after this long, in case its settings
/// have changed.
const ASK_AGAIN: Duration = Duration::from_mins(10);

/// Why a server does not tell of its changes, as the setting that would make it.
struct Refusal {
    advice: String,
}

/// Listens until the connection is lost.
pub(crate) async fn listen(
    directory: &Directory,
    remote: &Remote,
    notifier: &Notifier,
) -> Result<Infallible, Failure> {
    remote.notifications.lock().begin_watching(notifier);
    let mut has_notified = false;
    loop {
        let mut session = Session::open(directory, remote).await?;
        let ended = listen_on(&mut session, notifier).await;
        remote.notifications.lock().unsubscribe();
        let Refusal { advice } = ended?;
        session.connection.close().await;

        let interval = humantime::format_duration(directory.interval);
        notifier.describe(Detection {
            changes: format!("a check every {interval}"),
            deletions: format!("a listing every {interval}"),
            advice: Some(advice),
        });
        if !has_notified {
            notifier.notify();
            has_notified = true;
        }
        tokio::time::sleep(ASK_AGAIN).await;
    }
}

async fn listen_on(session: &mut Session<'_>, notifier: &Notifier) -> Result<Refusal, Failure> {
    let attributes = ["namingContexts", "supportedControl"];
    let root = session.connection.read("", &attributes).await?;
    let tops = tops(session, root.as_ref()).await?;
    let subscription = Subscription::new(session, notifier, &tops);
    if session.directory.schema.is_ad() {
        return usn::listen(session, &tops, subscription).await;
    }
    // 389 Directory Server may offer both, but has only ten places for sync searches, for all its
    // clients together.
    let is_listed = |root: Record| {
        root.values("supportedControl")
            .any(|oid| oid == PERSISTENT_SEARCH.as_bytes())
    };
    let push = if root.is_some_and(is_listed) {
        Push::PersistentSearch
    } else {
        Push::Sync
    };
    push.listen(session, &tops, subscription).await
}

/// The entries below which to watch: for each base its naming context, or else the outermost base
/// that holds it.
async fn tops(session: &mut Session<'_>, root: Option<&Record>) -> Result<Vec<String>, Failure> {
    let schema = &session.directory.schema;
    let mut bases = vec![session.base().await?];
    for &class in &schema.classes {
        bases.extend(schema.search(class).bases.iter().cloned());
    }
    let mut candidates = BTreeSet::new();
    for base in &bases {
        let suffix = root.and_then(|root| position::suffix_of(base, root));
        let top = suffix.unwrap_or(base);
        let normal = dn::normal(top.as_bytes());
        candidates.insert((normal.len(), normal, suffix.is_some(), top));
    }
    let mut tops: Vec<(Vec<u8>, String)> = Vec::new();
    for (_, normal, is_suffix, top) in candidates {
        // A naming context below another is a database of its own.
        let covers = |outer: &[u8]| outer == normal || (!is_suffix && dn::is_under(&normal, outer));
        if !tops.iter().any(|(outer, _)| covers(outer)) {
            tops.push((normal, top.to_owned()));
        }
    }
    Ok(tops.into_iter().map(|(_, top)| top).collect())
}

impl Refusal {
    /// `action` completes "the server refuses". A server that is only busy has not refused.
    fn of(outcome: &LdapResult, action: &str, cure: &str) -> Result<Self, Failure> {
        let failure = outcome.refusal(action);
        if failure.fault != Fault::Rejected {
            return Err(failure);
        }
        let advice = format!("{cure}; the server refuses {action} ({})", outcome.said());
        Ok(Self { advice })
    }
}
