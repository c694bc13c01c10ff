//! Making and rotating keys.

use std::fs;

use nsswarm_lab::{Host, sandbox, sh, until, write};

use crate::common::*;

#[test]
fn keygen_writes_a_private_pair_that_openssl_reads_and_never_overwrites() {
    sandbox::test(|| {
        keygen(KEY);
        assert_eq!(
            sh(&format!("stat -c '%a %G' {KEY} {KEY}.pub {KEY}.secret")),
            "640 nsswarm\n644 root\n640 nsswarm"
        );
        assert_eq!(
            sh(&format!("openssl pkey -in {KEY} -pubout")),
            sh(&format!("cat {KEY}.pub"))
        );

        let key = fs::read(KEY).unwrap();
        write("/srv/keys/half.pub", "in use");
        let keygen = |path| Host::local().nsswarm(&["keygen", "--out", path]);
        let again = keygen(KEY);
        assert!(
            again.succeeded() && again.stdout.starts_with("Nothing to change"),
            "{again:?}"
        );
        let half = keygen("/srv/keys/half");
        assert!(
            half.code() == 1 && half.stderr.contains("exists"),
            "{half:?}"
        );
        assert_eq!(fs::read(KEY).unwrap(), key);
        assert_eq!(
            sh("ls -A /srv/keys"),
            "fleet.key\nfleet.key.pub\nfleet.key.secret\nhalf.pub"
        );
    });
}

#[test]
fn a_key_is_rotated_with_no_gap_for_nodes_that_trust_both() {
    sandbox::test(|| {
        const NEW_KEY: &str = "/srv/keys/new.key";
        let mut head = Head::start(IDLE);
        keygen(NEW_KEY);
        let ready = start_node(
            "ready",
            &(bundle_source(&[FOLDER_URL], &[NEW_KEY, KEY]) + &settings(IDLE)),
        );
        let late = start_node("late", &node_config(&[FOLDER_URL], IDLE));

        head.daemon.reload(&head_config(
            &head.site.write_files(ACCOUNTS),
            NEW_KEY,
            IDLE,
        ));
        until("the head signs with the new key", || {
            head.daemon.refresh();
            !late.nsswarm(&["refresh"]).succeeded()
        });
        let ana = head.add_user("ana");
        ready.refresh();
        assert_eq!(ready.host.getent("passwd", "ana"), ana);
        assert_refused(&late, "no trusted key");

        late.reload(&(bundle_source(&[FOLDER_URL], &[NEW_KEY]) + &settings(BRISK)));
        until("the late node follows", || {
            late.host.getent("passwd", "ana") == ana
        });
    });
}
