//! An update gives the bytes of a full build, under any rules and however odd the entries are.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::config::Accounts;
use crate::delta::Delta;
use crate::entries::{Automount, Body, Entries, Entry, Group, Login, Netgroup, ServerId, User};
use crate::tables::{Rules, build, update};

/// How many keys of each kind there are.
const SLOTS: u8 = 8;
const KEY: &[u8] =
    b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

#[derive(Clone, Debug)]
enum Row {
    User {
        name: u8,
        alias: Option<u8>,
        uid: u8,
        gid: u8,
        primary: u8,
        odd: u8,
    },
    Group {
        name: u8,
        alias: Option<u8>,
        gid: Option<u8>,
        members: Vec<u8>,
        member_dns: Vec<u8>,
        odd: u8,
    },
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
    let name = || 0..40u8;
    let alias = || prop::option::weighted(0.2, name());
    let user = (name(), alias(), 0..40u8, 0..40u8, SLOTS..2 * SLOTS, 0..12u8).prop_map(
        |(name, alias, uid, gid, primary, odd)| Row::User {
            name,
            alias,
            uid,
            gid,
            primary,
            odd,
        },
    );
    let group = (
        name(),
        alias(),
        prop::option::weighted(0.8, 0..40u8),
        vec(name(), 0..8),
        vec(0..2 * SLOTS, 0..4),
        0..6u8,
    )
        .prop_map(|(name, alias, gid, members, member_dns, odd)| Row::Group {
            name,
            alias,
            gid,
            members,
            member_dns,
            odd,
        });
    prop_oneof![
        5 => (0..SLOTS, prop::option::weighted(0.8, user)),
        5 => (SLOTS..2 * SLOTS, prop::option::weighted(0.8, group)),
        1 => (2 * SLOTS..3 * SLOTS, prop::option::of((0..6u8).prop_map(Row::Other))),
    ]
}

fn pack(slot: u8, row: &Row, entries: &mut Entries) {
    let key = format!("key{slot}");
    let own_dn = normalised_dn(slot);
    let mut push = |body: Body, odd: u8| {
        let entry = Entry {
            key: key.as_bytes(),
            origin: key.as_bytes(),
            normalised_dn: own_dn.as_bytes(),
            rank: u32::from(odd % 2),
            version: 0,
            body,
        };
        entries.push_copy(
            &entry,
            if odd.is_multiple_of(3) {
                b"$6$hash"
            } else {
                b""
            },
            ServerId::default(),
        );
    };
    match row {
        &Row::User {
            name: own,
            alias,
            uid,
            gid,
            primary,
            odd,
        } => push(
            Body::User(User {
                name: name(own).as_bytes(),
                aliases: alias.map(name).iter().map(String::as_bytes).collect(),
                uid: uid.to_string().as_bytes(),
                gid: gid.to_string().as_bytes(),
                shell: Some(if odd == 11 {
                    b"bad:shell"
                } else {
                    &b"abcdefghijk"[..odd.into()]
                }),
                ageing: (odd < 4).then_some([1; 7]),
                primary_sid: &[primary],
                login: Login {
                    disabled: odd == 5,
                    ..Login::default()
                },
                ssh_keys: if odd % 4 == 1 { vec![KEY] } else { Vec::new() },
                ..User::default()
            }),
            odd,
        ),
        Row::Group {
            name: own,
            alias,
            gid,
            members,
            member_dns,
            odd,
        } => {
            let members: Vec<String> = members.iter().copied().map(name).collect();
            let member_dns: Vec<String> = member_dns.iter().copied().map(normalised_dn).collect();
            push(
                Body::Group(Group {
                    name: name(*own).as_bytes(),
                    aliases: alias.map(name).iter().map(String::as_bytes).collect(),
                    gid: gid
                        .map(|gid| gid.to_string())
                        .as_ref()
                        .map(String::as_bytes),
                    members: members.iter().map(String::as_bytes).collect(),
                    member_dns: member_dns.iter().map(String::as_bytes).collect(),
                    sid: &[slot],
                    distribution: *odd == 5,
                }),
                *odd,
            );
        }
        Row::Other(0) => push(Body::Unusable("it is odd"), 1),
        Row::Other(1) => push(
            Body::Automount(Automount {
                map: b"auto.home",
                key: key.as_bytes(),
                value: b"nfs:/home",
            }),
            1,
        ),
        &Row::Other(odd) => push(
            Body::Netgroup(Netgroup {
                name: &[b'a' + odd % 2],
                members: b"(,n3,) (bad",
            }),
            1,
        ),
    }
}

fn entries<'a>(rows: impl Iterator<Item = (&'a u8, &'a Row)>) -> Entries {
    let mut entries = Entries::default();
    for (&slot, row) in rows {
        pack(slot, row, &mut entries);
    }
    entries
}

fn rules() -> impl Strategy<Value = Rules> {
    (any::<[bool; 5]>(), any::<[bool; 4]>(), 0..4u8, 0..3u8).prop_map(
        |(
            [
                fold_case,
                private_groups,
                list_members,
                local_members,
                token_groups,
            ],
            [
                keep_case,
                exact_members,
                serve_clashes,
                hybrid_private_groups,
            ],
            forms,
            nesting,
        )| {
            let mut accounts = Accounts {
                shadow: true,
                ssh_keys: true,
                exclude_users: vec![name(4)],
                exclude_groups: vec![name(5)],
                fold_case,
                private_groups,
                list_members,
                local_members,
                keep_case: keep_case && fold_case,
                exact_members,
                serve_clashes,
                hybrid_private_groups,
                ..Accounts::default()
            };
            if !local_members && forms == 0 {
                accounts.other_name_formats = vec!["%u@x".into()];
            }
            if !local_members && forms == 1 {
                accounts.name_format = "%u@X".into();
                accounts.other_name_formats = vec!["%u".into()];
                accounts.replace_spaces = Some('_');
            }
            Rules {
                accounts,
                nesting,
                token_groups,
                automount: true,
                logins: true,
                ..Rules::default()
            }
        },
    )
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
                let applied = Delta::apply(&built.edition, std::slice::from_ref(delta), Vec::with_capacity);
                prop_assert_eq!(applied.unwrap().id(), oracle.edition.id());
            }
            built = updated.map_or_else(|| oracle.clone(), |(built, _)| built);
            prop_assert!(built.edition.serves_the_same(&oracle.edition));
            prop_assert_eq!(&built.edition.skipped, &oracle.edition.skipped);
        }
    });
    assert!(
        updates.get() > 8000,
        "only {} changes took the cheap way",
        updates.get()
    );
}
