//! Turns an answer into changes, so that no entry ever goes back to an older copy.
//!
//! Two things can bring an older copy. Questions overlap, and their answers come in any order. And a server that takes
//! over may lag behind the one before. An entry's version decides where it has one, and otherwise the later question wins.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::{HashMap, HashSet};

use super::changes::Changes;
use crate::entries::{Entries, EntryKind, Packed, ServerId, Terms};
use crate::packed::Place;
use crate::question::Serial;

/// A missing entry shows no version. So for this long after an entry was edited or deleted, another server that
/// disagrees about its existence is taken to lag. After that, the server is believed.
const LONGEST_LAG: Duration = Duration::from_hours(1);

/// What a server said in answer to one question.
pub struct Reading {
    pub entries: Entries,
    pub deleted: Vec<Vec<u8>>,
    /// Whether an entry that `entries` lacks is gone.
    pub is_whole: bool,
    pub server: ServerId,
    pub trust: Trust,
    pub serial: Serial,
    /// The last question that had been put when this answer came.
    pub newest_asked: Serial,
    pub time: SystemTime,
}

/// Which of a reading's entries are taken even if they are older than those held.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    None,
    Users,
    All,
}

/// The last answer that spoke of an entry.
#[derive(Clone, Copy)]
struct Mention {
    serial: Serial,
    newest_asked: Serial,
}

/// The last copy of a deleted entry.
struct Tombstone {
    version: u64,
    /// The server that told of the deletion. Only that one can take it back at once.
    server: ServerId,
    buried: SystemTime,
}

#[derive(Default)]
pub struct Order {
    /// By `Entry::key`. A mention is kept while a question that overlapped it is open.
    mentions: HashMap<Box<[u8]>, Mention>,
    tombstones: HashMap<Box<[u8]>, Tombstone>,
}

/// What to do with one claim of a reading.
#[derive(PartialEq)]
enum Ruling {
    Take,
    /// An overlapping question has brought later news.
    Overtaken,
    /// The server is behind.
    Behind,
}

impl Order {
    /// What `reading` changes in `held`.
    pub fn changes<'a>(&mut self, held: &'a Entries, reading: &'a Reading) -> Changes<'a> {
        let mut unmatched: HashMap<&[u8], Packed> = reading
            .entries
            .packed()
            .map(|entry| (entry.key(), entry))
            .collect();
        let deleted: HashSet<&[u8]> = reading.deleted.iter().map(Vec::as_slice).collect();
        let newest = reading
            .entries
            .packed()
            .map(Packed::version)
            .max()
            .unwrap_or(0);
        let claimed = self.claimed_places(reading);

        let mut changes = Changes::default();
        let mut kept_places = HashSet::default();
        let mut unstamped_edits = 0;
        for old in reading.concerns(held) {
            let ruling = if let Some(new) = unmatched.remove(old.key()) {
                if new.substance() == old.substance() {
                    if new.version() >= old.version() && new.bytes() != old.bytes() {
                        changes.restamped.push(new);
                    }
                    continue;
                }
                let ruling = self.on_edit(old, new, reading);
                if ruling == Ruling::Take {
                    changes.put.push(new);
                    if new.version() == old.version() {
                        unstamped_edits += 1;
                        // A source with no versions cannot show an edit, so a single one is given the benefit of the doubt.
                        changes.looks_hidden |= old.version() != 0 || unstamped_edits > 1;
                    }
                }
                ruling
            } else {
                let ruling = if deleted.contains(old.key()) {
                    self.by_serial(old.key(), reading)
                } else if reading.is_whole {
                    self.on_absence(old, newest, reading)
                } else if let Some(&successor) = claimed.get(&old.place()) {
                    self.on_edit(old, successor, reading)
                } else {
                    continue;
                };
                if ruling == Ruling::Take {
                    changes.deleted.push(old);
                }
                ruling
            };
            if ruling != Ruling::Take {
                kept_places.insert(old.place());
                changes.behind += usize::from(ruling == Ruling::Behind);
            }
        }

        for new in unmatched.into_values() {
            match self.on_arrival(new, reading) {
                Ruling::Take if !kept_places.contains(&new.place()) => changes.put.push(new),
                Ruling::Behind => changes.behind += 1,
                _ => {}
            }
        }
        self.note(reading, &changes);
        self.bury(&changes.deleted, reading);
        changes
    }

    /// Remembers deleted entries, so that a server which lags cannot bring them back.
    fn bury(&mut self, deleted: &[Packed], reading: &Reading) {
        self.tombstones
            .retain(|_, tombstone| is_recent(tombstone.buried, reading.time));
        for entry in deleted.iter().filter(|entry| entry.version() != 0) {
            let tombstone = Tombstone {
                version: entry.version(),
                server: reading.server,
                buried: reading.time,
            };
            self.tombstones.insert(entry.key().into(), tombstone);
        }
        self.tombstones.shrink_to_fit();
    }

    /// No question before this one is open any more.
    pub fn forget_before(&mut self, oldest_open: Serial) {
        self.mentions
            .retain(|_, mention| mention.newest_asked >= oldest_open);
        self.mentions.shrink_to_fit();
    }

    /// The places that a partial reading's entries are in. A held entry of another key that was there is gone.
    fn claimed_places<'a>(&self, reading: &'a Reading) -> HashMap<Place<'a>, Packed<'a>> {
        let mut claimed = HashMap::default();
        if !reading.is_whole {
            for entry in reading.entries.packed() {
                if self.by_serial(entry.key(), reading) == Ruling::Take {
                    claimed.insert(entry.place(), entry);
                }
            }
        }
        claimed
    }

    /// The reading has `new`, where `old` is held.
    fn on_edit(&self, old: Packed, new: Packed, reading: &Reading) -> Ruling {
        if new.version() == 0 || old.version() == 0 || new.version() == old.version() {
            return self.by_serial(old.key(), reading);
        }
        if new.version() > old.version() {
            return Ruling::Take;
        }
        let overlapped = self
            .mentions
            .get(old.key())
            .is_some_and(|mention| mention.newest_asked >= reading.serial);
        if overlapped && !reading.trusts(new) {
            Ruling::Overtaken
        } else if old.server() == reading.server || reading.trusts(new) {
            // A server that takes back its own word has been restored.
            Ruling::Take
        } else {
            Ruling::Behind
        }
    }

    /// A whole reading, whose latest edit has the version `newest`, lacks `old`.
    fn on_absence(&self, old: Packed, newest: u64, reading: &Reading) -> Ruling {
        let edited = UNIX_EPOCH + Duration::from_micros(old.version());
        let may_be_on_its_way = old.server() != reading.server
            && old.version() > newest
            && is_recent(edited, reading.time);
        if may_be_on_its_way && !reading.trusts(old) {
            Ruling::Behind
        } else {
            self.by_serial(old.key(), reading)
        }
    }

    /// The reading has `new`, which is not held.
    fn on_arrival(&self, new: Packed, reading: &Reading) -> Ruling {
        if let Some(tombstone) = self.tombstones.get(new.key())
            && (1..=tombstone.version).contains(&new.version())
            && tombstone.server != reading.server
            && is_recent(tombstone.buried, reading.time)
            && !reading.trusts(new)
        {
            return Ruling::Behind;
        }
        self.by_serial(new.key(), reading)
    }

    fn by_serial(&self, key: &[u8], reading: &Reading) -> Ruling {
        match self.mentions.get(key) {
            Some(mention) if mention.serial > reading.serial => Ruling::Overtaken,
            _ => Ruling::Take,
        }
    }

    /// A whole reading overtakes every earlier question anyway, so only what it changes needs a mention.
    fn note(&mut self, reading: &Reading, changes: &Changes) {
        let mut keys: Vec<&[u8]> = changes
            .put
            .iter()
            .chain(&changes.deleted)
            .map(|entry| entry.key())
            .collect();
        if !reading.is_whole {
            keys.extend(reading.entries.packed().map(Packed::key));
            keys.extend(reading.deleted.iter().map(Vec::as_slice));
        } else if reading.newest_asked == reading.serial {
            return;
        }
        for key in keys {
            let first = Mention {
                serial: reading.serial,
                newest_asked: reading.newest_asked,
            };
            let mention = self.mentions.entry(key.into()).or_insert(first);
            mention.serial = mention.serial.max(reading.serial);
            mention.newest_asked = reading.newest_asked;
        }
    }
}

impl Reading {
    /// The entries of `held` that this may say something about.
    fn concerns<'a>(&self, held: &'a Entries) -> Vec<Packed<'a>> {
        if self.is_whole {
            return held.packed().collect();
        }
        let terms = Terms::of(self.deleted.iter().map(Vec::as_slice))
            .and(self.entries.packed().map(Packed::key))
            .and(self.entries.packed().map(|entry| entry.place().1));
        held.matching(&terms)
    }

    fn trusts(&self, entry: Packed) -> bool {
        self.trust == Trust::All || (self.trust == Trust::Users && entry.kind() == EntryKind::User)
    }
}

/// The clocks may disagree either way.
fn is_recent(then: SystemTime, now: SystemTime) -> bool {
    let apart = now
        .duration_since(then)
        .unwrap_or_else(|ahead| ahead.duration());
    apart < LONGEST_LAG
}
