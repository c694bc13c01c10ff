//! Neither a pin, nor its end, nor a change of role lifts a block or invents one.

use nsswarm_lab::{Daemon, Site, User, pam, sandbox};

use crate::common::{ACCOUNTS, MANUAL, latest_edition, settings, start_head, start_node};

/// A head and its node, on which `u000001` has become `renamed` and a newcomer has the old name.
struct AfterRename {
    site: Site,
    head: Daemon,
    node: Daemon,
    /// The id of the edition before that.
    earlier: String,
}

impl AfterRename {
    fn start() -> Self {
        let mut site = Site::generate(100);
        let head = start_head(&site.write_files(ACCOUNTS));
        let node = start_node();
        let earlier = latest_edition(&head);
        site.users[1].name = "renamed".into();
        site.users.push(User::new("u000001", 70_000, 70_000));
        site.write_files(ACCOUNTS);
        head.refresh();
        node.refresh();
        Self {
            site,
            head,
            node,
            earlier,
        }
    }

    #[track_caller]
    fn on_head(&self, command: &str) {
        self.head.host.nsswarm_exits(command, 0);
        self.node.refresh();
    }

    fn admits(&self, user: &str) -> [bool; 2] {
        [&self.head, &self.node].map(|daemon| pam::admits(&daemon.host, user))
    }
}

#[test]
fn a_blocked_user_stays_out_under_their_pinned_name_until_the_pin_ends() {
    sandbox::test(|| {
        let mut fleet = AfterRename::start();
        fleet.on_head("block renamed");
        fleet.on_head(&format!("pin {}", fleet.earlier));
        assert_eq!(fleet.admits("u000001"), [false; 2]);

        fleet.site.users.remove(1);
        fleet.site.write_files(ACCOUNTS);
        fleet.head.power_off();
        fleet.head.restart();
        fleet.on_head("refresh");
        assert_eq!(fleet.admits("u000001"), [false; 2]);

        fleet.on_head("unpin");
        assert_eq!(fleet.admits("u000001"), [true; 2], "the newcomer");
    });
}

#[test]
fn a_block_given_under_a_pin_follows_the_user_to_their_later_name() {
    sandbox::test(|| {
        let fleet = AfterRename::start();
        fleet.on_head(&format!("pin {}", fleet.earlier));
        fleet.on_head("block u000001");
        fleet.on_head("unpin");
        assert_eq!(fleet.admits("renamed"), [false; 2]);
    });
}

#[test]
fn a_heads_block_reaches_the_name_that_a_node_has_pinned_and_leaves_it_again() {
    sandbox::test(|| {
        let fleet = AfterRename::start();
        let history = fleet.node.host.nsswarm_json("history --json");
        let pin = format!("pin {}", history[1]["id"].as_str().unwrap());
        fleet.node.host.nsswarm_exits(&pin, 0);
        fleet.on_head("block renamed");
        assert!(!pam::admits(&fleet.node.host, "u000001"));
        fleet.on_head("unblock renamed");
        assert!(pam::admits(&fleet.node.host, "u000001"));
    });
}

#[test]
fn refreshing_a_deleted_user_whom_a_pin_keeps_fails() {
    sandbox::test(|| {
        let fleet = AfterRename::start();
        fleet.on_head(&format!("pin {}", fleet.earlier));
        Site::generate(99).write_files(ACCOUNTS);
        let said = fleet.head.host.nsswarm_exits("refresh --user u000099", 1);
        assert!(said.contains("the pinned edition keeps"), "{said}");
    });
}

#[test]
fn a_node_that_gets_a_source_of_its_own_keeps_its_heads_blocks() {
    sandbox::test(|| {
        let fleet = AfterRename::start();
        fleet.on_head("block u000002");
        let source = fleet.site.write_files(ACCOUNTS);
        fleet.node.reload(&(source + &settings(MANUAL)));
        fleet.node.refresh();
        assert!(!pam::admits(&fleet.node.host, "u000002"));
    });
}
