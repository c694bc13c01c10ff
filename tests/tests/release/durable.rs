//! The files in `/var/lib/nsswarm`, as the old daemon leaves them.

use nsswarm_lab::{Daemon, Host, Site, Slapd, Ypserv, getent};

use crate::directory::{self, HASH, IDLE, accounts, answers, newcomer, shrunken_site};
use crate::version::{self, Version};

#[track_caller]
fn assert_guard_refuses(daemon: &Daemon) {
    let done = daemon.nsswarm(&["refresh"]);
    assert_eq!(done.code(), 1, "{done:?}");
    assert!(done.text().contains("--force"), "{done:?}");
    assert_eq!(daemon.status()["guard_holding"], true);
}

#[test]
fn old_files_open_whole_with_no_directory() {
    version::test(|| {
        let host = Host::local();
        directory::use_warm(&host);
        let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
        let config = directory::config(&slapd);
        let old = Version::Old.start_on(&host, &config);
        let wanted = answers(&host);
        assert!(wanted.contains(HASH), "{wanted}");
        let old_status = old.status();
        version::shut_down(old);
        slapd.kill();

        // The second start reads whatever the first one has made of the files.
        for _ in 0..2 {
            let new = Version::New.start_on(&host, &config);
            assert_eq!(answers(&host), wanted);
            let status = new.status();
            for field in ["users", "groups", "memberships", "shadow", "netgroups"] {
                assert_eq!(status[field], old_status[field], "{field}");
            }
            let then = old_status["last_success"].as_f64().unwrap();
            let now = status["last_success"].as_f64().unwrap();
            assert!((now - then).abs() < 1.0, "{now} is not {then}");
            version::shut_down(new);
        }
    });
}

#[test]
fn a_guard_that_held_before_the_upgrade_holds_after_it() {
    version::test(|| {
        let host = Host::local();
        directory::use_warm(&host);
        let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
        let config = directory::config(&slapd);
        let old = Version::Old.start_on(&host, &config);
        let wanted = answers(&host);
        slapd.restart_with(&directory::ldif(&shrunken_site()));
        assert_guard_refuses(&old);
        version::shut_down(old);
        slapd.kill();

        let new = Version::New.start_on(&host, &config);
        assert_eq!(new.status()["guard_holding"], true);
        assert_eq!(new.health(), 1);
        slapd.restart();
        assert_guard_refuses(&new);
        assert_eq!(answers(&host), wanted);

        // This snapshot is built from the stored entries, since the directory has lost most of them.
        slapd.apply(newcomer().entry());
        host.sh("nsswarm refresh --user newcomer");
        let line = newcomer().line() + "\n";
        let with_newcomer = answers(&host);
        assert!(with_newcomer.contains(&line), "{with_newcomer}");
        assert_eq!(with_newcomer.replace(&line, ""), wanted);

        host.sh("nsswarm refresh --force");
        assert_eq!(getent("passwd", "u000059"), None);
        assert_eq!(new.health(), 0);
    });
}

/// Upgrades with unchanged settings, while `shrink` takes most users out of the source.
fn assert_upgrade_keeps_the_guard(config: &str, shrink: impl FnOnce(&Site)) {
    let host = Host::local();
    directory::use_warm(&host);
    let old = Version::Old.start_on(&host, config);
    let wanted = accounts(&host);
    version::shut_down(old);

    shrink(&shrunken_site());
    let new = Version::New.start_on(&host, config);
    assert_guard_refuses(&new);
    assert_eq!(accounts(&host), wanted);
}

#[test]
fn an_ldap_directory_that_shrinks_during_the_upgrade_is_refused() {
    version::test(|| {
        let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
        let config = directory::config(&slapd);
        assert_upgrade_keeps_the_guard(&config, |site| slapd.restart_with(&directory::ldif(site)));
    });
}

#[test]
fn nis_maps_that_shrink_during_the_upgrade_are_refused() {
    version::test(|| {
        let mut ypserv = Ypserv::start(&directory::site());
        let config = ypserv.source() + IDLE;
        assert_upgrade_keeps_the_guard(&config, |site| ypserv.publish(site));
    });
}

#[test]
fn files_that_shrink_during_the_upgrade_are_refused() {
    version::test(|| {
        let config = directory::site().write_files("/srv/accounts") + IDLE;
        assert_upgrade_keeps_the_guard(&config, |site| {
            site.write_files("/srv/accounts");
        });
    });
}

#[test]
fn after_a_downgrade_the_old_daemon_serves_the_new_snapshot() {
    version::test(|| {
        let host = Host::local();
        directory::use_warm(&host);
        let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
        let config = directory::config(&slapd);
        let new = Version::New.start_on(&host, &config);
        let wanted = accounts(&host);
        version::shut_down(new);
        slapd.kill();

        Version::Old.install();
        let old = Version::Old.start_on(&host, &config);
        assert_eq!(accounts(&host), wanted);
        slapd.restart();
        old.refresh();
        assert_eq!(accounts(&host), wanted);
    });
}
