//! A pin takes names back. Only with `--logins` does it give back a login or a key.

use nsswarm_lab::*;

use crate::common::*;

/// A head and its node, which is the local host. Since the edition `earlier`, `u000001` has
/// expired, `u000002` was deleted, `u000003` has replaced a key, and `u000004` has another shell.
/// `u000005` was expired all along.
struct Fleet {
    slapd: Slapd,
    head: Daemon,
    node: Daemon,
    earlier: String,
    stolen_key: String,
    present_key: String,
}

impl Fleet {
    fn start() -> Self {
        let slapd = start_slapd(20);
        let [stolen_key, present_key] = ["stolen", "present"].map(new_key);
        set(&slapd, 3..4, "description", &[&stolen_key]);
        expire(&slapd, 5..6);
        let head = start_head("head", &slapd.source(), SSH_KEYS);
        let node = serve(&bundle(&["head"]), "[accounts]\nssh_keys = true");
        let earlier = latest_edition(&head);
        expire(&slapd, 1..2);
        slapd.delete(dns(2..3));
        set(&slapd, 3..4, "description", &[&present_key]);
        set(&slapd, 4..5, "loginShell", &["/bin/zsh"]);
        let fleet = Self {
            slapd,
            head,
            node,
            earlier,
            stolen_key,
            present_key,
        };
        fleet.on_head("refresh");
        fleet
    }

    /// Runs a command on the head, has the node follow, and returns what the command said.
    #[track_caller]
    fn on_head(&self, command: &str) -> String {
        let said = self.head.host.nsswarm_exits(command, 0);
        self.node.refresh();
        said
    }

    fn admits(&self, user: &str) -> [bool; 2] {
        [&self.head, &self.node].map(|daemon| pam::admits(&daemon.host, user))
    }
}

#[test]
fn a_pin_gives_back_no_login_and_no_key_that_the_directory_has_withdrawn() {
    sandbox::test(|| {
        let fleet = Fleet::start();
        let said = fleet.on_head(&format!("pin {}", fleet.earlier));
        assert_lacks(&said, "u0000");
        assert_has(getent("passwd", "u000004").unwrap(), "/bin/bash");
        assert!(refuses("u000002"));
        assert_eq!(fleet.admits("u000001"), [false; 2]);
        assert_eq!(fleet.admits("u000002"), [false; 2]);
        assert_eq!(keys_of("u000003"), fleet.present_key);

        expire(&fleet.slapd, 6..7);
        fleet.on_head("refresh --user u000006");
        assert_eq!(fleet.admits("u000006"), [false; 2]);
        assert_eq!(fleet.admits("u000007"), [true; 2]);
    });
}

#[test]
fn a_pinned_user_gets_no_login_from_a_newcomer_who_has_their_uid_or_name() {
    sandbox::test(|| {
        let fleet = Fleet::start();
        fleet.on_head(&format!("pin {}", fleet.earlier));
        fleet.slapd.delete(dns(7..8));
        fleet
            .slapd
            .apply(User::new("newcomer", site::FIRST_UID + 7, 100).entry());
        fleet.on_head("refresh");
        assert_eq!(fleet.admits("u000007"), [false; 2]);

        expire(&fleet.slapd, 8..9);
        let gecos = getent("passwd", "u000008")
            .unwrap()
            .split(':')
            .nth(4)
            .unwrap()
            .into();
        rename(&fleet.slapd, "u000008", "leaver");
        let namesake = User {
            gecos,
            ..User::new("u000008", 60008, 100)
        };
        fleet.slapd.apply(namesake.entry());
        fleet.on_head("refresh");
        assert_eq!(fleet.admits("u000008"), [false; 2]);
    });
}

#[test]
fn a_grant_that_is_made_after_a_pin_lands() {
    sandbox::test(|| {
        let fleet = Fleet::start();
        fleet.on_head(&format!("pin {}", fleet.earlier));
        assert_eq!(fleet.admits("u000005"), [false; 2]);
        set(&fleet.slapd, 5..6, "shadowExpire", &[]);
        fleet.on_head("refresh");
        assert_eq!(fleet.admits("u000005"), [true; 2]);
    });
}

#[test]
fn a_pin_takes_back_a_grant_that_was_made_before_it() {
    sandbox::test(|| {
        let fleet = Fleet::start();
        set(&fleet.slapd, 5..6, "shadowExpire", &[]);
        fleet.on_head("refresh");
        assert_eq!(fleet.admits("u000005"), [true; 2]);
        fleet.on_head(&format!("pin {}", fleet.earlier));
        assert_eq!(fleet.admits("u000005"), [false; 2]);
        fleet.on_head("unpin");
        assert_eq!(fleet.admits("u000005"), [true; 2]);
    });
}

#[test]
fn a_pin_with_logins_names_who_regains_access_and_lifts_no_block() {
    sandbox::test(|| {
        let fleet = Fleet::start();
        expire(&fleet.slapd, 6..7);
        fleet.on_head("refresh");
        fleet.on_head("block u000006");
        let said = fleet.on_head(&format!("pin {} --logins", fleet.earlier));
        let named = Vec::from_iter((0..20).filter(|&index| said.contains(&name(index))));
        assert_eq!(named, [1, 2], "{said}");
        assert_eq!(fleet.admits("u000001"), [true; 2]);
        assert_eq!(fleet.admits("u000002"), [true; 2]);
        assert_eq!(fleet.admits("u000006"), [false; 2]);
        assert_eq!(keys_of("u000003"), fleet.stolen_key);

        fleet.on_head("unpin");
        assert_eq!(fleet.admits("u000001"), [false; 2]);
        assert_eq!(keys_of("u000003"), fleet.present_key);
    });
}
