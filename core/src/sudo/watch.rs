//! Tells from a delta whether a file may be out of date, without looking at any other account.

use std::collections::BTreeSet;

use foldhash::HashSet;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Part, Section, Table};

use crate::access::{Facts, GroupSource, Roster};
use crate::delta::Delta;
use crate::edition::{Edition, Sidecar};
use crate::payload::Payload;

/// The accounts that bear on a file, or would if they existed.
#[derive(Clone, Debug, Default)]
pub(super) struct Watch {
    /// Of users, groups and netgroups alike, in lower case.
    names: HashSet<String>,
    pub uids: HashSet<u32>,
    pub gids: HashSet<u32>,
    /// Those of which every user does.
    pub sources: BTreeSet<String>,
    /// Whether a group's served list of members does too.
    pub has_member_lists: bool,
}

/// All that a file can show of one user.
#[derive(PartialEq)]
struct Imprint<'a> {
    uid: u32,
    original_uid: Option<u32>,
    names: Vec<Vec<u8>>,
    source: String,
    is_gone: bool,
    gids: Vec<u32>,
    sharers: Vec<&'a [u8]>,
}

/// All that a file can show of one group: its gid, its names, its source and its listed members.
type GroupImprint<'a> = (u32, Vec<Vec<u8>>, GroupSource<'a>, Vec<&'a [u8]>);

impl Watch {
    pub(super) fn add_name(&mut self, name: impl AsRef<[u8]>) {
        self.names.insert(key(name.as_ref()));
    }

    fn has_name(&self, name: &[u8]) -> bool {
        self.names.contains(&key(name))
    }

    pub(super) fn is_touched(&self, old: &Edition, new: &Edition, delta: &Delta) -> bool {
        let of_snapshot = |table| delta.pairs(None, Part::Table(table)).into_keys();
        let of_logins = |section: Section| {
            delta
                .pairs(Some(Sidecar::Logins), section.into())
                .into_keys()
        };
        let (before, after) = match (Facts::of(old), Facts::of(new)) {
            (Some(before), Some(after)) => (before, after),
            (before, after) => return before.is_some() != after.is_some(),
        };
        if before.rules != after.rules || old.snapshot.shape() != new.snapshot.shape() {
            return true;
        }
        let mut users = of_snapshot(Table::Users)
            .chain(of_snapshot(Table::Members))
            .chain(of_logins(Section::Permits));
        let mut groups = of_snapshot(Table::Groups).chain(of_logins(Section::GroupSources));
        let is_named_roster = |name: &[u8], facts: &Facts| {
            let roster = facts.logins.named(Section::Rosters, name);
            let names = |it| Roster::names_in(it).chain(Roster::original_names_in(it));
            roster
                .into_iter()
                .flat_map(names)
                .any(|name| self.has_name(name))
        };
        users.any(|name| self.user(&before, name) != self.user(&after, name))
            || groups.any(|name| self.group(&before, name) != self.group(&after, name))
            || of_logins(Section::Rosters)
                .any(|it| is_named_roster(it, &before) || is_named_roster(it, &after))
            || of_snapshot(Table::Netgroups).any(|name| self.has_name(name))
    }

    /// `None` if there is no such user, or the file is the same without them.
    fn user<'a>(&self, facts: &Facts<'a>, name: &[u8]) -> Option<Imprint<'a>> {
        let snapshot = facts.snapshot;
        let user = snapshot.exactly_named(Table::Users, name)?;
        let permit = facts.permit(name);
        let mut gids = Vec::from_iter(permit.primary_gid);
        gids.extend(user.user().ok().map(|user| user.gid));
        gids.extend(
            snapshot
                .named(Table::Members, name)
                .iter()
                .flat_map(Record::gids),
        );
        gids.retain(|gid| self.gids.contains(gid));
        let mut names = names(snapshot, Table::Users, user);
        names.extend(permit.original_name.iter().chain(&permit.new_name).cloned());
        let imprint = Imprint {
            uid: user.id(),
            original_uid: permit.original_uid,
            names,
            source: facts.source_of(&permit).into(),
            is_gone: permit.is_gone,
            gids,
            sharers: snapshot
                .sharers(Table::Users, user.id())
                .map(|it| it.name())
                .collect(),
        };
        let has_bearing = imprint.is_gone
            || imprint.sharers.len() > 1
            || !imprint.gids.is_empty()
            || self.uids.contains(&imprint.uid)
            || imprint
                .original_uid
                .is_some_and(|uid| self.uids.contains(&uid))
            || self.sources.contains(&imprint.source)
            || imprint.names.iter().any(|name| self.has_name(name));
        has_bearing.then_some(imprint)
    }

    /// A group's imprint, if a rule names it. Its members are mostly seen among the users.
    fn group<'a>(&self, facts: &Facts<'a>, name: &[u8]) -> Option<GroupImprint<'a>> {
        let group = facts.snapshot.exactly_named(Table::Groups, name)?;
        let names = names(facts.snapshot, Table::Groups, group);
        let is_named = names.iter().any(|name| self.has_name(name));
        if !is_named {
            return None;
        }
        let members = match self.has_member_lists {
            true => crate::kinds::members(group),
            false => Vec::new(),
        };
        Some((
            group.id(),
            names,
            GroupSource::of(group, facts.logins),
            members,
        ))
    }
}

fn names(snapshot: &Payload, table: Table, account: Record) -> Vec<Vec<u8>> {
    let aliases = snapshot.aliases_of(table.into(), account);
    [account.name()]
        .into_iter()
        .chain(aliases)
        .map(Vec::from)
        .collect()
}

fn key(name: &[u8]) -> String {
    // Upper case first, so that letters with two lower cases become one.
    String::from_utf8_lossy(name).to_uppercase().to_lowercase()
}
