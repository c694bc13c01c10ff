//! Edits of rules and hosts reach a node, whatever the guard or a pin keeps.

use nsswarm_lab::ldif::Entry;
use nsswarm_lab::*;

use crate::common::{admitted, head, node};

const GPU: &str = "gpu1.example.org";

fn ssh_rule(name: &str, who: String) -> Entry {
    ipa::hbac_rule(name)
        .with("memberUser", who)
        .with("memberHost", ipa::host_group_dn("gpus"))
        .with("memberService", ipa::service_dn("sshd"))
}

fn tree() -> Vec<Entry> {
    vec![
        ipa::user("ana", 5000),
        ipa::user("bob", 5001),
        ipa::group("team", None).with("member", ipa::user_dn("ana")),
        ipa::host(ipa::HOST),
        ipa::host_group("gpus"),
        ipa::service("sshd"),
        ssh_rule("gpu_ssh", ipa::group_dn("team")),
    ]
}

fn enrol(server: &Ipa) {
    server.apply(ipa::host(GPU));
    let group = ipa::host_group_dn("gpus");
    server.modify(&group, "add", "member", &[&ipa::host_dn(GPU)]);
}

#[track_caller]
fn until_admitted(node: &Daemon, logins: &[&str]) {
    until(&format!("the node admits {logins:?}"), || {
        admitted(&node.host, "pam_warm", &["ana", "bob"]) == logins
    });
}

#[track_caller]
fn assert_says(daemon: &Daemon, arguments: &str, words: &str) {
    let text = daemon.nsswarm(&Vec::from_iter(arguments.split(' '))).text();
    assert!(text.contains(words), "nsswarm {arguments}: {text}");
}

#[test]
fn a_node_gets_its_rules_once_it_is_enrolled_and_follows_each_edit() {
    sandbox::test(|| {
        let server = Ipa::start(tree());
        let head = head(&server.source());
        let node = node("gpu1");
        until_admitted(&node, &[]);
        assert_says(&node, "explain ana", "has no host gpu1");

        enrol(&server);
        until_admitted(&node, &["ana/sshd"]);
        let ground = "the HBAC rule gpu_ssh admits the group team";
        assert_says(&node, "explain ana", ground);
        assert_says(&head, &format!("explain ana --host {GPU}"), ground);
        assert_says(&head, "explain ana", "no HBAC rule admits");
        assert_says(&node, "explain ana --service cron", "no HBAC rule admits");
        assert_eq!(node.status()["hbac_rules"], 1);
        assert_eq!(node.status()["hbac_hosts"], 2);

        let (team, rule) = (ipa::group_dn("team"), ipa::hbac_rule_dn("gpu_ssh"));
        server.modify(&team, "replace", "member", &[&ipa::user_dn("bob")]);
        until_admitted(&node, &["bob/sshd"]);
        server.modify(&rule, "add", "memberUser", &[&ipa::user_dn("ana")]);
        until_admitted(&node, &["ana/sshd", "bob/sshd"]);
        assert_says(&head, "changes", "gpu_ssh: users +ana");
        server.modify(&rule, "replace", "ipaEnabledFlag", &["FALSE"]);
        until_admitted(&node, &[]);
        server.modify(&rule, "replace", "ipaEnabledFlag", &["TRUE"]);
        until_admitted(&node, &["ana/sshd", "bob/sshd"]);
        server.delete(&rule);
        until_admitted(&node, &[]);
    });
}

#[test]
fn neither_a_hold_nor_a_pin_keeps_a_rule() {
    sandbox::test(|| {
        let crowd = Vec::from_iter((6000..6030).map(|uid| (format!("u{uid}"), uid)));
        let mut entries = tree();
        entries.extend(crowd.iter().map(|(name, uid)| ipa::user(name, *uid)));
        let server = Ipa::start(entries);
        enrol(&server);
        let head = head(&server.source());
        let node = node(GPU);
        let history = head.host.nsswarm_json("history --json");
        let first = history[0]["id"].as_str().unwrap();

        server.apply(ssh_rule("later", ipa::user_dn("bob")));
        until_admitted(&node, &["ana/sshd", "bob/sshd"]);
        head.host.nsswarm_exits(&format!("pin {first}"), 0);
        until_admitted(&node, &["ana/sshd"]);
        server.delete(&ipa::hbac_rule_dn("gpu_ssh"));
        until_admitted(&node, &[]);
        head.host.nsswarm_exits("unpin", 0);
        until_admitted(&node, &["bob/sshd"]);

        let deletion =
            |(name, _): &(String, _)| format!("dn: {}\nchangetype: delete\n\n", ipa::user_dn(name));
        server.apply(String::from_iter(crowd[..20].iter().map(deletion)));
        server.apply(ssh_rule("again", ipa::group_dn("team")));
        server.delete(&ipa::hbac_rule_dn("later"));
        until_admitted(&node, &["ana/sshd"]);
        // Deletions come in batches, and a few of them pass.
        let is_served = |(name, _): &&(String, _)| node.host.getent("passwd", name).is_some();
        assert!(
            crowd[..20].iter().filter(is_served).count() >= 10,
            "the guard holds nothing"
        );
    });
}
