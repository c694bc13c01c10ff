//! An update gives the bytes of a full build, under any rules and however odd the entries are.

use std::collections::BTreeMap;
use std::slice;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::delta::Delta;
use crate::entries::{Automount, Body, Entries, Entry, Group, Login, Netgroup, ServerId, User};
use crate::tables::{Rules, build, update};

/// How many keys of each kind there are.
const SLOTS: u8 = 8;
const KEY: &[u8] =
    b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// An account's name, and perhaps an alias.
type Names = (String, Option<String>);

/// An entry's fields. The last number of each picks its oddities.
#[derive(Clone, Debug)]
enum Row {
    /// The uid, the gid, and the slot of the primary group.
    User(Names, String, String, u8, u8),
    /// The gid, and the members by name and by DN.
    Group(Names, Option<String>, Vec<String>, Vec<String>, u8),
    Other(u8),
}

/// Few enough for a clash now and then, and some that no rule admits.
fn name(number: u8) -> String {
    match number {
        0 => "a,b".into(),
        1 => "+x".into(),
        2 => "N3".into(),
        6 => "n3@x".into(),
        7 => "n 8".into(),
        8 => "n_8".into(),
        _ => format!("n{number}"),
    }
}

/// A user and a group can be in one DN.
fn normalised_dn(slot: u8) -> String {
    format!("dn{}", if slot == SLOTS { 0 } else { slot })
}

fn change() -> impl Strategy<Value = (u8, Option<Row>)> {
    let name = || (0..40u8).prop_map(name);
    let names = || (name(), prop::option::weighted(0.2, name()));
    let id = || (0..40u8).prop_map(|id| id.to_string());
    let user = (names(), id(), id(), SLOTS..2 * SLOTS, 0..12u8)
        .prop_map(|(names, uid, gid, primary, odd)| Row::User(names, uid, gid, primary, odd));
    let gid = prop::option::weighted(0.8, id());
    let dns = vec((0..2 * SLOTS).prop_map(normalised_dn), 0..4);
    let group = (names(), gid, vec(name(), 0..8), dns, 0..6u8)
        .prop_map(|(names, gid, members, dns, odd)| Row::Group(names, gid, members, dns, odd));
    prop_oneof![
        5 => (0..SLOTS, prop::option::weighted(0.8, user)),
        5 => (SLOTS..2 * SLOTS, prop::option::weighted(0.8, group)),
        1 => (2 * SLOTS..3 * SLOTS, prop::option::of((0..6u8).prop_map(Row::Other))),
    ]
}

fn pack(slot: u8, row: &Row, entries: &mut Entries) {
    let key = format!("key{slot}");
    let own_dn = normalised_dn(slot);
    let (body, odd) = match row {
        Row::User((name, alias), uid, gid, primary, odd) => {
            let user = User {
                name: name.as_bytes(),
                aliases: alias.iter().map(String::as_bytes).collect(),
                uid: uid.as_bytes(),
                gid: gid.as_bytes(),
                shell: Some(match odd {
                    11 => b"bad:shell",
                    _ => &b"abcdefghijk"[..usize::from(*odd)],
                }),
                ageing: (*odd < 4).then_some([1; 7]),
                primary_sid: slice::from_ref(primary),
                login: Login {
                    disabled: *odd == 5,
                    ..Login::default()
                },
                ssh_keys: if odd % 4 == 1 { vec![KEY] } else { Vec::new() },
                ..User::default()
            };
            (Body::User(user), *odd)
        }
        Row::Group((name, alias), gid, members, member_dns, odd) => {
            let group = Group {
                name: name.as_bytes(),
                aliases: alias.iter().map(String::as_bytes).collect(),
                gid: gid.as_ref().map(String::as_bytes),
                members: members.iter().map(String::as_bytes).collect(),
                member_dns: member_dns.iter().map(String::as_bytes).collect(),
                sid: slice::from_ref(&slot),
                distribution: *odd == 5,
            };
            (Body::Group(group), *odd)
        }
        Row::Other(0) => (Body::Unusable("it is odd"), 1),
        Row::Other(1) => {
            let (map, key, value) = (b"auto.home", key.as_bytes(), b"nfs:/home");
            (Body::Automount(Automount { map, key, value }), 1)
        }
        Row::Other(odd) => {
            let name = if odd % 2 == 0 { b"a" } else { b"b" };
            let members = b"(,n3,) (bad";
            (Body::Netgroup(Netgroup { name, members }), 1)
        }
    };
    let entry = Entry {
        key: key.as_bytes(),
        origin: key.as_bytes(),
        normalised_dn: own_dn.as_bytes(),
        rank: u32::from(odd % 2),
        version: 0,
        body,
    };
    let hash = if odd.is_multiple_of(3) { "$6$hash" } else { "" };
    entries.push_copy(&entry, hash.as_bytes(), ServerId::default());
}

fn entries<'a>(rows: impl Iterator<Item = (&'a u8, &'a Row)>) -> Entries {
    let mut entries = Entries::default();
    for (&slot, row) in rows {
        pack(slot, row, &mut entries);
    }
    entries
}

fn rules() -> impl Strategy<Value = Rules> {
    (any::<[bool; 9]>(), 0..4u8, 0..3u8).prop_map(|(switches, forms, nesting)| {
        let mut rules = Rules {
            nesting,
            token_groups: switches[4],
            automount: true,
            logins: true,
            ..Rules::default()
        };
        let accounts = &mut rules.accounts;
        accounts.shadow = true;
        accounts.ssh_keys = true;
        accounts.exclude_users = vec![name(4)];
        accounts.exclude_groups = vec![name(5)];
        accounts.fold_case = switches[0];
        accounts.private_groups = switches[1];
        accounts.list_members = switches[2];
        accounts.local_members = switches[3];
        accounts.keep_case = switches[5] && accounts.fold_case;
        accounts.exact_members = switches[6];
        accounts.serve_clashes = switches[7];
        accounts.hybrid_private_groups = switches[8];
        if !accounts.local_members && forms == 0 {
            accounts.other_name_formats = vec!["%u@x".into()];
        }
        if !accounts.local_members && forms == 1 {
            accounts.name_format = "%u@X".into();
            accounts.other_name_formats = vec!["%u".into()];
            accounts.replace_spaces = Some('_');
        }
        rules
    })
}

#[test]
fn an_update_equals_a_full_build() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 800,
        ..Default::default()
    };
    let updates = std::cell::Cell::new(0);
    proptest!(config, |(rules in rules(), batches in vec(vec(change(), 1..3), 1..40))| {
        let mut rows = BTreeMap::new();
        let mut built = build(&Entries::default(), &rules, Vec::with_capacity).unwrap();
        for batch in batches {
            let before = rows.clone();
            for (slot, row) in &batch {
                match row {
                    Some(row) => rows.insert(*slot, row.clone()),
                    None => rows.remove(slot),
                };
            }
            let is_touched = |(slot, _): &(&u8, &Row)| batch.iter().any(|(touched, _)| touched == *slot);
            let all = entries(rows.iter());
            let removed = entries(before.iter().filter(is_touched));
            let put = entries(rows.iter().filter(is_touched));
            let oracle = build(&all, &rules, Vec::with_capacity).unwrap();
            let updated = update::update(&built, &all, &removed, &put, &rules, Vec::with_capacity).unwrap();
            updates.set(updates.get() + usize::from(updated.is_some()));
            if let Some((_, delta)) = &updated {
                prop_assert_eq!(delta, &Delta::between(&built.edition, &oracle.edition));
                let applied = Delta::apply(&built.edition, slice::from_ref(delta), Vec::with_capacity);
                prop_assert_eq!(applied.unwrap().id(), oracle.edition.id());
            }
            built = updated.map_or_else(|| oracle.clone(), |(built, _)| built);
            prop_assert!(built.edition.serves_the_same(&oracle.edition));
            prop_assert_eq!(&built.edition.skipped, &oracle.edition.skipped);
        }
    });
    let updates = updates.get();
    assert!(updates > 8000, "only {updates} changes took the cheap way");
}
