//! `init`, `run` and `verify` against the real tools: a site's answers must not change.

use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::*;
use serde_json::Value;

use crate::common::*;

/// Takes the settings of `service`, runs as the packaged user would, and returns the comparison,
/// which must be clean.
#[track_caller]
fn migrate(service: &str) -> (Daemon, Value) {
    let line = format!("files {service}");
    Host::local().nsswitch_lines(&[("passwd", &line), ("group", &line), ("shadow", &line)]);
    let output = nsswarm("init", 0);
    assert!(!output.contains("Not carried over"), "{output}");
    let mut daemon = Daemon::spawn_command(&Host::local(), command(product::PROGRAM).arg("run"));
    daemon.until_serving();
    (daemon, json(&format!("verify --against {service}"), 0))
}

fn reasons(outcome: &Value) -> Vec<&str> {
    let mut reasons: Vec<_> = outcome["kept"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["reason"].as_str())
        .collect();
    reasons.sort_unstable();
    reasons.dedup();
    reasons
}

fn active_directory() -> Samba {
    let entries = [
        samba::user("ana", 2001),
        samba::user("BobK", 2002)
            .with("unixHomeDirectory", "/data/%u")
            .with("loginShell", "/bin/sh"),
        samba::user("cy", 2003).with("gecos", "Cy Åberg"),
        samba::group("inner", 2101, &["ana"]),
        samba::group("middle", 2102, &["inner", "BobK"]),
        samba::group("Outer Ring", 2103, &["middle"]),
        samba::group("mailing", 2104, &["cy"]).replacing("groupType", samba::DISTRIBUTION),
    ];
    Samba::start(&entries.map(|entry| entry.to_string()).concat())
}

#[test]
fn parallelcluster_on_active_directory_keeps_every_answer() {
    sandbox::test(|| {
        let samba = active_directory();
        samba.add(Entry::new(samba::dn("supplier")).with("objectClass", "contact"));
        samba.add(samba::group("buyers", 2105, &["supplier", "BobK"]));
        let mut sssd = peers::sssd(&samba.sssd_config());
        // As on a node in use. sssd now lists this user in their primary group.
        until("sssd is online", || {
            command("getent")
                .args(["-s", "sss", "passwd", "cy"])
                .finish()
                .succeeded()
        });
        let (_daemon, outcome) = migrate("sss");
        assert!(
            outcome["users"].as_u64() > Some(3) && outcome["groups"].as_u64() > Some(3),
            "{outcome}"
        );
        assert_eq!(outcome["enumerated_users"], false);
        assert_eq!(
            reasons(&outcome),
            ["disabled", "primary_member", "spelling"]
        );

        let before = (getent("passwd", "BobK"), groups_of("ana"));
        nsswarm("enable", 0);
        sssd.terminate();
        assert_eq!((getent("passwd", "BobK"), groups_of("ana")), before);
        assert_eq!(
            before.1.unwrap(),
            [513, 2101, 2102, 2103].map(|rid| samba::FIRST_ID + rid)
        );
    });
}

#[test]
fn sssd_with_its_own_ranges_case_folding_and_token_groups_keeps_every_answer() {
    sandbox::test(|| {
        let samba = active_directory();
        let options = format!(
            "ldap_idmap_range_min = 100000\nldap_idmap_range_size = 1000000\nldap_idmap_default_domain_sid = {}\n\
             case_sensitive = false\nldap_use_tokengroups = true\nfilter_users = cy\n",
            samba::DOMAIN_SID
        );
        let _sssd = peers::sssd(&(samba.sssd_config() + &options));
        let _migrated = migrate("sss");
        nsswitch("warm");
        assert_eq!(
            getent("passwd", "BOBK").unwrap(),
            "bobk:*:102002:100513:BobK:/data/bobk:/bin/sh"
        );
    });
}

#[test]
fn nslcd_with_ids_from_sids_and_offsets_keeps_every_answer() {
    sandbox::test(|| {
        let samba = active_directory();
        let sid = samba::DOMAIN_SID;
        let _nslcd = peers::nslcd(&format!(
            "uri {}\nbase {}\nbinddn {}\nbindpw {}\ntls_cacertfile {}\nreferrals off\n\
             nss_uid_offset 100000\nnss_gid_offset 200000\n\
             filter passwd (&(objectClass=user)(!(objectClass=computer)))\nfilter group (objectClass=group)\n\
             map passwd uid sAMAccountName\nmap passwd homeDirectory \"/home/$sAMAccountName\"\n\
             map passwd uidNumber objectSid:{sid}\nmap passwd gidNumber primaryGroupID\n\
             map group gidNumber objectSid:{sid}\n",
            samba::URI,
            samba::BASE,
            samba::READER_DN,
            samba::PASSWORD,
            samba.ca_file.display(),
        ));
        let answers = || {
            (
                getent("passwd", 102001),
                getent("group", 202101),
                groups_of("BobK"),
            )
        };
        nsswitch("ldap");
        let before = answers();
        assert_has(before.0.as_ref().unwrap(), "ana:*:102001:200513:");
        assert_has(before.1.as_ref().unwrap(), "inner:*:202101:ana");
        assert!(!nsswarm("init", 0).contains("Not carried over"));
        let _daemon = Daemon::start(&read(daemon::CONFIG));
        nsswitch("warm");
        assert_eq!(answers(), before);
    });
}

/// A directory with the entries on which tools disagree.
fn untidy_directory(bis: bool) -> Slapd {
    let site = Site::generate(30);
    let user = |name, uid| User::new(name, uid, site::FIRST_GID);
    let member = |name| {
        if bis {
            ("member", user(name, 0).dn())
        } else {
            ("memberUid", String::from(name))
        }
    };
    let group = |name, gid, members: &[&'static str]| {
        let entry = Group::new(name, gid, &[]).bis_entry();
        let entry = if bis {
            entry
        } else {
            entry.replacing("objectClass", "posixGroup")
        };
        members
            .iter()
            .map(|&name| member(name))
            .fold(entry, |entry, (attribute, value)| {
                entry.with(attribute, value)
            })
    };
    let netgroup = |name| {
        Entry::new(format!("cn={name},{BASE}"))
            .with("objectClass", "nisNetgroup")
            .with("cn", name)
    };
    let mut entries = vec![
        user("bare", 5001)
            .entry()
            .without("gecos")
            .without("loginShell")
            .without("homeDirectory"),
        user("colon", 5002).entry().replacing("gecos", "a:b"),
        user("twin", 5003).entry(),
        user("twin2", 5003).entry(),
        user("known", 5004)
            .entry()
            .without("uid")
            .with_all("uid", ["known", "alias"]),
        user("toor", 0).entry(),
        user("ageing", 5005)
            .entry()
            .with("objectClass", "shadowAccount")
            .with("shadowExpire", "30000"),
        user("low", 900).entry(),
        User::new("lowgid", 5006, 100).entry(),
        group("mixed", 6001, &["known", "gone", "bare"]),
        netgroup("admins").with("nisNetgroupTriple", "(-,known,)"),
        netgroup("everyone")
            .with("nisNetgroupTriple", "(node1,,)")
            .with("memberNisNetgroup", "admins"),
    ];
    if bis {
        let plain =
            Entry::new(format!("cn=plain,ou=groups,{BASE}")).with("objectClass", "groupOfNames");
        entries.push(
            plain
                .with("cn", "plain")
                .with("member", user("colon", 0).dn()),
        );
        let held = ["mixed", "plain"].map(|name| format!("cn={name},ou=groups,{BASE}"));
        entries.push(
            group("outer", 6002, &["ageing"])
                .with_all("member", held)
                .with("memberUid", "lowgid"),
        );
    }
    let ldif = if bis { site.bis_ldif() } else { site.ldif() }
        + &entries.iter().map(Entry::to_string).collect::<String>();
    Slapd::start_with(
        &ldif,
        SlapdOptions {
            bis,
            ..SlapdOptions::default()
        },
    )
}

#[test]
fn sssd_on_rfc2307_keeps_every_answer() {
    sandbox::test(|| {
        let slapd = untidy_directory(false);
        let _sssd = peers::sssd(
            &(peers::sssd_config(&slapd.uri()) + "min_id = 1000\noverride_homedir = /h/%d/%l/%u\n"),
        );
        let (_daemon, outcome) = migrate("sss");
        assert_eq!(
            (outcome["users"].as_u64(), reasons(&outcome)),
            (Some(36), vec!["gecos", "spelling"])
        );
    });
}

#[test]
fn sssd_on_rfc2307bis_keeps_every_answer() {
    sandbox::test(|| {
        let slapd = untidy_directory(true);
        let _sssd = peers::sssd(&(peers::sssd_config(&slapd.uri()) + "ldap_schema = rfc2307bis\n"));
        let _migrated = migrate("sss");
        nsswitch("warm");
        assert_eq!(
            getent("group", "outer").unwrap(),
            "outer:*:6002:ageing,bare,known"
        );
    });
}

#[test]
fn nslcd_keeps_every_answer() {
    sandbox::test(|| {
        let slapd = untidy_directory(false);
        let bind = format!(
            "binddn {}\nbindpw {}\n",
            slapd::ADMIN_DN,
            slapd::ADMIN_PASSWORD
        );
        let _nslcd = peers::nslcd(&(peers::nslcd_config(&slapd.uri()) + &bind));
        let (_daemon, outcome) = migrate("ldap");
        assert_eq!(
            (&outcome["enumerated_users"], &outcome["enumerated_groups"]),
            (&true.into(), &true.into())
        );
        assert_eq!(outcome["netgroups"], 2);
        assert_eq!(reasons(&outcome), ["alias", "gecos", "root"]);
        assert_has(nsswarm("enable", 1), "passwd toor: only ldap has");
        nsswarm("enable --accept-differences", 0);
        assert_has(getent("shadow", "ageing").unwrap(), ":30000:");
    });
}

#[test]
fn nslcd_with_nesting_bounds_and_expressions_keeps_every_answer() {
    sandbox::test(|| {
        let slapd = untidy_directory(true);
        slapd.apply(ldif::unit("former"));
        let mut left = User::new("left", 5100, 100).entry();
        left.dn = format!("uid=left,ou=former,{BASE}");
        slapd.apply(left);
        let options = format!(
            "base passwd ou=people,{BASE}\nnss_nested_groups yes\nnss_min_uid 1000\n\
             map passwd homeDirectory \"/h/$uid\"\nmap passwd loginShell \"${{loginShell:-/bin/sh}}\"\n"
        );
        let _nslcd = peers::nslcd(&(peers::nslcd_config(&slapd.uri()) + &options));
        assert!(reasons(&migrate("ldap").1).contains(&"unknown_member"));
        nsswitch("warm");
        assert_eq!(
            ["low", "lowgid", "left"].map(|name| getent("passwd", name).is_some()),
            [false, true, false]
        );
        assert_eq!(
            getent("passwd", "bare").unwrap(),
            "bare:*:5001:700000:bare:/h/bare:/bin/sh"
        );
    });
}

#[test]
fn nis_keeps_every_answer_and_no_hash_is_printed() {
    sandbox::test(|| {
        let site = Site::generate(30);
        let (mut passwd, mut group) = (site.passwd_lines(), site.group_lines());
        passwd.extend(
            [
                "hashed:$6$salt$secret:5001:800::/h:",
                "toor:*:0:0::/:/bin/sh",
            ]
            .map(String::from),
        );
        group.extend(["eng:*:800:u000001,daemon", "eng_1:*:800:u000002,gone"].map(String::from));
        let mut ypserv = Ypserv::start_with_lines(&passwd, &group);
        ypserv.write_map(
            "netgroup",
            &[
                ("admins", "(-,hashed,)"),
                ("everyone", "admins (node1, , )"),
            ],
        );
        let _ypbind = peers::ypbind();
        let (_daemon, outcome) = migrate("nis");
        assert_eq!(
            (outcome["users"].as_u64(), reasons(&outcome)),
            (Some(31), vec!["password_field", "root"])
        );
        let text = nsswarm("verify --against nis", 0);
        assert_has(&text, "and 2 netgroups with nis");
        assert_has(
            &text,
            "Kept on purpose (1): id 0 and the name root are never served.\n  passwd toor: only nis has",
        );
        assert!(!(text + &outcome.to_string()).contains("secret"));

        nsswarm("enable --accept-differences", 0);
        ypserv.stop();
        assert_eq!(
            getent("passwd", "hashed").unwrap(),
            "hashed:x:5001:800::/h:"
        );
        assert_has(getent("shadow", "hashed").unwrap(), "$6$salt$secret");
    });
}
