//! Writes a group again without looking up the members whom a change does not concern.
//!
//! The groups are *narrowed* to the members that it concerns, and go through the usual code. The
//! short member list that results is then spliced into the list that was served before. That is
//! exact only for ordinary groups, so each step checks what it relies on. Where a check fails, the
//! update looks up every member.

use std::cell::Cell;

use foldhash::{HashMap, HashSet};
use nsswarm_proto::{Section, Table};

use super::findings::Findings;
use super::groups;
use super::judge::{Judge, Name};
use super::records::Selection;
use super::users;
use crate::access::Roster;
use crate::entries::{Entries, EntryKind, Group, Packed};
use crate::kinds;
use crate::payload::Payload;

/// A member list, as a group's entry or its record has it.
type List<'a> = Vec<&'a [u8]>;

/// What a splice starts from.
pub(super) struct Before<'a> {
    pub snapshot: &'a Payload,
    pub logins: Option<&'a Payload>,
    pub findings: &'a Findings,
    /// The copies of groups that the change removed or replaced.
    pub groups: &'a [Packed<'a>],
    /// The keys of the groups whose earlier records are of no use. All their members are concerned.
    pub renumbered: &'a HashSet<&'a [u8]>,
}

pub(super) struct Splice<'a> {
    before: Before<'a>,
    judge: &'a Judge<'a>,
    entries: Vec<Packed<'a>>,
    /// The same groups, by key.
    groups: HashMap<&'a [u8], Group<'a>>,
    /// Whether the groups list their members by DN. If not, they list them by name.
    by_dn: bool,
    /// The names and the DNs of the members that the change concerns.
    names: HashSet<Name<'a>>,
    dns: HashSet<&'a [u8]>,
    /// What the concerned users are served as, or were before.
    served_names: HashSet<Vec<u8>>,
    has_failed: Cell<bool>,
}

impl<'a> Splice<'a> {
    /// The change concerns the accounts in `selection` and the members in `names`. `None` if the
    /// groups list some members by name and some by DN, or if there is a report about one of them,
    /// which may be about any member, or if one may have to make way for a private group, which
    /// depends on all its members.
    pub(super) fn new(
        before: Before<'a>,
        selection: &Selection<'a>,
        mut names: HashSet<Name<'a>>,
        judge: &'a Judge<'a>,
    ) -> Option<Self> {
        let decoded = |entry: &Packed<'a>| Some((entry.key(), entry.group()?));
        let entries = selection.of_kind(EntryKind::Group);
        if entries.iter().any(|&entry| before.findings.has(entry)) {
            return None;
        }
        let groups = HashMap::from_iter(entries.iter().filter_map(decoded));
        let former = Vec::from_iter(before.groups.iter().filter_map(|entry| entry.group()));
        let all = || groups.values().chain(&former);
        let by_dn = all().any(|group| !group.member_dns.is_empty());
        if by_dn && all().any(|group| !group.members.is_empty()) {
            return None;
        }
        if judge.has_private_groups && has_namesake_with_other_id(selection, groups.values(), judge)
        {
            return None;
        }
        for &user in selection.of_kind(EntryKind::User) {
            let (name, aliases) = user.names();
            for name in aliases.into_iter().chain([name]) {
                names.insert(judge.spelling(name));
                if !judge.has_plain_names {
                    names.extend(
                        judge
                            .of(user)
                            .accounts
                            .lookup_names(name)
                            .into_iter()
                            .map(Name::Owned),
                    );
                }
            }
        }
        let dns = selection.accounts().into_iter().map(Packed::normalised_dn);
        Some(Self {
            before,
            judge,
            entries: entries.into(),
            groups,
            by_dn,
            names,
            dns: dns.collect(),
            served_names: HashSet::default(),
            has_failed: Cell::new(false),
        })
    }

    /// The groups, each with only the members that the change concerns.
    pub(super) fn narrowed(&self) -> Entries {
        let mut narrowed = Entries::default();
        for entry in &self.entries {
            let group = &self.groups[entry.key()];
            let names = group.members.iter().filter(|name| self.concerns(name));
            let dns = group.member_dns.iter().filter(|dn| self.dns.contains(*dn));
            let lists = [names.copied().collect(), dns.copied().collect()];
            narrowed.push_merged(
                &entry.with_members(lists).expect("it is a group"),
                b"",
                entry.source(),
            );
        }
        narrowed
    }

    /// Notes the concerned users, as they are served now or were before the change.
    pub(super) fn note_users(&mut self, users: &[users::Admitted]) {
        let names = users.iter().map(|user| user.served_name().to_vec());
        self.served_names.extend(names);
    }

    /// The whole member list of a group, where `narrow` is that of its narrowed entry.
    pub(super) fn members<'s>(&'s self, group: &groups::Admitted, narrow: List<'s>) -> List<'s> {
        let key = group.entry.key();
        let is_private = group.detail.is_none();
        if is_private || self.before.renumbered.contains(key) {
            return narrow;
        }
        let whole = match self.served_before(group.id) {
            Some(served) if self.by_dn => Some(self.merged(served, narrow)),
            Some(served) => self.in_own_order(key, served, narrow),
            None => None,
        };
        self.has_failed.update(|so_far| so_far || whole.is_none());
        whole.unwrap_or_default()
    }

    /// The same for the roster whose record has this name. A new roster cannot be spliced.
    pub(super) fn roster<'s>(&'s self, record_name: &[u8], narrow: List<'s>) -> List<'s> {
        let logins = self.before.logins;
        match logins.and_then(|it| it.named(Section::Rosters, record_name)) {
            Some(earlier) => self.merged(Roster::read(earlier).members, narrow),
            None => {
                self.has_failed.set(true);
                narrow
            }
        }
    }

    /// Whether a list that `members` or `roster` gave is wrong.
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    fn concerns(&self, member: &[u8]) -> bool {
        self.names.contains(&*self.judge.spelling(member))
    }

    /// The members in the earlier record with this gid. `None` if several groups shared it.
    fn served_before(&self, gid: u32) -> Option<List<'a>> {
        let mut sharers = self.before.snapshot.sharers(Table::Groups, gid);
        match (sharers.next(), sharers.next()) {
            (Some(record), None) => Some(kinds::members(record)),
            _ => None,
        }
    }

    /// Members by DN are served in the order of their names.
    fn merged<'s>(&self, mut served: List<'s>, narrow: List<'s>) -> List<'s> {
        served.retain(|name| !self.served_names.contains(*name));
        served.extend(narrow);
        // This sort merges two runs in one pass.
        served.sort();
        served
    }

    /// Members by name are served in the group's own order. That tells which served name belongs to
    /// which member, unless one was left out, as a repeated or an excluded one is.
    fn in_own_order<'s>(&self, key: &[u8], served: List<'s>, narrow: List<'s>) -> Option<List<'s>> {
        let members = &self.groups[key].members;
        let former = self.before.groups.iter().find(|entry| entry.key() == key);
        let former = former.and_then(|entry| entry.group());
        let former_members = former.as_ref().map_or(members, |group| &group.members);
        if former_members.len() != served.len() {
            return None;
        }
        let pairs = former_members.iter().zip(served);
        let mut others = pairs
            .filter(|(member, _)| !self.concerns(member))
            .peekable();
        let mut concerned = narrow.into_iter();
        let mut whole = Vec::with_capacity(members.len());
        for member in members {
            whole.push(match others.next_if(|(other, _)| *other == member) {
                Some((_, name)) => name,
                None => concerned.next()?,
            });
        }
        (others.next().is_none() && concerned.next().is_none()).then_some(whole)
    }
}

/// Whether one of the groups has the name of a user of the selection, and not their uid as its gid.
fn has_namesake_with_other_id<'g>(
    selection: &Selection,
    groups: impl Iterator<Item = &'g Group<'g>>,
    judge: &Judge,
) -> bool {
    let mut gids: HashMap<Name, Vec<_>> = HashMap::default();
    for group in groups {
        gids.entry(judge.spelling(group.name))
            .or_default()
            .extend(group.gid);
    }
    let users = selection.of_kind(EntryKind::User).iter();
    users.filter_map(|entry| entry.user()).any(|user| {
        let mut own = gids.get(&*judge.spelling(user.name)).into_iter().flatten();
        own.any(|&gid| gid != user.uid)
    })
}
