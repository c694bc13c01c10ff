//! A real domain controller, with real sssd as the reference.

use nsswarm_lab::ldif::Entry;
use nsswarm_lab::samba::{self, BASE, DOMAIN_SID, DOMAIN_USERS, FIRST_ID, dn, group, user};
use nsswarm_lab::*;

use crate::common::*;

const MAPPED: &str = "id_mapping = true\n";
const USERS: [&str; 8] = [
    "ana",
    "BobK",
    "Éva",
    "jdoe",
    "off",
    "far",
    "NODE1$",
    "Administrator",
];

fn domain() -> Samba {
    let mut jane = user("jdoe", 2004)
        .with("displayName", "Not this")
        .with("homeDirectory", r"\\files\jdoe");
    jane.dn = dn(r"Doe\, Jane");
    let typed = |name, rid, kind, members| group(name, rid, members).replacing("groupType", kind);
    let universal = |name, rid, members| typed(name, rid, samba::UNIVERSAL, members);
    let ana = user("ana", 2001)
        .with("gecos", "Ana Alvarez")
        .with("loginShell", "/bin/zsh");
    Samba::start(&joined(&[
        ana.with("unixHomeDirectory", "/users/%u/%U")
            .with("uidNumber", "5001")
            .with("gidNumber", "800"),
        user("BobK", 2002),
        user("Éva", 2003),
        jane,
        user("off", 2005)
            .with("userAccountControl", "514")
            .with("accountExpires", "132224400000000000"),
        user("far", 200_007),
        user("NODE1$", 2006)
            .replacing("objectClass", "computer")
            .with("userAccountControl", "4096"),
        Entry::new(dn("contact")).with("objectClass", "contact"),
        group("Eng", 3001, &["ana", "BobK", "Éva", r"Doe\, Jane"]).with("gidNumber", "801"),
        typed("local", 3002, samba::DOMAIN_LOCAL, &["far"]),
        universal("n0", 3010, &["ana"]),
        universal("n1", 3011, &["n0"]),
        universal("n2", 3012, &["n1"]).with("gidNumber", "802"),
        universal("n3", 3013, &["n2"]),
        typed("list", 3020, samba::DISTRIBUTION, &["BobK"]).with("gidNumber", "803"),
        universal("above list", 3021, &["list"]),
        universal("above primary", 3030, &["Domain Users"]),
    ]))
}

/// What `ask` gets from an sssd that has just started. As its cache fills, sssd finds deeper
/// groups.
fn from_sssd<T>(samba: &Samba, settings: &str, ask: impl Fn() -> T) -> T {
    nsswitch("files sss");
    peers::clear_sssd_cache();
    let mut sssd = peers::sssd(&(samba.sssd_config() + settings));
    let answers = ask();
    sssd.terminate();
    answers
}

fn users() -> Vec<(String, Option<Vec<u32>>)> {
    USERS
        .iter()
        .map(|name| (found("passwd", name), groups_of(name)))
        .collect()
}

fn groups() -> Vec<Option<(String, String, Vec<String>)>> {
    let names = [
        "n0",
        "n1",
        "n2",
        "Eng",
        "local",
        "above list",
        "list",
        "Domain Users",
        "Administrators",
    ];
    names
        .map(|name| {
            getent("group", name).map(|line| (field(&line, 0), field(&line, 2), members(name)))
        })
        .into()
}

fn ids(rids: &[u32]) -> Option<Vec<u32>> {
    Some(rids.iter().map(|rid| FIRST_ID + rid).collect())
}

#[test]
fn users_and_groups_are_those_of_sssd() {
    sandbox::test(|| {
        let samba = domain();
        let nested = "ldap_use_tokengroups = False\n";
        let their_users = from_sssd(&samba, nested, users);
        let their_groups = from_sssd(&samba, nested, groups);
        let too_deep = from_sssd(&samba, nested, || found("group", "n3"));
        let daemon = serve(&(samba.source() + MAPPED + MANUAL));
        assert_eq!(found("group", "n3"), too_deep);
        assert_eq!(users(), their_users);
        assert_eq!(groups(), their_groups);

        assert_eq!(
            found("passwd", "ana"),
            "ana:*:1842602001:1842600513:Ana Alvarez:/users/ana/1842602001:/bin/zsh"
        );
        assert_eq!(field(&found("passwd", "far"), 2), "1543600007");
        assert_eq!(
            groups_of("ana"),
            ids(&[DOMAIN_USERS, 3001, 3010, 3011, 3012])
        );
        assert_eq!(groups_of("BobK"), ids(&[DOMAIN_USERS, 3001, 3021]));
        assert_eq!(
            [getent("passwd", "bobk"), getent("passwd", "contact")],
            [None, None]
        );
        assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 0);
        assert_eq!(daemon.status()["referrals"], 1);
    });
}

#[test]
fn token_groups_and_case_folding_are_those_of_sssd() {
    sandbox::test(|| {
        let samba = domain();
        let settings = "ldap_use_tokengroups = True\ncase_sensitive = False\n";
        let their_users = from_sssd(&samba, settings, users);
        let their_groups = from_sssd(&samba, settings, groups);
        let _daemon = serve(
            &(samba.source()
                + MAPPED
                + "token_groups = true\n"
                + MANUAL
                + "[accounts]\nfold_case = true\n"),
        );
        assert_eq!(users(), their_users);
        assert_eq!(groups(), their_groups);
        assert_eq!(
            groups_of("ANA"),
            ids(&[DOMAIN_USERS, 3001, 3010, 3011, 3012, 3013, 3030])
        );
        assert_eq!(groups_of("bobk"), ids(&[DOMAIN_USERS, 3001, 3030]));
        assert_eq!(members("eng"), ["ana", "bobk", "jdoe", "éva"]);
    });
}

#[test]
fn id_ranges_and_the_default_domain_are_those_of_sssd() {
    sandbox::test(|| {
        let samba = domain();
        let ranges = [
            ("range_min", "min", "10000"),
            ("range_max", "max", "900010000"),
            ("range_size", "size", "50000"),
        ];
        let pinned = [("default_domain_sid", "default_domain_sid", DOMAIN_SID)];
        for settings in [&ranges[..], &pinned] {
            let theirs: String = settings
                .iter()
                .map(|(key, _, value)| format!("ldap_idmap_{key} = {value}\n"))
                .collect();
            let ours: String = settings
                .iter()
                .map(|(_, key, value)| format!("{key} = {value}\n"))
                .collect();
            let ours = ours.replace(DOMAIN_SID, &format!("{DOMAIN_SID:?}"));
            let ask = || {
                [
                    found("passwd", "ana"),
                    found("passwd", "far"),
                    field(&found("group", "n0"), 2),
                ]
            };
            let expected = from_sssd(&samba, &theirs, ask);
            let _daemon =
                serve(&(samba.source() + MAPPED + "[source.id_ranges]\n" + &ours + MANUAL));
            assert_eq!(ask(), expected);
        }
    });
}

#[test]
fn posix_attributes_are_used_without_id_mapping() {
    sandbox::test(|| {
        let samba = domain();
        let ask = || {
            (
                found("passwd", "ana"),
                groups_of("ana"),
                getent("passwd", "BobK"),
                getent("group", "list"),
            )
        };
        let theirs = from_sssd(
            &samba,
            "ldap_id_mapping = False\nldap_use_tokengroups = False\n",
            ask,
        );
        let daemon = serve(&(samba.source() + MANUAL));
        assert_eq!(ask(), theirs);
        assert_eq!(
            Host::local().getent_all("passwd"),
            ["ana:*:5001:800:Ana Alvarez:/users/ana/5001:/bin/zsh"]
        );
        assert_eq!(
            Host::local().getent_all("group"),
            ["Eng:*:801:ana", "n2:*:802:ana"]
        );
        assert_eq!(daemon.status()["skipped"].as_array().unwrap().len(), 0);
    });
}

#[test]
fn account_expiry_reaches_the_shadow_record() {
    sandbox::test(|| {
        let samba = domain();
        let _daemon = serve(&(samba.source() + MAPPED + MANUAL + "[accounts]\nshadow = true\n"));
        assert_eq!(field(&sh("getent -s warm shadow off"), 7), "18263");
        assert_eq!(
            [
                field(&found("passwd", "off"), 1),
                field(&found("passwd", "ana"), 1)
            ],
            ["x", "*"]
        );
    });
}

#[test]
fn new_accounts_resolve_on_the_first_lookup_by_name_or_id() {
    sandbox::test(|| {
        let samba = domain();
        let daemon = serve(&(samba.source() + MAPPED + ON_MISS));
        samba.add(joined(&[
            user("cy", 2101),
            user("di", 2102),
            user("ed", 200_008),
            group("new", 3101, &["ana"]),
        ]));
        samba.modify(&dn("n1"), "add", "member", &[&dn("cy")]);
        assert_eq!(groups_of("cy"), ids(&[DOMAIN_USERS, 3011, 3012, 3013]));
        assert_eq!(field(&found("passwd", FIRST_ID + 2102), 0), "di");
        assert_eq!(field(&found("passwd", 1_543_600_008), 0), "ed");
        assert_eq!(found("group", FIRST_ID + 3101), "new:*:1842603101:ana");
        assert_eq!(
            [
                getent("passwd", FIRST_ID + 3101),
                getent("group", FIRST_ID + 3020)
            ],
            [None, None]
        );
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn checks_follow_edits_renames_and_moved_containers() {
    sandbox::test(|| {
        let samba = domain();
        let mut inside = user("cy", 2101);
        inside.dn = format!("CN=cy,OU=Lab,{BASE}");
        let unit = Entry::new(format!("OU=Lab,{BASE}")).with("objectClass", "organizationalUnit");
        let holders = [("one", 3101), ("two", 3102)]
            .map(|(name, rid)| group(name, rid, &[]).with("member", &inside.dn));
        samba.add(joined(&[unit, inside]) + &joined(&holders));
        let daemon = serve(&(samba.source() + MAPPED + CHECKING));

        // The controller stamps neither the groups of a renamed user, nor the users in a renamed
        // container.
        samba.rename(&dn("ana"), &dn("Ana Alvarez"));
        samba.modify(&dn("Ana Alvarez"), "replace", "sAMAccountName", &["anna"]);
        until("the new name", || getent("passwd", "anna").is_some());
        assert_eq!(getent("passwd", "ana"), None);
        assert_eq!(
            groups_of("anna"),
            ids(&[DOMAIN_USERS, 3001, 3010, 3011, 3012])
        );

        samba.rename(&format!("OU=Lab,{BASE}"), &format!("OU=Studio,{BASE}"));
        samba.modify(&dn("one"), "add", "member", &[&dn("off")]);
        until("the new member", || {
            members("one").contains(&"off".to_owned())
        });
        assert_eq!(groups_of("cy"), ids(&[DOMAIN_USERS, 3101, 3102]));
        assert_equals_a_full_fetch(&daemon);
    });
}

#[test]
fn a_hardened_domain_is_named_in_the_status_and_its_edits_still_arrive() {
    sandbox::test(|| {
        let samba = Samba::start(&user("ana", 2001).to_string());
        let config = samba.source() + MAPPED + CHECKING;
        assert!(!warnings(&serve(&config)).contains("hides"));

        let compatible = format!("CN=Pre-Windows 2000 Compatible Access,CN=Builtin,{BASE}");
        samba.modify(&compatible, "delete", "member", &[]);
        let daemon = serve(&config);
        let doctor = daemon.nsswarm(&["doctor"]).text();
        for words in ["hides the userAccountControl", "hides the uSNChanged"] {
            assert!(warnings(&daemon).contains(words), "{}", warnings(&daemon));
            assert!(doctor.contains(words), "{doctor}");
        }
        samba.modify(&dn("ana"), "replace", "sAMAccountName", &["anna"]);
        until("the edit arrives", || getent("passwd", "anna").is_some());
    });
}
