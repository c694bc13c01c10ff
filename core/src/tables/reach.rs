//! Which entries a change reaches: those whose records it may alter, and those needed to write
//! these records again.

use foldhash::{HashMap, HashSet};

use super::findings::Findings;
use super::groups;
use super::judge::{Judge, Name};
use super::records::Selection;
use crate::entries::{Entries, EntryKind, Packed, Terms, User};

/// The ways in which groups can refer to some users.
#[derive(Default)]
pub(super) struct References<'a> {
    pub names: HashSet<Name<'a>>,
    pub dns: HashSet<&'a [u8]>,
    /// The SIDs of primary groups.
    pub sids: HashSet<&'a [u8]>,
}

/// What a change did.
pub(super) struct Change<'a> {
    /// The copies that it removed or replaced.
    pub before: &'a Selection<'a>,
    /// The keys of the entries that it put.
    pub put: HashSet<&'a [u8]>,
    /// The users who came, went, or are now referred to in another way.
    pub moved_users: References<'a>,
}

#[derive(Default)]
pub(super) struct Reach<'a> {
    pub users: Vec<Packed<'a>>,
    pub groups: Vec<Packed<'a>>,
    /// Every name that one of these groups lists, or listed before the change.
    pub members: Vec<&'a [u8]>,
}

/// A group entry as it is now, or as it was before the change.
struct Node<'a> {
    entry: Packed<'a>,
    is_former: bool,
    is_changed: bool,
    holds_moved_user: bool,
    /// The places of the groups that it holds, and of those that hold it.
    children: Vec<usize>,
    parents: Vec<usize>,
}

/// `entries` are those after the change, and `findings` those from before it.
pub(super) fn reach<'a>(
    entries: &'a Entries,
    change: &Change<'a>,
    findings: &Findings,
    judge: &Judge,
) -> Reach<'a> {
    let nodes = nodes(nearby_groups(entries, change, findings), change, judge);
    let up = |starts| closure(&nodes, starts, |node| &node.parents);
    let down = |starts| closure(&nodes, starts, |node| &node.children);
    let places = |wanted: &dyn Fn(&Node) -> bool| -> Vec<usize> {
        let all = 0..nodes.len();
        all.filter(|&place| wanted(&nodes[place])).collect()
    };

    // A group is altered if it holds an altered one at any depth. To write it again takes all the
    // groups below it.
    let mut altered = up(places(&|node| node.is_changed || node.holds_moved_user));
    let mut written = down(altered.iter().copied().collect());
    // Groups that clash are settled together, and any user's private group may be among those that
    // lost.
    let contested = places(&|node| findings.is_contested(node.entry));
    if judge.rules.accounts.has_private_groups()
        || contested.iter().any(|place| written.contains(place))
    {
        altered.extend(contested);
        written = down(altered.iter().copied().collect());
    }
    // Those whose primary group it is matter if their gids may change, or a roster lists them.
    let has_roster =
        |node: &Node| findings.is_contested(node.entry) || !groups::is_servable(node.entry, judge);
    let with_primary_members = down(places(&|node| node.is_changed || has_roster(node)));

    let mut reach = Reach::default();
    let mut wanted = References::default();
    for &place in &written {
        let node = &nodes[place];
        let group = node.entry.group().expect("a node is a group");
        if !node.is_former {
            reach.groups.push(node.entry);
        }
        let names = group.members.iter().map(|name| judge.spelling(name));
        wanted.names.extend(names);
        reach.members.extend(group.members);
        wanted.dns.extend(group.member_dns);
        if judge.rules.token_groups
            && with_primary_members.contains(&place)
            && !group.sid.is_empty()
        {
            wanted.sids.insert(group.sid);
        }
    }
    let terms = wanted.terms().and(change.put.iter().copied());
    let mut users = entries.matching(&terms.and(findings.contested_keys()));
    users.retain(|&user| {
        user.kind() == EntryKind::User
            && (change.put.contains(user.key())
                || findings.is_contested(user)
                || wanted.refer_to(user, judge))
    });
    Reach { users, ..reach }
}

impl References<'_> {
    fn terms(&self) -> Terms {
        Terms::of(self.dns.union(&self.sids).copied())
            .and_names(self.names.iter().map(|name| &**name))
    }

    fn refer_to(&self, user: Packed, judge: &Judge) -> bool {
        if !self.dns.is_empty() && self.dns.contains(user.normalised_dn()) {
            return true;
        }
        let has_sid = |user: User| self.sids.contains(user.primary_sid);
        if !self.sids.is_empty() && user.user().is_some_and(has_sid) {
            return true;
        }
        if self.names.is_empty() {
            return false;
        }
        let (name, aliases) = user.names();
        self.has_name(name, judge) || aliases.into_iter().any(|alias| self.has_name(alias, judge))
    }

    fn has_name(&self, name: &[u8], judge: &Judge) -> bool {
        self.names.contains(&*judge.spelling(name))
    }
}

/// The groups that a change touches or that clash, with all those above them, and all those below
/// any of these. No other group can matter, and a few more do no harm.
fn nearby_groups<'a>(
    entries: &'a Entries,
    change: &Change<'a>,
    findings: &Findings,
) -> Vec<Packed<'a>> {
    let members = |entry: &Packed<'a>| entry.group().unwrap_or_default().member_dns;
    let former = change.before.of_kind(EntryKind::Group);
    let mut keys = HashSet::default();
    let mut unmet = |mut found: Vec<Packed<'a>>| {
        found.retain(|entry| entry.kind() == EntryKind::Group && keys.insert(entry.key()));
        found
    };

    let moved = change.moved_users.terms();
    let mut groups = unmet(entries.holding(&moved));
    let touched = moved.and(change.put.iter().copied());
    let touched = touched.and(findings.contested_keys());
    groups.extend(unmet(entries.matching(&touched)));

    let mut level = [former, &groups].concat();
    while let Some(dns) = dns_among(level.iter().map(|entry| entry.normalised_dn())) {
        let mut above = entries.holding(&Terms::of(dns.iter().copied()));
        above.retain(|entry| members(entry).iter().any(|dn| dns.contains(dn)));
        level = unmet(above);
        groups.extend(&level);
    }

    let mut level = [former, &groups].concat();
    while let Some(dns) = dns_among(level.iter().flat_map(members)) {
        let mut below = entries.matching(&Terms::of(dns.iter().copied()));
        below.retain(|entry| dns.contains(entry.normalised_dn()));
        level = unmet(below);
        groups.extend(&level);
    }
    groups
}

/// The DNs that are not empty, or `None` if there is none.
fn dns_among<'a>(dns: impl Iterator<Item = &'a [u8]>) -> Option<HashSet<&'a [u8]>> {
    let dns: HashSet<_> = dns.filter(|dn| !dn.is_empty()).collect();
    (!dns.is_empty()).then_some(dns)
}

/// The `present` groups, and then the copies of groups that the change removed or replaced.
fn nodes<'a>(present: Vec<Packed<'a>>, change: &Change<'a>, judge: &Judge) -> Vec<Node<'a>> {
    let former = change.before.of_kind(EntryKind::Group);
    let all = || present.iter().chain(former).copied().enumerate();
    let mut by_dn: HashMap<&[u8], Vec<usize>> = HashMap::default();
    for (place, entry) in all().filter(|(_, entry)| !entry.normalised_dn().is_empty()) {
        by_dn.entry(entry.normalised_dn()).or_default().push(place);
    }

    let moved = &change.moved_users;
    let mut nodes = Vec::new();
    for (place, entry) in all() {
        let group = entry.group().expect("a node is a group");
        let is_former = place >= present.len();
        // A DN that holds both a user and a group stands for the user, so a user who comes or goes
        // there changes that.
        let shares_moved_dn = moved.dns.contains(entry.normalised_dn());
        let is_moved = |name: &&[u8]| moved.has_name(name, judge);
        let children = group.member_dns.iter().filter_map(|dn| by_dn.get(dn));
        nodes.push(Node {
            entry,
            is_former,
            is_changed: is_former || shares_moved_dn || change.put.contains(entry.key()),
            holds_moved_user: moved.sids.contains(group.sid)
                || (!moved.names.is_empty() && group.members.iter().any(is_moved))
                || group.member_dns.iter().any(|dn| moved.dns.contains(dn)),
            children: children.flatten().copied().collect(),
            parents: Vec::new(),
        });
    }
    for place in 0..nodes.len() {
        for index in 0..nodes[place].children.len() {
            let child = nodes[place].children[index];
            nodes[child].parents.push(place);
        }
    }
    nodes
}

/// The nodes at `starts`, and all that `next` leads to from them.
fn closure(
    nodes: &[Node],
    mut starts: Vec<usize>,
    next: impl for<'n> Fn(&'n Node) -> &'n [usize],
) -> HashSet<usize> {
    let mut met = HashSet::default();
    while let Some(place) = starts.pop() {
        if met.insert(place) {
            starts.extend(next(&nodes[place]));
        }
    }
    met
}
