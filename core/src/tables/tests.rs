mod updates;

use nsswarm_proto::{Key, Table};

use super::*;
use crate::entries::{Body, Entry, Group, User};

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

/// Each entry's key and DN are its name, and its origin is `uid=` and its name.
fn entries(bodies: &[Body]) -> Entries {
    let mut entries = Entries::default();
    for body in bodies {
        let (Body::User(User { name, .. }) | Body::Group(Group { name, .. })) = body else {
            panic!()
        };
        entries.push(&Entry {
            key: name,
            origin: &[b"uid=", *name].concat(),
            normalised_dn: name,
            rank: 0,
            version: 0,
            body: body.clone(),
        });
    }
    entries
}

/// The default rules, as `change` leaves them.
fn rules(change: impl FnOnce(&mut SourceRules)) -> Rules {
    let mut rules = Rules::default();
    change(&mut rules.sources[0]);
    rules
}

fn built(bodies: &[Body], rules: &Rules) -> Edition {
    let built = build(&entries(bodies), rules);
    built.unwrap().edition
}

/// The record's strings, joined by colons. It is empty if there is no such record.
fn text(edition: &Edition, table: Table, key: Key) -> String {
    let record = edition.snapshot.snapshot().find(table, key).unwrap();
    let text = String::from_utf8_lossy(record.map_or(&[], |record| record.text()));
    text.trim_end_matches('\0').replace('\0', ":")
}

fn gids(edition: &Edition, name: &str) -> Option<Vec<u32>> {
    let snapshot = edition.snapshot.snapshot();
    let record = snapshot.find(Table::Members, Key::Name(name.as_bytes()));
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
    let rules = rules(|rules| rules.nesting = 2);
    let first = built(&bodies, &rules);
    bodies.reverse();
    assert_eq!(first.snapshot.id, built(&bodies, &rules).snapshot.id);
    let ana = text(&first, Table::Users, Key::Id(5001));
    assert_eq!(ana, "ana:*::/home/ana:/bin/bash");
    let eng = text(&first, Table::Groups, Key::Id(800));
    assert_eq!(eng, "eng:*:slurm:bob:ana:munge");
    assert_eq!(gids(&first, "munge"), Some(vec![800]));
    let skipped: Vec<_> = first.skipped.iter().map(|each| &each.entry).collect();
    assert_eq!(skipped, ["uid=bob", "uid=ops"]);
}

#[test]
fn a_bad_id_is_reported_and_never_becomes_zero() {
    for uid in ["", "0", "-2", "+7", "4294967295", "4294967296", "1e3"] {
        let built = built(&[user("ana", uid)], &Rules::default());
        assert_eq!(text(&built, Table::Users, Key::Name(b"ana")), "", "{uid}");
        assert_eq!(built.skipped.len(), 1, "{uid}");
    }
    let built = built(&[user("ana", "4294967294")], &Rules::default());
    assert_ne!(text(&built, Table::Users, Key::Id(u32::MAX - 1)), "");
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
        let built = built(&bodies, &rules(|rules| rules.nesting = nesting));
        assert_eq!(text(&built, Table::Groups, Key::Id(10)), members);
        assert_eq!(gids(&built, "bob").unwrap(), of_bob);
        assert_eq!(text(&built, Table::Groups, Key::Name(b"mid")), "");
    }
}

#[test]
fn site_settings_shape_the_answers() {
    let rules = rules(|SourceRules { accounts, .. }| {
        accounts.fold_case = true;
        accounts.private_groups = true;
        accounts.list_members = false;
        accounts.override_home = Some("/h/%l/%u-%U%%".into());
        accounts.exclude_users = vec!["BOB".into()];
    });
    let eng = group("Eng", Some("800"), &["ANAK", "bob", "Root"], &[]);
    let built = built(&[user("AnaK", "5001"), user("bob", "5002"), eng], &rules);
    let anak = text(&built, Table::Users, Key::Name(b"ANAk"));
    assert_eq!(anak, "anak:*::/h/a/anak-5001%:/bin/bash");
    assert_eq!(text(&built, Table::Groups, Key::Id(5001)), "anak:*");
    assert_eq!(text(&built, Table::Groups, Key::Id(800)), "eng:*");
    assert_eq!(gids(&built, "anak"), Some(vec![100, 800]));
    assert_eq!(gids(&built, "bob"), None);
    assert_eq!(gids(&built, "root"), None);
}

#[test]
fn a_name_that_is_no_user_gets_no_group_without_local_members() {
    let eng = group("eng", Some("800"), &["ana", "postgres"], &[]);
    let rules = rules(|rules| rules.accounts.local_members = false);
    let built = built(&[user("ana", "5001"), eng], &rules);
    assert_eq!(gids(&built, "ana"), Some(vec![800]));
    assert_eq!(gids(&built, "postgres"), None);
}

#[test]
fn the_rule_that_keeps_a_user_out_is_named() {
    let rules = rules(|SourceRules { accounts, .. }| {
        accounts.max_id = 1003;
        accounts.exclude_users = vec!["bob".into()];
    });
    let bodies = [user("ana", "1004")];
    let skipped = built(&bodies, &rules).skipped;
    let why = |name: &str| why_not_served(name.as_bytes(), &entries(&bodies), &skipped, &rules);
    let too_high = "uid=ana: uid 1004 is above max_id";
    assert!(why("ana").unwrap().starts_with(too_high));
    assert!(why("bob").unwrap().contains("exclude_users"));
    assert!(why("root").unwrap().contains("never served"));
    assert_eq!(why("cy"), None);
}

#[test]
fn nesting_that_multiplies_past_the_limit_is_refused() {
    let long_names: Vec<String> = (0..2000).map(|number| format!("{number:0250}")).collect();
    let long_names: Vec<&str> = long_names.iter().map(String::as_str).collect();
    let gids: Vec<String> = (1..2200).map(|gid| gid.to_string()).collect();
    let mut bodies = vec![group("everyone", None, &long_names, &[])];
    for gid in &gids {
        bodies.push(group(gid, Some(gid), &[], &["everyone"]));
    }
    let rules = rules(|rules| rules.nesting = 1);
    assert!(build(&entries(&bodies), &rules).is_err());
}
