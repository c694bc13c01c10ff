//! Options and odd entries on which the old tools' answers turn. After `init`, nsswarm must give
//! the same.

use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::*;

use crate::common::*;

/// The line that one service gives for a key, with the members of a list in order.
fn answer(service: &str, database: &str, key: &str) -> Vec<String> {
    let done = command("getent")
        .args(["-s", service, database, key])
        .finish();
    let words = done
        .stdout
        .split([':', ',', ' '])
        .filter(|word| !word.is_empty());
    let mut words: Vec<String> = words.map(String::from).collect();
    if database != "passwd" {
        words.sort();
    }
    words
}

fn start_as_configured() -> Daemon {
    let mut daemon = Daemon::spawn_command(&Host::local(), command(product::PROGRAM).arg("run"));
    daemon.until_serving();
    daemon
}

fn add_local_account(name: &str, id: u32) {
    write(
        "/etc/passwd",
        format!("{}{name}:x:{id}:{id}::/:/bin/sh\n", read("/etc/passwd")),
    );
}

fn directory() -> Slapd {
    let mut nils = User::new("nils", 6001, 7002);
    nils.shell = "/bin/tcsh9".into();
    nils.home = "/home/Nils".into();
    let mut ida = User::new("Ida", 6002, 6002);
    ida.shell = "/bin/gone".into();
    let site = Site {
        users: vec![nils, ida, User::new("per", 6003, 7002)],
        groups: vec![
            Group::new("field team", 7001, &["nils", "Ida", "websvc"]),
            Group::new("Staff", 7002, &["per"]),
        ],
    };
    Slapd::start(&site.ldif())
}

#[test]
fn each_option_of_sssd_that_changes_answers_is_carried_over() {
    sandbox::test(|| {
        let slapd = directory();
        add_local_account("websvc", 977);
        let users = [
            "6001", "6002", "nils", "nils@lab", "Ida", "ida", "IDA@lab", "per",
        ];
        let groups = [
            "7001",
            "6002",
            "Ida",
            "field team",
            "field_team",
            "field_team@lab",
            "staff",
        ];
        for (main, nss, domain) in [
            ("", "", ""),
            (
                "override_space = _",
                "vetoed_shells = /bin/tcsh9",
                "use_fully_qualified_names = true\noverride_gid = 7001",
            ),
            (
                "",
                "allowed_shells = /bin/tcsh9",
                "case_sensitive = preserving\nauto_private_groups = hybrid\noverride_homedir = %h/%u",
            ),
            (
                "domain_resolution_order = lab",
                "",
                "case_sensitive = false\nauto_private_groups = true",
            ),
        ] {
            let text = peers::sssd_config(&slapd.uri()).replace(
                "[nss]\n",
                &format!("{main}\n[nss]\nmemcache_timeout = 0\n{nss}\n"),
            );
            peers::clear_sssd_cache();
            let mut sssd = peers::sssd(&format!("{text}{domain}\n"));
            let said = nsswarm("init --force --from /etc/sssd/sssd.conf", 0);
            assert!(!said.contains("Not carried over"), "{said}");
            let mut daemon = start_as_configured();
            let members = ["nils", "nils@lab", "Ida@lab", "websvc"];
            for (database, keys) in [
                ("group", &groups[..]),
                ("passwd", &users),
                ("initgroups", &members),
            ] {
                for key in keys {
                    let expected = answer("sss", database, key);
                    assert_eq!(
                        answer("warm", database, key),
                        expected,
                        "{database} {key} with {main} {nss} {domain}"
                    );
                }
            }
            assert!(!answer("warm", "passwd", "nils@lab").is_empty());
            nsswarm("verify --against sss", 0);
            daemon.power_off();
            sssd.terminate();
            sh("rm -rf /var/lib/nsswarm/* /run/nsswarm/*");
        }
    });
}

#[test]
fn a_new_account_is_found_by_its_qualified_name_at_once() {
    sandbox::test(|| {
        let slapd = directory();
        let _daemon = Daemon::start(&format!(
            "{}[accounts]\nname_format = '%u@lab'\n",
            slapd.source()
        ));
        nsswitch("files warm");
        slapd.apply(User::new("new", 6004, 7002).entry());
        assert_eq!(
            getent("passwd", "new@lab").unwrap(),
            "new@lab:*:6004:7002:User new:/home/new:/bin/bash"
        );
        assert_eq!(getent("passwd", "new"), None);
    });
}

#[test]
fn odd_entries_give_nobody_more_than_sssd_gave_and_are_reported() {
    sandbox::test(|| {
        let slapd = directory();
        slapd.apply(User::new("known", 6005, 7002).entry().with("uid", "alias"));
        slapd.apply(Group::new("loose", 7003, &["NILS", "alias", "per"]).entry());
        slapd.apply(ldif::unit("former"));
        slapd.apply(User::new("twice", 6006, 7002).entry());
        let mut other = User::new("twice", 6007, 7002).entry();
        other.dn = format!("uid=twice,ou=former,{BASE}");
        slapd.apply(other);
        let _sssd = peers::sssd(&(peers::sssd_config(&slapd.uri()) + "case_sensitive = false\n"));
        nsswarm("init --from /etc/sssd/sssd.conf", 0);
        let daemon = start_as_configured();
        for user in ["nils", "known", "per"] {
            assert_eq!(
                answer("warm", "initgroups", user),
                answer("sss", "initgroups", user)
            );
        }
        assert_eq!(answer("warm", "initgroups", "nils"), ["7001", "nils"]);
        // sssd serves whichever the server sent last, and the other must not take their place.
        assert_eq!(answer("warm", "passwd", "twice"), [""; 0]);
        assert_has(
            nsswarm("verify --against sss", 1),
            "passwd twice: only sss has",
        );
        let status = daemon.status().to_string();
        for report in ["member NILS", "member alias", "has the same name"] {
            assert_has(&status, report);
        }
    });
}

#[test]
fn verify_shows_a_lost_primary_group_and_a_local_account_that_gains_one() {
    sandbox::test(|| {
        let slapd = directory();
        add_local_account("websvc", 977);
        let text = peers::sssd_config(&slapd.uri())
            + "auto_private_groups = hybrid\nignore_group_members = true\n";
        // This makes sssd list and answer for the local accounts as well.
        let _sssd = peers::sssd(&text.replace("[nss]", "enable_files_domain = true\n[nss]"));
        let _daemon = Daemon::start(&(slapd.source() + "[accounts]\nlist_members = false\n"));
        assert!(!answer("sss", "passwd", "websvc").is_empty());
        let text = nsswarm("verify --against sss", 1);
        assert_has(&text, "\n  group 6002: only sss has Ida:*:6002\n");
        assert_has(&text, "\n  initgroups websvc: groups: only warm has 7001\n");
        assert_has(&text, "sss does not enumerate its users");
    });
}

#[test]
fn sssd_in_snippets_alone_with_a_wrapped_line_and_no_base_is_imported() {
    sandbox::test(|| {
        let slapd = directory();
        sh("rm -f /etc/nslcd.conf /etc/sssd/sssd.conf");
        write("/etc/yp.conf", "# Nothing here.\n");
        nsswitch("compat sss");
        let text = format!(
            "[sssd]\nservices = nss\ndomains = lab\n[domain/lab]\nid_provider = ldap\nldap_uri = {}\n\
             ldap_access_filter = (memberOf=CN=hpc,OU=Research\nUnits,DC=example,DC=test)\n",
            slapd.uri()
        );
        command::write_private("/etc/sssd/conf.d/site.conf", text);
        write(
            "/etc/sssd/conf.d/world-readable.conf",
            "[domain/lab]\noverride_shell = /bin/false\n",
        );
        let _sssd = peers::sssd_as_configured();
        let said = nsswarm("init", 0);
        assert_has(&said, "conf.d/site.conf: line 8: sssd passes over it");
        assert_has(&said, "conf.d/world-readable.conf: sssd passes over a file");
        let _daemon = start_as_configured();
        assert_has(nsswarm("verify --against sss", 0), "Compared 3 users");
    });
}

/// FreeIPA's tree, in which a private group is a posixGroup and no ipaUserGroup. It has no compat
/// tree.
fn freeipa() -> Slapd {
    let global = "objectclass ( 2.16.840.1.113730.3.8.4.4 NAME 'ipaUserGroup' SUP top STRUCTURAL MUST cn MAY member )
attributetype ( 1.3.6.1.4.1.32473.1 NAME 'fqdn' SUP name )
objectclass ( 1.3.6.1.4.1.32473.2 NAME 'ipaHost' SUP top STRUCTURAL MUST ( cn $ fqdn ) )";
    let named = |name: &str, parent: &str, class: &str| {
        Entry::new(format!("cn={name},{parent}{BASE}"))
            .with("objectClass", class)
            .with("cn", name)
    };
    let group = |name, class, gid| {
        named(name, "cn=groups,cn=accounts,", class)
            .with("objectClass", "posixGroup")
            .with("gidNumber", gid)
    };
    let mut ana = User::new("ana", 5001, 5001).entry();
    ana.dn = format!("uid=ana,cn=users,cn=accounts,{BASE}");
    let entries = [
        named("accounts", "", "organizationalRole"),
        named("users", "cn=accounts,", "organizationalRole"),
        named("groups", "cn=accounts,", "organizationalRole"),
        named("computers", "cn=accounts,", "organizationalRole"),
        named("node", "cn=computers,cn=accounts,", "ipaHost").with("fqdn", "node.example.org"),
        group("ana", "organizationalRole", "5001"),
        named("team", "cn=groups,cn=accounts,", "ipaUserGroup").with("member", &ana.dn),
        group("eng", "ipaUserGroup", "801")
            .with("member", format!("cn=team,cn=groups,cn=accounts,{BASE}")),
        ana,
    ];
    let options = SlapdOptions {
        bis: true,
        global: global.into(),
        ..SlapdOptions::default()
    };
    Slapd::start_with(
        &(ldif::skeleton() + &entries.map(|entry| entry.to_string()).concat()),
        options,
    )
}

#[test]
fn freeipas_private_groups_are_served_and_its_compat_tree_is_not_needed() {
    sandbox::test(|| {
        let slapd = freeipa();
        nsswitch("files warm");
        write(
            "/srv/sssd.conf",
            "[domain/example.org]\nid_provider = ipa\nipa_server = 127.0.0.1\nipa_hostname = node.example.org\n",
        );
        // This server has no Kerberos.
        let config =
            nsswarm("init --dry-run --from /srv/sssd.conf", 0).replace("keytab = ", "# keytab = ");
        let mut daemon = Daemon::start(&config);
        assert_eq!(
            sh("id ana"),
            "uid=5001(ana) gid=5001(ana) groups=5001(ana),801(eng)"
        );

        daemon.power_off();
        sh("rm -rf /var/lib/nsswarm/* /run/nsswarm/*");
        write(
            "/srv/sssd.conf",
            peers::sssd_config(&slapd.uri()) + "ldap_schema = ipa\n",
        );
        nsswarm("init --force --from /srv/sssd.conf", 0);
        let _daemon = start_as_configured();
        assert_eq!(getent("group", 5001).unwrap(), "ana:*:5001:");
    });
}

#[test]
fn a_user_behind_a_referral_whom_nslcd_finds_is_served() {
    sandbox::test(|| {
        let slapd = directory();
        slapd.apply(ldif::unit("guests"));
        let mut vera = User::new("vera", 6010, 7002).entry();
        vera.dn = format!("uid=vera,ou=guests,{BASE}");
        slapd.apply(vera);
        let referral = Entry::new(format!("ou=more,ou=people,{BASE}"))
            .with_all("objectClass", ["referral", "extensibleObject"])
            .with("ou", "more");
        slapd.apply(referral.with("ref", format!("ldap://127.0.0.1/ou=guests,{BASE}")));
        let _nslcd = peers::nslcd(&format!(
            "uri {}\nbase {BASE}\nbase passwd ou=people,{BASE}\n",
            slapd.uri()
        ));
        assert_has(
            nsswarm("init --from /etc/nslcd.conf", 0),
            "follows a referral only to one of its own servers",
        );
        let _daemon = start_as_configured();
        assert_eq!(answer("warm", "passwd", "vera")[2], "6010");
        assert_eq!(
            answer("warm", "passwd", "vera"),
            answer("ldap", "passwd", "vera")
        );
    });
}

#[test]
fn each_spelling_that_sssd_knows_is_served_or_named() {
    sandbox::test(|| {
        let slapd = directory();
        slapd.apply(
            User::new("tove", 6004, 7002)
                .entry()
                .with("mail", "t.berg@example.org"),
        );
        let netgroup = Entry::new(format!("cn=nodes,{BASE}")).with("objectClass", "nisNetgroup");
        slapd.apply(
            netgroup
                .with_all("cn", ["nodes", "racks"])
                .with("nisNetgroupTriple", "(n1,-,)"),
        );
        let _sssd = peers::sssd(&(peers::sssd_config(&slapd.uri()) + "krb5_realm = LAB\n"));
        let said = nsswarm("init --from /etc/sssd/sssd.conf", 0);
        let _daemon = start_as_configured();
        for name in ["tove@lab", "tove@LAB"] {
            assert_eq!(answer("sss", "passwd", name)[2], "6004");
            assert_eq!(
                answer("warm", "passwd", name),
                answer("sss", "passwd", name)
            );
        }
        for (database, key, words) in [
            ("passwd", "tove@Lab", "the domain in another letter case"),
            ("passwd", "t.berg@example.org", "by mail address"),
            ("netgroup", "racks", "netgroup by a second cn"),
            ("netgroup", "nodes@lab", "as name@lab"),
        ] {
            assert!(!answer("sss", database, key).is_empty(), "{key}");
            assert_has(&said, words);
        }
    });
}

#[test]
fn keys_that_sssd_makes_of_certificates_are_named_as_lost() {
    sandbox::test(|| {
        let slapd = directory();
        let pki = Pki::new("cards");
        let uses = "keyUsage=digitalSignature\nextendedKeyUsage=clientAuth";
        let card = pki.sign("tove", "rsa:2048", uses, 1).cert_file;
        sh(&format!(
            "openssl x509 -in {card:?} -outform der -out /srv/card.der"
        ));
        let certificate = std::fs::read("/srv/card.der").unwrap();
        slapd.apply(
            User::new("tove", 6004, 7002)
                .entry()
                .with("userCertificate;binary", certificate),
        );
        let config = peers::sssd_config(&slapd.uri()).replace("= nss", "= nss, ssh");
        let init = || nsswarm("init --dry-run --from /etc/sssd/sssd.conf", 0);
        let keys = || sh("sss_ssh_authorizedkeys tove || true");
        let _sssd = peers::sssd(&config);
        until("sssd answers", || {
            !answer("sss", "passwd", "tove").is_empty()
        });
        assert_eq!(keys(), "");
        assert!(!init().contains("certificates"));

        // sssd verifies a certificate by the authorities in this file.
        let authorities = std::fs::read(&pki.ca_file).unwrap();
        write("/etc/sssd/pki/sssd_auth_ca_db.pem", authorities);
        until("sssd gives the key", || keys().starts_with("ssh-rsa "));
        assert_has(init(), "sssd also makes SSH keys of users' certificates");
    });
}
