//! What earlier releases stored and showed, where a test needs a real directory.
//!
//! These tests run only today's program. `tests/fixtures` holds what the releases wrote and
//! answered. The suite `quick` has the tests that need no directory.

mod directory;
mod interface;

use std::fs;

use nsswarm_lab::command::write_private;
use nsswarm_lab::release::replay::{self, assert_none_lost};
use nsswarm_lab::release::{Release, V0_1, V0_2};
use nsswarm_lab::{Host, Pki, daemon, getent, pam, sandbox, sh, write};

#[test]
fn an_upgraded_head_publishes_its_pin_and_block_to_an_upgraded_node() {
    sandbox::test(|| {
        let slapd = directory::start_slapd();
        directory::replace_fay_by_gus(&slapd);
        directory::add_hugo(&slapd);
        directory::break_anas_shell(&slapd);
        let head = V0_2.start_stored(&Host::local(), "head");
        head.refresh();
        let node = V0_2.start_stored(&Host::node("node"), "node");
        node.refresh();
        let pinned = V0_2.read("published/3-pin/lookups");
        assert_eq!(replay::lookups(&node.host), pinned);
        assert_eq!(replay::logins(&node.host), V0_2.read("node/logins"));

        head.host.sh("nsswarm unpin; nsswarm unblock bob");
        node.refresh();
        assert!(replay::lookups(&node.host).contains("/bin/broken"));
        assert!(pam::admits(&node.host, "bob"));
    });
}

/// Starts a stored sample against a directory that has lost most users. The guard must refuse that
/// until it is forced.
fn assert_guard_survives(release: Release, sample: &str) {
    let daemon = release.start_stored(&Host::local(), sample);
    let was_holding = sample == "held";
    assert_eq!(daemon.status()["guard_holding"], was_holding);
    let stored = replay::lookups(&daemon.host);

    let slapd = directory::start_slapd();
    directory::shrink(&slapd);
    let refusal = daemon.host.nsswarm_exits("refresh", 1);
    assert!(refusal.contains("--force"), "{refusal}");
    assert_eq!(daemon.status()["guard_holding"], true);
    for line in stored.lines().filter(|line| line.starts_with("u0")) {
        let (name, _) = line.split_once(':').unwrap();
        assert_eq!(getent("passwd", name).as_deref(), Some(line));
    }

    daemon.host.nsswarm_exits("refresh --force", 0);
    assert_eq!(getent("passwd", "u000019"), None);
}

#[test]
fn a_guard_that_held_in_0_2_still_holds() {
    sandbox::test(|| assert_guard_survives(V0_2, "held"));
}

#[test]
fn a_guard_that_held_in_0_1_still_holds() {
    sandbox::test(|| assert_guard_survives(V0_1, "held"));
}

#[test]
fn a_directory_that_shrinks_during_the_upgrade_from_0_2_is_refused() {
    sandbox::test(|| assert_guard_survives(V0_2, "plain"));
}

#[test]
fn a_directory_that_shrinks_during_the_upgrade_from_0_1_is_refused() {
    sandbox::test(|| assert_guard_survives(V0_1, "plain"));
}

#[test]
fn every_command_keeps_its_exit_code_its_effect_and_its_json_fields() {
    sandbox::test(|| assert_none_lost(V0_2, interface::runs()));
}

#[test]
fn every_metric_keeps_its_name_its_type_and_its_labels() {
    sandbox::test(|| assert_none_lost(V0_2, interface::metrics()));
}

/// Writes the files that the configurations name, since `nsswarm check` reads them.
fn write_named_files() {
    write_private("/etc/nsswarm/bind-password", "secret\n");
    V0_2.install_keys(&Host::local());
    for folder in ["/etc/nsswarm/seed", "/usr/local/share/nsswarm"] {
        V0_2.copy_out("seed/folder", &Host::local(), folder);
    }
    let pki = Pki::new("site");
    let client = pki.localhost();
    fs::copy(&pki.ca_file, "/etc/nsswarm/ca.pem").unwrap();
    fs::copy(&client.cert_file, "/etc/nsswarm/client.pem").unwrap();
    fs::copy(&client.key_file, "/etc/nsswarm/client.key").unwrap();
    sh("cp /srv/keys/* /etc/nsswarm/
        printf '%s\\n' 'addent -password -p host/labnode@AD.EXAMPLE.ORG -k 1 -e aes256-cts' secret \
            'wkt /etc/krb5.keytab' | ktutil");
}

#[test]
fn every_configuration_key_and_example_is_still_accepted() {
    sandbox::test(|| {
        write_named_files();
        let mut all = String::new();
        for file in fs::read_dir(V0_2.path("interface/configs")).unwrap() {
            let config = fs::read_to_string(file.unwrap().path()).unwrap();
            write(daemon::CONFIG, &config);
            let done = Host::local().nsswarm(&["check"]);
            assert!(done.succeeded(), "{config}\n{}", done.text());
            all += &config;
        }
        for path in V0_2.read("interface/config-keys").lines() {
            let (_, key) = path.rsplit_once('.').unwrap();
            assert!(all.contains(&format!("{key} = ")), "nothing sets {path}");
        }
    });
}
