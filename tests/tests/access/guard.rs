//! The guard protects names. It keeps no login that the directory has ended, and delays no grant.

use nsswarm_lab::site::FIRST_UID;
use nsswarm_lab::*;

use crate::common::*;

/// Starts a daemon that acts when the server tells of a change.
fn serve_watching(slapd: &Slapd) -> Daemon {
    let config = manual(&slapd.source(), "").replace("watch = false", "watch = true");
    Daemon::serve_on(&Host::local(), &config)
}

#[test]
fn users_who_are_deleted_in_bulk_still_resolve_and_cannot_log_in() {
    sandbox::test(|| {
        let slapd = start_slapd(40);
        set(&slapd, 30..31, "description", &[&new_key("leaver")]);
        let daemon = serve(&slapd.source(), SSH_KEYS);
        assert_has(keys_of("u000030"), "leaver");
        slapd.delete(dns(25..40));
        try_refresh(&daemon);
        assert!(is_holding(&daemon));
        assert!((25..40).all(|index| refuses(&name(index))));
        assert_eq!(keys_of("u000030"), "");

        slapd.delete(dns(2..3));
        try_refresh(&daemon);
        assert!(!admits("u000002") && admits("u000003"));
    });
}

#[test]
fn deletions_one_by_one_add_up_to_a_hold_and_each_still_ends_a_login() {
    sandbox::test(|| {
        let slapd = start_slapd(60);
        let daemon = serve_watching(&slapd);
        let delete = |index: u32| {
            slapd.delete(dns(index..index + 1));
            until("the deleted user is out", || !admits(&name(index)));
        };
        (42..60).for_each(delete);
        until("the guard holds", || is_holding(&daemon));
        (0..3).for_each(delete);
        assert!(is_holding(&daemon) && admits("u000010"));
    });
}

#[test]
fn grants_and_renewals_in_bulk_land_and_trip_no_guard() {
    sandbox::test(|| {
        let slapd = start_slapd(45);
        set(&slapd, 0..15, "employeeType", &["waiting"]);
        expire(&slapd, 15..30);
        let rules = "[access]\nfilter = \"(!(employeeType=waiting))\"";
        let daemon = serve(&slapd.source(), rules);
        assert!(refuses("u000000") && refuses("u000015"));

        set(&slapd, 0..15, "employeeType", &["student"]);
        set(&slapd, 15..30, "shadowExpire", &[]);
        daemon.refresh();
        assert_eq!(count_admitted(0..30), 30);
        assert_eq!(daemon.health(), 0);
    });
}

#[test]
fn real_shells_in_the_place_of_nologin_land_and_trip_no_guard() {
    sandbox::test(|| {
        let slapd = start_slapd(70);
        set(&slapd, 0..40, "loginShell", &["/usr/sbin/nologin"]);
        let daemon = serve(&slapd.source(), "");
        set(&slapd, 0..40, "loginShell", &["/bin/sh"]);
        daemon.refresh();
        assert!(!is_holding(&daemon));
        assert_has(getent("passwd", "u000039").unwrap(), ":/bin/sh");
    });
}

#[test]
fn a_purge_of_expired_leavers_trips_no_guard_and_a_renewal_lands_after_it() {
    sandbox::test(|| {
        let slapd = start_slapd(200);
        expire(&slapd, 0..75);
        let daemon = serve_watching(&slapd);
        slapd.delete(dns(0..70));
        until("the leavers are gone", || daemon.status()["users"] == 130);
        daemon.refresh();
        assert_eq!(getent("passwd", "u000069"), None);
        assert_eq!(daemon.health(), 0);

        set(&slapd, 74..75, "shadowExpire", &[]);
        until("the renewal lands", || admits("u000074"));
        assert!(refuses("u000073"));
    });
}

#[test]
fn time_lets_held_names_go_and_never_lifts_hidden_expiry_dates() {
    sandbox::test(|| {
        let mut slapd = start_slapd(60);
        expire(&slapd, 0..12);
        let mut daemon = serve(&slapd.source(), "accept_shrink_after = \"1s\"");
        hide_expiry_dates(&mut slapd);
        nsswarm("refresh", 1);
        assert!(refuses("u000001") && admits("u000020"));

        // The end of this later hold shows that the time is up.
        slapd.delete(dns(35..60));
        until("the held names are let go", || {
            try_refresh(&daemon);
            getent("passwd", "u000040").is_none()
        });
        assert_eq!(count_admitted(0..12), 0);
        daemon.power_off();
        daemon.restart();
        nsswarm("refresh", 1);
        assert!(is_holding(&daemon) && refuses("u000001"));

        nsswarm("refresh --force", 0);
        assert!(admits("u000001"));
    });
}

#[test]
fn a_held_user_whom_the_directory_gives_a_nologin_shell_cannot_log_in() {
    sandbox::test(|| {
        let slapd = start_slapd(40);
        set(&slapd, 1..2, "description", &[&new_key("held")]);
        let daemon = serve(&slapd.source(), SSH_KEYS);
        let line = getent("passwd", "u000001");
        set(&slapd, 0..20, "loginShell", &["/bin/zsh"]);
        try_refresh(&daemon);
        assert!(is_holding(&daemon) && admits("u000001"));

        set(&slapd, 1..2, "loginShell", &["/usr/sbin/nologin"]);
        try_refresh(&daemon);
        assert_eq!(getent("passwd", "u000001"), line);
        assert!(refuses("u000001") && admits("u000002"));
        assert_eq!(keys_of("u000001"), "");
        assert_has(&explained(&daemon.host, "u000001").1[0], "shell");
    });
}

#[test]
fn a_held_renumbered_user_logs_in_with_the_key_that_the_directory_has_now() {
    sandbox::test(|| {
        let slapd = start_slapd(40);
        let [old_key, next_key] = ["old", "next"].map(new_key);
        set(&slapd, 1..2, "description", &[&old_key]);
        let daemon = serve(&slapd.source(), SSH_KEYS);
        let renumber = |(dn, uid): (String, u32)| {
            ldif::change(&dn, "replace", "uidNumber", &[&uid.to_string()])
        };
        slapd.apply(String::from_iter(dns(0..20).zip(200_000..).map(renumber)));
        try_refresh(&daemon);
        assert!(is_holding(&daemon));
        assert_eq!(sh("id -u u000001"), (FIRST_UID + 1).to_string());
        assert!(admits("u000001"));
        assert_eq!(keys_of("u000001"), old_key);

        set(&slapd, 1..2, "description", &[&next_key]);
        try_refresh(&daemon);
        assert_eq!(keys_of("u000001"), next_key);
        expire(&slapd, 1..2);
        try_refresh(&daemon);
        assert!(refuses("u000001"));
        assert_eq!(keys_of("u000001"), "");
    });
}

#[test]
fn a_held_membership_keeps_access_to_files_and_satisfies_no_allow_list() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let members = Vec::from_iter((0..40).map(name));
        site.groups = vec![Group {
            members,
            ..Group::new("hpc", 6000, &[])
        }];
        let rules = "[access]\nallow_groups = [\"hpc\"]";
        let daemon = serve(&site.write_files(ACCOUNTS), rules);
        site.groups[0].members.truncate(25);
        site.write_files(ACCOUNTS);
        try_refresh(&daemon);
        assert!(is_holding(&daemon));
        assert!(groups_of("u000030").unwrap().contains(&6000));
        assert!(refuses("u000030") && admits("u000003"));
    });
}

#[test]
fn an_edit_that_ends_most_logins_lands_loudly_and_so_does_its_repair() {
    sandbox::test(|| {
        let slapd = start_slapd(200);
        let config = manual(&slapd.source(), "").replace("[metrics]\nlisten = \"off\"\n", "");
        let daemon = Daemon::serve_on(&Host::local(), &config);
        let assert_admitted = |count: u32| {
            assert_eq!(daemon.status()["admitted_users"], count);
            assert_eq!(daemon.metric("nsswarm_admitted_users"), Some(count.into()));
            assert_eq!(admits("u000007"), count == 200);
        };
        assert_admitted(200);
        let good = latest_edition(&daemon);

        expire(&slapd, 0..195);
        try_refresh(&daemon);
        assert_admitted(5);
        assert_eq!(daemon.health(), 1);
        let line = "195 of 200 users have lost their login";
        assert_has(daemon.status()["warnings"].to_string(), line);
        assert_has(nsswarm("history", 0), line);

        nsswarm(&format!("pin {good} --logins"), 0);
        assert_admitted(200);
        nsswarm("unpin", 0);
        assert_admitted(5);

        set(&slapd, 0..195, "shadowExpire", &[]);
        daemon.refresh();
        assert_admitted(200);
        assert_eq!(daemon.health(), 0);
    });
}
