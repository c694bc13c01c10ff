//! Finds the known entries behind the accounts that were recently used on this node. No I/O here.

use foldhash::HashSet;
use nsswarm_core::entries::{Entries, EntryKind, Packed, Terms, id_in};
use nsswarm_core::text::is_same_name;

use super::{lookup, views};

/// The keys of the users with these names, of their overrides, and of the groups that hold them at
/// any depth.
pub(crate) fn keys<'a>(known: &'a Entries, names: &[Vec<u8>]) -> HashSet<&'a [u8]> {
    if names.is_empty() {
        return HashSet::default();
    }
    let is_used = |name: &[u8]| names.iter().any(|used| is_same_name(used, name));
    let terms = Terms::of([]).and_names(names.iter().map(Vec::as_slice));
    let mut level = known.matching(&terms);
    level.retain(|entry| {
        let (name, aliases) = entry.names();
        entry.kind() == EntryKind::User && (is_used(name) || aliases.into_iter().any(is_used))
    });
    let overrides = views::known_overrides(known, &level);
    let mut keys = HashSet::from_iter(overrides.into_iter().map(Packed::key));
    level.extend(primary_groups(known, &level));

    while !level.is_empty() {
        keys.extend(level.iter().map(|entry| entry.key()));
        level = lookup::known_holders(known, &level);
        level.retain(|group| !keys.contains(group.key()));
    }
    keys
}

fn primary_groups<'a>(known: &'a Entries, users: &[Packed]) -> Vec<Packed<'a>> {
    let mut ids = HashSet::default();
    for user in users.iter().filter_map(|entry| entry.user()) {
        ids.extend([user.gid, user.primary_sid]);
    }
    ids.remove(&b""[..]);
    let is_primary = |entry: &Packed| {
        let group = entry.group().unwrap_or_default();
        ids.contains(group.sid) || ids.contains(group.gid.unwrap_or_default())
    };
    let gids = ids.iter().filter_map(|id| id_in(id));
    let mut groups = known.matching(&Terms::of(ids.iter().copied()).and_ids(gids));
    groups.retain(is_primary);
    groups
}
