//! A fleet in the middle of an upgrade, whichever end it starts from.

use nsswarm_lab::nginx::Nginx;
use nsswarm_lab::{Daemon, Host, Slapd, sh, until};

use crate::directory::{self, HASH, IDLE, NO_METRICS, WITH_NEW_SECTIONS, answers, newcomer};
use crate::version::{self, Version};

const FOLDER: &str = "/srv/www";
const PUBLISH: &str = "[publish]\ndirectory = '/srv/www'\nsigning_key_file = '/srv/fleet.key'\n";
const TRUST: &str = "public_key_files = ['/srv/fleet.key.pub']\n";

fn start_head(version: Version, slapd: &Slapd) -> Daemon {
    let host = Host::local();
    let mut config = directory::config(slapd);
    if version == Version::New {
        config += WITH_NEW_SECTIONS;
    }
    directory::use_warm(&host);
    let head = version.start_on(&host, &(config + PUBLISH));
    head.refresh();
    head
}

fn node_config(url: &str) -> String {
    format!("[source]\nkind = 'bundle'\nurls = ['{url}']\n{TRUST}{IDLE}{NO_METRICS}")
}

fn new_node(name: &str) -> Host {
    let host = Host::node(name);
    directory::use_warm(&host);
    host
}

/// What the head answers, less the hash, which no bundle holds.
fn published_answers() -> String {
    answers(&Host::local()).replace(HASH, "*")
}

#[track_caller]
fn assert_follows(node: &Daemon) {
    until("the node has the head's answers", || {
        node.refresh();
        answers(&node.host) == published_answers()
    });
    assert_eq!(node.health(), 0, "{}", node.status());
}

fn assert_node_follows_head(node_version: Version, head_version: Version) {
    sh("nsswarm keygen --out /srv/fleet.key");
    node_version.install_module();
    let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
    let head = start_head(head_version, &slapd);
    let nginx = Nginx::start(8080, FOLDER);
    let by_http = node_version.start_on(&new_node("http"), &node_config(&nginx.url()));
    let by_file = node_version.start_on(&new_node("file"), &node_config("file:///srv/www/"));
    assert_follows(&by_http);
    assert_follows(&by_file);

    slapd.apply(newcomer().entry());
    slapd.delete([directory::site().users[3].dn()]);
    head.refresh();
    assert!(published_answers().contains("newcomer"));
    assert_follows(&by_http);
    assert_follows(&by_file);

    slapd.kill();
    let seeded = new_node("seeded");
    let seed = format!("[seed]\ndirectory = '{FOLDER}'\n{TRUST}{NO_METRICS}");
    let _daemon = node_version.start_on(&seeded, &(directory::config(&slapd) + &seed));
    assert_eq!(answers(&seeded), published_answers());
}

#[test]
fn an_old_node_follows_a_new_head() {
    version::test(|| assert_node_follows_head(Version::Old, Version::New));
}

#[test]
fn a_new_node_follows_an_old_head() {
    version::test(|| assert_node_follows_head(Version::New, Version::Old));
}

#[test]
fn an_old_node_follows_a_pin_and_goes_on_answering_after_a_block() {
    version::test(|| {
        sh("nsswarm keygen --out /srv/fleet.key");
        Version::Old.install_module();
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        let head = start_head(Version::New, &slapd);
        let node = Version::Old.start_on(&new_node("node"), &node_config("file:///srv/www/"));
        let before = published_answers();
        let first = sh("nsswarm history | cut -c -12");
        slapd.apply(newcomer().entry());
        head.refresh();
        assert_follows(&node);

        sh(&format!(
            "nsswarm pin {first}; nsswarm block {}",
            directory::site().users[3].name
        ));
        assert_eq!(published_answers(), before);
        assert_follows(&node);
        sh("nsswarm unpin");
        assert!(published_answers().contains("newcomer"));
        assert_follows(&node);
    });
}

#[test]
fn a_fleet_is_upgraded_head_first() {
    version::test(|| {
        Version::Old.install();
        sh("nsswarm keygen --out /srv/fleet.key");
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        let mut old_head = start_head(Version::Old, &slapd);
        let host = new_node("node");
        let config = node_config("file:///srv/www/");
        let old_node = Version::Old.start_on(&host, &config);
        sh("cp -a /srv/www /srv/stale");

        old_head.terminate();
        slapd.apply(newcomer().entry());
        let _new_head = start_head(Version::New, &slapd);
        assert!(published_answers().contains("newcomer"));
        assert_follows(&old_node);

        // The upgraded node meets a stale copy of the folder first, and must not go back to it.
        version::shut_down(old_node);
        sh("mv /srv/www /srv/current; mv /srv/stale /srv/www");
        Version::New.install();
        let new_node = Version::New.start_on(&host, &config);
        assert_eq!(new_node.nsswarm(&["refresh"]).code(), 1);
        assert_eq!(answers(&host), published_answers());

        sh("rm -r /srv/www; mv /srv/current /srv/www");
        assert_follows(&new_node);
    });
}
