//! After `init` and `enable`, logins end for the causes that ended them before, and for no others.

use nsswarm_lab::ldif::{BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;
use crate::old_tool::{SCHEMA, Switched, Tool, verdicts};

const EXPIRY: &str =
    "access_provider = ldap\nldap_access_order = expire\nldap_account_expire_policy = shadow\n";

fn user(name: &str, values: &[(&str, &str)]) -> Entry {
    let uid = name.bytes().map(u32::from).sum::<u32>() + 5000;
    let entry = User::new(name, uid, 5000).entry();
    let entry = entry.with_all("objectClass", ["shadowAccount", "extensibleObject"]);
    let add = |entry: Entry, (attribute, value): &(&str, &str)| entry.replacing(attribute, value);
    values.iter().fold(entry, add)
}

/// A directory with a password policy, under which one wrong password locks an account.
fn directory(entries: &[Entry]) -> Slapd {
    let policy = Entry::new(format!("cn=ppolicy,ou=policies,{BASE}"))
        .with_all("objectClass", ["device", "pwdPolicy"])
        .with("cn", "ppolicy")
        .with("pwdAttribute", "userPassword")
        .with("pwdLockout", "TRUE")
        .with("pwdMaxFailure", "1")
        .with("pwdLockoutDuration", "1800");
    let options = SlapdOptions {
        bis: true,
        global: SCHEMA.into(),
        database: format!("overlay ppolicy\nppolicy_default {}", policy.dn),
        ..SlapdOptions::default()
    };
    let mut text = format!("{}{}{policy}", ldif::skeleton(), ldif::unit("policies"));
    text.extend(entries.iter().map(Entry::to_string));
    Slapd::start_with(&text, options)
}

/// Demands that the first users get in by key, su and cron, and the second by none of them.
#[track_caller]
fn assert_logins(state: &str, [admitted, refused]: [&[&str]; 2]) {
    for (names, expected) in [(admitted, true), (refused, false)] {
        for &name in names {
            let logins = ["sshd", "su", "cron"].map(|service| (service, name));
            assert_eq!(verdicts(logins), [expected; 3], "{state}: {name}");
        }
    }
}

/// Demands the same logins of the old tool, and then of nsswarm with that tool stopped.
#[track_caller]
fn assert_same_logins(tool: Tool, slapd: &Slapd, rules: &str, users: [&[&str]; 2]) -> Switched {
    tool.install();
    let mut old = tool.start(slapd, rules);
    assert_logins(&format!("before, with {rules}"), users);
    let switched = Switched::new();
    assert!(!switched.keeps_old_module(), "{}", switched.enable);
    old.terminate();
    assert_logins(&format!("after, with {rules}"), users);
    switched
}

fn ageing_users() -> Slapd {
    let old = [("shadowLastChange", "15000"), ("shadowMax", "90")];
    directory(&[
        user("ana", &[("shadowLastChange", "15000")]),
        user("aged", &old),
        user("inactive", &[old[0], old[1], ("shadowInactive", "1")]),
        user("fresh", &[("shadowLastChange", "0")]),
        user("zero", &[("shadowExpire", "0")]),
        user("expired", &[("shadowExpire", "100")]),
        user("negative", &[("shadowExpire", "-2")]),
    ])
}

#[test]
fn after_sssd_an_old_password_and_day_0_end_no_login() {
    sandbox::test(|| {
        let slapd = ageing_users();
        let admitted = ["ana", "aged", "inactive", "fresh", "zero"];
        let rules = format!("{EXPIRY}ldap_pwd_policy = shadow\n");
        let users = [&admitted[..], &["expired", "negative"]];
        let switched = assert_same_logins(Tool::Sssd, &slapd, &rules, users);

        let config = read(daemon::CONFIG).replace("[accounts]\n", "[accounts]\nshadow = true\n");
        switched.daemon.reload(&config);
        until("there are shadow records", || {
            getent("shadow", "expired").is_some()
        });
        assert_logins("with shadow records", [&["zero"], &["expired"]]);
    });
}

#[test]
fn after_nslcd_an_old_password_and_day_0_still_end_logins() {
    sandbox::test(|| {
        let refused = ["aged", "inactive", "fresh", "zero", "expired", "negative"];
        assert_same_logins(Tool::Nslcd, &ageing_users(), "", [&["ana"], &refused]);
    });
}

#[test]
fn after_nslcd_without_shadow_records_an_old_password_ends_no_login() {
    sandbox::test(|| {
        let slapd = ageing_users();
        Tool::Nslcd.install();
        nsswitch("files ldap");
        let _nslcd = Tool::Nslcd.start(&slapd, "map shadow userPassword userPassword\n");
        let users = [&["aged", "inactive", "fresh"][..], &["zero", "expired"]];
        assert_logins("before", users);
        let _switched = Switched::new();
        assert_logins("after", users);
    });
}

#[test]
fn sssd_keeps_deciding_where_it_checks_a_passwords_age() {
    sandbox::test(|| {
        let slapd = ageing_users();
        Tool::Sssd.install();
        for (rule, refused) in [("warn", "inactive"), ("reject", "aged"), ("renew", "aged")] {
            let rules = format!(
                "access_provider = ldap\nldap_access_order = pwd_expire_policy_{rule}\n\
                 ldap_pwd_policy = shadow\n"
            );
            let mut sssd = Tool::Sssd.start(&slapd, &rules);
            let users = [&["ana"][..], &[refused, "zero"]];
            assert_logins(rule, users);
            let switched = Switched::new();
            assert!(switched.keeps_old_module(), "{rule}");
            assert_logins(rule, users);
            switched.undo();
            sssd.terminate();
        }
    });
}

#[test]
fn after_nis_an_old_password_and_day_0_still_end_logins() {
    sandbox::test(|| {
        let ageing = [
            ("ana", "15000::::::"),
            ("aged", "15000::90::::"),
            ("zero", "15000:::::0:"),
        ];
        let passwd = ageing.iter().zip(5001..);
        let passwd = passwd.map(|((name, _), uid)| format!("{name}:x:{uid}:5000::/:/bin/sh"));
        let mut ypserv = Ypserv::start_with_lines(&Vec::from_iter(passwd), &["staff:*:5000:"]);
        let shadow = ageing.map(|(name, days)| (name, format!("{name}:*:{days}")));
        ypserv.write_secure_map("shadow.byname", &shadow);
        let _ypbind = peers::ypbind();
        let lines = ["passwd", "group", "shadow"].map(|database| (database, "files nis"));
        Host::local().nsswitch_lines(&lines);
        pam::stock_stacks(&[]);
        let users = [&["ana"][..], &["aged", "zero"]];
        assert_logins("before", users);
        let _switched = Switched::new();
        assert_logins("after", users);
    });
}

#[test]
fn wrong_passwords_end_logins_only_after_sssds_ppolicy() {
    sandbox::test(|| {
        let ana = user("ana", &[("userPassword", "right")]);
        let slapd = directory(&[ana.clone(), user("bob", &[])]);
        let wrong = ["-x", "-H", &slapd.uri(), "-D", &ana.dn, "-w", "wrong"];
        assert_eq!(command("ldapwhoami").args(wrong).finish().code(), 49);

        let order = |rule| format!("access_provider = ldap\nldap_access_order = {rule}\n");
        let both = [&["ana", "bob"][..], &[]];
        assert_same_logins(Tool::Sssd, &slapd, "", both).undo();
        assert_same_logins(Tool::Sssd, &slapd, &order("lockout"), both).undo();
        assert_same_logins(Tool::Sssd, &slapd, &order("ppolicy"), [&["bob"], &["ana"]]);
    });
}

#[test]
fn kerberos_1970_means_never() {
    sandbox::test(|| {
        let slapd = directory(&[
            user("ana", &[("krbPrincipalExpiration", "19700101000000Z")]),
            user("bob", &[("krbPrincipalExpiration", "19700101000001Z")]),
        ]);
        Tool::Sssd.install();
        let _sssd = Tool::Sssd.start(&slapd, "");
        assert_logins("before", [&["ana", "bob"], &[]]);
        let switched = Switched::despite_differences();
        assert_logins("after", [&["ana"], &["bob"]]);
        assert_has(&switched.enable, "login bob through sshd");
        assert_has(&switched.init, "krbPrincipalExpiration");
    });
}

#[test]
fn sssd_keeps_deciding_where_only_our_lists_would_count_a_second_name_or_a_primary_group() {
    sandbox::test(|| {
        let optics = Group::new("optics", 7001, &[]).bis_entry();
        let slapd = directory(&[
            user("tove", &[("gidNumber", "7001")]).with("uid", "tj"),
            user("ulf", &[]),
            optics.with("cn", "lenses"),
            Group::new("everyone", 7002, &[]).bis_entry(),
            Group::new("course", 7003, &["tove"]).bis_entry(),
        ]);
        let lists = "access_provider = simple\noverride_gid = 7002\nsimple_allow_groups = optics\n";
        assert_same_logins(Tool::Sssd, &slapd, lists, [&["tove"], &["ulf"]]).undo();
        let lists =
            "access_provider = simple\noverride_gid = 7002\nsimple_deny_groups = everyone\n";
        assert_same_logins(Tool::Sssd, &slapd, lists, [&["tove", "ulf"], &[]]).undo();

        let simple = "ldap_schema = rfc2307bis\naccess_provider = simple\n";
        let private = "auto_private_groups = true\nsimple_allow_groups = optics";
        for (reason, rules) in [
            (
                "lenses is a second name of optics",
                "simple_allow_groups = lenses",
            ),
            (
                "tj is a second name of tove",
                "simple_allow_users = ulf, tj",
            ),
            ("tove, whose primary group optics", private),
        ] {
            let rules = format!("{simple}simple_allow_users = ulf\n{rules}\n");
            let mut sssd = Tool::Sssd.start(&slapd, &rules);
            assert_logins(reason, [&["ulf"], &["tove"]]);
            let switched = Switched::without_trial();
            assert_has(&switched.enable, reason);
            assert_logins(reason, [&["ulf"], &["tove"]]);
            switched.undo();
            sssd.terminate();
        }

        // Here nobody gains by it.
        for rules in [
            "simple_allow_groups = lenses, optics",
            &format!("{private}, course"),
        ] {
            let rules = format!("{simple}{rules}\n");
            assert_same_logins(Tool::Sssd, &slapd, &rules, [&["tove"], &["ulf"]]).undo();
        }
    });
}

#[test]
fn the_lists_count_groups_without_a_gid() {
    sandbox::test(|| {
        let without_gid = |name, members| {
            let entry = Group::new(name, 0, members).bis_entry();
            let entry = entry.replacing("objectClass", "groupOfNames");
            entry.without("gidNumber")
        };
        let suspended = Group::new("suspended", 6001, &["cy"]);
        let mut entries = Vec::from(["ana", "bob", "cy", "dee", "eve"].map(|name| user(name, &[])));
        entries.extend([
            Group::new("hpc", 6000, &["ana", "cy", "dee"]).bis_entry(),
            without_gid("course", &["bob"]),
            without_gid("gone", &["dee"]),
            suspended.bis_entry(),
        ]);
        let slapd = directory(&entries);
        let rules = "ldap_schema = rfc2307bis\nldap_group_object_class = groupOfNames\n\
            access_provider = simple\nsimple_allow_groups = hpc, course\n\
            simple_deny_groups = suspended, gone\n";
        let users = [&["ana", "bob"][..], &["cy", "dee", "eve"]];
        let switched = assert_same_logins(Tool::Sssd, &slapd, rules, users);

        slapd.apply(format!(
            "dn: {}\nchangetype: modify\ndelete: objectClass\nobjectClass: posixGroup\n-\n\
             delete: gidNumber\n",
            suspended.dn()
        ));
        switched.daemon.refresh();
        assert_eq!(getent("group", "suspended"), None);
        assert_logins("with a gid lost", users);
    });
}

#[test]
fn the_rules_of_a_heads_own_sssd_bind_no_node() {
    sandbox::test(|| {
        let admins = Group::new("admins", 6000, &["ana"]).bis_entry();
        let slapd = directory(&[user("ana", &[]), user("bob", &[]), admins]);
        let rules = "ldap_schema = rfc2307bis\naccess_provider = simple\n\
            simple_allow_groups = admins\n";
        let switched = assert_same_logins(Tool::Sssd, &slapd, rules, [&["ana"], &["bob"]]);

        sh("mkdir /srv/bundles; nsswarm keygen --out /srv/key");
        let publish = "[publish]\ndirectory = \"/srv/bundles\"\nsigning_key_file = \"/srv/key\"\n";
        switched.daemon.reload(&(read(daemon::CONFIG) + publish));
        let node = Daemon::start_on(
            &Host::node("node"),
            "[source]\nkind = \"bundle\"\nurls = [\"file:///srv/bundles\"]\n\
             public_key_files = [\"/srv/key.pub\"]\n[metrics]\nlisten = \"off\"\n",
        );
        assert!(pam::admits(&node.host, "bob"));
        assert_logins("on the head", [&["ana"], &["bob"]]);
    });
}
