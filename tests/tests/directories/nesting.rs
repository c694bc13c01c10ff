//! rfc2307bis: members by DN, and groups in groups.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

fn user(name: &str, uid: u32) -> Entry {
    User::new(name, uid, 800).entry()
}

fn user_dn(name: &str) -> String {
    format!("uid={name},ou=people,{BASE}")
}

fn group_dn(name: &str) -> String {
    format!("cn={name},ou=groups,{BASE}")
}

fn group(name: &str, gid: Option<u32>, users: &[&str], groups: &[&str]) -> Entry {
    let members = users
        .iter()
        .map(|name| user_dn(name))
        .chain(groups.iter().map(|name| group_dn(name)));
    let entry = Entry::new(group_dn(name)).with("objectClass", "groupOfNames");
    let entry = entry
        .with_all("objectClass", gid.map(|_| "posixGroup"))
        .with("cn", name)
        .with_all("member", members);
    entry.with_all("gidNumber", gid.map(|gid| gid.to_string()))
}

fn moved(mut entry: Entry, dn: &str) -> Entry {
    entry.dn = format!("{dn},{BASE}");
    entry
}

#[test]
fn cycles_end_and_a_group_without_a_gid_only_passes_members_on() {
    sandbox::test(|| {
        let entries = [
            user("ana", 5001),
            user("bob", 5002),
            group("g1", Some(801), &[], &["mid"]),
            group("mid", None, &["ana"], &["g2"]),
            group("g2", Some(802), &["bob"], &["g1", "g2"]),
        ];
        let slapd = Slapd::start_with(&directory(&entries), bis());
        for (nesting, g1, g2) in [
            (0, "", "bob"),
            (1, "ana", "bob"),
            (2, "ana,bob", "ana,bob"),
            (255, "ana,bob", "ana,bob"),
        ] {
            let daemon = serve(&format!("{}nesting = {nesting}\n{MANUAL}", slapd.source()));
            assert_eq!(
                Host::local().getent_all("group"),
                [format!("g1:*:801:{g1}"), format!("g2:*:802:{g2}")]
            );
            for name in ["ana", "bob"] {
                let held = [(800, name), (801, g1), (802, g2)]
                    .into_iter()
                    .filter(|(_, list)| list.contains(name));
                assert_eq!(
                    groups_of(name),
                    Some(held.map(|(gid, _)| gid).collect()),
                    "{name} at {nesting}"
                );
            }
            assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 0);
        }
    });
}

#[test]
fn default_depth_is_that_of_sssd() {
    sandbox::test(|| {
        let mut entries = vec![user("ana", 5001), group("n0", Some(900), &["ana"], &[])];
        entries.extend((1..5).map(|at| {
            group(
                &format!("n{at}"),
                Some(900 + at),
                &[],
                &[&format!("n{}", at - 1)],
            )
        }));
        let slapd = Slapd::start_with(&directory(&entries), bis());
        let _sssd = peers::sssd(&(peers::sssd_config(&slapd.uri()) + "ldap_schema = rfc2307bis\n"));
        nsswitch("files sss");
        let theirs = groups_of("ana");
        let _daemon = serve(&(slapd.source() + MANUAL));
        assert_eq!(
            [groups_of("ana"), theirs],
            [
                Some(vec![800, 900, 901, 902]),
                Some(vec![800, 900, 901, 902])
            ]
        );
        assert_eq!([members("n2"), members("n3")], [vec!["ana"], vec![]]);
    });
}

#[test]
fn members_are_compared_as_dns_and_named_by_their_entries() {
    sandbox::test(|| {
        let jane = moved(
            user("jdoe", 5003).replacing("cn", "Doe, Jane"),
            r"cn=Doe\, Jane,ou=people",
        );
        let spellings = [
            "UID=ANA, OU=People, DC=Example, DC=Org",
            r"cn=doe\2c  JANE,ou=people,dc=example,dc=org",
        ];
        let eng = group("eng", Some(801), &["ghost"], &[])
            .with_all("member", spellings)
            .with_all(
                "uniqueMember",
                [user_dn("bob") + "#'0101'B", user_dn("ana")],
            )
            .with_all("memberUid", ["ana", "local"]);
        let slapd = Slapd::start_with(
            &directory(&[user("ana", 5001), user("bob", 5002), jane, eng]),
            bis(),
        );
        for (attributes, expected) in [
            ("", &["ana", "bob", "jdoe", "local"][..]),
            ("member_name = \"\"\n", &["ana", "bob", "jdoe"]),
            ("member_dn = \"\"\n", &["ana", "local"]),
        ] {
            let _daemon =
                serve(&(slapd.source() + "[source.groups.attributes]\n" + attributes + MANUAL));
            assert_eq!(members("eng"), expected);
            assert_eq!(
                groups_of("jdoe").unwrap().contains(&801),
                expected.contains(&"jdoe")
            );
        }
    });
}

#[test]
fn freeipa_accounts_are_served_once_from_the_suffix() {
    sandbox::test(|| {
        let folders = [
            "accounts",
            "users,cn=accounts",
            "groups,cn=accounts",
            "compat",
            "users,cn=compat",
        ];
        let folder = |path: &str| {
            let name = path.split(',').next().unwrap();
            Entry::new(format!("cn={path},{BASE}"))
                .with("objectClass", "organizationalRole")
                .with("cn", name)
        };
        let mut entries = Vec::from_iter(
            folders
                .into_iter()
                .chain(["groups,cn=compat", "ng,cn=compat"])
                .map(folder),
        );
        let real_group = |name, gid, member: &str| {
            let entry =
                group(name, gid, &[], &[]).with("member", format!("{member},cn=accounts,{BASE}"));
            moved(entry, &format!("cn={name},cn=groups,cn=accounts"))
        };
        let netgroup = Entry::new("")
            .with("objectClass", "nisNetgroup")
            .with("cn", "staff");
        entries.extend([
            moved(user("ana", 5001), "uid=ana,cn=users,cn=accounts"),
            real_group("ipausers", None, "uid=ana,cn=users"),
            real_group("eng", Some(801), "cn=ipausers,cn=groups"),
            moved(
                user("ana", 5001).replacing("gecos", "The copy"),
                "uid=ana,cn=users,cn=compat",
            ),
            moved(
                Group::new("eng", 801, &["ana"]).entry(),
                "cn=eng,cn=groups,cn=compat",
            ),
            moved(
                netgroup.with("nisNetgroupTriple", "(-,ana,)"),
                "cn=staff,cn=ng,cn=compat",
            ),
        ]);
        let slapd = Slapd::start_with(&directory(&entries), bis());
        let daemon = serve(&(slapd.source() + MANUAL));
        assert_eq!(
            Host::local().getent_all("passwd"),
            [User::new("ana", 5001, 800).line()]
        );
        assert_eq!(Host::local().getent_all("group"), ["eng:*:801:ana"]);
        assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 0);
        assert!(sh("getent -s warm netgroup staff").ends_with("(-,ana,)"));
    });
}

#[test]
fn miss_brings_a_user_with_nested_groups_and_a_group_with_its_new_members() {
    sandbox::test(|| {
        let entries = [
            user("ana", 5001),
            group("top", Some(801), &["ana"], &[]),
            group("ops", Some(804), &["ana"], &[]),
        ];
        let slapd = Slapd::start_with(&directory(&entries), bis());
        let daemon = serve(&(slapd.source() + ON_MISS));
        slapd.apply(joined(&[
            user("bob", 5002),
            group("mid", None, &["bob"], &[]),
        ]));
        slapd.modify(&group_dn("top"), "add", "member", &[&group_dn("mid")]);
        assert_eq!(groups_of("bob"), Some(vec![800, 801]));

        slapd.apply(joined(&[
            user("cy", 5003),
            group("in", None, &["cy"], &[]),
            group("new", Some(803), &[], &["in"]),
        ]));
        slapd.modify(&group_dn("ops"), "add", "member", &[&user_dn("cy")]);
        assert_eq!(found("group", 803), "new:*:803:cy");
        assert_eq!(groups_of("cy"), Some(vec![800, 803, 804]));

        slapd.modify(&group_dn("top"), "delete", "member", &[&group_dn("mid")]);
        assert!(daemon.nsswarm(&["refresh", "--user", "bob"]).succeeded());
        assert_eq!(groups_of("bob"), Some(vec![800]));
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn entry_that_is_both_a_user_and_a_group_stays_both() {
    sandbox::test(|| {
        let both = User::new("ana", 5001, 5001)
            .entry()
            .with("objectClass", "posixGroup");
        let slapd = Slapd::start_with(
            &directory(&[both, group("eng", Some(801), &["ana"], &[])]),
            bis(),
        );
        for source in [slapd.source(), slapd::source(&[&slapd.uri()])] {
            let daemon = serve(&(source + MANUAL));
            assert!(daemon.nsswarm(&["refresh", "--user", "ana"]).succeeded());
            assert_eq!(
                [names("passwd"), names("group")],
                [vec!["ana"], vec!["ana", "eng"]]
            );
        }
        let _daemon = serve(&(slapd.source() + MANUAL));
        assert_eq!(members("eng"), ["ana"]);
    });
}
