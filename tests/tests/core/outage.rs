//! An outage costs one `miss_timeout`, not one for each lookup.

use std::time::Duration;

use nsswarm_lab::sandbox::NOBODY;
use nsswarm_lab::*;

use crate::common::*;

fn assert_500_unknown_uids_are_quick(what: &str, site: &Site) {
    for (caller, first) in [(NOBODY, UNKNOWN_ID), (0, UNKNOWN_ID + 500)] {
        let mut client = Client::start_as(caller);
        assert_eq!(client.ask("pwnam u000007"), site.users[7].line());
        let (answers, took) =
            timed(|| client.ask_all((first..first + 500).map(|uid| format!("pwuid {uid}"))));
        println!("500 unknown uids asked by uid {caller}, {what} frozen: {took:.2?}");
        assert!(
            answers.iter().all(|answer| answer == "none"),
            "{:?}",
            &answers[..3]
        );
        assert!(took < Duration::from_millis(1500));
    }
    assert_serves(site);
}

#[test]
fn frozen_ldap_server_costs_one_timeout() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        let _daemon = serve(&slapd.source());
        slapd.freeze();
        assert_500_unknown_uids_are_quick("slapd", &site);
    });
}

#[test]
fn frozen_nis_server_costs_one_timeout() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let ypserv = Ypserv::start(&site);
        let _daemon = serve(&ypserv.source());
        ypserv.freeze();
        assert_500_unknown_uids_are_quick("ypserv", &site);
    });
}

#[test]
fn frozen_daemon_costs_one_timeout_and_is_asked_again_after_it_thaws() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        let daemon =
            serve(&(slapd.source() + "[refresh]\ninterval = \"1h\"\nfull_interval = \"2h\"\n"));
        daemon.freeze();
        assert_500_unknown_uids_are_quick("the daemon", &site);

        let mut client = Client::start();
        assert_eq!(client.ask("pwnam stranger"), "none");
        daemon.thaw();
        slapd.apply(newcomer("ana", 5001).entry());
        until("the same process asks again", || {
            client.ask("pwnam ana") != "none"
        });
    });
}

#[test]
fn frozen_server_costs_many_processes_one_timeout_between_them() {
    sandbox::timed_test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + "[refresh]\nmiss_timeout = \"2s\"\n"));
        slapd.freeze();
        let waits = (0..30).filter(|index| {
            let (answer, took) = timed(|| getent("passwd", format!("stranger{index}")));
            assert_eq!(answer, None);
            took > Duration::from_millis(1500)
        });
        assert_eq!(waits.count(), 1);
    });
}

#[test]
fn socket_route_answers_while_a_fetch_hangs() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL + &Route::Socket.config()));
        slapd.freeze();
        let mut refresh = Process::spawn("refresh", command("nsswarm").arg("refresh"));
        until("the fetch meets its deadline", || {
            assert_serves(&site);
            !refresh.is_running()
        });
        assert_eq!(refresh.wait_for_exit().code(), Some(1));
        assert!(
            last_error(&daemon).contains(&slapd.uri()),
            "{}",
            last_error(&daemon)
        );
    });
}
