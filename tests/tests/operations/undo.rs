//! The guard, the record of changes, pins and blocks.

use nsswarm_lab::*;
use serde_json::json;

use crate::common::*;

fn is_admitted(daemon: &Daemon, user: &str) -> bool {
    json(&daemon.host, &["explain", user])["login"]["admitted"] == true
}

#[test]
fn changes_are_recorded_for_root_and_outlast_a_reboot() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let mut head = start_head(&site);
        site.users[1].shell = "/bin/zsh".into();
        site.users.push(User::new("ana", 5000, site::FIRST_GID));
        site.groups[2].members.push("ana".into());
        site.write_files(ACCOUNTS);
        head.refresh();
        let summary = "1 user added, 1 user changed (shell), 1 group changed (members): ana, u000001, g000002";
        assert_eq!(head.log().matches(summary).count(), 1, "{}", head.log());

        head.power_off();
        head.restart();
        head.refresh();
        let host = &head.host;
        assert_eq!(json(host, &["changes"]).as_array().unwrap().len(), 3);
        let own = json(host, &["changes", "--user", "u000001"]);
        assert_eq!(
            own[0]["details"],
            json!([{"field": "shell", "old": "/bin/bash", "new": "/bin/zsh"}])
        );
        assert!(run(host, &["changes"]).contains("changed group g000002: members +ana"));
        assert_eq!(json(host, &["changes", "--since", "1ms"]), json!([]));

        let history = json(host, &["history"]);
        assert_eq!(history.as_array().unwrap().len(), 2);
        assert_eq!(history[0]["snapshot_id"], head.status()["snapshot_id"]);
        for arguments in [&["changes"][..], &["block", "ana"], &["unpin"], &["reload"]] {
            let done = command_as(4242, product::PROGRAM).args(arguments).finish();
            assert!(done.code() == 1 && done.stderr.contains("sudo"), "{done:?}");
        }
    });
}

#[test]
fn a_forced_mass_edit_is_pinned_back_across_the_fleet_until_unpinned() {
    sandbox::test(|| {
        let good = Site::generate(40);
        let mut head = start_head(&good);
        let node = start_node("node");
        let good_id = json(&head.host, &["history"])[0]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        let mut bad = renumbered(&good);
        bad.write_files(ACCOUNTS);
        assert_fails(&head.host, &["refresh"], "max_change_percent");
        assert_fails(
            &head.host,
            &["status"],
            "waiting     40 users changed (uid)",
        );
        run(&head.host, &["refresh", "--force"]);
        until_served(&node, &bad.users[0]);

        assert_fails(&head.host, &["pin", "nonsense"], "nsswarm history");
        run(&head.host, &["pin", &good_id[..8]]);
        until_served(&node, &good.users[0]);
        assert!(run(&head.host, &["pin", &good_id]).starts_with("Nothing to change"));
        assert_eq!(head.metric("nsswarm_pinned"), Some(1.0));
        until("the node shows the pin", || {
            node.status()["pinned_by_head"] == good_id
        });

        // The pin outlasts an edit and a reboot, and the edit is kept for later.
        bad.users[0].gecos = "Edited".into();
        bad.write_files(ACCOUNTS);
        head.refresh();
        head.power_off();
        std::fs::remove_dir_all(ACCOUNTS).unwrap();
        head.restart();
        assert_eq!(head.status()["pinned"], good_id);
        assert_eq!(getent("passwd", "u000000"), Some(good.users[0].line()));
        assert_eq!(json(&head.host, &["history"]).as_array().unwrap().len(), 3);
        run(&head.host, &["unpin"]);
        until_served(&node, &bad.users[0]);
        assert_eq!(head.metric("nsswarm_pinned"), Some(0.0));
    });
}

#[test]
fn a_block_reaches_a_pinned_node_with_the_source_gone_and_the_name_still_resolves() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let mut head = start_head(&site);
        let mut node = start_node("node");
        let first = head.status()["snapshot_id"].as_str().unwrap().to_owned();
        site.users[0].gecos = "Edited".into();
        site.write_files(ACCOUNTS);
        head.refresh();
        until_served(&node, &site.users[0]);
        run(&node.host, &["pin", &first]);

        std::fs::remove_dir_all(ACCOUNTS).unwrap();
        head.restart();
        assert_fails(&head.host, &["block", "u99"], "no user u99");
        run(&head.host, &["block", "u000003"]);
        assert!(!is_admitted(&head, "u000003"));
        until("the node refuses the user", || {
            !is_admitted(&node, "u000003")
        });
        until_served(&node, &site.users[3]);
        assert_ne!(
            node.host.getent("passwd", "u000000"),
            Some(site.users[0].line())
        );
        assert_fails(&node.host, &["unblock", "u000003"], "head");

        run(&node.host, &["block", "u000004"]);
        node.power_off();
        node.restart();
        run(&head.host, &["unblock", "u000003"]);
        until("the node admits the user", || is_admitted(&node, "u000003"));
        assert!(!is_admitted(&node, "u000004") && is_admitted(&head, "u000004"));
    });
}

#[test]
fn a_pin_names_whom_it_lets_in_again_and_a_removed_user_can_be_blocked_before_it() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let head = start_head(&site);
        let first = json(&head.host, &["history"])[0]["id"]
            .as_str()
            .unwrap()
            .to_owned();
        site.users.drain(..2);
        site.write_files(ACCOUNTS);
        head.refresh();

        run(&head.host, &["block", "u000000"]);
        let snapshot = json(&head.host, &["history"])[1]["snapshot_id"].clone();
        assert_fails(
            &head.host,
            &["pin", snapshot.as_str().unwrap(), "--logins"],
            "nsswarm history",
        );
        let told = run(&head.host, &["pin", &first, "--logins"]);
        assert!(told.contains("may log in again: u000001."), "{told}");
        assert!(getent("passwd", "u000000").is_some() && !is_admitted(&head, "u000000"));
    });
}

#[test]
fn a_block_from_a_head_that_lost_its_last_writes_takes_no_node_back() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let mut head = start_head(&site);
        let node = start_node("node");
        sh("cp -a /var/lib/nsswarm /srv/earlier");
        site.users[0].gecos = "Edited".into();
        site.write_files(ACCOUNTS);
        head.refresh();
        until_served(&node, &site.users[0]);

        head.power_off();
        sh(&format!(
            "rm -r /var/lib/nsswarm {ACCOUNTS}; mv /srv/earlier /var/lib/nsswarm"
        ));
        head.restart();
        run(&head.host, &["block", "u000003"]);
        until("the node refuses the user", || {
            !is_admitted(&node, "u000003")
        });
        assert_eq!(
            node.host.getent("passwd", "u000000"),
            Some(site.users[0].line())
        );
    });
}

#[test]
fn a_change_by_new_settings_at_a_restart_is_recorded_and_can_be_pinned_back() {
    sandbox::test(|| {
        let site = Site::generate(40);
        let mut head = start_head(&site);
        let first = head.status()["snapshot_id"].as_str().unwrap().to_owned();
        sh(r#"printf '[accounts]\noverride_shell = "/bin/dash"\n' >>/etc/nsswarm/config.toml"#);
        head.restart();
        head.refresh();
        assert!(run(&head.host, &["history"]).contains("40 users changed (shell)"));
        run(&head.host, &["pin", &first]);
        assert_eq!(getent("passwd", "u000000"), Some(site.users[0].line()));
    });
}

#[test]
fn a_head_with_an_empty_disk_keeps_its_last_bundles_accounts_and_blocks() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let mut head = start_head(&site);
        let node = start_node("node");
        run(&head.host, &["block", "u000001"]);
        head.power_off();
        sh("rm -rf /var/lib/nsswarm/*");
        site.users.truncate(5);
        site.write_files(ACCOUNTS);
        head.restart();
        assert_fails(&head.host, &["refresh"], "from 100 to 5");

        run(&head.host, &["block", "u000002"]);
        until("the node refuses the user", || {
            !is_admitted(&node, "u000002")
        });
        assert_eq!(node.status()["users"], 100);

        run(&head.host, &["refresh", "--force"]);
        node.refresh();
        assert_eq!(node.status()["users"], 5);
        assert_eq!(
            node.status()["blocked_by_head"],
            json!(["u000001", "u000002"])
        );
    });
}

#[test]
fn a_pin_does_not_let_a_blocked_user_in_by_their_earlier_name() {
    sandbox::test(|| {
        let mut site = Site::generate(40);
        let head = start_head(&site);
        let first = head.status()["snapshot_id"].as_str().unwrap().to_owned();
        site.users[0].name = "ana".into();
        site.users[1].name = "bob".into();
        site.write_files(ACCOUNTS);
        head.refresh();

        run(&head.host, &["block", "ana"]);
        run(&head.host, &["pin", &first]);
        assert!(!is_admitted(&head, "u000000") && is_admitted(&head, "u000001"));
        run(&head.host, &["block", "bob"]);
        assert!(!is_admitted(&head, "u000001") && is_admitted(&head, "u000002"));
        assert!(head.nsswarm(&["doctor"]).stdout.contains("is pinned"));
    });
}
