//! Makes the next edition from the one before, redoing only what a change touches.
//!
//! The entries that the change reaches go through the same code as a full build, and their records replace the old
//! ones. The result equals a full build byte for byte.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use nsswarm_proto::snapshot::{Assembly, TooLarge, Writer};
use nsswarm_proto::{Key, Part, Table};

use super::built::{Allocate, Built, payload};
use super::draft::{self, Accounts, Outside, Selection};
use super::findings::Findings;
use super::judge::{Judge, Name};
use super::reach::{Change, References, reach};
use super::rows::{self, Made};
use super::settle::Account;
use super::splice::{Position, Side, splice};
use super::{Rules, users};
use crate::edition::Sidecar;
use crate::entries::{Entries, EntryKind};
use crate::payload::Payload;

/// `earlier` was built under `rules`. Since then the copies in `removed` went and those in `put` came, which gave
/// `entries`. `None` if the change calls for a full build: it makes or ends a clash of names or ids.
pub fn update(
    earlier: &Built,
    entries: &Entries,
    removed: &Entries,
    put: &Entries,
    rules: &Rules,
    allocate: Allocate,
) -> Result<Option<Built>, TooLarge> {
    // A further form of a user's name may be a stranger's too, and the snapshot cannot tell their group lists apart.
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
    for row in rows::served(rules) {
        if let Made::Whole(Some(kind), _) = row.made
            && is_changed(kind)
        {
            selection.add(entries.of_kind(kind));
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
    let draft = draft::write(&selection, &accounts, &outside, &judge, &mut findings)?;

    let mut payloads = Vec::new();
    for (&sidecar, writer) in &draft {
        payloads.push((
            sidecar,
            redone.merge(earlier, sidecar, writer, &is_changed, &judge, allocate)?,
        ));
    }
    let touched = || selection.iter().chain(before.iter());
    if !earlier.findings.differs(touched(), &findings) {
        return Ok(Some(Built::with_skipped(
            payloads,
            Arc::clone(&earlier.findings),
            Arc::clone(&earlier.edition.skipped),
        )));
    }
    let mut all_findings = Findings::clone(&earlier.findings);
    all_findings.replace(touched(), findings);
    Ok(Some(Built::new(payloads, all_findings)))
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

/// The users, groups and strangers whose records an update writes again, or removes.
struct Redone<'a> {
    uids: HashSet<u32>,
    gids: HashSet<u32>,
    strangers: HashSet<Name<'a>>,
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
            strangers: members.chain(moved.names.iter().cloned()).collect(),
        }
    }

    /// The earlier payload, with the records of `writer` in the place of those that are redone.
    fn merge(
        &self,
        earlier: &Built,
        sidecar: Option<Sidecar>,
        writer: &Writer,
        is_changed: &dyn Fn(EntryKind) -> bool,
        judge: &Judge,
        allocate: Allocate,
    ) -> Result<Arc<Payload>, TooLarge> {
        let old_payload = earlier.payload(sidecar);
        let old_records = |part: Part| {
            let records = old_payload.snapshot().part(part).ok().flatten();
            records.map_or(&[][..], |records| records.0)
        };
        let mut assembly = Assembly::new(draft::folds_case(sidecar, judge));
        let mut is_altered = false;
        for part in Part::all() {
            let Some(new_records) = writer.records(part)? else {
                continue;
            };
            let mut old = Side {
                records: old_records(part),
                users: None,
            };
            let mut new = Side {
                records: new_records,
                users: None,
            };
            let row =
                rows::served(judge.rules).find(|row| row.sidecar == sidecar && row.part == part);
            let runs = match (part, row.map(|row| &row.made)) {
                (_, Some(Made::ForEachUser(_))) => splice(old, new, &by_id(&self.uids)),
                (_, Some(Made::Whole(Some(kind), _))) if is_changed(*kind) => vec![new.records],
                (Part::Table(Table::Groups), None) => splice(old, new, &by_id(&self.gids)),
                (Part::Table(Table::Members), None) => {
                    old.users = Some(old_records(Table::Users.into()));
                    new.users = writer.records(Table::Users.into())?;
                    let mut positions = by_id(&self.uids);
                    positions.extend(self.strangers.iter().map(|name| Position::Stranger(name)));
                    splice(old, new, &positions)
                }
                _ => vec![old.records],
            };
            is_altered |= !matches!(runs[..], [only] if std::ptr::eq(only, old.records));
            for run in runs {
                assembly.append(part, run);
            }
        }
        if is_altered {
            payload(&assembly, allocate)
        } else {
            Ok(Arc::clone(old_payload))
        }
    }
}

fn by_id<'a>(ids: &HashSet<u32>) -> BTreeSet<Position<'a>> {
    ids.iter().copied().map(Position::Id).collect()
}
