//! The traits that show in nsswarm's own data.

use foldhash::{HashMap, HashSet};
use nsswarm_core::access::Facts;
use nsswarm_core::{Edition, Sidecar};
use nsswarm_host::nss::{Group, User};
use nsswarm_host::{access, local_accounts};
use nsswarm_proto::login::{Bar, Services};
use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Section, Table};

use super::Sample;
use super::old_tool::OldSettings;
use super::traits::{Status, Traits, UserId, shape};
use crate::probe::Probe;

pub(super) fn note_traits(
    edition: &Edition,
    old: &OldSettings,
    traits: &mut Traits,
    sample: &mut Sample,
) {
    let (facts, access_file, now) = (Facts::of(edition), access::read(), access::now());
    let bars = access::read_payload();
    let locals = local_accounts::read(local_accounts::PASSWD);
    let locals = HashSet::from_iter(locals.iter().map(|(name, _)| &name[..]));
    // For each gid, the shape of its name, and whether a setting names it.
    let mut groups = HashMap::default();
    for group in edition.snapshot.records(Table::Groups) {
        groups.insert(
            group.id(),
            (shape(group.name()), old.mentions(group.name())),
        );
    }
    for record in edition.snapshot.records(Table::Users) {
        let name = record.name();
        let refusal = access_file
            .as_ref()
            .and_then(|file| file.refusal(name, now));
        let user = traits.user(name, refusal.map_or(Status::Admitted, |_| Status::Refused));
        traits.note(user, "refusal", refusal.map(|refusal| refusal as u8));
        // Users whom HBAC admits through the same services have the same bars.
        let own_bars = bars.as_ref().and_then(|it| it.named(Section::Bars, name));
        traits.note(user, "bars", own_bars.map(|record| services_in(record)));
        if old.mentions(name) {
            traits.note(user, "named in a setting", name);
        }
        if locals.contains(name) {
            traits.note(user, "has a local twin", name);
        }
        if let Some(facts) = &facts {
            note_limits(facts, user, traits, sample);
        }
        let Some(primary_gid) = note_passwd_line(record, user, traits) else {
            continue;
        };
        traits.note(
            user,
            "primary group has a name",
            groups.contains_key(&primary_gid),
        );

        let list = edition.snapshot.named(Table::Members, name);
        let gids = Vec::from_iter(list.iter().flat_map(Record::gids));
        traits.note(user, "number of groups", gids.len().checked_ilog2());
        for gid in gids.into_iter().chain([primary_gid]) {
            let Some((shape, is_mentioned)) = groups.get(&gid) else {
                continue;
            };
            traits.note(user, "shape of a group's name", shape);
            if *is_mentioned {
                traits.note(
                    user,
                    "group that a setting names",
                    (gid, gid == primary_gid),
                );
            }
        }
        let keys = edition.sidecar(Sidecar::SshKeys);
        if let Some(keys) = keys.and_then(|keys| keys.named(Section::SshKeys, name)) {
            for (index, line) in keys.extra().split(|&byte| byte == b'\n').enumerate() {
                let type_or_option = line.split(|byte| b" =,".contains(byte)).next();
                traits.note(user, "SSH key", (index.min(2), type_or_option));
            }
        }
    }
    note_unserved(traits, sample);
}

/// The services that each bar in a record applies to.
fn services_in(record: Record<'_>) -> Vec<(bool, &[u8])> {
    let mut all = Vec::new();
    for bar in Bar::read_all(record.extra()).flatten() {
        let (Services::Only(listed) | Services::AllBut(listed)) = bar.services;
        all.push((bar.services == Services::Only(listed), listed));
    }
    all
}

/// Returns the primary gid.
fn note_passwd_line(record: Record, user: UserId, traits: &mut Traits) -> Option<u32> {
    let (name, fields) = (record.name(), record.user().ok()?);
    traits.note(user, "shape of the name", (shape(name), name.len() > 32));
    traits.note(user, "range of the uid", fields.uid.ilog2());
    traits.note(
        user,
        "range of the gid",
        (fields.gid.ilog2(), fields.gid == fields.uid),
    );
    traits.note(user, "primary gid", fields.gid);
    traits.note(user, "shell", record.string(fields.shell));
    let home = record.string(fields.home);
    let top_folder = home.split(|&byte| byte == b'/').nth(1);
    let depth = memchr::memchr_iter(b'/', home).count();
    traits.note(user, "home", (top_folder, depth, home.ends_with(name)));
    traits.note(user, "password field", record.string(fields.password));
    Some(fields.gid)
}

/// What may end a login on some day, on some host or through some service.
fn note_limits(facts: &Facts, user: UserId, traits: &mut Traits, sample: &mut Sample) {
    let permit = facts.permit(traits.name(user));
    let dates = [permit.starts, permit.locked_until, permit.expires];
    traits.note(user, "dates", dates.map(|date| date.is_some()));
    traits.note(user, "source", &permit.source);
    traits.note(user, "renamed", permit.original_name.is_some());
    traits.note(user, "hosts", permit.hosts);
    traits.note(user, "services", &permit.services);
    if !permit.services.is_empty() {
        sample
            .services
            .insert(traits.name(user).to_vec(), permit.services);
    }
}

/// Notes the entries that the daemon has skipped, and the members who are no users of ours.
fn note_unserved(traits: &mut Traits, sample: &mut Sample) {
    for skipped in crate::client::report()
        .map(|report| report.skipped)
        .unwrap_or_default()
    {
        // As a rule, the first value of a DN is the account's name. So is the last word after a map.
        let first_part = skipped.entry.split(',').next().unwrap_or_default();
        let Some((_, name)) = first_part.split_once('=').or(first_part.rsplit_once(' ')) else {
            continue;
        };
        let user = traits.user(name.as_bytes(), Status::Unserved);
        let reason = skipped
            .reason
            .replace(|letter: char| letter.is_ascii_digit(), "");
        traits.note(user, "why it was skipped", reason.replace(name, ""));
        sample.unserved_groups.push(name.into());
    }
    let snapshot = traits.snapshot;
    for list in snapshot.records(Table::Members) {
        traits.user(list.name(), Status::Unserved);
    }
}

/// NIS gives all its users and groups in two requests, so each that differs can be found.
pub(super) fn note_enumeration(old: &mut Probe, traits: &mut Traits) {
    let snapshot = traits.snapshot;
    for theirs in old.list::<User>().unwrap_or_default() {
        let user = traits.user(&theirs.name, Status::Unserved);
        traits.note(user, "range of the uid", theirs.uid.checked_ilog2());
        if let Some(record) = snapshot.named(Table::Users, &theirs.name)
            && let Ok(ours) = record.user()
        {
            let ids = [ours.uid == theirs.uid, ours.gid == theirs.gid];
            let paths = [
                record.string(ours.home) == theirs.home,
                record.string(ours.shell) == theirs.shell,
            ];
            traits.note(user, "agrees with the enumeration", (ids, paths));
        }
    }
    for theirs in old.list::<Group>().unwrap_or_default() {
        let is_served = snapshot.find(Table::Groups, Key::Id(theirs.gid)).is_some();
        for member in &theirs.members {
            let user = traits.user(member, Status::Unserved);
            let holds = traits.holds(user, theirs.gid);
            traits.note(user, "holds an enumerated group", (is_served, holds));
        }
    }
}
