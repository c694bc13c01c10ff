//! The groups near a change, and which of them holds which.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::reach::Change;
use crate::entries::{Entries, EntryKind, Group, Packed, Terms};

/// A group entry as it is now, or as it was before the change.
pub(super) struct GroupCopy<'a> {
    pub entry: Packed<'a>,
    pub group: Group<'a>,
    pub is_former: bool,
    children: Vec<usize>,
    parents: Vec<usize>,
}

/// Some copies, by their places in the graph.
pub(super) type Places = BTreeSet<usize>;

pub(super) struct Graph<'a> {
    copies: Vec<GroupCopy<'a>>,
    by_dn: HashMap<&'a [u8], Vec<usize>>,
}

/// The `settled` groups and those that hold a moved user, with all those above them, and all those
/// below any of these. No other group can matter, and a few more do no harm.
pub(super) fn nearby_groups<'a>(
    entries: &'a Entries,
    settled: Vec<Packed<'a>>,
    change: &Change<'a>,
) -> Vec<Packed<'a>> {
    let mut keys = HashSet::default();
    let mut unmet = |mut found: Vec<Packed<'a>>| {
        found.retain(|entry| entry.kind() == EntryKind::Group && keys.insert(entry.key()));
        found
    };
    let moved = change.moved_users.terms();
    let mut groups = unmet(settled);
    groups.extend(unmet(entries.holding(&moved)));
    groups.extend(unmet(entries.matching(&moved)));

    let mut level = [change.former_groups, &groups].concat();
    while !level.is_empty() {
        let dns = level.iter().map(|entry| entry.normalised_dn());
        level = unmet(entries.holding(&Terms::of(dns.filter(|dn| !dn.is_empty()))));
        groups.extend(&level);
    }

    let mut level = [change.former_groups, &groups].concat();
    while !level.is_empty() {
        let members = |entry: &Packed<'a>| entry.group().unwrap_or_default().member_dns;
        level = unmet(entries.groups_at(&Terms::of(level.iter().flat_map(members))));
        groups.extend(&level);
    }
    groups
}

impl<'a> Graph<'a> {
    pub(super) fn new(present: Vec<Packed<'a>>, former: &[Packed<'a>]) -> Self {
        let all = || present.iter().chain(former).copied().enumerate();
        let mut by_dn: HashMap<&[u8], Vec<usize>> = HashMap::default();
        for (place, entry) in all().filter(|(_, entry)| !entry.normalised_dn().is_empty()) {
            by_dn.entry(entry.normalised_dn()).or_default().push(place);
        }
        let mut copies = Vec::new();
        for (place, entry) in all() {
            let group = entry.group().expect("the graph has only groups");
            let children = group.member_dns.iter().filter_map(|dn| by_dn.get(dn));
            copies.push(GroupCopy {
                entry,
                is_former: place >= present.len(),
                children: children.flatten().copied().collect(),
                parents: Vec::new(),
                group,
            });
        }
        for place in 0..copies.len() {
            for index in 0..copies[place].children.len() {
                let child = copies[place].children[index];
                copies[child].parents.push(place);
            }
        }
        Self { copies, by_dn }
    }

    pub(super) fn copies<'g>(&'g self, places: &Places) -> impl Iterator<Item = &'g GroupCopy<'a>> {
        places.iter().map(|&place| &self.copies[place])
    }

    pub(super) fn places(&self, is_wanted: impl Fn(&GroupCopy<'a>) -> bool) -> Places {
        let all = 0..self.copies.len();
        all.filter(|&place| is_wanted(&self.copies[place]))
            .collect()
    }

    pub(super) fn with_dn(&self, dn: &[u8]) -> &[usize] {
        self.by_dn.get(dn).map_or(&[], Vec::as_slice)
    }

    /// For each group that a change has removed or `put`, its former copy and its present one.
    pub(super) fn changed(&self, put: &HashSet<&[u8]>) -> impl Iterator<Item = Places> {
        let mut by_key: HashMap<&[u8], Places> = HashMap::default();
        for place in self.places(|copy| copy.is_former || put.contains(copy.entry.key())) {
            let key = self.copies[place].entry.key();
            by_key.entry(key).or_default().insert(place);
        }
        by_key.into_values()
    }

    /// These groups, and those that hold them at any depth.
    pub(super) fn above(&self, starts: Places) -> Places {
        self.closure(starts, |copy| &copy.parents)
    }

    /// These groups, and those that they hold at any depth.
    pub(super) fn below(&self, starts: Places) -> Places {
        self.closure(starts, |copy| &copy.children)
    }

    fn closure(
        &self,
        starts: Places,
        next: impl for<'n> Fn(&'n GroupCopy) -> &'n [usize],
    ) -> Places {
        let mut unvisited = Vec::from_iter(starts);
        let mut met = Places::new();
        while let Some(place) = unvisited.pop() {
            if met.insert(place) {
                unvisited.extend(next(&self.copies[place]));
            }
        }
        met
    }
}
