//! Makes the next edition from the one before, redoing only what a change touches.
//!
//! The entries that the change reaches go through the same code as a full build, and their records
//! replace the old ones. The result has the records of a full build, byte for byte.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::TooLarge;
use nsswarm_proto::{Part, Section, Table};

use super::findings::Findings;
use super::judge::{Judge, Name};
use super::membership::Outside;
use super::reach::{Change, MemberScope, Reach, References, reach};
use super::records::{self, Accounts, Selection, Writers};
use super::rivals::Rivals;
use super::settle::Account;
use super::splice::{Before, Splice};
use super::{Built, Payloads, Rules, groups, rosters, users};
use crate::delta::{Delta, PayloadDelta, Scope};
use crate::edition::Sidecar;
use crate::entries::{Entries, EntryKind, Packed};
use crate::kinds::{self, Kind, Made};
use crate::payload::Payload;
use crate::payload::slots::Position;

/// `earlier` was built under `rules`. Since then the copies in `removed` went and those in `put`
/// came, which gave `entries`. `None` if `member_scope` does not suffice for this change.
pub(super) fn update(
    earlier: &Built,
    entries: &Entries,
    removed: &Entries,
    put: &Entries,
    rules: &Rules,
    member_scope: MemberScope,
) -> Result<Option<(Built, Delta)>, TooLarge> {
    let judge = Judge::new(rules);
    let snapshot = &*earlier.edition.snapshot;
    let before = Selection::of(removed.packed());
    let after = Selection::of(put.packed());
    let put_keys = HashSet::from_iter(after.iter().map(Packed::key));

    // The accounts that the change may have unsettled, as they were served before it and after.
    let mut rivals = Rivals::new(entries, snapshot, &earlier.findings, &judge);
    rivals.add(after.accounts());
    rivals.add(rivals.of(&before.accounts()));
    let unchanged = rivals
        .found
        .iter()
        .filter(|it| !put_keys.contains(it.key()));
    let admitted = |entries| Accounts::admit(&entries, &judge, &mut Findings::default());
    let served_before = admitted(Selection::of(before.iter().chain(unchanged.copied())));
    let served_after = admitted(Selection::of(rivals.found.iter().copied()));

    let change = Change {
        former_groups: before.of_kind(EntryKind::Group),
        renumbered: renumbered(&served_before.groups, &served_after.groups),
        put: put_keys,
        moved_users: moved(&served_before.users, &served_after.users, &judge),
    };
    let update = Update {
        earlier,
        entries,
        before: &before,
        after: &after,
        served_before: &served_before,
        change: &change,
        judge: &judge,
    };
    let reach = reach(
        entries,
        &change,
        rivals,
        &earlier.findings,
        &judge,
        member_scope,
    );
    update.finish(reach, member_scope)
}

/// A change, and what is known of it before any group's members are looked up.
struct Update<'a> {
    earlier: &'a Built,
    entries: &'a Entries,
    /// The copies that went, and those that came.
    before: &'a Selection<'a>,
    after: &'a Selection<'a>,
    /// The accounts that the change may have unsettled, as they were served before it.
    served_before: &'a Accounts<'a>,
    change: &'a Change<'a>,
    judge: &'a Judge<'a>,
}

impl<'a> Update<'a> {
    fn finish(
        &self,
        reach: Reach<'a>,
        member_scope: MemberScope,
    ) -> Result<Option<(Built, Delta)>, TooLarge> {
        let Self {
            earlier,
            change,
            judge,
            ..
        } = *self;
        let snapshot = &*earlier.edition.snapshot;
        let mut selection = self.selection(reach.accounts);
        let members = reach.members.iter().map(|name| judge.spelling(name));
        let moved_names = &change.moved_users.names;
        let non_directory = HashSet::from_iter(members.chain(moved_names.iter().cloned()));

        let mut splice = None;
        let narrowed;
        if member_scope == MemberScope::Concerned {
            let before = Before {
                snapshot,
                logins: earlier.edition.sidecar(Sidecar::Logins).map(Arc::as_ref),
                findings: &earlier.findings,
                groups: change.former_groups,
                renumbered: &change.renumbered,
            };
            let Some(new) = Splice::new(before, &selection, non_directory.clone(), judge) else {
                return Ok(None);
            };
            narrowed = splice.insert(new).narrowed();
            selection.replace(EntryKind::Group, narrowed.packed().collect());
        }

        let mut findings = Findings::default();
        let mut accounts = Accounts::admit(&selection, judge, &mut findings);
        if let Some(splice) = &mut splice {
            splice.note_users(&self.served_before.users);
            splice.note_users(&accounts.users);
        }
        let groups = [&selection, self.before].map(|entries| entries.of_kind(EntryKind::Group));
        let rosters = groups.concat().into_iter().map(rosters::record_name);
        let redone = Redone {
            snapshot,
            uids: ids(accounts.users.iter().chain(&self.served_before.users)),
            gids: ids(accounts.groups.iter().chain(&self.served_before.groups)),
            non_directory,
            rosters: rosters.collect(),
            former_members: &reach.members,
            moved: &change.moved_users,
            splice: splice.as_ref(),
            has_linked: selection.linked.is_some(),
        };
        accounts.add_bystanders(&reach.bystanders, judge);
        let writers = records::write(&selection, &accounts, &redone, judge, &mut findings)?;
        if splice.as_ref().is_some_and(Splice::has_failed) {
            return Ok(None);
        }
        let (payloads, delta) = self.payloads(&writers, &redone)?;

        let touched = || selection.iter().chain(self.before.iter());
        let mut skipped = Arc::clone(&earlier.edition.skipped);
        let mut all_findings = Arc::clone(&earlier.findings);
        if all_findings.differs(touched(), &findings) {
            Arc::make_mut(&mut all_findings).replace(touched(), findings);
            skipped = Arc::new(all_findings.skipped());
        }
        Ok(Some((Built::new(payloads, skipped, all_findings), delta)))
    }

    /// These accounts, and the other entries whose records are written again.
    fn selection(&self, accounts: Vec<Packed<'a>>) -> Selection<'a> {
        let mut selection = Selection::of(accounts.into_iter());
        selection.add(self.after.of_kind(EntryKind::Unusable).iter().copied());
        for kind in kinds::served(self.judge.rules) {
            if let Made::Whole(entry_kinds, _) = kind.made
                && entry_kinds.iter().any(|&it| self.is_changed(it))
            {
                for &entry_kind in entry_kinds {
                    selection.replace(entry_kind, self.entries.of_kind(entry_kind).collect());
                }
            }
        }
        let [before, after] = [self.before, self.after].map(|it| Vec::from_iter(it.iter()));
        let mut linked_kinds = Vec::new();
        for kind in kinds::served(self.judge.rules) {
            if let Made::Linked {
                kind, is_reached, ..
            } = kind.made
            {
                linked_kinds.push(kind);
                if is_reached(self.entries, &before, &after) {
                    selection.linked = Some(self.entries);
                }
            }
        }
        if selection.linked.is_some() {
            for kind in linked_kinds {
                selection.replace(kind, self.entries.of_kind(kind).collect());
            }
        }
        selection
    }

    fn is_changed(&self, kind: EntryKind) -> bool {
        !self.before.of_kind(kind).is_empty() || !self.after.of_kind(kind).is_empty()
    }

    /// The earlier payloads with the records that were written again.
    fn payloads(&self, writers: &Writers, redone: &Redone) -> Result<(Payloads, Delta), TooLarge> {
        let mut payloads = Vec::new();
        let mut delta = Delta::default();
        for (&sidecar, writer) in writers {
            let old = self.earlier.edition.payload(sidecar);
            let old = old.expect("the same rules serve the same sidecars");
            let is_changed = |kind| self.is_changed(kind);
            let scope = |part| redone.scope(kinds::of_part(sidecar, part), &is_changed);
            match PayloadDelta::replace(sidecar, old, writer, scope)? {
                Some((new, step)) => {
                    payloads.push((sidecar, Arc::new(new)));
                    delta.push(step);
                }
                None => payloads.push((sidecar, Arc::clone(old))),
            }
        }
        Ok((payloads, delta))
    }
}

fn ids<'a, D: 'a>(accounts: impl Iterator<Item = &'a Account<'a, D>>) -> HashSet<u32> {
    accounts.map(|account| account.id).collect()
}

/// The keys of the group entries that are not served under the same gid on both sides.
fn renumbered<'a>(
    served_before: &[groups::Admitted<'a>],
    served_after: &[groups::Admitted<'a>],
) -> HashSet<&'a [u8]> {
    let [served_before, served_after] = [served_before, served_after].map(|groups| {
        let with_entries = groups.iter().filter(|group| group.detail.is_some());
        HashSet::from_iter(with_entries.map(|group| (group.entry.key(), group.id)))
    });
    served_before
        .symmetric_difference(&served_after)
        .map(|&(key, _)| key)
        .collect()
}

/// The references to the users whose groups may differ. An edit of a shell or a home moves nobody.
fn moved<'a>(
    served_before: &[users::Admitted<'a>],
    served_after: &[users::Admitted<'a>],
    judge: &Judge,
) -> References<'a> {
    let identity = |user: &users::Admitted<'a>| {
        let mut names: Vec<Name> = user.names().cloned().collect();
        names.extend(user.detail.original_name.map(|name| judge.spelling(name)));
        if let Some(served) = &user.served {
            names.push(Name::Owned(judge.spelling(&served.name).into()));
            names.extend(user.served_aliases().iter().cloned());
        }
        let (spelling, _) = user.entry.names();
        (
            names,
            user.entry.normalised_dn(),
            user.detail,
            (user.source, spelling),
        )
    };
    let served_before: HashSet<_> = served_before.iter().map(identity).collect();
    let served_after: HashSet<_> = served_after.iter().map(identity).collect();
    let mut references = References::default();
    for (names, dn, ties, (source, _spelling)) in served_before.symmetric_difference(&served_after)
    {
        references.users.insert((*source, names[0].clone()));
        references.names.extend(names.iter().cloned());
        if !dn.is_empty() {
            references.dns.insert(dn);
        }
        if !ties.primary_sid.is_empty() {
            references.sids.insert(ties.primary_sid);
        }
    }
    references
}

/// The accounts and rosters whose records an update writes again, or removes.
struct Redone<'a> {
    /// The snapshot from before the change.
    snapshot: &'a Payload,
    uids: HashSet<u32>,
    gids: HashSet<u32>,
    non_directory: HashSet<Name<'a>>,
    rosters: Vec<Vec<u8>>,
    former_members: &'a [&'a [u8]],
    moved: &'a References<'a>,
    splice: Option<&'a Splice<'a>>,
    /// Whether it writes the kinds that are `Made::Linked`.
    has_linked: bool,
}

impl Redone<'_> {
    /// The slots of a kind that the update writes again.
    fn scope(&self, kind: Option<&Kind>, is_changed: &dyn Fn(EntryKind) -> bool) -> Scope<'_> {
        let by_id = |ids: &HashSet<u32>| BTreeSet::from_iter(ids.iter().copied().map(Position::Id));
        match kind.map(|kind| (&kind.made, kind.part)) {
            Some((Made::ForEachUser(_), _)) => Scope::Only(by_id(&self.uids)),
            Some((Made::WithMembership, Part::Table(Table::Members))) => {
                let mut positions = by_id(&self.uids);
                let names = self.non_directory.iter();
                positions.extend(names.map(|name| Position::Name(&**name)));
                Scope::Only(positions)
            }
            Some((Made::WithMembership, Part::Table(_) | Part::Section(Section::GroupSources))) => {
                Scope::Only(by_id(&self.gids))
            }
            Some((Made::WithMembership, Part::Section(_))) => Scope::Only(
                self.rosters
                    .iter()
                    .map(|name| Position::Name(&name[..]))
                    .collect(),
            ),
            Some((Made::Whole(kinds, _), _)) if kinds.iter().any(|&it| is_changed(it)) => {
                Scope::All
            }
            Some((Made::Linked { .. }, _)) if self.has_linked => Scope::All,
            Some((Made::Whole(..) | Made::Linked { .. }, _)) | None => Scope::Only(BTreeSet::new()),
        }
    }

    /// The gids in a member's earlier list that the update does not decide anew.
    fn other_gids(&self, is_moved: bool, list: Option<Record>) -> Vec<u32> {
        // Every group of a moved user is in the selection, and their name may have been another's.
        let list = list.filter(|_| !is_moved);
        let gids = list.iter().flat_map(Record::gids);
        gids.filter(|gid| !self.gids.contains(gid)).collect()
    }
}

impl Outside for Redone<'_> {
    fn former_members(&self) -> &[&[u8]] {
        self.former_members
    }

    fn gids_of_user(&self, user: &users::Admitted) -> Vec<u32> {
        let list = self.snapshot.named(Table::Members, user.served_name());
        self.other_gids(
            self.moved.users.contains(&(user.source, user.name.clone())),
            list,
        )
    }

    fn gids_of_name(&self, name: &[u8]) -> Option<Vec<u32>> {
        // A lookup of the name may find a user, if it is a form of theirs too.
        let list = || {
            self.snapshot
                .slot(Table::Members.into(), Position::Name(name))
        };
        let gids = || self.other_gids(self.moved.names.contains(name), Record::parse(list()).ok());
        self.non_directory.contains(name).then(gids)
    }

    fn members<'s>(&'s self, group: &groups::Admitted, found: Vec<&'s [u8]>) -> Vec<&'s [u8]> {
        match self.splice {
            Some(splice) => splice.members(group, found),
            None => found,
        }
    }

    fn roster<'s>(&'s self, record_name: &[u8], found: Vec<&'s [u8]>) -> Vec<&'s [u8]> {
        match self.splice {
            Some(splice) => splice.roster(record_name, found),
            None => found,
        }
    }
}
