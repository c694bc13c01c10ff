//! A node with an empty disk starts from a bundle.

use nsswarm_lab::{Daemon, Host, Site, Slapd, sandbox, sh, slapd, until};

use crate::common::*;

const IMAGE: &str = "/srv/image";

/// Copies a head's folder, as building an image would, and ends the head.
fn bake() -> Site {
    let Head { daemon, site } = Head::start(IDLE);
    drop(daemon);
    sh(&format!("cp -r {FOLDER} {IMAGE}"));
    site
}

fn ldap_node(key: &str) -> String {
    let seed = format!("[seed]\ndirectory = \"{IMAGE}\"\npublic_key_files = [\"{key}.pub\"]\n");
    slapd::source(&["ldap://127.0.0.1:3389"]) + &settings(BRISK) + &seed
}

fn start_slapd(site: &Site) -> Slapd {
    Slapd::start_with(
        &site.ldif(),
        nsswarm_lab::SlapdOptions {
            port: 3389,
            ..Default::default()
        },
    )
}

#[test]
fn a_seed_answers_until_the_source_is_up_and_never_replaces_later_data() {
    sandbox::test(|| {
        let mut site = bake();
        let mut node = start_node("n1", &ldap_node(KEY));
        assert_eq!(
            node.host.groups_of("u000007").as_ref(),
            site.memberships().get("u000007")
        );

        site.users[7].shell = "/bin/zsh".to_owned();
        let slapd = start_slapd(&site);
        until("the source takes over", || {
            node.host.getent("passwd", "u000007") == Some(site.users[7].line())
        });
        node.refresh();
        drop(slapd);
        node.power_off();
        node.restart();
        assert_eq!(
            node.host.getent("passwd", "u000007"),
            Some(site.users[7].line())
        );
    });
}

#[test]
fn a_seed_with_a_wrong_signature_is_passed_over() {
    sandbox::test(|| {
        let site = bake();
        keygen("/srv/keys/other.key");
        let mut node = Daemon::spawn_on(&Host::node("n1"), &ldap_node("/srv/keys/other.key"));
        until("the cause is logged", || {
            node.log().contains("no trusted key")
        });
        assert_eq!(node.health(), 2);
        let _slapd = start_slapd(&site);
        node.until_serving();
    });
}

#[test]
fn a_seed_on_a_hung_mount_does_not_keep_the_source_out() {
    sandbox::test(|| {
        let site = bake();
        sh(&format!("rm {IMAGE}/manifest; mkfifo {IMAGE}/manifest"));
        let _slapd = start_slapd(&site);
        let mut node = start_node("n1", &ldap_node(KEY));
        assert_eq!(
            node.host.getent("passwd", "u000007"),
            Some(site.users[7].line())
        );
        assert!(node.terminate().success());
    });
}
