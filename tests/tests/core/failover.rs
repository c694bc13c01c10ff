//! Several servers, and servers that come back.

use std::time::Duration;

use nsswarm_lab::*;

use crate::common::*;

/// The chance that all of them pick the same of two servers is 1 in 32,768.
const NODES: usize = 16;

#[test]
fn silent_server_is_passed_over_and_nodes_spread_out_again_once_it_is_back() {
    sandbox::timed_test(|| {
        // The two copies differ in one field, which shows whom a node has asked.
        let [a, b] = [("a", 3891), ("b", 3892)].map(|(name, port)| {
            let mut site = Site::generate(10);
            site.users[0].gecos = name.into();
            // With equal stamps, neither server is behind the other.
            let stamp = "\nentryCSN: 20200101000000.000000Z#000000#000#000000\n\n";
            Slapd::start_with(
                &site.ldif().replace("\n\n", stamp),
                SlapdOptions {
                    port,
                    ..Default::default()
                },
            )
        });
        let timers =
            "[refresh]\ninterval = \"1s\"\nfull_interval = \"1s\"\n[metrics]\nlisten = \"off\"\n";
        let config = slapd::source(&[&a.uri(), &b.uri()]) + timers;
        nsswitch("files warm");
        let nodes: Vec<_> = (0..NODES)
            .map(|index| Host::node(&format!("n{index}")))
            .collect();
        let served_by = |name: &str| {
            let lines = nodes
                .iter()
                .filter_map(|node| node.getent("passwd", "u000000"));
            lines
                .filter(|line| line.contains(&format!(":{name}:")))
                .count()
        };

        a.freeze();
        let mut daemons: Vec<_> = nodes
            .iter()
            .map(|node| Daemon::spawn_on(node, &config))
            .collect();
        let ((), took) = timed(|| daemons.iter_mut().for_each(Daemon::until_serving));
        assert!(took < Duration::from_secs(20), "{took:?}");
        assert_eq!(served_by("b"), NODES);

        a.thaw();
        until("nodes use both servers", || {
            served_by("a") > 0 && served_by("b") > 0
        });
    });
}

#[test]
fn dead_nis_server_is_passed_over() {
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let mut ypserv = Ypserv::start(&site);
        let proxies = [Proxy::start(ypserv::PORT), Proxy::start(ypserv::PORT)];
        let servers = format!("{:?}", proxies.each_ref().map(Proxy::address));
        let daemon = serve(&(ypserv.source().replace("[\"127.0.0.1\"]", &servers) + MANUAL));
        for dead in [0, 1] {
            proxies[dead].set(Link::CutAfter(0));
            proxies[1 - dead].set(Link::Healthy);
            site.users[0].gecos = format!("without server {dead}");
            ypserv.publish(&site);
            daemon.refresh();
            assert_serves(&site);
        }
    });
}

#[test]
fn recovers_within_seconds_from_an_unknown_name_and_then_a_closed_port() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let mut daemon = Daemon::spawn(&slapd::source(&["ldap://directory.example.org"]));
        nsswitch("files warm");
        until("the name is blamed", || {
            last_error(&daemon).contains("resolve")
        });
        let_pass(5.0);
        sh("echo 127.0.0.1 directory.example.org >>/etc/hosts");
        until("the port is blamed", || {
            last_error(&daemon).contains("refused")
        });
        let_pass(5.0);

        let _slapd = Slapd::start(&site.ldif());
        let ((), took) = timed(|| daemon.until_serving());
        assert!(took < Duration::from_secs(5), "{took:?}");
        assert_serves(&site);
        assert_eq!(daemon.health(), 0);
    });
}

#[test]
fn restarted_server_is_used_again_without_help() {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&Site::generate(100).ldif());
        let daemon = serve(&(slapd.source() + CHECKING));
        slapd.kill();
        until("the outage is reported", || daemon.health() == 1);
        slapd.restart();
        slapd.apply(newcomer("ana", 5001).entry());
        until("the new user lands", || getent("passwd", "ana").is_some());
        until("health returns", || daemon.health() == 0);
    });
}
