//! The module decides in every PAM service, however the host's stacks are laid out.

use std::fs;

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::pam::su;
use nsswarm_lab::*;

use crate::common::*;
use crate::old_tool::{Switched, Tool, verdicts};
use crate::placing::node;

const SSS: &str = "account [default=bad success=ok user_unknown=ignore] pam_sss.so\n";
const AUTH: &str =
    "auth sufficient pam_unix.so\nauth sufficient pam_sss.so\nauth required pam_deny.so\n";
const SESSION: &str = "session required pam_unix.so\nsession optional pam_sss.so\n";

/// Demands that ana gets in and bob does not. sssd does not run, so pam_sss was bypassed.
#[track_caller]
fn assert_decides(services: &[&str]) {
    for service in services {
        let logins = ["ana", "bob"].map(|name| (*service, name));
        assert_eq!(verdicts(logins), [true, false], "{service}");
    }
}

/// The content of each PAM file, and where each link leads.
fn folders() -> String {
    pam_files()
        + &sh(
            "find /etc/pam.d /usr/lib/pam.d -printf '%p %y %l %m\\n' | sort; cksum /usr/lib/pam.d/*",
        )
}

#[test]
fn a_service_with_lines_of_its_own_gets_ours_and_stock_ones_stay_as_they_are() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let own = [
            ("portal", format!("{AUTH}account required pam_unix.so\n{SSS}")),
            ("portal-old", "account required pam_sss.so".to_owned()),
            ("ending", "account sufficient pam_sss.so\naccount required pam_deny.so\n".to_owned()),
            ("included", "auth required pam_unix.so\naccount required pam_nologin.so\naccount required pam_shells.so\n".to_owned()),
            ("including", "@include included\n".to_owned()),
            ("whole-path", "account include /etc/site-pam/account\n".to_owned()),
            ("lab-pc", "account required pam_unix.so\n".to_owned()),
            ("shortcut", "account sufficient pam_succeed_if.so user ingroup staff\n@include common-account\n".to_owned()),
        ];
        for (name, text) in &own {
            write(
                format!("/etc/pam.d/{name}"),
                [b"# caf\xE9\n", text.as_bytes()].concat(),
            );
        }
        write("/etc/site-pam/account", &own[2].1);
        write("/usr/lib/pam.d/vendor", &own[0].1);
        sh("cd /etc/pam.d; ln -s portal alias; cp portal portal.rpmnew; echo @include gone >stale");
        let before = folders();
        let untouched = || {
            sh(
                "cd /etc/pam.d; cksum su sshd login other chsh runuser sssd-shadowutils *.rpmnew stale",
            )
        };
        let stock = untouched();
        assert_has(nsswarm("enable --dry-run", 0), "/etc/pam.d/portal:");
        assert_eq!(folders(), before);

        assert_has(
            nsswarm("enable", 0),
            "stale: /etc/pam.d/stale includes gone",
        );
        assert_decides(&own.each_ref().map(|(name, _)| *name));
        assert_decides(&["vendor", "alias", "unlisted"]);
        assert_eq!(untouched(), stock);
        assert_has(nsswarm("enable", 0), "The PAM stacks already use");
        nsswarm("disable", 0);
        assert_eq!(folders(), before);
        assert_eq!(read("/etc/site-pam/account"), own[2].1);
    });
}

/// Whether the account phase of a program that never resolves the name admits it.
fn admits_by_pam_alone(name: &str) -> bool {
    let program = compile_c("account", pam::ACCOUNT_CLIENT, &["-ldl"]);
    command(program).arg(name).finish().stdout == "0"
}

#[test]
fn a_name_that_resolves_nowhere_does_not_get_in_by_the_old_module() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        let _switched = Switched::new();
        nsswarm("block bob", 0);
        for text in [
            "account required pam_sss.so\n",
            "account sufficient pam_sss.so\naccount required pam_deny.so\n",
            "@include common-auth\naccount required pam_permit.so\n",
        ] {
            write("/etc/pam.d/lab", text);
            assert!(admits_by_pam_alone("bob@LAB"), "{text}");
            nsswarm("enable --no-trial", 0);
            let names = ["ana", "bob", "bob@LAB"];
            assert_eq!(
                names.map(admits_by_pam_alone),
                [true, false, false],
                "{text}"
            );
        }
        sh("sed -i 's/ must_resolve//' /etc/pam.d/lab");
        assert_has(
            faults("pam"),
            "failure: lab: a barred user can get in by a name",
        );

        nsswarm("enable --no-trial --keep-fallback", 0);
        assert_eq!(
            ["ana@LAB", "bob@LAB"].map(admits_by_pam_alone),
            [true, false]
        );

        // A mail server's own users.
        write(
            "/etc/pam.d/lab",
            "auth required pam_debug.so\naccount required pam_debug.so\n",
        );
        nsswarm("enable --no-trial", 0);
        assert_eq!(["postbox", "bob"].map(admits_by_pam_alone), [true, false]);
    });
}

#[test]
fn an_sshd_that_skips_pam_is_named_and_fails_doctor_once_somebody_is_barred() {
    sandbox::test(|| {
        let _daemon = Daemon::start(&small_site().write_files(ACCOUNTS));
        pam::stock_stacks(&[]);
        write(
            "/etc/ssh/sshd_config",
            "Include /etc/ssh/site\nUsePAM yes\n",
        );
        write("/etc/ssh/site", "usepam no\n");
        assert_has(nsswarm("enable", 0), "Note: sshd does not use PAM");
        assert_has(faults("pam"), "warning: sshd does not use PAM");
        nsswarm("block bob", 0);
        assert_has(faults("pam"), "failure: sshd does not use PAM");
        write("/etc/ssh/site", "");
        assert_eq!(faults("pam"), "");
    });
}

#[test]
fn doctor_fails_a_service_that_was_added_after_enable() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        nsswarm("enable", 0);
        write(
            "/etc/pam.d/portal",
            format!("account required pam_unix.so\n{SSS}"),
        );
        assert_has(
            faults("pam"),
            "failure: portal: pam_warm.so does not decide",
        );
        nsswarm("enable", 0);
        assert_eq!(faults("pam"), "");
    });
}

/// SUSE's pam-config and RHEL 7's authconfig write anew the files that their links lead to.
#[test]
fn the_lines_outlast_pam_config_and_authconfig() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let account = "account requisite pam_unix.so\naccount sufficient pam_localuser.so\naccount required pam_sss.so\n";
        let generated = [("account", account), ("auth", AUTH), ("session", SESSION)];
        for ending in ["pc", "ac"] {
            let generate = |more: &str| {
                for (phase, text) in generated {
                    write(
                        format!("/etc/pam.d/common-{phase}-{ending}"),
                        format!("{text}{more}"),
                    );
                }
            };
            generate("");
            sh(&format!(
                "cd /etc/pam.d; for f in common-*-{ending}; do ln -sf $f ${{f%-*}}; done"
            ));
            let before = folders();
            nsswarm("enable", 0);
            assert_eq!(faults("pam"), "");
            generate("# later\n");
            assert_decides(&["su", "sshd", "cron"]);
            assert_has(faults("pam"), "warning: these PAM files are copies");
            nsswarm("enable", 0);
            assert_has(read("/etc/pam.d/common-auth"), "# later");
            generate("");
            nsswarm("disable", 0);
            assert_eq!(folders(), before);
        }
    });
}

#[test]
fn under_authselect_the_stacks_that_sshd_includes_get_the_lines_too() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write_with_mode(
            "/usr/bin/authselect",
            include_str!("../package/authselect-stand-in"),
            0o755,
        );
        let profile = "/usr/share/authselect/default/sssd";
        write(
            format!("{profile}/nsswitch.conf"),
            "passwd: files sss\ngroup: files sss\n",
        );
        for name in ["system-auth", "password-auth"] {
            write(
                format!("{profile}/{name}"),
                format!("{AUTH}account required pam_unix.so\n{SSS}{SESSION}"),
            );
        }
        sh("mkdir -p /etc/authselect/custom; authselect select sssd");
        let before = folders();
        // The second round is as after an update by ParallelCluster, which selects the profile again.
        for _ in 0..2 {
            nsswarm("enable", 0);
            assert_decides(&["sshd", "su", "system-auth"]);
            assert_eq!(faults("pam"), "");
            sh("authselect select sssd");
            assert_has(faults("nsswitch"), "failure");
        }

        nsswarm("enable --keep-fallback", 0);
        let enabled = (folders(), read("/etc/nsswitch.conf"));
        nsswarm("disable --keep-lookups", 0);
        assert_eq!(sh("grep -R pam_warm /etc/pam.d || true"), "");
        nsswarm("enable --force --upgraded-from 0.1.0", 0);
        assert_eq!((folders(), read("/etc/nsswitch.conf")), enabled);
        nsswarm("disable", 0);
        assert_eq!(folders(), before);

        sh("sed -i s/sss/sss/ /etc/nsswitch.conf");
        assert_has(
            nsswarm("enable", 1),
            "something has replaced its nsswitch.conf",
        );
    });
}

/// As on SLES 15, whose libpam looks under /lib, which is no link into /usr.
#[test]
fn a_module_outside_libpams_folder_is_named_by_its_path() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        nsswarm("enable", 0);
        fs::create_dir_all("/usr/lib64/security").unwrap();
        sh(&format!(
            "mv {} /usr/lib64/security",
            product::pam_module_path().display()
        ));
        assert!(!su("ana"));
        assert_has(
            faults("pam"),
            "failure: the stacks name pam_warm.so, which libpam does not find",
        );
        nsswarm("enable", 0);
        assert_decides(&["su"]);
        assert_eq!(faults("pam"), "");

        nsswarm("disable", 0);
        sh("rm /usr/lib64/security/pam_warm.so");
        assert_has(nsswarm("enable", 1), "pam_warm.so is not installed");
    });
}
