//! The rootless hosts themselves: if these fail, the other tests prove nothing.

use std::net::TcpListener;

use nsswarm_lab::rootless::{self, Cluster};
use nsswarm_lab::{Daemon, Site, slapd, until};

#[test]
fn a_host_knows_no_account_of_the_real_machine() {
    let host = rootless::host();
    assert_eq!(host.getent("passwd", "root"), None);
    assert_eq!(host.sh("cat /etc/passwd"), "");
    assert_ne!(host.sh("id -u"), "0");
}

#[test]
fn each_host_has_a_daemon_of_its_own() {
    let cluster = Cluster::new();
    let first = cluster.host("first");
    let second = cluster.host("second");
    let source = Site::generate(10).write_files_on(&first, "/srv/accounts");
    let _daemon = Daemon::start_on(&first, &source);
    assert!(first.path("/run/nsswarm/socket").exists());
    assert!(first.getent("passwd", "u000001").is_some());
    assert_eq!(second.getent("passwd", "u000001"), None);
    second.nsswarm_exits("status", 2);
}

#[test]
fn a_daemon_reaches_no_port_of_the_real_machine() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let uri = format!("ldap://{}", listener.local_addr().unwrap());
    let daemon = Daemon::spawn_on(&rootless::host(), &slapd::source(&[&uri]));
    until("the daemon is refused", || {
        let refresh = daemon.nsswarm(&["refresh"]);
        refresh.stderr.contains(&uri) && refresh.stderr.contains("refused")
    });
    assert!(listener.accept().is_err());
}
