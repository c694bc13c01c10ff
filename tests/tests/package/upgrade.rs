//! Installing today's package over a running nsswarm 0.1.0.

use std::fs;

use nsswarm_lab::{Process, Site, Slapd, until};
use nsswarm_proto::snapshot::{RECLAIMED_AT, RETIRED_AT};

use crate::artefacts::Packages;
use crate::debian::{self, Debian, NSSWITCH};

/// New processes, which load the module each time, and one that stays. Each side counts its lookups at the end.
const LOOKUPS: &str = r#"
    perl -e 'for (; !-e "/run/stop"; $n++) { getpwuid(100000 + $n % 200) && getgrgid(700003) or die "lookup $n failed" }
             print "old: $n\n"' &
    until [ -e /run/stop ]; do id u000007 >/dev/null; : $((n += 1)) >/run/started; done
    wait $!
    echo "new: $n""#;

/// `install` and `remove` are the package manager's commands, and `extension` is that of its packages.
fn upgrade_under_lookups(debian: &Debian, extension: &str, install: &str, remove: &str) {
    let mut slapd = Slapd::start(&Site::generate(200).ldif());
    let before = debian.read(NSSWITCH);
    let old_package = fs::read(Packages::of_last_release().file(extension)).unwrap();
    debian.write(&format!("/root/old.{extension}"), old_package);
    debian.sh(&format!("{install} /root/old.{extension}"));
    assert_eq!(debian.sh("nsswarm --version"), "nsswarm 0.1.0");
    debian.switch_over(&slapd.source());
    let enabled = debian.read(NSSWITCH);
    // So that the new daemon has only what the old one left.
    slapd.kill();

    let mut lookups = Process::spawn("lookups", &mut debian.shell(LOOKUPS));
    until("the lookups have begun", || {
        debian.read("/run/started").is_some()
    });
    let old_daemon = debian.property("nsswarm", "MainPID");
    let upgrade = format!("{install} /root/nsswarm.{extension} 2>&1");
    let notice = "run `nsswarm enable` again";
    let output = debian.sh(&upgrade);
    assert!(output.contains(notice), "{output}");
    assert_eq!(debian.property("nsswarm", "ActiveState"), "active");
    assert_ne!(debian.property("nsswarm", "MainPID"), old_daemon);
    let status = debian.attempt("nsswarm status --json").stdout;
    assert!(status.contains(env!("CARGO_PKG_VERSION")), "{status}");
    debian.sh("systemctl stop nsswarm; id u000007; systemctl start nsswarm; touch /run/stop");
    assert!(lookups.wait_for_exit().success(), "{}", lookups.log());
    println!("{}", lookups.log());
    assert_eq!(debian.read(NSSWITCH), enabled);

    // The old daemon fetched nothing about logins, so the PAM module can be placed only after a fetch.
    slapd.restart();
    debian.sh("nsswarm refresh; nsswarm enable; su - u000007 -c true");
    let output = debian.sh(&upgrade);
    assert!(!output.contains(notice), "{output}");

    debian.sh("ln /run/nsswarm/snapshot /run/still-mapped");
    debian.sh(remove);
    for word in [RETIRED_AT, RECLAIMED_AT] {
        assert_eq!(
            debian
                .sh(&format!("od -An -tu4 -j{word} -N4 /run/still-mapped"))
                .trim(),
            "1"
        );
    }
    assert_eq!(debian.read(NSSWITCH), before);
    assert_eq!(debian.attempt("grep -r pam_warm /etc/pam.d").stdout, "");
    assert_eq!(debian.property("nsswarm", "LoadState"), "not-found");
    assert!(!debian.attempt("pgrep --exact nsswarm").succeeded());
}

#[test]
fn a_deb_upgrade_fails_no_lookup() {
    Packages::of_last_release();
    debian::test(|debian| {
        upgrade_under_lookups(debian, "deb", "dpkg --install", "dpkg --remove nsswarm");
    });
}

#[test]
fn an_rpm_upgrade_fails_no_lookup() {
    Packages::of_last_release();
    debian::test(|debian| {
        debian.write("/etc/ld.so.conf.d/as-on-rpm-systems.conf", "/usr/lib64\n");
        debian.sh("ln -s /usr/lib64/security/pam_warm.so /usr/lib/*-linux-gnu/security/");
        // rpm's database knows nothing of what Debian installed.
        let install = "rpm --upgrade --replacepkgs --nodeps";
        upgrade_under_lookups(debian, "rpm", install, "rpm --erase --nodeps nsswarm");
    });
}

#[test]
fn the_package_takes_over_from_a_trial_run_by_root() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write("/etc/nsswarm/config.toml", slapd.source());
        debian.sh(
            "dpkg-deb --extract /root/nsswarm.deb /opt; PATH=/opt/usr/sbin:$PATH
            nsswarm run 2>/dev/null & nsswarm wait; nsswarm refresh; kill $!; wait",
        );
        slapd.kill();
        debian.serve(&slapd.source());
        debian.sh("id u000007");
    });
}
