//! What a node has once had, it keeps.

use std::fs;

use nsswarm_lab::daemon::{CONFIG, SNAPSHOT};
use nsswarm_lab::*;

use crate::common::*;

const DURABLE: &str = "/var/lib/nsswarm";

#[test]
fn rebooted_node_serves_its_disk_with_no_network() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let slapd = Slapd::start(&site.ldif());
        on_both_routes(|route| {
            sh("ip link set lo up");
            let mut daemon = serve(&(slapd.source() + &route.config()));
            daemon.power_off();
            assert_eq!(getent("passwd", "u000007"), None);
            sh("ip link set lo down");
            daemon.restart();
            assert_serves(&site);
        });
    });
}

#[test]
fn broken_configuration_gives_one_error_and_still_restores_the_data() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let source = site.write_files(ACCOUNTS);
        let mut daemon = serve(&source);
        for (config, words) in [
            (Some(source + "\n[refresh]\nintervall = \"1s\"\n"), "line 6"),
            (None, CONFIG),
        ] {
            daemon.power_off();
            match config {
                Some(config) => daemon.write_config(&config),
                None => fs::remove_file(CONFIG).unwrap(),
            }
            for verb in ["check", "run"] {
                let done = daemon.nsswarm(&[verb]);
                assert_eq!(done.code(), 1);
                assert_eq!(done.stderr.matches(words).count(), 1, "{done:?}");
            }
            assert_serves(&site);
        }
    });
}

#[test]
fn damaged_snapshot_is_never_served_but_set_aside_and_fetched_again() {
    sandbox::test(|| {
        let site = Site::generate(200);
        let mut slapd = Slapd::start(&site.ldif());
        let mut daemon = serve(&slapd.source());
        let path = sh(&format!("ls {DURABLE}/snapshot.*"));
        let whole = fs::read(&path).unwrap();
        let mut flipped = whole.clone();
        flipped[whole
            .windows(13)
            .position(|bytes| bytes == b"/home/u000007")
            .unwrap()
            + 1] = b'X';
        for damaged in [
            flipped,
            whole[..whole.len() / 2].to_vec(),
            b"garbage".to_vec(),
        ] {
            daemon.power_off();
            slapd.kill();
            write(&path, &damaged);
            daemon.respawn();
            until("the first fetch fails", || !last_error(&daemon).is_empty());
            assert!(getent("passwd", "u000007").is_none_or(|line| line == site.users[7].line()));
            let mut files = fs::read_dir(DURABLE)
                .unwrap()
                .flatten()
                .filter(|file| file.path() != *path);
            assert!(
                files.any(|file| fs::read(file.path()).is_ok_and(|bytes| bytes == damaged)),
                "it is kept"
            );

            slapd.restart();
            until("health returns", || daemon.health() == 0);
            assert_serves(&site);
        }
    });
}

#[test]
fn damage_to_the_stored_replica_costs_no_answer() {
    sandbox::test(|| {
        let mut site = Site::generate(200);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        daemon.power_off();
        sh(&format!("rm -r {ACCOUNTS}"));
        write(sh(&format!("ls {DURABLE}/replica.*")), "garbage");
        daemon.restart();
        assert_serves(&site);

        site.users[0].gecos = "changed".into();
        site.write_files(ACCOUNTS);
        daemon.refresh();
        assert_serves(&site);
    });
}

#[test]
fn read_only_or_full_durable_folder_costs_health_and_not_service() {
    sandbox::test(|| {
        own_file_system(DURABLE);
        let mut site = Site::generate(1000);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let saved = site.clone();
        let full = format!("size={}", bytes_used(DURABLE) + 8192);
        for (options, warning) in [("ro", "Read-only"), (&format!("rw,{full}"), "No space")] {
            daemon.kill();
            sh(&format!("mount -o remount,{options} {DURABLE}"));
            site.users[0].gecos = warning.into();
            site.write_files(ACCOUNTS);
            daemon.restart();
            daemon.refresh();
            assert_serves(&site);
            until("the warning", || daemon.log().contains(warning));
            assert_eq!(daemon.health(), 1);
        }
        daemon.power_off();
        sh(&format!("rm -r {ACCOUNTS}"));
        daemon.restart();
        assert_serves(&saved);
    });
}

#[test]
fn room_for_half_a_snapshot_keeps_the_old_one_served() {
    sandbox::test(|| {
        const LIVE: &str = "/run/nsswarm";
        own_file_system(LIVE);
        let old = Site::generate(2000);
        let daemon = serve(&(old.write_files(ACCOUNTS) + MANUAL));
        let mut client = Client::start();
        assert_eq!(client.ask("pwnam u000000"), old.users[0].line());
        let used = bytes_used(LIVE);
        sh(&format!(
            "mount -o remount,size={} {LIVE}",
            used + fs::metadata(SNAPSHOT).unwrap().len() / 2
        ));

        let mut new = old.clone();
        for user in &mut new.users {
            user.gecos = "changed".into();
        }
        new.write_files(ACCOUNTS);
        assert_refresh_refused(&daemon, &["space"], &old);
        assert_eq!(client.ask("pwnam u001999"), old.users[1999].line());
        assert_eq!(
            bytes_used(LIVE),
            used,
            "the part that was written is removed"
        );

        sh(&format!("mount -o remount,size=100m {LIVE}"));
        daemon.refresh();
        assert_eq!(client.ask("pwnam u000000"), new.users[0].line());
    });
}

#[test]
fn sigkill_at_any_instant_loses_nothing() {
    sandbox::test(|| {
        let mut site = Site::generate(500);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..30 {
            site.users[0].gecos = format!("confirmed {round}");
            site.write_files(ACCOUNTS);
            let ((), refresh_takes) = timed(|| daemon.refresh());
            let confirmed = site.clone();
            site.users[0].gecos = format!("under way {round}");
            site.write_files(ACCOUNTS);
            let refresh = Process::spawn("refresh", command("nsswarm").arg("refresh"));
            let_pass(refresh_takes.as_secs_f64() * random.f64());
            daemon.power_off();
            drop(refresh);

            sh(&format!("rm -r {ACCOUNTS}"));
            daemon.restart();
            let is_newer = getent("passwd", "u000000") == Some(site.users[0].line());
            assert_serves(if is_newer { &site } else { &confirmed });
        }
        let files = fs::read_dir(DURABLE).unwrap().count();
        assert!(
            files <= 8,
            "half-written files pile up: {}",
            sh(&format!("ls -A {DURABLE}"))
        );
    });
}

#[test]
fn second_daemon_is_refused_and_the_first_carries_on() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let daemon = serve(&(site.write_files(ACCOUNTS) + &Route::Socket.config()));
        let mut second = Process::spawn("second", command("nsswarm").arg("run"));
        assert_eq!(second.wait_for_exit().code(), Some(1));
        assert!(second.log().contains("already"), "{}", second.log());
        assert_serves(&site);
        daemon.refresh();
    });
}

#[test]
fn stopped_daemon_leaves_the_answers_in_place() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut daemon = serve(&site.write_files(ACCOUNTS));
        assert!(daemon.terminate().success());
        assert_serves(&site);
        assert_eq!(Client::start().ask("pwnam stranger"), "none");
        assert_eq!(daemon.health(), 2);
    });
}
