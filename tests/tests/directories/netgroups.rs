//! Netgroups, with glibc's `files` as the reference.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

const PASSWD: [&str; 3] = [
    "ana:*:5001:800:Ana:/home/ana:/bin/sh",
    "bob:*:5002:800:Bob:/home/bob:/bin/sh",
    "cy:*:5003:800:Cy:/home/cy:/bin/sh",
];
const NETGROUPS: [(&str, &str); 5] = [
    ("admins", "(-,ana,)"),
    ("staff", "(-,bob,) admins missing"),
    ("nodes", "(n1,-,cluster) (n2,,) loop"),
    ("loop", "(n3,-,) nodes loop"),
    ("anything", "(,,)"),
];

fn netgroup_file() -> String {
    NETGROUPS
        .map(|(name, members)| format!("{name} {members}\n"))
        .concat()
}

fn netgroup_entry(name: &str, members: &str) -> Entry {
    let entry = Entry::new(format!("cn={name},{BASE}"))
        .with("objectClass", "nisNetgroup")
        .with("cn", name);
    let attribute = |member: &str| {
        if member.starts_with('(') {
            "nisNetgroupTriple"
        } else {
            "memberNisNetgroup"
        }
    };
    members
        .split(' ')
        .fold(entry, |entry, member| entry.with(attribute(member), member))
}

fn source_with_netgroups(kind: Kind) -> Source {
    nsswitch("files");
    let mut source = Source::start(kind, &PASSWD, &["eng:*:801:ana"]);
    match &mut source {
        Source::Ldap(slapd) => slapd.apply(joined(
            &NETGROUPS.map(|(name, members)| netgroup_entry(name, members)),
        )),
        Source::Nis(ypserv) => ypserv.write_map("netgroup", &NETGROUPS),
        Source::Files => write(format!("{ACCOUNTS}/netgroup"), netgroup_file()),
    }
    source
}

/// Each netgroup's triples, and what innetgr says to some questions.
fn answers() -> (Vec<Option<Vec<String>>>, Vec<bool>) {
    let triples = |name| {
        let mut triples: Vec<_> = getent("netgroup", name)?
            .split('(')
            .map(|text| text.trim().to_owned())
            .collect();
        triples.sort();
        Some(triples)
    };
    let questions = [
        "staff * ana *",
        "admins * bob *",
        "nodes n3 * *",
        "nodes n1 * other",
        "anything a b c",
        "missing * * *",
    ];
    let innetgr = |question: &str| {
        command("getent")
            .arg("netgroup")
            .args(question.split(' '))
            .run()
            .ends_with("= 1")
    };
    (
        NETGROUPS
            .iter()
            .map(|(name, _)| *name)
            .chain(["missing"])
            .map(triples)
            .collect(),
        questions.map(innetgr).into(),
    )
}

#[test]
fn netgroups_from_each_source_are_those_of_files_on_both_routes() {
    sandbox::test(|| {
        write("/etc/netgroup", netgroup_file());
        let expected = answers();
        assert_eq!(expected.1, [true, false, true, false, true, false]);
        for kind in KINDS {
            let source = source_with_netgroups(kind);
            for mapped in [true, false] {
                let _daemon = serve(&format!(
                    "{}{MANUAL}[serve]\nmapped = {mapped}\n",
                    source.config()
                ));
                Host::local().nsswitch_lines(&[("netgroup", "warm")]);
                assert_eq!(answers(), expected, "mapped = {mapped}");
            }
        }
    });
}

#[test]
fn netgroup_file_may_have_continued_lines_and_spaces() {
    sandbox::test(|| {
        let source = source_with_netgroups(Kind::Files);
        let untidy = "# who\r\nadmins\t( - , ana , )\r\n\r\nstaff (-,bob,) \\\r\n  admins \\\n missing\nnodes (n1,-,cluster)(n2,,) loop\n";
        write(
            format!("{ACCOUNTS}/netgroup"),
            untidy.to_owned() + "loop (n3,-,) nodes loop\nanything (,,)",
        );
        write("/etc/netgroup", netgroup_file());
        let expected = answers();
        let _daemon = serve(&(source.config() + MANUAL));
        Host::local().nsswitch_lines(&[("netgroup", "warm")]);
        assert_eq!(answers(), expected);
    });
}

#[test]
fn edited_ldap_netgroup_lands_with_the_next_check() {
    sandbox::test(|| {
        let source = source_with_netgroups(Kind::Ldap);
        let Source::Ldap(slapd) = &source else {
            unreachable!()
        };
        let _daemon = serve(&(source.config() + CHECKING));
        Host::local().nsswitch_lines(&[("netgroup", "warm")]);
        slapd.modify(
            &format!("cn=admins,{BASE}"),
            "replace",
            "nisNetgroupTriple",
            &["(-,cy,)"],
        );
        until("the new triple", || {
            found("netgroup", "staff").contains("(-,cy,)")
        });
        assert!(!found("netgroup", "staff").contains("ana"));
    });
}

#[test]
fn compat_lines_choose_users_by_netgroup_without_ypbind() {
    sandbox::test(|| {
        let source = source_with_netgroups(Kind::Nis);
        let _daemon = serve(&(source.config() + MANUAL));
        sh("printf '%s\\n' +@admins +@staff::::::/bin/false >> /etc/passwd; echo + >> /etc/group");
        let compat = [
            ("passwd", "compat"),
            ("passwd_compat", "warm"),
            ("group", "compat"),
            ("group_compat", "warm"),
        ];
        Host::local().nsswitch_lines(&[&compat[..], &[("netgroup", "warm")]].concat());
        let bob = "bob:*:5002:800:Bob:/home/bob:/bin/false";
        assert_eq!(
            [found("passwd", "ana"), found("passwd", 5002)],
            [PASSWD[0], bob]
        );
        assert_eq!(
            [getent("passwd", "cy"), getent("passwd", 5003)],
            [None, None]
        );
        assert_eq!(groups_of("ana"), Some(vec![800, 801]));
        let listed = names("passwd");
        assert_eq!(
            ["ana", "bob", "cy", "root"].map(|name| listed.contains(&name.into())),
            [true, true, false, true]
        );
    });
}

#[test]
fn nested_netgroup_may_be_given_by_its_dn() {
    sandbox::test(|| {
        let entries = [
            netgroup_entry("inner", "(-,ana,)"),
            netgroup_entry("outer", &format!("cn=inner,{BASE}")),
        ];
        let slapd = Slapd::start(&(Site::generate(2).ldif() + &joined(&entries)));
        let _daemon = serve(&(slapd.source() + MANUAL));
        assert!(sh("getent -s warm netgroup outer").ends_with("(-,ana,)"));
    });
}
