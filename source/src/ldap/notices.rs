//! What the watcher has heard from one server, kept until a check has looked into it. No I/O here.
//!
//! A notice says only that something happened to an entry. What did happen, the check finds out by its usual searches.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::mapping::Identity;
use crate::notifier::Notifier;

/// With more notices than this, one listing is cheaper than looking for each entry.
const MAX_NOTICES: usize = 2000;
/// The most that is kept of a notice's DN. An entry with a longer one is left to a listing.
const MAX_DN_BYTES: usize = 4096;
/// Behind a load balancer, a check may reach a replica that lacks the change as yet. So the first check after this
/// long looks at the entry once more.
const SECOND_LOOK: Duration = Duration::from_secs(30);

/// What a check must do beyond looking at single entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    Nothing,
    /// Entries may have gone or moved unheard, so all must be listed.
    Listing,
    /// Edits may have gone unheard too.
    CatchUp,
}

#[derive(Default)]
pub struct Reconciler {
    /// The watcher's bell. `None` on a node that does not watch.
    notifier: Option<Notifier>,
    /// The server whose notices are coming in.
    heard_server: Option<String>,
    entries: HashMap<Identity, Notice>,
    need: Need,
    /// Each notice and each need gets the next number.
    last_number: u64,
    number_of_need: u64,
}

struct Notice {
    dn: Vec<u8>,
    number: u64,
    /// `None` until a check has looked at the entry.
    second_look: Option<Instant>,
}

/// What one question is to look into.
#[derive(Default)]
pub struct Leads {
    /// Each entry, with the DN that its notice had.
    pub entries: HashMap<Identity, Vec<u8>>,
    pub need: Need,
    last_number: u64,
}

impl Reconciler {
    /// From now on each check lists all entries, except while notices are coming in.
    pub fn begin_watching(&mut self, notifier: &Notifier) {
        self.notifier = Some(notifier.clone());
        self.stop_hearing();
    }

    pub fn begin_hearing(&mut self, server: &str) {
        self.heard_server = Some(server.to_owned());
        self.want(Need::CatchUp);
    }

    pub fn stop_hearing(&mut self) {
        self.heard_server = None;
    }

    pub fn is_hearing(&self) -> bool {
        self.heard_server.is_some()
    }

    pub fn request_full_sync(&self) {
        if let Some(notifier) = &self.notifier {
            notifier.request_full_sync();
        }
    }

    pub fn want(&mut self, need: Need) {
        self.last_number += 1;
        self.number_of_need = self.last_number;
        self.need = self.need.max(need);
    }

    pub fn note(&mut self, entry: Identity, dn: &[u8]) {
        if self.entries.len() >= MAX_NOTICES {
            self.entries
                .retain(|_, notice| notice.second_look.is_none());
        }
        if self.entries.len() >= MAX_NOTICES || dn.len() > MAX_DN_BYTES {
            self.entries.clear();
            return self.want(Need::CatchUp);
        }
        self.last_number += 1;
        let notice = Notice {
            dn: dn.to_vec(),
            number: self.last_number,
            second_look: None,
        };
        self.entries.insert(entry, notice);
    }

    /// The leads for a question to `server`. If the watcher hears another server of the domain, it must move.
    pub fn leads(&mut self, server: &str, now: Instant) -> Leads {
        self.heard_server.take_if(|heard| heard != server);
        let mut leads = Leads {
            entries: HashMap::default(),
            need: self.need,
            last_number: self.last_number,
        };
        if self.notifier.is_some() && !self.is_hearing() {
            leads.need = leads.need.max(Need::Listing);
        }
        for (&entry, notice) in &self.entries {
            if notice.second_look.is_none_or(|due| due <= now) {
                leads.entries.insert(entry, notice.dn.clone());
            }
        }
        leads
    }

    /// A question has followed these leads to its end. What was heard meanwhile stays for the next.
    pub fn settle(&mut self, leads: &Leads, now: Instant) {
        if self.number_of_need <= leads.last_number {
            self.need = Need::Nothing;
        }
        self.entries.retain(|entry, notice| {
            if notice.number > leads.last_number || !leads.entries.contains_key(entry) {
                return true;
            }
            notice.second_look.replace(now + SECOND_LOOK).is_none()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detection(now: Instant) -> Reconciler {
        let mut notices = Reconciler::default();
        notices.begin_watching(&Notifier::default());
        notices.begin_hearing("a");
        assert_eq!(check(&mut notices, now), (0, Need::CatchUp));
        notices
    }

    fn check(notices: &mut Reconciler, now: Instant) -> (usize, Need) {
        let leads = notices.leads("a", now);
        notices.settle(&leads, now);
        (leads.entries.len(), leads.need)
    }

    #[test]
    fn an_entry_is_looked_at_twice() {
        let now = Instant::now();
        let mut notices = detection(now);
        notices.note([1; 16], b"cn=a");
        let times = [now, now, now + SECOND_LOOK, now + 3 * SECOND_LOOK];
        assert_eq!(times.map(|now| check(&mut notices, now).0), [1, 0, 1, 0]);
    }

    #[test]
    fn what_is_heard_during_a_check_is_left_for_the_next() {
        let now = Instant::now();
        let mut notices = detection(now);
        notices.note([1; 16], b"cn=a");
        notices.want(Need::Listing);
        let leads = notices.leads("a", now);
        notices.note([1; 16], b"cn=b");
        notices.want(Need::Listing);
        notices.settle(&leads, now);
        assert_eq!(check(&mut notices, now), (1, Need::Listing));
        assert_eq!(check(&mut notices, now), (0, Need::Nothing));
    }

    #[test]
    fn a_flood_of_notices_turns_into_one_listing() {
        let now = Instant::now();
        let mut notices = detection(now);
        for number in 0..10 * MAX_NOTICES as u128 {
            notices.note(number.to_le_bytes(), b"cn=a");
        }
        let (count, need) = check(&mut notices, now);
        assert!(count <= MAX_NOTICES && need == Need::CatchUp);
    }

    #[test]
    fn only_a_watcher_that_hears_nothing_from_the_server_asked_lists_at_each_check() {
        let now = Instant::now();
        assert_eq!(check(&mut Reconciler::default(), now).1, Need::Nothing);
        let mut notices = detection(now);
        assert_eq!(notices.leads("b", now).need, Need::Listing);
        assert!(!notices.is_hearing());
        assert_eq!(check(&mut notices, now).1, Need::Listing);
    }
}
