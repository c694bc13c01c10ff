//! Puts every key that `files` or `warm` knows into a map. The same view gives the same bytes.

use std::io;

use foldhash::HashSet;
use nsswarm_proto::Table;

use super::account::{Answer, Database, Key};
use super::decide::{Decision, View};
use super::layout::{Image, ImageBuilder};

pub(super) fn fill(view: View, database: Database) -> io::Result<Image> {
    let mut builder = ImageBuilder::new();
    if database == Database::Group {
        add_group_lists(view, &mut builder);
    }
    add_accounts(view, database, &mut builder);
    builder.finish()
}

fn add_group_lists(view: View, builder: &mut ImageBuilder) {
    let files = &view.host.files;
    let local_users = files.accounts(Database::Passwd).map(|(name, _)| name);
    let names = local_users
        .chain(files.members())
        .chain(directory(view, Table::Members).map(|(name, _)| name));
    let mut seen = HashSet::default();
    for key in names.filter(|&name| seen.insert(name)).map(Key::GroupsOf) {
        // Handing a list back costs the same from the map as over the socket, so those stay out.
        let decision = view.decide(key);
        if decision.is_final {
            builder.add(&[key], &decision.answer.unwrap_or(Answer::Gids(Vec::new())));
        }
    }
}

fn add_accounts<'a>(view: View<'a>, database: Database, builder: &mut ImageBuilder) {
    // These come last, since all that follows the first member list outlasts the rest of the map.
    let mut with_members = Vec::new();
    let mut add = |keys: &[Key<'a>], decision: Decision<'a>| match decision.answer {
        _ if !decision.is_final => keys.iter().for_each(|&key| builder.hand_back(key)),
        Some(answer) if answer.has_members() => with_members.push((keys.to_vec(), answer)),
        Some(answer) => builder.add(keys, &answer),
        None => {}
    };
    let (mut names, mut ids) = (HashSet::default(), HashSet::default());
    let local = view.host.files.accounts(database);
    for (name, id) in local.chain(directory(view, database.table())) {
        let (name_key, id_key) = database.keys(name, id);
        let by_name = names.insert(name).then(|| view.decide(name_key));
        let by_id = ids.insert(id).then(|| view.decide(id_key));
        match (by_name, by_id) {
            (Some(first), Some(second)) if first == second => add(&[name_key, id_key], first),
            (by_name, by_id) => {
                if let Some(decision) = by_name {
                    add(&[name_key], decision);
                }
                if let Some(decision) = by_id {
                    add(&[id_key], decision);
                }
            }
        }
    }
    for (keys, answer) in with_members {
        builder.add(&keys, &answer);
    }
}

/// The name and id of each record and alias. What is left out is still answered, over the socket.
fn directory(view: View<'_>, table: Table) -> impl Iterator<Item = (&[u8], u32)> {
    let payloads = view.snapshot.into_iter();
    let records = payloads.flat_map(move |snapshot| snapshot.records_with_aliases(table));
    records.flat_map(|(record, aliases)| {
        let names = std::iter::once(record.name()).chain(aliases);
        names.map(move |name| (name, record.id()))
    })
}
