//! Finding servers by their SRV records.

use std::path::Path;

use nsswarm_lab::samba::Dns;
use nsswarm_lab::*;

use crate::common::*;

const SERVICE: &str = "_ldap._tcp.example.org";
const SOURCE: &str = "[source]\nkind = \"ldap\"\ndomain = \"example.org\"\n";
const REMEMBERED: &str = "/var/lib/nsswarm/servers.json";

fn slapd_on(port: u16) -> Slapd {
    let options = SlapdOptions {
        port,
        ..SlapdOptions::default()
    };
    Slapd::start_with(&Site::generate(20).ldif(), options)
}

fn announce(dns: &Dns, priority: u16, port: u16) {
    let host = format!("ldap{port}.example.org");
    dns.add_address(&host, "127.0.0.1");
    dns.add_service(SERVICE, priority, &host, port);
}

#[test]
fn the_best_server_is_used_then_the_next_and_then_a_new_one() {
    sandbox::test(|| {
        let dns = Dns::start();
        announce(&dns, 20, 2389);
        announce(&dns, 10, 1389);
        let mut best = slapd_on(1389);
        let mut next = slapd_on(2389);
        let daemon = serve_unprivileged(SOURCE);
        assert_learns_of("first", &best, &daemon);
        assert_eq!(next.searches().len(), 0);

        best.kill();
        assert_learns_of("second", &next, &daemon);

        next.kill();
        assert_refresh_fails(&daemon, "cannot connect");
        dns.remove(SERVICE);
        announce(&dns, 10, 3389);
        let new = slapd_on(3389);
        until("the new server is found", || {
            daemon.nsswarm(&["refresh"]).succeeded()
        });
        assert_learns_of("third", &new, &daemon);
    });
}

#[test]
fn servers_are_remembered_across_a_boot_with_no_dns() {
    sandbox::test(|| {
        let dns = Dns::start();
        announce(&dns, 0, 1389);
        let slapd = slapd_on(1389);
        let mut daemon = serve_unprivileged(SOURCE);
        until("the list is stored", || Path::new(REMEMBERED).exists());
        daemon.power_off();

        dns.set_silent(true);
        let mut daemon = serve_unprivileged(SOURCE);
        assert_learns_of("unaided", &slapd, &daemon);
        daemon.power_off();

        dns.set_silent(false);
        let other_domain = SOURCE.replace("example.org", "example.net");
        assert_refresh_fails(
            &spawn_unprivileged(&other_domain),
            "DNS has no SRV record _ldap._tcp.example.net",
        );
        write(REMEMBERED, "{\"dom");
        assert_learns_of("afresh", &slapd, &serve_unprivileged(SOURCE));
    });
}

#[test]
fn a_listed_server_stands_in_where_dns_names_none() {
    sandbox::test(|| {
        let _dns = Dns::start();
        let slapd = slapd_on(1389);
        let source = format!("{SOURCE}servers = [\"_srv_\", {:?}]\n", slapd.uri());
        assert_learns_of("listed", &slapd, &serve_unprivileged(&source));
    });
}
