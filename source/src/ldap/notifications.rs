//! The change notifications from one server, queued until a sync has looked into them. No I/O here.
//!
//! A notification says only that something happened to an entry. The sync finds out what, by its
//! usual searches.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::mapping::Identity;
use crate::notifier::Notifier;

/// With more notifications than this, one reconciliation is cheaper than looking for each entry.
const MAX_NOTIFICATIONS: usize = 2000;
/// The most that is kept of a notification's DN. An entry with a longer one is left to a
/// reconciliation.
const MAX_DN_BYTES: usize = 4096;
/// Behind a load balancer, an incremental sync may reach a replica that lacks the change as yet. So
/// the first incremental sync after this long looks at the entry once more.
const SECOND_LOOK: Duration = Duration::from_secs(30);

/// What an incremental sync must do beyond looking at single entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    #[default]
    Nothing,
    /// Entries may have gone or moved with no notification, so all must be reconciled.
    Reconciliation,
    /// Edits may have been missed too, as before the watch began.
    CatchUp,
}

#[derive(Default)]
pub(crate) struct Notifications {
    /// `None` on a node that does not watch.
    pub notifier: Option<Notifier>,
    /// The server whose notifications are coming in. With none, each incremental sync needs a
    /// reconciliation.
    pub subscribed_to: Option<String>,
    entries: HashMap<Identity, Notification>,
    need: Need,
    /// Notifications and needs are numbered, so that a sync settles only those that it has seen.
    last_number: u64,
    number_of_need: u64,
}

struct Notification {
    /// Empty if the server gave only the UUID.
    dn: Vec<u8>,
    number: u64,
    /// `None` until an incremental sync has looked at the entry.
    second_look: Option<Instant>,
}

/// What one request is to look into.
pub(crate) struct Backlog {
    /// Each entry, with the DN that its notification had.
    pub entries: HashMap<Identity, Vec<u8>>,
    pub need: Need,
    last_number: u64,
}

impl Notifications {
    pub(crate) fn want(&mut self, need: Need) {
        self.last_number += 1;
        self.number_of_need = self.last_number;
        self.need = self.need.max(need);
    }

    pub(crate) fn note(&mut self, entry: Identity, dn: &[u8]) {
        if self.entries.len() >= MAX_NOTIFICATIONS {
            self.entries.retain(|_, old| old.second_look.is_none());
        }
        if self.entries.len() >= MAX_NOTIFICATIONS || dn.len() > MAX_DN_BYTES {
            self.entries.clear();
            return self.want(Need::CatchUp);
        }
        self.last_number += 1;
        let notification = Notification {
            dn: dn.to_vec(),
            number: self.last_number,
            second_look: None,
        };
        self.entries.insert(entry, notification);
    }

    /// Whether a notification has lately named the entry with this key.
    pub(crate) fn names(&self, key: &[u8]) -> bool {
        key.get(1..)
            .is_some_and(|entry| self.entries.contains_key(entry))
    }

    /// The number of the latest notification or need.
    pub(crate) fn last_number(&self) -> u64 {
        self.last_number
    }

    /// Whether a notification with a number above `number` has named the entry with this key.
    pub(crate) fn names_after(&self, key: &[u8], number: u64) -> bool {
        let notification = key.get(1..).and_then(|entry| self.entries.get(entry));
        notification.is_some_and(|notification| notification.number > number)
    }

    /// The backlog for a request to `server`. A watcher that is subscribed to another server of the
    /// domain must move.
    pub(crate) fn backlog(&mut self, server: &str, now: Instant) -> Backlog {
        self.subscribed_to.take_if(|other| other != server);
        let mut backlog = Backlog {
            entries: HashMap::default(),
            need: self.need,
            last_number: self.last_number,
        };
        if self.subscribed_to.is_none() {
            backlog.need = backlog.need.max(Need::Reconciliation);
        }
        for (&entry, notification) in &self.entries {
            if notification.second_look.is_none_or(|due| due <= now) {
                backlog.entries.insert(entry, notification.dn.clone());
            }
        }
        backlog
    }

    /// Notes that a sync has dealt with this backlog. What arrived meanwhile stays for the next.
    pub(crate) fn settle(&mut self, backlog: &Backlog, now: Instant) {
        if self.number_of_need <= backlog.last_number {
            self.need = Need::Nothing;
        }
        self.entries.retain(|entry, notification| {
            if notification.number > backlog.last_number || !backlog.entries.contains_key(entry) {
                return true;
            }
            let is_first_look = notification.second_look.is_none();
            notification.second_look = Some(now + SECOND_LOOK);
            is_first_look
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscribed() -> (Notifications, Instant) {
        let now = Instant::now();
        let mut notifications = Notifications {
            notifier: Some(Notifier::default()),
            subscribed_to: Some("a".into()),
            ..Notifications::default()
        };
        notifications.want(Need::CatchUp);
        assert_eq!(sync(&mut notifications, now), (0, Need::CatchUp));
        (notifications, now)
    }

    fn sync(notifications: &mut Notifications, now: Instant) -> (usize, Need) {
        let backlog = notifications.backlog("a", now);
        notifications.settle(&backlog, now);
        (backlog.entries.len(), backlog.need)
    }

    #[test]
    fn an_entry_is_looked_at_twice() {
        let (mut notifications, now) = subscribed();
        notifications.note([1; 16], b"cn=a");
        let times = [now, now, now + SECOND_LOOK, now + 3 * SECOND_LOOK];
        let counts = times.map(|now| sync(&mut notifications, now).0);
        assert_eq!(counts, [1, 0, 1, 0]);
    }

    #[test]
    fn what_arrives_during_a_sync_is_left_for_the_next() {
        let (mut notifications, now) = subscribed();
        notifications.note([1; 16], b"cn=a");
        notifications.want(Need::Reconciliation);
        let backlog = notifications.backlog("a", now);
        notifications.note([1; 16], b"cn=b");
        notifications.want(Need::Reconciliation);
        notifications.settle(&backlog, now);
        assert_eq!(sync(&mut notifications, now), (1, Need::Reconciliation));
        assert_eq!(sync(&mut notifications, now), (0, Need::Nothing));
    }

    #[test]
    fn a_flood_of_notifications_turns_into_one_reconciliation() {
        let (mut notifications, now) = subscribed();
        for number in 0..10 * MAX_NOTIFICATIONS as u128 {
            notifications.note(number.to_le_bytes(), b"cn=a");
        }
        let (count, need) = sync(&mut notifications, now);
        assert!(count <= MAX_NOTIFICATIONS && need == Need::CatchUp);
    }

    #[test]
    fn a_node_with_no_subscription_to_the_server_reconciles_at_each_sync() {
        let (mut notifications, now) = subscribed();
        let mut unwatched = Notifications::default();
        assert_eq!(sync(&mut unwatched, now).1, Need::Reconciliation);
        assert_eq!(notifications.backlog("b", now).need, Need::Reconciliation);
        assert_eq!(notifications.subscribed_to, None);
        assert_eq!(sync(&mut notifications, now).1, Need::Reconciliation);
    }
}
