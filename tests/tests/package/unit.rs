//! The service under real systemd.

use std::thread;
use std::time::Duration;

use nsswarm_lab::{Site, Slapd, sh, until};

use crate::debian::{self, Debian};
use crate::manual::SLURM;

/// Stands in for slurmd, which the drop-in knows only by name.
const SLURMD: &str = "[Service]\nExecStart=/bin/sh -c 'id u000007 >/run/job 2>&1; exec sleep infinity'\n\
                      [Install]\nWantedBy=multi-user.target\n";

fn status_field(debian: &Debian, field: &str) -> String {
    let pid = debian.property("nsswarm", "MainPID");
    debian.sh(&format!("sed -n 's/^{field}:\\s*//p' /proc/{pid}/status"))
}

#[test]
fn the_sandbox_allows_what_the_configuration_asks_for_and_little_else() {
    debian::test(|debian| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        debian.serve(&slapd.source());
        assert_eq!(
            debian.sh("systemd-analyze verify --man=no nsswarm.service 2>&1"),
            ""
        );
        assert!(status_field(debian, "Uid").starts_with(&debian.sh("id -u nsswarm")));
        assert_eq!(status_field(debian, "Seccomp"), "2");
        assert_eq!(status_field(debian, "NoNewPrivs"), "1");
        assert_eq!(
            status_field(debian, "CapEff"),
            "0000000000000400",
            "only reserved ports"
        );
        assert_eq!(debian.read("/run/nscd/socket"), None);
        assert_eq!(debian.sh("find /run -name nscd -user nsswarm"), "");

        debian.sh("nsswarm keygen --out /etc/nsswarm/fleet.key
            chown root:nsswarm /etc/nsswarm/fleet.key; chmod 640 /etc/nsswarm/fleet.key
            install -d -o nsswarm /home/shared/accounts /var/lib/node-exporter");
        let everything = "[serve]\nnscd = true\n\
            [publish]\ndirectory = '/home/shared/accounts'\nsigning_key_file = '/etc/nsswarm/fleet.key'\n\
            [metrics]\nlisten = '127.0.0.1:900'\ntextfile = '/var/lib/node-exporter/nsswarm.prom'\n";
        debian.write("/etc/nsswarm/config.toml", slapd.source() + everything);
        // Without the module, an answer can only have come by nscd's socket.
        debian.sh("systemctl restart nsswarm; rm /usr/lib/*/libnss_warm.so.2");
        until("a bundle is published", || {
            !debian
                .sh("find /home/shared/accounts -type f -perm -o=r")
                .is_empty()
        });
        until("the textfile is written", || {
            debian.read("/var/lib/node-exporter/nsswarm.prom").is_some()
        });
        until("libc gets answers from nscd's socket", || {
            debian.attempt("id u000007").succeeded()
        });
        assert!(nsswarm_lab::daemon::scrape(900).contains("nsswarm_build_info"));

        debian.write(
            "/etc/nsswarm/config.toml",
            slapd.source() + "# nscd = true\n",
        );
        debian.sh("systemctl restart nsswarm");
        assert_eq!(debian.sh("find /run/nscd -user nsswarm"), "");
    });
}

#[test]
fn systemd_reloads_the_daemon_and_replaces_a_frozen_one() {
    debian::test(|debian| {
        let slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write(
            "/etc/systemd/system/nsswarm.service.d/quick.conf",
            "[Service]\nWatchdogSec=4\nRestartSec=0\n",
        );
        debian.serve(&slapd.source());
        let first = debian.property("nsswarm", "MainPID");
        let ping = || debian.property("nsswarm", "WatchdogTimestampMonotonic");
        let earlier = ping();

        debian.write(
            "/etc/nsswarm/config.toml",
            slapd.source() + "[accounts]\noverride_shell = '/bin/dash'\n",
        );
        debian.sh("systemctl reload nsswarm");
        until("the new rule applies", || {
            debian.sh("getent passwd u000007").ends_with(":/bin/dash")
        });
        until("the daemon pings the watchdog", || ping() != earlier);
        assert_eq!(debian.property("nsswarm", "MainPID"), first);

        debian.sh("cp /etc/nsswarm/config.toml /root/; echo nonsense >>/etc/nsswarm/config.toml");
        assert!(!debian.attempt("systemctl reload nsswarm").succeeded());
        assert_eq!(debian.property("nsswarm", "MainPID"), first);
        debian.sh("cp /root/config.toml /etc/nsswarm/; systemctl reload nsswarm");

        debian.sh(&format!("kill -STOP {first}"));
        until("systemd replaces the daemon", || {
            debian.sh("id u000007");
            debian.property("nsswarm", "NRestarts") != "0"
                && debian.property("nsswarm", "ActiveState") == "active"
        });
    });
}

#[test]
fn with_no_data_the_boot_goes_on_and_slurmd_waits() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write("/etc/systemd/system/slurmd.service", SLURMD);
        debian.sh("dpkg --install /root/nsswarm.deb");
        debian.sh("timeout 60 systemctl enable --now slurmd");
        debian.switch_over(&(slapd.source() + "[refresh]\ninterval = '1s'\n"));

        slapd.kill();
        debian.sh("systemctl stop nsswarm; find /var/lib/nsswarm -mindepth 1 -delete");
        debian.power_off();
        debian.power_on();
        until("logins are allowed", || {
            debian.property("systemd-user-sessions", "ActiveState") == "active"
        });
        until("slurmd is at its gate", || {
            debian.property("slurmd", "SubState") == "start-pre"
        });
        assert_eq!(
            debian.property("nss-user-lookup.target", "ActiveState"),
            "active"
        );
        assert_eq!(debian.sh("su - root -c 'id -un'"), "root");
        assert_eq!(debian.read("/run/job"), None);

        slapd.restart();
        until("slurmd starts", || {
            debian.read("/run/job").is_some_and(|job| !job.is_empty())
        });
        assert!(
            debian
                .read("/run/job")
                .unwrap()
                .starts_with("uid=100007(u000007)")
        );
    });
}

#[test]
fn the_manuals_drop_in_holds_slurmd_until_the_link_is_up_and_the_data_is_recent() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write("/etc/systemd/system/slurmd.service", SLURMD);
        debian.serve(&slapd.source());
        let start_with = |drop_in: &str| {
            debian.write(
                "/etc/systemd/system/slurmd.service.d/override.conf",
                drop_in,
            );
            debian.sh("systemctl daemon-reload; systemctl restart --no-block slurmd");
        };
        let assert_held = || {
            let waits = || debian.attempt("pgrep --full 'nsswar[m] wait.*ib0'").stdout;
            until("slurmd is at the second gate", || !waits().is_empty());
            let gate = waits();
            thread::sleep(Duration::from_secs(1));
            assert_eq!(waits(), gate);
            assert_eq!(debian.property("slurmd", "SubState"), "start-pre");
        };
        let until_started = || {
            until("slurmd starts", || {
                debian.property("slurmd", "SubState") == "running"
            })
        };

        let drop_in = SLURM.block("ini", "ExecStartPre");
        sh("ip link add ib0 type veth peer name switch; ip link set ib0 up");
        start_with(&drop_in);
        assert_held();
        assert_eq!(debian.property("slurmd", "TimeoutStartUSec"), "infinity");
        sh("ip link set switch up");
        until_started();

        // The test cannot wait an hour for the data to age.
        slapd.kill();
        until("the data is old", || {
            !debian
                .attempt("nsswarm wait --timeout 0s --max-age 3s")
                .succeeded()
        });
        start_with(&drop_in.replace("--max-age 1h", "--max-age 3s"));
        assert_held();
        slapd.restart();
        debian.sh("nsswarm refresh");
        until_started();
    });
}

#[test]
fn a_reboot_restores_the_accounts_with_no_directory_and_a_broken_configuration() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.serve(&slapd.source());
        slapd.kill();
        for (damage, state) in [
            ("true", "active"),
            ("echo nonsense >>/etc/nsswarm/config.toml", "activating"),
        ] {
            debian.sh(&format!("systemctl stop nsswarm; {damage}"));
            debian.power_off();
            debian.power_on();
            until("lookups are declared ready", || {
                debian.property("nss-user-lookup.target", "ActiveState") == "active"
            });
            debian.sh("id u000007");
            assert_eq!(
                debian.property("nsswarm", "ActiveState"),
                state,
                "after `{damage}`"
            );
        }
    });
}
