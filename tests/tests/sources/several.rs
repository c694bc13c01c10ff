//! `[[source]]`.

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::*;

use crate::common::*;

/// Two directories with one suffix. The second also has the first's `a0`, and `twin` with the uid of
/// `a1`.
fn two_directories(users_of_first: u32) -> (Slapd, Slapd, String) {
    let mut second = accounts("b", 0..20, 6000);
    second
        .users
        .extend([User::new("a0", 6900, 6000), User::new("twin", 5001, 6000)]);
    let (first, second) = (
        slapd_at(389, &accounts("a", 0..users_of_first, 5000)),
        slapd_at(390, &second),
    );
    let config = named("campus", &first.source()) + &named("lab", &second.source());
    (first, second, config)
}

fn serve(config: &str) -> Daemon {
    Daemon::serve_on(&Host::local(), &format!("{config}{MANUAL}"))
}

#[test]
fn sources_of_any_kind_are_served_together_and_the_first_wins() {
    sandbox::test(|| {
        let (_first, second, config) = two_directories(5);
        second.apply(Group::new("shared", 6100, &["a2", "b2"]).entry());
        let mut third = accounts("c", 0..2, 7000);
        third
            .groups
            .push(Group::new("mixed", 7100, &["a2", "b2", "c0"]));
        let files =
            named("files", &third.write_files("/srv/accounts")) + "members_from = ['lab']\n";
        let daemon =
            serve(&(config + &files + "[source.accounts]\noverride_shell = '/bin/dash'\n"));

        assert_eq!(
            ["a0", "5001", "twin", "6900"].map(uid_of),
            [Some(5000), Some(5001), None, None]
        );
        assert_has(getent("passwd", 5001).unwrap(), "a1:");
        assert_has(&daemon.status()["skipped"], "uid 5001 is taken by uid=a1");
        assert_has(
            Host::local().nsswarm_exits("explain twin", 1),
            "uid 5001 is taken",
        );
        assert_has(
            Host::local().nsswarm_exits("explain b1", 0),
            "source      lab",
        );
        assert_eq!(getent("group", "shared").unwrap(), "shared:*:6100:b2");
        assert_eq!(getent("group", "mixed").unwrap(), "mixed:*:7100:b2,c0");
        assert_eq!(groups_of("a2").unwrap(), [5000]);
        assert_eq!(groups_of("b2").unwrap(), [6000, 6100, 7100]);
        assert!(getent("passwd", "c0").unwrap().ends_with("/bin/dash"));
        assert!(getent("passwd", "b0").unwrap().ends_with("/bin/bash"));
        assert_eq!(
            ["campus", "lab", "files"].map(|name| status_of(&daemon, name)["users"].clone()),
            [5, 20, 2]
        );
    });
}

#[test]
fn a_source_that_hangs_delays_no_other_and_uncovers_nothing() {
    sandbox::test(|| {
        let (first, second, config) = two_directories(5);
        let config = config + "[refresh]\ninterval = '100ms'\n";
        let mut daemon = Daemon::serve_on(&Host::local(), &config);
        first.freeze();
        second.apply(User::new("new", 6500, 6000).entry());
        until("the second's new user arrives", || uid_of("new").is_some());
        second.delete([User::new("b3", 0, 0).dn()]);
        until("the second's deletion lands", || {
            getent("passwd", 6003).is_none()
        });

        drop(first);
        daemon.power_off();
        daemon.restart();
        until("the first has failed", || {
            status_of(&daemon, "campus")["health"] == "degraded"
        });
        assert_eq!(
            ["a0", "twin", "new"].map(uid_of),
            [Some(5000), None, Some(6500)]
        );
        assert_eq!(status_of(&daemon, "lab")["health"], "healthy");
        assert_has(&daemon.status()["last_error"], "source campus: ");
        assert_eq!(
            daemon.metric("nsswarm_source_degraded{source=\"campus\"}"),
            Some(1.0)
        );
        assert_eq!(
            daemon.metric("nsswarm_source_degraded{source=\"lab\"}"),
            Some(0.0)
        );
    });
}

#[test]
fn a_refresh_that_a_reload_cuts_short_still_waits_for_every_source() {
    sandbox::test(|| {
        let (first, second, config) = two_directories(5);
        let daemon = serve(&config);
        first.apply(User::new("early", 5500, 5000).entry());
        second.apply(User::new("late", 6500, 6000).entry());
        second.freeze();
        std::thread::scope(|scope| {
            let refresh = scope.spawn(|| Host::local().nsswarm(&["refresh"]));
            until("the first has answered", || {
                status_of(&daemon, "campus")["users"] == 6
            });
            daemon.reload(&format!("{config}{MANUAL}[accounts]\nmin_id = 999\n"));
            assert!(!refresh.is_finished());
            second.thaw();
            let done = refresh.join().unwrap();
            assert!(done.succeeded(), "{done:?}");
        });
        assert_eq!(status_of(&daemon, "lab")["users"], 21);
    });
}

#[test]
fn a_miss_finds_a_new_user_of_either_source_while_the_other_is_down() {
    sandbox::test(|| {
        let (first, second, config) = two_directories(5);
        let _daemon = serve(&format!("{config}\n"));
        first.apply(User::new("early", 5500, 5000).entry());
        until("the first's user is found", || uid_of("early").is_some());
        drop(first);
        second.apply(User::new("late", 6500, 6000).entry());
        until("the second's user is found", || uid_of("late").is_some());
        assert_has(Host::local().nsswarm_exits("refresh", 1), "source campus: ");
    });
}

#[test]
fn on_a_new_node_a_later_source_waits_for_the_first_and_the_first_for_none() {
    sandbox::test(|| {
        let (mut first, mut second, config) = two_directories(5);
        let config = config + &publish() + MANUAL;
        nsswitch("files warm");
        first.kill();
        let mut daemon = Daemon::spawn(&config);
        until("the second is fetched", || {
            daemon.health() == 2 && !daemon.status()["sources"][1]["last_full_fetch"].is_null()
        });
        assert_eq!((uid_of("a0"), uid_of("b0")), (None, None));
        first.restart();
        until("both are served", || uid_of("b0").is_some());
        assert_eq!(uid_of("a0"), Some(5000));

        daemon.power_off();
        sh(&format!("rm -rf {DURABLE} /srv/bundle"));
        second.kill();
        daemon.restart();
        Host::local().nsswarm_exits("wait", 0);
        let node = bundle_node("");
        assert!(node.host.getent("passwd", "a0").is_some());
        second.restart();
        until("the second reaches the node", || {
            node.host.getent("passwd", "b0").is_some()
        });
    });
}

#[test]
fn a_small_source_has_its_own_guard_which_holds_nothing_of_the_others() {
    sandbox::test(|| {
        let (first, second, config) = two_directories(200);
        let mut daemon = serve(&config);
        second.delete(accounts("b", 5..20, 6000).users.iter().map(User::dn));
        assert_has(
            Host::local().nsswarm_exits("refresh", 1),
            "source lab: users would shrink from 20 to 5",
        );
        daemon.restart();
        first.delete([User::new("a7", 0, 0).dn()]);
        Host::local().nsswarm_exits("refresh", 1);
        assert_eq!((uid_of("b9"), uid_of("a7")), (Some(6009), None));
        assert!(!admits("b9") && admits("b1"));
        assert_eq!(
            ["campus", "lab"].map(|name| status_of(&daemon, name)["guard_holding"].clone()),
            [false, true]
        );
        Host::local().nsswarm_exits("refresh --force", 0);
        assert_eq!(uid_of("b9"), None);
    });
}

#[test]
fn a_name_or_an_id_that_the_guard_holds_does_not_pass_to_a_later_source() {
    sandbox::test(|| {
        let (first, _second, config) = two_directories(30);
        let mut daemon = serve(&config);
        first.delete(accounts("a", 0..20, 5000).users.iter().map(User::dn));
        for _ in 0..2 {
            Host::local().nsswarm_exits("refresh", 1);
            assert_eq!((uid_of("a0"), uid_of("twin")), (Some(5000), None));
            assert!(!admits("a0"));
            daemon.restart();
        }
        Host::local().nsswarm_exits("refresh --force", 0);
        assert_eq!((uid_of("a0"), uid_of("twin")), (Some(6900), Some(5001)));
    });
}

#[test]
fn no_override_and_no_account_of_the_site_gets_an_id_that_the_guard_holds() {
    sandbox::test(|| {
        let (first, _second, config) = two_directories(30);
        write(
            "/etc/nsswarm/site.d/ids.toml",
            "[users.robot]\nuid = 5002\ngid = 5000\n[overrides.b3]\nuid = 5003\n\
             [overrides.twin]\nname = 'twain'\n",
        );
        let _daemon = serve(&config);
        first.delete(accounts("a", 0..20, 5000).users.iter().map(User::dn));
        let uids = || ["a1", "a2", "a3", "twain", "robot", "b3"].map(uid_of);
        Host::local().nsswarm_exits("refresh", 1);
        assert_eq!(
            uids(),
            [Some(5001), Some(5002), Some(5003), None, None, Some(6003)]
        );
        Host::local().nsswarm_exits("refresh --force", 0);
        assert_eq!(
            uids(),
            [None, None, None, Some(5001), Some(5002), Some(5003)]
        );
    });
}

#[test]
fn a_hold_gives_way_to_a_source_with_precedence() {
    sandbox::test(|| {
        let (_first, second, config) = two_directories(3);
        let _daemon = serve(&config);
        second.delete(accounts("b", 5..20, 6000).users.iter().map(User::dn));
        Host::local().nsswarm_exits("refresh", 1);
        write(
            "/etc/nsswarm/site.d/b9.toml",
            "[users.b9]\nuid = 64009\ngid = 5000\n",
        );
        until("the site's b9 is served", || uid_of("b9") == Some(64009));
        assert!(admits("b9") && !admits("b8"));
        assert_eq!(uid_of("b8"), Some(6008));
    });
}

#[test]
fn a_leavers_override_does_not_pass_to_a_namesake_even_after_a_restart() {
    sandbox::test(|| {
        let (first, _second, config) = two_directories(3);
        let file = "/etc/nsswarm/site.d/overrides.toml";
        write(file, "[overrides.a0]\nuid = 9000\n");
        let mut daemon = serve(&config);
        assert_eq!(uid_of("a0"), Some(9000));
        first.delete([User::new("a0", 0, 0).dn()]);
        for _ in 0..2 {
            daemon.refresh();
            assert_eq!(uid_of("a0"), Some(6900));
            assert_has(daemon.status(), "its account has left the source campus");
            daemon.restart();
        }
        write(file, "[overrides.a0]\nuid = 9001\nsource = 'lab'\n");
        until("the admin has moved it", || uid_of("a0") == Some(9001));
    });
}

#[test]
fn an_override_stays_with_its_account() {
    sandbox::test(|| {
        let (first, second, _) = two_directories(3);
        write(
            "/etc/nsswarm/site.d/overrides.toml",
            "[overrides.a0]\nuid = 9000\n[overrides.a2]\nsource = 'directory'\nuid = 9002\n",
        );
        let mut daemon = serve(&first.source());
        let guests = named("lab", &second.source()) + "[source.accounts]\nname_format = '%u@lab'\n";
        let config = named("campus", &first.source()) + &guests + MANUAL;
        daemon.write_config(&config);
        for _ in 0..2 {
            daemon.restart();
            until("the lab is served", || uid_of("a0@lab") == Some(6900));
            assert_eq!(["a0", "a2"].map(uid_of), [Some(9000), Some(9002)]);
        }
        first.delete([User::new("a0", 0, 0).dn()]);
        Host::local().nsswarm(&["refresh"]);
        assert_eq!(["a0", "a0@lab"].map(uid_of), [None, Some(6900)]);
    });
}

#[test]
fn a_rebuilt_head_keeps_the_names_of_a_source_that_is_down() {
    sandbox::test(|| {
        let (first, mut second, config) = two_directories(200);
        let mut daemon = serve(&(config + &publish()));
        daemon.power_off();
        sh(&format!("rm -r {DURABLE}"));
        second.kill();
        first.delete([User::new("a7", 0, 0).dn()]);
        daemon.restart();
        until("the first's deletion lands", || !admits("a7"));
        assert_eq!(uid_of("b9"), Some(6009));
        second.restart();
        until("the second's users are back", || admits("b9"));
        until("the head is healthy", || daemon.health() == 0);
        second.delete([User::new("b3", 0, 0).dn()]);
        daemon.refresh();
        assert_eq!(uid_of("b3"), None);
    });
}

#[test]
fn sources_can_be_named_added_and_reordered_while_one_is_down() {
    sandbox::test(|| {
        let (mut first, mut second, both) = two_directories(5);
        let reordered = named("lab", &second.source()) + &named("campus", &first.source());
        let mut daemon = serve(&second.source());
        first.kill();
        daemon.reload(&format!("{both}{MANUAL}"));
        second.delete([User::new("b3", 0, 0).dn()]);
        Host::local().nsswarm_exits("refresh", 1);
        assert_eq!((uid_of("b3"), uid_of("a0")), (None, Some(6900)));
        first.restart();
        until("the added source is served", || uid_of("a0") == Some(5000));

        first.kill();
        second.kill();
        daemon.reload(&format!("{reordered}{MANUAL}"));
        daemon.power_off();
        daemon.restart();
        until("both replicas are read", || {
            status_of(&daemon, "campus")["served"] == true
        });
        assert_eq!(
            ["a0", "a1", "a2", "twin"].map(uid_of),
            [Some(6900), None, Some(5002), Some(5001)]
        );
    });
}

#[test]
fn each_sources_rules_bind_its_own_users_on_the_head_and_its_nodes() {
    sandbox::test(|| {
        let mut campus = accounts("a", 0..3, 5000);
        campus.groups.push(Group::new("hpc", 6000, &["a0"]));
        let mut lab = accounts("b", 0..3, 6000);
        lab.groups.push(Group::new("hpc", 6200, &["b1"]));
        let (campus, lab) = (slapd_at(389, &campus), slapd_at(390, &lab));
        let rule = "[source.access]\nallow_groups = ['hpc']\n";
        let config = named("campus", &campus.source())
            + rule
            + &named("lab", &lab.source())
            + rule
            + &publish();
        let head = serve(&config);
        let node = bundle_node("");
        let admitted = |host: &Host| ["a0", "a1", "b0", "b1"].map(|user| pam::admits(host, user));
        assert_eq!(
            [admitted(&head.host), admitted(&node.host)],
            [[true, false, false, true]; 2]
        );

        // The primary gid of the lab's users is the number of the campus's group.
        head.reload(&(config.replace(rule, "") + MANUAL + "[access]\nallow_groups = ['hpc']\n"));
        assert_eq!(admitted(&head.host), [true, false, false, false]);
    });
}

#[test]
fn a_list_finds_a_renamed_account_whose_old_name_another_source_has() {
    sandbox::test(|| {
        let mut campus = accounts("a", 0..3, 5000);
        campus.groups.push(Group::new("guests", 5200, &["a1"]));
        let mut lab = accounts("b", 0..3, 6000);
        lab.users.push(User::new("a0", 6900, 6000));
        lab.groups.push(Group::new("guests", 6200, &["b1"]));
        let (campus, lab) = (slapd_at(389, &campus), slapd_at(390, &lab));
        write(
            "/etc/nsswarm/site.d/renames.toml",
            "[overrides.a0]\nsource = 'lab'\nname = 'lab0'\n\
             [group_overrides.guests]\nsource = 'lab'\nname = 'labguests'\n",
        );
        let config = |list: &str| {
            let lists =
                format!("[source.access]\n{list}_users = ['a0']\n{list}_groups = ['guests']\n");
            named("campus", &campus.source()) + &named("lab", &lab.source()) + &lists
        };
        let daemon = serve(&config("deny"));
        until("the lab's a0 is served", || uid_of("lab0") == Some(6900));
        assert_eq!(getent("group", "labguests").unwrap(), "labguests:*:6200:b1");
        assert!(!daemon.status().to_string().contains("is a name of"));
        let admitted = || ["a0", "a1", "lab0", "b1", "b2"].map(admits);
        assert_eq!(admitted(), [true, true, false, false, true]);

        daemon.reload(&(config("allow") + MANUAL));
        assert_eq!(admitted(), [true, true, true, true, false]);
    });
}

#[test]
fn max_age_ends_only_the_logins_of_the_source_that_is_too_old() {
    sandbox::test(|| {
        let (_first, mut second, config) = two_directories(5);
        let max_age = "[access]\nmax_age = '6s'\n";
        let config = config + "[refresh]\ninterval = '200ms'\n";
        let head = Daemon::serve_on(&Host::local(), &(config + &publish() + max_age));
        let node = bundle_node(max_age);
        second.kill();
        for host in [&head.host, &node.host] {
            until("only the second's users are out", || {
                !pam::admits(host, "b1") && pam::admits(host, "a1")
            });
            assert_has(host.nsswarm_exits("explain b1", 0), "max_age");
        }
        second.restart();
        until("they are back", || {
            admits("b1") && pam::admits(&node.host, "b1")
        });
    });
}

#[test]
fn one_sources_loss_of_its_last_user_is_accepted_for_good_and_no_other_hold_with_it() {
    sandbox::test(|| {
        let files = |name, site: Site| named(name, &site.write_files(format!("/srv/{name}")));
        let config = files("guests", accounts("b", 0..1, 6000))
            + &files("campus", accounts("a", 0..40, 5000));
        let mut daemon = serve(&config);
        files("campus", accounts("a", 0..20, 5000));
        write("/srv/guests/passwd", "");
        let cure = |name| format!("`nsswarm refresh --force --source {name}`");
        assert_has(Host::local().nsswarm_exits("refresh", 1), &cure("guests"));
        assert_eq!(uid_of("b0"), Some(6000));

        Host::local().nsswarm_exits("refresh --force --source guests", 0);
        daemon.restart();
        Host::local().nsswarm_exits("refresh --source guests", 0);
        assert_eq!(["b0", "a30"].map(uid_of), [None, Some(5030)]);
        assert_has(&status_of(&daemon, "campus")["last_error"], &cure("campus"));
        assert_has(
            Host::local().nsswarm_exits("refresh --force --source campos", 1),
            "give one of: guests, campus, site",
        );
        Host::local().nsswarm_exits("refresh --force --source campus", 0);
        daemon.refresh();
        assert_eq!((uid_of("a30"), daemon.health()), (None, 0));
    });
}

#[test]
fn a_deletion_of_a_sources_last_user_that_the_server_confirms_lands() {
    sandbox::test(|| {
        let campus = slapd_at(389, &accounts("a", 0..3, 5000));
        let lab = slapd_at(390, &accounts("b", 0..1, 6000));
        let daemon = serve(&(named("campus", &campus.source()) + &named("lab", &lab.source())));
        lab.delete([User::new("b0", 0, 0).dn()]);
        Host::local().nsswarm_exits("refresh --user b0", 1);
        assert_eq!(uid_of("b0"), None);
        daemon.refresh();
    });
}

#[test]
fn the_expiry_dates_of_one_source_do_not_hide_that_all_of_anothers_have_vanished() {
    sandbox::test(|| {
        let (first, mut second, config) = two_directories(5);
        for (server, user) in [(&first, "a2"), (&second, "b2")] {
            let dn = User::new(user, 0, 0).dn();
            server.modify(&dn, "add", "objectClass", &["shadowAccount"]);
            server.modify(&dn, "replace", "shadowExpire", &["100"]);
        }
        let _daemon = serve(&config);
        second.options.database =
            "access to attrs=shadowExpire by * none\naccess to * by * read".into();
        second.terminate();
        second.restart();
        assert_has(
            Host::local().nsswarm_exits("refresh", 1),
            "source lab: limits on logins have vanished",
        );
        Host::local().nsswarm_exits("refresh --force --source campus", 0);
        assert_eq!(["a2", "b2", "b3"].map(admits), [false, false, true]);
        Host::local().nsswarm_exits("refresh --force --source lab", 0);
        assert_eq!(["a2", "b2"].map(admits), [false, true]);
    });
}

#[test]
fn a_shadowed_line_is_reported_with_its_source_and_explained_by_its_id() {
    sandbox::test(|| {
        let files = |name, site: Site| named(name, &site.write_files(format!("/srv/{name}")));
        let config =
            files("campus", accounts("a", 0..2, 5000)) + &files("lab", accounts("a", 1..3, 6000));
        let daemon = serve(&config);
        let skipped = daemon.status()["skipped"].clone();
        assert_eq!(
            [&skipped[0]["entry"], &skipped[1]["entry"]],
            ["lab: group: as", "lab: passwd: a1"]
        );
        for (asked, loser) in [
            ("6001", "lab: passwd: a1"),
            ("--group 6000", "lab: group: as"),
        ] {
            assert_has(
                Host::local().nsswarm_exits(&format!("explain {asked}"), 1),
                &format!("{loser} has this id, and is left out: the source campus has precedence"),
            );
        }
    });
}
