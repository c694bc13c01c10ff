//! Stacks that refuse the wrong people or cannot be edited, and runs of `enable` that are cut short.

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::*;

use crate::bypass::remove_pam_sss;
use crate::common::*;
use crate::old_tool::verdicts;
use crate::placing::node;

const CRON: &str = "/etc/pam.d/cron";

/// Runs `script` before the real pam-auth-update, each time that it is called.
fn before_pam_auth_update(script: &str) {
    sh("mv /usr/sbin/pam-auth-update /usr/sbin/real-pam-auth-update");
    let text = format!("#!/bin/bash\n{script}\nexec /usr/sbin/real-pam-auth-update \"$@\"\n");
    write_with_mode("/usr/sbin/pam-auth-update", text, 0o755);
}

#[track_caller]
fn assert_enable_leaves_cron_sound() {
    nsswarm("enable", 0);
    let logins = ["root", "ana", "bob"].map(|name| ("cron", name));
    assert_eq!(verdicts(logins), [true, true, false]);
    assert_eq!(faults("pam"), "");
}

#[test]
fn a_line_for_a_removed_module_that_refuses_root_is_named() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let line = "account [default=bad success=ok user_unknown=ignore] pam_sss.so";
        write(CRON, format!("account required pam_unix.so\n{line}\n"));
        nsswarm("enable", 0);
        remove_pam_sss();
        assert_eq!(verdicts([("cron", "root")]), [false]);
        let what = "cron: pam_sss.so is not installed, so local accounts, root too, are refused; delete line ";
        assert_has(nsswarm("enable", 0), what);
        let fault = faults("pam");
        let rest = fault
            .strip_prefix(&format!("failure: {what}"))
            .expect(&fault);
        let (number, _) = rest.split_once(" of /etc/pam.d/cron").expect(&fault);

        sh(&format!("sed -i {number}d {CRON}"));
        assert_enable_leaves_cron_sound();
    });
}

#[test]
fn a_file_that_libpam_cannot_read_stops_enable_with_a_cure_that_works() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let sound = "account required pam_unix.so\naccount required pam_sss.so";
        for (text, cause) in [
            (format!("{sound}\r\n"), "has DOS line ends"),
            (
                format!("\u{feff}{sound}\n"),
                "begins with a byte-order mark",
            ),
            (
                format!("{sound}\n@include common-acount\n"),
                "includes common-acount",
            ),
        ] {
            write(CRON, text);
            let before = pam_files();
            let said = nsswarm("enable", 1);
            assert_has(&said, &format!("cron: {CRON} {cause}"));
            assert!(!said.contains("Add these"), "{said}");
            assert_eq!(pam_files(), before);
            if let Some(cure) = said.split('`').nth(1) {
                sh(cure);
                assert_eq!(read(CRON), format!("{sound}\n"));
            }
        }
    });
}

#[test]
fn the_cure_for_a_jump_over_the_old_module_gives_the_bypass() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        write(
            CRON,
            "account [success=2 default=ignore] pam_localuser.so\naccount required pam_unix.so\n\
             account required pam_sss.so\naccount required pam_permit.so\n",
        );
        assert_has(
            nsswarm("enable", 0),
            "of /etc/pam.d/cron jumps over it, so add 1",
        );
        let fault = faults("pam");
        let line = fault.split('`').nth(1).expect(&fault);
        let old = "account required pam_sss.so";
        let text = read(CRON).replace(old, &format!("{line}\n{old}"));
        write(
            CRON,
            text.replace("account [success=2", "account [success=3"),
        );
        assert_enable_leaves_cron_sound();
    });
}

#[test]
fn a_signal_during_the_edits_waits_for_their_end() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let before = pam_files();
        before_pam_auth_update("kill -$(cat /run/signal) $PPID");
        for signal in ["INT", "TERM", "HUP"] {
            write("/run/signal", signal);
            assert_has(sh("nsswarm enable || true"), "now uses nsswarm");
            assert_eq!(faults("pam") + &faults("nsswitch"), "");
            sh("nsswarm disable || true");
            assert_eq!(pam_files(), before, "{signal}");
        }
    });
}

#[test]
fn an_upgrade_whose_module_does_not_load_puts_the_stacks_back() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        nsswarm("enable --no-pam", 0);
        let before = pam_files();
        let module = product::pam_module_path();
        sh(&format!("rm {0}; echo damaged >{0}", module.display()));
        let said = nsswarm("enable --force --upgraded-from 0.1.0", 1);
        assert_has(&said, "libpam does not load pam_warm.so");
        assert_eq!(pam_files(), before);
    });
}

#[test]
fn a_dry_run_saves_and_restores_no_file() {
    sandbox::test(|| {
        let (_slapd, _daemon) = node();
        let jump = "account [success=2 default=ignore] pam_localuser.so\n@include common-account\n";
        write("/etc/pam.d/portal", jump);
        // To save a FIFO for an undo would be to wait for ever.
        sh("mkfifo /var/lib/pam/fifo");
        assert_has(nsswarm("enable --dry-run", 1), "jumps over the place");
    });
}
