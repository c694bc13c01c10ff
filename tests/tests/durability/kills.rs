//! A kill or a power cut takes back nothing that was served.

use nsswarm_lab::{Daemon, Host, Site, getent, pam, sandbox, sh, until};

use crate::common::{PUBLISHED, WATCHING, node_config, publish_to, serve, settings, start_slapd};

/// So many that a store might be tempted to put off writing them.
const USERS: u32 = 10_000;
const KEPT: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB kept";
const STOLEN: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgIC stolen";

#[test]
fn a_revoked_key_stays_revoked_after_a_kill() {
    sandbox::test(|| {
        let site = Site::generate(USERS);
        let mut slapd = start_slapd(&site);
        let owner = site.users[1].dn();
        slapd.modify(&owner, "add", "description", &[KEPT, STOLEN]);
        let keys = "[source.users]\nattributes = { ssh_key = \"description\" }\n\
                    [accounts]\nssh_keys = true\n";
        let mut daemon = serve(&(slapd.source() + keys + &settings(WATCHING)));
        let served_keys = || sh("nsswarm ssh-keys u000001");
        assert!(served_keys().contains(STOLEN));

        slapd.modify(&site.users[2].dn(), "replace", "gecos", &["edited"]);
        until("an ordinary edit is served", || {
            getent("passwd", "u000002").unwrap().contains("edited")
        });
        slapd.modify(&owner, "delete", "description", &[STOLEN]);
        until("the key is revoked", || served_keys() == KEPT);
        daemon.kill();
        slapd.kill();
        assert_eq!(served_keys(), KEPT);

        daemon.restart();
        daemon.host.nsswarm_exits("refresh", 1);
        assert_eq!(served_keys(), KEPT, "after a restart");
        daemon.power_off();
        daemon.restart();
        assert_eq!(served_keys(), KEPT, "after a power cut");
    });
}

#[test]
fn a_power_cut_on_a_node_undoes_no_deletion_and_no_block() {
    sandbox::test(|| {
        let site = Site::generate(USERS);
        let slapd = start_slapd(&site);
        let publish = publish_to(PUBLISHED) + "listen = \"127.0.0.1:19277\"\n";
        let head_config = slapd.source() + &settings(WATCHING) + &publish;
        let mut head = Daemon::serve_on(&Host::node("head"), &head_config);
        let mut node = serve(&node_config(&["http://127.0.0.1:19277/"], WATCHING));
        let host = Host::local();
        assert!(pam::admits(&host, "u000003"));

        slapd.modify(&site.users[1].dn(), "replace", "gecos", &["edited"]);
        until("an ordinary edit is served", || {
            getent("passwd", "u000001").unwrap().contains("edited")
        });
        slapd.delete([site.users[2].dn()]);
        head.host.nsswarm_exits("block u000003", 0);
        until("the node has the deletion and the block", || {
            getent("passwd", "u000002").is_none() && !pam::admits(&host, "u000003")
        });
        node.power_off();
        head.kill();

        node.restart();
        assert_eq!(getent("passwd", "u000002"), None);
        assert!(!pam::admits(&host, "u000003"), "the block is undone");
        assert!(pam::admits(&host, "u000001"));
    });
}
