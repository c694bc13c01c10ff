//! A block is on the person, has a reason and a time, and needs no daemon.

use nsswarm_lab::pam::{self, su};
use nsswarm_lab::site::FIRST_UID;
use nsswarm_lab::*;

use crate::common::*;

fn serve_files() -> Daemon {
    serve(&Site::generate(20).write_files(ACCOUNTS), "")
}

/// Has `enable` place the module in Debian's stacks.
fn enable() {
    pam::stock_stacks(&[]);
    nsswarm("enable", 0);
}

#[test]
fn a_block_follows_a_user_through_a_rename() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        let daemon = serve(&slapd.source(), "");
        enable();
        nsswarm("block u000002", 0);
        assert_eq!([su("u000002"), su("u000003")], [false, true]);

        rename(&slapd, "u000002", "renamed");
        daemon.refresh();
        assert!(refuses("renamed") && !su("renamed"));
        assert_eq!(blocks_of(&daemon)[0]["user"], "renamed");

        nsswarm("unblock renamed", 0);
        assert!(su("renamed"));
    });
}

#[test]
fn a_block_stays_on_a_user_whose_uid_goes_to_another() {
    sandbox::test(|| {
        let slapd = start_slapd(200);
        let daemon = serve(&slapd.source(), "");
        nsswarm("block u000002 u000003", 0);
        let uid = |index: u32| (FIRST_UID + index).to_string();

        // One is renumbered and loses the uid in one step.
        set(&slapd, 2..3, "uidNumber", &["60002"]);
        set(&slapd, 12..13, "uidNumber", &[&uid(2)]);
        // The other is deleted, and comes back once the uid is taken.
        slapd.delete(dns(3..4));
        daemon.refresh();
        set(&slapd, 13..14, "uidNumber", &[&uid(3)]);
        daemon.refresh();
        slapd.apply(User::new("u000003", 60003, 100).entry());
        rename(&slapd, "u000002", "renamed");
        daemon.refresh();
        assert!(refuses("renamed") && refuses("u000003"));
        assert_eq!(blocks_of(&daemon).len(), 2);

        nsswarm("unblock u000003", 0);
        assert!(admits("u000003") && admits("u000012") && admits("u000013") && refuses("renamed"));
    });
}

#[test]
fn a_block_follows_each_change_and_spares_a_newcomer_with_an_earlier_name() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        let daemon = serve(&slapd.source(), "");
        nsswarm("block u000002", 0);
        rename(&slapd, "u000002", "renamed");
        slapd.apply(User::new("u000002", 60002, 100).entry());
        daemon.refresh();
        assert!(refuses("renamed") && admits("u000002"));

        slapd.modify(&dn("renamed"), "replace", "uidNumber", &["60003"]);
        daemon.refresh();
        assert!(refuses("renamed"), "with another name and another uid");
        slapd.delete([dn("renamed")]);
        daemon.refresh();
        assert!(admits("u000002"));
        slapd.apply(User::new("renamed", 60004, 100).entry());
        daemon.refresh();
        assert!(refuses("renamed"), "made anew");
    });
}

#[test]
fn block_and_doctor_name_a_local_account_that_no_block_can_refuse() {
    sandbox::test(|| {
        let daemon = serve_files();
        enable();
        sh("echo u000007:*:100007:700007::/tmp:/bin/sh >>/etc/passwd");
        assert_has(nsswarm("block u000007", 1), "/etc/passwd");
        assert_has(&daemon.nsswarm(&["doctor"]).stdout, "u000007");
        assert_eq!(blocks_of(&daemon)[0]["has_local_account"], true);

        sh("sed -i /^u000007:/d /etc/passwd");
        assert_eq!([su("u000007"), su("u000003")], [false, true]);
    });
}

#[test]
fn a_block_of_several_users_has_its_time_and_reason_on_the_head_and_its_node() {
    sandbox::test(|| {
        let head = start_head("head", &Site::generate(20).write_files(ACCOUNTS), "");
        let node = serve(&bundle(&["head"]), "");
        let start = now();
        let done = head.nsswarm(&["block", "u000001", "u000002", "--reason", "ticket 4711"]);
        assert!(done.succeeded(), "{done:?}");
        let span = start..=now();
        node.refresh();

        for (daemon, by_head) in [(&head, false), (&node, true)] {
            let blocks = blocks_of(daemon);
            assert_eq!(blocks.len(), 2, "{blocks:?}");
            for (block, index) in blocks.iter().zip(1..) {
                assert_eq!(block["user"], name(index));
                assert_eq!(block["uid"], FIRST_UID + index);
                assert_eq!(block["reason"], "ticket 4711");
                assert_eq!(block["by_head"], by_head);
                let time = block["timestamp"].as_u64().unwrap();
                assert!(span.contains(&time), "{time} is not in {span:?}");

                assert!(!pam::admits(&daemon.host, &name(index)));
                let (admitted, reasons) = explained(&daemon.host, &name(index));
                assert!(!admitted);
                assert_has(&reasons[0], "ticket 4711");
                assert_has(&reasons[0], &sh(&format!("date -ud @{time} +%F")));
                assert_has(&reasons[0], &sh(&format!("date -ud @{time} +%T")));
            }
            assert!(pam::admits(&daemon.host, "u000003"));
        }
    });
}

#[test]
fn a_mistyped_name_fails_a_block_and_the_others_are_still_blocked() {
    sandbox::test(|| {
        let _daemon = serve_files();
        assert_has(nsswarm("block u000001 stranger u000002", 1), "stranger");
        assert!(refuses("u000001") && refuses("u000002"));
    });
}

/// Asserts that the daemon has the block on `u000002` as its own, so that it can lift it for good.
#[track_caller]
fn assert_taken_over(daemon: &mut Daemon) {
    assert!(refuses("u000002") && admits("u000003"));
    Site::generate(21).write_files(ACCOUNTS);
    daemon.refresh();
    assert!(refuses("u000002") && admits("u000020"));
    assert_eq!(blocks_of(daemon)[0]["reason"], "offline");

    nsswarm("unblock u000002", 0);
    assert!(admits("u000002"));
    daemon.power_off();
    daemon.restart();
    assert!(admits("u000002"), "the lifted block is back");
}

#[test]
fn a_block_works_with_the_daemon_dead_and_the_next_one_takes_it_over() {
    sandbox::test(|| {
        let mut daemon = serve_files();
        enable();
        daemon.kill();
        nsswarm("block u000002 --reason offline", 0);
        assert_eq!([su("u000002"), su("u000003")], [false, true]);
        daemon.restart();
        assert_taken_over(&mut daemon);
    });
}

#[test]
fn a_block_that_no_daemon_has_seen_outlasts_a_reboot() {
    sandbox::test(|| {
        let mut daemon = serve_files();
        daemon.kill();
        nsswarm("block u000002 --reason offline", 0);
        daemon.power_off();
        daemon.restart();
        assert_taken_over(&mut daemon);
    });
}

#[test]
fn a_block_given_after_a_reboot_and_before_the_daemon_starts_is_on_the_person() {
    sandbox::test(|| {
        let mut daemon = serve_files();
        daemon.power_off();
        nsswarm("block u000002", 0);
        daemon.restart();
        daemon.refresh();
        assert!(refuses("u000002") && admits("u000003"));

        let mut site = Site::generate(20);
        site.users[2].name = "renamed".into();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        assert!(refuses("renamed"), "a rename has ended the block");
    });
}

#[test]
fn a_block_works_with_the_daemon_frozen_and_holds_once_it_thaws() {
    sandbox::test(|| {
        let mut daemon = serve_files();
        daemon.freeze();
        nsswarm("block u000002 --reason offline", 0);
        assert!(refuses("u000002"));
        daemon.thaw();
        assert_taken_over(&mut daemon);
    });
}

#[test]
fn a_block_on_a_head_with_no_daemon_fails_and_reaches_the_nodes_once_one_runs() {
    sandbox::test(|| {
        let mut head = start_head("head", &Site::generate(20).write_files(ACCOUNTS), "");
        let node = serve(&bundle(&["head"]), "");
        head.kill();
        assert_has(head.host.nsswarm_exits("block u000002", 1), "nodes");
        assert!(!pam::admits(&head.host, "u000002"));

        head.restart();
        head.refresh();
        node.refresh();
        assert!(refuses("u000002") && admits("u000003"));
    });
}

#[test]
fn blocked_tells_root_of_a_block_by_name_or_uid_and_says_when_it_cannot_tell() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        expire(&slapd, 4..5);
        let mut daemon = serve(&slapd.source(), "");
        nsswarm("block u000001 u000002", 0);
        slapd.delete(dns(1..2));
        daemon.refresh();
        let assert_answers = || {
            for deleted_or_served in ["u000001", "100001", "u000002", "100002"] {
                assert_eq!(
                    nsswarm(&format!("blocked {deleted_or_served}"), 0).trim(),
                    ""
                );
            }
            for other in ["u000003", "100003", "u000004", "root", "0", "stranger"] {
                assert_eq!(nsswarm(&format!("blocked {other}"), 1).trim(), "");
            }
            for blocked_or_expired in ["blocked u000002", "blocked u000004"] {
                assert_eq!(nsswarm_as_nobody(blocked_or_expired).code(), 2);
            }
        };
        assert_answers();
        daemon.kill();
        assert_answers();
        daemon.power_off();
        nsswarm("blocked u000002", 2);
    });
}
