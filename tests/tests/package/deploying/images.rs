//! "Images" and "Warewulf".

use std::fs;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::nginx::{Nginx, PRINTED_FOLDER, PRINTED_LISTEN, Printed};
use nsswarm_lab::{CommandExt, Daemon, Site, Slapd, command, peers, sh, until, write};

use super::{SELECT_SSSD, contained, make_like_rhel};
use crate::artefacts::{Packages, source};
use crate::debian::{self, Debian};
use crate::manual::DEPLOYING;

const KEY: &str = "/etc/nsswarm/fleet.key";

/// A head on the sandbox's own host.
fn start_head(source: &str) -> Daemon {
    sh(&format!("nsswarm keygen --out {KEY}"));
    Daemon::start(&format!(
        "{source}[metrics]\nlisten = 'off'\n\
         [publish]\ndirectory = '{PRINTED_FOLDER}'\nsigning_key_file = '{KEY}'\nlisten = '{PRINTED_LISTEN}'\n"
    ))
}

/// `package` is `deb` or `rpm`.
fn collect_image_files(package: &str) {
    sh(&DEPLOYING.block("sh", "nsswarm seed"));
    let config = DEPLOYING.block("toml", "[seed]");
    write("/srv/image-files/config.toml", config);
    let mut script = DEPLOYING.block("sh", "enable --force");
    if package == "rpm" {
        script = script.split_once("# or: ").expect("rpm's line").1.into();
    }
    write("/srv/image-files/install.sh", script);
    let copy = format!("/srv/image-files/nsswarm.{package}");
    fs::copy(Packages::get().file(package), copy).unwrap();
}

fn boot(debian: &mut Debian) {
    debian.power_on();
    debian.sh("nsswarm wait");
    debian.until_booted();
}

#[test]
fn an_image_that_is_made_in_a_chroot_admits_users_at_its_first_boot_with_no_head() {
    debian::test(|debian| {
        let mut site = Site::generate(20);
        let newcomer = site.users.pop().unwrap();
        let mut head = start_head(&site.write_files("/srv/accounts"));
        let build = |debian: &mut Debian| {
            collect_image_files("deb");
            debian.as_image(|root| {
                contained(root, &["/srv/image-files:/mnt"], ". /mnt/install.sh").run();
                let report = sh(&format!("nsswarm check --root {}", root.display()));
                assert!(
                    report.contains("serves the seed") && report.contains("PAM stacks use nsswarm"),
                    "{report}"
                );
            });
        };
        build(debian);
        site.users.push(newcomer.clone());
        site.write_files("/srv/accounts");
        head.refresh();
        build(debian);

        head.power_off();
        let leaver = site.users.remove(7);
        site.write_files("/srv/accounts");
        sh("echo '127.0.0.1 head' >>/etc/hosts");
        boot(debian);
        assert_eq!(debian.sh("getent passwd u000007"), leaver.line());
        assert!(debian.admits(&leaver.name));
        assert!(debian.admits(&newcomer.name), "the seed was renewed");

        head.restart();
        head.refresh();
        let _nginx = Nginx::as_printed(Printed::OnTheHead);
        debian.sh("nsswarm refresh");
        assert!(!debian.admits(&leaver.name), "a fetch replaces the seed");
    });
}

fn build_with_warewulf_and_boot(debian: &mut Debian, package: &str) {
    let slapd = Slapd::start(&Site::generate(20).ldif());
    let sssd_conf = peers::sssd_config(&slapd.uri()).replace("services = nss\n", "");
    debian.write("/etc/sssd/sssd.conf", sssd_conf);
    debian.sh("chmod 600 /etc/sssd/sssd.conf");
    let _head = start_head(&slapd.source());
    let _nginx = Nginx::as_printed(Printed::OnTheHead);
    collect_image_files(package);

    write_with_mode("/usr/bin/wwctl", include_str!("wwctl-stand-in"), 0o755);
    debian.as_image(|root| {
        for _build in 0..2 {
            let report = command("sh")
                .args(["-ec", &DEPLOYING.block("sh", "wwctl")])
                .env("CONTAIN", source("tests/tests/package/deploying/contain"))
                .env("IMAGE_ROOT", root)
                .env("IMAGE_BUILDS", "/srv/builds")
                .run();
            assert!(report.contains("PAM stacks use nsswarm"), "{report}");
        }
    });
    assert_eq!(sh("cat /srv/builds"), "built\nbuilt");

    boot(debian);
    until("sssd admits the user", || debian.admits("u000007"));
    debian.sh("systemctl stop sssd");
    assert!(!debian.admits("u000007"), "pam_sss keeps deciding");

    debian.sh("systemctl start sssd");
    debian.sh(&DEPLOYING.block("sh", "--max-age"));
    debian.sh("systemctl stop sssd");
    assert!(debian.admits("u000007"));
}

#[test]
fn a_warewulf_image_with_sssd_needs_it_until_the_step_at_boot() {
    debian::test_with_sssd(|debian| build_with_warewulf_and_boot(debian, "deb"));
}

#[test]
fn a_warewulf_image_with_rpm_and_authselect_needs_sssd_until_the_step_at_boot() {
    debian::test_with_sssd(|debian| {
        make_like_rhel(debian);
        debian.sh(SELECT_SSSD);
        build_with_warewulf_and_boot(debian, "rpm");
    });
}
