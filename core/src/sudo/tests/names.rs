//! Which of an account's names and groups grant, and which only deny.

use super::*;

const QUALIFIED: &str = "[accounts]\nname_format = '%u@lab'\nother_name_formats = ['%u', '%u@l']";
const SPACES: &str = "[accounts]\nreplace_spaces = '_'";
const PRIVATE: &str = "[accounts]\nprivate_groups = true\n";

#[test]
fn a_uid_grants_only_in_its_plain_form() {
    assert_eq!(reach("", PEOPLE, "#5001"), ["5001", "5001"]);
    for value in ["#05001", "#+5001"] {
        assert_eq!(reach("", PEOPLE, value), ["", "5001"], "{value}");
    }
    assert_eq!(reach("", PEOPLE, "%#07001"), ["", "5001 5003"]);
    let skipped = edition("role a|sudoUser=#05001|sudoCommand=ALL").skipped;
    assert!(skipped[0].reason.contains("leading zero"), "{skipped:?}");
}

#[test]
fn of_the_groups_that_share_a_gid_only_the_first_grants() {
    let people = "user ana 5001 100\nuser bob 5002 100\ngroup twin1 7001 ana\ngroup twin2 7001 bob";
    assert_eq!(reach("", people, "%twin1"), ["5001", "5001 5002"]);
    assert_eq!(reach("", people, "%twin2"), ["", "5001 5002"]);
}

#[test]
fn another_source_that_folds_case_widens_no_grant() {
    let two = "[[source]]\nname = 'a'\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n\
        [[source]]\nname = 'b'\nkind = 'ldap'\nservers = ['ldap://b']\n\
        [source.accounts]\nfold_case = true\n[sudo]\n";
    let people = "user Ana 5001 100\nuser bob 5002 100\ngroup Ops 7001 bob\ngroup Team - bob";
    for (value, expected) in [
        ("Ana", ["5001", "5001"]),
        ("ana", ["", "5001"]),
        ("BOB", ["", "5002"]),
        ("%Ops", ["5002", "5002"]),
        ("%ops", ["", "5002"]),
        ("%Team", ["5002", "5002"]),
        ("%team", ["", "5002"]),
    ] {
        assert_eq!(reach(two, people, value), expected, "{value}");
    }
}

#[test]
fn a_name_grants_only_with_the_directorys_spaces() {
    let people = "user a␣b 5001 100\nuser c_d 5002 100\n\
        group e␣f_g 7001 c_d\ngroup h_i 7002 c_d\ngroup j␣k - c_d";
    for (value, expected) in [
        ("a b", ["5001", "5001"]),
        ("a_b", ["", "5001"]),
        ("c_d", ["5002", "5002"]),
        ("%e f_g", ["5002", "5002"]),
        ("%e_f_g", ["", "5002"]),
        ("%h_i", ["5002", "5002"]),
        ("%h i", ["", "5002"]),
        ("%j k", ["5002", "5002"]),
        ("%j_k", ["", "5002"]),
    ] {
        assert_eq!(reach(SPACES, people, value), expected, "{value}");
    }
}

#[test]
fn a_name_with_a_domain_grants_only_if_it_is_served_so() {
    let other_form = "[accounts]\nother_name_formats = ['%u@lab']";
    for (settings, value, expected) in [
        (other_form, "ana@lab", ["", "5001"]),
        (other_form, "%staff@lab", ["", "5001 5003"]),
        (other_form, "%inner@lab", ["", "5002"]),
        (QUALIFIED, "ana@lab", ["5001", "5001"]),
        (QUALIFIED, "%staff", ["5001 5003", "5001 5003"]),
        (QUALIFIED, "%staff@lab", ["5001 5003", "5001 5003"]),
        (QUALIFIED, "%staff@l", ["", "5001 5003"]),
    ] {
        assert_eq!(reach(settings, PEOPLE, value), expected, "{value}");
    }
}

#[test]
fn a_groups_second_name_only_denies() {
    for gid in ["7001", "-"] {
        let people = format!("user ana 5001 100\ngroup one=two {gid} ana");
        assert_eq!(reach("", &people, "%one"), ["5001", "5001"]);
        assert_eq!(reach("", &people, "%two"), ["", "5001"]);
    }
}

#[test]
fn with_private_groups_only_listed_members_are_granted() {
    assert_eq!(reach("", PEOPLE, "%staff"), ["5001 5003", "5001 5003"]);
    assert_eq!(reach(PRIVATE, PEOPLE, "%staff"), ["5001", "5001 5003"]);
    assert_eq!(reach(PRIVATE, PEOPLE, "%inner"), ["5002", "5002"]);
    assert_eq!(reach(PRIVATE, PEOPLE, "%ana"), ["", "5001"]);

    let hybrid = "[accounts]\nhybrid_private_groups = true";
    let people = format!("{PEOPLE}user di 5004 5004");
    assert_eq!(reach(hybrid, &people, "%di"), ["", "5004"]);
    assert_eq!(reach(hybrid, &people, "%staff")[0], "5001 5003");
}

#[test]
fn with_private_groups_the_list_of_members_bears_on_the_file() {
    let text = format!("{PEOPLE}role a|sudoUser=%staff|sudoCommand=ALL");
    let old = edition_with(PRIVATE, &text.replace("7001 ana", "7001 ana cy"));
    let new = edition_with(PRIVATE, &text);
    assert_eq!(lines(&render(&old)), ["#5001, #5003 ALL = ALL"]);
    assert!(render(&old).is_outdated_by(&old, &new, &Delta::between(&old, &new)));

    let unlisted = edition_with(&format!("{PRIVATE}list_members = false"), &text);
    assert!(lines(&render(&unlisted)).is_empty());
    assert!(unlisted.skipped[0].reason.contains("list_members = true"));
}

#[test]
fn a_target_is_granted_only_by_the_name_that_it_is_served_under() {
    let people = "user ana 5001 100\ngroup one=two 7001 ana\ngroup a␣b 7002 ana";
    for (settings, target, expected) in [
        ("", "sudoRunAsUser=%one", Some("%one")),
        ("", "sudoRunAsUser=%two", None),
        ("", "sudoRunAsGroup=two", None),
        (SPACES, "sudoRunAsGroup=a_b", Some(": a_b")),
        (SPACES, "sudoRunAsGroup=a b", None),
        (QUALIFIED, "sudoRunAsUser=ana@lab", Some("#5001")),
        (QUALIFIED, "sudoRunAsUser=ana", None),
    ] {
        let granted = granted_target(settings, people, target);
        assert_eq!(granted.as_deref(), expected, "{target}");
    }
}

#[test]
fn freeipas_targets_follow_the_name_format() {
    let rule = format!(
        "rule r|memberUser={0}|hostCategory=all|cmdCategory=all|ipaSudoRunAs={0}|ipaSudoRunAsGroup={1}",
        dn("ana", true),
        dn("staff", false)
    );
    let edition = edition_with(QUALIFIED, &format!("{PEOPLE}{rule}"));
    assert_eq!(
        lines(&render(&edition)),
        ["#5001 ALL = (#5001 : \"staff@lab\") ALL"]
    );
}
