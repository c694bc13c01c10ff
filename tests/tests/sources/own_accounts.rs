//! The files in `/etc/nsswarm/site.d`.

use nsswarm_lab::pam::Verdict;
use nsswarm_lab::*;

use crate::common::*;

const FILE: &str = "/etc/nsswarm/site.d/10-cluster.toml";
const ROBOT: &str = "[users.robot]\nuid = 64031\ngid = 90001\n";
const KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA robot";
const KEYS: &str = "[accounts]\nssh_keys = true\n";

fn campus() -> Slapd {
    let mut site = accounts("a", 0..5, 5000);
    site.groups.push(Group::new("lab", 5100, &["a1"]));
    slapd_at(389, &site)
}

#[test]
fn users_groups_members_and_overrides_land_by_themselves_and_reach_the_nodes() {
    sandbox::test(|| {
        let campus = campus();
        let head = Daemon::serve_on(
            &Host::local(),
            &(campus.source() + KEYS + &publish() + MANUAL),
        );
        let node = bundle_node(KEYS);
        let text = format!(
            "{ROBOT}ssh_keys = ['{KEY}']\n[users.old]\nuid = 64032\ngid = 90001\nexpires = 2020-01-01\n\
             [groups.project]\ngid = 90001\nmembers = ['a0']\nmember_groups = ['lab']\n\
             [groups.lab]\nmembers = ['robot']\n[overrides.a2]\nshell = '/bin/zsh'\nuid = 9002\n"
        );
        write(FILE, text);
        until("the edit reaches the node", || {
            node.host.getent("passwd", 64031).is_some()
        });
        for host in [&head.host, &node.host] {
            assert_eq!(
                host.getent("passwd", "robot").unwrap(),
                "robot:*:64031:90001::/home/robot:/bin/bash"
            );
            assert_eq!(
                host.getent("passwd", 9002).unwrap(),
                "a2:*:9002:5000:User a2:/home/a2:/bin/zsh"
            );
            assert_eq!(host.getent("group", "lab").unwrap(), "lab:*:5100:a1,robot");
            assert_eq!(
                host.getent("group", "project").unwrap(),
                "project:*:90001:a0,a1,robot"
            );
            assert_eq!(host.nsswarm(&["ssh-keys", "robot"]).stdout, KEY);
            assert_eq!(
                ["robot", "old"].map(|user| pam::verdict(host, user)),
                [Verdict::Admitted, Verdict::Expired]
            );
        }
        assert_has(head.host.nsswarm_exits("changes", 0), "added user robot");
        let fields = &head.host.nsswarm_json("explain a2 --json")["fields"];
        assert_eq!(fields["shell"], format!("{FILE}, line 15: overrides.a2"));
        assert_has(&fields["home"], "uid=a2,ou=people");
        assert_has(
            head.host.nsswarm_exits("explain a1", 0),
            "a1 -> lab -> project",
        );

        campus.modify(
            &Group::new("lab", 0, &[]).dn(),
            "replace",
            "memberUid",
            &["a3"],
        );
        head.refresh();
        assert_eq!(
            getent("group", "project").unwrap(),
            "project:*:90001:a0,a3,robot"
        );
        sh("rm -r /etc/nsswarm/site.d");
        until("the removal reaches the node", || {
            node.host.getent("passwd", 64031).is_none()
        });
        assert_eq!((uid_of("a2"), head.health()), (Some(5002), 0));
    });
}

#[test]
fn a_broken_file_changes_nothing_even_across_a_reboot_and_the_error_names_its_line() {
    sandbox::test(|| {
        let campus = campus();
        write(FILE, ROBOT);
        let mut daemon = Daemon::serve_on(&Host::local(), &(campus.source() + MANUAL));
        for (rest, fault) in [
            (
                "shel = '/bin/sh'\n",
                "line 4: unknown key `shel`; the nearest known one is `shell`",
            ),
            (
                "[users.root]\nuid = 7\ngid = 7\n",
                "line 4: users.root names root",
            ),
            (
                "[overrides.a1]\nuid = 0\n",
                "line 5: overrides.a1.uid must be from 1",
            ),
            (
                "[users.twin]\nuid = 64031\ngid = 7\n",
                "line 4: uid 64031 is given in",
            ),
            (
                "[groups.p]\nmembers = 'a1'\n",
                "line 5: members: is no list",
            ),
            ("expires = 'soon'\n", "line 4: expires: not a date"),
            (
                "gecos = \"a\\nb:c\"\n",
                "line 4: users.robot.gecos cannot stand",
            ),
            ("[users.half\n", "line 4: "),
        ] {
            write(FILE, format!("{ROBOT}{rest}"));
            for command in ["check", "refresh"] {
                assert_has(
                    Host::local().nsswarm_exits(command, 1),
                    &format!("10-cluster.toml: {fault}"),
                );
            }
        }
        daemon.power_off();
        daemon.restart();
        until("the file is found broken", || daemon.health() == 1);
        campus.delete([User::new("a3", 0, 0).dn()]);
        Host::local().nsswarm_exits("refresh", 1);
        assert_eq!((uid_of("robot"), uid_of("a3")), (Some(64031), None));

        // As an editor on Windows saves it, and beside another's backup.
        write(format!("{FILE}~"), "broken");
        write(
            FILE,
            format!(
                "\u{feff}{}",
                ROBOT.replace("64031", "64040").replace('\n', "\r\n")
            ),
        );
        until("the mended file lands", || {
            uid_of("robot") == Some(64040) && daemon.health() == 0
        });
    });
}

#[test]
fn a_new_node_serves_nobody_without_the_overrides_of_a_broken_file() {
    sandbox::test(|| {
        let campus = campus();
        nsswitch("files warm");
        write(FILE, "[overrides.a1]\nuid = 9001 oops\n");
        let daemon = Daemon::spawn(&(campus.source() + MANUAL));
        until("the error is shown", || {
            daemon.nsswarm(&["status"]).text().contains("line 2")
        });
        for command in ["refresh", "refresh --source directory"] {
            assert_has(Host::local().nsswarm_exits(command, 1), "line 2");
        }
        assert_eq!(uid_of("a1"), None);
        write(FILE, "[overrides.a1]\nuid = 9001\n");
        until("the user is served", || uid_of("a1").is_some());
        assert_eq!(uid_of("a1"), Some(9001));
    });
}

#[test]
fn nothing_in_the_files_makes_an_account_by_override_or_takes_a_local_or_a_directorys_id() {
    sandbox::test(|| {
        let campus = campus();
        sh("echo backup1:x:777:777::/:/bin/sh >>/etc/passwd; echo docker1:x:778: >>/etc/group");
        write(
            FILE,
            "[overrides.ghost]\nuid = 9000\n[overrides.a1]\nuid = 777\n[overrides.a2]\nuid = 5003\n\
             [users.backup1]\nuid = 9001\ngid = 9001\n[users.squatter]\nuid = 777\ngid = 9001\n\
             [users.typo]\nuid = 5004\ngid = 9001\n[groups.mine]\ngid = 778\nmembers = ['a1']\n",
        );
        let daemon = Daemon::serve_on(&Host::local(), &(campus.source() + MANUAL));
        assert_eq!(
            ["ghost", "9000", "9001", "squatter", "typo"].map(uid_of),
            [None; 5]
        );
        assert_eq!(["a1", "a2", "a4"].map(uid_of), [5001, 5002, 5004].map(Some));
        assert_eq!(groups_of("a1").unwrap(), [5000, 5100]);
        assert_eq!(daemon.status()["skipped_count"], 7);
        assert_has(
            Host::local().nsswarm_exits("check", 1),
            "the local account backup1",
        );
    });
}

#[test]
fn the_files_and_a_head_run_a_cluster_that_has_no_directory() {
    sandbox::test(|| {
        let config = publish() + KEYS + "[metrics]\nlisten = 'off'\n";
        write(daemon::CONFIG, &config);
        assert_has(
            Host::local().nsswarm_exits("check", 1),
            "there is no [source]",
        );
        write(
            FILE,
            format!("{ROBOT}ssh_keys = ['{KEY}']\n[users.mei]\nuid = 64032\ngid = 90001\n"),
        );
        let head = Daemon::serve_on(&Host::local(), &config);
        let node = bundle_node(KEYS);
        assert!(pam::admits(&node.host, "robot") && (head.health(), node.health()) == (0, 0));
        assert_eq!(node.host.nsswarm(&["ssh-keys", "robot"]).stdout, KEY);
        assert_has(
            head.host.nsswarm_exits("explain nobody1", 1),
            "no file in /etc/nsswarm/site.d has it",
        );
        write(FILE, ROBOT);
        until("the user who left is gone", || {
            node.host.getent("passwd", 64032).is_none()
        });
        write(FILE, "");
        until("the last user is out", || !pam::admits(&node.host, "robot"));
    });
}

#[test]
fn a_member_who_is_nobody_and_a_misnamed_file_get_a_warning_until_they_are_mended() {
    sandbox::test(|| {
        let campus = campus();
        let members = "members = ['a1', 'a9', 'lab', 'robot', 'nsswarm']";
        write(FILE, format!("{ROBOT}[groups.p]\ngid = 90001\n{members}"));
        let daemon = Daemon::serve_on(&Host::local(), &(campus.source() + MANUAL));
        let warnings = || daemon.status()["warnings"].as_array().unwrap().clone();
        assert_eq!(warnings().len(), 2);
        assert_has(
            &warnings()[0],
            "line 4: groups.p: members has a9, which is no user",
        );
        assert_has(
            &warnings()[1],
            "lab, which is a group; move it to member_groups",
        );

        sh(
            "cd /etc/nsswarm/site.d; touch users.conf users.TOML .a.toml a.toml~ a.toml.old '#a.toml#'",
        );
        until("both files are named", || warnings().len() == 4);
        assert_has(daemon.status(), "site.d/users.TOML is ignored");
        assert_has(
            Host::local().nsswarm_exits("check", 0),
            "site.d/users.conf is ignored",
        );

        campus.apply(User::new("a9", 5009, 5000).entry());
        daemon.refresh();
        sh("rm /etc/nsswarm/site.d/users.*");
        until("only the group is left", || warnings().len() == 1);
    });
}

#[test]
fn an_edit_behind_a_link_lands_by_itself() {
    sandbox::test(|| {
        let campus = campus();
        sh("mkdir -p /etc/nsswarm/site.d");
        let _daemon = Daemon::serve_on(&Host::local(), &(campus.source() + MANUAL));
        for uid in 64031..64036 {
            write(
                format!("/srv/{uid}"),
                ROBOT.replace("64031", &uid.to_string()),
            );
        }
        let swap = "ln -s ..2 ..new; mv -T ..new ..data";
        for (uid, edit) in (64031..).zip([
            format!("cp ../64031 ..1/a; ln -s ..1 ..data; ln -s ..data/a a; ln -s $PWD/a {FILE}"),
            "cat ../64032 >..1/a".into(),
            "mv ../64033 ..1/a".into(),
            format!("cp ../64034 ..2/a; {swap}"),
            "cat ../64035 >..2/a".into(),
        ]) {
            sh(&format!(
                "mkdir -p /srv/volume/..1 /srv/volume/..2; cd /srv/volume; {edit}"
            ));
            until(&edit, || uid_of("robot") == Some(uid));
        }
    });
}

#[test]
fn a_bundle_node_says_that_it_does_not_read_its_own_files() {
    sandbox::test(|| {
        let campus = campus();
        let _head = Daemon::serve_on(&Host::local(), &(campus.source() + &publish() + MANUAL));
        let node = bundle_node("");
        node.host.write(FILE, ROBOT);
        for command in ["status", "check"] {
            assert_has(
                node.host.nsswarm_exits(command, 0),
                "move those files to its head",
            );
        }
    });
}

#[test]
fn check_as_root_fails_for_a_file_or_a_folder_that_the_daemons_user_cannot_read() {
    sandbox::test(|| {
        write(FILE, ROBOT);
        write(daemon::CONFIG, "");
        for path in [FILE, "/etc/nsswarm/site.d"] {
            sh(&format!("chmod go= {path}"));
            let fault = Host::local().nsswarm_exits("check", 1);
            assert_has(&fault, &format!("the user nsswarm cannot read {path};"));
            sh(fault.split('`').nth(1).unwrap());
            Host::local().nsswarm_exits("check", 0);
        }
    });
}

#[test]
fn the_files_without_a_configuration_are_told_that_an_empty_one_is_enough() {
    sandbox::test(|| {
        write(FILE, ROBOT);
        assert_has(
            Host::local().nsswarm_exits("check", 1),
            "make it an empty file",
        );
    });
}
