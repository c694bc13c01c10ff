//! Finding servers by their SRV records.

use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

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

#[test]
fn name_servers_are_asked_in_order_and_past_one_that_is_silent_or_absent() {
    sandbox::test(|| {
        let (controller, ignorant) = (Dns::start(), Dns::start_at("127.0.0.2"));
        controller.set_delay(Duration::from_millis(20));
        announce(&controller, 0, 1389);
        let slapd = slapd_on(1389);
        let finds_with = |first: &str, second: &str, user| {
            sh(&format!("rm -f /etc/resolv.conf {REMEMBERED}"));
            let servers = format!("nameserver {first}\nnameserver {second}\n");
            write("/etc/resolv.conf", servers);
            let mut daemon = serve_unprivileged(SOURCE);
            assert_learns_of(user, &slapd, &daemon);
            daemon.power_off();
        };
        finds_with("127.0.0.1", "127.0.0.2", "first");
        ignorant.set_silent(true);
        finds_with("127.0.0.2", "127.0.0.1", "second");
        finds_with("127.0.0.3", "127.0.0.1", "third");
    });
}

#[test]
fn the_one_server_that_answers_is_found_behind_many_that_refuse_or_are_silent() {
    sandbox::test(|| {
        let dns = Dns::start();
        let mut silent = Vec::new();
        for port in 2000..2060 {
            announce(&dns, 0, port);
            if port % 2 == 0 {
                silent.push(TcpListener::bind(("127.0.0.1", port)).unwrap());
            }
        }
        announce(&dns, 10, 1389);
        let slapd = slapd_on(1389);
        let daemon = serve_unprivileged(SOURCE);
        assert_learns_of("found", &slapd, &daemon);
        let log = daemon.log();
        assert!(log.contains("are ldap1389.example.org, "), "{log}");
    });
}

#[test]
fn the_servers_of_a_named_site_come_first_unless_none_answers() {
    sandbox::test(|| {
        let dns = Dns::start();
        announce(&dns, 0, 1389);
        announce(&dns, 10, 2389);
        let site = "_ldap._tcp.Hall-2._sites.example.org";
        dns.add_service(site, 0, "ldap2389.example.org", 2389);
        let (far, mut near) = (slapd_on(1389), slapd_on(2389));
        let daemon = serve_unprivileged(&format!("{SOURCE}site = \"Hall-2\"\n"));
        assert_learns_of("near", &near, &daemon);
        near.kill();
        assert_learns_of("far", &far, &daemon);
    });
}
