//! Each metric of the old manual keeps its name, its type, its labels and its meaning.

use std::fs;

use nsswarm_lab::daemon::sum_of;
use nsswarm_lab::{Host, Slapd, getent, sh, until};

use crate::directory::{self, newcomer, shrunken_site};
use crate::version::{self, Version, old_source};

/// The series whose values follow from the events below, however the daemon is built.
const EQUAL_VALUES: [&str; 8] = [
    "nsswarm_entries",
    "nsswarm_skipped_entries",
    "nsswarm_stale_after_seconds",
    "nsswarm_degraded",
    "nsswarm_server_up",
    "nsswarm_guard_",
    "nsswarm_referrals_total",
    "nsswarm_storage_errors_total",
];

/// The metrics page after a fetch, misses, an enumeration, a request on nscd's socket and a trip of the guard.
fn page_after_events(version: Version) -> String {
    let host = Host::local();
    version.install();
    directory::use_warm(&host);
    let mut slapd = Slapd::start(&directory::ldif(&directory::site()));
    let config = directory::config(&slapd) + "[serve]\nmapped = false\nnscd = true\n";
    let daemon = version.start_on(&host, &config);
    daemon.refresh();

    slapd.apply(newcomer().entry());
    until("the newcomer is found", || {
        getent("passwd", "newcomer").is_some()
    });
    until("nscd's socket is asked", || {
        assert_eq!(getent("passwd", "stranger"), None);
        daemon.metric("nsswarm_nscd_requests_total") > Some(0.0)
    });
    directory::answers(&host);

    slapd.restart_with(&directory::ldif(&shrunken_site()));
    assert_eq!(daemon.nsswarm(&["refresh"]).code(), 1);
    until("the metrics show the guard", || {
        daemon.metric("nsswarm_guard_holding") == Some(1.0)
    });
    let page = daemon.metrics();
    version::shut_down(daemon);
    sh("rm -r /var/lib/nsswarm");
    page
}

#[test]
fn every_series_of_the_old_daemon_is_still_there() {
    version::test(|| {
        let old = page_after_events(Version::Old);
        let new = page_after_events(Version::New);

        let manual = fs::read_to_string(old_source("docs/metrics.md")).unwrap();
        let rows: Vec<_> = manual
            .lines()
            .filter(|line| line.starts_with("| `nsswarm_"))
            .collect();
        assert_eq!(rows.len(), 19);
        for row in rows {
            let cells: Vec<_> = row
                .split('|')
                .map(|cell| cell.trim_matches([' ', '`']))
                .collect();
            let declaration = format!("# TYPE {} {}\n", cells[1], cells[2]);
            assert!(new.contains(&declaration), "no {declaration} in\n{new}");
        }

        let old = old.replace("0.1.0", env!("CARGO_PKG_VERSION"));
        for sample in old.lines().filter(|line| line.starts_with("nsswarm_")) {
            let (series, _) = sample.rsplit_once(' ').unwrap();
            let value = sum_of(&new, series);
            assert!(value.is_some(), "no {series} in\n{new}");
            if EQUAL_VALUES.iter().any(|name| series.starts_with(name)) {
                assert_eq!(value, sum_of(&old, series), "{series}");
            }
        }
    });
}
