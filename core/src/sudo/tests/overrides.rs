//! What an override or an ID view changes: it may take a grant away, and never a denial.

use super::*;

fn with(overrides: &str) -> String {
    format!("{PEOPLE}{overrides}")
}

#[test]
fn a_new_uid_is_granted_nothing_by_either_number() {
    let people = with("override bob uid 9002");
    assert_eq!(reach("", &people, "bob"), ["9002", "9002"]);
    assert_eq!(reach("", &people, "#5002"), ["", "9002"]);
    assert_eq!(reach("", &people, "#9002"), ["", "9002"]);
}

#[test]
fn a_users_new_gid_gives_no_grant_and_lifts_no_denial() {
    let people = with("override bob gid 7001\noverride cy gid 100\noverride cy name cyril");
    assert_eq!(reach("", &people, "%staff"), ["5001", "5001 5002 5003"]);
}

#[test]
fn a_groups_new_gid_gives_no_grant_and_lifts_no_denial() {
    let people = with("user di 5004 9001\noverride %staff gid 9001\n");
    assert_eq!(reach("", &people, "%staff"), ["5001", "5001 5003 5004"]);
    let renamed = format!("{people}override %staff name crew");
    assert_eq!(reach("", &renamed, "%staff"), ["5001", "5001 5003 5004"]);
}

#[test]
fn a_user_who_is_renumbered_with_their_primary_group_stays_in_it() {
    let people = with("override %staff gid 9001\noverride cy gid 9001");
    assert_eq!(reach("", &people, "%staff"), ["5001 5003", "5001 5003"]);
}

#[test]
fn a_renamed_target_is_granted_by_neither_name_and_excepted_by_both() {
    let people = with("override bob name rob\noverride %staff name crew");
    for (target, expected) in [
        ("sudoRunAsUser=bob", None),
        ("sudoRunAsUser=rob", None),
        ("sudoRunAsUser=%staff", None),
        ("sudoRunAsUser=%crew", None),
        ("sudoRunAsGroup=staff", None),
        ("sudoRunAsGroup=crew", None),
        (
            "sudoRunAsUser=ALL|sudoRunAsUser=!bob",
            Some("ALL, !#5002, !bob"),
        ),
        (
            "sudoRunAsUser=ALL|sudoRunAsUser=!rob",
            Some("ALL, !#5002, !rob"),
        ),
        (
            "sudoRunAsUser=ALL|sudoRunAsUser=!%staff",
            Some("ALL, !%crew, !%staff"),
        ),
    ] {
        let granted = granted_target("", &people, target);
        assert_eq!(granted.as_deref(), expected, "{target}");
    }
}

#[test]
fn a_netgroup_grants_nothing_to_a_renamed_user() {
    for name in ["bob", "rob"] {
        let people = with(&format!("override bob name rob\nnetgroup ops (,{name},)"));
        assert_eq!(reach("", &people, "+ops"), ["", "5002"], "{name}");
    }
}
