//! HBAC against small trees.

mod random;
mod realm;

use nsswarm_proto::login::{self, Login, Verdict};
use nsswarm_proto::{Key, Section, Table};

use self::realm::{HBAC, NOW, admitted_by, build, compile, config};
use crate::access::changes::concerned;
use crate::access::{Host, Judge, LoginChanges, Policy};
use crate::{Changes, Delta, Edition, pin};

const N1: &str = "n1.example.org";
const EVERYWHERE: &str = "hostCategory=all serviceCategory=all";
const TREE: &str = "
    user:ana uid=5001
    user:bob uid=5002 gid=7000
    user:cy uid=5003
    group:staff gid=7000 user:cy
    group:deep gid=7001 group:middle
    group:middle group:inner
    group:inner user:ana group:middle
    host:n1.example.org
    host:n2.example.org
    hosts:rack host:n1.example.org
    hosts:cluster hosts:rack
    service:sshd
    service:Cron
    services:remote service:sshd
";

fn edition(more: &str, head: &str) -> Edition {
    build(&format!("{TREE}{more}"), head).edition
}

#[track_caller]
fn admitted_on(edition: &Edition, own: &str, host: &str, service: &str) -> String {
    let own = config(own).access;
    let host = Host::named(host).with_node_name(&own);
    let policy = Policy {
        own: Some(&own),
        host: Some(&host),
    };
    admitted_by(&compile(edition, policy), edition, service)
}

/// Who gets in on a node of a head. The form that the facts take under a hold must agree.
#[track_caller]
fn admitted(more: &str, head: &str, host: &str, service: &str) -> String {
    let latest = edition(more, head);
    let held = pin::with_earlier_names(&latest, &latest);
    let answer = admitted_on(&latest, "", host, service);
    assert_eq!(admitted_on(&held, "", host, service), answer);
    answer
}

#[test]
fn a_login_needs_one_rule_with_the_user_the_host_and_the_service() {
    let rules = "rule:a user:ANA hosts:cluster services:remote
                 rule:b user:bob host:n2.example.org service:cron
                 rule:c user:cy hostCategory=ALL serviceCategory=all
                 rule:d userCategory=all hostCategory=all";
    for (host, service, expected) in [
        ("N1.Example.org", "SSHD", "ana cy"),
        (N1, "cron", "cy"),
        ("n2.example.org", "cron", "bob cy"),
        ("n2.example.org", "sshd", "cy"),
        (N1, "unknown", "cy"),
        ("new.example.org", "sshd", "cy"),
    ] {
        assert_eq!(
            admitted(rules, HBAC, host, service),
            expected,
            "{host} {service}"
        );
    }
}

#[test]
fn groups_count_at_any_depth_and_a_primary_gid_does_not() {
    for accounts in [
        "",
        "private_groups = true",
        "list_members = false",
        "exclude_groups = ['staff']",
    ] {
        let head = format!("{HBAC}[accounts]\n{accounts}\n");
        for (group, expected) in [
            ("staff", "cy"),
            ("deep", "ana"),
            ("middle", "ana"),
            ("none", ""),
        ] {
            let rule = format!("rule:a group:{group} {EVERYWHERE}");
            assert_eq!(
                admitted(&rule, &head, N1, "sshd"),
                expected,
                "{group} {accounts}"
            );
        }
    }
}

#[test]
fn disabled_rules_and_deny_rules_are_ignored() {
    let rules = format!(
        "rule:a user:ana {EVERYWHERE} ipaEnabledFlag=FALSE
         rule:b user:bob user:cy {EVERYWHERE} accessRuleType=deny
         rule:c user:cy {EVERYWHERE} cn=b"
    );
    assert_eq!(admitted(&rules, HBAC, N1, "sshd"), "cy");
    assert_eq!(edition(&rules, HBAC).counts.get("hbac_rules"), 1);
}

#[test]
fn names_that_a_view_swaps_or_takes_move_no_login() {
    let swapped = "user:di uid=5004 cn=eve
                   user:eve uid=5005 cn=di
                   group:one gid=7010 cn=two user:ana
                   group:two gid=7011 cn=one user:bob
                   stray:three gid=7012 user:cy";
    for (named, expected) in [
        ("user:di", "eve"),
        ("group:one", "ana"),
        ("group:three", ""),
    ] {
        let tree = format!("{swapped}\nrule:a {named} {EVERYWHERE}");
        assert_eq!(admitted(&tree, HBAC, N1, "sshd"), expected, "{named}");
    }
}

#[test]
fn the_rules_of_a_source_bind_and_admit_only_its_own_users() {
    let tree = format!(
        "user:di uid=5004 @other
         user:ana uid=5005 cn=ana2 @other
         group:staff gid=7020 cn=staff2 user:di @other
         rule:a user:di user:ana group:staff {EVERYWHERE}
         rule:a user:ana user:bob {EVERYWHERE} @other"
    );
    assert_eq!(admitted(&tree, HBAC, N1, "sshd"), "ana cy ana2");
    let of_other = "[source.access]\nhbac = true\n[access]\nscope = 'host'\n";
    assert_eq!(admitted(&tree, of_other, N1, "sshd"), "ana bob cy ana2");
    let edition = edition(&tree, of_other);
    assert_eq!(admitted_on(&edition, HBAC, N1, "sshd"), "ana bob cy ana2");
}

#[test]
fn with_no_rules_to_read_everybody_is_refused() {
    assert_eq!(admitted("", HBAC, N1, "sshd"), "");
    let without = edition(&format!("rule:a userCategory=all {EVERYWHERE}"), "");
    assert_eq!(admitted_on(&without, HBAC, N1, "sshd"), "");
}

#[test]
fn a_host_never_takes_the_rules_of_a_namesake_in_another_domain() {
    let tree = "host:n2.lab.org
                host:n3.lab.org
                rule:a user:ana host:n1.example.org host:n2.example.org serviceCategory=all
                rule:b user:bob host:n2.lab.org host:n3.lab.org serviceCategory=all";
    for (host, expected) in [("n1", "ana"), ("n1.lab.org", ""), ("n2", ""), ("n3", "")] {
        assert_eq!(admitted(tree, HBAC, host, "sshd"), expected, "{host}");
    }
    for (node_name, expected) in [("n2.lab.org", "bob"), ("n9.lab.org", ""), ("gpu7", "ana")] {
        let own = format!("[access]\nnode_name = '{node_name}'\n");
        assert_eq!(
            admitted_on(&edition(tree, HBAC), &own, N1, "sshd"),
            expected,
            "{node_name}"
        );
    }
}

#[test]
fn a_pin_takes_back_later_grants_and_keeps_no_earlier_one() {
    let both = "rule:same user:cy hosts:rack service:sshd\n";
    let pinned = edition(&format!("{both}rule:a user:ana {EVERYWHERE}"), HBAC);
    let latest = edition(&format!("{both}rule:b user:bob {EVERYWHERE}"), HBAC);
    let kept = pin::without_later_grants(&pinned, Some(&latest), &config(HBAC).access);
    let served = |kept, latest| pin::applied(kept, &Default::default(), latest);
    assert_eq!(admitted_on(&served(&kept, &latest), "", N1, "sshd"), "cy");
    assert_eq!(
        admitted_on(&served(&pinned, &latest), "", N1, "sshd"),
        "ana cy"
    );
    let after_the_pin = edition(&format!("rule:c user:cy {EVERYWHERE}"), HBAC);
    assert_eq!(
        admitted_on(&served(&kept, &after_the_pin), "", N1, "cron"),
        "cy"
    );

    let grown = TREE.replace("hosts:rack host:", "hosts:rack host:n2.example.org host:");
    let grown = build(&format!("{grown}{both}"), HBAC).edition;
    let kept = pin::without_later_grants(&pinned, Some(&grown), &config(HBAC).access);
    assert_eq!(admitted_on(&grown, "", "n2.example.org", "sshd"), "cy");
    assert_eq!(
        admitted_on(&served(&kept, &grown), "", "n2.example.org", "sshd"),
        ""
    );
}

#[test]
fn a_pin_to_an_edition_without_hbac_leaves_the_latest_rules_to_decide() {
    let rule = format!("rule:a user:ana {EVERYWHERE}");
    let (pinned, latest) = (edition(&rule, ""), edition(&rule, HBAC));
    let kept = pin::without_later_grants(&pinned, Some(&latest), &config(HBAC).access);
    let served = pin::applied(&kept, &Default::default(), &latest);
    assert_eq!(admitted_on(&served, "", N1, "sshd"), "ana");
    // `pin --logins` has only the earlier facts, in which no rule admits anybody.
    let with_logins = pin::applied(&pinned, &Default::default(), &latest);
    assert_eq!(admitted_on(&with_logins, "", N1, "sshd"), "");
}

#[test]
fn a_change_concerns_only_those_whom_it_can_affect() {
    let tree = format!("{TREE}rule:a group:middle hosts:cluster service:sshd");
    let host = Host::named(N1);
    let policy = Policy {
        own: None,
        host: Some(&host),
    };
    let old = build(&tree, HBAC).edition;
    for (from, to, expected) in [
        (
            "hosts:rack host:",
            "host:n3.example.org\nhosts:rack host:n3.example.org host:",
            Some(""),
        ),
        (
            "rule:a",
            "rule:b user:bob host:n2.example.org service:sshd\nrule:a",
            Some(""),
        ),
        (
            "group:inner user:ana",
            "group:inner user:ana user:bob",
            Some("bob"),
        ),
        ("group:staff", "group:new user:bob\ngroup:staff", Some("")),
        ("hosts:cluster hosts:rack", "hosts:cluster", None),
    ] {
        let new = build(&tree.replace(from, to), HBAC).edition;
        let delta = Delta::between(&old, &new);
        let [before, after] = [&old, &new].map(|it| Judge::new(it, policy).unwrap());
        let names = concerned(&before, &after, &delta).map(|it| Vec::from_iter(it).concat());
        assert_eq!(names, expected.map(Vec::from), "{to}");
    }
}

#[test]
fn the_history_tells_what_happened_to_a_rule() {
    let old = edition("rule:ssh user:ana hosts:rack service:sshd", HBAC);
    let new = edition("rule:ssh user:bob hostCategory=all service:sshd", HBAC);
    let delta = Delta::between(&old, &new);
    let logins = LoginChanges::of(&old, &new, &delta, Policy::default(), NOW);
    let changes = Changes::of(&delta, &old, &new, &logins, 9);
    let rule = changes.listed.last().unwrap().to_string();
    assert!(
        rule.ends_with("ssh: users +bob -ana; host_groups -rack; host_category all"),
        "{rule}"
    );
    assert_eq!((logins.gained, logins.lost), (1, vec![b"ana".to_vec()]));
}

#[test]
fn users_who_are_refused_alike_share_a_record_until_they_have_left_the_snapshot() {
    let crowd = String::from_iter((6000..6100).map(|uid| format!("user:u{uid} uid={uid}\n")));
    let old = edition(&format!("{crowd}rule:a user:ana {EVERYWHERE}"), HBAC);
    let before = compile(&old, Policy::default());
    assert_eq!(before.private().records(Section::Bars).count(), 2);

    let new = edition(&format!("rule:a userCategory=all {EVERYWHERE}"), HBAC);
    let meanwhile =
        compile(&new, Policy::default()).with_departing(before.private(), &new.snapshot);
    let login = Login {
        service: b"sshd",
        now: NOW,
    };
    for file in meanwhile {
        for user in old.snapshot.records(Table::Users) {
            let key = Key::Name(user.name());
            let verdict =
                login::verdict(old.snapshot.snapshot(), Some(file.snapshot()), key, login);
            assert_eq!(verdict == Verdict::Admitted, user.id() < 6000, "{key:?}");
        }
    }
}
