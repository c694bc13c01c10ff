//! Queues the change notifications that a server sends, and tells the engine of them. No I/O here.

use std::time::Duration;

use nsswarm_core::failure::Failure;
use tokio::time::Instant;

use crate::ldap::notifications::Need;
use crate::ldap::remote::Remote;
use crate::ldap::schema::Schema;
use crate::ldap::session::Session;
use crate::ldap::{dn, mapping};
use crate::net::ldap::{Record, SyncState};
use crate::notifier::Notifier;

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

pub(crate) struct Subscription<'a> {
    schema: &'a Schema,
    remote: &'a Remote,
    pub notifier: &'a Notifier,
    server: String,
    /// The DNs of the entries below which changes are watched, and of the client, in normal form.
    tops: Vec<Vec<u8>>,
    own_dn: Option<Vec<u8>>,
    /// The least time between two reconciliations that only guard against a missed deletion.
    reconciliation_spacing: Duration,
    last_reconciliation: Instant,
    /// Whether a deletion may have been missed since the last reconciliation.
    may_have_missed: bool,
}

impl<'a> Subscription<'a> {
    pub(crate) fn new(session: &Session<'a>, notifier: &'a Notifier, tops: &[String]) -> Self {
        Self {
            schema: &session.directory.schema,
            remote: session.remote,
            notifier,
            server: session.connection.server().to_owned(),
            tops: tops.iter().map(|top| dn::normal(top.as_bytes())).collect(),
            own_dn: session.reader().map(|own| dn::normal(own.as_bytes())),
            reconciliation_spacing: session.directory.interval.mul_f64(0.75),
            last_reconciliation: Instant::now(),
            may_have_missed: false,
        }
    }

    /// The attributes that [`note`](Self::note) needs.
    pub(crate) fn attributes(&self) -> Vec<&'static str> {
        [self.schema.uuids(), &["objectClass", "hasSubordinates"]].concat()
    }

    /// The server tells of every change from now on. The next incremental sync catches up on those
    /// before.
    pub(crate) fn begin(&mut self) {
        self.remote.notifications.lock().subscribe(&self.server);
        self.last_reconciliation = Instant::now();
        self.notifier.notify();
    }

    /// Notes that something has happened to this entry.
    pub(crate) fn note(&mut self, record: &Record) -> Result<(), Failure> {
        let state = SyncState::of(record)?;
        let normal = dn::normal(&record.dn);
        let mut notifications = self.remote.notifications.lock();
        if let Some(uuid) = mapping::shown_uuid(self.schema, record) {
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
        if is_container(record) && !self.tops.contains(&normal) {
            notifications.want(Need::Reconciliation);
        }
        // A server that records each bind in the client's entry would have every incremental sync
        // cause the next.
        if self.own_dn.as_ref() != Some(&normal) {
            self.notifier.notify();
        }
        Ok(())
    }

    /// Notes that something has happened to entries that the server has not named.
    pub(crate) fn note_unnamed(&mut self) {
        self.suspect_deletion();
        self.notifier.notify();
    }

    /// Notes that a deletion may have been missed. A reconciliation follows within `interval`.
    pub(crate) fn suspect_deletion(&mut self) {
        self.may_have_missed = true;
    }

    /// When [`reconcile_if_due`](Self::reconcile_if_due) has a reconciliation to ask for.
    pub(crate) fn reconciliation_due(&self) -> Option<Instant> {
        self.may_have_missed
            .then_some(self.last_reconciliation + self.reconciliation_spacing)
    }

    /// Asks for a reconciliation if one is due. It fails if the watcher is on the wrong server.
    pub(crate) fn reconcile_if_due(&mut self) -> Result<(), Failure> {
        let mut notifications = self.remote.notifications.lock();
        if !notifications.is_subscribed() {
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

fn is_container(record: &Record) -> bool {
    record.value("hasSubordinates") == Some(b"TRUE") || record.has_any_class(&CONTAINERS)
}
