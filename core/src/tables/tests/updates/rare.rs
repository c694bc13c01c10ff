//! Cases that only thousands of random ones bring up. Each row is a step of the first source.

use super::*;

fn user(name: &str, alias: Option<&str>, uid: &str) -> Option<Row> {
    let names = (name.into(), alias.map(String::from));
    Some(Row::User(names, uid.into(), "1".into(), SLOTS, 0))
}

fn group(name: &str, gid: Option<&str>, names: &[&str], dns: &[&str]) -> Option<Row> {
    let [names, dns] = [names, dns].map(|all| all.iter().map(|&it| it.into()).collect());
    Some(Row::Group(
        (name.into(), None),
        gid.map(String::from),
        names,
        dns,
        0,
    ))
}

fn renaming(old: &str, new: &str, is_of_group: bool) -> Option<Row> {
    Some(Row::Override(
        old.into(),
        Some(new.into()),
        None,
        u8::from(!is_of_group),
    ))
}

#[track_caller]
fn check_steps(settings: impl FnOnce(&mut SourceRules), rows: Vec<(u8, Option<Row>)>) {
    let mut sources = vec![SourceRules::default(); SOURCES];
    settings(&mut sources[0]);
    sources[1].name = "second".into();
    (sources[SITE.0].name, sources[SITE.0].is_site) = ("site".into(), true);
    let rules = Rules {
        sources,
        logins: true,
        ..Rules::default()
    };
    let batches = rows.into_iter().map(|row| (0, vec![row])).collect();
    check(&rules, 2, batches, &mut Seen::default()).unwrap();
}

#[test]
fn a_renamed_groups_roster_keeps_those_whose_primary_group_it_is() {
    let rows = vec![
        (2, user("ana", None, "1")),
        (24, renaming("old", "new", true)),
        (8, group("old", Some("1"), &[], &["dn5"])),
        (5, user("bob", None, "2")),
    ];
    check_steps(|source| source.token_groups = true, rows);
}

#[test]
fn a_group_with_other_members_makes_no_way_for_a_private_group() {
    let rows = vec![
        (8, group("team", None, &[], &[])),
        (0, user("ana", None, "5")),
        (8, group("ana", Some("2"), &[], &["dn1"])),
    ];
    check_steps(|source| source.accounts.private_groups = true, rows);
}

#[test]
fn a_name_that_two_users_had_keeps_its_meaning_once_one_is_renamed() {
    let rows = vec![
        (1, user("ana", None, "19")),
        (24, renaming("second", "N3", false)),
        (4, user("n3@x", None, "1")),
        (2, user("ana", Some("second"), "2")),
        (8, group("team", None, &["ana"], &[])),
        (4, None),
    ];
    check_steps(
        |source| source.accounts.other_name_formats = vec!["%u@x".into()],
        rows,
    );
}
