//! Keeps a connection on which the server tells of its changes, and notifies the engine of each.
//!
//! The whole naming context is watched, with no filter, since a server says nothing of an entry
//! that leaves what is watched. Where the server cannot tell of changes, no connection is kept, and
//! each incremental sync looks for deletions as on a node that does not watch.

mod log;
mod push;
mod usn;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use nsswarm_core::{Detection, Failure};
use tokio::time::Instant;

pub(crate) use self::log::read_log;
use self::push::Push;
use super::mapping::Identity;
use super::notifications::Need;
use super::session::Session;
use super::{Directory, LdapServer, Remote, Result, dn, mapping, position};
use crate::net::ldap::{Connection, PERSISTENT_SEARCH, Record, SyncState};
use crate::notifier::Notifier;

/// A server that has refused to be watched is asked again after this long, in case its settings
/// have changed.
const ASK_AGAIN: Duration = Duration::from_mins(10);
/// The classes of entry that hold others, for servers that do not say `hasSubordinates`.
const CONTAINERS: [&str; 8] = [
    "organizationalUnit",
    "organization",
    "container",
    "nsContainer",
    "domain",
    "locality",
    "automountMap",
    "nisMap",
];

/// The setting that would make a server tell of its changes.
type Advice = String;

/// Listens until the connection is lost.
pub(crate) async fn listen(server: &LdapServer, notifier: &Notifier) -> Result<Infallible> {
    let remote = server.remote();
    remote.notifications.lock().notifier = Some(notifier.clone());
    remote.notifications.lock().subscribed_to = None;
    let mut has_notified = false;
    loop {
        let mut connection = remote.endpoint.open().await?;
        let ended = listen_on(&mut connection, server, notifier).await;
        remote.notifications.lock().subscribed_to = None;
        let advice = ended?;
        connection.close().await;

        let interval = humantime::format_duration(server.directory.interval);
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

/// Listens for as long as the server tells of its changes.
async fn listen_on(
    connection: &mut Connection,
    server: &LdapServer,
    notifier: &Notifier,
) -> Result<Advice> {
    let attributes = ["namingContexts", "supportedControl"];
    let root = connection.read("", &attributes).await?;
    let base = server.base(connection).await?;
    let mut subscription = Subscription {
        directory: &server.directory,
        remote: server.remote(),
        notifier,
        tops: &tops(&server.directory, &base, root.as_ref()),
        last_reconciliation: Instant::now(),
        may_have_missed: false,
    };
    if server.directory.schema.is_ad() {
        return usn::listen(connection, &mut subscription).await;
    }
    // 389 Directory Server may offer both, but has only ten places for sync searches, for all its
    // clients together.
    let is_persistent_search = |oid: &[u8]| oid == PERSISTENT_SEARCH.as_bytes();
    let push = match root {
        Some(root) if root.values("supportedControl").any(is_persistent_search) => {
            Push::PersistentSearch
        }
        _ => Push::Sync,
    };
    push.listen(connection, &mut subscription).await
}

/// The [`tops`] on the server of `session`.
pub(crate) async fn tops_of(session: &mut Session<'_>) -> Result<Vec<String>> {
    let root = session.connection.read("", &["namingContexts"]).await?;
    Ok(tops(session.directory, &session.base, root.as_ref()))
}

/// The entries below which to watch: for each base its naming context, or else the outermost base
/// that holds it.
fn tops(directory: &Directory, base: &str, root: Option<&Record>) -> Vec<String> {
    let schema = &directory.schema;
    let mut bases = vec![base];
    for &class in &schema.classes {
        bases.extend(schema.search(class).bases.iter().map(String::as_str));
    }
    let mut candidates = BTreeSet::new();
    for base in bases {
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
    tops.into_iter().map(|(_, top)| top).collect()
}

/// Queues the change notifications that a server sends, and tells the engine of them.
struct Subscription<'a> {
    directory: &'a Directory,
    remote: &'a Remote,
    notifier: &'a Notifier,
    /// The entries below which changes are watched.
    tops: &'a [String],
    last_reconciliation: Instant,
    /// Whether a deletion may have been missed since the last reconciliation. The next then follows
    /// within `interval`.
    may_have_missed: bool,
}

impl Subscription<'_> {
    /// The attributes that [`note`](Self::note) needs.
    fn attributes(&self) -> Vec<&'static str> {
        let uuids = self.directory.schema.uuids();
        [uuids, &["objectClass", "hasSubordinates"]].concat()
    }

    /// The server tells of every change from now on. The next incremental sync catches up on those
    /// before.
    fn begin(&mut self, connection: &Connection) {
        let mut notifications = self.remote.notifications.lock();
        notifications.subscribed_to = Some(connection.server().to_owned());
        notifications.want(Need::CatchUp);
        self.last_reconciliation = Instant::now();
        self.notifier.notify();
    }

    /// Notes that something has happened to this entry.
    fn note(&mut self, record: &Record) -> Result<()> {
        let state = SyncState::of(record)?;
        let normal = dn::normal(&record.dn);
        let is_this_entry = |dn: &str| dn::normal(dn.as_bytes()) == normal;
        let mut notifications = self.remote.notifications.lock();
        if let Some(uuid) = mapping::shown_uuid(&self.directory.schema, record) {
            notifications.note(uuid, &record.dn);
        } else {
            notifications.note(mapping::identity_by_dn(&record.dn), &record.dn);
            match state {
                Some(state) if state.is_deleted => notifications.note(state.uuid, &record.dn),
                // The entry may be known under an earlier DN.
                _ => self.may_have_missed = true,
            }
        }
        // When a container moves, no server tells of the entries in it.
        let is_container =
            record.value("hasSubordinates") == Some(b"TRUE") || record.has_any_class(&CONTAINERS);
        if is_container && !self.tops.iter().any(|top| is_this_entry(top)) {
            notifications.want(Need::Reconciliation);
        }
        // A server that records each bind in the client's entry would have every incremental sync
        // cause the next.
        if !self.remote.endpoint.reader().is_some_and(is_this_entry) {
            self.notifier.notify();
        }
        Ok(())
    }

    /// Notes that these entries are gone.
    fn note_deleted(&mut self, uuids: &[Identity]) {
        for &uuid in uuids {
            self.remote.notifications.lock().note(uuid, b"");
        }
        // A server that hides its UUIDs has named nothing that this node knows.
        self.note_unnamed();
    }

    /// Notes that something has happened to entries that the server has not named.
    fn note_unnamed(&mut self) {
        self.may_have_missed = true;
        self.notifier.notify();
    }

    /// When [`reconcile_if_due`](Self::reconcile_if_due) has a reconciliation to ask for. Those
    /// that only guard against a missed deletion are spaced out.
    fn reconciliation_due(&self) -> Option<Instant> {
        let due = self.last_reconciliation + self.directory.interval.mul_f64(0.75);
        self.may_have_missed.then_some(due)
    }

    /// Asks for a reconciliation if one is due. It fails if the watcher is on the wrong server.
    fn reconcile_if_due(&mut self) -> Result<()> {
        let mut notifications = self.remote.notifications.lock();
        if notifications.subscribed_to.is_none() {
            return Err(Failure::busy("another server of the domain is now in use"));
        }
        let now = Instant::now();
        if self.reconciliation_due().is_some_and(|due| due <= now) {
            notifications.want(Need::Reconciliation);
            self.may_have_missed = false;
            self.last_reconciliation = now;
            self.notifier.notify();
        }
        Ok(())
    }
}
