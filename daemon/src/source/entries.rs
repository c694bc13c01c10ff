//! What a source yields: entries as the directory has them, before any account rule.
//!
//! The daemon keeps them all, so that an update can be applied and the whole snapshot built again. They are packed
//! end to end, since a `Vec` per field would take several times the snapshot's memory.

use std::collections::BTreeMap;

use bincode::{BorrowDecode, Decode, Encode};
use foldhash::{HashMap, HashSet};

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub struct Entry<'a> {
    /// What identifies the entry to its source for life: a UUID, else a DN or a map and a name. Never empty.
    pub key: &'a [u8],
    /// Where an admin finds it: a DN, or a map and a name.
    pub origin: &'a [u8],
    /// Its DN in normal form, as `Group::links` gives members. Empty where there are no DNs.
    pub link: &'a [u8],
    /// Where entries share a name or an id, the lowest rank wins.
    pub rank: u32,
    pub body: Body<'a>,
}

impl<'a> Entry<'a> {
    /// One DN can hold a user and a group at once.
    fn place(&self) -> (u8, &'a [u8]) {
        let kind = match self.body {
            Body::User(_) => 0,
            Body::Group(_) => 1,
            Body::Netgroup(_) => 2,
            Body::Unusable(_) => 3,
        };
        (kind, if self.link.is_empty() { self.origin } else { self.link })
    }
}

#[derive(Clone, Debug, PartialEq, Encode, BorrowDecode)]
pub enum Body<'a> {
    User(User<'a>),
    Group(Group<'a>),
    Netgroup(Netgroup<'a>),
    /// An entry that the source could not read, with the reason. It is reported as skipped.
    Unusable(&'a str),
}

#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct User<'a> {
    pub name: &'a [u8],
    pub aliases: Vec<&'a [u8]>,
    /// Ids are text as found, and empty if absent: the account rules judge them.
    pub uid: &'a [u8],
    pub gid: &'a [u8],
    pub gecos: &'a [u8],
    pub home: Option<&'a [u8]>,
    pub shell: Option<&'a [u8]>,
    /// A shadow line's seven numbers, -1 where absent.
    pub ageing: Option<[i64; 7]>,
    /// Active Directory: the `sid` of the group that `primaryGroupID` names.
    pub primary_sid: &'a [u8],
}

#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Group<'a> {
    pub name: &'a [u8],
    pub aliases: Vec<&'a [u8]>,
    /// `None` for a group that only passes its members on to the groups that hold it.
    pub gid: Option<&'a [u8]>,
    /// Members by name, served in this order. A source whose order means nothing sorts them.
    pub members: Vec<&'a [u8]>,
    /// Members by `Entry::link`: users or groups.
    pub links: Vec<&'a [u8]>,
    /// Active Directory: the group's SID, and whether it is a mailing list, which `token_groups` does not pass through.
    pub sid: &'a [u8],
    pub distribution: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, BorrowDecode)]
pub struct Netgroup<'a> {
    pub name: &'a [u8],
    /// As in a netgroup file: `(host,user,domain)` triples and the names of other netgroups, between spaces.
    pub members: &'a [u8],
}

/// A set of entries, in no order that matters.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct Entries {
    packed: Vec<u8>,
}

/// Password hashes by `Entry::key`. They travel apart from the entries, so that nothing stores them by accident.
pub type Hashes = BTreeMap<Vec<u8>, Vec<u8>>;

impl Entries {
    pub fn push(&mut self, entry: &Entry) {
        bincode::encode_into_std_write(entry, &mut self.packed, bincode::config::standard())
            .expect("writing to memory cannot fail");
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty()
    }

    /// The memory that the entries take.
    pub fn size(&self) -> usize {
        self.packed.len()
    }

    /// Without the spare room that growing left.
    pub fn compact(mut self) -> Self {
        self.packed.shrink_to_fit();
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.iter_packed().map(|(entry, _)| entry)
    }

    /// Each entry with its encoding, which is equal exactly when the entries are.
    pub fn iter_packed(&self) -> impl Iterator<Item = (Entry<'_>, &[u8])> {
        let mut rest = &self.packed[..];
        std::iter::from_fn(move || {
            let (entry, length) = bincode::borrow_decode_from_slice(rest, bincode::config::standard()).ok()?;
            Some((entry, rest.split_off(..length)?))
        })
    }

    pub fn filter(&self, mut keep: impl FnMut(&Entry, &[u8]) -> bool) -> Self {
        let mut packed = Vec::new();
        self.iter_packed().filter(|(entry, bytes)| keep(entry, bytes)).for_each(|(_, bytes)| packed.extend(bytes));
        Self { packed }
    }

    /// These entries after `changes`, or `None` if that alters nothing. A change replaces the entries with its key, and
    /// those of its kind whose DN it has taken over.
    pub fn updated(&self, changes: &Self) -> Option<Self> {
        if changes.is_empty() {
            return None;
        }
        let latest: HashMap<_, _> = changes.iter_packed().map(|(entry, bytes)| (entry.key, bytes)).collect();
        let places: HashSet<_> = changes.iter().map(|entry| entry.place()).collect();
        let (mut confirmed, mut altered) = (HashSet::default(), false);
        let mut updated = self.filter(|entry, bytes| {
            let replaced = latest.contains_key(entry.key) || places.contains(&entry.place());
            if replaced && latest.get(entry.key) == Some(&bytes) {
                confirmed.insert(entry.key.to_vec());
            } else {
                altered |= replaced;
            }
            !replaced
        });
        updated.packed.extend(changes.filter(|entry, bytes| latest[entry.key] == bytes).packed);
        (altered || confirmed.len() < latest.len()).then_some(updated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(rows: &[(&str, &str, &str)]) -> Entries {
        let mut entries = Entries::default();
        for (key, link, name) in rows {
            let body = Body::User(User { name: name.as_bytes(), ..User::default() });
            entries.push(&Entry { key: key.as_bytes(), origin: name.as_bytes(), link: link.as_bytes(), rank: 0, body });
        }
        entries
    }

    #[test]
    fn a_change_replaces_by_key_or_by_link() {
        let held = entries(&[("1", "uid=ana", "ana"), ("2", "uid=bob", "bob"), ("3", "", "cy")]);
        let changes = entries(&[("1", "uid=anna", "anna"), ("4", "uid=bob", "bob"), ("5", "", "di")]);
        let updated = held.updated(&changes).unwrap();
        assert_eq!(updated.iter().map(|entry| entry.key).collect::<Vec<_>>(), [b"3", b"1", b"4", b"5"]);
    }

    #[test]
    fn entries_seen_again_alter_nothing() {
        let held = entries(&[("1", "uid=ana", "ana"), ("2", "", "bob")]);
        assert!(held.updated(&entries(&[("2", "", "bob")])).is_none());
        assert!(held.updated(&Entries::default()).is_none());
    }
}
