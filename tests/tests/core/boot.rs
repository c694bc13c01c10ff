//! Starting with an empty disk and a late network, and telling others when to go on.

use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::*;

use crate::common::*;

/// Starts the daemon as systemd would, and returns where its notifications arrive.
fn spawn_notifying(config: &str) -> (Daemon, UnixDatagram) {
    const ADDRESS: &str = "/run/notify";
    let notifications = UnixDatagram::bind(ADDRESS).unwrap();
    write(CONFIG, config);
    let daemon = Daemon::spawn_command(
        &Host::local(),
        command("nsswarm").arg("run").env("NOTIFY_SOCKET", ADDRESS),
    );
    (daemon, notifications)
}

fn is_ready_within(notifications: &UnixDatagram, seconds: u64) -> bool {
    let (deadline, mut message) = (Instant::now() + Duration::from_secs(seconds), [0; 4096]);
    notifications
        .set_read_timeout(Some(Duration::from_millis(50)))
        .unwrap();
    while Instant::now() < deadline {
        let length = notifications.recv(&mut message).unwrap_or(0);
        if message[..length]
            .split(|&byte| byte == b'\n')
            .any(|line| line == b"READY=1")
        {
            return true;
        }
    }
    false
}

fn spawn_wait(options: &[&str]) -> Process {
    Process::spawn(
        "wait",
        command("nsswarm")
            .args(["wait", "--timeout", "never"])
            .args(options),
    )
}

#[track_caller]
fn assert_keeps_waiting(wait: &mut Process) {
    let_pass(1.0);
    assert!(wait.is_running(), "{}", wait.log());
}

#[test]
fn ready_is_reported_once_lookups_can_be_answered() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        nsswitch("files warm");
        slapd.freeze();
        let (daemon, notifications) = spawn_notifying(&slapd.source());
        assert!(!is_ready_within(&notifications, 2));
        slapd.thaw();
        assert!(is_ready_within(&notifications, 12));
        daemon.freeze();
        assert_serves(&site);
    });
}

#[test]
fn ready_is_reported_after_15_seconds_without_data_and_a_late_network_is_noticed_at_once() {
    sandbox::timed_test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        nsswitch("files warm");
        sh("ip link set lo down");
        let ((mut daemon, is_ready), took) = timed(|| {
            let (daemon, notifications) = spawn_notifying(&slapd.source());
            (daemon, is_ready_within(&notifications, 25))
        });
        assert!(is_ready && took >= Duration::from_secs(15), "{took:?}");
        assert_eq!(daemon.health(), 2);

        let connections = slapd.connections();
        sh("ip link set lo up");
        let took = until("the daemon connects", || slapd.connections() > connections);
        println!("the fetch began {took:.2?} after the network came up");
        assert!(took < Duration::from_secs(2));
        daemon.until_serving();
        assert_serves(&site);
    });
}

#[test]
fn struggling_server_is_asked_less_and_less_often() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let proxy = Proxy::start(slapd.options.port);
        proxy.set(Link::CutAfter(1000));
        let mut daemon = Daemon::spawn(&ldap_through(&proxy));
        until("the first failure", || !last_error(&daemon).is_empty());
        let_pass(8.0);
        assert!(
            (2..=6).contains(&proxy.connections()),
            "{} connections",
            proxy.connections()
        );
        proxy.set(Link::Healthy);
        daemon.until_serving();
    });
}

#[test]
fn wait_may_start_before_the_daemon_and_times_out_with_a_reason() {
    sandbox::test(|| {
        let timed_out = Host::local().nsswarm(&["wait", "--timeout", "300ms"]);
        assert!(
            timed_out.code() == 1 && !timed_out.stderr.is_empty(),
            "{timed_out:?}"
        );
        assert!(timed_out.took >= Duration::from_millis(300));

        let site = Site::generate(100);
        nsswitch("files warm");
        on_both_routes(|route| {
            let mut wait = spawn_wait(&[]);
            let _daemon = Daemon::spawn(
                &(site.write_files("/srv/staged").replace("staged", "late") + &route.config()),
            );
            assert_keeps_waiting(&mut wait);
            sh("mv /srv/staged /srv/late");
            assert!(wait.wait_for_exit().success());
            assert_serves(&site);
            sh("rm -r /srv/late");
        });
    });
}

#[test]
fn wait_passes_on_a_snapshot_alone() {
    sandbox::test(|| {
        serve(&Site::generate(100).write_files(ACCOUNTS)).kill();
        let wait = command_as(sandbox::NOBODY, "nsswarm")
            .args(["wait", "--user", "u000007"])
            .finish();
        assert!(wait.succeeded(), "{wait:?}");
    });
}

#[test]
fn wait_holds_until_the_user_resolves() {
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(100).ldif());
        let _daemon = serve(&(slapd.source() + ON_MISS));
        let mut wait = spawn_wait(&["--user", "ana"]);
        assert_keeps_waiting(&mut wait);
        slapd.apply(newcomer("ana", 5001).entry());
        assert!(wait.wait_for_exit().success());
    });
}

#[test]
fn wait_holds_until_restored_data_is_fresh() {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&Site::generate(100).ldif());
        let mut daemon = serve(&slapd.source());
        daemon.power_off();
        slapd.kill();
        let_pass(4.0);
        daemon.restart();
        assert!(daemon.nsswarm(&["wait", "--max-age", "1h"]).succeeded());
        let mut wait = spawn_wait(&["--max-age", "3s"]);
        assert_keeps_waiting(&mut wait);
        slapd.restart();
        assert!(wait.wait_for_exit().success());
    });
}

#[test]
fn wait_holds_until_the_interface_exists_and_has_a_carrier() {
    sandbox::test(|| {
        let _daemon = serve(&Site::generate(100).write_files(ACCOUNTS));
        let mut wait = spawn_wait(&["--interface", "ib0"]);
        assert_keeps_waiting(&mut wait);
        sh("ip link add ib0 type veth peer name switch; ip link set ib0 up");
        assert_keeps_waiting(&mut wait);
        sh("ip link set switch up");
        assert!(wait.wait_for_exit().success());
    });
}
