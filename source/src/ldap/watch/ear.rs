//! Turns the entries that a server tells of into notices and rings. No I/O here.

use std::time::Duration;

use nsswarm_core::detection::Detection;
use nsswarm_core::failure::Failure;
use tokio::time::Instant;

use crate::ldap::notices::Need;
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

pub struct Ear<'a> {
    schema: &'a Schema,
    remote: &'a Remote,
    notifier: &'a Notifier,
    server: String,
    /// The DNs of the entries below which changes are watched, and of the client, in normal form.
    tops: Vec<Vec<u8>>,
    own_dn: Option<Vec<u8>>,
    /// The least time between two listings that are made for a mere doubt.
    listing_spacing: Duration,
    last_listing: Instant,
    /// Whether an entry may have gone unheard since the last listing.
    has_doubt: bool,
}

impl<'a> Ear<'a> {
    pub fn new(session: &Session<'a>, notifier: &'a Notifier, tops: &[String]) -> Self {
        Self {
            schema: &session.directory.schema,
            remote: session.remote,
            notifier,
            server: session.connection.server().to_owned(),
            tops: tops.iter().map(|top| dn::normal(top.as_bytes())).collect(),
            own_dn: session.reader().map(|own| dn::normal(own.as_bytes())),
            listing_spacing: session.directory.interval.mul_f64(0.75),
            last_listing: Instant::now(),
            has_doubt: false,
        }
    }

    /// The attributes that [`hear`](Self::hear) needs.
    pub fn attributes(&self) -> Vec<&'static str> {
        [self.schema.uuids(), &["objectClass", "hasSubordinates"]].concat()
    }

    /// The server tells of every change from now on. The next check catches up on those before.
    pub fn begin(&mut self, detection: Detection) {
        self.remote.notices.lock().begin_hearing(&self.server);
        self.last_listing = Instant::now();
        self.describe(detection);
        self.notifier.notify();
    }

    pub fn describe(&self, detection: Detection) {
        self.notifier.describe(detection);
    }

    /// Something has happened to this entry.
    pub fn hear(&mut self, record: &Record) -> Result<(), Failure> {
        let state = SyncState::of(record)?;
        let normal = dn::normal(&record.dn);
        let mut notices = self.remote.notices.lock();
        if let Some(uuid) = mapping::shown_uuid(self.schema, record) {
            notices.note(uuid, &record.dn);
        } else {
            notices.note(mapping::identity_by_dn(&record.dn), &record.dn);
            match state {
                Some(state) if state.is_deleted => notices.note(state.uuid, &record.dn),
                // The entry may be known under an earlier DN.
                _ => self.has_doubt = true,
            }
        }
        // When a container moves, no server tells of the entries in it.
        if is_container(record) && !self.tops.contains(&normal) {
            notices.want(Need::Listing);
        }
        // A server that records each bind in the client's entry would have every check cause the next.
        if self.own_dn.as_ref() != Some(&normal) {
            self.notifier.notify();
        }
        Ok(())
    }

    /// Something has happened to entries that the server has not named.
    pub fn hear_of_many(&mut self) {
        self.doubt();
        self.notifier.notify();
    }

    /// An entry may have gone unheard. A listing follows within `interval`.
    pub fn doubt(&mut self) {
        self.has_doubt = true;
    }

    /// When [`tend`](Self::tend) has a listing to ask for.
    pub fn listing_due(&self) -> Option<Instant> {
        self.has_doubt
            .then_some(self.last_listing + self.listing_spacing)
    }

    /// Asks for a listing if one is due. It fails if the watcher is on the wrong server.
    pub fn tend(&mut self) -> Result<(), Failure> {
        let mut notices = self.remote.notices.lock();
        if !notices.is_hearing() {
            return Err(Failure::busy("another server of the domain is now in use"));
        }
        let now = Instant::now();
        if self.listing_due().is_some_and(|due| due <= now) {
            notices.want(Need::Listing);
            self.has_doubt = false;
            self.last_listing = now;
            self.notifier.notify();
        }
        Ok(())
    }
}

fn is_container(record: &Record) -> bool {
    let is_container_class = |class: &[u8]| {
        CONTAINERS
            .iter()
            .any(|name| class.eq_ignore_ascii_case(name.as_bytes()))
    };
    record.value("hasSubordinates") == Some(b"TRUE")
        || record.values("objectClass").any(is_container_class)
}
