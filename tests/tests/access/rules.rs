//! A rule admits these people, on these hosts, through these services.

use nsswarm_lab::daemon::CONFIG;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

const USERS: [&str; 3] = ["ana", "bob", "cy"];
const RULES: &str = r#"
[[access.rules]]
hosts = ["gpu[01-16]", "viz*"]
groups = ["gpu"]
services = ["sshd"]

[[access.rules]]
hosts = ["admin1"]
users = ["bob"]

[[access.rules]]
hosts = ["admin1"]
users = ["cy"]
services = ["cron"]
"#;

/// Of [`USERS`], ana is in gpu.
fn site() -> Site {
    let users = USERS.iter().zip(5001..);
    Site {
        users: Vec::from_iter(users.map(|(name, uid)| User::new(name, uid, 5000))),
        groups: vec![
            Group::new("staff", 5000, &[]),
            Group::new("gpu", 6000, &["ana"]),
        ],
    }
}

fn head_with(rules: &str) -> Daemon {
    start_head("head", &site().write_files(ACCOUNTS), rules)
}

/// Starts a node whose daemon has a UTS namespace with this host name.
fn start_node(host_name: &str, more: &str) -> Daemon {
    let host = Host::node(host_name);
    host.nsswitch("files warm");
    host.write(CONFIG, manual(&bundle(&["head"]), more));
    let mut unshare = host.command("unshare");
    let script = r#"hostname "$0"; exec "$1" run"#;
    unshare.args(["--uts", "sh", "-ec", script, host_name]);
    let mut node = Daemon::spawn_command(&host, unshare.arg(host.program()));
    node.until_serving();
    node.refresh();
    node
}

/// Those of [`USERS`] whom PAM lets in.
#[track_caller]
fn admitted(daemon: &Daemon, service: &str) -> Vec<&'static str> {
    let admits = |user: &&str| admits_through(&daemon.host, user, service);
    USERS.into_iter().filter(admits).collect()
}

#[test]
fn one_heads_rules_admit_different_people_by_host_and_service_as_explain_says() {
    sandbox::test(|| {
        let head = head_with(RULES);
        let cases: [(_, &[&str], &[&str]); 4] = [
            ("gpu03", &["ana"], &USERS),
            ("gpu17", &USERS, &USERS),
            ("VIZ2.example.org", &["ana"], &USERS),
            ("admin1", &["bob"], &["bob", "cy"]),
        ];
        for (host, by_ssh, by_cron) in cases {
            let node = start_node(host, "");
            assert_eq!(node.status()["admitted_users"], by_ssh.len(), "{host}");
            for (service, expected) in [("sshd", by_ssh), ("cron", by_cron)] {
                assert_eq!(admitted(&node, service), expected, "{service} on {host}");
                for user in USERS {
                    let question = format!("{user} --host {host} --service {service}");
                    let (admitted, _) = explained(&head.host, &question);
                    assert_eq!(admitted, expected.contains(&user), "{question}");
                }
            }
        }
        assert_eq!(admitted(&head, "sshd"), USERS);
    });
}

#[test]
fn explain_gives_the_rule_that_admits_and_every_cause_that_refuses_on_another_host() {
    sandbox::test(|| {
        let head = head_with(&format!("[access]\ndeny_users = [\"cy\"]\n{RULES}"));
        head.host.nsswarm_exits("block cy --reason abuse", 0);
        let node = serve(&bundle(&["head"]), "");
        for host in [&head.host, &node.host] {
            let (admitted, reasons) = explained(host, "ana --host gpu03 --service sshd");
            assert!(admitted);
            assert_has(reasons.concat(), "gpu[01-16]");

            let (admitted, reasons) = explained(host, "cy --host gpu03 --service sshd");
            assert!(!admitted);
            assert_eq!(reasons.len(), 3, "{reasons:?}");
            for cause in ["abuse", "deny_users", "access.rules"] {
                assert_has(reasons.concat(), cause);
            }
        }
    });
}

#[test]
fn node_name_adds_a_name_by_which_rules_know_the_host() {
    sandbox::test(|| {
        let _head = head_with(RULES);
        let node = start_node("admin1", "[access]\nnode_name = \"gpu03\"");
        assert_eq!(admitted(&node, "sshd"), ["ana", "bob"]);
        assert_eq!(admitted(&node, "cron"), ["bob", "cy"]);
    });
}

#[test]
fn a_heads_node_name_is_not_its_nodes() {
    sandbox::test(|| {
        let head = head_with(&format!("[access]\nnode_name = \"admin1\"\n{RULES}"));
        let node = serve(&bundle(&["head"]), "");
        assert_eq!(admitted(&head, "sshd"), ["bob"]);
        assert_eq!(admitted(&node, "sshd"), USERS);
    });
}

#[test]
fn a_new_host_name_takes_effect_with_no_sync() {
    sandbox::test(|| {
        let mut head = head_with(RULES);
        let node = start_node("localhost", "");
        head.kill();
        head.host.remove_folder("/srv/head");
        assert_eq!(admitted(&node, "sshd"), USERS);
        for (name, user) in [("gpu03", "ana"), ("admin1", "bob")] {
            let pid = node.pid();
            sh(&format!("nsenter --uts --target {pid} hostname {name}"));
            until("the new name's rules apply", || {
                admitted(&node, "sshd") == [user]
            });
        }
    });
}

#[test]
fn with_scope_host_a_heads_lists_bind_only_the_head_and_its_rules_still_bind_the_nodes() {
    sandbox::test(|| {
        let access = |scope: &str| {
            format!("[access]\nscope = \"{scope}\"\nallow_users = [\"bob\"]\n{RULES}")
        };
        let head = head_with(&access("host"));
        let node = start_node("gpu03", "");
        assert_eq!(admitted(&head, "cron"), ["bob"]);
        assert_eq!(admitted(&node, "cron"), USERS);
        assert_eq!(admitted(&node, "sshd"), ["ana"]);
        assert!(explained(&head.host, "ana --host gpu03").0);

        let source = site().write_files(ACCOUNTS);
        head.write_config(&manual(&source, &(publish("head") + &access("fleet"))));
        head.host.nsswarm_exits("reload", 0);
        node.refresh();
        assert_eq!(admitted(&node, "cron"), ["bob"]);
        assert!(admitted(&node, "sshd").is_empty());
    });
}

#[test]
fn a_nodes_own_allow_groups_may_name_a_nested_group_without_a_gid() {
    sandbox::test(|| {
        let group_dn = |name: &str| format!("cn={name},ou=groups,{BASE}");
        let group = |name: &str, member: String| {
            let entry = Entry::new(group_dn(name)).with("objectClass", "groupOfNames");
            entry.with("cn", name).with("member", member).to_string()
        };
        let directory =
            site().bis_ldif() + &group("inner", dn("bob")) + &group("outer", group_dn("inner"));
        let options = SlapdOptions {
            bis: true,
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&directory, options);
        let head = start_head("head", &slapd.source(), "");
        let node = serve(&bundle(&["head"]), "[access]\nallow_groups = [\"outer\"]");
        assert_eq!(getent("group", "outer"), None);
        assert_eq!(admitted(&node, "sshd"), ["bob"]);
        assert_eq!(admitted(&head, "sshd"), USERS);

        slapd.modify(&group_dn("inner"), "replace", "member", &[&dn("cy")]);
        head.refresh();
        node.refresh();
        assert_eq!(admitted(&node, "sshd"), ["cy"]);
    });
}

#[test]
fn check_refuses_a_bad_host_list_and_quotes_it() {
    sandbox::test(|| {
        let source = site().write_files(ACCOUNTS);
        let check = |hosts: &[&str], code: i32| {
            let rule = format!("[[access.rules]]\nhosts = {hosts:?}\nusers = [\"ana\"]");
            write(CONFIG, manual(&source, &rule));
            nsswarm("check", code)
        };
        check(&["gpu[01-16,20],login?", "viz*"], 0);
        for list in [
            "gpu[01-16",
            "gpu[16-01]",
            "gpu[a-c]",
            "gpu[]",
            "a,,b",
            "a b",
        ] {
            assert_has(check(&["login1", list], 1), list);
        }
        assert_has(check(&[], 1), "hosts");
    });
}

#[test]
fn doctor_names_a_mistyped_service_and_explain_takes_no_host_list() {
    sandbox::test(|| {
        let rules = "[[access.rules]]\nhosts = ['*']\nusers = ['ana']\nservices = ['ssh', 'su']";
        let _daemon = serve(&site().write_files(ACCOUNTS), rules);
        pam::stock_stacks(&[]);
        nsswarm("enable", 0);
        let said = Host::local().nsswarm(&["doctor"]).text();
        assert_has(&said, "may restrict nothing: ssh\n");
        assert_has(nsswarm("explain ana --host gpu[01-02]", 2), "one host");
    });
}
