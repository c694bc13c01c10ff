//! Follows the DNs by which FreeIPA's hosts, services, commands and rules name each other.

use foldhash::{HashMap, HashSet};

use crate::entries::{Object, ObjectClass, Packed};
use crate::packed::SourceId;

/// The objects among some entries. A DN means an object of the same source.
pub(super) struct Objects<'a> {
    /// In the order of their sources, and then of their DNs.
    all: Vec<(Packed<'a>, Object<'a>)>,
    places: HashMap<(SourceId, &'a [u8]), usize>,
}

impl<'a> Objects<'a> {
    pub(super) fn of(entries: &[Packed<'a>]) -> Self {
        let place = |entry: Packed<'a>| (entry.source(), entry.normalised_dn());
        let decoded = |&entry: &Packed<'a>| Some((entry, entry.object()?));
        let mut all = Vec::from_iter(entries.iter().filter_map(decoded));
        all.sort_unstable_by_key(|&(entry, _)| (place(entry), entry.key()));
        let places = all
            .iter()
            .map(|&(entry, _)| place(entry))
            .zip(0..)
            .collect();
        Self { all, places }
    }

    pub(super) fn of_class(
        &self,
        class: ObjectClass,
    ) -> impl Iterator<Item = (Packed<'a>, &Object<'a>)> {
        let all = self.all.iter().map(|(entry, object)| (*entry, object));
        all.filter(move |(_, object)| object.class == class)
    }

    pub(super) fn get(&self, source: SourceId, dn: &'a [u8]) -> Option<&Object<'a>> {
        Some(&self.all[*self.places.get(&(source, dn))?].1)
    }

    /// The objects at these DNs, and those that they hold as `member` at any depth. Each comes once.
    pub(super) fn below(&self, source: SourceId, dns: &[&'a [u8]]) -> Vec<&Object<'a>> {
        let mut unvisited = dns.to_vec();
        let mut met = HashSet::default();
        let mut found = Vec::new();
        while let Some(dn) = unvisited.pop() {
            if let Some(object) = self.get(source, dn).filter(|_| met.insert(dn)) {
                unvisited.extend(object.values("member"));
                found.push(object);
            }
        }
        found
    }
}

/// A user or a group of FreeIPA, by its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Account<'a> {
    User(&'a [u8]),
    Group(&'a [u8]),
}

impl<'a> Account<'a> {
    /// The account at a DN in normal form. FreeIPA keeps each kind in one container, under names
    /// that need no escaping.
    pub(super) fn at(dn: &'a [u8]) -> Option<Self> {
        let mut parts = dn.split(|&byte| byte == b',');
        let (first, container) = (parts.next()?, parts.next()?);
        if first.contains(&b'\\') || parts.next()? != b"cn=accounts" {
            return None;
        }
        match container {
            b"cn=users" => first.strip_prefix(b"uid=").map(Self::User),
            b"cn=groups" => first.strip_prefix(b"cn=").map(Self::Group),
            _ => None,
        }
    }
}
