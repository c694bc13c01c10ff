//! What several sources, overrides and the cluster's own groups give together.

use nsswarm_proto::{Key, Table};

use super::*;
use crate::config::Config;
use crate::edition::Edition;
use crate::entries::{Body, Entry, Group, Override, Target, User};
use crate::{kinds, tables};

const TWO: &str = "[[source]]\nname = 'a'\nkind = 'ldap'\nservers = ['ldap://a']\n\
                   [[source]]\nname = 'b'\nkind = 'ldap'\nservers = ['ldap://b']\n";

fn user<'a>(name: &'a str, uid: &'a str) -> Body<'a> {
    Body::User(User {
        name: name.as_bytes(),
        uid: uid.as_bytes(),
        gid: b"100",
        ..User::default()
    })
}

/// A member that begins with `=` is given by DN, and one with `%` is a group by name.
fn group<'a>(name: &'a str, gid: Option<&'a str>, members: &[&'a str]) -> Body<'a> {
    let with = |prefix| {
        members
            .iter()
            .filter_map(|it| it.strip_prefix(prefix))
            .map(str::as_bytes)
            .collect()
    };
    let by_name = members.iter().filter(|it| !it.starts_with(['=', '%']));
    Body::Group(Group {
        name: name.as_bytes(),
        gid: gid.map(str::as_bytes),
        members: by_name.map(|it| it.as_bytes()).collect(),
        member_dns: with('='),
        member_groups: with('%'),
        ..Group::default()
    })
}

fn change<'a>(user: &'a str, name: Option<&'a str>, uid: Option<&'a str>) -> Body<'a> {
    Body::Override(Override {
        target: Target::Name(user.as_bytes(), None),
        name: name.map(str::as_bytes),
        uid: uid.map(str::as_bytes),
        ..Override::default()
    })
}

/// The edition of the sources `a`, `b` and the site. A directory's DNs are its names.
fn built(settings_of_b: &str, sources: [&[Body]; 3]) -> Edition {
    let rules = Rules::of(&Config::parse(&format!("{TWO}{settings_of_b}")).unwrap());
    let mut merge = Merge::new(&rules, Vec::new(), Placed::new());
    for (source, bodies) in SourceId::all().zip(sources) {
        let mut entries = Entries::default();
        for (number, body) in bodies.iter().enumerate() {
            let key = format!("{}{number}", ["a", "b", "site"][source.0]);
            let mut entry = Entry::keyed(key.as_bytes(), body.clone());
            if let (Body::User(User { name, .. }) | Body::Group(Group { name, .. }), 0 | 1) =
                (body, source.0)
            {
                entry.normalised_dn = name;
            }
            entries.push(&entry);
        }
        let removed = &Entries::default();
        let change = ReplicaChange {
            source,
            entries: &entries,
            removed,
            put: &entries,
        };
        merge = merge.after(&change, &|_| false, &rules).merge;
    }
    tables::build(merge.entries(), &rules).unwrap().edition
}

fn uid(edition: &Edition, name: &str) -> Option<u32> {
    Some(edition.snapshot.named(Table::Users, name.as_bytes())?.id())
}

fn members(edition: &Edition, name: &str) -> String {
    let group = edition
        .snapshot
        .named(Table::Groups, name.as_bytes())
        .unwrap();
    String::from_utf8(kinds::members(group).join(&b',')).unwrap()
}

fn gids(edition: &Edition, name: &str) -> Vec<u32> {
    let list = edition
        .snapshot
        .find(Table::Members, Key::Name(name.as_bytes()));
    list.iter().flat_map(|list| list.gids()).collect()
}

fn skipped(edition: &Edition) -> Vec<&str> {
    edition.skipped.iter().map(|it| &*it.entry).collect()
}

#[test]
fn the_first_source_wins_a_name_and_a_later_entry_with_a_taken_id_is_refused() {
    let a = [user("ana", "7000"), group("lab", Some("800"), &["ana"])];
    let b = [
        user("ana", "6000"),
        user("zed", "7000"),
        user("bob", "6001"),
        group("art", Some("800"), &["bob"]),
    ];
    let edition = built("", [&a, &b, &[]]);
    assert_eq!(
        ["ana", "zed", "bob"].map(|name| uid(&edition, name)),
        [Some(7000), None, Some(6001)]
    );
    assert!(gids(&edition, "bob").is_empty());
    assert_eq!(skipped(&edition), ["b: b0", "b: b1", "b: b3"]);
}

#[test]
fn an_entry_that_has_lost_its_name_keeps_its_id_from_later_sources() {
    // `ana` is shadowed by the site, and the two `twin` clash.
    let first = [
        user("ana", "1001"),
        user("twin", "1002"),
        user("twin", "1003"),
        user("bo", "1004"),
    ];
    let second = [
        user("carl", "1001"),
        user("dina", "1003"),
        user("bo", "2001"),
    ];
    let site = [user("ana", "1001"), user("robot", "2001")];
    let edition = built("", [&first, &second, &site]);
    let uids = ["ana", "bo", "carl", "dina", "robot"].map(|name| uid(&edition, name));
    assert_eq!(uids, [Some(1001), Some(1004), None, None, None]);
    let about_ids = edition
        .skipped
        .iter()
        .filter(|it| it.reason.contains("is taken by"));
    assert_eq!(
        Vec::from_iter(about_ids.map(|it| &it.entry)),
        ["b: b0", "b: b1", "site1"]
    );
}

#[test]
fn the_clusters_own_account_wins_a_name_and_never_an_id() {
    let a = [user("robot", "7000"), user("ana", "7001")];
    let edition = built(
        "",
        [&a, &[], &[user("robot", "9000"), user("typo", "7001")]],
    );
    assert_eq!(
        ["robot", "ana", "typo"].map(|name| uid(&edition, name)),
        [Some(9000), Some(7001), None]
    );
}

#[test]
fn a_group_takes_members_from_another_source_only_if_told_to() {
    let a = [
        user("ana", "7000"),
        user("cy", "7001"),
        user("di", "7002"),
        group("lab", Some("800"), &["di", "bob"]),
    ];
    let b = [
        user("bob", "6001"),
        group("art", Some("801"), &["ana", "bob", "local", "=cy", "=lab"]),
    ];
    let apart = built("", [&a, &b, &[]]);
    assert_eq!(
        (members(&apart, "lab"), members(&apart, "art")),
        ("di".into(), "bob,local".into())
    );
    assert_eq!(
        (gids(&apart, "ana"), gids(&apart, "bob")),
        (vec![], vec![801])
    );
    let joined = built("members_from = ['a']", [&a, &b, &[]]);
    assert_eq!(
        (members(&joined, "lab"), members(&joined, "art")),
        ("di".into(), "ana,bob,local,cy,di".into())
    );
}

#[test]
fn each_source_has_its_own_account_rules() {
    let site = [group("project", Some("900"), &["ana@b"])];
    let settings = "[source.accounts]\nname_format = '%u@b'\nmin_id = 100\n";
    let edition = built(
        settings,
        [
            &[user("ana", "50")],
            &[user("ana", "6000"), user("low", "51")],
            &site,
        ],
    );
    assert_eq!(
        ["ana", "ana@b", "low@b"].map(|name| uid(&edition, name)),
        [Some(50), Some(6000), None]
    );
    assert_eq!(
        (gids(&edition, "ana"), gids(&edition, "ana@b")),
        (vec![], vec![900])
    );
}

#[test]
fn the_clusters_groups_hold_and_extend_a_directorys_at_any_nesting() {
    let b = [
        user("ana", "6000"),
        user("bob", "6001"),
        group("lab", Some("800"), &["ana"]),
    ];
    let site = [
        group("lab", None, &["bob"]),
        group("project", Some("900"), &["%lab", "%none"]),
        group("typo", None, &["bob"]),
    ];
    let edition = built("nesting = 0", [&[], &b, &site]);
    assert_eq!(
        (members(&edition, "lab"), members(&edition, "project")),
        ("ana,bob".into(), "ana,bob".into())
    );
    assert_eq!(gids(&edition, "bob"), [800, 900]);
    assert_eq!(skipped(&edition), ["site1", "site2"]);
}

#[test]
fn an_override_makes_no_account_and_takes_no_other_accounts_name_or_id() {
    let a = [user("ana", "7000"), user("bob", "7001"), user("cy", "7002")];
    let site = [
        change("ghost", None, Some("9000")),
        change("ana", Some("cy"), Some("9001")),
        change("bob", None, Some("7002")),
    ];
    let edition = built("", [&a, &[], &site]);
    let uids = ["ghost", "ana", "bob", "cy"].map(|name| uid(&edition, name));
    assert_eq!(uids, [None, Some(9001), Some(7001), Some(7002)]);
    assert_eq!(skipped(&edition), ["site0", "site1", "site2"]);
}

#[test]
fn users_who_swap_their_names_keep_their_groups() {
    let a = [
        user("ana", "7000"),
        user("bob", "7001"),
        group("lab", Some("800"), &["ana"]),
    ];
    let edition = built(
        "",
        [
            &a,
            &[],
            &[
                change("ana", Some("bob"), None),
                change("bob", Some("ana"), None),
            ],
        ],
    );
    assert_eq!(uid(&edition, "bob"), Some(7000));
    assert_eq!(members(&edition, "lab"), "bob");
    assert_eq!(
        (gids(&edition, "bob"), gids(&edition, "ana")),
        (vec![800], vec![])
    );
}

#[test]
fn an_own_group_with_a_directorys_name_and_gid_is_told_how_to_add_members() {
    let a = [user("ana", "7000"), group("hpc", Some("800"), &["ana"])];
    let edition = built("", [&a, &[], &[group("hpc", Some("800"), &["bob"])]]);
    assert_eq!(members(&edition, "hpc"), "bob");
    let own = edition.skipped.iter().find(|it| it.entry == "site0");
    assert!(own.unwrap().reason.ends_with("remove `gid` here"));
}

#[test]
fn a_users_override_that_names_a_group_is_told_the_right_table() {
    let a = [user("ana", "7000"), group("lab", Some("800"), &[])];
    let edition = built("", [&a, &[], &[change("lab", Some("art"), None)]]);
    let reason = &edition.skipped[0].reason;
    assert_eq!(reason, "that is a group; write [group_overrides.NAME]");
}
