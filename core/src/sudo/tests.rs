//! From entries to the text of the file. The lab's suite `sudo` puts such files to real sudo.

mod accounts;
mod names;
mod overrides;
mod rules;

use super::*;
use crate::config::Config;
use crate::entries::{
    Body, Entries, Entry, Group, Netgroup, Object, ObjectClass, Override, Target, User,
};
use crate::merge::{Merge, Placed, ReplicaChange};
use crate::packed::SourceId;
use crate::tables::{self, Rules};

/// 2030-01-01.
const NOW: u64 = 1_893_456_000;
const SOURCE: &str =
    "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\nnesting = 0\n[sudo]\n";
/// One entry to a line, as `entries` reads them.
const PEOPLE: &str = "user ana 5001 100\nuser bob 5002 100\nuser cy 5003 7001\n\
    group staff 7001 ana\ngroup inner - bob\ngroup outer 7002 inner\n";

fn dn(name: &str, is_user: bool) -> String {
    match is_user {
        true => format!("uid={name},cn=users,cn=accounts,o=x"),
        false => format!("cn={name},cn=groups,cn=accounts,o=x"),
    }
}

/// Each line is one of these:
/// - `user NAME UID[<ORIGINAL] GID [ORIGINAL]`
/// - `group NAME[<ORIGINAL or =SECOND] GID MEMBER…`
/// - `netgroup NAME MEMBERS`
/// - an override, as `change` reads it
/// - a class and a name, and then `|attribute=value` for each value
///
/// A role is for all hosts unless it names some. `~` in a value is a line feed, and `␣` in a name
/// is a space.
fn entries(text: &str) -> Entries {
    let mut entries = Entries::default();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let line = line.replace('~', "\n");
        let mut parts = line.split('|');
        let words = parts.next().unwrap().split(' ');
        let words = Vec::from_iter(words.map(|it| it.replace('␣', " ")));
        let words = Vec::from_iter(words.iter().map(String::as_str));
        let name = words[1].as_bytes();
        let members = words[2..].join(" ");
        let member_dns = Vec::from_iter(
            words
                .iter()
                .skip(3)
                .flat_map(|it| [dn(it, true), dn(it, false)]),
        );
        let mut key = words[1].to_owned();
        let body = match words[0] {
            "user" => {
                key = dn(words[1], true);
                let (uid, original_uid) = words[2].split_once('<').unwrap_or((words[2], ""));
                Body::User(User {
                    name,
                    uid: uid.as_bytes(),
                    original_uid: original_uid.parse().ok(),
                    gid: words[3].as_bytes(),
                    aliases: words[4..].iter().map(|it| it.as_bytes()).collect(),
                    original_name: words.get(4).map(|it| it.as_bytes()),
                    ..User::default()
                })
            }
            "group" => {
                key = dn(words[1], false);
                let mut names = words[1].split(['<', '=']).map(str::as_bytes);
                let (name, alias) = (names.next().unwrap(), names.next());
                Body::Group(Group {
                    name,
                    aliases: Vec::from_iter(alias),
                    original_name: alias.filter(|_| words[1].contains('<')),
                    gid: (words[2] != "-").then_some(words[2].as_bytes()),
                    member_dns: member_dns.iter().map(String::as_bytes).collect(),
                    ..Group::default()
                })
            }
            "override" => {
                key = line.clone();
                Body::Override(change(&words))
            }
            "netgroup" => Body::Netgroup(Netgroup {
                name,
                members: members.as_bytes(),
            }),
            class => Body::Object(object(class, name, parts)),
        };
        entries.push(&Entry {
            normalised_dn: key.as_bytes(),
            ..Entry::keyed(key.as_bytes(), body)
        });
    }
    entries
}

/// `words` are `override`, a user or a `%group`, and then `name`, `uid` or `gid` with its value.
fn change<'a>(words: &[&'a str]) -> Override<'a> {
    let value = |field| (words[2] == field).then_some(words[3].as_bytes());
    Override {
        target: Target::Name(words[1].trim_start_matches('%').as_bytes(), None),
        is_of_group: words[1].starts_with('%'),
        name: value("name"),
        uid: value("uid"),
        gid: value("gid"),
        ..Override::default()
    }
}

fn object<'a>(class: &str, name: &'a [u8], values: impl Iterator<Item = &'a str>) -> Object<'a> {
    let mut attributes = BTreeMap::from([("cn", vec![name])]);
    for value in values {
        let (attribute, value) = value.split_once('=').unwrap();
        attributes
            .entry(attribute)
            .or_default()
            .push(value.as_bytes());
    }
    let (class, attribute, value) = match class {
        "role" if name == b"defaults" => (ObjectClass::SudoRole, "cn", name),
        "role" => (ObjectClass::SudoRole, "sudoHost", &b"ALL"[..]),
        "rule" => (ObjectClass::SudoRule, "ipaEnabledFlag", &b"TRUE"[..]),
        "host" => (ObjectClass::Host, "fqdn", name),
        "hostgroup" => (ObjectClass::HostGroup, "cn", name),
        "command" => (ObjectClass::SudoCommand, "cn", name),
        _ => (ObjectClass::SudoCommandGroup, "cn", name),
    };
    attributes.entry(attribute).or_insert(vec![value]);
    let attributes = attributes.into_iter().collect();
    Object { class, attributes }
}

fn edition_with(settings: &str, text: &str) -> Edition {
    let source = if settings.starts_with("[[source]]") {
        ""
    } else {
        SOURCE
    };
    let config = Config::parse(&format!("{source}{settings}")).unwrap();
    let rules = Rules::of(&config);
    let entries = entries(text);
    let change = ReplicaChange {
        source: SourceId::FIRST,
        entries: &entries,
        removed: &Entries::default(),
        put: &entries,
    };
    let empty = Merge::new(&rules, Vec::new(), Placed::new());
    let merge = empty.after(&change, &|_| false, &rules).merge;
    tables::build(merge.entries(), &rules).unwrap().edition
}

/// The uids that a value of `sudoUser` grants to, and those that it denies. Its negation must
/// except the same as it denies, and a pin of the same edition must change nothing.
#[track_caller]
fn reach(settings: &str, people: &str, value: &str) -> [String; 2] {
    let users = |values: &str| {
        let edition = edition_with(settings, &format!("{people}\nrole a|{values}"));
        let file = render(&edition);
        let pinned = crate::pin::with_earlier_names(&edition, &edition);
        assert_eq!(render(&pinned).text, file.text, "{values}");
        let line = lines(&file).pop().unwrap_or_default();
        line.split(" ALL = ")
            .next()
            .unwrap()
            .replace(['#', ','], "")
    };
    let denied = users(&format!("sudoUser={value}|sudoCommand=!ALL"));
    let all_but = users(&format!("sudoUser=ALL|sudoUser=!{value}|sudoCommand=ALL"));
    let excepted = Vec::from_iter(all_but.split(" !").skip(1));
    assert_eq!(excepted.join(" "), denied, "!{value}");
    [users(&format!("sudoUser={value}|sudoCommand=ALL")), denied]
}

/// The run-as part of the line that grants, if there is one.
fn granted_target(settings: &str, people: &str, target: &str) -> Option<String> {
    let rule = format!("role a|sudoUser=ALL|sudoCommand=ALL|{target}");
    let file = render(&edition_with(settings, &format!("{people}\n{rule}")));
    let (_, rest) = file.text.split_once('(')?;
    Some(rest.split_once(')')?.0.into())
}

fn edition(rules: &str) -> Edition {
    edition_with("", &format!("{PEOPLE}{rules}"))
}

/// The file of the host `n1.example.org`, whose `Node` is as `change` leaves it.
fn render_with<'a>(edition: &Edition, change: impl FnOnce(&mut Node<'a>)) -> Sudoers {
    let mut node = Node {
        host: Box::leak(Box::new(Host::named("n1.example.org"))),
        nis_domain: None,
        blocks: Box::leak(Box::default()),
        local_users: &[],
        local_groups: &[],
        now: NOW,
    };
    change(&mut node);
    sudoers(edition, &node)
}

fn render(edition: &Edition) -> Sudoers {
    render_with(edition, |_| {})
}

/// The lines that are no comments.
fn lines(sudoers: &Sudoers) -> Vec<&str> {
    sudoers
        .text
        .lines()
        .filter(|line| !line.starts_with("# "))
        .collect()
}

#[track_caller]
fn assert_lines(rules: &str, expected: &[&str]) {
    assert_eq!(lines(&render(&edition(rules))), expected, "{rules}");
}
