//! /etc/subuid and /etc/subgid belong to the node's own accounts too.

use std::fs;
use std::path::Path;

use nsswarm_lab::{Daemon, Host, sandbox, sh, write};

use crate::common::*;

#[test]
fn the_files_get_their_old_bytes_back() {
    sandbox::test(|| {
        let local = "# The build account.\n\ndaemon:100000:65536";
        write(SUBUID, local);
        sh("rm -f /etc/subgid");
        let config = config_of(&site());
        let daemon = Daemon::serve_on(&Host::local(), &(config.clone() + BY_UID));
        assert!(read(SUBUID).unwrap().starts_with(&format!("{local}\n")));
        assert_eq!(subids("daemon"), [(100_000, 65_536)]);
        assert_eq!(subids("ana"), from(start(0)));
        assert_eq!(sh("stat -c %a:%U /etc/subgid"), "644:root");

        daemon.reload(&config);
        assert_eq!(read(SUBUID).as_deref(), Some(local));
        assert_eq!(read(SUBGID), None);
        assert_eq!(sh("find /etc -name 'sub?id.*' -o -name '.nsswarm-*'"), "");
    });
}

#[test]
fn lines_that_useradd_and_usermod_write_stay_and_win() {
    sandbox::test(|| {
        write(SUBUID, "# A comment.\n");
        write(SUBGID, "");
        let mut site = site();
        let config = config_of(&site);
        let mut daemon = Daemon::serve_on(&Host::local(), &(config.clone() + BY_UID));
        sh("useradd --uid 2000 builder");
        assert_eq!(subids("builder"), from(100_000));

        let within_bobs = start(1) + 5;
        sh(&format!(
            "usermod --add-subgids {within_bobs}-{within_bobs} builder"
        ));
        site.users[2].uid = 5003;
        config_of(&site);
        daemon.nsswarm(&["refresh", "--force"]);
        assert_eq!(subids("bob"), []);
        assert_warns(&daemon, "of bob are left out: on this node");
        assert_eq!(subids("cy"), from(start(3)));

        // A namesake gets no range, and an account within a range ends it.
        sh(&format!(
            "echo 'ana:x:2001:2001::/:/bin/sh' >>/etc/passwd; echo 'far:x:{}:' >>/etc/group",
            start(3) + 65_535
        ));
        daemon.refresh();
        assert_eq!(subids("ana"), []);
        assert_eq!(subids("cy"), []);

        // The table goes while no daemon runs.
        daemon.kill();
        let daemon = Daemon::start(&config);
        daemon.refresh();
        assert_eq!(read(SUBUID).unwrap().lines().count(), 2);
        assert_eq!(sh("grep -c '^# A comment.$' /etc/subuid"), "1");
        let kept = format!("builder:100000:65536\nbuilder:{within_bobs}:1\n");
        assert_eq!(read(SUBGID), Some(kept));
    });
}

#[test]
fn the_lock_of_a_running_program_is_heeded_and_that_of_a_dead_one_is_not() {
    sandbox::test(|| {
        write(SUBUID, "");
        write("/etc/subgid.lock", std::process::id().to_string());
        Host::local().nsswitch("files warm");
        let daemon = Daemon::start(&(config_of(&site()) + BY_UID));
        let said = daemon.host.nsswarm_exits("refresh", 1);
        assert!(said.contains("holds /etc/subgid.lock"), "{said}");
        assert_eq!(daemon.health(), 1);
        assert_eq!(read(SUBUID).as_deref(), Some(""));

        fs::write("/etc/subgid.lock", sh("echo $$")).unwrap();
        daemon.refresh();
        assert_eq!(subids("ana"), from(start(0)));
        assert_eq!(daemon.health(), 0);
        assert!(!Path::new("/etc/subgid.lock").exists());
    });
}
