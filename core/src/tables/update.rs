//! Makes the next edition from the one before, redoing only what a change touches.
//!
//! The entries that the change reaches go through the same code as a full build, and their records replace the old
//! ones. The result equals a full build byte for byte.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use nsswarm_proto::snapshot::TooLarge;
use nsswarm_proto::{Key, Table};

use super::built::Built;
use super::findings::Findings;
use super::judge::{Judge, Name};
use super::reach::{Change, References, reach};
use super::records::{self, Accounts, Outside, Selection};
use super::settle::Account;
use super::{Rules, users};
use crate::delta::{Delta, PayloadDelta, Position, Scope};
use crate::entries::{Entries, EntryKind};
use crate::kinds::{self, Kind, Made, Order};
use crate::payload::{Allocate, Payload};

/// `earlier` was built under `rules`. Since then the copies in `removed` went and those in `put` came, which gave
/// `entries`. `None` if the change calls for a full build: it makes or ends a clash of names or ids.
pub fn update(
    earlier: &Built,
    entries: &Entries,
    removed: &Entries,
    put: &Entries,
    rules: &Rules,
    allocate: Allocate,
) -> Result<Option<(Built, Delta)>, TooLarge> {
    // A further form of a user's name may be a non-directory member's too, and the snapshot cannot tell their group lists apart.
    if rules.accounts.local_members && rules.accounts.has_name_forms() {
        return Ok(None);
    }
    let judge = Judge::new(rules);
    let snapshot = &*earlier.edition.snapshot;
    let before = Selection::of(removed.packed());
    let after = Selection::of(put.packed());
    let gone = Accounts::admit(&before, &judge, &mut Findings::default());
    let come = Accounts::admit(&after, &judge, &mut Findings::default());
    if before
        .iter()
        .any(|entry| earlier.findings.is_contested(entry))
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

    let redone = Redone::new(
        &accounts,
        &gone,
        &reach.members,
        &change.moved_users,
        &judge,
    );
    let other_gids = |name: &[u8], served_name: &[u8]| {
        // Every group of a moved user is in the selection, and their name may have been another's.
        if change.moved_users.names.contains(name) {
            return Vec::new();
        }
        let list = snapshot.find(Table::Members, Key::Name(served_name));
        list.iter()
            .flat_map(|list| list.gids())
            .filter(|gid| !redone.gids.contains(gid))
            .collect()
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
    let built = if earlier.findings.differs(touched(), &findings) {
        let mut all_findings = Findings::clone(&earlier.findings);
        all_findings.replace(touched(), findings);
        Built::new(payloads, all_findings)
    } else {
        let skipped = Arc::clone(&earlier.edition.skipped);
        Built::with_skipped(payloads, Arc::clone(&earlier.findings), skipped)
    };
    Ok(Some((built, delta)))
}

/// Whether an account that comes has a name or an id which is served for one that stays.
fn claims_anothers<D>(
    come: &[Account<D>],
    gone: &[Account<D>],
    snapshot: &Payload,
    table: Table,
) -> bool {
    let freed: HashSet<u32> = gone.iter().map(|account| account.id).collect();
    let is_taken = |key| {
        snapshot
            .find(table, key)
            .is_some_and(|owner| !freed.contains(&owner.id()))
    };
    come.iter().any(|account| {
        is_taken(Key::Id(account.id))
            || is_taken(Key::Name(account.served_name()))
            || account
                .served_aliases()
                .iter()
                .any(|name| is_taken(Key::Name(name)))
    })
}

/// The references to the users whose groups may differ. An edit of a shell or a home moves nobody.
fn moved<'a>(gone: &[users::Admitted<'a>], come: &[users::Admitted<'a>]) -> References<'a> {
    let identity = |user: &users::Admitted<'a>| {
        (
            user.names().cloned().collect::<Vec<Name>>(),
            user.entry.normalised_dn(),
            user.detail,
            user.entry.names().0,
        )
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

/// The users, groups and non-directory members whose records an update writes again, or removes.
struct Redone<'a> {
    uids: HashSet<u32>,
    gids: HashSet<u32>,
    non_directory: HashSet<Name<'a>>,
}

impl<'a> Redone<'a> {
    fn new(
        accounts: &Accounts,
        gone: &Accounts,
        members: &[&'a [u8]],
        moved: &References<'a>,
        judge: &Judge,
    ) -> Self {
        let members = members.iter().map(|name| judge.spelling(name));
        Self {
            uids: accounts
                .users
                .iter()
                .chain(&gone.users)
                .map(|user| user.id)
                .collect(),
            gids: accounts
                .groups
                .iter()
                .chain(&gone.groups)
                .map(|group| group.id)
                .collect(),
            non_directory: members.chain(moved.names.iter().cloned()).collect(),
        }
    }

    /// The slots of a kind that the update writes again.
    fn scope(&self, kind: Option<&Kind>, is_changed: &dyn Fn(EntryKind) -> bool) -> Scope<'_> {
        let by_id = |ids: &HashSet<u32>| BTreeSet::from_iter(ids.iter().copied().map(Position::Id));
        match kind.map(|kind| (&kind.made, kind.order)) {
            Some((Made::ForEachUser(_), _)) => Scope::Only(by_id(&self.uids)),
            Some((Made::WithMembership, Order::AsUsers)) => {
                let mut positions = by_id(&self.uids);
                positions.extend(
                    self.non_directory
                        .iter()
                        .map(|name| Position::Name(&**name)),
                );
                Scope::Only(positions)
            }
            Some((Made::WithMembership, _)) => Scope::Only(by_id(&self.gids)),
            Some((Made::Whole(Some(entry_kind), _), _)) if is_changed(*entry_kind) => Scope::All,
            Some((Made::Whole(..), _)) | None => Scope::Only(BTreeSet::new()),
        }
    }
}
