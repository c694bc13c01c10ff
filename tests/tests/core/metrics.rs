//! What monitoring sees.

use std::fs;
use std::net::TcpListener;

use nsswarm_lab::daemon::{METRICS_PORT, sum_of};
use nsswarm_lab::*;

use crate::common::*;

#[test]
fn metrics_pass_promtool_and_follow_what_happens() {
    sandbox::test(|| {
        let site = Site::generate(100);
        let mut slapd = Slapd::start(&format!("{}{}", site.ldif(), newcomer("toor", 0).entry()));
        let daemon = serve(&(slapd.source() + ON_MISS));
        let reaches = |series: &str, value: f64| {
            until(&format!("{series} is {value}"), || {
                daemon.metric(series) == Some(value)
            });
        };
        reaches(r#"nsswarm_entries{table="users"}"#, 100.0);
        reaches("nsswarm_skipped_entries", 1.0);
        reaches("nsswarm_degraded", 0.0);

        slapd.apply(newcomer("ana", 5001).entry());
        assert!(getent("passwd", "ana").is_some() && getent("passwd", "stranger").is_none());
        reaches(r#"nsswarm_misses_total{outcome="found"}"#, 1.0);
        reaches(r#"nsswarm_misses_total{outcome="absent"}"#, 1.0);
        reaches(r#"nsswarm_entries{table="users"}"#, 101.0);

        slapd.delete(site.users[10..].iter().map(User::dn));
        assert_eq!(daemon.nsswarm(&["refresh"]).code(), 1);
        reaches("nsswarm_guard_holding", 1.0);
        reaches("nsswarm_degraded", 1.0);
        reaches("nsswarm_server_up", 1.0);

        slapd.kill();
        assert_eq!(daemon.nsswarm(&["refresh"]).code(), 1);
        reaches("nsswarm_server_up", 0.0);

        let page = daemon.metrics();
        command("promtool")
            .args(["check", "metrics"])
            .run_with(&page);
        assert!(
            page.lines().all(|line| line.is_empty()
                || line.starts_with('#')
                || line.starts_with("nsswarm_"))
        );
        assert!(
            !page.contains("stranger") && !page.contains("toor"),
            "no label comes from a caller or the directory"
        );
    });
}

#[test]
fn taken_port_is_not_fatal_and_the_textfile_is_still_written() {
    sandbox::test(|| {
        const TEXTFILE: &str = "/srv/nsswarm.prom";
        let _taken = TcpListener::bind(("127.0.0.1", METRICS_PORT)).unwrap();
        let site = Site::generate(100);
        let daemon = serve(&format!(
            "{}[metrics]\ntextfile = {TEXTFILE:?}\n",
            site.write_files(ACCOUNTS)
        ));
        assert_serves(&site);
        assert_eq!(daemon.health(), 0);
        until("the warning", || {
            daemon.log().contains(&METRICS_PORT.to_string())
        });
        until("the textfile has the count", || {
            let page = fs::read_to_string(TEXTFILE).unwrap_or_default();
            sum_of(&page, r#"nsswarm_entries{table="users"}"#) == Some(100.0)
        });
    });
}
