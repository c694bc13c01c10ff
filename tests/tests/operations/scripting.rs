//! What a configuration manager relies on.

use nsswarm_lab::*;

use crate::common::*;

#[test]
fn reload_waits_and_fails_with_the_cause_of_a_refusal() {
    sandbox::test(|| {
        let config = Site::generate(20).write_files(ACCOUNTS);
        let daemon = Daemon::start(&config);
        nsswitch("files warm");
        daemon.write_config(&format!("{config}[refresh]\nmax_change_percent = 101\n"));
        assert_fails(&daemon.host, &["reload"], "max_change_percent");
        assert_eq!(daemon.metric("nsswarm_reload_refused"), Some(1.0));

        daemon.write_config(&format!(
            "{config}[accounts]\noverride_shell = \"/bin/dash\"\n"
        ));
        run(&daemon.host, &["reload"]);
        assert!(getent("passwd", "u000001").unwrap().ends_with("/bin/dash"));
        assert_eq!(daemon.metric("nsswarm_reload_refused"), Some(0.0));
    });
}

#[test]
fn refresh_after_wait_succeeds_while_the_daemon_is_starting() {
    sandbox::test(|| {
        let config = Site::generate(20).write_files(ACCOUNTS);
        let mut daemon = Daemon::start(&config);
        daemon.kill();
        // The daemon is held up before it listens, as by a secret on a slow mount.
        sh("cd /etc/nsswarm; mv config.toml real; mkfifo config.toml");
        daemon.respawn();
        sh(
            "(sleep 2; cat /etc/nsswarm/real >/etc/nsswarm/config.toml) & nsswarm wait && nsswarm refresh",
        );
    });
}

#[test]
fn keygen_keeps_a_pair_and_says_that_nothing_changed() {
    sandbox::test(|| {
        let host = Host::local();
        assert!(!run(&host, &["keygen", "--out", KEY]).contains("Nothing to change"));
        let before = sh("cat /srv/keys/*");
        assert!(run(&host, &["keygen", "--out", KEY]).starts_with("Nothing to change"));
        assert_eq!(sh("cat /srv/keys/*"), before);

        run(&host, &["keygen", "--out", "/srv/other"]);
        sh(&format!("cp /srv/other.pub {KEY}.pub"));
        assert_fails(&host, &["keygen", "--out", KEY], "exists");
    });
}

#[test]
fn metrics_show_the_last_full_fetch_and_lines_that_are_wrong() {
    sandbox::test(|| {
        let config = Site::generate(20).write_files(ACCOUNTS) + "[refresh]\ninterval = \"100ms\"\n";
        let daemon = Daemon::start(&config);
        assert!(daemon.metric("nsswarm_last_full_fetch_timestamp_seconds") > Some(1e9));
        let until_wrong = |file: &str, value: f64| {
            let series = format!("nsswarm_wiring_wrong{{file=\"{file}\"}}");
            until(&format!("{series} is {value}"), || {
                daemon.metric(&series) == Some(value)
            });
        };
        for (services, value) in [("files warm", 0.0), ("files", 1.0)] {
            nsswitch(services);
            until_wrong("nsswitch", value);
        }
        for (stack, value) in [
            (
                "# account required pam_warm.so\naccount required pam_sss.so\n",
                1.0,
            ),
            ("account required pam_warm.so\n", 0.0),
        ] {
            write("/etc/pam.d/common-account", stack);
            until_wrong("pam", value);
        }
    });
}

#[test]
fn doctor_passes_a_bundle_node_until_its_head_publishes_nothing() {
    sandbox::test(|| {
        let mut head = start_head(&Site::generate(20));
        let node = start_node("node");
        let report = run(&node.host, &["doctor"]);
        assert!(report.contains("file:///srv/www/ answers"), "{report}");
        head.kill();
        std::fs::remove_file("/srv/www/manifest").unwrap();
        assert_fails(&node.host, &["doctor"], "manifest is missing");
    });
}
