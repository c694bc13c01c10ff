//! A node that refuses everybody is not healthy.

use nsswarm_lab::{Site, pam, sandbox, until};

use crate::common::{ACCOUNTS, MANUAL, serve, settings};

#[test]
fn a_node_whose_data_is_past_max_age_is_degraded() {
    sandbox::test(|| {
        let config = Site::generate(10).write_files(ACCOUNTS) + &settings(MANUAL);
        let daemon = serve(&(config + "[access]\nmax_age = \"2s\"\n"));
        until("max_age refuses a user", || {
            !pam::admits(&daemon.host, "u000001")
        });
        assert_eq!(daemon.status()["health"], "degraded");
    });
}

#[test]
fn a_node_whose_rules_admit_nobody_is_degraded() {
    sandbox::test(|| {
        let config = Site::generate(10).write_files(ACCOUNTS) + &settings(MANUAL);
        let daemon = serve(&format!(
            "{config}[access]\nallow_groups = [\"misspelt\"]\n"
        ));
        assert!(!pam::admits(&daemon.host, "u000001"));
        assert_eq!(daemon.status()["health"], "degraded");

        daemon.write_config(&format!("{config}[access]\nallow_groups = [\"g000001\"]\n"));
        daemon.host.nsswarm_exits("reload", 0);
        assert!(pam::admits(&daemon.host, "u000001"));
        assert_eq!(daemon.status()["health"], "healthy");
    });
}
