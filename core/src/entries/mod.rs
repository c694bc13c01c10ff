//! A set of entries.
//!
//! The daemon keeps the whole directory in this form, so that a change can be applied to it.
//! Entries are packed end to end, since a `Vec` for each field would take several times the
//! snapshot's memory. They lie in shared chunks, so a copy of the set is cheap. A change appends
//! entries and marks others as removed.

mod chunk;
mod index;
mod terms;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use self::chunk::{Chunk, FULL, LARGE};
use self::index::{Index, Location, Posting};
use self::terms::{Role, each_tag};
pub use self::terms::{Terms, id_in};
pub use super::entry::{
    Automount, Body, Entry, EntryKind, Group, Login, NO_AGEING, Netgroup, Override, Target, User,
    expiry,
};
pub use super::object::{Object, ObjectClass};
use super::packed::SourceId;
pub use super::packed::{Packed, ServerId};

/// Password hashes by `Entry::key`.
pub type Hashes = BTreeMap<Vec<u8>, Vec<u8>>;

/// The order of the entries means nothing.
#[derive(Clone, Default)]
pub struct Entries {
    chunks: Arc<Vec<Arc<Chunk>>>,
    index: Index,
    size: usize,
    count: usize,
}

impl Entries {
    pub fn push(&mut self, entry: &Entry) {
        self.push_copy(entry, b"", ServerId::default());
    }

    /// Adds an entry with its password hash and the server that gave it.
    pub fn push_copy(&mut self, entry: &Entry, password: &[u8], server: ServerId) {
        self.append(size_of_members(entry), |out| {
            Packed::write(entry, password, server, out)
        });
    }

    /// Adds an entry of a source to the merge, with its password hash.
    pub(crate) fn push_merged(&mut self, entry: &Entry, password: &[u8], source: SourceId) {
        self.append(size_of_members(entry), |out| {
            Packed::write_merged(entry, password, source, out)
        });
    }

    pub fn push_packed(&mut self, entry: Packed) {
        self.append(entry.bytes().len(), |out| {
            out.extend_from_slice(entry.bytes())
        });
    }

    /// As `push_packed`, for an entry of `owner`. A large one is shared, and not copied.
    pub(crate) fn push_from(&mut self, owner: &Self, entry: Packed) {
        let size = entry.bytes().len();
        let mut chunks = owner.chunks.iter().take_while(|_| size >= LARGE);
        let Some(chunk) = chunks.find(|chunk| chunk.is_only(entry)) else {
            return self.push_packed(entry);
        };
        self.push_chunk(Arc::clone(chunk));
        self.size += size;
        self.count += 1;
    }

    /// Lets `write` append one entry, which has at least `least_size` bytes.
    fn append(&mut self, least_size: usize, write: impl FnOnce(&mut Vec<u8>)) {
        /// Room for a group's fields besides its members.
        const SPARE: usize = 1 << 10;
        if least_size >= LARGE {
            self.push_chunk(Arc::new(Chunk::with_room(least_size + SPARE)));
        } else if self.chunks.last().is_none_or(|last| last.is_closed) {
            self.push_chunk(Arc::default());
        }
        let last = Arc::make_mut(&mut self.chunks).last_mut();
        self.size += Arc::make_mut(last.expect("there is a chunk now")).append(write);
        self.count += 1;
    }

    fn push_chunk(&mut self, chunk: Arc<Chunk>) {
        let chunks = Arc::make_mut(&mut self.chunks);
        if let Some(last) = chunks.last_mut().filter(|last| !last.is_closed) {
            Arc::make_mut(last).close();
        }
        chunks.push(chunk);
    }

    /// These entries of its own, as a set.
    fn subset<'a>(&self, own: impl Iterator<Item = Packed<'a>>) -> Self {
        let mut subset = Self::default();
        own.for_each(|entry| subset.push_from(self, entry));
        subset
    }

    /// Adds all of `others`, and shares their memory.
    pub fn extend(&mut self, others: &Self) {
        if self.is_empty() {
            return self.clone_from(others);
        }
        Arc::make_mut(&mut self.chunks).extend(others.chunks.iter().cloned());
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
        self.located(Location::default()).map(|(_, entry)| entry)
    }

    /// The entries from `start` on.
    fn located(&self, start: Location) -> impl Iterator<Item = (Location, Packed<'_>)> + Clone {
        let chunks = self.chunks.iter().enumerate().skip(start.chunk);
        chunks.flat_map(move |(chunk, own)| {
            let entries = own.entries(if chunk == start.chunk {
                start.offset
            } else {
                0
            });
            entries.map(move |(offset, entry)| (Location { chunk, offset }, entry))
        })
    }

    /// For users and groups, this takes a pass over all entries.
    pub fn of_kind(&self, kind: EntryKind) -> impl Iterator<Item = Packed<'_>> + Clone {
        let (indexed, rest) = match kind {
            EntryKind::User | EntryKind::Group => (Vec::new(), Location::default()),
            _ => (
                self.indexed(Role::Own, &Terms::of_kind(kind)),
                self.index.end,
            ),
        };
        let all = indexed.into_iter().chain(self.located(rest));
        all.map(|(_, entry)| entry)
            .filter(move |entry| entry.kind() == kind)
    }

    /// The entries whose key, place, name, alias, id or SID is among the terms, and a few others.
    pub fn matching(&self, terms: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::Own, terms)
    }

    /// The groups whose DN is among the terms, and a few others. It reads no user who has one.
    pub(crate) fn groups_at(&self, dns: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::GroupDn, dns)
    }

    /// The groups that list one of the terms as a member, by name or by DN, and a few others.
    pub fn holding(&self, terms: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::Member, terms)
    }

    /// The users whose primary group has one of these SIDs, and a few others.
    pub(crate) fn with_primary_group(&self, sids: &Terms) -> Vec<Packed<'_>> {
        self.search(Role::Primary, sids)
    }

    fn search(&self, role: Role, terms: &Terms) -> Vec<Packed<'_>> {
        let indexed = self.indexed(role, terms).into_iter();
        let mut tags = None;
        let others = self.located(self.index.end).filter(|&(_, entry)| {
            let tags = tags.get_or_insert_with(|| HashSet::from_iter(terms.tags(role)));
            let mut is_found = false;
            each_tag(entry, |tag| is_found |= tags.contains(&tag));
            is_found
        });
        indexed.chain(others).map(|(_, entry)| entry).collect()
    }

    fn indexed(&self, role: Role, terms: &Terms) -> Vec<(Location, Packed<'_>)> {
        let found = self.index.search(terms.tags(role)).into_iter();
        let present = found.filter_map(|at| Some((at, self.chunks[at.chunk].get(at.offset)?)));
        present.collect()
    }

    /// Indexes the entries that were added since the last call. Until then each search reads them.
    pub fn update_index(&mut self) {
        let mut postings = Vec::new();
        for (at, entry) in self.located(self.index.end) {
            each_tag(entry, |tag| postings.push(Posting::new(tag, at)));
        }
        let Some(last) = self.chunks.last().filter(|_| !postings.is_empty()) else {
            return;
        };
        let end = Location {
            chunk: self.chunks.len() - 1,
            offset: last.size(),
        };
        let is_present = |at: Location| self.chunks[at.chunk].has(at.offset);
        self.index.add(postings, end, is_present);
    }

    /// Packs the entries anew if the removed ones take a third of the memory, and indexes them.
    /// False if there was nothing to do.
    pub(crate) fn tidy(&mut self) -> bool {
        /// Large groups leave empty chunks behind.
        const SPARE_CHUNKS: usize = 1024;
        let wasted: usize = self.chunks.iter().map(|chunk| chunk.wasted).sum();
        if wasted > FULL + self.size / 2 || self.chunks.len() > SPARE_CHUNKS + 4 * self.size / FULL
        {
            *self = self.subset(self.packed());
        }
        let has_unindexed = self.located(self.index.end).next().is_some();
        self.update_index();
        has_unindexed
    }

    /// Decodes every entry. `packed` is far cheaper where only some are wanted.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.packed().map(Packed::decode)
    }

    /// Removes the entries with these keys, and returns them.
    pub fn remove(&mut self, keys: &HashSet<&[u8]>) -> Self {
        let mut found = self.indexed(Role::Own, &Terms::of(keys.iter().copied()));
        found.extend(
            self.located(self.index.end)
                .take_while(|_| !keys.is_empty()),
        );
        found.retain(|(_, entry)| keys.contains(entry.key()));
        let removed = self.subset(found.iter().map(|&(_, entry)| entry));
        for at in Vec::from_iter(found.into_iter().map(|(at, _)| at)) {
            Arc::make_mut(&mut Arc::make_mut(&mut self.chunks)[at.chunk]).remove(at.offset);
        }
        self.size -= removed.size;
        self.count -= removed.count;
        removed
    }

    /// The same entries, each with its hash from `hashes`, and with `server` if that is given.
    pub fn completed(mut self, hashes: &Hashes, server: Option<ServerId>) -> Self {
        // Most sites serve no hashes. The entries then keep their size, and need no copy.
        if hashes.is_empty() && self.packed().all(|entry| entry.password().is_empty()) {
            if let Some(server) = server {
                for chunk in Arc::make_mut(&mut self.chunks) {
                    Arc::make_mut(chunk).set_server(server);
                }
            }
            return self;
        }
        let mut completed = Self::default();
        // Each chunk is freed once it is copied, so that a whole directory is never in memory
        // twice.
        for chunk in Arc::unwrap_or_clone(self.chunks) {
            for (_, entry) in chunk.entries(0) {
                let password = hashes.get(entry.key()).map_or(&[][..], Vec::as_slice);
                let server = server.unwrap_or(entry.server());
                let least_size = entry.bytes().len() - entry.password().len();
                completed.append(least_size, |out| entry.rewrite(password, server, out));
            }
        }
        completed
    }

    /// The entries as bytes to be stored, piece by piece. These hold no password hash.
    pub fn to_stored(&self) -> impl Iterator<Item = Vec<u8>> {
        self.chunks.iter().map(|chunk| {
            let mut stored = Vec::with_capacity(chunk.size());
            for (_, entry) in chunk.entries(0) {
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

/// The least that the members of a group take once it is packed. Each has a byte for its length.
fn size_of_members(entry: &Entry) -> usize {
    let Body::Group(group) = &entry.body else {
        return 0;
    };
    let members = group.members.iter().chain(&group.member_dns);
    members.map(|member| 1 + member.len()).sum()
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
        entries.update_index();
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
        for _ in ["before it is indexed", "and after"] {
            assert_eq!(found(entries.holding(&terms), b"g"), 1);
            assert_eq!(found(entries.matching(&terms), b"u9999"), 0);
            entries.update_index();
        }
    }

    #[test]
    fn a_large_group_is_shared_between_sets_and_removed_from_one_alone() {
        let names = Vec::from_iter((0..20_000).map(|number| format!("u{number}")));
        let members = names.iter().map(String::as_bytes).collect();
        let mut first = users(3);
        first.push(&Entry::keyed(
            b"g",
            Body::Group(Group {
                members,
                ..Group::default()
            }),
        ));
        let group = first.packed().last().unwrap();

        let mut second = users(2);
        second.push_from(&first, group);
        second.push(&Entry::keyed(b"later", Body::Unusable("odd")));
        second.update_index();
        let found = second.holding(&Terms::of([]).and_names([&b"u7"[..]]));
        assert!(std::ptr::eq(found[0].bytes(), group.bytes()));

        let removed = second.remove(&HashSet::from_iter([&b"g"[..]]));
        let counts = [&first, &second, &removed].map(|it| it.packed().count());
        assert_eq!(counts, [4, 3, 1]);
    }

    #[test]
    fn the_memory_of_removed_entries_is_given_back() {
        let mut entries = users(3000);
        let names = Vec::from_iter((0..20_000).map(|number| format!("u{number}")));
        for round in 0..3000 {
            let size = if round % 100 == 0 { names.len() } else { 200 };
            let members = names[..size].iter().map(String::as_bytes).collect();
            let body = Body::Group(Group {
                members,
                ..Group::default()
            });
            entries.remove(&HashSet::from_iter([&b"g"[..]]));
            entries.push(&Entry::keyed(b"g", body));
            entries.push(&Entry::keyed(
                names[round + 3000].as_bytes(),
                Body::Unusable("odd"),
            ));
            entries.tidy();
            let taken: usize = entries.chunks.iter().map(|chunk| chunk.size()).sum();
            assert!(taken <= 2 * entries.size() + FULL);
        }
        assert_eq!(
            entries
                .holding(&Terms::of([]).and_names([&b"u7"[..]]))
                .len(),
            1
        );
        assert_eq!(entries.of_kind(EntryKind::Unusable).count(), 3000);
    }

    #[test]
    fn every_entry_gets_the_server_and_a_copy_keeps_its_own() {
        let (original, server) = (users(10_000), ServerId::of("ldap1"));
        let completed = original.clone().completed(&Hashes::new(), Some(server));
        assert_eq!(
            completed
                .packed()
                .filter(|it| it.server() == server)
                .count(),
            10_000
        );
        assert!(original.packed().all(|it| it.server() != server));
        let substances = [&original, &completed].map(|it| it.packed().map(Packed::substance));
        let [before, after] = substances;
        assert!(before.eq(after));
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
