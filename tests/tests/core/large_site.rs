//! Sites of real size.

use std::collections::HashMap;

use nsswarm_lab::*;

use crate::common::*;

/// `getent` by name, by id and whole, and `id`, for every account.
fn assert_every_account_is_right(site: &Site) {
    let run = |program: &[&str], keys: Vec<String>| -> Vec<String> {
        command("xargs")
            .args(program)
            .run_with(keys.join("\n"))
            .lines()
            .map(String::from)
            .collect()
    };
    assert_serves(site);
    let names = || site.users.iter().map(|user| user.name.clone()).collect();
    for keys in [
        names(),
        site.users.iter().map(|user| user.uid.to_string()).collect(),
    ] {
        assert_same(
            "getent passwd",
            &run(&["getent", "passwd"], keys),
            &site.passwd_lines(),
        );
    }
    let by_name = site.groups.iter().map(|group| group.name.clone()).collect();
    for keys in [
        by_name,
        site.groups
            .iter()
            .map(|group| group.gid.to_string())
            .collect(),
    ] {
        assert_same(
            "getent group",
            &run(&["getent", "group"], keys),
            &site.group_lines(),
        );
    }

    let labels: HashMap<_, _> = site
        .groups
        .iter()
        .map(|it| (it.gid, format!("{}({})", it.gid, it.name)))
        .collect();
    let memberships = site.memberships();
    let printed = run(&["id"], names());
    assert_eq!(printed.len(), site.users.len());
    for (user, line) in site.users.iter().zip(&printed) {
        let (ids, groups) = line.split_once(" groups=").unwrap();
        assert_eq!(
            ids,
            format!("uid={}({}) gid={}", user.uid, user.name, labels[&user.gid])
        );
        let mut groups: Vec<&str> = groups.split(',').collect();
        groups.sort_unstable();
        let wanted = &memberships[user.name.as_str()];
        assert!(
            groups.iter().eq(wanted.iter().map(|gid| &labels[gid])),
            "{line}, wanted {wanted:?}"
        );
    }
}

fn stays_right(site: &Site, source: &str, server: &Process) {
    let mut daemon = Daemon::spawn(source);
    assert!(daemon.nsswarm(&["wait", "--timeout", "5m"]).succeeded());
    daemon.until_serving();
    nsswitch("warm");
    let status = daemon.status();
    assert_eq!(
        (status["users"].as_u64(), status["groups"].as_u64()),
        (Some(50_000), Some(5_000))
    );
    assert_every_account_is_right(site);
    server.freeze();
    daemon.kill();
    assert_every_account_is_right(site);
}

#[test]
fn fifty_thousand_ldap_users_are_right_and_stay_so_with_server_frozen_and_daemon_killed() {
    sandbox::test(|| {
        let site = Site::generate(50_000);
        let slapd = Slapd::start(&site.ldif());
        stays_right(&site, &slapd.source(), &slapd);
    });
}

#[test]
fn fifty_thousand_nis_users_are_right_and_stay_so_with_server_frozen_and_daemon_killed() {
    sandbox::test(|| {
        let site = Site::generate(50_000);
        let ypserv = Ypserv::start(&site);
        stays_right(&site, &ypserv.source(), &ypserv);
    });
}

#[test]
fn group_of_200_000_is_served_whole() {
    sandbox::test(|| {
        let mut site = Site::generate(10);
        let members = (0..200_000)
            .map(|index| format!("member{index:06}"))
            .collect();
        site.groups.push(Group {
            members,
            ..Group::new("huge", 5000, &[])
        });
        on_both_routes(|route| {
            let _daemon = serve(&(site.write_files(ACCOUNTS) + &route.config()));
            assert!(getent("group", 5000) == Some(site.groups.last().unwrap().line()));
            assert_eq!(Client::start().ask("grouplist 7 member199999"), "7 5000");
        });
    });
}

#[test]
fn entry_beyond_the_limit_is_refused_by_name() {
    sandbox::test(|| {
        let site = Site::generate(10);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        write(
            format!("{ACCOUNTS}/group"),
            format!("{}vast:*:5000:{}\n", site.group(), "m".repeat(65 << 20)),
        );
        assert_refresh_refused(&daemon, &["group", "limit"], &site);
    });
}
