mod updates;

use nsswarm_proto::{Key, Table};

use super::*;
use crate::config;
use crate::entries::{Body, Entry};
use crate::entries::{Group, User};

fn user<'a>(name: &'a str, uid: &'a str) -> Body<'a> {
    Body::User(User {
        name: name.as_bytes(),
        uid: uid.as_bytes(),
        gid: b"100",
        ..User::default()
    })
}

fn group<'a>(
    name: &'a str,
    gid: Option<&'a str>,
    members: &[&'a str],
    member_dns: &[&'a str],
) -> Body<'a> {
    let bytes = |names: &[&'a str]| names.iter().map(|name| name.as_bytes()).collect();
    let (name, gid) = (name.as_bytes(), gid.map(str::as_bytes));
    Body::Group(Group {
        name,
        gid,
        members: bytes(members),
        member_dns: bytes(member_dns),
        ..Group::default()
    })
}

/// Each entry's key, origin and DN are its name.
fn built(bodies: &[Body], rules: &Rules) -> Built {
    let mut entries = Entries::default();
    for body in bodies {
        let (Body::User(User { name, .. }) | Body::Group(Group { name, .. })) = body else {
            panic!()
        };
        entries.push(&Entry {
            key: name,
            origin: name,
            normalised_dn: name,
            rank: 0,
            version: 0,
            body: body.clone(),
        });
    }
    build(&entries, rules, Vec::with_capacity).unwrap()
}

/// The record's strings, joined by colons.
fn text(built: &Built, table: Table, key: Key) -> Option<String> {
    let record = built
        .edition
        .snapshot
        .snapshot()
        .find(table, key)
        .unwrap()?;
    Some(
        String::from_utf8_lossy(record.text())
            .trim_end_matches('\0')
            .replace('\0', ":"),
    )
}

fn gids(built: &Built, name: &str) -> Option<Vec<u32>> {
    let record = built
        .edition
        .snapshot
        .snapshot()
        .find(Table::Members, Key::Name(name.as_bytes()));
    record.unwrap().map(|record| record.gids().collect())
}

#[test]
fn the_order_of_entries_changes_no_byte() {
    let mut bodies = vec![
        user("bob", "5001"),
        user("ana", "5001"),
        group("eng", Some("800"), &["slurm", "bob"], &["ops"]),
        group("ops", Some("800"), &["munge"], &["ana"]),
    ];
    let rules = Rules {
        nesting: 2,
        ..Rules::default()
    };
    let first = built(&bodies, &rules);
    bodies.reverse();
    assert_eq!(
        first.edition.snapshot.id,
        built(&bodies, &rules).edition.snapshot.id
    );
    assert_eq!(
        text(&first, Table::Users, Key::Id(5001)).unwrap(),
        "ana:*::/home/ana:/bin/bash"
    );
    assert_eq!(
        text(&first, Table::Groups, Key::Id(800)).unwrap(),
        "eng:*:slurm:bob:ana:munge"
    );
    assert_eq!(gids(&first, "munge"), Some(vec![800]));
    assert_eq!(
        first
            .edition
            .skipped
            .iter()
            .map(|skipped| &skipped.entry)
            .collect::<Vec<_>>(),
        ["bob", "ops"]
    );
}

#[test]
fn a_bad_id_is_reported_and_never_becomes_zero() {
    for uid in ["", "0", "-2", "+7", "4294967295", "4294967296", "1e3"] {
        let built = built(&[user("ana", uid)], &Rules::default());
        assert_eq!(
            (
                text(&built, Table::Users, Key::Name(b"ana")),
                built.edition.skipped.len()
            ),
            (None, 1),
            "{uid}"
        );
    }
    assert!(
        text(
            &built(&[user("ana", "4294967294")], &Rules::default()),
            Table::Users,
            Key::Id(u32::MAX - 1)
        )
        .is_some()
    );
}

#[test]
fn nesting_ends_at_its_depth_and_in_cycles() {
    let bodies = [
        user("ana", "1"),
        user("bob", "2"),
        group("g1", Some("10"), &[], &["mid"]),
        group("mid", None, &[], &["ana", "g2"]),
        group("g2", Some("20"), &[], &["g1", "g2", "bob"]),
    ];
    for (nesting, members, of_bob) in [
        (0, "g1:*", &[20][..]),
        (1, "g1:*:ana", &[20]),
        (2, "g1:*:ana:bob", &[10, 20]),
    ] {
        let built = built(
            &bodies,
            &Rules {
                nesting,
                ..Rules::default()
            },
        );
        assert_eq!(text(&built, Table::Groups, Key::Id(10)).unwrap(), members);
        assert_eq!(gids(&built, "bob").unwrap(), of_bob);
        assert_eq!(text(&built, Table::Groups, Key::Name(b"mid")), None);
    }
}

#[test]
fn site_settings_shape_the_answers() {
    let accounts = config::Accounts {
        fold_case: true,
        private_groups: true,
        list_members: false,
        override_home: Some("/h/%l/%u-%U%%".into()),
        exclude_users: vec!["BOB".into()],
        ..Default::default()
    };
    let bodies = [
        user("AnaK", "5001"),
        user("bob", "5002"),
        group("Eng", Some("800"), &["ANAK", "bob", "Root"], &[]),
    ];
    let built = built(
        &bodies,
        &Rules {
            accounts,
            ..Rules::default()
        },
    );
    assert_eq!(
        text(&built, Table::Users, Key::Name(b"ANAk")).unwrap(),
        "anak:*::/h/a/anak-5001%:/bin/bash"
    );
    assert_eq!(
        text(&built, Table::Groups, Key::Id(5001)).unwrap(),
        "anak:*"
    );
    assert_eq!(text(&built, Table::Groups, Key::Id(800)).unwrap(), "eng:*");
    assert_eq!(
        [
            gids(&built, "anak"),
            gids(&built, "bob"),
            gids(&built, "root")
        ],
        [Some(vec![100, 800]), None, None]
    );
}

#[test]
fn a_name_that_is_no_user_gets_no_group_without_local_members() {
    let bodies = [
        user("ana", "5001"),
        group("eng", Some("800"), &["ana", "postgres"], &[]),
    ];
    let accounts = config::Accounts {
        local_members: false,
        ..Default::default()
    };
    let built = built(
        &bodies,
        &Rules {
            accounts,
            ..Rules::default()
        },
    );
    assert_eq!(gids(&built, "ana"), Some(vec![800]));
    assert_eq!(gids(&built, "postgres"), None);
}

#[test]
fn the_rule_that_keeps_a_user_out_is_named() {
    let accounts = config::Accounts {
        max_id: 1003,
        exclude_users: vec!["bob".into()],
        ..Default::default()
    };
    let rules = Rules {
        accounts,
        ..Rules::default()
    };
    let mut entries = Entries::default();
    entries.push(&Entry {
        key: b"1",
        origin: b"uid=ana",
        normalised_dn: b"",
        rank: 0,
        version: 0,
        body: user("ana", "1004"),
    });
    let skipped = build(&entries, &rules, Vec::with_capacity)
        .unwrap()
        .edition
        .skipped;
    let why = |name: &str| why_not_served(name.as_bytes(), &entries, &skipped, &rules);
    assert!(
        why("ana")
            .unwrap()
            .starts_with("uid=ana: uid 1004 is above max_id")
    );
    assert!(why("bob").unwrap().contains("exclude_users"));
    assert!(why("root").unwrap().contains("never served"));
    assert_eq!(why("cy"), None);
}

#[test]
fn nesting_that_multiplies_past_the_limit_is_refused() {
    let long_names: Vec<String> = (0..2000).map(|number| format!("{number:0250}")).collect();
    let long_names: Vec<&str> = long_names.iter().map(String::as_str).collect();
    let gids: Vec<String> = (1..2200).map(|gid| gid.to_string()).collect();
    let mut entries = Entries::default();
    let everyone = group("everyone", None, &long_names, &[]);
    entries.push(&Entry {
        key: b"everyone",
        origin: b"",
        normalised_dn: b"everyone",
        rank: 0,
        version: 0,
        body: everyone,
    });
    for gid in &gids {
        let body = group(gid, Some(gid), &[], &["everyone"]);
        entries.push(&Entry {
            key: gid.as_bytes(),
            origin: b"",
            normalised_dn: gid.as_bytes(),
            rank: 0,
            version: 0,
            body,
        });
    }
    assert!(
        build(
            &entries,
            &Rules {
                nesting: 1,
                ..Rules::default()
            },
            Vec::with_capacity
        )
        .is_err()
    );
}
