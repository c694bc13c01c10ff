//! Brings a map up to date after a small change of the snapshot, by replacing only the answers that differ.

use std::io;

use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::snapshot::Snapshot;
use nsswarm_proto::{Key as TableKey, Table};

use super::account::{Answer, Database, Key};
use super::decide::View;
use super::map_file::OwnMap;

/// With more keys than this to replace, a new map is cheaper.
const MOST_KEYS: usize = 4096;

/// Makes `map`, which answers for the snapshot `old` on the same host, answer for `view`. False if that takes a new
/// map. This one must then stay suspended, since it may be half amended.
pub(super) fn amend(
    map: &mut OwnMap,
    database: Database,
    old: Snapshot,
    view: View,
) -> io::Result<bool> {
    let Some(keys) = view
        .snapshot
        .and_then(|new| changed_keys(database, old, new))
    else {
        return Ok(false);
    };
    for key in keys {
        map.remove(key)?;
        let decision = view.decide(key);
        let has_room = match (key, decision.answer) {
            // A key that is not in the map is answered over the socket, which is always right.
            _ if !decision.is_final => true,
            (_, Some(answer)) => map.add(key, &answer)?,
            (Key::GroupsOf(_), None) => map.add(key, &Answer::Gids(Vec::new()))?,
            (_, None) => true,
        };
        if !has_room {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Every key of this database whose answer may differ between the snapshots. `None` if there are too many.
fn changed_keys<'a>(
    database: Database,
    old: Snapshot<'a>,
    new: Snapshot<'a>,
) -> Option<Vec<Key<'a>>> {
    if old.folds_case() != new.folds_case() {
        return None;
    }
    let mut keys = Vec::new();
    match database {
        Database::Passwd => {
            for (name, uid) in changed(Table::Users, old, new)? {
                keys.extend([Key::User(name), Key::Uid(uid)]);
            }
        }
        Database::Group => {
            for (name, gid) in changed(Table::Groups, old, new)? {
                keys.extend([Key::Group(name), Key::Gid(gid)]);
            }
            keys.extend(
                changed(Table::Members, old, new)?
                    .into_iter()
                    .map(|(name, _)| Key::GroupsOf(name)),
            );
        }
    }
    Some(keys)
}

/// Each name and alias that finds another record than before, or one in another place, with the ids of both records.
fn changed<'a>(table: Table, old: Snapshot<'a>, new: Snapshot<'a>) -> Option<Vec<(&'a [u8], u32)>> {
    let is_in = |snapshot: Snapshot, name, record: Record| {
        let found = snapshot.find(table, TableKey::Name(name));
        found.is_ok_and(|found| found.is_some_and(|found| found.bytes() == record.bytes()))
    };
    let records = |snapshot: Snapshot<'a>| {
        snapshot
            .records(table)
            .unwrap_or(Records(&[]))
            .flatten()
            .peekable()
    };
    let mut changed = Vec::new();
    let mut before = records(old);
    let mut after = records(new);
    loop {
        let record = match (before.peek(), after.peek()) {
            (None, None) => break,
            (Some(one), Some(other)) if one.bytes() == other.bytes() => {
                before.next();
                after.next();
                continue;
            }
            (_, Some(&other)) if !is_in(old, other.name(), other) => after.next(),
            (Some(_), _) => before.next(),
            (None, Some(_)) => after.next(),
        }?;
        changed.push((record.name(), record.id()));
        if changed.len() > MOST_KEYS {
            return None;
        }
    }
    for (one, other) in [(old, new), (new, old)] {
        let differing = one
            .aliases(table)
            .filter(|&(alias, record)| !is_in(other, alias, record));
        changed.extend(differing.map(|(alias, record)| (alias, record.id())));
    }
    changed.sort_unstable();
    changed.dedup();
    Some(changed)
}

#[cfg(test)]
mod tests {
    use nsswarm_proto::snapshot::Writer;

    use super::*;

    /// Each group has a name, a gid, one member and perhaps an alias.
    fn payload(groups: &[(&str, u32, &str, Option<&str>)]) -> Vec<u8> {
        let mut writer = Writer::new(false);
        for (name, gid, member, alias) in groups {
            let part = writer.group(name.as_bytes(), *gid, &[member.as_bytes()]);
            if let Some(alias) = alias {
                writer.alias(alias.as_bytes(), part);
            }
        }
        writer.finish().unwrap()
    }

    #[test]
    fn only_the_names_and_ids_that_answer_otherwise_are_changed() {
        let old = payload(&[
            ("gone", 1, "a", None),
            ("same", 2, "a", Some("same2")),
            ("edited", 3, "a", Some("edited2")),
            ("last", 9, "a", None),
        ]);
        let new = payload(&[
            ("same", 2, "a", Some("same2")),
            ("edited", 3, "b", Some("edited2")),
            ("new", 4, "a", None),
            ("last", 9, "a", None),
        ]);
        let changed = changed(
            Table::Groups,
            Snapshot::open(&old).unwrap(),
            Snapshot::open(&new).unwrap(),
        );
        let expected: [(&[u8], u32); 4] =
            [(b"edited", 3), (b"edited2", 3), (b"gone", 1), (b"new", 4)];
        assert_eq!(changed.unwrap(), expected);
    }

    #[test]
    fn an_id_that_passes_to_another_of_its_sharers_is_changed() {
        let old = payload(&[("one", 1, "a", None), ("two", 1, "a", None)]);
        let new = payload(&[("two", 1, "a", None), ("one", 1, "a", None)]);
        let changed = changed(
            Table::Groups,
            Snapshot::open(&old).unwrap(),
            Snapshot::open(&new).unwrap(),
        );
        assert!(changed.unwrap().iter().any(|&(_, gid)| gid == 1));
    }
}
