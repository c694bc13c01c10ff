//! What `enable` and `disable` do to Debian's stacks, and what `doctor` says of them.

use std::fs;

use nsswarm_lab::command::write_private;
use nsswarm_lab::pam::{self, pam_auth_update, su};
use nsswarm_lab::*;

use crate::common::*;

const SSSD_CONF: &str = "/etc/sssd/sssd.conf";
const COMMON_ACCOUNT: &str = "/etc/pam.d/common-account";

/// A node that was set up for sssd, with a rule that admits only ana. sssd itself does not run.
pub fn node() -> (Slapd, Daemon) {
    let slapd = Slapd::start(&small_site().ldif());
    let rule = "access_provider = simple\nsimple_allow_groups = hpc\n";
    write_private(SSSD_CONF, peers::sssd_config(&slapd.uri()) + rule);
    nsswitch("files sss");
    pam::stock_stacks(&["sss"]);
    add_local_account();
    let daemon = Daemon::start(&(slapd.source() + "[access]\nallow_groups = [\"hpc\"]\n"));
    (slapd, daemon)
}

fn logins() -> [bool; 3] {
    ["ana", "bob", LOCAL].map(su)
}

#[test]
fn enable_is_repeatable_outlasts_pam_auth_update_and_is_undone_byte_for_byte() {
    sandbox::test(|| {
        let (_slapd, mut daemon) = node();
        let before = pam_files();
        assert_has(
            nsswarm("enable --dry-run", 0),
            "+ session [success=1 default=ignore] pam_warm.so bypass",
        );
        assert_has(
            nsswarm("enable --no-pam", 0),
            "can get in once the directory is down",
        );
        assert_eq!(pam_files(), before);
        // This is a node as 0.1.0 left it.
        let fault = faults("pam");
        assert_has(
            &fault,
            "failure: su, su-l, sshd, cron: pam_warm.so does not decide",
        );
        assert_has(&fault, "run `nsswarm enable` again");

        assert_has(nsswarm("enable", 0), "The PAM stacks now use pam_warm.so");
        let placed = pam_files();
        assert_has(
            nsswarm("enable", 0),
            "The PAM stacks already use pam_warm.so",
        );
        pam_auth_update(&[]);
        assert_eq!(pam_files(), placed);
        assert_eq!(logins(), [true, false, true]);
        assert_eq!(faults("pam"), "");
        assert_has(
            nsswarm("doctor --user bob", 1),
            "pam_warm.so refuses bob: the user is in neither",
        );

        fs::remove_file(product::pam_module_path()).unwrap();
        assert_eq!(logins(), [false, false, true]);
        assert_has(
            faults("pam"),
            "failure: the stacks name pam_warm.so, which is not installed",
        );

        daemon.power_off();
        nsswarm("disable --dry-run", 0);
        assert_eq!(pam_files(), placed);
        assert_has(
            nsswarm("disable", 0),
            "The PAM stacks no longer use pam_warm.so",
        );
        assert_eq!(pam_files(), before);
    });
}

#[test]
fn later_account_lines_still_count_also_once_the_old_module_is_removed() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        nsswarm("enable", 0);
        // It stands where pam_slurm_adopt would.
        sh("echo account required pam_exec.so quiet /usr/bin/test -e /run/job >>/etc/pam.d/su");
        let assert_line_counts = || {
            assert!(!su("ana"));
            write("/run/job", "");
            assert_eq!(logins(), [true, false, true]);
            sh("rm /run/job");
        };
        assert_line_counts();
        pam_auth_update(&["--remove", "sss"]);
        sh("rm /usr/share/pam-configs/sss");
        assert!(!read(COMMON_ACCOUNT).contains("user_unknown"));
        assert_line_counts();
        assert_eq!(faults("pam"), "");
        nsswarm("enable", 0);
        assert!(!read(COMMON_ACCOUNT).contains("bypass"));
        assert!(!read(COMMON_ACCOUNT).contains("pam_sss"));
    });
}

#[test]
fn a_rule_that_only_sssd_has_fails_doctor_until_enable_runs_again() {
    sandbox::test(|| {
        let (slapd, daemon) = node();
        nsswarm("enable", 0);
        daemon.reload(&slapd.source());
        let fault = faults("pam");
        assert_has(
            &fault,
            "failure: su, su-l, sshd, cron: a user can get in without the consent of pam_sss.so",
        );
        assert_has(&fault, "simple_allow_groups");
        for command in ["enable --dry-run", "enable"] {
            let said = nsswarm(command, 0);
            assert_has(&said, "pam_sss.so, which keeps deciding");
            assert_has(
                &said,
                "/etc/pam.d/common-session, by pam-auth-update:\n- session [success=1",
            );
            assert_eq!(
                said.contains("Logins no longer bypass pam_sss.so"),
                command == "enable"
            );
        }

        assert_eq!(logins(), [false, false, true]);
        let refused =
            "pam_sss.so decides and sssd is not running, so every directory user is refused";
        let fault = faults("pam");
        assert_has(&fault, &format!("failure: {refused}; start sssd"));
        assert_eq!(fault.matches("failure").count(), 1, "{fault}");
        assert_has(&fault, "`nsswarm reload`");
        assert_has(&Host::local().nsswarm(&["status"]).stdout, refused);
        assert_has(
            nsswarm("explain ana", 0),
            "pam_sss.so also decides on this node",
        );
    });
}

#[test]
fn stacks_edited_by_hand_get_plain_edits() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let stock = read(COMMON_ACCOUNT);
        let end = "# end of pam-auth-update config";
        let start = "# here are the per-package modules";
        for text in [
            stock.replace(end, &format!("account required pam_time.so\n{end}")),
            stock.replace(start, &format!("account sufficient pam_succeed_if.so user = bob\n{start}")),
            "account required pam_unix.so\naccount sufficient pam_localuser.so\naccount required pam_sss.so\n".to_owned(),
        ] {
            write(COMMON_ACCOUNT, &text);
            let before = pam_files();
            nsswarm("enable", 0);
            assert_eq!(logins(), [true, false, true], "{text}");
            assert_eq!(faults("pam"), "");
            for again in ["enable --dry-run", "enable"] {
                assert_has(nsswarm(again, 0), "The PAM stacks already use pam_warm.so");
            }
            nsswarm("disable", 0);
            assert_eq!(pam_files(), before);
        }
    });
}

#[test]
fn a_jump_over_the_shared_lines_changes_nothing_until_it_counts_ours() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write(
            COMMON_ACCOUNT,
            "account required pam_unix.so\naccount required pam_sss.so\n",
        );
        let portal = |count| {
            format!(
                "account [success={count} default=ignore] pam_localuser.so\n@include common-account\naccount required pam_permit.so\n"
            )
        };
        write("/etc/pam.d/portal", portal(2));
        let before = (pam_files(), read("/etc/nsswitch.conf"));
        let said = nsswarm("enable", 1);
        assert_has(&said, "in portal, the line of pam_localuser.so jumps over");
        assert_eq!((pam_files(), read("/etc/nsswitch.conf")), before);

        let printed = Vec::from_iter(said.lines().filter_map(|line| line.strip_prefix("  ")));
        let [decision @ .., account_bypass, session_bypass, mark] = &printed[..] else {
            panic!("{said}")
        };
        let decision = decision.join("\n");
        write(
            COMMON_ACCOUNT,
            format!(
                "{decision}\naccount required pam_unix.so\n{account_bypass}\naccount required pam_sss.so\n"
            ),
        );
        write(
            "/etc/pam.d/common-session",
            format!(
                "session required pam_unix.so\n{session_bypass}\nsession optional pam_sss.so\n"
            ),
        );
        write("/etc/pam.d/portal", portal(7));
        assert_has(nsswarm("enable", 1), "nothing is changed");
        write(
            "/etc/pam.d/common-auth",
            format!("{mark}\n{}", read("/etc/pam.d/common-auth")),
        );
        nsswarm("enable", 0);
        assert_eq!(["ana", "bob"].map(su), [true, false]);
        assert_eq!(faults("pam"), "");
    });
}

#[test]
fn a_profile_that_its_package_has_not_applied_stays_off_until_it_does() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write(
            "/usr/share/pam-configs/late",
            "Name: Late\nDefault: yes\nPriority: 1\nAccount-Type: Additional\nAccount:\n\trequired pam_time.so\n",
        );
        for command in ["enable", "disable"] {
            nsswarm(command, 0);
            assert!(!read(COMMON_ACCOUNT).contains("pam_time"), "{command}");
        }
        pam_auth_update(&[]);
        assert_has(read(COMMON_ACCOUNT), "pam_time");
    });
}

#[test]
fn an_error_in_a_later_edit_puts_the_stacks_back() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write("/etc/pam.d/portal", "account required pam_unix.so\n");
        sh("mount --bind -o ro /etc/nsswitch.conf /etc/nsswitch.conf");
        let files = || pam_files() + &sh("ls /etc/nsswitch.conf* /etc/security");
        let before = files();
        assert_has(nsswarm("enable", 1), "Every file is as it was before");
        assert_eq!(files(), before);
    });
}

#[test]
fn disable_takes_our_lines_out_of_stacks_that_were_edited_since() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let edit = |text: String| {
            text.replace(
                "# end of pam-auth",
                "account required pam_time.so\n# end of pam-auth",
            )
        };
        let expected = edit(read(COMMON_ACCOUNT));
        nsswarm("enable", 0);
        write(COMMON_ACCOUNT, edit(read(COMMON_ACCOUNT)));
        nsswarm("disable", 0);
        assert_eq!(read(COMMON_ACCOUNT), expected);
        assert_eq!(
            sh("grep -rl pam_warm /etc/pam.d /usr/share/pam-configs || true"),
            ""
        );
    });
}

#[test]
fn the_first_expiry_date_and_the_first_netgroup_need_no_second_enable() {
    sandbox::test(|| {
        let daemon =
            Daemon::start(&(small_site().write_files(ACCOUNTS) + "[accounts]\nshadow = true\n"));
        pam::stock_stacks(&[]);
        nsswitch("files warm");
        assert_has(
            faults("nsswitch"),
            "the first user to get an expiry date is locked out",
        );
        nsswarm("enable", 0);
        write_private(
            format!("{ACCOUNTS}/shadow"),
            "ana:*:19000:0:99999:7::99999:\nbob:*:19000:0:99999:7::100:\n",
        );
        write(format!("{ACCOUNTS}/netgroup"), "admins (,ana,)\n");
        daemon.refresh();
        assert_eq!(["ana", "bob"].map(su), [true, false]);
        assert!(getent("netgroup", "admins").is_some());
        assert_eq!(faults("nsswitch"), "");
    });
}

#[test]
fn doctor_names_the_other_lines_that_wait_and_no_service_that_compat_never_asks() {
    sandbox::test(|| {
        let _daemon = Daemon::start(
            &(small_site().write_files(ACCOUNTS) + "[access]\ndeny_users = [\"ana, bob\"]\n"),
        );
        let lines = "passwd: compat systemd sss\ngroup: compat systemd sss\nshadow: compat sss\nnetgroup: nis\n\
            services: db files sss\nsudoers: files sss\n";
        write("/etc/nsswitch.conf", lines);
        let said = nsswarm("enable", 0);
        assert!(!said.contains("Note: pam_unix"), "{said}");
        let fault = faults("nsswitch");
        assert_has(&fault, "warning: sss is still asked for services, sudoers,");
        assert_eq!(fault.lines().count(), 1, "{fault}");
        nsswarm("disable", 0);
        nsswarm("enable --no-pam", 0);
        let fault = faults("pam");
        assert_has(&fault, "match nobody: ana, bob in deny_users");
        assert_has(
            &fault,
            "failure: su, su-l, sshd, cron: pam_warm.so does not decide, so neither [access]",
        );
    });
}
