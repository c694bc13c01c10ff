//! The rules against a small directory.

use nsswarm_proto::login::{self, Login, Refusal, Verdict};
use nsswarm_proto::{Key, Table};

use super::*;
use crate::config::Config;
use crate::entries::{Body, Entries, Entry, Group, User};
use crate::tables::{self, Rules};
use crate::{Block, Blocks, Edition, pin};

const NOW: u64 = 1000;
const USERS: [&str; 4] = ["ana", "bob", "cy", "di"];

fn config(text: &str) -> Config {
    let source = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\nnesting = 0\n";
    let source = if text.starts_with("[[source]]") {
        ""
    } else {
        source
    };
    Config::parse(&format!("{source}{text}")).unwrap()
}

fn words(text: &str) -> Vec<&[u8]> {
    text.split_whitespace().map(str::as_bytes).collect()
}

fn entries() -> Entries {
    let mut entries = Entries::default();
    let mut push = |dn: &str, body| {
        entries.push(&Entry {
            normalised_dn: dn.as_bytes(),
            ..Entry::keyed(dn.as_bytes(), body)
        });
    };
    for (name, uid, gid, hosts, services, expires) in [
        ("ana", "5001", "100", "* !gpu01", "* !su", None),
        ("bob", "5002", "100", "GPU01", "sshd", Some(NOW as i64 + 10)),
        ("cy", "5003", "7003", "", "", None),
        ("di", "5004", "100", "other", "cron", None),
    ] {
        let mut user = User {
            name: name.as_bytes(),
            uid: uid.as_bytes(),
            gid: gid.as_bytes(),
            hosts: words(hosts),
            services: words(services),
            ..User::default()
        };
        user.login.expires = expires;
        push(name, Body::User(user));
    }
    for (dn, names, gid, members) in [
        ("outer", "outer", Some("7000"), "middle"),
        ("middle", "middle second", None, "inner outer"),
        ("inner", "inner", None, "ana"),
        ("twin1", "twin1 gpu", Some("7001"), "ana"),
        ("twin2", "twin2", Some("7001"), "bob"),
        ("gpu", "gpu", Some("7002"), "bob"),
        ("gpu elsewhere", "gpu", None, "di"),
        ("own", "own", Some("7003"), ""),
    ] {
        let names = words(names);
        let group = Group {
            name: names[0],
            aliases: names[1..].into(),
            gid: gid.map(str::as_bytes),
            member_dns: words(members),
            ..Group::default()
        };
        push(dn, Body::Group(group));
    }
    entries
}

fn edition(head: &str) -> Edition {
    let built = tables::build(&entries(), &Rules::of(&config(head)));
    built.unwrap().edition
}

fn verdict(edition: &Edition, file: &AccessFile, user: Key, service: &str, now: u64) -> Verdict {
    let (payload, service) = (file.to_payload(), service.as_bytes());
    login::verdict(
        edition.snapshot.snapshot(),
        Some(payload.snapshot()),
        user,
        Login { service, now },
    )
}

/// Who gets in on a node with its `own` rules that follows this head. Both access files must agree,
/// and so must the form that the facts take under a pin.
#[track_caller]
fn admitted(head: &str, own: &str, host: &str, service: &str) -> String {
    let (own, host, latest) = (config(own).access, Host::named(host), edition(head));
    let policy = Policy {
        own: Some(&own),
        host: Some(&host),
    };
    let mut answers = Vec::new();
    for edition in [pin::with_earlier_names(&latest, &latest), latest] {
        let private = AccessFile::compile(&edition, policy);
        for file in [private.public(NOW), private] {
            let gets_in = |name: &&str| {
                verdict(&edition, &file, Key::Name(name.as_bytes()), service, NOW)
                    == Verdict::Admitted
            };
            answers.push(Vec::from_iter(USERS.into_iter().filter(gets_in)).join(" "));
        }
    }
    answers.dedup();
    assert_eq!(answers.len(), 1, "{answers:?}");
    answers.remove(0)
}

#[test]
fn groups_count_by_identity_at_any_depth_with_or_without_a_gid() {
    for (list, expected) in [
        ("allow_groups = ['outer']", "ana"),
        ("allow_groups = ['second']", "ana"),
        ("deny_groups = ['inner']", "bob cy di"),
        ("allow_groups = ['twin2']", "bob"),
        ("allow_groups = ['own']", "cy"),
        ("allow_groups = ['gpu']", "bob"),
        ("deny_groups = ['gpu']", "ana cy"),
        ("allow_groups = ['unknown']", ""),
        (
            "allow_groups = ['outer']\nallow_users = ['di', 'cy']\ndeny_users = ['cy']",
            "ana di",
        ),
    ] {
        let rules = format!("[access]\n{list}\n");
        assert_eq!(
            admitted(&rules, "", "n1", "sshd"),
            expected,
            "the head's {list}"
        );
        assert_eq!(
            admitted("", &rules, "n1", "sshd"),
            expected,
            "the node's {list}"
        );
    }
}

#[test]
fn another_source_that_folds_case_admits_nobody_more() {
    let two = "[[source]]\nname = 'a'\nkind = 'ldap'\nservers = ['ldap://a']\n\
        [[source]]\nname = 'b'\nkind = 'ldap'\nservers = ['ldap://b']\n\
        [source.accounts]\nfold_case = true\n";
    for (list, expected) in [
        ("allow_users = ['ana', 'Bob']", "ana"),
        ("allow_users = ['Bob']", ""),
        ("allow_groups = ['inner']", "ana"),
        ("allow_groups = ['Inner']", ""),
        ("allow_groups = ['own', 'Outer']", "cy"),
        ("deny_users = ['Ana']\ndeny_groups = ['OWN']", "bob di"),
    ] {
        let own = format!("[access]\n{list}");
        assert_eq!(admitted(two, &own, "n1", "sshd"), expected, "{list}");
    }
}

#[test]
fn settings_that_change_the_served_groups_change_no_verdict() {
    let rules = "[access]\nallow_groups = ['own', 'outer']\n";
    for accounts in [
        "override_gid = 7000",
        "exclude_groups = ['own', 'outer']",
        "list_members = false",
    ] {
        let head = format!("[accounts]\n{accounts}\n");
        assert_eq!(admitted(&head, rules, "n1", "sshd"), "ana cy", "{accounts}");
    }
}

#[test]
fn rules_restrict_only_the_hosts_and_services_that_they_name() {
    let head = "[access]\nscope = 'host'\nallow_users = ['di']\n\
                [[access.rules]]\nhosts = ['gpu[01-16]']\ngroups = ['gpu']\nservices = ['sshd']\n\
                [[access.rules]]\nhosts = ['gpu01', 'viz*']\nusers = ['ana']\n";
    for (host, service, expected) in [
        ("n1", "sshd", "ana bob cy di"),
        ("gpu02", "sshd", "bob"),
        ("gpu02", "cron", "ana bob cy di"),
        ("gpu01.example.org", "sshd", "ana bob"),
        ("gpu01", "cron", "ana"),
        ("viz3", "su", "ana"),
    ] {
        assert_eq!(
            admitted(head, "", host, service),
            expected,
            "{host} {service}"
        );
    }
    assert_eq!(admitted(head, head, "n1", "sshd"), "di");
}

#[test]
fn host_and_service_values_refuse_by_default_and_a_negation_wins() {
    let by_host = "[access]\nby_host = true\n";
    assert_eq!(admitted(by_host, "", "gpu01", "sshd"), "bob");
    assert_eq!(admitted("", by_host, "other", "sshd"), "ana di");
    for (service, expected) in [("sshd", "ana bob"), ("su", ""), ("cron", "ana di")] {
        assert_eq!(
            admitted("[access]\nby_service = true\n", "", "n1", service),
            expected
        );
    }
}

#[test]
fn the_public_file_tells_no_cause_and_no_date() {
    let edition = edition("");
    let mut file = AccessFile::compile(&edition, Policy::default());
    assert!(file.public(NOW) == AccessFile::default());
    assert_eq!(file.next_change(NOW), Some(NOW + 10));
    let bob = |file: &AccessFile| verdict(&edition, file, Key::Name(b"bob"), "sshd", NOW + 10);
    assert_eq!(bob(&file), Verdict::Refused(Refusal::Expired));
    assert_eq!(
        bob(&file.public(NOW + 10)),
        Verdict::Refused(Refusal::Withheld)
    );

    let expired = file.public(NOW + 10);
    file.add_blocks(
        &Blocks::from_iter([Block::undated(b"bob", Some(&edition.snapshot))]),
        Some(&edition.snapshot),
    );
    assert!(
        file.public(NOW + 10) == expired,
        "a block looks like any other refusal"
    );
}

#[test]
fn a_block_is_on_the_person() {
    let edition = edition("");
    let block = |name: &str, uid| Block::new(name.as_bytes(), Some(uid), 10, "");
    // The person who was al is now cy, eve is deleted, and di has a new uid.
    let blocks = Blocks::from_iter([block("al", 5003), block("eve", 6000), block("di", 6001)]);
    let mut file = AccessFile::compile(&edition, Policy::default());
    file.add_blocks(&blocks, Some(&edition.snapshot));
    let is_blocked =
        |key| verdict(&edition, &file, key, "su", NOW) == Verdict::Refused(Refusal::Blocked);
    for key in [
        Key::Name(b"cy"),
        Key::Name(b"eve"),
        Key::Id(6000),
        Key::Name(b"di"),
    ] {
        assert!(is_blocked(key), "{key:?}");
    }
    assert!(!is_blocked(Key::Name(b"ana")) && !is_blocked(Key::Id(6002)));
    assert_eq!(
        file.admitted(&edition.snapshot, NOW),
        edition.snapshot.snapshot().count(Table::Users) - 2
    );
}

#[test]
fn rules_of_a_later_release_admit_nobody() {
    let mut writer = nsswarm_proto::snapshot::Writer::default();
    let json = serde_json::to_string(&SharedRules::default()).unwrap();
    let json = json.replace("\"lockout\"", "\"by_moon\":true,\"lockout\"");
    writer.record(nsswarm_proto::Section::Rules, b"rules", 0, json.as_bytes());
    let logins = crate::Payload::of(&writer).unwrap();
    let edition = edition("").with_sidecar(crate::Sidecar::Logins, Some(logins.into()));
    let file = AccessFile::compile(&edition, Policy::default());
    assert_eq!(file.refusal(b"ana", NOW), Some(Refusal::NoData));
}
