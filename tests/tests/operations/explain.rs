//! `nsswarm explain`.

use nsswarm_lab::*;
use serde_json::json;

use crate::common::*;

#[test]
fn explain_gives_the_origin_the_paths_and_the_verdict_or_why_a_name_is_not_served() {
    sandbox::test(|| {
        let users = [
            ("ana", 5001),
            ("bob", 5002),
            ("daemon", 5003),
            ("low", 7),
            ("shunned", 5004),
        ]
        .map(|(name, uid)| User::new(name, uid, 6000));
        let groups = [
            Group::new("staff", 6000, &["bob"]),
            Group::new("lab", 6001, &["ana"]),
            Group::new("physics", 6002, &["bob"]),
            Group::new("hpc", 6003, &["bob"]),
            Group::new("guests", 6004, &["bob"]),
        ];
        let site = Site {
            users: users.into(),
            groups: groups.into(),
        };
        let slapd = Slapd::start_with(
            &site.bis_ldif(),
            SlapdOptions {
                bis: true,
                ..SlapdOptions::default()
            },
        );
        slapd.modify(
            &site.groups[2].dn(),
            "add",
            "member",
            &[&site.groups[1].dn()],
        );
        slapd.modify(
            &site.groups[3].dn(),
            "add",
            "member",
            &[&site.groups[2].dn()],
        );
        let rules = "[accounts]\nmin_id = 1000\nexclude_users = [\"shunned\"]\n\
                     [access]\nallow_groups = [\"hpc\"]\ndeny_groups = [\"guests\"]\n";
        let daemon = Daemon::start(&(slapd.source() + rules + MANUAL));
        let host = &daemon.host;

        let ana = json(host, &["explain", "ana"]);
        assert_eq!(ana["origin"], site.users[0].dn());
        assert_eq!(ana["groups"][3]["path"], json!(["lab", "physics", "hpc"]));
        let text = run(host, &["explain", "ana"]);
        assert!(
            text.contains("ana -> lab -> physics -> hpc")
                && text.contains("admitted: the user is in hpc"),
            "{text}"
        );
        assert!(
            run(host, &["explain", "bob"])
                .contains("refused: the user is in a group of deny_groups: guests")
        );
        assert_eq!(
            json(host, &["explain", "--group", "hpc"])["origin"],
            site.groups[3].dn()
        );

        for (name, cause) in [
            ("eve", "absent"),
            ("low", "min_id"),
            ("shunned", "exclude_users"),
            ("daemon", "shadowed by a local account"),
        ] {
            assert_fails(host, &["explain", name], cause);
        }
    });
}

#[test]
fn explain_asks_the_directory_about_an_entry_that_the_search_passes_over() {
    sandbox::test(|| {
        let site = Site::generate(20);
        let slapd = Slapd::start(&site.ldif());
        let plain = ldif::Entry::new(format!("uid=plain,ou=people,{}", ldif::BASE));
        slapd.apply(
            plain
                .with("objectClass", "inetOrgPerson")
                .with("uid", "plain")
                .with("cn", "plain")
                .with("sn", "x"),
        );
        let filter = "[source.users]\nfilter = \"(&(objectClass=posixAccount)(!(uid=u000003)))\"\n";
        let daemon = Daemon::start(&(slapd.source() + filter + MANUAL));
        slapd.apply(User::new("late", 5001, site::FIRST_GID).entry());

        for (name, cause) in [
            ("plain", "has no POSIX attributes"),
            ("u000003", "the filter of [source.users]"),
            ("late", "has not taken yet"),
            ("*", "not served"),
            ("eve)(uid=*", "not served"),
        ] {
            assert_fails(&daemon.host, &["explain", name], cause);
        }
        assert_fails(
            &daemon.host,
            &["explain", "--group", "plain"],
            "the source has no such entry",
        );
    });
}

#[test]
fn a_bundle_node_explains_what_it_can_and_refers_to_its_head() {
    sandbox::test(|| {
        let _head = start_head(&Site::generate(20));
        let node = start_node("node");
        let text = run(&node.host, &["explain", "u000001"]);
        for words in [
            "g000001 (700001): the primary group",
            "admitted",
            "on the head",
        ] {
            assert!(text.contains(words), "{text}");
        }
        assert_fails(&node.host, &["explain", "eve"], "on the head");
    });
}
