//! What sites set: where to search, which attributes to read, and the account rules.

use nsswarm_lab::command::write_private;
use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::slapd::{ADMIN_DN, Tls};
use nsswarm_lab::*;

use crate::common::*;

const PASSWD: [&str; 3] = [
    "ana:*:5001:800:Ana:/home/ana:/bin/bash",
    "bob:*:5002:800:Bob:/home/bob:/bin/tcsh",
    "old:*:400:800:Old:/home/old:/bin/sh",
];
const GROUP: [&str; 4] = [
    "staff:*:800:",
    "eng:*:801:ana,bob",
    "ops:*:802:ana",
    "legacy:*:401:ana",
];

fn user_in(unit: &str, name: &str, uid: u32) -> Entry {
    let mut entry = User::new(name, uid, 800).entry();
    entry.dn = format!("uid={name},ou={unit},{BASE}");
    entry
}

#[test]
fn bases_scopes_and_filters_hold_for_fetches_and_misses() {
    sandbox::test(|| {
        let deeper = Entry::new(format!("ou=gone,ou=people,{BASE}"))
            .with("objectClass", "organizationalUnit");
        let mut stray = Group::new("stray", 803, &["ana"]).entry();
        stray.dn = format!("cn=stray,ou=other,{BASE}");
        let slapd = Slapd::start(&directory(&[
            ldif::unit("visitors"),
            ldif::unit("other"),
            deeper.with("ou", "gone"),
            user_in("people", "ana", 5001),
            user_in("visitors", "ana", 6001),
            user_in("people", "bob", 5002),
            user_in("people", "locked", 5003).replacing("loginShell", "/bin/false"),
            user_in("gone,ou=people", "left", 5004),
            user_in("other", "outsider", 5005),
            Group::new("eng", 801, &["ana"]).entry(),
            Group::new("hidden", 802, &["ana"])
                .entry()
                .with("description", "private"),
            stray,
        ]));
        let searches = format!(
            "[source.users]\nbases = [\"ou=visitors,{BASE}\", \"ou=people,{BASE}\"]\nscope = \"onelevel\"\n\
             filter = \"(&(objectClass=posixAccount)(!(loginShell=/bin/false)))\"\n\
             [source.groups]\nbases = [\"ou=groups,{BASE}\", \"OU=Groups,{BASE}\"]\n\
             filter = \"(&(objectClass=posixGroup)(!(description=private)))\"\n"
        );
        let daemon = serve(&(slapd.source() + &searches + ON_MISS));
        for name in [
            "locked", "left", "outsider", "5003", "hidden", "stray", "803",
        ] {
            assert_eq!(
                [getent("passwd", name), getent("group", name)],
                [None, None],
                "{name}"
            );
        }
        assert!(daemon.nsswarm(&["refresh", "--user", "ana"]).succeeded());
        assert_eq!(
            field(&found("passwd", "ana"), 2),
            "6001",
            "the earlier base wins"
        );
        assert_eq!(
            [names("passwd"), names("group")],
            [vec!["ana", "bob"], vec!["eng"]]
        );
        assert_eq!(groups_of("ana"), Some(vec![800, 801]));
    });
}

#[test]
fn attributes_can_be_renamed() {
    sandbox::test(|| {
        let user = |name: &str, uid: &str| {
            let entry = User::new(&format!("not-{name}"), 1, 1)
                .entry()
                .with("givenName", name);
            let entry = entry
                .with("employeeNumber", uid)
                .with("departmentNumber", "800")
                .with("displayName", "Näme");
            entry
                .with("roomNumber", "/users/x")
                .with("title", "/bin/zsh")
        };
        let group = Group::new("not-eng", 1, &["nobody"])
            .entry()
            .with("ou", "eng")
            .with("street", "801");
        let group = group
            .with("description", "local")
            .with("seeAlso", &user("ana", "5001").dn);
        let slapd = Slapd::start(&directory(&[user("ana", "5001"), group]));
        let attributes = "[source.users.attributes]\nname = \"givenName\"\nuid = \"employeeNumber\"\n\
            gid = \"departmentnumber\"\ngecos = \"displayName\"\nhome = \"roomNumber\"\nshell = \"title\"\n\
            [source.groups.attributes]\nname = \"ou\"\ngid = \"street\"\nmember_name = \"description\"\n\
            member_dn = \"seeAlso\"\n";
        let _daemon = serve(&(slapd.source() + attributes + ON_MISS));
        assert_eq!(
            found("passwd", "ana"),
            "ana:*:5001:800:Näme:/users/x:/bin/zsh"
        );
        assert_eq!(members("801"), ["ana", "local"]);
        assert_eq!(names("group"), ["eng"]);
        slapd.apply(joined(&[user("bob", "5002"), user("cy", "5003")]));
        assert_eq!(
            [
                field(&found("passwd", "bob"), 2),
                field(&found("passwd", 5003), 0)
            ],
            ["5002", "cy"]
        );
    });
}

#[test]
fn home_and_shell_can_be_overridden() {
    sandbox::test(|| {
        let settings =
            "[accounts]\noverride_home = \"/scratch/%U/%u\"\noverride_shell = \"/bin/dash\"\n";
        on_each_source(&PASSWD, &GROUP, settings, |_, _| {
            assert_eq!(
                found("passwd", "bob"),
                "bob:*:5002:800:Bob:/scratch/5002/bob:/bin/dash"
            );
        });
    });
}

#[test]
fn hidden_member_lists_leave_group_lists_whole() {
    sandbox::test(|| {
        on_each_source(
            &PASSWD,
            &GROUP,
            "[accounts]\nlist_members = false\n",
            |_, _| {
                assert_eq!(found("group", "eng"), "eng:*:801:");
                assert_eq!(groups_of("ana"), Some(vec![401, 800, 801, 802]));
            },
        );
    });
}

#[test]
fn excluded_accounts_and_low_ids_are_left_out_everywhere() {
    sandbox::test(|| {
        let settings =
            "[accounts]\nmin_id = 500\nexclude_users = [\"bob\"]\nexclude_groups = [\"ops\"]\n";
        on_each_source(&PASSWD, &GROUP, settings, |_, _| {
            assert_eq!(
                [names("passwd"), names("group")],
                [vec!["ana"], vec!["eng", "staff"]]
            );
            assert_eq!([getent("passwd", 5002), getent("group", 802)], [None, None]);
            assert_eq!(members("eng"), ["ana"]);
            assert_eq!(groups_of("ana"), Some(vec![800, 801]));
            assert_eq!(found("initgroups", "bob").trim(), "bob");
        });
    });
}

#[test]
fn private_groups_are_those_of_sssd() {
    sandbox::test(|| {
        let answers = || {
            let groups = ["ana", "5001", "eng"].map(|key| found("group", key));
            (
                groups,
                found("passwd", "ana"),
                groups_of("ana"),
                groups_of("old"),
            )
        };
        let source = Source::start(Kind::Ldap, &PASSWD, &GROUP);
        let mut sssd =
            peers::sssd(&(peers::sssd_config("ldap://127.0.0.1") + "auto_private_groups = true\n"));
        nsswitch("files sss");
        let theirs = answers();
        assert_eq!(theirs.1, "ana:*:5001:5001:Ana:/home/ana:/bin/bash");
        sssd.terminate();
        drop(source);
        on_each_source(
            &PASSWD,
            &GROUP,
            "[accounts]\nprivate_groups = true\n",
            |_, _| assert_eq!(answers(), theirs),
        );
    });
}

#[test]
fn unusable_secrets_are_refused_by_check_with_the_cure() {
    sandbox::test(|| {
        let pki = Pki::new("site");
        let (one, other) = (pki.issue("one", "DNS:one"), pki.issue("other", "DNS:other"));
        write_private("/etc/empty", "\r\n");
        let bind = |file: &str| format!("bind_dn = {ADMIN_DN:?}\nbind_password_file = {file:?}\n");
        let client = |key| {
            format!(
                "client_cert_file = {:?}\nclient_key_file = {key:?}\n",
                one.cert_file
            )
        };
        for (settings, words) in [
            (bind("/etc/empty"), "/etc/empty is empty"),
            (
                bind("/etc/missing"),
                "cannot read bind_password_file /etc/missing",
            ),
            (
                "ca_file = \"/etc/empty\"\n".to_owned(),
                "yields no certificate",
            ),
            (client(&other.key_file), "matching pair"),
            (client(&one.cert_file), "holds no usable key"),
            (
                "[source.users.attributes]\nname = \"uid=*)(cn\"\n".to_owned(),
                "no attribute name",
            ),
        ] {
            write(
                daemon::CONFIG,
                slapd::source(&["ldaps://localhost"]) + &settings,
            );
            let check = Host::local().nsswarm(&["check"]);
            assert!(
                !check.succeeded() && check.text().contains(words),
                "{settings}: {check:?}"
            );
        }
    });
}

#[test]
fn skipping_certificate_checks_warns_once() {
    sandbox::test(|| {
        let options = SlapdOptions {
            tls: Some(Tls::new(&Pki::new("site"))),
            ..SlapdOptions::default()
        };
        let slapd = Slapd::start_with(&Site::generate(10).ldif(), options);
        let source = slapd::source(&[&slapd.ldaps_uri(), "ldaps://127.0.0.1"]);
        let daemon = serve(&(source + "verify_certificate = false\n" + MANUAL));
        daemon.refresh();
        assert_eq!(names("passwd").len(), 10);
        assert_eq!(
            daemon.log().matches("verify_certificate = false").count(),
            1
        );
    });
}
