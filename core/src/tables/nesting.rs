//! Who is in a group, through names, DNs and groups within groups.

use foldhash::{HashMap, HashSet};

use super::findings::Findings;
use super::judge::Judge;
use super::people::{Named, People, Person};
use crate::entries::Packed;
use crate::text::printable;

/// A group entry, with a gid or without.
#[derive(Default)]
struct Node {
    named: Vec<Person>,
    by_dn: Vec<Person>,
    /// Those whose `primaryGroupID` this is. Only `token_groups` counts them.
    primary: Vec<Person>,
    children: Vec<usize>,
    distribution: bool,
    /// What the rules of its source say.
    is_of_site: bool,
    nesting: u8,
    token_groups: bool,
}

/// Which members of a group a walk looks for.
#[derive(Clone, Copy, PartialEq)]
enum Walk {
    /// Those in its member list.
    Listed,
    /// Those who get its gid. They differ only with `token_groups`.
    Holders,
    /// The same, at any depth.
    AnyDepth,
}

impl Node {
    /// The group's own members. Those whom it names come first.
    fn lists(&self, walk: Walk) -> impl Iterator<Item = &[Person]> {
        let primary = if self.goes_by_token(walk) {
            &self.primary[..]
        } else {
            &[]
        };
        [&self.named[..], &self.by_dn, primary].into_iter()
    }

    fn goes_by_token(&self, walk: Walk) -> bool {
        self.token_groups && walk != Walk::Listed
    }

    /// How many levels count below `child`, where `levels` count below this group. `None` if the
    /// child itself does not count. The cluster's own groups hold others whole, and add no level.
    fn levels_below(&self, child: &Self, levels: u8, walk: Walk) -> Option<u8> {
        if walk == Walk::AnyDepth || self.is_of_site || child.is_of_site {
            Some(child.nesting)
        } else if self.goes_by_token(walk) {
            Some(levels)
        } else {
            levels.checked_sub(1)
        }
    }
}

/// A group entry that was met on the way down from another.
struct Visit {
    place: usize,
    /// How many levels count below it.
    levels: u8,
    /// The earlier visit, of the group that holds this one.
    parent: Option<usize>,
}

/// The members of one group, each once.
#[derive(Default)]
pub(super) struct Roll {
    /// The member list. It begins with those whom the group itself names, in its own order.
    pub listed: Vec<Person>,
    /// How many of `listed` the group itself names.
    pub named: usize,
    /// With `token_groups`, those who get the group's gid. They may differ from the member list.
    by_token: Option<Vec<Person>>,
}

impl Roll {
    /// Those who get the group's gid.
    pub(super) fn holders(&self) -> &[Person] {
        self.by_token.as_ref().unwrap_or(&self.listed)
    }
}

pub(super) struct Nesting {
    /// By the entry's place among the group entries.
    nodes: Vec<Node>,
    has_token_groups: bool,
    /// For each person, the last walk that met them.
    met_in: Vec<u32>,
    walks: u32,
}

impl Nesting {
    /// Resolves the members of every group entry, which adds the non-directory members to `people`.
    pub(super) fn new<'a>(
        entries: &[Packed<'a>],
        people: &mut People<'a>,
        judge: &Judge,
        findings: &mut Findings,
    ) -> Self {
        let dns = entries.iter().map(|entry| entry.normalised_dn());
        let places: HashMap<&[u8], usize> = dns.zip(0..).collect();
        let mut nodes = Vec::with_capacity(entries.len());
        let mut last_person = 0;
        for &entry in entries {
            let group = entry.group().expect("only group entries are given");
            let (source, rules) = (entry.source(), judge.of(entry).rules);
            let mut node = Node {
                is_of_site: rules.is_site,
                nesting: rules.nesting,
                token_groups: rules.token_groups,
                named: Vec::with_capacity(group.members.len()),
                primary: people.with_primary_group(group.sid).to_vec(),
                distribution: group.distribution,
                ..Node::default()
            };
            let users = people.users_named(&group.members, source, judge);
            for (member, user) in group.members.into_iter().zip(users) {
                match people.resolve(member, source, user, judge) {
                    Ok(Named::Person(person)) => node.named.push(person),
                    Ok(Named::Misspelled(person)) => {
                        node.named.push(person);
                        let member = printable(member);
                        let why = "it is not the user's own name, letter for letter, so gives no group; correct it";
                        findings.report(entry, format!("member {member}: {why}"));
                    }
                    Ok(Named::Excluded) => {}
                    Err(why) => {
                        findings.report(entry, format!("member {}: {why}", printable(member)))
                    }
                }
            }
            // A DN that names neither a user nor a group is a contact, a foreign principal or a
            // deleted entry.
            for dn in group.member_dns.into_iter().filter(|dn| !dn.is_empty()) {
                match people.with_dn(dn) {
                    Some(person) => node.by_dn.push(person),
                    None => node.children.extend(places.get(dn)),
                }
            }
            for &person in node.named.iter().chain(&node.by_dn).chain(&node.primary) {
                last_person = last_person.max(person);
            }
            nodes.push(node);
        }
        Self {
            nodes,
            has_token_groups: judge.has_token_groups,
            met_in: vec![0; last_person as usize + 1],
            walks: 0,
        }
    }

    /// The members of the group entry at `place`. A private group has no entry, and no members.
    pub(super) fn roll(&mut self, place: Option<usize>) -> Roll {
        let Some(place) = place else {
            return Roll::default();
        };
        let mut roll = self.walk(place, Walk::Listed);
        if self.has_token_groups {
            roll.by_token = Some(self.walk(place, Walk::Holders).listed);
        }
        roll
    }

    /// Everybody whom the group entry at `place` holds, at any depth. Access rules go by that.
    pub(super) fn at_any_depth(&mut self, place: usize) -> Vec<Person> {
        self.walk(place, Walk::AnyDepth).listed
    }

    /// Whether the group entry at `place` holds groups that lie too deep to be served as its own.
    pub(super) fn is_cut_short(&self, place: usize) -> bool {
        let count = |walk| {
            let visits = self.groups_below(place, walk);
            HashSet::from_iter(visits.iter().map(|visit| visit.place)).len()
        };
        !self.nodes[place].children.is_empty() && count(Walk::Holders) != count(Walk::AnyDepth)
    }

    /// The shortest way by which `person` gets the gid of the group entry at `start`: the places of
    /// the groups from the one that lists them up to that one.
    pub(super) fn path(&self, person: Person, start: usize) -> Option<Vec<usize>> {
        let below = self.groups_below(start, Walk::Holders);
        let lists_person = |visit: &Visit| {
            let mut lists = self.nodes[visit.place].lists(Walk::Holders);
            lists.any(|list| list.contains(&person))
        };
        let mut next = Some(below.iter().position(lists_person)?);
        let mut path = Vec::new();
        while let Some(index) = next {
            path.push(below[index].place);
            next = below[index].parent;
        }
        Some(path)
    }

    fn walk(&mut self, start: usize, walk: Walk) -> Roll {
        self.walks += 1;
        let mut roll = Roll::default();
        let mut is_first_list = true;
        for visit in self.groups_below(start, walk) {
            for list in self.nodes[visit.place].lists(walk) {
                roll.listed.reserve(list.len());
                for &person in list {
                    let met_in = &mut self.met_in[person as usize];
                    if *met_in != self.walks {
                        *met_in = self.walks;
                        roll.listed.push(person);
                    }
                }
                if std::mem::take(&mut is_first_list) {
                    roll.named = roll.listed.len();
                }
            }
        }
        roll
    }

    /// The group entry at `start`, and those whose members count as its own. They come level by
    /// level. A group comes again only if more levels count below it by a later path, so a cycle ends.
    fn groups_below(&self, start: usize, walk: Walk) -> Vec<Visit> {
        let passes_on = |node: &Node| !(node.goes_by_token(walk) && node.distribution);
        let mut visits = Vec::new();
        let levels = self.nodes[start].nesting;
        if passes_on(&self.nodes[start]) {
            visits.push(Visit {
                place: start,
                levels,
                parent: None,
            });
        }
        let mut most_levels = HashMap::from_iter([(start, levels)]);
        let mut index = 0;
        while let Some(&Visit { place, levels, .. }) = visits.get(index) {
            let node = &self.nodes[place];
            for &place in &node.children {
                let child = &self.nodes[place];
                if let Some(levels) = node.levels_below(child, levels, walk)
                    && most_levels.get(&place) < Some(&levels)
                    && passes_on(child)
                {
                    most_levels.insert(place, levels);
                    visits.push(Visit {
                        place,
                        levels,
                        parent: Some(index),
                    });
                }
            }
            index += 1;
        }
        visits
    }
}
