//! A job that started before an upgrade keeps the old module loaded, and a new process may meet the old daemon.

use std::fs;

use nsswarm_lab::daemon::SNAPSHOT;
use nsswarm_lab::{Client, Host, Slapd, getent};

use crate::directory::{self, HASH, WITH_NEW_SECTIONS, answers, newcomer};
use crate::version::{self, Version};

const BY_SOCKET: &str = "[serve]\nmapped = false\n";

/// Whether bit 1 of the payload's flags is set. The payload follows a header of 128 bytes.
fn snapshot_has_sections() -> bool {
    fs::read(SNAPSHOT).unwrap()[128] & 2 != 0
}

/// What the old module answers from the old daemon. The old module stays installed.
fn old_answers(slapd: &Slapd) -> String {
    let host = Host::local();
    Version::Old.install_module();
    directory::use_warm(&host);
    let daemon = Version::Old.start_on(&host, &directory::config(slapd));
    let answers = answers(&host);
    assert!(answers.contains(HASH), "{answers}");
    version::shut_down(daemon);
    host.sh("rm -r /var/lib/nsswarm");
    answers
}

#[test]
fn the_old_module_maps_a_new_snapshot_with_sections() {
    version::test(|| {
        let host = Host::local();
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        let wanted = old_answers(&slapd);

        let config = directory::config(&slapd) + WITH_NEW_SECTIONS;
        let mut daemon = Version::New.start_on(&host, &config);
        assert!(snapshot_has_sections());
        assert_eq!(answers(&host), wanted);

        // With no daemon, only the mapping can answer.
        daemon.kill();
        assert_eq!(answers(&host), wanted);
    });
}

#[test]
fn the_old_module_asks_a_new_daemon_by_socket() {
    version::test(|| {
        let host = Host::local();
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        let wanted = old_answers(&slapd);

        let config = directory::config(&slapd) + WITH_NEW_SECTIONS + BY_SOCKET;
        let _daemon = Version::New.start_on(&host, &config);
        assert!(!fs::exists(SNAPSHOT).unwrap());
        assert_eq!(answers(&host), wanted);

        slapd.apply(newcomer().entry());
        assert_eq!(getent("passwd", "newcomer"), Some(newcomer().line()));
        assert_eq!(getent("passwd", "stranger"), None);
    });
}

#[test]
fn a_running_process_with_the_old_module_follows_the_new_daemon() {
    version::test(|| {
        let host = Host::local();
        let site = directory::site();
        let user = &site.users[7];
        let slapd = Slapd::start(&directory::ldif(&site));
        Version::Old.install_module();
        directory::use_warm(&host);
        let mut old = Version::Old.start_on(&host, &directory::config(&slapd));
        let mut job = Client::start();
        assert_eq!(job.ask("pwnam u000007"), user.line());

        old.terminate();
        Version::New.install_module();
        let new = Version::New.start_on(&host, &(directory::config(&slapd) + WITH_NEW_SECTIONS));
        slapd.modify(&user.dn(), "replace", "loginShell", &["/bin/zsh"]);
        new.refresh();
        assert!(snapshot_has_sections());
        assert_eq!(job.ask("pwnam u000007"), user.line().replace("bash", "zsh"));

        slapd.apply(newcomer().entry());
        assert_eq!(job.ask("pwnam newcomer"), newcomer().line());
    });
}

#[test]
fn the_new_module_answers_from_the_old_daemon_by_both_routes() {
    version::test(|| {
        let host = Host::local();
        let slapd = Slapd::start(&directory::ldif(&directory::site()));
        let wanted = old_answers(&slapd);

        Version::New.install_module();
        for route in ["", BY_SOCKET] {
            let daemon = Version::Old.start_on(&host, &(directory::config(&slapd) + route));
            assert_eq!(answers(&host), wanted, "with {route:?}");
            version::shut_down(daemon);
        }
    });
}
