//! When the files come and go.

use nsswarm_lab::command::write_with_mode;
use nsswarm_lab::{Daemon, Host, sandbox, sh, write};

use crate::common::*;

const NSSWITCH: &str = "/etc/nsswitch.conf";
const WITH_SSSD: &str = "passwd: files sss\ngroup: files sss\nsudoers:  files sss\nsubid: sss\n";
const ENABLE: &str = "enable --no-pam --no-trial --accept-differences";

fn try_out() -> Daemon {
    write(NSSWITCH, WITH_SSSD);
    write(SUBUID, "");
    let daemon = Daemon::start(&(config_of(&site()) + BY_UID + "[sudo]\n"));
    daemon.refresh();
    daemon
}

#[track_caller]
fn assert_untouched() {
    assert_eq!(read(NSSWITCH).as_deref(), Some(WITH_SSSD));
    assert_eq!(read(SUBUID).as_deref(), Some(""));
    assert_eq!(read(SUDOERS), None);
}

/// The levels of the findings of one check.
fn levels(check: &str) -> Vec<String> {
    let said = Host::local().nsswarm_json("doctor --json");
    let findings = said.as_array().or(said["findings"].as_array()).unwrap();
    let findings = findings.iter().filter(|it| it["check"] == check);
    findings
        .map(|it| it["level"].as_str().unwrap().into())
        .collect()
}

#[test]
fn the_files_come_with_enable_and_go_with_disable() {
    sandbox::test(|| {
        let daemon = try_out();
        let host = Host::local();
        host.nsswarm_exits(&format!("{ENABLE} --dry-run"), 0);
        assert_untouched();

        host.nsswarm_exits(ENABLE, 0);
        assert_eq!(subids("ana"), from(start(0)));
        assert_eq!(sh(&format!("stat -c %a:%U {SUDOERS}")), "440:root");
        let lines = sh("grep ^su /etc/nsswitch.conf");
        assert_eq!(lines, "sudoers:  files\nsubid: files");
        assert_eq!([levels("sudo"), levels("subids")], [["ok"], ["ok"]]);
        assert!(host.nsswarm_exits(ENABLE, 0).contains("Nothing to change"));

        sh("sed -i /includedir/d /etc/sudoers");
        let said = host.nsswarm_exits(ENABLE, 0);
        assert!(said.contains("does not include /etc/sudoers.d"), "{said}");
        assert_eq!(levels("sudo"), ["failure"]);

        host.nsswarm_exits("disable --dry-run", 0);
        assert_eq!(subids("ana"), from(start(0)));
        host.nsswarm_exits("disable", 0);
        assert_untouched();
        daemon.refresh();
        assert_untouched();
    });
}

#[test]
fn rules_that_visudo_refuses_undo_enable_and_degrade_an_enabled_node() {
    sandbox::test(|| {
        let daemon = try_out();
        let visudo = "/usr/local/sbin/visudo";
        let refuse = || write_with_mode(visudo, "#!/bin/sh\necho no way >&2; exit 1\n", 0o755);
        refuse();
        let said = daemon.host.nsswarm_exits(ENABLE, 1);
        assert!(said.contains("visudo refuses them (no way)"), "{said}");
        assert_untouched();

        sh(&format!("rm {visudo}"));
        daemon.host.nsswarm_exits(ENABLE, 0);
        refuse();
        sh(&format!("echo 'ana ALL=ALL' >>{SUDOERS}"));
        daemon.host.nsswarm_exits("refresh", 1);
        assert_eq!(read(SUDOERS), None);
        let said = daemon.host.nsswarm_exits("status", 1);
        assert!(said.contains("visudo refuses them"), "{said}");

        sh(&format!("rm {visudo}"));
        daemon.refresh();
        assert!(read(SUDOERS).is_some());
        assert_eq!(daemon.health(), 0);
    });
}
