//! A FreeIPA tree, written as one line for each entry.
//!
//! A line is a reference such as `user:ana`, and then words. `@other` puts the entry in the second
//! source. `KEY=VALUE` is an attribute, and a further reference is a member.

use std::collections::BTreeMap;

use nsswarm_proto::Key;
use nsswarm_proto::login::{self, Login, Verdict};

use crate::Edition;
use crate::access::{AccessFile, CompiledAccess, Policy, Stops};
use crate::config::Config;
use crate::entries::{Body, Entries, Entry, Group, Object, ObjectClass, User};
use crate::merge::push_tagged;
use crate::packed::SourceId;
use crate::tables::{self, Built, Rules};

pub(super) const NOW: u64 = 1000;
pub(super) const HBAC: &str = "[access]\nhbac = true\n";

pub(super) fn config(text: &str) -> Config {
    let source = "kind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\nnesting = 1\n";
    let sources = format!("[[source]]\nname = 'ipa'\n{source}[[source]]\nname = 'other'\n{source}");
    Config::parse(&format!("{sources}{text}")).unwrap()
}

fn dn(reference: &str) -> String {
    let (kind, name) = reference.split_once(':').unwrap();
    let (attribute, container) = match kind {
        "user" => ("uid", "users,cn=accounts"),
        "group" => ("cn", "groups,cn=accounts"),
        "stray" => ("cn", "elsewhere"),
        "host" => ("fqdn", "computers,cn=accounts"),
        "hosts" => ("cn", "hostgroups,cn=accounts"),
        "service" => ("cn", "hbacservices,cn=hbac"),
        "services" => ("cn", "hbacservicegroups,cn=hbac"),
        _ => ("ipauniqueid", "hbac"),
    };
    format!("{attribute}={name},cn={container},dc=example,dc=org").to_lowercase()
}

pub(super) fn entries(text: &str) -> Entries {
    let (mut entries, rules) = (Entries::default(), Rules::of(&config("")));
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        push(line, &rules, &mut entries);
    }
    entries
}

fn push(line: &str, rules: &Rules, entries: &mut Entries) {
    let mut words = line.split_whitespace();
    let reference = words.next().unwrap();
    let (kind, name) = reference.split_once(':').unwrap();
    let source = SourceId(line.contains("@other").into());
    let mut values = BTreeMap::from([("cn", vec![name.to_owned()])]);
    if kind == "rule" {
        values.insert("ipaEnabledFlag", vec!["TRUE".into()]);
        values.insert("accessRuleType", vec!["allow".into()]);
    }
    for word in words.filter(|&word| word != "@other") {
        if let Some((key, value)) = word.split_once('=') {
            values.insert(key, vec![value.into()]);
            continue;
        }
        let key = match &word[..4] {
            _ if kind != "rule" => "member",
            "host" => "memberHost",
            "serv" => "memberService",
            _ => "memberUser",
        };
        values.entry(key).or_default().push(dn(word));
    }
    let all = |key| Vec::from_iter(values.get(key).into_iter().flatten().map(String::as_bytes));
    let one = |key| all(key).first().copied();
    let object = |class| {
        let attributes = values.keys().map(|&key| (key, all(key))).collect();
        Body::Object(Object { class, attributes })
    };
    let body = match kind {
        "user" => Body::User(User {
            name: one("cn").unwrap(),
            uid: one("uid").unwrap(),
            gid: one("gid").unwrap_or(b"9000"),
            ..User::default()
        }),
        "group" | "stray" => Body::Group(Group {
            name: one("cn").unwrap(),
            gid: one("gid"),
            member_dns: all("member"),
            ..Group::default()
        }),
        "host" => object(ObjectClass::Host),
        "hosts" => object(ObjectClass::HostGroup),
        "service" => object(ObjectClass::HbacService),
        "services" => object(ObjectClass::HbacServiceGroup),
        _ => object(ObjectClass::HbacRule),
    };
    let dn = dn(reference);
    let entry = Entry {
        normalised_dn: dn.as_bytes(),
        ..Entry::keyed(dn.as_bytes(), body)
    };
    let mut own = Entries::default();
    own.push(&entry);
    push_tagged(source, &own, own.packed().next().unwrap(), rules, entries);
}

pub(super) fn build(text: &str, head: &str) -> Built {
    tables::build(&entries(text), &Rules::of(&config(head))).unwrap()
}

pub(super) fn compile(edition: &Edition, policy: Policy) -> CompiledAccess {
    let file = AccessFile::compile(edition, policy);
    CompiledAccess::of(file, Some(&edition.snapshot), &Stops::default(), NOW)
}

/// The names of the users who get in, in the order of their uids. Both access files must agree.
#[track_caller]
pub(super) fn admitted_by(files: &CompiledAccess, edition: &Edition, service: &str) -> String {
    let (snapshot, service) = (&edition.snapshot, service.as_bytes());
    let [public, private] = files.payloads.each_ref().map(|file| {
        let mut names = Vec::new();
        for user in snapshot.records(nsswarm_proto::Table::Users) {
            let (key, login) = (Key::Name(user.name()), Login { service, now: NOW });
            if login::verdict(snapshot.snapshot(), Some(file.snapshot()), key, login)
                == Verdict::Admitted
            {
                names.push(String::from_utf8_lossy(user.name()));
            }
        }
        names.join(" ")
    });
    assert_eq!(public, private);
    if service == b"sshd" {
        assert_eq!(files.admitted(snapshot), private.split_whitespace().count());
    }
    private
}
