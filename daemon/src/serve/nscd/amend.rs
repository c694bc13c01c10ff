//! Updates a map after a small change of the snapshot, by replacing only the answers that differ.

use std::io;
use std::sync::Arc;

use nsswarm_core::PayloadDelta;
use nsswarm_proto::Table;

use super::account::{Answer, Database, Key};
use super::decide::Sources;
use super::map_file::OwnMap;

/// With more keys than this to replace, a new map is cheaper.
const MOST_KEYS: usize = 8192;

/// Makes `map`, which answers for `earlier`, answer for `sources`. False if that takes a new map.
/// This one must then stay suspended, since it may be half amended.
pub(super) fn amend(
    map: &mut OwnMap,
    database: Database,
    earlier: &Sources,
    sources: &Sources,
) -> io::Result<bool> {
    let (Some(old), Some(new)) = (&earlier.snapshot, &sources.snapshot) else {
        return Ok(false);
    };
    if !Arc::ptr_eq(&earlier.host, &sources.host) {
        return Ok(false);
    }
    let delta = sources.trail.delta(None, old, new);
    let keys = changed_keys(database, &delta);
    if keys.len() > MOST_KEYS || old.snapshot().folds_case() != new.snapshot().folds_case() {
        return Ok(false);
    }
    let view = sources.view();
    for &key in &keys {
        map.remove(key)?;
    }
    let answers = keys.into_iter().filter_map(|key| {
        let decision = view.decide(key);
        match (key, decision.answer) {
            // A key that is not in the map is answered over the socket, which is always right.
            _ if !decision.is_final => None,
            (_, Some(answer)) => Some((key, answer)),
            (Key::GroupsOf(_), None) => Some((key, Answer::Gids(Vec::new()))),
            (_, None) => None,
        }
    });
    // An account's name, id and aliases come one after another, and share a record.
    let mut answers = answers.peekable();
    while let Some((key, answer)) = answers.next() {
        let mut sharers = vec![key];
        while let Some((key, _)) = answers.next_if(|(_, next)| *next == answer) {
            sharers.push(key);
        }
        if !map.add(&sharers, &answer)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Every key of this database whose answer the delta may change. Each comes once.
fn changed_keys(database: Database, delta: &PayloadDelta) -> Vec<Key<'_>> {
    let touched = |table: Table| {
        let edits = delta.edits(table.into());
        edits.iter().flat_map(|edit| edit.touched())
    };
    let mut keys = Vec::new();
    for record in touched(database.table()) {
        let (by_name, by_id) = database.keys(record.name(), record.id());
        keys.push(by_name);
        if !record.is_alias() {
            keys.push(by_id);
        }
    }
    if database == Database::Group {
        keys.extend(touched(Table::Members).map(|record| Key::GroupsOf(record.name())));
    }
    let mut seen = foldhash::HashSet::default();
    keys.retain(|key| seen.insert(*key));
    keys
}

#[cfg(test)]
mod tests {
    use nsswarm_core::Payload;
    use nsswarm_proto::snapshot::Writer;

    use super::*;

    /// Each group has a name, a gid, one member and perhaps an alias.
    fn payload(groups: &[(&str, u32, &str, Option<&str>)]) -> Payload {
        let mut writer = Writer::new(false);
        for (name, gid, member, alias) in groups {
            let part = writer.group(name.as_bytes(), *gid, &[member.as_bytes()]);
            if let Some(alias) = alias {
                writer.alias(alias.as_bytes(), part);
            }
        }
        Payload::new(writer.finish().unwrap()).unwrap()
    }

    #[test]
    fn only_the_names_and_ids_that_answer_otherwise_are_changed() {
        let same = ("same", 2, "a", Some("same2"));
        let edited = |member| ("edited", 3, member, Some("edited2"));
        let old = payload(&[("gone", 1, "a", None), same, edited("a")]);
        let new = payload(&[same, edited("b"), ("new", 4, "a", None)]);
        let delta = PayloadDelta::between(None, Some(&old), Some(&new));
        let expected = [
            Key::Group(b"gone"),
            Key::Gid(1),
            Key::Group(b"edited"),
            Key::Gid(3),
            Key::Group(b"edited2"),
            Key::Group(b"new"),
            Key::Gid(4),
        ];
        assert_eq!(changed_keys(Database::Group, &delta), expected);
    }

    #[test]
    fn an_id_that_passes_to_another_of_its_sharers_is_changed() {
        let old = payload(&[("one", 1, "a", None), ("two", 1, "a", None)]);
        let new = payload(&[("two", 1, "a", None), ("one", 1, "a", None)]);
        let delta = PayloadDelta::between(None, Some(&old), Some(&new));
        assert!(changed_keys(Database::Group, &delta).contains(&Key::Gid(1)));
    }
}
