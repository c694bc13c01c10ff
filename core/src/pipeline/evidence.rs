//! What the entries show of how a step came about, which the guard cannot see in the records.

use foldhash::HashMap;

use crate::entries::{EntryKind, Group, Packed};
use crate::guard::Evidence;
use crate::replica::Changed;

/// The name that an entry of the replica is served under.
pub(super) type Naming<'a> = &'a dyn Fn(Packed) -> Vec<u8>;

/// Adds what `changed` shows. `has_versions` says whether the source gives its entries any.
pub(super) fn gather(
    changed: &Changed,
    [old_name, name]: [Naming; 2],
    has_versions: bool,
    evidence: &mut Evidence,
) {
    let mut earlier: HashMap<&[u8], Packed> =
        changed.removed.packed().map(|it| (it.key(), it)).collect();
    let mut newcomers = Vec::new();
    for new in changed.put.packed() {
        let old = earlier.remove(new.key());
        let is_unedited = old.is_some_and(|old| match (old.version(), new.version()) {
            // With no timestamps, a single change gets the benefit of the doubt.
            (0, 0) if changed.put.len() == 1 => false,
            // NIS and files can hide only whole maps.
            (0, 0) if !has_versions => new.user().is_some_and(|user| user.ageing.is_none()),
            (old, new) => old == new,
        });
        if let Some(old) = old
            && new.kind() == EntryKind::User
            && old.names().0 != new.names().0
        {
            evidence.renamed.insert(old_name(old), name(new));
        }
        match new.kind() {
            EntryKind::User if is_unedited => drop(evidence.unedited.insert(name(new))),
            EntryKind::User if old.is_none() => newcomers.push(new),
            EntryKind::Group if is_unedited => {
                let is_empty =
                    |group: Group| group.members.is_empty() && group.member_dns.is_empty();
                evidence.has_emptied_group |= new.group().is_some_and(is_empty);
            }
            EntryKind::Group => evidence.has_group_edit = true,
            _ => {}
        }
    }
    let deleted = |kind| earlier.values().filter(move |entry| entry.kind() == kind);
    evidence.has_group_edit |= deleted(EntryKind::Group).next().is_some();
    // The keys of NIS and files say nothing of the person.
    if has_versions && !earlier.is_empty() {
        let deleted =
            foldhash::HashSet::from_iter(deleted(EntryKind::User).map(|&it| old_name(it)));
        let names = newcomers.into_iter().map(name);
        evidence
            .replaced
            .extend(names.filter(|name| deleted.contains(name)));
    }
}
