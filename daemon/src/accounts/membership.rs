//! Who is in which group, through names, DNs and groups within groups.

use foldhash::HashMap;
use nsswarm_proto::snapshot::{MAX_PAYLOAD, TooLarge};

use super::Findings;
use super::fields::{Judge, Name};
use super::groups::Group;
use super::users::User;
use crate::source::entries::{Body, Entry};
use crate::text::printable;

/// An index into `Membership::names`. The users come first, in their order.
type Person = u32;
/// A name and its gids.
type List<'a> = (Name<'a>, Vec<u32>);

/// A group entry, with a gid or without.
#[derive(Default)]
struct Node {
    named: Vec<Person>,
    linked: Vec<Person>,
    /// Those whose `primaryGroupID` this is. Only `token_groups` counts them.
    primary: Vec<Person>,
    children: Vec<usize>,
    distribution: bool,
}

pub struct Membership<'a> {
    names: Vec<Name<'a>>,
    user_count: usize,
    /// By the entry's place.
    nodes: HashMap<usize, Node>,
    nesting: u8,
    token_groups: bool,
    /// Each person's gids so far.
    lists: Vec<Vec<u32>>,
    total: usize,
    /// For each person, the last walk that met them.
    met_in: Vec<u32>,
    walks: u32,
}

impl<'a> Membership<'a> {
    pub fn new(entries: &'a [Entry<'a>], users: &[User<'a>], judge: &Judge, findings: &mut Findings) -> Self {
        let mut names: Vec<Name> = users.iter().map(|user| user.name.clone()).collect();
        let mut by_name: HashMap<Name, Person> = HashMap::with_capacity_and_hasher(users.len(), Default::default());
        let (mut by_link, mut by_primary) = (HashMap::default(), HashMap::<_, Vec<Person>>::default());
        for (user, person) in users.iter().zip(0..) {
            by_name.extend(user.aliases.iter().chain([&user.name]).map(|name| (name.clone(), person)));
            if !user.entry.link.is_empty() {
                by_link.insert(user.entry.link, person);
            }
            if judge.rules.token_groups && !user.detail.primary_sid.is_empty() {
                by_primary.entry(user.detail.primary_sid).or_default().push(person);
            }
        }
        let groups = || {
            entries.iter().enumerate().filter_map(|(place, entry)| match &entry.body {
                Body::Group(group) => Some((place, entry, group)),
                _ => None,
            })
        };
        let places: HashMap<&[u8], usize> = groups().map(|(place, entry, _)| (entry.link, place)).collect();

        let mut nodes = HashMap::default();
        for (place, entry, group) in groups() {
            let primary = by_primary.get(group.sid).cloned().unwrap_or_default();
            let mut node = Node { primary, distribution: group.distribution, ..Node::default() };
            for &member in &group.members {
                if let Some(&person) = by_name.get(&judge.spelling(member)) {
                    node.named.push(person);
                    continue;
                }
                // No directory user has the name, but a local account may.
                match judge.name(member) {
                    Ok(name) if judge.excludes_user(&name) => {}
                    Ok(name) if !name.contains(&b',') => {
                        node.named.push(names.len() as Person);
                        by_name.insert(name.clone(), names.len() as Person);
                        names.push(name);
                    }
                    Ok(_) => findings.report(
                        entry,
                        format!("member {}: the name holds a comma; list each apart", printable(member)),
                    ),
                    Err(why) => findings.report(entry, format!("member {}: {why}", printable(member))),
                }
            }
            // A DN that names neither a user nor a group is a contact, a foreign principal or a deleted entry.
            for link in group.links.iter().filter(|link| !link.is_empty()) {
                match by_link.get(link) {
                    Some(&person) => node.linked.push(person),
                    None => node.children.extend(places.get(link)),
                }
            }
            nodes.insert(place, node);
        }

        let mut lists: Vec<Vec<u32>> = users.iter().map(|user| Vec::from_iter(user.detail.displaced_gid)).collect();
        lists.resize(names.len(), Vec::new());
        let (nesting, token_groups, met_in) = (judge.rules.nesting, judge.rules.token_groups, vec![0; names.len()]);
        Self { names, user_count: users.len(), nodes, nesting, token_groups, lists, total: 0, met_in, walks: 0 }
    }

    /// Adds the group to its members' lists, and returns its member list: those that it names, in its own order, and
    /// then the others by name.
    pub fn enrol(&mut self, group: &Group) -> Result<Vec<&[u8]>, TooLarge> {
        let Some(place) = group.detail else { return Ok(Vec::new()) };
        let (mut listed, named) = self.walk(place, false);
        listed[named..].sort_unstable_by_key(|&person| &self.names[person as usize]);
        let by_token = self.token_groups.then(|| self.walk(place, true).0);
        let holders = by_token.as_ref().unwrap_or(&listed);
        self.total += holders.len();
        if self.total > MAX_PAYLOAD / size_of::<u32>() {
            return Err(TooLarge);
        }
        holders.iter().for_each(|&person| self.lists[person as usize].push(group.id));
        // A comma would read as two members.
        Ok(listed.iter().map(|&person| &*self.names[person as usize]).filter(|name| !name.contains(&b',')).collect())
    }

    /// Each member once, and how many of them the group names itself. Level by level, so that a group that several
    /// paths lead to counts at its least depth, and a cycle ends.
    fn walk(&mut self, start: usize, by_token: bool) -> (Vec<Person>, usize) {
        self.walks += 1;
        let mut members = Vec::new();
        let mut meet = |people: &[Person], members: &mut Vec<Person>| {
            let unmet =
                |&&person: &&Person| std::mem::replace(&mut self.met_in[person as usize], self.walks) != self.walks;
            members.extend(people.iter().filter(unmet));
        };
        meet(&self.nodes[&start].named, &mut members);
        let named = members.len();
        let (mut level, mut seen) = (vec![start], foldhash::HashSet::from_iter([start]));
        let mut depth = 0;
        while !level.is_empty() && (by_token || depth <= usize::from(self.nesting)) {
            for place in std::mem::take(&mut level) {
                let node = &self.nodes[&place];
                if by_token && node.distribution {
                    continue;
                }
                for people in [&node.named[..], &node.linked, if by_token { &node.primary } else { &[] }] {
                    meet(people, &mut members);
                }
                level.extend(node.children.iter().filter(|&&child| seen.insert(child)));
            }
            depth += 1;
        }
        (members, named)
    }

    /// The gids of each user, in the users' order; and of each other member, by name.
    pub fn finish(mut self) -> (Vec<Vec<u32>>, Vec<List<'a>>) {
        for gids in &mut self.lists {
            gids.sort_unstable();
            gids.dedup();
        }
        let others = self.names.drain(self.user_count..).zip(self.lists.drain(self.user_count..));
        let mut others: Vec<_> = others.filter(|(_, gids)| !gids.is_empty()).collect();
        others.sort_unstable();
        (self.lists, others)
    }
}
