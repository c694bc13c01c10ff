//! Makes the next edition from the one before, redoing only what a change touches.
//!
//! The entries that the change reaches go through the same code as a full build, and their records
//! replace the old ones. The result equals a full build byte for byte.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use nsswarm_proto::snapshot::TooLarge;
use nsswarm_proto::{Key, Table};

use super::findings::Findings;
use super::judge::{Judge, Name};
use super::membership::Outside;
use super::reach::{Change, References, reach};
use super::records::{self, Accounts, Selection};
use super::settle::Account;
use super::{Built, Rules, rosters, users};
use crate::delta::{Delta, PayloadDelta, Position, Scope};
use crate::entries::{Entries, EntryKind};
use crate::kinds::{self, Kind, Made, Order};
use crate::payload::{Allocate, Payload};

/// `earlier` was built under `rules`. Since then the copies in `removed` went and those in `put`
/// came, which gave `entries`. `None` if the change calls for a full build: it makes or ends a
/// clash of names or ids.
pub(super) fn update(
    earlier: &Built,
    entries: &Entries,
    removed: &Entries,
    put: &Entries,
    rules: &Rules,
    allocate: Allocate,
) -> Result<Option<(Built, Delta)>, TooLarge> {
    // A further form of a user's name may be a non-directory member's too, and the snapshot cannot
    // tell their group lists apart.
    if rules.accounts.local_members && rules.accounts.has_name_forms() {
        return Ok(None);
    }
    let judge = Judge::new(rules);
    let snapshot = &*earlier.edition.snapshot;
    let before = Selection::of(removed.packed());
    let after = Selection::of(put.packed());
    let gone = Accounts::admit(&before, &judge, &mut Findings::default());
    let come = Accounts::admit(&after, &judge, &mut Findings::default());
    let was_contested = |entry| earlier.findings.is_contested(entry);
    if before.iter().any(was_contested)
        || claims_anothers(&come.users, &gone.users, snapshot, Table::Users)
        || claims_anothers(&come.groups, &gone.groups, snapshot, Table::Groups)
    {
        return Ok(None);
    }

    let change = Change {
        before: &before,
        put: after.iter().map(|entry| entry.key()).collect(),
        moved_users: moved(&gone.users, &come.users),
    };
    let reach = reach(entries, &change, &earlier.findings, &judge);
    let mut selection = Selection::of(reach.users.into_iter().chain(reach.groups));
    selection.add(put.of_kind(EntryKind::Unusable));
    let is_changed = |kind| !before.of_kind(kind).is_empty() || !after.of_kind(kind).is_empty();
    for kind in kinds::served(rules) {
        if let Made::Whole(Some(entry_kind), _) = kind.made
            && is_changed(entry_kind)
        {
            selection.add(entries.of_kind(entry_kind));
        }
    }
    let mut findings = Findings::default();
    let accounts = Accounts::admit(&selection, &judge, &mut findings);
    if after.iter().any(|entry| findings.is_contested(entry)) {
        return Ok(None);
    }

    let members = reach.members.iter().map(|name| judge.spelling(name));
    let moved_names = change.moved_users.names.iter().cloned();
    let groups = [&selection, &before].map(|entries| entries.of_kind(EntryKind::Group));
    let redone = Redone {
        uids: ids(accounts.users.iter().chain(&gone.users)),
        gids: ids(accounts.groups.iter().chain(&gone.groups)),
        non_directory: members.chain(moved_names).collect(),
        rosters: groups
            .concat()
            .into_iter()
            .map(rosters::record_name)
            .collect(),
    };
    let other_gids = |name: &[u8], served_name: &[u8]| {
        // Every group of a moved user is in the selection, and their name may have been another's.
        if change.moved_users.names.contains(name) {
            return Vec::new();
        }
        let list = snapshot.find(Table::Members, Key::Name(served_name));
        let gids = list.iter().flat_map(|list| list.gids());
        gids.filter(|gid| !redone.gids.contains(gid)).collect()
    };
    let outside = Outside {
        former_members: &reach.members,
        other_gids: &other_gids,
    };
    let writers = records::write(&selection, &accounts, &outside, &judge, &mut findings)?;

    let mut payloads = Vec::new();
    let mut delta = Delta::default();
    for (&sidecar, writer) in &writers {
        let old = earlier.edition.payload(sidecar);
        let old = old.expect("the same rules serve the same sidecars");
        let scope = |part| redone.scope(kinds::of_part(sidecar, part), &is_changed);
        match PayloadDelta::replace(sidecar, old, writer, scope, allocate)? {
            Some((new, step)) => {
                payloads.push((sidecar, Arc::new(new)));
                delta.push(step);
            }
            None => payloads.push((sidecar, Arc::clone(old))),
        }
    }
    let touched = || selection.iter().chain(before.iter());
    let mut skipped = Arc::clone(&earlier.edition.skipped);
    let mut all_findings = Arc::clone(&earlier.findings);
    if all_findings.differs(touched(), &findings) {
        Arc::make_mut(&mut all_findings).replace(touched(), findings);
        skipped = Arc::new(all_findings.skipped());
    }
    Ok(Some((Built::new(payloads, skipped, all_findings), delta)))
}

fn ids<'a, D: 'a>(accounts: impl Iterator<Item = &'a Account<'a, D>>) -> HashSet<u32> {
    accounts.map(|account| account.id).collect()
}

/// Whether an account that comes has a name or an id which is served for one that stays.
fn claims_anothers<D>(
    come: &[Account<D>],
    gone: &[Account<D>],
    snapshot: &Payload,
    table: Table,
) -> bool {
    let freed = ids(gone.iter());
    let is_taken = |key| {
        let owner = snapshot.find(table, key);
        owner.is_some_and(|owner| !freed.contains(&owner.id()))
    };
    come.iter().any(|account| {
        let mut aliases = account.served_aliases().iter();
        is_taken(Key::Id(account.id))
            || is_taken(Key::Name(account.served_name()))
            || aliases.any(|name| is_taken(Key::Name(name)))
    })
}

/// The references to the users whose groups may differ. An edit of a shell or a home moves nobody.
fn moved<'a>(gone: &[users::Admitted<'a>], come: &[users::Admitted<'a>]) -> References<'a> {
    let identity = |user: &users::Admitted<'a>| {
        let names: Vec<Name> = user.names().cloned().collect();
        let (spelling, _) = user.entry.names();
        (names, user.entry.normalised_dn(), user.detail, spelling)
    };
    let gone: HashSet<_> = gone.iter().map(identity).collect();
    let come: HashSet<_> = come.iter().map(identity).collect();
    let mut references = References::default();
    for (names, dn, ties, _spelling) in gone.symmetric_difference(&come) {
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
    uids: HashSet<u32>,
    gids: HashSet<u32>,
    non_directory: HashSet<Name<'a>>,
    rosters: Vec<Vec<u8>>,
}

impl Redone<'_> {
    /// The slots of a kind that the update writes again.
    fn scope(&self, kind: Option<&Kind>, is_changed: &dyn Fn(EntryKind) -> bool) -> Scope<'_> {
        let by_id = |ids: &HashSet<u32>| BTreeSet::from_iter(ids.iter().copied().map(Position::Id));
        match kind.map(|kind| (&kind.made, kind.order)) {
            Some((Made::ForEachUser(_), _)) => Scope::Only(by_id(&self.uids)),
            Some((Made::WithMembership, Order::AsUsers)) => {
                let mut positions = by_id(&self.uids);
                let names = self.non_directory.iter();
                positions.extend(names.map(|name| Position::Name(&**name)));
                Scope::Only(positions)
            }
            Some((Made::WithMembership, Order::ByName)) => Scope::Only(
                self.rosters
                    .iter()
                    .map(|name| Position::Name(&name[..]))
                    .collect(),
            ),
            Some((Made::WithMembership, _)) => Scope::Only(by_id(&self.gids)),
            Some((Made::Whole(Some(entry_kind), _), _)) if is_changed(*entry_kind) => Scope::All,
            Some((Made::Whole(..), _)) | None => Scope::Only(BTreeSet::new()),
        }
    }
}
