//! Whom the rules bind.

use super::*;
use crate::{Block, pin};

fn role(users: &str) -> String {
    format!(
        "role a|sudoCommand=ALL|sudoUser={}\n",
        users.replace(' ', "|sudoUser=")
    )
}

fn local(accounts: &[(&str, u32)]) -> Vec<(Vec<u8>, u32)> {
    accounts
        .iter()
        .map(|&(name, id)| (name.into(), id))
        .collect()
}

fn crowd(size: u32) -> String {
    (0..size)
        .map(|it| format!("user u{it} {} 100\n", 10_000 + it))
        .collect()
}

#[test]
fn a_group_grants_as_deep_as_it_is_served_and_denies_at_any_depth() {
    assert_eq!(reach("", PEOPLE, "%outer"), ["", "5002"]);
    let served = "user bob 5002 100\ngroup inner - bob\ngroup outer 7002 bob inner";
    assert_eq!(reach("", served, "%outer"), ["5002", "5002"]);
}

#[test]
fn groups_count_with_or_without_a_gid() {
    for (users, expected) in [
        ("%staff", "#5001, #5003"),
        ("%inner", "#5002"),
        ("#5003", "#5003"),
    ] {
        assert_lines(&role(users), &[&format!("{expected} ALL = ALL")]);
    }
    assert_lines(&role("%#7001 Ana %none root #0 +none"), &[]);
}

#[test]
fn a_netgroup_counts_in_the_nodes_nis_domain() {
    let edition = edition(&format!(
        "netgroup ops (,ana,) (,bob,far) (n1,-,)\n{}",
        role("+ops")
    ));
    assert_eq!(lines(&render(&edition)), ["#5001, #5002 ALL = ALL"]);
    assert_eq!(
        lines(&render_with(&edition, |node| node.nis_domain = Some("near"))),
        ["#5001 ALL = ALL"]
    );
}

#[test]
fn names_are_the_directorys_whatever_they_are_served_as() {
    let rules = "role a|sudoCommand=ALL|sudoUser=ANA|sudoUser=%Inner|sudoRunAsUser=root|sudoRunAsUser=%staff@lab";
    let edition = edition_with(
        "[accounts]\nname_format = '%u@lab'\nfold_case = true",
        &format!("{PEOPLE}{rules}"),
    );
    assert_eq!(
        lines(&render(&edition)),
        ["#5002, #5001 ALL = (\"%staff@lab\", root) ALL"]
    );

    let renamed = "user di 5004 100 ed\nuser flo 5005 100 di\n";
    assert_lines(&format!("{renamed}{}", role("di")), &["#5005 ALL = ALL"]);
    assert_lines(&format!("{renamed}{}", role("flo")), &[]);
}

#[test]
fn a_local_account_is_bound_only_if_it_is_the_directorys_in_name_and_uid() {
    let accounts = local(&[("ana", 5001), ("bob", 1000), ("backup", 5003)]);
    let file = render_with(&edition(&role("ALL")), |node| node.local_users = &accounts);
    assert_eq!(
        lines(&file),
        ["User_Alias NSSWARM_1 = #5001", "NSSWARM_1 ALL = ALL"]
    );
}

#[test]
fn a_local_group_refuses_and_never_grants() {
    let groups = local(&[("wheel", 10)]);
    let edition = edition(&format!(
        "{}role b|sudoUser=ana|sudoUser=!%wheel|sudoCommand=/bin/a",
        role("%wheel")
    ));
    let file = render_with(&edition, |node| node.local_groups = &groups);
    assert_eq!(lines(&file), ["#5001, !%wheel ALL = /bin/a"]);
}

#[test]
fn a_blocked_user_has_nothing() {
    let blocks = Blocks::from_iter([Block::new(b"ana", Some(5001), 9, "")]);
    let file = render_with(&edition(&role("%staff")), |node| node.blocks = &blocks);
    assert_eq!(
        lines(&file),
        ["#5003 ALL = ALL", "#5001 ALL = (ALL : ALL) !ALL"]
    );
}

#[test]
fn an_override_moves_no_grant_and_lifts_no_denial() {
    let people = "user ana 5001 100\nuser bob 9002<5002 100\n\
        group new<dev 7001 ana\ngroup dev<ops 7002 bob\n";
    let file = |rule: &str| render(&edition_with("", &format!("{people}role a|{rule}")));
    assert_eq!(
        lines(&file("sudoUser=%dev|sudoCommand=ALL")),
        ["#5001 ALL = ALL"]
    );
    assert_eq!(
        lines(&file("sudoUser=%ops|sudoCommand=ALL")),
        ["#9002 ALL = ALL"]
    );
    assert!(lines(&file("sudoUser=%new|sudoCommand=ALL")).is_empty());
    assert!(lines(&file("sudoUser=#5002|sudoCommand=ALL")).is_empty());
    assert_eq!(
        lines(&file("sudoUser=#5002|sudoCommand=!/bin/a")),
        ["#9002 ALL = !/bin/a"]
    );
}

#[test]
fn earlier_names_keep_no_withdrawn_grant() {
    let rules = "role a|sudoUser=%staff|sudoUser=bob|sudoUser=+ops|sudoCommand=ALL
        role b|sudoUser=cy|sudoHost=+rack|sudoCommand=/bin/b\n";
    let earlier = edition(&format!(
        "{rules}netgroup ops (,ana,)\nnetgroup rack (n1,,)\nrole c|sudoUser=ana|sudoCommand=ALL"
    ));
    let latest = edition_with(
        "",
        &format!("user ana 5001 100\nuser cy 5003 7001\ngroup staff 7001\nnetgroup ops\n{rules}"),
    );
    let pinned = pin::with_earlier_names(&earlier, &latest);
    assert_eq!(lines(&render(&pinned)), ["#5003 ALL = ALL"]);
}

#[test]
fn all_the_users_of_a_large_source_take_one_line() {
    let accounts = local(&[("root", 0), ("ana", 5001), ("daemon", 1)]);
    let file = render_with(&edition(&(crowd(2000) + &role("ALL"))), |node| {
        node.local_users = &accounts
    });
    assert_eq!(
        lines(&file),
        [
            "User_Alias NSSWARM_1 = ALL, !#0, !#1",
            "NSSWARM_1 ALL = ALL"
        ]
    );
}

#[test]
fn a_file_is_outdated_by_exactly_the_changes_that_bear_on_it() {
    let base = format!(
        "{PEOPLE}{}{}role defaults|sudoOption=noexec",
        crowd(1001),
        role("%staff %inner %new di")
    );
    let old = edition_with("", &base);
    let file = render(&old);
    for (from, to, has_bearing) in [
        ("user u7 10007 100", "user u7 10007 101", false),
        (
            "user u7 10007 100",
            "user ed 10007 100\nuser flo 5006 100",
            false,
        ),
        (
            "group outer 7002 inner",
            "group outer 7002 inner u7\ngroup more 7003 ana",
            false,
        ),
        ("user u7 10007 100", "user u7 10007 7001", true),
        ("user u7 10007 100", "user di 10007 100", true),
        ("user ana 5001", "user ana 5009", true),
        ("user ana 5001", "user aa 5001 100\nuser ana 5001", true),
        ("staff 7001 ana", "staff 7001", true),
        ("staff 7001 ana", "staff 7009 ana", true),
        ("inner - bob", "inner - u7", true),
        ("group outer", "group new 7003 u7\ngroup outer", true),
        ("sudoCommand=ALL", "sudoCommand=/bin/a", true),
    ] {
        let new = edition_with("", &base.replace(from, to));
        assert_eq!(render(&new).text != file.text, has_bearing, "{to}");
        assert_eq!(
            file.is_outdated_by(&old, &new, &Delta::between(&old, &new)),
            has_bearing,
            "{to}"
        );
    }
}
