//! Merges the replicas of all sources into the one set of entries that the builder reads.
//!
//! The sources are in order of precedence. The builder gives a name or an id to the entry of the
//! lowest rank, so the merge ranks each source behind those before it, and keeps their keys apart.

use crate::entries::{Entries, Entry};
use crate::packed::SourceId;
use crate::replica::Changed;

/// How many ranks each source has for its own bases and lines.
const RANKS_OF_A_SOURCE: u32 = 1 << 26;

/// Each source's entries, by `SourceId`, as they are in the merge.
#[derive(Clone, Default)]
pub(crate) struct Merge(Vec<Entries>);

impl Merge {
    pub(crate) fn of<'a>(replicas: impl Iterator<Item = &'a Entries>) -> Self {
        let sources = (0..).map(SourceId).zip(replicas);
        Self(sources.map(|(id, entries)| ranked(id, entries)).collect())
    }

    pub(crate) fn entries(&self) -> Entries {
        let mut all = Entries::default();
        for entries in &self.0 {
            all.extend(entries);
        }
        all
    }

    /// The merge after a change of one replica, and the merged entries that went and came.
    pub(crate) fn after(&self, source: SourceId, changed: &Changed) -> (Self, Entries, Entries) {
        let mut next = self.clone();
        next.0[source.0] = ranked(source, &changed.entries);
        let removed = ranked(source, &changed.removed);
        let put = ranked(source, &changed.put);
        (next, removed, put)
    }
}

/// The entries of a source as they are in the merge. Those of the first need no change.
fn ranked(source: SourceId, entries: &Entries) -> Entries {
    if source == SourceId::FIRST {
        return entries.clone();
    }
    let mut ranked = Entries::default();
    for packed in entries.packed() {
        let own = packed.decode();
        let key = [format!("\0{} ", source.0).as_bytes(), own.key].concat();
        let entry = Entry {
            key: &key,
            rank: own.rank.saturating_add(source.0 as u32 * RANKS_OF_A_SOURCE),
            ..own
        };
        ranked.push_copy(&entry, packed.password(), packed.server());
    }
    ranked
}

#[cfg(test)]
mod tests {
    use nsswarm_proto::{Key, Table};

    use super::*;
    use crate::entries::{Body, User};
    use crate::tables::{self, Rules};

    fn users(users: &[(&str, &str)]) -> Entries {
        let mut entries = Entries::default();
        for (name, uid) in users {
            let body = Body::User(User {
                name: name.as_bytes(),
                uid: uid.as_bytes(),
                gid: b"5000",
                ..User::default()
            });
            entries.push(&Entry::keyed(name.as_bytes(), body));
        }
        entries
    }

    #[test]
    fn the_first_source_wins_a_name_and_uncovers_it_when_its_entry_goes() {
        let first = users(&[("ana", "7000")]);
        let second = users(&[("ana", "6000"), ("bob", "6001")]);
        let uid_of = |merge: &Merge, name: &[u8]| {
            let built = tables::build(&merge.entries(), &Rules::default());
            let snapshot = built.unwrap().edition.snapshot;
            snapshot.find(Table::Users, Key::Name(name)).unwrap().id()
        };
        let merge = Merge::of([&first, &second].into_iter());
        assert_eq!(uid_of(&merge, b"ana"), 7000);
        assert_eq!(uid_of(&merge, b"bob"), 6001);

        let (merge, ..) = merge.after(SourceId::FIRST, &Changed::from(&Entries::default()));
        assert_eq!(uid_of(&merge, b"ana"), 6000);
    }
}
