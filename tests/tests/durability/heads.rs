//! A head signs nothing that undoes what its nodes have, and confirms nothing that they cannot get.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nsswarm_lab::daemon::DURABLE;
use nsswarm_lab::{Client, Daemon, Host, Site, files_under, getent, pam, sandbox, sh, until};

use crate::common::{
    ACCOUNTS, BRISK, MANUAL, PUBLISHED, PUBLISHED_URL, WATCHING, let_pass, node_config, publish_to,
    serve, settings, start_head, start_node, start_slapd, until_listening,
};

/// Makes the published folder read-only on the local host, until it is unmounted.
fn protect_published_folder() {
    sh(&format!("mount --bind -o ro {PUBLISHED} {PUBLISHED}"));
}

#[test]
fn a_head_that_cannot_publish_fails_a_block() {
    sandbox::test(|| {
        let head = start_head(&Site::generate(100).write_files(ACCOUNTS));
        protect_published_folder();
        for _ in ["at first", "when it is repeated"] {
            let said = head.host.nsswarm_exits("block u000001", 1);
            assert!(said.contains(PUBLISHED), "{said}");
            assert_eq!(head.status()["health"], "degraded");
        }
    });
}

#[test]
fn a_block_that_is_repeated_on_a_mended_head_reaches_the_nodes_with_no_directory() {
    sandbox::test(|| {
        let mut slapd = start_slapd(&Site::generate(100));
        let mut head = start_head(&slapd.source());
        let node = start_node();
        slapd.kill();
        protect_published_folder();
        head.host.nsswarm_exits("block u000001", 1);
        head.terminate();
        sh(&format!("umount {PUBLISHED}"));
        head.restart();

        head.host.nsswarm_exits("block u000001", 0);
        node.refresh();
        assert!(!pam::admits(&node.host, "u000001"), "the node has no block");
        assert!(pam::admits(&node.host, "u000002"));
    });
}

/// Starts a head of 500 users, of whom one is blocked, and its node. Then the head loses its disk.
fn fleet_whose_head_is_lost() -> (Daemon, Daemon) {
    let mut head = start_head(&Site::generate(500).write_files(ACCOUNTS));
    head.host.nsswarm_exits("block u000001", 0);
    let node = start_node();
    assert!(!pam::admits(&node.host, "u000001"));
    head.power_off();
    head.host.remove_folder(DURABLE);
    (head, node)
}

#[test]
fn a_rebuilt_head_signs_nothing_over_a_published_folder_that_it_cannot_read() {
    sandbox::test(|| {
        let (mut head, node) = fleet_whose_head_is_lost();
        for file in files_under(Path::new(PUBLISHED)) {
            if file != Path::new("manifest") {
                let path = Path::new(PUBLISHED).join(file);
                let content = fs::read(&path).unwrap();
                fs::write(&path, &content[..content.len().saturating_sub(1)]).unwrap();
            }
        }
        // The new head sees too little, as with a wrong base or bind account.
        Site::generate(20).write_files(ACCOUNTS);
        head.respawn();
        until_listening(&mut head);
        head.nsswarm(&["refresh"]);
        node.nsswarm(&["refresh"]);
        assert!(!pam::admits(&node.host, "u000001"), "the block is undone");
        assert_eq!(node.status()["users"], 500);
        assert_ne!(head.health(), 0);

        head.host.nsswarm_exits("refresh --force", 0);
        node.refresh();
        assert_eq!(node.status()["users"], 20);
    });
}

#[test]
fn a_rebuilt_head_takes_its_blocks_back_from_a_folder_that_lacks_other_files() {
    sandbox::test(|| {
        let (mut head, _node) = fleet_whose_head_is_lost();
        sh(&format!("rm {PUBLISHED}/*.zst"));
        head.respawn();
        until_listening(&mut head);
        head.nsswarm(&["refresh"]);
        assert_ne!(head.health(), 0);
        head.host.nsswarm_exits("refresh --force", 0);
        head.host.nsswarm_exits("blocked u000001", 0);
        assert_eq!(head.health(), 0);
    });
}

#[test]
fn a_rebuilt_head_takes_its_blocks_back_from_an_intact_published_folder() {
    sandbox::test(|| {
        let (mut head, node) = fleet_whose_head_is_lost();
        Site::generate(501).write_files(ACCOUNTS);
        head.restart();
        head.refresh();
        node.refresh();
        assert!(pam::admits(&node.host, "u000500"));
        assert!(!pam::admits(&node.host, "u000001"), "the block is undone");
        assert_eq!(head.health(), 0);
    });
}

#[test]
fn a_head_that_was_stopped_brings_back_no_user_who_was_deleted_meanwhile() {
    sandbox::test(|| {
        let site = Site::generate(10_000);
        let slapd = start_slapd(&site);
        let start_head = |name: &str, port: u16| {
            let publish = publish_to(&format!("/srv/{name}"));
            let listen = format!("listen = \"127.0.0.1:{port}\"\n");
            let config = slapd.source() + &settings(WATCHING) + &publish + &listen;
            Daemon::serve_on(&Host::node(name), &config)
        };
        let mut first = start_head("first", 19277);
        let _second = start_head("second", 19278);
        let urls = ["http://127.0.0.1:19277/", "http://127.0.0.1:19278/"];
        let _node = serve(&node_config(&urls, BRISK));
        let mut client = Client::start();
        let absent = client.ask("pwnam stranger");

        for user in &site.users[100..102] {
            assert!(first.terminate().success());
            slapd.delete([user.dn()]);
            until("the second head brings the deletion", || {
                getent("passwd", &user.name).is_none()
            });
            // The node prefers the first head again five intervals after it has failed.
            let_pass(1.0);
            first.respawn();
            let start = Instant::now();
            while start.elapsed() < Duration::from_secs(4) {
                let answer = client.ask(&format!("pwnam {}", user.name));
                assert_eq!(answer, absent, "a deleted user is back");
                let_pass(0.005);
            }
            first.refresh();
        }
    });
}

#[test]
fn a_head_that_cannot_publish_fails_the_reload_of_a_new_rule() {
    sandbox::test(|| {
        let source = Site::generate(100).write_files(ACCOUNTS);
        let head = start_head(&source);
        let node = start_node();
        let config = source + &settings(MANUAL) + &publish_to(PUBLISHED);
        head.write_config(&(config + "[access]\ndeny_users = [\"u000001\"]\n"));
        protect_published_folder();
        let said = head.host.nsswarm_exits("reload", 1);
        assert!(said.contains(PUBLISHED), "{said}");

        sh(&format!("umount {PUBLISHED}"));
        head.host.nsswarm_exits("reload", 0);
        node.refresh();
        assert!(!pam::admits(&node.host, "u000001"));
    });
}

#[test]
fn unblock_on_a_node_fails_while_the_head_blocks_the_user_too() {
    sandbox::test(|| {
        let head = start_head(&Site::generate(100).write_files(ACCOUNTS));
        let node = start_node();
        node.host.nsswarm_exits("block u000001", 0);
        head.host.nsswarm_exits("block u000001", 0);
        node.refresh();
        let said = node.host.nsswarm_exits("unblock u000001", 1);
        assert!(said.contains("still blocked by the head"), "{said}");

        head.host.nsswarm_exits("unblock u000001", 0);
        node.refresh();
        assert!(pam::admits(&node.host, "u000001"));
    });
}

#[test]
fn a_heads_block_stays_the_heads_on_a_node_that_restarts_with_a_failing_store() {
    sandbox::test(|| {
        let head = start_head(&Site::generate(100).write_files(ACCOUNTS));
        let host = Host::node("node");
        let config = node_config(&[PUBLISHED_URL], MANUAL) + "[serve]\nmapped = false\n";
        let mut node = Daemon::serve_on(&host, &config);
        host.sh(&format!("mount --bind -o ro {DURABLE} {DURABLE}"));
        Site::generate(101).write_files(ACCOUNTS);
        head.refresh();
        head.host.nsswarm_exits("block u000001", 0);
        node.refresh();
        node.restart();
        assert!(!pam::admits(&host, "u000001"));

        head.host.nsswarm_exits("unblock u000001", 0);
        node.refresh();
        assert!(pam::admits(&host, "u000001"));
        assert!(pam::admits(&host, "u000100"));
    });
}
