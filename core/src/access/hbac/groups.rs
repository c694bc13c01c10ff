//! Finds which of the groups that HBAC rules name a user is in. A primary gid does not count.

use std::cell::{Cell, OnceCell, RefCell};

use foldhash::HashMap;
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::Picked;
use super::rulebook::GroupId;
use crate::access::{Facts, Roster};
use crate::payload::Payload;

/// Searching a roster for one name takes about as long as indexing this many of its bytes.
const BYTES_FOR_A_SEARCH: usize = 32;

/// The groups that a host's rules name.
pub(super) struct Groups<'a> {
    /// Those that have a roster.
    rosters: Vec<(GroupId, Record<'a>)>,
    /// How many more users are cheaper to search for in each roster than to look up in an index.
    searches_left: Cell<usize>,
    by_member: OnceCell<HashMap<&'a [u8], Vec<GroupId>>>,
    /// What each gid that was met stands for.
    by_gid: RefCell<HashMap<u32, Option<GroupId>>>,
}

impl<'a> Groups<'a> {
    pub(super) fn new(picked: &Picked, facts: &Facts<'a>) -> Self {
        let named = &picked.book.users.groups;
        let roster =
            |&id: &GroupId| Some((id, facts.logins.named(Section::Rosters, &named[id].0)?));
        let rosters = Vec::from_iter(picked.with_rosters.iter().filter_map(roster));
        let bytes: usize = rosters.iter().map(|(_, it)| it.extra().len()).sum();
        Self {
            searches_left: Cell::new(bytes / BYTES_FOR_A_SEARCH / rosters.len().max(1) + 1),
            rosters,
            by_member: OnceCell::new(),
            by_gid: RefCell::default(),
        }
    }

    /// The groups of the user with this served name.
    pub(super) fn of(&self, user: &[u8], facts: &Facts<'a>, picked: &Picked) -> Vec<GroupId> {
        let mut groups = self.by_roster(user);
        let list = facts.snapshot.named(Table::Members, user);
        let mut by_gid = self.by_gid.borrow_mut();
        for gid in list.iter().flat_map(Record::gids) {
            let group = by_gid.entry(gid).or_insert_with(|| {
                let group = facts.snapshot.find(Table::Groups, Key::Id(gid))?;
                picked.named_group(&key_without_roster(group, facts)?)
            });
            groups.extend(*group);
        }
        groups
    }

    fn by_roster(&self, user: &[u8]) -> Vec<GroupId> {
        if let Some(left) = self.searches_left.get().checked_sub(1) {
            self.searches_left.set(left);
            let own = self.rosters.iter().filter(|it| Roster::lists(it.1, user));
            return own.map(|&(id, _)| id).collect();
        }
        let by_member = self.by_member.get_or_init(|| {
            let mut by_member: HashMap<_, Vec<_>> = HashMap::default();
            for &(id, roster) in &self.rosters {
                for member in Roster::read(roster).members {
                    by_member.entry(member).or_default().push(id);
                }
            }
            by_member
        });
        by_member.get(user).cloned().unwrap_or_default()
    }
}

/// The groups that a host's rules name and that have a roster.
pub(super) fn with_rosters(picked: &Picked, logins: &Payload) -> Vec<GroupId> {
    let named = &picked.book.users.groups;
    // Most sites have few rosters, but some have one for each user's private group.
    let all = || logins.records(Section::Rosters);
    if all().nth(named.len()).is_none() {
        let keys = all().filter_map(Roster::hbac_key_in);
        return keys.filter_map(|key| picked.named_group(key)).collect();
    }
    let has_roster = |&id: &GroupId| logins.named(Section::Rosters, &named[id].0).is_some();
    let ids = (0..named.len()).filter(|&id| picked.names_group(id));
    ids.filter(has_roster).collect()
}

/// The `group_key` of a served group, if the holders of its gid are exactly its members.
pub(super) fn key_without_roster(group: Record, facts: &Facts) -> Option<Vec<u8>> {
    if facts.rules.has_all_rosters {
        return None;
    }
    let key = facts.hbac_key(group)?;
    let roster = facts.logins.named(Section::Rosters, &key);
    roster.is_none().then_some(key)
}
