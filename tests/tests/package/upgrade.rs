//! Installing a package over a running one takes the package manager's whole upgrade path.

use nsswarm_lab::{Process, Site, Slapd, until};
use nsswarm_proto::snapshot::{RECLAIMED_AT, RETIRED_AT};

use crate::debian::{self, Debian, NSSWITCH};

/// New processes, which load the module each time, and one that stays. Each side counts its lookups at the end.
const LOOKUPS: &str = r#"
    perl -e 'for (; !-e "/run/stop"; $n++) { getpwuid(100000 + $n % 200) && getgrgid(700003) or die "lookup $n failed" }
             print "old: $n\n"' &
    until [ -e /run/stop ]; do id u000007 >/dev/null; : $((n += 1)) >/run/started; done
    wait $!
    echo "new: $n""#;

fn upgrade_under_lookups(debian: &Debian, install: &str, upgrade: &str, remove: &str) {
    let mut slapd = Slapd::start(&Site::generate(200).ldif());
    let before = debian.read(NSSWITCH);
    debian.sh(install);
    debian.switch_over(&slapd.source());
    let enabled = debian.read(NSSWITCH);
    // So that the new daemon has only what the old one left.
    slapd.kill();

    let mut lookups = Process::spawn("lookups", &mut debian.shell(LOOKUPS));
    until("the lookups have begun", || debian.read("/run/started").is_some());
    let old_daemon = debian.property("nsswarm", "MainPID");
    debian.sh(upgrade);
    assert_eq!(debian.property("nsswarm", "ActiveState"), "active");
    assert_ne!(debian.property("nsswarm", "MainPID"), old_daemon);
    debian.sh("systemctl stop nsswarm; id u000007; systemctl start nsswarm; touch /run/stop");
    assert!(lookups.wait_for_exit().success(), "{}", lookups.log());
    println!("{}", lookups.log());
    assert_eq!(debian.read(NSSWITCH), enabled);

    debian.sh("ln /run/nsswarm/snapshot /run/still-mapped");
    debian.sh(remove);
    for word in [RETIRED_AT, RECLAIMED_AT] {
        assert_eq!(debian.sh(&format!("od -An -tu4 -j{word} -N4 /run/still-mapped")).trim(), "1");
    }
    assert_eq!(debian.read(NSSWITCH), before);
    assert_eq!(debian.property("nsswarm", "LoadState"), "not-found");
    assert!(!debian.attempt("pgrep --exact nsswarm").succeeded());
}

#[test]
fn a_deb_upgrade_fails_no_lookup() {
    debian::test(|debian| {
        let install = "dpkg --install /root/nsswarm.deb";
        upgrade_under_lookups(debian, install, install, "dpkg --remove nsswarm");
    });
}

#[test]
fn an_rpm_upgrade_fails_no_lookup() {
    debian::test(|debian| {
        debian.write("/etc/ld.so.conf.d/as-on-rpm-systems.conf", "/usr/lib64\n");
        // rpm's database knows nothing of what Debian installed.
        let install = "rpm --upgrade --replacepkgs --nodeps /root/nsswarm.rpm";
        upgrade_under_lookups(debian, install, install, "rpm --erase --nodeps nsswarm");
    });
}

#[test]
fn the_package_takes_over_from_a_trial_run_by_root() {
    debian::test(|debian| {
        let mut slapd = Slapd::start(&Site::generate(20).ldif());
        debian.write("/etc/nsswarm/config.toml", slapd.source());
        debian.sh("dpkg-deb --extract /root/nsswarm.deb /opt; PATH=/opt/usr/sbin:$PATH
            nsswarm run 2>/dev/null & nsswarm wait; nsswarm refresh; kill $!; wait");
        slapd.kill();
        debian.serve(&slapd.source());
        debian.sh("id u000007");
    });
}
