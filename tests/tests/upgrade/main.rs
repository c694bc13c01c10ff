//! Installing today's package over a running earlier release.
//!
//! This is the only suite that builds earlier releases, from the git history. `make test-package`
//! runs it, and `make test-lab` does not.

#[path = "../package/artefacts.rs"]
#[expect(dead_code, reason = "the suite `package` uses the rest")]
mod artefacts;
#[path = "../package/debian.rs"]
#[expect(dead_code, reason = "the suite `package` uses the rest")]
mod debian;

use std::fs;
use std::path::PathBuf;

use nsswarm_lab::release::{Release, V0_1, V0_2};
use nsswarm_lab::{Process, Site, Slapd, until};
use nsswarm_proto::snapshot::{RECLAIMED_AT, RETIRED_AT};

use crate::artefacts::tool;
use crate::debian::{Debian, NSSWITCH};

/// New processes, which load the module each time, and one that stays. Each side counts its lookups
/// at the end.
const LOOKUPS: &str = r#"
    perl -e 'for (; !-e "/run/stop"; $n++) { getpwuid(100000 + $n % 200) && getgrgid(700003) or die "lookup $n failed" }
             print "old: $n\n"' &
    until [ -e /run/stop ]; do id u000007 >/dev/null; : $((n += 1)) >/run/started; done
    wait $!
    echo "new: $n""#;

const SUDOERS: &str = "/etc/sudoers.d/nsswarm";

/// A package manager: the extension of its packages, and its commands.
struct Manager {
    extension: &'static str,
    install: &'static str,
    remove: &'static str,
}

const DPKG: Manager = Manager {
    extension: "deb",
    install: "dpkg --install",
    remove: "dpkg --remove nsswarm",
};

/// rpm's database knows nothing of what Debian installed.
const RPM: Manager = Manager {
    extension: "rpm",
    install: "rpm --upgrade --replacepkgs --oldpackage --nodeps",
    remove: "rpm --erase --nodeps nsswarm",
};

/// The folder with a release's packages. The first call must be outside the sandbox.
fn packages_of(release: Release) -> PathBuf {
    tool(&format!("nsswarm-{}", release.0))
}

fn upgrade_under_lookups(debian: &Debian, release: Release, manager: &Manager) {
    let Manager {
        extension,
        install,
        remove,
    } = manager;
    let mut slapd = Slapd::start(&Site::generate(200).ldif());
    let before = debian.read(NSSWITCH);
    let old_package = packages_of(release).join(format!("nsswarm.{extension}"));
    let old_package = fs::read(old_package).unwrap();
    debian.write(&format!("/root/old.{extension}"), old_package);
    debian.sh(&format!("{install} /root/old.{extension}"));
    assert_eq!(
        debian.sh("nsswarm --version"),
        format!("nsswarm {}", release.0)
    );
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
    assert_eq!(output.contains(notice), !release.has_logins(), "{output}");
    assert_eq!(debian.property("nsswarm", "ActiveState"), "active");
    assert_ne!(debian.property("nsswarm", "MainPID"), old_daemon);
    let status = debian.attempt("nsswarm status --json").stdout;
    assert!(status.contains(env!("CARGO_PKG_VERSION")), "{status}");
    debian.sh("systemctl stop nsswarm; id u000007; systemctl start nsswarm; touch /run/stop");
    assert!(lookups.wait_for_exit().success(), "{}", lookups.log());
    println!("{}", lookups.log());
    assert_eq!(debian.read(NSSWITCH), enabled);

    // 0.1.0 fetched nothing about logins, so the PAM module can be placed only after a fetch.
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

/// Goes from an earlier release to today's and back, with the directory up.
fn upgrade_and_downgrade(debian: &Debian, release: Release, manager: &Manager) {
    let (extension, install) = (manager.extension, manager.install);
    let slapd = Slapd::start(&Site::generate(20).ldif());
    let old_package = packages_of(release).join(format!("nsswarm.{extension}"));
    debian.write(
        &format!("/root/old.{extension}"),
        fs::read(old_package).unwrap(),
    );
    debian.sh(&format!("{install} /root/old.{extension}"));
    debian.switch_over(&slapd.source());
    let portal = "/etc/pam.d/portal";
    debian.write(portal, "account required pam_unix.so\n");
    let has_lines = |path| debian.read(path).unwrap().contains("pam_warm.so");

    let output = debian.sh(&format!("{install} /root/nsswarm.{extension} 2>&1"));
    assert!(
        has_lines(portal) && has_lines("/etc/pam.d/common-account"),
        "{output}"
    );
    debian.sh("su - u000007 -c true");

    debian.write(
        SUDOERS,
        "# Installed by nsswarm. Edits here are lost.\n#100007 ALL = ALL\n",
    );
    let output = debian.sh(&format!("{install} /root/old.{extension} 2>&1"));
    assert_eq!(debian.read(SUDOERS), None, "{output}");
    for path in [portal, "/etc/pam.d/common-account"] {
        assert_eq!(has_lines(path), release.has_logins(), "{output}");
    }
    until("a directory user logs in", || {
        debian.attempt("su - u000007 -c true").succeeded()
    });
}

#[test]
fn a_deb_places_the_pam_lines_over_0_1_and_takes_them_out_for_it() {
    packages_of(V0_1);
    debian::test(|debian| upgrade_and_downgrade(debian, V0_1, &DPKG));
}

#[test]
fn an_rpm_places_the_pam_lines_over_0_1_and_takes_them_out_for_it() {
    packages_of(V0_1);
    debian::test(|debian| {
        use_rpm_folders(debian);
        upgrade_and_downgrade(debian, V0_1, &RPM);
    });
}

#[test]
fn an_rpm_takes_the_sudo_rules_out_for_0_2() {
    packages_of(V0_2);
    debian::test(|debian| {
        use_rpm_folders(debian);
        upgrade_and_downgrade(debian, V0_2, &RPM);
    });
}

/// The module of 0.2.0 takes `covers=sssd` for a second decision, and so bypasses as it always did.
#[test]
fn the_pam_lines_are_renewed_over_0_2_and_still_work_with_it() {
    packages_of(V0_2);
    debian::test(|debian| {
        upgrade_and_downgrade(debian, V0_2, &DPKG);
        let lines = "account [success=1 default=ignore] pam_warm.so covers=sssd\naccount requisite pam_deny.so\n";
        let su = debian.read("/etc/pam.d/su").unwrap();
        debian.write("/etc/pam.d/su", format!("{lines}{su}"));
        debian.sh("su - u000007 -c true; nsswarm block u000007");
        assert!(!debian.attempt("su - u000007 -c true").succeeded());
    });
}

fn use_rpm_folders(debian: &Debian) {
    debian.write("/etc/ld.so.conf.d/as-on-rpm-systems.conf", "/usr/lib64\n");
    debian.sh("ln -s /usr/lib64/security/pam_warm.so /usr/lib/*-linux-gnu/security/");
}

fn upgrade_deb(release: Release) {
    packages_of(release);
    debian::test(|debian| upgrade_under_lookups(debian, release, &DPKG));
}

fn upgrade_rpm(release: Release) {
    packages_of(release);
    debian::test(|debian| {
        use_rpm_folders(debian);
        upgrade_under_lookups(debian, release, &RPM);
    });
}

#[test]
fn a_deb_upgrade_from_0_1_fails_no_lookup() {
    upgrade_deb(V0_1);
}

#[test]
fn a_deb_upgrade_from_0_2_fails_no_lookup() {
    upgrade_deb(V0_2);
}

#[test]
fn an_rpm_upgrade_from_0_1_fails_no_lookup() {
    upgrade_rpm(V0_1);
}

#[test]
fn an_rpm_upgrade_from_0_2_fails_no_lookup() {
    upgrade_rpm(V0_2);
}
