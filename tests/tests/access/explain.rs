//! The help desk learns the true and whole reason, from `explain`, `changes` and syslog.

use nsswarm_lab::*;
use serde_json::{Value, json};

use crate::common::*;

#[test]
fn explain_tells_what_was_meant_and_what_is_lacking() {
    sandbox::test(|| {
        let site = Site {
            users: vec![
                User::new("rossi", 5001, 21000),
                User::new("carla", 5002, 5000),
            ],
            groups: vec![
                Group::new("physics", 21000, &["carla"]),
                Group::new("staff", 5000, &[]),
            ],
        };
        let slapd = Slapd::start(&site.ldif());
        let _daemon = serve(&slapd.source(), SSH_KEYS);
        assert_has(nsswarm("explain --group physics", 0), "rossi");

        let other_case = nsswarm("explain Carla", 1);
        assert_has(&other_case, "served as carla");
        assert_lacks(&other_case, "nsswarm refresh");
        assert_has(nsswarm("explain physics", 1), "--group");
        assert_has(nsswarm("explain 5002", 0), "carla");
        assert_has(nsswarm("explain carla", 0), "no key");
    });
}

#[test]
fn a_withheld_ssh_key_is_logged_with_its_cause() {
    sandbox::test(|| {
        let syslog = Syslog::start();
        let slapd = start_slapd(20);
        let key = new_key("own");
        set(&slapd, 1..2, "description", &[&key]);
        let _daemon = serve(&slapd.source(), SSH_KEYS);
        assert_eq!(keys_of("u000001"), key);
        nsswarm("block u000001", 0);
        assert_eq!(keys_of("u000001"), "");
        syslog.expect(&["u000001", "blocked"]);
    });
}

/// The user's latest detail with this field in `nsswarm changes`.
#[track_caller]
fn last_detail(daemon: &Daemon, user: &str, field: &str) -> Option<Value> {
    let changes = daemon
        .host
        .nsswarm_json(&format!("changes --user {user} --json"));
    let details = changes.as_array().unwrap().iter();
    let mut details = details.flat_map(|change| change["details"].as_array().unwrap());
    details.rfind(|detail| detail["field"] == field).cloned()
}

#[test]
fn changes_shows_who_gained_or_lost_a_login_and_on_which_hosts() {
    sandbox::test(|| {
        let slapd = start_slapd(20);
        expire(&slapd, 2..3);
        let gpu = Group::new("gpu", 6000, &["u000003"]);
        slapd.apply(gpu.entry());
        let rule = "[[access.rules]]\nhosts = [\"gpu[01-16]\"]\ngroups = [\"gpu\"]";
        let head = start_head("head", &slapd.source(), rule);
        let node = serve(&bundle(&["head"]), "[access]\nnode_name = \"gpu03\"");
        expire(&slapd, 1..2);
        set(&slapd, 2..3, "shadowExpire", &[]);
        slapd.modify(&gpu.dn(), "replace", "memberUid", &["u000004"]);
        set(&slapd, 5..6, "gecos", &["Another Name"]);
        head.refresh();
        node.refresh();

        let lost = last_detail(&head, "u000001", "login").unwrap();
        assert_eq!(lost["old"], "admitted");
        assert_has(lost["new"].as_str().unwrap(), "expired");
        let gained = last_detail(&head, "u000002", "login").unwrap();
        assert_eq!(gained["new"], "admitted");
        let left = last_detail(&head, "u000003", "login_on").unwrap();
        assert_eq!(left["removed"], json!(["gpu[01-16]"]));
        let joined = last_detail(&head, "u000004", "login_on").unwrap();
        assert_eq!(joined["added"], json!(["gpu[01-16]"]));
        assert_eq!(last_detail(&head, "u000005", "login"), None);

        // A node tells of the logins to itself.
        let lost = last_detail(&node, "u000003", "login").unwrap();
        assert_has(lost["new"].as_str().unwrap(), "refused");
        let gained = last_detail(&node, "u000004", "login").unwrap();
        assert_eq!(gained["new"], "admitted");
    });
}

#[test]
fn changes_shows_who_lost_a_login_by_an_edit_of_the_rules() {
    sandbox::test(|| {
        let source = Site::generate(20).write_files(ACCOUNTS);
        let daemon = serve(&source, "");
        daemon.write_config(&manual(&source, "[access]\ndeny_users = ['u000001']"));
        nsswarm("reload", 0);
        let detail = last_detail(&daemon, "u000001", "login").unwrap();
        assert_has(detail["new"].as_str().unwrap(), "deny_users");
    });
}
