//! Turns a response into changes, so that no entry ever goes back to an older copy.
//!
//! Two things can bring an older copy. Requests overlap, and their responses come in any order. And
//! a server that takes over may lag behind the one before. An entry's version decides where it has
//! one, and otherwise the later request wins.

use std::time::{Duration, UNIX_EPOCH};

use bincode::{Decode, Encode};
use foldhash::{HashMap, HashSet};

use super::{EntryChanges, Replica};
use crate::clock::{Moment, Uptime};
use crate::entries::{Entries, EntryKind, Packed, ServerId, Terms};
use crate::packed::{Place, digest};
use crate::sync::RequestId;

/// A missing entry shows no version. So for this long after an entry was edited or deleted, another
/// server that disagrees about its existence is taken to lag. After that, the server is believed.
const LONGEST_LAG: Duration = Duration::from_hours(1);

/// What a server said in response to one request.
pub(crate) struct Reading {
    pub entries: Entries,
    pub deleted: Vec<Vec<u8>>,
    /// Whether an entry that `entries` lacks is gone.
    pub is_full: bool,
    pub server: ServerId,
    pub trust: Trust,
    pub id: RequestId,
    /// The last request that had been sent when this response came.
    pub newest_sent: RequestId,
    pub sent: Moment,
    /// When the replica last took an edit.
    pub last_edit: Option<Uptime>,
}

/// Which of a reading's entries are taken even if they are older than those held.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trust {
    None,
    Users,
    All,
}

/// The last response that spoke of an entry.
#[derive(Clone, Copy)]
struct Mention {
    id: RequestId,
    newest_sent: RequestId,
}

/// The note that an entry was deleted. It keeps out every copy of that entry, which may have been
/// edited unseen just before. It also keeps out any older entry in the same place, such as a user
/// of that name who was deleted earlier.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub(crate) struct Tombstone {
    /// The server that told of the deletion. Only that one can take it back at once.
    server: ServerId,
    buried: Uptime,
    /// A digest of the entry's place, and its last version.
    place: u64,
    version: u64,
}

impl Tombstone {
    pub(super) fn is_recent(&self, now: Uptime) -> bool {
        now.since(self.buried) < LONGEST_LAG
    }
}

#[derive(Default)]
pub(crate) struct Resolver {
    /// By `Entry::key`. A mention is kept while a request that overlapped it is open.
    mentions: HashMap<Box<[u8]>, Mention>,
}

/// What to do with one claim of a reading.
#[derive(PartialEq)]
enum Ruling {
    Take,
    /// An overlapping request has brought later news.
    Overtaken,
    /// The server is behind.
    Behind,
}

impl Resolver {
    /// What `reading` changes in `held`.
    pub(crate) fn changes<'a>(
        &mut self,
        held: &'a Replica,
        reading: &'a Reading,
    ) -> EntryChanges<'a> {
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

        let mut changes = EntryChanges::default();
        let mut kept_places = HashSet::default();
        for old in reading.concerns(&held.entries) {
            let ruling = if let Some(new) = unmatched.remove(old.key()) {
                if new.substance() == old.substance() {
                    if new.version() >= old.version() && new.bytes() != old.bytes() {
                        changes.rewritten.push(new);
                    }
                    continue;
                }
                let ruling = self.on_edit(old, new, reading);
                if ruling == Ruling::Take {
                    changes.put.push(new);
                }
                ruling
            } else {
                let ruling = if deleted.contains(old.key()) {
                    self.by_request(old.key(), reading)
                } else if reading.is_full {
                    self.on_absence(old, newest, reading)
                } else if let Some(&successor) = claimed.get(&old.place()) {
                    self.on_edit(old, successor, reading)
                } else {
                    continue;
                };
                if ruling == Ruling::Take {
                    changes.deleted.push((old, reading.tombstone(old)));
                }
                ruling
            };
            if ruling != Ruling::Take {
                kept_places.insert(old.place());
                changes.behind += usize::from(ruling == Ruling::Behind);
            }
        }

        let mut buried_versions: HashMap<u64, u64> = HashMap::default();
        for tombstone in held.tombstones.values() {
            if reading.may_lag_behind(tombstone) {
                let version = buried_versions.entry(tombstone.place).or_default();
                *version = tombstone.version.max(*version);
            }
        }
        for new in unmatched.into_values() {
            let tombstone = held.tombstones.get(new.key());
            let is_deleted = tombstone.is_some_and(|it| reading.may_lag_behind(it))
                || (!buried_versions.is_empty()
                    && buried_versions.get(&digest(new.place().1)) > Some(&new.version()));
            if is_deleted && new.version() != 0 && !reading.trusts(new) {
                changes.behind += 1;
            } else if self.by_request(new.key(), reading) == Ruling::Take
                && !kept_places.contains(&new.place())
            {
                changes.put.push(new);
            }
        }
        self.note(reading, &changes);
        changes
    }

    /// No request before this one is open any more.
    pub(crate) fn forget_before(&mut self, oldest_open: RequestId) {
        self.mentions
            .retain(|_, mention| mention.newest_sent >= oldest_open);
        self.mentions.shrink_to_fit();
    }

    /// The places that a partial reading's entries are in. A held entry of another key that was
    /// there is gone.
    fn claimed_places<'a>(&self, reading: &'a Reading) -> HashMap<Place<'a>, Packed<'a>> {
        let mut claimed = HashMap::default();
        if !reading.is_full {
            for entry in reading.entries.packed() {
                if self.by_request(entry.key(), reading) == Ruling::Take {
                    claimed.insert(entry.place(), entry);
                }
            }
        }
        claimed
    }

    /// The reading has `new`, where `old` is held.
    fn on_edit(&self, old: Packed, new: Packed, reading: &Reading) -> Ruling {
        if new.version() == 0 || old.version() == 0 || new.version() == old.version() {
            return self.by_request(old.key(), reading);
        }
        if new.version() > old.version() {
            return Ruling::Take;
        }
        let overlapped = self
            .mentions
            .get(old.key())
            .is_some_and(|mention| mention.newest_sent >= reading.id);
        if overlapped && !reading.trusts(new) {
            Ruling::Overtaken
        } else if old.server() == reading.server || reading.trusts(new) {
            // A server that takes back its own word has been restored.
            Ruling::Take
        } else {
            Ruling::Behind
        }
    }

    /// A full reading, whose latest edit has the version `newest`, lacks `old`.
    fn on_absence(&self, old: Packed, newest: u64, reading: &Reading) -> Ruling {
        let may_be_on_its_way =
            old.server() != reading.server && old.version() > newest && reading.is_soon_after(old);
        if may_be_on_its_way && !reading.trusts(old) {
            Ruling::Behind
        } else {
            self.by_request(old.key(), reading)
        }
    }

    fn by_request(&self, key: &[u8], reading: &Reading) -> Ruling {
        match self.mentions.get(key) {
            Some(mention) if mention.id > reading.id => Ruling::Overtaken,
            _ => Ruling::Take,
        }
    }

    /// A full reading overtakes every earlier request anyway, so only what it changes needs a
    /// mention.
    fn note(&mut self, reading: &Reading, changes: &EntryChanges) {
        let mut keys: Vec<&[u8]> = changes.put.iter().map(|entry| entry.key()).collect();
        keys.extend(changes.deleted.iter().map(|(entry, _)| entry.key()));
        if !reading.is_full {
            keys.extend(reading.entries.packed().map(Packed::key));
            keys.extend(reading.deleted.iter().map(Vec::as_slice));
        } else if reading.newest_sent == reading.id {
            return;
        }
        for key in keys {
            let first = Mention {
                id: reading.id,
                newest_sent: reading.newest_sent,
            };
            let mention = self.mentions.entry(key.into()).or_insert(first);
            mention.id = mention.id.max(reading.id);
            mention.newest_sent = reading.newest_sent;
        }
    }
}

impl Reading {
    /// The entries of `held` that this may say something about.
    fn concerns<'a>(&self, held: &'a Entries) -> Vec<Packed<'a>> {
        if self.is_full {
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

    /// What keeps a server that lags from bringing back an entry which this reading deletes.
    fn tombstone(&self, entry: Packed) -> Tombstone {
        Tombstone {
            server: self.server,
            buried: self.sent.uptime,
            place: digest(entry.place().1),
            version: entry.version(),
        }
    }

    /// Whether this reading's server may not have heard of a deletion yet.
    fn may_lag_behind(&self, tombstone: &Tombstone) -> bool {
        tombstone.server != self.server && tombstone.is_recent(self.sent.uptime)
    }

    /// Whether the last edit of `entry` may be within `LONGEST_LAG`. Its version says so only if
    /// this node's clock agrees with the directory's, so the arrival of any edit counts too.
    fn is_soon_after(&self, entry: Packed) -> bool {
        let edited = UNIX_EPOCH + Duration::from_micros(entry.version());
        let apart = match self.sent.wall.duration_since(edited) {
            Ok(age) => age,
            Err(ahead) => ahead.duration(),
        };
        let is_recent = |arrived| self.sent.uptime.since(arrived) < LONGEST_LAG;
        apart < LONGEST_LAG || self.last_edit.is_some_and(is_recent)
    }
}
