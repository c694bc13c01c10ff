//! Whom the old tool keeps out or records through its answers alone, with no part for its PAM module.

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::*;

use crate::common::*;

fn person(name: &str, uid: u32) -> ldif::Entry {
    let user = User {
        home: "/".into(),
        ..User::new(name, uid, 5000)
    };
    user.entry()
}

/// A host that asks nslcd, which has these further lines.
fn start_nslcd(slapd: &Slapd, lines: &str) -> Process {
    let services = ["passwd", "group", "shadow"].map(|database| (database, "files ldap"));
    Host::local().nsswitch_lines(&services);
    pam::stock_stacks(&["ldap"]);
    peers::nslcd(&(peers::nslcd_config(&slapd.uri()) + lines))
}

#[test]
fn users_whom_nslcd_bars_by_name_or_by_shell_stay_out() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        slapd.apply(person("left", 5003).with("employeeType", "left"));
        slapd.apply(person("o'odd", 5004));
        slapd.apply(person("svc.backup", 5005));
        slapd.apply(Group::new("r&d", 6001, &["ana"]).entry());
        let shell = "map passwd loginShell \"${employeeType:+/usr/sbin/nologin}\"\n";
        for (lines, expected) in [
            (shell, [true, false, false, true]),
            ("validnames /^[[:alpha:]&']+$/\n", [true, true, true, false]),
        ] {
            let mut nslcd = start_nslcd(&slapd, lines);
            let verdicts = || ["ana", "left", "o'odd", "svc.backup"].map(pam::su);
            assert_eq!(verdicts(), expected, "{lines}");
            let groups = (groups_of("ana"), getent("group", 6001));
            nslcd.terminate();

            nsswarm("init --force", 0);
            let mut daemon = Daemon::start(&read(CONFIG));
            nsswarm("enable", 0);
            assert_eq!(verdicts(), expected, "{lines}");
            assert_eq!((groups_of("ana"), getent("group", 6001)), groups);
            nsswarm("disable", 0);
            daemon.power_off();
            sh("rm -rf /var/lib/nsswarm/*");
        }
    });
}

#[test]
fn a_bar_that_cannot_be_carried_over_stops_init_and_enable_with_nslcd_stopped() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        let idle = person("idle", 5003).with("objectClass", "shadowAccount");
        slapd.apply(idle.with("shadowLastChange", "15000"));
        let _daemon = Daemon::start(&slapd.source());
        for (lines, option) in [
            (
                "map shadow shadowMax \"90\"\nmap shadow shadowInactive \"7\"\n",
                "map shadow shadowmax",
            ),
            (
                "map passwd loginShell \"${shadowLastChange:+/bin/false}${employeeType}\"\n",
                "map passwd loginshell",
            ),
        ] {
            let mut nslcd = start_nslcd(&slapd, lines);
            assert_eq!(["ana", "idle"].map(pam::su), [true, false], "{lines}");
            nslcd.terminate();
            let said = nsswarm("init --config /srv/new.toml --force", 1);
            assert_has(&said, option);
            assert_has(&said, "would let in users whom the old tool keeps out");
            assert_has(nsswarm("enable", 1), option);
            assert!(!read(NSSWITCH).contains("warm"));
        }
    });
}

#[test]
fn session_recording_is_named_and_stops_enable() {
    sandbox::test(|| {
        let slapd = Slapd::start(&small_site().ldif());
        sh("cp /bin/true /usr/bin/tlog-rec-session");
        nsswitch("files sss");
        let recording = "[session_recording]\nscope = some\nusers = ana\n";
        let mut sssd = peers::sssd(&(peers::sssd_config(&slapd.uri()) + recording));
        assert_has(getent("passwd", "ana").unwrap(), "tlog-rec-session");
        sssd.terminate();
        assert_has(nsswarm("init", 0), "no session would be recorded");
        let _daemon = Daemon::start(&read(CONFIG));
        assert_has(nsswarm("enable", 1), "[session_recording]");
        assert!(!read(NSSWITCH).contains("warm"));
        nsswarm("enable --accept-differences", 0);
    });
}
