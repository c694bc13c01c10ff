//! The trial takes in those who use this host, whom nothing in the directory sets apart.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nsswarm_lab::*;

use super::{Import, assert_refused};
use crate::old_tool::Tool;

#[test]
fn a_user_who_has_left_any_trace_is_compared() {
    sandbox::test(|| {
        let site = Site::generate(2000);
        let slapd = Slapd::start(&site.ldif());
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        let mut import = Import::new("");
        // Every home is then wrong, so the trial names whomever it compares.
        import.change("accounts", "override_home = '/wrong'");

        let users = &site.users[1111..1117];
        let _process = Process::spawn("sleep", command_as(users[0].uid, "sleep").arg("600"));
        write(format!("/var/spool/cron/crontabs/{}", users[1].name), "");
        write(format!("/home/{}/.profile", users[2].name), "");
        assert!(getent("passwd", &users[3].name).is_some());
        let login = format!(
            "[7] [00042] [ts/0] [{}] [pts/0] [h] [0.0.0.0] [2026-01-01T00:00:00,000000+00:00]",
            users[4].name
        );
        sh(&format!(
            "mkdir -p /var/log; echo '{login}' | utmpdump --reverse >/var/log/wtmp"
        ));
        let size = if cfg!(target_arch = "x86_64") {
            292
        } else {
            296
        };
        let lastlog = File::create("/var/log/lastlog").unwrap();
        lastlog
            .write_all_at(&[1; 292], u64::from(users[5].uid) * size)
            .unwrap();

        let before = slapd.searches().len();
        assert_refused("", &["accounts.override_home"]);
        let searches = slapd.searches()[before..].join("\n");
        for user in users {
            assert!(
                searches.contains(&format!("memberUid={}", user.name)),
                "{}",
                user.name
            );
        }
        assert!(!searches.contains("memberUid=u001118"));
    });
}
