//! Deleted users, hidden details, lost files and wrong clocks: nothing makes an answer wrong, or
//! calls old data current.

use std::fs;

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

const SHADOW: &str = "[accounts]\nshadow = true\n";
const HASH: &str = "$6$salt$hash";

fn age(daemon: &Daemon) -> u64 {
    daemon.status()["age_seconds"].as_u64().unwrap()
}

#[test]
fn refresh_of_one_user_removes_or_forces_only_that_user_while_the_guard_holds() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let slapd = Slapd::start(&site.ldif());
        let daemon = serve(&(slapd.source() + MANUAL));
        slapd.delete(site.users[20..].iter().map(User::dn));
        assert_refresh_refused(&daemon, &["shrink"], &site);

        assert_eq!(
            daemon
                .nsswarm(&["refresh", "--force", "--user", "nobody-here"])
                .code(),
            1
        );
        assert_eq!(
            daemon
                .nsswarm(&["refresh", "--force", "--user", "u000001"])
                .code(),
            0
        );
        assert_serves(&site);

        let removal = daemon.nsswarm(&["refresh", "--user", "u000050"]);
        assert!(
            removal.code() == 1 && removal.stderr.contains("removed"),
            "{removal:?}"
        );
        assert_eq!(getent("passwd", "u000050"), None);
        let status = daemon.status();
        assert_eq!(
            (&status["users"], &status["guard_holding"]),
            (&99.into(), &true.into())
        );
    });
}

#[test]
fn a_removed_user_stays_removed_after_a_power_cut() {
    sandbox::test(|| {
        let mut site = Site::generate(3000);
        let mut daemon = serve(&(site.write_files(ACCOUNTS) + MANUAL));
        let gone = site.users.remove(7);
        site.write_files(ACCOUNTS);
        assert!(
            daemon
                .nsswarm(&["refresh", "--user", &gone.name])
                .stderr
                .contains("removed")
        );
        daemon.power_off();
        sh(&format!("rm -r {ACCOUNTS}"));
        daemon.restart();
        assert_serves(&site);
    });
}

#[test]
fn an_access_rule_that_hides_netgroups_or_expiry_dates_is_refused() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let mut ldif = ldif::skeleton();
        for user in &site.users {
            ldif += &user
                .entry()
                .with("objectClass", "shadowAccount")
                .with("shadowMax", "90")
                .with("shadowExpire", "1")
                .to_string();
        }
        let netgroup = format!("cn=staff,{BASE}");
        ldif += &Entry::new(&netgroup)
            .with("objectClass", "nisNetgroup")
            .with("cn", "staff")
            .with("nisNetgroupTriple", "(,u000001,)")
            .to_string();
        let mut slapd = Slapd::start(&ldif);
        let daemon = Daemon::start(&(slapd.source() + MANUAL + SHADOW));
        Host::local().nsswitch_lines(&[("shadow", "warm"), ("netgroup", "warm")]);
        let before = (
            getent("shadow", "u000001").unwrap(),
            getent("netgroup", "staff").unwrap(),
        );
        for (hidden, kind) in [
            (
                "attrs=shadowExpire".to_owned(),
                "stay in force: expiry dates",
            ),
            (format!("dn.exact={netgroup}"), "netgroups would shrink"),
            (
                "attrs=nisNetgroupTriple".to_owned(),
                "netgroup members would shrink",
            ),
        ] {
            slapd.options.database = format!("access to {hidden} by * none\naccess to * by * read");
            slapd.restart();
            let refresh = daemon.nsswarm(&["refresh"]);
            assert!(refresh.stderr.contains(kind), "{kind}: {refresh:?}");
            assert_eq!(daemon.health(), 1);
            assert!(
                !daemon
                    .nsswarm(&["status"])
                    .text()
                    .contains("lost their login")
            );
            assert_eq!(
                (
                    getent("shadow", "u000001").unwrap(),
                    getent("netgroup", "staff").unwrap()
                ),
                before
            );
        }
    });
}

#[test]
fn the_age_grows_while_full_fetches_fail_and_checks_succeed() {
    sandbox::test(|| {
        let mut slapd = Slapd::start(&Site::generate(600).ldif());
        let daemon = serve(
            &(slapd.source()
                + "[refresh]\ninterval = \"200ms\"\nfull_interval = \"1s\"\nstale_after = \"3s\"\n"),
        );
        slapd.options.limits = "sizelimit size.soft=500 size.hard=500 size.prtotal=500".into();
        slapd.restart();
        until("the data counts as old", || age(&daemon) > 3);
        let checks =
            || daemon.metric("nsswarm_refreshes_total{kind=\"check\",result=\"unchanged\"}");
        let before = checks();
        until("another check succeeds", || checks() > before);
        assert_eq!(
            daemon
                .nsswarm(&["wait", "--max-age", "3s", "--timeout", "100ms"])
                .code(),
            1
        );
    });
}

#[test]
fn what_only_a_lost_durable_file_held_is_fetched_again_at_once() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let source = site.write_files(ACCOUNTS);
        write(
            format!("{ACCOUNTS}/shadow"),
            format!("u000005:{HASH}:19000::::::\n"),
        );
        // A check must find the files unchanged, so that only a full fetch can bring the hash back.
        let_pass(2.1);
        let mut daemon = Daemon::start(&(source + MANUAL + SHADOW));
        Host::local().nsswitch_lines(&[("shadow", "warm")]);
        for name in ["hashes", "replica.*", "store.db"] {
            for is_removed in [true, false] {
                let path = sh(&format!(
                    "ls -S /var/lib/nsswarm/{name} | grep -v damaged | head -1"
                ));
                daemon.terminate();
                daemon.power_off();
                let bytes = fs::read(&path).unwrap();
                fs::remove_file(&path).unwrap();
                if !is_removed {
                    command::write_private(&path, &bytes[..bytes.len() / 2]);
                }
                daemon.restart();
                until(&format!("a full fetch, after the loss of {name}"), || {
                    let fetches = ["changed", "unchanged"].map(|result| {
                        daemon.metric(&format!(
                            "nsswarm_refreshes_total{{kind=\"full\",result=\"{result}\"}}"
                        ))
                    });
                    fetches.contains(&Some(1.0))
                });
                until("the hash is back", || {
                    getent("shadow", "u000005").is_some_and(|line| line.contains(HASH))
                });
            }
        }
    });
}

#[test]
fn a_step_of_the_clock_does_not_end_the_guards_hold_and_its_nodes_report_it() {
    const A_DAY_AHEAD: &str = r#"
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t id, struct timespec *time) {
            int result = syscall(SYS_clock_gettime, id, time);
            if (id == CLOCK_REALTIME && !access("/srv/step", F_OK)) time->tv_sec += 86400;
            return result;
        }"#;
    sandbox::test(|| {
        let mut site = Site::generate(100);
        let publish = "[publish]\ndirectory = \"/srv/www\"\nsigning_key_file = \"/srv/key\"\n";
        write(
            daemon::CONFIG,
            site.write_files(ACCOUNTS) + MANUAL + publish,
        );
        assert!(
            Host::local()
                .nsswarm(&["keygen", "--out", "/srv/key"])
                .succeeded()
        );
        let clock = compile_c("clock.so", A_DAY_AHEAD, &["-shared", "-fPIC"]);
        let mut head = Daemon::spawn_command(
            &Host::local(),
            command(product::PROGRAM)
                .arg("run")
                .env("LD_PRELOAD", clock),
        );
        head.until_serving();
        site.users.truncate(20);
        site.write_files(ACCOUNTS);
        assert_eq!(head.nsswarm(&["refresh"]).code(), 1);
        write("/srv/step", "");
        assert_eq!(head.nsswarm(&["refresh"]).code(), 1);
        assert_eq!(head.status()["users"], 100);

        assert!(head.nsswarm(&["refresh", "--force"]).succeeded());
        head.kill();
        let source = "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/www\"]\npublic_key_files = [\"/srv/key.pub\"]\n";
        let node = Daemon::start_on(&Host::node("node"), &format!("{source}{CHECKING}"));
        assert!(
            node.status()["warnings"]
                .to_string()
                .contains("in the future")
        );
        until("the age grows", || age(&node) >= 2);
    });
}

#[test]
fn a_few_noisy_users_do_not_stop_others_from_finding_a_new_account() {
    const NOISE: &str = "for my $i (1..100000) { getpwuid(2e7 + $< * 1e5 + $i); getpwnam(qq(no$<-$i)); select(undef, undef, undef, 0.02) }";
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        let daemon = serve(&(slapd.source() + ON_MISS));
        let _noisy = [1, 2, 3]
            .map(|uid| Process::spawn("noise", command_as(uid, "perl").args(["-e", NOISE])));
        until("the noisy users meet their limit", || {
            daemon.metric("nsswarm_misses_total{outcome=\"limited\"}") > Some(300.0)
        });
        for number in 0..5 {
            let by_name = newcomer(&format!("name{number}"), 5000 + number);
            let by_id = newcomer(&format!("id{number}"), 6000 + number);
            slapd.apply(format!("{}{}", by_name.entry(), by_id.entry()));
            assert_eq!(
                command_as(4, "getent")
                    .args(["passwd", &by_name.name])
                    .finish()
                    .stdout,
                by_name.line()
            );
            assert_eq!(getent("passwd", by_id.uid), Some(by_id.line()));
        }
    });
}

#[test]
fn a_long_build_delays_no_question_and_blames_no_server() {
    /// The build thread links the old snapshot aside as it publishes the new one.
    const STUCK_WHILE_TOLD: &str = r#"
        #include <fcntl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int linkat(int from, const char *old, int to, const char *new, int flags) {
            if (!access("/srv/stall", F_OK)) close(creat("/srv/stalled", 0644));
            while (!access("/srv/stall", F_OK)) usleep(10000);
            return syscall(SYS_linkat, from, old, to, new, flags);
        }"#;
    sandbox::test(|| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        write(daemon::CONFIG, slapd.source() + MANUAL);
        let stall = compile_c("stall.so", STUCK_WHILE_TOLD, &["-shared", "-fPIC"]);
        let mut daemon = Daemon::spawn_command(
            &Host::local(),
            command(product::PROGRAM)
                .arg("run")
                .env("LD_PRELOAD", stall),
        );
        daemon.until_serving();
        write("/srv/stall", "");
        slapd.apply(newcomer("ana", 5001).entry());
        let mut refresh = Process::spawn("refresh", command(product::PROGRAM).arg("refresh"));
        until("the build thread is busy", || {
            fs::exists("/srv/stalled").unwrap()
        });

        let asked = daemon.nsswarm(&["refresh", "--user", "nobody-here"]);
        assert!(asked.stderr.contains("no such user"), "{asked:?}");
        assert_eq!(daemon.status()["servers"][0]["up"], true);
        assert!(refresh.is_running());
        fs::remove_file("/srv/stall").unwrap();
        assert!(refresh.wait_for_exit().success());
    });
}
