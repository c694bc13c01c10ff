//! A head and a node that share a published folder.

use nsswarm_lab::rootless::Cluster;
use nsswarm_lab::{Daemon, Host, Site, pam, until};

use crate::lookups::{ACCOUNTS, MANUAL, assert_serves};

const PUBLISH: &str = "[publish]\ndirectory = \"/srv/www\"\nsigning_key_file = \"/srv/head.key\"\n";

fn start_head(host: &Host, site: &Site) -> Daemon {
    host.nsswarm_exits("keygen --out /srv/head.key", 0);
    let source = site.write_files_on(host, ACCOUNTS);
    let head = Daemon::start_on(host, &format!("{source}{MANUAL}{PUBLISH}"));
    head.refresh();
    head
}

fn node_config(public_key: &str) -> String {
    format!(
        "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/www/\"]\n\
         public_key_files = [\"{public_key}\"]\n{MANUAL}"
    )
}

#[test]
fn a_node_follows_its_heads_edits_and_blocks() {
    let cluster = Cluster::new();
    let mut site = Site::generate(100);
    let head = start_head(&cluster.host("head"), &site);
    let node = Daemon::start_on(&cluster.host("node"), &node_config("/srv/head.key.pub"));
    assert_serves(&node.host, &site);
    assert!(pam::admits(&node.host, "u000001"));

    site.users[0].shell = "/bin/zsh".into();
    site.write_files_on(&head.host, ACCOUNTS);
    head.refresh();
    head.host.nsswarm_exits("block u000001", 0);
    node.refresh();
    assert_serves(&node.host, &site);
    assert!(!pam::admits(&node.host, "u000001"));
}

#[test]
fn a_node_takes_no_bundle_that_another_key_signed() {
    let cluster = Cluster::new();
    let _head = start_head(&cluster.host("head"), &Site::generate(100));
    let host = cluster.host("node");
    host.nsswarm_exits("keygen --out /srv/other.key", 0);
    let node = Daemon::spawn_on(&host, &node_config("/srv/other.key.pub"));
    until("the node refuses the signature", || {
        node.nsswarm(&["refresh"]).stderr.contains("sign")
    });
    assert_eq!(node.health(), 2);
    assert_eq!(host.getent("passwd", "u000001"), None);
}
