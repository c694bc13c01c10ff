//! A set of entries.
//!
//! The daemon keeps the whole directory in this form, so that a change can be applied to it.
//! Entries are packed end to end, since a `Vec` for each field would take several times the
//! snapshot's memory. They lie in shared chunks, so a copy of the set is cheap, and a change
//! rewrites only the chunks that it touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

pub use super::chunk::Terms;
use super::chunk::{Chunk, Role};
pub use super::entry::{
    Automount, Body, Entry, EntryKind, Group, Login, NO_AGEING, Netgroup, User, expiry,
};
pub use super::packed::{Packed, ServerId};

/// Password hashes by `Entry::key`.
pub type Hashes = BTreeMap<Vec<u8>, Vec<u8>>;

/// The order of the entries means nothing.
#[derive(Clone, Default)]
pub struct Entries {
    chunks: Vec<Arc<Chunk>>,
    size: usize,
    count: usize,
}

impl Entries {
    pub fn push(&mut self, entry: &Entry) {
        self.push_copy(entry, b"", ServerId::default());
    }

    /// Adds an entry with its password hash and the server that gave it.
    pub fn push_copy(&mut self, entry: &Entry, password: &[u8], server: ServerId) {
        self.append(|out| Packed::write(entry, password, server, out));
    }

    pub fn push_packed(&mut self, entry: Packed) {
        self.append(|out| out.extend_from_slice(entry.bytes()));
    }

    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.chunks.last().is_none_or(|last| last.is_full()) {
            self.chunks.push(Arc::default());
        }
        let chunk = Arc::make_mut(self.chunks.last_mut().expect("there is a chunk now"));
        let before = chunk.size();
        chunk.append(write);
        self.size += chunk.size() - before;
        self.count += 1;
    }

    /// Adds all of `others`, and shares their memory.
    pub fn extend(&mut self, others: &Self) {
        self.chunks.extend(others.chunks.iter().cloned());
        self.size += others.size;
        self.count += others.count;
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// The memory that the entries take.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn packed(&self) -> impl Iterator<Item = Packed<'_>> + Clone {
        self.chunks.iter().flat_map(|chunk| chunk.entries())
    }

    pub fn of_kind(&self, kind: EntryKind) -> impl Iterator<Item = Packed<'_>> + Clone {
        self.packed().filter(move |entry| entry.kind() == kind)
    }

    /// The entries whose key, place, name, alias or SID is among the terms, and a few others.
    pub fn matching(&self, terms: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::Own, terms)
    }

    /// The groups that list one of the terms as a member, by name or by DN, and a few others.
    pub fn holding(&self, terms: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::Held, terms)
    }

    fn search(&self, role: Role, terms: &Terms) -> Vec<Packed<'_>> {
        let found = self.chunks.iter().map(|chunk| chunk.search(role, terms));
        found.flatten().collect()
    }

    /// Does the work that the first search would otherwise wait for.
    pub fn prepare_for_searches(&self) {
        for chunk in &self.chunks {
            chunk.index();
        }
    }

    /// Decodes every entry. `packed` is far cheaper where only some are wanted.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.packed().map(Packed::decode)
    }

    /// Removes the entries with these keys, and returns them.
    pub fn remove(&mut self, keys: &HashSet<&[u8]>) -> Self {
        let mut removed = Self::default();
        let terms = Terms::of(keys.iter().copied());
        for chunk in &mut self.chunks {
            let found = chunk.search(Role::Own, &terms);
            if !found.iter().any(|entry| keys.contains(entry.key())) {
                continue;
            }
            let mut kept = Vec::with_capacity(chunk.size());
            for entry in chunk.entries() {
                if keys.contains(entry.key()) {
                    removed.push_packed(entry);
                } else {
                    kept.extend_from_slice(entry.bytes());
                }
            }
            kept.shrink_to_fit();
            *chunk = Arc::new(Chunk::from_bytes(kept));
        }
        self.chunks.retain(|chunk| chunk.size() > 0);
        self.size -= removed.size;
        self.count -= removed.count;
        removed
    }

    /// The same entries, each with its hash from `hashes`, and with `server` if that is given.
    pub fn completed(self, hashes: &Hashes, server: Option<ServerId>) -> Self {
        let mut completed = Self::default();
        // Each chunk is freed once it is copied, so that a whole directory is never in memory
        // twice.
        for chunk in self.chunks {
            for entry in chunk.entries() {
                let password = hashes.get(entry.key()).map_or(&[][..], Vec::as_slice);
                let server = server.unwrap_or(entry.server());
                completed.append(|out| entry.rewrite(password, server, out));
            }
        }
        completed
    }

    /// The entries as bytes to be stored, piece by piece. These hold no password hash.
    pub fn to_stored(&self) -> impl Iterator<Item = Vec<u8>> {
        self.chunks.iter().map(|chunk| {
            let mut stored = Vec::with_capacity(chunk.size());
            for entry in chunk.entries() {
                entry.rewrite(b"", entry.server(), &mut stored);
            }
            stored
        })
    }

    /// Reads what `to_stored` gave. `None` unless all of it is entries that this release knows.
    pub fn from_stored(mut bytes: &[u8]) -> Option<Self> {
        let mut entries = Self::default();
        while !bytes.is_empty() {
            let entry = Packed::split_off(&mut bytes).filter(|entry| entry.is_valid())?;
            entries.push_packed(entry);
        }
        Some(entries)
    }
}

impl<'a> FromIterator<Packed<'a>> for Entries {
    fn from_iter<I: IntoIterator<Item = Packed<'a>>>(packed: I) -> Self {
        let mut entries = Self::default();
        for entry in packed {
            entries.push_packed(entry);
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn users(count: u32) -> Entries {
        let mut entries = Entries::default();
        for number in 0..count {
            let name = format!("u{number}");
            let key = name.as_bytes();
            let body = Body::User(User {
                name: key,
                aliases: vec![b"other"],
                ..User::default()
            });
            entries.push(&Entry {
                key,
                origin: b"origin",
                normalised_dn: b"link",
                rank: 300,
                version: 7,
                body,
            });
        }
        entries
    }

    #[test]
    fn the_start_of_an_entry_is_read_without_the_rest() {
        let entries = users(1);
        let entry = entries.packed().next().unwrap();
        assert_eq!(entry.key(), b"u0");
        assert_eq!(entry.origin(), b"origin");
        assert_eq!(entry.place(), (EntryKind::User, &b"link"[..]));
        assert_eq!(entry.names(), (&b"u0"[..], vec![&b"other"[..]]));
        assert_eq!(entry.decode().version, 7);
    }

    #[test]
    fn a_removal_leaves_copies_and_other_chunks_alone() {
        let original = users(10_000);
        let mut copy = original.clone();
        let removed = copy.remove(&HashSet::from_iter([&b"u1"[..], b"nobody"]));
        let lengths = [&original, &copy, &removed].map(Entries::len);
        assert_eq!(lengths, [10_000, 9_999, 1]);
        assert_eq!(copy.packed().count(), 9_999);
        assert!(Arc::ptr_eq(&original.chunks[1], &copy.chunks[1]));
    }

    #[test]
    fn a_search_finds_each_entry_once_in_any_spelling_and_after_a_change() {
        let mut entries = users(10_000);
        let found = |found: Vec<Packed>, key: &[u8]| {
            assert!(found.len() < 20, "{} were found", found.len());
            found.iter().filter(|entry| entry.key() == key).count()
        };
        let terms = Terms::of([&b"u9999"[..]]).and_names([&b"U9999"[..], "ЖЕНЯ".as_bytes()]);
        assert_eq!(found(entries.matching(&terms), b"u9999"), 1);

        let body = Body::Group(Group {
            members: vec!["Женя".as_bytes()],
            ..Group::default()
        });
        entries.push(&Entry::keyed(b"g", body));
        entries.remove(&HashSet::from_iter([&b"u9999"[..]]));
        assert_eq!(found(entries.holding(&terms), b"g"), 1);
        assert_eq!(found(entries.matching(&terms), b"u9999"), 0);
    }

    #[test]
    fn a_password_hash_is_never_stored_with_its_entry() {
        let hashes = Hashes::from([(b"u1".to_vec(), b"$6$secret".to_vec())]);
        let entries = users(3).completed(&hashes, None);
        assert_eq!(entries.packed().nth(1).unwrap().password(), b"$6$secret");
        let stored: Vec<u8> = entries.to_stored().flatten().collect();
        assert!(!stored.windows(3).any(|bytes| bytes == b"$6$"));
        assert_eq!(Entries::from_stored(&stored).unwrap().len(), 3);
    }

    #[test]
    fn stored_bytes_with_an_unknown_or_partial_entry_are_refused_whole() {
        let mut stored: Vec<u8> = users(3).to_stored().flatten().collect();
        assert!(Entries::from_stored(&stored[..stored.len() - 1]).is_none());
        stored[8] = 200;
        assert!(Entries::from_stored(&stored).is_none());
    }
}
