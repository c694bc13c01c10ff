//! The edition that is served while the guard holds: the latest one, with the held names put back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::{NewUser, TooLarge, Writer};
use nsswarm_proto::{Section, Table};

use super::Held;
use super::held::{Fate, NameKind, Names};
use crate::access::Facts;
use crate::access::transfer::{self, Permission};
use crate::edition::{Edition, Sidecar};
use crate::entries::NO_AGEING;
use crate::payload::Payload;

type WithAliases<'a> = (Record<'a>, Vec<&'a [u8]>);

impl Held {
    /// The edition to serve, where `latest` is what the source gives. Permission is that of
    /// `latest`, with the hidden limits.
    pub fn applied_to(&self, latest: &Edition) -> Edition {
        if self.is_empty() {
            return latest.clone();
        }
        // Held names that no longer fit beside the latest are given up, and the limits are not.
        let snapshot = self
            .snapshot(latest)
            .map_or(Arc::clone(&latest.snapshot), Arc::new);
        let users = &self.names.of(NameKind::Users).records;
        let recipients = transfer::recipients(&snapshot, |user| match users.get(user.name()) {
            Some(held) if held.fate != Fate::Altered => None,
            _ => NameKind::Users.find(latest, user.name()),
        });
        let restore =
            |name: &[u8], permission: &mut Permission| self.limits.restore(name, permission);
        let mut sidecars = transfer::sidecars(latest, &recipients, restore);
        if let Some(maps) = sidecars.get_mut(&Sidecar::Automount) {
            let mut writer = Writer::default();
            writer.declare(Section::Automount);
            write_lists(NameKind::Maps, &self.names, latest, &mut writer);
            if let Ok(with_held) = Payload::of(&writer) {
                *maps = Arc::new(with_held);
            }
        }
        latest.with_payloads(&snapshot, sidecars)
    }

    fn snapshot(&self, latest: &Edition) -> Result<Payload, TooLarge> {
        let mut writer = Writer::new(latest.snapshot.snapshot().folds_case());
        let users = records(NameKind::Users, &self.names, latest);
        let facts = Facts::of(latest);
        for (record, aliases) in &users {
            let Ok(user) = record.user() else {
                continue;
            };
            let mut permission = Permission {
                ageing: facts.as_ref().and_then(|facts| facts.ageing(record.name())),
                ..Permission::default()
            };
            self.limits.restore(record.name(), &mut permission);
            let shadowed = permission.ageing.is_some() || record.string(user.password) == b"x";
            let part = writer.user(&NewUser {
                name: record.name(),
                shadowed,
                uid: user.uid,
                gid: user.gid,
                gecos: record.string(user.gecos),
                home: record.string(user.home),
                shell: record.string(user.shell),
            });
            writer.aliases(aliases, part);
            if shadowed {
                let part = writer.shadow(record.name(), user.uid, b"*", NO_AGEING, b"");
                writer.aliases(aliases, part);
            }
        }
        write_lists(NameKind::Groups, &self.names, latest, &mut writer);
        write_lists(NameKind::Netgroups, &self.names, latest, &mut writer);
        write_gids(&users, &self.names, latest, &mut writer);
        Payload::of(&writer)
    }
}

/// The latest records of a kind, with the held ones in their places.
fn records<'a>(kind: NameKind, names: &'a Names, latest: &'a Edition) -> Vec<WithAliases<'a>> {
    let held = &names.of(kind).records;
    let (sidecar, part) = kind.place();
    let payload = latest.payload(sidecar).into_iter();
    let mut records = Vec::from_iter(payload.flat_map(|it| it.records_with_aliases(part)));
    records.retain(|(record, _)| !held.contains_key(record.name()));
    for held in held.values() {
        records.push((
            held.record(),
            held.aliases.iter().map(Vec::as_slice).collect(),
        ));
    }
    match kind {
        NameKind::Users | NameKind::Groups => records.sort_by_key(|(record, _)| record.id()),
        _ => records.sort_by_key(|(record, _)| record.name()),
    }
    records
}

/// Writes the records of a kind, each with the items that its list has lost.
fn write_lists(kind: NameKind, names: &Names, latest: &Edition, writer: &mut Writer) {
    let (_, part) = kind.place();
    for (record, aliases) in records(kind, names, latest) {
        // A group that is held for its gid has its latest members.
        let latest_record = kind.find(latest, record.name());
        let with_items = latest_record.unwrap_or(record);
        let lost = names.of(kind).items.get(record.name());
        let Some(list) = kind
            .list()
            .filter(|_| lost.is_some() || with_items.id() != record.id())
        else {
            writer.copy(part, record, &aliases);
            continue;
        };
        let present = kind.keys(Some(with_items));
        let mut lost = Vec::from_iter(lost.into_iter().flatten());
        lost.retain(|(_, item)| !present.contains(kind.key(item)));
        lost.sort();
        let mut others = kind.items(Some(with_items)).into_iter();
        let mut items = Vec::new();
        for (place, item) in lost {
            items.extend(others.by_ref().take(place.saturating_sub(items.len())));
            items.push(item);
        }
        items.extend(others);
        if kind == NameKind::Maps {
            items.sort_by_key(|line| kind.key(line));
            writer.record(part, record.name(), items.len() as u32, &items.concat());
        } else {
            (list.write)(record, &items, part, writer);
        }
        writer.aliases(&aliases, part);
    }
}

/// Writes a list of gids for each user, and then for each non-directory member.
fn write_gids(users: &[WithAliases], names: &Names, latest: &Edition, writer: &mut Writer) {
    let held = &names.of(NameKind::Gids).items;
    // The members of a group that is held for its gid get the old one.
    let groups = names.altered(NameKind::Groups);
    let renumbered =
        groups.filter_map(|old| Some((NameKind::Groups.find(latest, old.name())?.id(), old.id())));
    let old_gids: BTreeMap<u32, u32> = renumbered.collect();
    let gids_of = |name: &[u8]| {
        let list = NameKind::Gids.find(latest, name);
        let own = list.iter().flat_map(Record::gids);
        let mut gids = BTreeSet::from_iter(own.map(|gid| *old_gids.get(&gid).unwrap_or(&gid)));
        for (_, gid) in held.get(name).into_iter().flatten() {
            gids.extend(gid.as_slice().try_into().map(u32::from_le_bytes));
        }
        Vec::from_iter(gids)
    };
    for (user, aliases) in users {
        let part = writer.member(user.name(), user.id(), &gids_of(user.name()));
        writer.aliases(aliases, part);
    }
    let users: HashSet<&[u8]> = users.iter().map(|(user, _)| user.name()).collect();
    let listed = latest
        .snapshot
        .records(Table::Members)
        .map(|list| list.name());
    let members = listed.chain(held.keys().map(Vec::as_slice));
    for name in BTreeSet::from_iter(members.filter(|name| !users.contains(name))) {
        writer.member(name, 0, &gids_of(name));
    }
}
