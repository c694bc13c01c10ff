//! A fetch is complete, or it changes nothing.

use nsswarm_lab::*;

use crate::common::*;

fn limited(limits: &str) -> SlapdOptions {
    SlapdOptions {
        limits: limits.into(),
        ..Default::default()
    }
}

/// The site with every user changed, so that any part of it that is published shows.
fn edited(site: &Site) -> Site {
    let mut site = site.clone();
    site.users
        .iter_mut()
        .for_each(|user| user.gecos = "Edited".into());
    site
}

#[test]
fn everything_arrives_from_a_server_that_needs_paging_or_refuses_large_pages() {
    sandbox::test(|| {
        let site = Site::generate(1200);
        for page in [1000, 100, 20] {
            let limits = format!(
                "sizelimit size.soft=50 size.hard=50 size.pr={page} size.prtotal=unlimited"
            );
            let slapd = Slapd::start_with(&site.ldif(), limited(&limits));
            let mut daemon = serve(&slapd.source());
            assert_serves(&site);
            daemon.power_off();
            sh("rm -r /var/lib/nsswarm");
        }
    });
}

#[test]
fn size_limit_keeps_the_old_data_and_names_the_cure() {
    sandbox::test(|| {
        let site = Site::generate(550);
        let mut slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL));
        slapd.options.limits = "sizelimit 500".into();
        slapd.restart_with(&edited(&site).ldif());
        assert_refresh_refused(&daemon, &["size limit", "size.prtotal"], &site);
        assert_eq!(
            daemon.nsswarm(&["refresh", "--force"]).code(),
            1,
            "force overrides guards, not failures"
        );
        assert_serves(&site);
    });
}

#[test]
fn time_limit_after_valid_entries_keeps_the_old_data() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut slapd = Slapd::start(&site.ldif());
        let proxy = Proxy::start(slapd.options.port);
        let daemon = serve(&(ldap_through(&proxy) + MANUAL));
        slapd.restart_with(&edited(&site).ldif());
        // slapd's least time limit is a second, which no search here takes. So its result is
        // changed on the way.
        proxy.set(Link::Edited(|offset, bytes| {
            const SEARCH_SUCCEEDED: [u8; 5] = [0x65, 0x07, 0x0a, 0x01, 0x00];
            const TIME_LIMIT_EXCEEDED: u8 = 3;
            let found = bytes
                .windows(5)
                .rposition(|window| window == SEARCH_SUCCEEDED);
            if let Some(at) = found.filter(|at| offset + at > 2000) {
                bytes[at + 4] = TIME_LIMIT_EXCEEDED;
            }
        }));
        assert_refresh_refused(&daemon, &["time limit"], &site);

        proxy.set(Link::Healthy);
        daemon.refresh();
        assert_eq!(daemon.health(), 0);
        assert_serves(&edited(&site));
    });
}

#[test]
fn users_are_not_published_when_groups_fail() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut slapd = Slapd::start(&site.ldif());
        let base = format!("ou=groups,{}", ldif::BASE);
        let daemon = serve(&format!(
            "{}[source.groups]\nbases = [{base:?}]\n{MANUAL}",
            slapd.source()
        ));
        slapd.restart_with(
            &Site {
                groups: Vec::new(),
                ..edited(&site)
            }
            .ldif(),
        );
        slapd.delete([&base]);
        assert_refresh_refused(&daemon, &[&base], &site);
        assert_eq!(daemon.nsswarm(&["refresh", "--force"]).code(), 1);
    });
}

/// Cuts the link at points all through a fetch that takes `length` bytes on its busiest connection.
fn assert_cuts_change_nothing(daemon: &Daemon, proxy: &Proxy, length: usize, site: &Site) {
    for cut in [0, 10, length / 7, length / 2, length - 100] {
        println!("cut after {cut} bytes");
        proxy.set(Link::CutAfter(cut));
        assert_refresh_refused(daemon, &[&proxy.address()], site);
    }
}

#[test]
fn dropped_ldap_link_keeps_the_old_data() {
    sandbox::test(|| {
        let site = Site::generate(1200);
        let mut slapd = Slapd::start(&site.ldif());
        let proxy = Proxy::start(slapd.options.port);
        let daemon = serve(&(ldap_through(&proxy) + MANUAL));
        slapd.restart_with(&edited(&site).ldif());
        assert_cuts_change_nothing(&daemon, &proxy, site.passwd().len(), &site);
        proxy.set(Link::Healthy);
        daemon.refresh();
        assert_serves(&edited(&site));
    });
}

#[test]
fn nis_stream_with_no_end_marker_keeps_the_old_data() {
    sandbox::test(|| {
        let site = Site::generate(1200);
        let mut ypserv = Ypserv::start(&site);
        let proxy = Proxy::start(ypserv::PORT);
        let daemon = serve(&(nis_through(&proxy) + MANUAL));
        ypserv.publish(&edited(&site));
        assert_cuts_change_nothing(&daemon, &proxy, site.passwd().len(), &site);

        // The top bit of a fragment's length says that it is the last: the reply ends properly, and
        // the map does not.
        proxy.set(Link::Edited(|offset, bytes| {
            if let (0, Some(first)) = (offset, bytes.first_mut()) {
                *first |= 0x80;
            }
        }));
        assert_refresh_refused(&daemon, &[&proxy.address()], &site);
        proxy.set(Link::Healthy);
        daemon.refresh();
        assert_serves(&edited(&site));
    });
}

#[test]
fn missing_nis_map_keeps_the_old_data_and_is_named() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut ypserv = Ypserv::start(&site);
        let daemon = serve(&(ypserv.source() + MANUAL));
        ypserv.publish(&edited(&site));
        ypserv.remove_map("group.byname");
        assert_refresh_refused(&daemon, &["group.byname"], &site);
    });
}

#[test]
fn nis_server_is_found_again_on_a_new_port() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut ypserv = Ypserv::start(&site);
        let daemon = serve(&(ypserv.source() + MANUAL));
        ypserv.restart_on(ypserv::PORT + 1);
        ypserv.publish(&edited(&site));
        daemon.refresh();
        assert_serves(&edited(&site));
    });
}

#[test]
fn nis_domain_and_server_default_to_those_of_the_host() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let _ypserv = Ypserv::start(&site);
        write(
            "/etc/yp.conf",
            format!("domain {} server 127.0.0.1\n", ypserv::DOMAIN),
        );
        let _daemon = serve("[source]\nkind = \"nis\"\n");
        assert_serves(&site);
    });
}

#[test]
fn missing_file_keeps_the_old_data_and_is_named() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        edited(&site).write_files(ACCOUNTS);
        sh(&format!("rm {ACCOUNTS}/group"));
        assert_refresh_refused(&daemon, &[ACCOUNTS, "group is missing"], &site);
    });
}

#[test]
fn reused_uid_and_silent_removal_are_right_after_the_next_full_fetch() {
    sandbox::test(|| {
        let timers = "[refresh]\ninterval = \"200ms\"\nfull_interval = \"1s\"\non_miss = false\n";
        // Stamped long ago, so that only a full fetch can see a change.
        let directory = |user: &User, team: &Group| {
            let entries = [user.entry(), team.entry()].map(|entry| {
                let entry = entry
                    .with("modifyTimestamp", "20200101000000Z")
                    .with("createTimestamp", "20200101000000Z");
                entry
                    .with("entryCSN", "20200101000000.000000Z#000000#000#000000")
                    .to_string()
            });
            Site::generate(100).ldif() + &entries.concat()
        };
        on_both_routes(|route| {
            let team = Group::new("team", 5000, &["ana", "u000001", "u000002"]);
            let mut slapd = Slapd::start(&directory(&newcomer("ana", 5001), &team));
            let _daemon = serve(&(slapd.source() + timers + &route.config()));
            let mut client = Client::start();
            assert!(client.ask("pwuid 5001").starts_with("ana:"));
            assert!(client.ask("grouplist 1 u000002").contains(" 5000 "));

            let bob = newcomer("bob", 5001);
            let team = Group::new("team", 5000, &["u000001"]);
            slapd.restart_with(&directory(&bob, &team));
            until("the full fetch", || client.ask("pwnam ana") == "none");
            assert_eq!(client.ask("pwuid 5001"), bob.line());
            assert_eq!(client.ask("pwnam bob"), bob.line());
            assert_eq!(client.ask("grgid 5000"), team.line());
            assert_eq!(client.ask("grouplist 1 ana"), "1");
            assert!(!client.ask("grouplist 1 u000002").contains(" 5000 "));
        });
    });
}
