//! A bad day at a site with a head and two nodes, each under its own systemd.

use nsswarm_lab::ldif::change;
use nsswarm_lab::{Site, Slapd, User, until};
use serde_json::Value;

use crate::debian::{self, Debian};

const KEY: &str = "/etc/nsswarm/fleet.key";
const PUBLISH: &str = "[refresh]\ninterval = '1s'\n[publish]\ndirectory = '/srv/accounts'\n\
                       signing_key_file = '/etc/nsswarm/fleet.key'\nlisten = '127.0.0.1:19277'\n";
/// The machines share one network, so only the head serves metrics.
const NODE: &str = "[source]\nkind = 'bundle'\nurls = ['http://127.0.0.1:19277/']\n\
                    public_key_files = ['/etc/nsswarm/fleet.key.pub']\n\
                    [refresh]\ninterval = '1s'\n[metrics]\nlisten = 'off'\n";

/// What a command prints with `--json`, whatever its status.
fn json(machine: &Debian, command: &str) -> Value {
    let done = machine.attempt(&format!("nsswarm {command} --json"));
    serde_json::from_str(&done.stdout).unwrap_or_else(|_| panic!("{done:?}"))
}

/// Whether glibc on this machine gives exactly these users of the directory.
fn serves(machine: &Debian, users: &[User]) -> bool {
    let passwd = machine.sh("getent passwd");
    let served = passwd.lines().filter(|line| line.starts_with("u0"));
    served.eq(users.iter().map(User::line))
}

#[track_caller]
fn until_served(nodes: &[Debian], users: &[User]) {
    until("both nodes serve these users", || {
        nodes.iter().all(|node| serves(node, users))
    });
}

fn admits(node: &Debian, user: &str) -> bool {
    node.attempt(&format!("su - {user} -c true")).succeeded()
}

/// The head has met a fetch that its guard refuses, and the nodes still have `users` when they have
/// asked it again.
#[track_caller]
fn assert_held(head: &Debian, cause: &str, nodes: &[Debian], users: &[User]) {
    let refresh = head.attempt("nsswarm refresh");
    assert!(
        refresh.code() == 1 && refresh.stderr.contains(cause),
        "{refresh:?}"
    );
    assert_eq!(json(head, "status")["guard_holding"], true);
    for node in nodes {
        node.sh("nsswarm refresh");
        assert!(serves(node, users));
    }
}

#[test]
fn a_fleet_gets_through_a_bad_edit_a_block_in_an_outage_and_a_rebuilt_head() {
    debian::test(|head| {
        let good = Site::generate(100);
        let mut slapd = Slapd::start(&good.ldif());
        head.sh(&format!(
            "dpkg --install /root/nsswarm.deb; nsswarm keygen --out {KEY}; install -d -o nsswarm /srv/accounts"
        ));
        head.switch_over(&(slapd.source() + PUBLISH));
        let public_key = head.read(&format!("{KEY}.pub")).unwrap();
        let secret = head.read(&format!("{KEY}.secret")).unwrap();
        let nodes = ["node1", "node2"].map(|name| {
            let node = head.another(name);
            node.write(&format!("{KEY}.pub"), &public_key);
            node.write(&format!("{KEY}.secret"), &secret);
            node.sh(&format!(
                "dpkg --install /root/nsswarm.deb; chgrp nsswarm {KEY}.secret; chmod 640 {KEY}.secret"
            ));
            node.switch_over(NODE);
            node
        });
        until_served(&nodes, &good.users);
        let good_id = json(head, "history")[0]["id"].as_str().unwrap().to_owned();

        // A script gives 95 users another uid. The head is paused meanwhile, so that it meets the
        // edit in one piece.
        let mut bad = good.users.clone();
        let mut edits = String::new();
        for user in &mut bad[5..] {
            user.uid += 50_000;
            edits += &change(&user.dn(), "replace", "uidNumber", &[&user.uid.to_string()]);
        }
        head.sh("systemctl kill --signal STOP nsswarm");
        slapd.apply(edits);
        head.sh("systemctl kill --signal CONT nsswarm");
        assert_held(head, "max_change_percent", &nodes, &good.users);
        assert_eq!(json(head, "status")["waiting"]["count"], 95);

        head.sh("nsswarm refresh --force");
        until_served(&nodes, &bad);
        assert_eq!(json(head, "changes").as_array().unwrap().len(), 95);
        let own_change = head.sh("nsswarm changes --user u000007");
        assert!(
            own_change.contains("changed user u000007: uid 100007 -> 150007"),
            "{own_change}"
        );
        until("the journal has one line for the change", || {
            head.sh("journalctl -u nsswarm")
                .matches("95 users changed (uid)")
                .count()
                == 1
        });

        head.sh(&format!("nsswarm pin {good_id}"));
        until_served(&nodes, &good.users);
        assert_eq!(json(head, "status")["pinned"], good_id);

        slapd.freeze();
        assert!(nodes.iter().all(|node| admits(node, "u000003")));
        head.sh("nsswarm block u000003");
        until("both nodes refuse the user", || {
            nodes.iter().all(|node| !admits(node, "u000003"))
        });
        for node in &nodes {
            assert!(admits(node, "u000004"));
            assert_eq!(
                node.sh("touch /tmp/f; chown 100003 /tmp/f; stat -c %U /tmp/f"),
                "u000003"
            );
            assert_eq!(json(node, "status")["pinned_by_head"], good_id);
        }

        // The head is installed anew, with its key and its published folder, and the directory
        // shows it five users.
        head.sh("systemctl stop nsswarm; find /var/lib/nsswarm -mindepth 1 -delete");
        head.power_off();
        let shrunken = Site {
            users: good.users[..5].into(),
            groups: good.groups.clone(),
        };
        slapd.restart_with(&shrunken.ldif());
        head.power_on();
        head.until_booted();
        assert_held(
            head,
            "users would shrink from 100 to 5",
            &nodes,
            &good.users,
        );
        assert_eq!(json(head, "status")["pinned"], good_id);

        // The mended directory ends the hold. The block outlasts that, and the pin too.
        let mut mended = good.clone();
        mended.users[9].gecos = "Mended".into();
        slapd.restart_with(&mended.ldif());
        head.sh("nsswarm refresh; nsswarm unpin");
        until_served(&nodes, &mended.users);
        assert!(nodes.iter().all(|node| !admits(node, "u000003")));
        head.sh("nsswarm unblock u000003");
        until("both nodes admit the user", || {
            nodes.iter().all(|node| admits(node, "u000003"))
        });
    });
}
