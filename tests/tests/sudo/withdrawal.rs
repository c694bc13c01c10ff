//! What ends a grant on a bundle node, and what sudo does when it really runs.

use std::time::{Duration, SystemTime};

use nsswarm_lab::*;

use crate::common::*;

const ID: &str = "/usr/bin/id";

fn site() -> Site {
    let mut site = Site::generate(60);
    site.users
        .extend([User::new("ana", 5001, 100), User::new("bob", 5002, 100)]);
    site.groups.push(Group::new("ops", 7001, &["ana", "bob"]));
    site
}

/// Runs sudo as a user whose session has these groups. It never asks for a password.
fn sudo_as(uid: u32, gids: &str, line: &str) -> Finished {
    let mut sudo = command("setpriv");
    sudo.args([
        "--reuid",
        &uid.to_string(),
        "--regid",
        "100",
        "--groups",
        gids,
    ]);
    sudo.args(["env", "LAB=kept", "sudo", "-n"])
        .args(line.split(' '))
        .finish()
}

#[track_caller]
fn until_refused(user: &str) {
    until(&format!("{user} is refused"), || !may(user, ID));
}

#[test]
fn a_grant_ends_with_its_rule_its_time_the_membership_or_a_block() {
    sandbox::test(|| {
        let site = site();
        let entries = [
            grant("ops", "%ops", ID).with("sudoOption", "!authenticate"),
            grant("gone", "u000001", ID),
            grant("brief", "u000002", ID),
            grant("night", "+night", ID),
            netgroup("night", &["(,u000004,)".into(), "(,u000005,)".into()]),
        ];
        let slapd = start_slapd(&site, &entries);
        let fleet = Fleet::start(&slapd.source());
        assert_eq!(fleet.node.status()["sudo_rules"], 4);
        assert!(
            ["ana", "bob", "u000001", "u000002"]
                .iter()
                .all(|it| may(it, ID))
        );
        assert_eq!(sudo_as(5001, "7001", "/usr/bin/id -u").stdout.trim(), "0");

        slapd.delete([role_dn("gone")]);
        let ops = site.groups.last().unwrap().dn();
        slapd.modify(&ops, "delete", "memberUid", &["ana"]);
        fleet.refresh();
        until_refused("u000001");
        until_refused("ana");
        // Her session still has the group.
        assert!(!sudo_as(5001, "7001", ID).succeeded());
        let changes = fleet.node.nsswarm(&["changes"]).text();
        assert!(changes.contains("removed sudo_rule gone"), "{changes}");

        assert!(may("u000004", ID));
        slapd.modify(
            &entries[4].dn,
            "replace",
            "nisNetgroupTriple",
            &["(,u000005,)"],
        );
        fleet.refresh();
        until_refused("u000004");
        assert!(may("u000005", ID));

        fleet.head.host.nsswarm_exits("block bob", 0);
        fleet.refresh();
        until_refused("bob");

        let soon = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(3));
        let soon = soon.to_string().replace(['-', ':', 'T'], "");
        slapd.modify(&role_dn("brief"), "add", "sudoNotAfter", &[&soon]);
        slapd.apply(grant("later", "u000003", ID).with("sudoNotBefore", &soon));
        fleet.refresh();
        until_refused("u000002");
        until("the later rule starts", || may("u000003", ID));
    });
}

#[test]
fn a_default_that_ends_all_grants_degrades_the_node_until_it_is_mended() {
    sandbox::test(|| {
        let entries = [
            grant("ops", "%ops", ID),
            role("defaults").with("sudoOption", "umask=027"),
        ];
        let slapd = start_slapd(&site(), &entries);
        let fleet = Fleet::start(&slapd.source());
        assert_eq!(fleet.node.health(), 0);

        slapd.modify(&entries[1].dn, "replace", "sudoOption", &["umask=999"]);
        fleet.refresh();
        until_refused("ana");
        until("the node is degraded", || fleet.node.health() == 1);
        let error = fleet.node.status()["last_error"].to_string();
        assert!(error.contains("umask=999 is faulty"), "{error}");
        assert!(error.contains("correct it"), "{error}");
        // The file is still written, so a block is no failure.
        fleet.node.host.nsswarm_exits("block bob", 0);

        slapd.modify(&entries[1].dn, "replace", "sudoOption", &["umask=027"]);
        fleet.refresh();
        until("the node is healthy", || fleet.node.health() == 0);
        assert!(may("ana", ID));
    });
}

#[test]
fn neither_the_guard_nor_a_pin_keeps_a_withdrawn_grant() {
    sandbox::test(|| {
        let site = site();
        let entries = [
            grant("ops", "%ops", ID),
            grant("one", "u000001", ID),
            grant("two", "u000059", ID),
        ];
        let slapd = start_slapd(&site, &entries);
        let fleet = Fleet::start(&slapd.source());
        let history = fleet.head.host.nsswarm_json("history --json");
        let edition = history[0]["id"].as_str().unwrap();

        slapd.delete(site.users[..40].iter().map(User::dn));
        let ops = site.groups.last().unwrap().dn();
        slapd.modify(&ops, "delete", "memberUid", &["ana"]);
        fleet.refresh();
        until_refused("u000001");
        until_refused("ana");
        assert!(
            getent("passwd", "u000001").is_some(),
            "the guard holds the user"
        );

        slapd.delete([role_dn("two")]);
        fleet.refresh();
        fleet.head.nsswarm(&["pin", edition]);
        fleet.refresh();
        until("the pin has come", || {
            groups_of("ana").unwrap().contains(&7001)
        });
        until_refused("u000059");
        assert!(may("bob", ID) && !may("ana", ID) && !may("u000001", ID));
    });
}

#[test]
fn all_and_the_defaults_of_a_large_directory_bind_no_local_account() {
    sandbox::test(|| {
        let mut site = Site::generate(1100);
        site.users.push(User::new("ana", 5001, 100));
        let defaults = [
            "!authenticate",
            "env_keep+=LAB",
            "!use_pty",
            "umask=027",
            "timestamp_timeout=2.5",
            "lecture=never",
            "passprompt=\"Who, %p? \"",
            "syslog=authpriv",
            "passwd_tries=2",
            "command_timeout=1h30m",
            "!mailto",
        ];
        let entries = [
            grant("all", "ALL", "/usr/bin/printenv"),
            role("defaults").with_all("sudoOption", defaults),
        ];
        let slapd = start_slapd(&site, &entries);
        sh("echo 'daemon ALL = /usr/bin/id' >>/etc/sudoers");
        let fleet = Fleet::start(&slapd.source());
        assert_eq!(fleet.node.health(), 0);
        assert!(sudoers().len() < 1000, "{}", sudoers());
        assert_eq!(
            sudo_as(5001, "100", "/usr/bin/printenv LAB").stdout.trim(),
            "kept"
        );
        assert!(!may("daemon", "/usr/bin/printenv"));
        let said = sudo_as(1, "1", ID).text();
        assert!(said.contains("a password is required"), "{said}");

        sh("echo late:x:1500:100::/:/bin/sh >>/etc/passwd");
        until("the new local account is excepted", || {
            !may("late", "/usr/bin/printenv")
        });
    });
}
