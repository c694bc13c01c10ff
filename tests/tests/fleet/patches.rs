//! A node fetches only what changed, and the head's folder stays bounded.

use std::fs;

use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Site, User, sandbox, sh, until};

use crate::common::*;

#[test]
fn a_node_catches_up_by_patches_across_restarts_of_the_head_and_itself() {
    sandbox::test(|| {
        let mut head = Head::start(IDLE);
        let nginx = Nginx::start(8080, FOLDER);
        let mut node = start_node("n1", &node_config(&[&nginx.url()], IDLE));
        node.power_off();
        for number in 0..10 {
            head.add_user(&format!("new{number}"));
        }
        head.daemon.restart();
        head.site.users.remove(3);
        let ana = head.add_user("ana");

        node.restart();
        node.refresh();
        assert_eq!(node.host.getent("passwd", "ana"), ana);
        assert_eq!(node.host.getent("passwd", "u000003"), None);
        assert_eq!(payload(&node), payload(&head.daemon));
        let count = |ending| {
            let requests = nginx.requests().into_iter();
            requests.filter(|it| it.path.ends_with(ending)).count()
        };
        until("nginx has logged a patch", || count(".patch") > 0);
        assert_eq!(count(".zst"), 2, "the first snapshot and its logins");
        assert!(count(".patch") < 11, "small steps share a file");
    });
}

#[test]
fn a_head_with_room_for_few_bundles_goes_on_publishing() {
    sandbox::test(|| {
        keygen(KEY);
        sh(&format!(
            "mkdir -p {FOLDER}; mount -t tmpfs -o size=128k none {FOLDER}"
        ));
        let mut site = Site::generate(500);
        let head = Daemon::start(&head_config(&site.write_files(ACCOUNTS), KEY, IDLE));
        until_published(&head);
        let whole_size = fs::metadata(payload_file(&manifest())).unwrap().len();
        assert!(10 * whole_size > 128 << 10);
        let node = start_node("n1", &node_config(&[FOLDER_URL], IDLE));
        for number in 0..20 {
            let user = User::new(&format!("new{number}"), 5000 + number, 800);
            site.users.push(user);
            site.write_files(ACCOUNTS);
            head.refresh();
        }
        node.refresh();
        assert_eq!(payload(&node), payload(&head));
        assert_eq!(head.health(), 0);
    });
}
