//! Which entries a change reaches: those whose records it may alter, and those needed to write
//! these records again.

use foldhash::HashSet;

use super::findings::Findings;
use super::graph::{Graph, GroupCopy, nearby_groups};
use super::judge::{Judge, Name};
use super::rivals::Rivals;
use super::settle::is_renamed;
use super::{groups, rosters};
use crate::entries::{Entries, EntryKind, Group, Packed, Terms};
use crate::list_edit::ListEdit;
use crate::packed::SourceId;

/// The ways in which groups can refer to some users.
#[derive(Default)]
pub(super) struct References<'a> {
    /// The users themselves, by their sources and their names.
    pub users: HashSet<(SourceId, Name<'a>)>,
    pub names: HashSet<Name<'a>>,
    pub dns: HashSet<&'a [u8]>,
    /// The SIDs of primary groups.
    pub sids: HashSet<&'a [u8]>,
}

/// What a change did.
pub(super) struct Change<'a> {
    /// The copies of groups that it removed or replaced.
    pub former_groups: &'a [Packed<'a>],
    /// The keys of the groups that have got a gid to serve, have lost it, or have another.
    pub renumbered: HashSet<&'a [u8]>,
    /// The keys of the entries that it put.
    pub put: HashSet<&'a [u8]>,
    /// The users who came, went, or are now referred to in another way.
    pub moved_users: References<'a>,
}

/// Which members of the groups that it writes again an update looks up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum MemberScope {
    /// Only those whom the change concerns. See `splice`.
    Concerned,
    All,
}

pub(super) struct Reach<'a> {
    /// The users and groups whose records are written again.
    pub accounts: Vec<Packed<'a>>,
    /// With `MemberScope::All`, the other users whom those groups list. Only their names are needed.
    pub bystanders: Vec<Packed<'a>>,
    /// The names that have joined or left a group, as the group spells them.
    pub members: Vec<&'a [u8]>,
}

/// `rivals` has the entries that the change put or may have unsettled. `entries` are those after
/// the change, and `findings` those from before it.
pub(super) fn reach<'a>(
    entries: &'a Entries,
    change: &Change<'a>,
    mut rivals: Rivals<'a>,
    findings: &Findings,
    judge: &Judge,
    member_scope: MemberScope,
) -> Reach<'a> {
    // Each group that is written again has members, and each of those accounts may have rivals that
    // are groups. That seldom takes a second round.
    loop {
        let is_group = |entry: &Packed| entry.kind() == EntryKind::Group;
        let settled = Vec::from_iter(rivals.found.iter().copied().filter(is_group));
        let nearby = nearby_groups(entries, settled, change);
        let graph = Graph::new(nearby, change.former_groups);

        let moved = &change.moved_users;
        let is_altered = |copy: &GroupCopy| {
            copy.is_former
                || change.put.contains(copy.entry.key())
                || change.renumbered.contains(copy.entry.key())
                || moved.are_in(copy, judge)
        };
        // A group is altered if it holds an altered one at any depth. To write it again takes all
        // the groups below it.
        let mut altered = graph.above(graph.places(is_altered));
        altered.extend(graph.places(|copy| rivals.has(copy.entry)));
        let written = graph.below(altered);
        let written = Vec::from_iter(graph.copies(&written).filter(|copy| !copy.is_former));

        let joiners = joiners_and_leavers(&graph, change, judge);
        let mut accounts = joiners.users(entries, &rivals, judge);
        accounts.extend(written.iter().map(|copy| copy.entry));
        rivals.add(accounts);

        let mut bystanders = Vec::new();
        if member_scope == MemberScope::All {
            // A user who was left out in whole or in part must be judged again. A renamed one may
            // have lost their old name with no report.
            let listed =
                all_members(&graph, &written, &rivals, judge).users(entries, &rivals, judge);
            let doubtful;
            (doubtful, bystanders) = listed
                .into_iter()
                .partition(|&it| findings.has(it) || is_renamed(it));
            rivals.add(doubtful);
        } else {
            // A DN that holds both a user and a group stands for the user.
            let mut listed = Listed::default();
            listed
                .dns
                .extend(written.iter().map(|copy| copy.entry.normalised_dn()));
            listed.dns.retain(|dn| !dn.is_empty());
            rivals.add(listed.users(entries, &rivals, judge));
        }

        if rivals.found.iter().copied().filter(is_group).count() == written.len() {
            bystanders.retain(|&user| !rivals.has(user));
            return Reach {
                accounts: rivals.found,
                bystanders,
                members: joiners.names,
            };
        }
    }
}

/// Some members, as groups list them.
#[derive(Default)]
struct Listed<'a> {
    names: Vec<&'a [u8]>,
    dns: Vec<&'a [u8]>,
    /// The SIDs of groups, which stand for the users whose primary groups they are.
    sids: Vec<&'a [u8]>,
}

impl<'a> Listed<'a> {
    fn add_members(&mut self, group: &Group<'a>) {
        self.names.extend(&group.members);
        self.dns.extend(&group.member_dns);
    }

    /// The users among them, and a few others. Each comes once.
    fn users(&self, entries: &'a Entries, rivals: &Rivals, judge: &Judge) -> Vec<Packed<'a>> {
        let mut terms = Terms::of(self.dns.iter().copied()).and_names(self.names.iter().copied());
        // A group may list the user of another source by a served name.
        for name in self.names.iter().filter(|_| !judge.has_plain_names) {
            terms = rivals.with_claimants_of(terms, &judge.spelling(name));
        }
        let mut users = entries.matching(&terms);
        if judge.has_token_groups && !self.sids.is_empty() {
            users.extend(entries.with_primary_group(&Terms::of(self.sids.iter().copied())));
            users.sort_unstable_by_key(|user| user.bytes().as_ptr());
            users.dedup_by_key(|user| user.bytes().as_ptr());
        }
        users.retain(|entry| entry.kind() == EntryKind::User);
        users
    }
}

/// Everybody whom the `written` groups list, or their rosters would.
fn all_members<'a>(
    graph: &Graph<'a>,
    written: &[&GroupCopy<'a>],
    rivals: &Rivals<'a>,
    judge: &Judge,
) -> Listed<'a> {
    let mut listed = Listed::default();
    for copy in written {
        listed.add_members(&copy.group);
    }
    // A roster lists those whose primary group it is, too.
    let may_have_roster = |copy: &GroupCopy| {
        let is_rival = |other: &Packed| other.key() != copy.entry.key();
        rosters::may_be_needed_when_served(copy.entry, &copy.group, judge)
            || !groups::is_servable(copy.entry, judge)
            || rivals.of(&[copy.entry]).iter().any(is_rival)
    };
    if judge.has_token_groups {
        let with_rosters = graph.places(|copy| rivals.has(copy.entry) && may_have_roster(copy));
        let below = graph.below(with_rosters);
        listed
            .sids
            .extend(graph.copies(&below).map(|it| it.group.sid));
    }
    listed
}

/// The members whose lists of gids the change of a group may alter.
///
/// Where only a group's member lists differ, those are the members that differ. Otherwise they are
/// all that the group holds or held, at any depth.
fn joiners_and_leavers<'a>(graph: &Graph<'a>, change: &Change<'a>, judge: &Judge) -> Listed<'a> {
    let mut listed = Listed::default();
    let mut whole = graph.places(|copy| {
        // A DN that holds both a user and a group stands for the user, so a user who comes or goes
        // there changes that.
        change.moved_users.dns.contains(copy.entry.normalised_dn())
            || change.renumbered.contains(copy.entry.key())
    });
    for versions in graph.changed(&change.put) {
        let identity = |copy: &GroupCopy<'a>| {
            let Group {
                sid, distribution, ..
            } = copy.group;
            (copy.entry.normalised_dn(), sid, distribution)
        };
        match Vec::from_iter(graph.copies(&versions))[..] {
            [one, other] if identity(one) == identity(other) => {
                let names = ListEdit::between(&one.group.members, &other.group.members);
                let dns = ListEdit::between(&one.group.member_dns, &other.group.member_dns);
                listed
                    .names
                    .extend(names.removed.into_iter().chain(names.added));
                for dn in dns.removed.into_iter().chain(dns.added) {
                    listed.dns.push(dn);
                    whole.extend(graph.with_dn(dn));
                }
            }
            _ => whole.extend(versions),
        }
    }
    for copy in graph.copies(&graph.below(whole)) {
        listed.add_members(&copy.group);
        if judge.has_token_groups {
            listed.sids.push(copy.group.sid);
        }
    }
    listed
}

impl References<'_> {
    pub(super) fn terms(&self) -> Terms {
        Terms::of(self.dns.union(&self.sids).copied())
            .and_names(self.names.iter().map(|name| &**name))
    }

    /// Whether the group holds any of these users, or shares a DN with one.
    fn are_in(&self, GroupCopy { entry, group, .. }: &GroupCopy, judge: &Judge) -> bool {
        let is_named = |name: &&[u8]| self.names.contains(&*judge.spelling(name));
        self.sids.contains(group.sid)
            || self.dns.contains(entry.normalised_dn())
            || (!self.names.is_empty() && group.members.iter().any(is_named))
            || (!self.dns.is_empty() && group.member_dns.iter().any(|dn| self.dns.contains(dn)))
    }
}
