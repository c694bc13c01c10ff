//! A run of packed entries, with an index that finds the few which a change concerns.
//!
//! Stepping over every entry takes milliseconds in a large directory, and a change would do that
//! several times. The index has four bytes for each term of an entry, and is read straight through.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use foldhash::quality::FixedState;
use nsswarm_proto::name::{MAX_NAME, fold};

use super::entry::Body;
use super::packed::Packed;

const OFFSET_BITS: u32 = 17;
const TAG_BITS: u32 = u32::BITS - OFFSET_BITS;
/// A chunk takes no further entry once it has this many bytes, so every entry's offset fits in
/// `OFFSET_BITS`.
const FULL: usize = 1 << OFFSET_BITS;

/// A short hash of a term.
fn tag(term: &[u8]) -> u32 {
    (FixedState::default().hash_one(term) >> (u64::BITS - TAG_BITS)) as u32
}

/// The same for every spelling of a name.
fn name_tag(name: &[u8]) -> u32 {
    let is_folded = |byte: &u8| byte.is_ascii() && !byte.is_ascii_uppercase();
    if name.iter().all(is_folded) && name.len() <= MAX_NAME {
        return tag(name);
    }
    tag(fold(name, &mut [0; MAX_NAME]).unwrap_or_default())
}

/// What a search looks for. Only tags are kept, so the search also finds a few entries that have
/// none of the terms.
pub struct Terms(Vec<bool>);

impl Terms {
    /// Keys, places, DNs and SIDs, which match byte for byte.
    pub fn of<'a>(terms: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(vec![false; 1 << TAG_BITS]).and(terms)
    }

    pub fn and<'a>(mut self, terms: impl IntoIterator<Item = &'a [u8]>) -> Self {
        for term in terms {
            self.0[tag(term) as usize] = true;
        }
        self
    }

    /// Adds names, which match in any case.
    pub fn and_names<'a>(mut self, names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        for name in names {
            self.0[name_tag(name) as usize] = true;
        }
        self
    }
}

/// Which of an entry's terms a search looks at.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Its key, its place, its names, and its SID or that of its primary group.
    Own,
    /// The names and DNs of a group's members.
    Held,
}

/// By `Role`. Each number is a term's tag above its entry's offset.
type Index = [Vec<u32>; 2];

#[derive(Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    index: OnceLock<Index>,
}

/// A chunk is copied only to be changed, so the copy has no index.
impl Clone for Chunk {
    fn clone(&self) -> Self {
        Self::from_bytes(self.bytes.clone())
    }
}

impl Chunk {
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            index: OnceLock::new(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() >= FULL
    }

    /// Lets `write` append one entry.
    pub(crate) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        self.index.take();
        write(&mut self.bytes);
        if self.is_full() {
            self.bytes.shrink_to_fit();
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Packed<'_>> + Clone {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || Packed::split_off(&mut rest))
    }

    /// The entries that have one of the terms in this role, and a few others. Each comes once.
    pub(crate) fn search(&self, role: Role, terms: &Terms) -> Vec<Packed<'_>> {
        let mut offsets = Vec::new();
        for &posting in &self.index()[role as usize] {
            if terms.0[(posting >> OFFSET_BITS) as usize] {
                offsets.push(posting as usize % FULL);
            }
        }
        offsets.dedup();
        let entry_at = |offset| Packed::split_off(&mut &self.bytes[offset..]);
        offsets.into_iter().filter_map(entry_at).collect()
    }

    /// The index, which is made on first use.
    pub(crate) fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index::default();
            let mut offset = 0;
            for entry in self.entries() {
                each_tag(entry, |role, tag| {
                    index[role as usize].push(tag << OFFSET_BITS | offset)
                });
                offset += entry.bytes().len() as u32;
            }
            index.iter_mut().for_each(Vec::shrink_to_fit);
            index
        })
    }
}

fn each_tag(entry: Packed, mut note: impl FnMut(Role, u32)) {
    let (_, place) = entry.place();
    note(Role::Own, tag(entry.key()));
    note(Role::Own, tag(place));
    let (name, aliases, sid) = match entry.decode().body {
        Body::User(user) => (user.name, user.aliases, user.primary_sid),
        Body::Group(group) => {
            for member in group.members {
                note(Role::Held, name_tag(member));
            }
            for dn in group.member_dns {
                note(Role::Held, tag(dn));
            }
            (group.name, group.aliases, group.sid)
        }
        _ => return,
    };
    for name in aliases.into_iter().chain([name]) {
        note(Role::Own, name_tag(name));
    }
    if !sid.is_empty() {
        note(Role::Own, tag(sid));
    }
}
