mod access;
mod domains;
mod sssd;

use anyhow::Result;
use nsswarm_core::config::ldap::{Schema, Scope};
use nsswarm_core::config::{Accounts, Config, Ldap, Source};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PARALLELCLUSTER: &str = "[sssd]\nconfig_file_version = 2\nservices = nss, pam, ssh\ndomains = default\n\
    full_name_format = %1$s\n\n[domain/default]\nid_provider = ldap\ncache_credentials = True\nldap_schema = AD\n\
    ldap_uri = ldaps://dc1.corp.example,ldaps://dc2.corp.example\nldap_search_base = DC=corp,DC=example\n\
    ldap_default_bind_dn = CN=ReadOnly,DC=corp,DC=example\nldap_default_authtok = s3 #cret=\n\
    ldap_tls_cacert = /etc/ca.pem\nldap_tls_reqcert = hard\nldap_id_mapping = True\nldap_referrals = False\n\
    fallback_homedir = /home/%u\ndefault_shell = /bin/bash\nuse_fully_qualified_names = False\n\
    ldap_access_filter = memberOf=CN=hpc,DC=corp,DC=example\n\n[nss]\nfilter_users = nobody,root\n";
const SSSD: &str =
    "[domain/lab]\nid_provider = ldap\nldap_uri = ldap://a\nldap_search_base = o=x\n";
const NSLCD: &str = "uri ldap://a\nbase o=x\n";
const YP: &str = "domain hpc server a\ndomain hpc server b\n";

/// The cases in a table. Each is one or more lines of input, then `=>` and what is expected, which
/// may be `nothing`.
fn cases(table: &'static str) -> Vec<(String, Option<&'static str>)> {
    let mut cases = Vec::new();
    let mut input = String::new();
    for line in table.trim().lines() {
        let (text, expected) = line.split_once("=>").unwrap_or((line, ""));
        input.extend([text.trim(), "\n"]);
        match expected.trim() {
            "" => {}
            "nothing" => cases.push((std::mem::take(&mut input), None)),
            expected => cases.push((std::mem::take(&mut input), Some(expected))),
        }
    }
    assert_eq!(input, "", "the last case expects no result");
    cases
}

fn try_import(text: impl AsRef<[u8]>, domain: Option<&str>, host: &Host) -> Result<NewConfig> {
    let tool = recognise(text.as_ref()).expect("a known format");
    let mut imported = super::import(tool, text.as_ref(), domain, host)?;
    assert_eq!(imported.sources.len(), 1);
    Ok(imported.sources.remove(0))
}

/// node1.example.org, with an sssd that starts TLS only when told to.
fn host() -> Host {
    let names = || {
        Some(HostNames {
            own: "node1".into(),
            full: "node1.example.org".into(),
        })
    };
    Host {
        sssd_version: Some((2, 9)),
        names: Some(names),
        ..Host::default()
    }
}

fn import(text: impl AsRef<[u8]>) -> NewConfig {
    try_import(text, None, &host()).unwrap()
}

fn refusal(text: &str, domain: Option<&str>) -> String {
    let result = try_import(text, domain, &Host::default());
    result.unwrap_err().to_string()
}

fn config(new: &NewConfig) -> Config {
    Config::parse(&new.render("/secret")).unwrap()
}

fn source(new: &NewConfig) -> Ldap {
    match config(new).sources.remove(0).kind {
        Source::Ldap(ldap) => *ldap,
        _ => panic!("not LDAP"),
    }
}

fn ldap(text: &str) -> (Ldap, Accounts) {
    let new = import(text);
    (source(&new), config(&new).accounts)
}

/// The options that the notes of one kind name.
fn named(new: &NewConfig, kind: Note) -> Vec<&str> {
    let options = new.notes(kind).map(|note| note.split(": ").next().unwrap());
    options.collect()
}

#[test]
fn parallelcluster_is_carried_over_whole() {
    let new = import(PARALLELCLUSTER);
    let expected = r#"[source]
kind = "ldap"
servers = ["ldaps://dc1.corp.example", "ldaps://dc2.corp.example"]
bind_dn = "CN=ReadOnly,DC=corp,DC=example"
bind_password_file = "/secret"
ca_file = "/etc/ca.pem"
base = "DC=corp,DC=example"
schema = "ad"
id_mapping = true
zero_never_expires = true

[accounts]
default_home = "/home/%u"
default_shell = "/bin/bash"
other_name_formats = ["%u@default"]
exclude_users = ["nobody"]
serve_clashes = false
local_members = false
"#;
    assert_eq!(new.render("/secret"), expected);
    assert_eq!(new.password.as_deref(), Some(&b"s3 #cret="[..]));
    assert_eq!(named(&new, Note::Stays), ["services", "authentication"]);
}

#[test]
fn spelling_and_line_ends_make_no_difference() {
    let shouted = |text: &str, separator| -> String {
        let line = |line: &str| match line.split_once(separator) {
            Some((key, value)) => format!(" \t{}{separator}{value}  \n", key.to_uppercase()),
            // The name of a domain is served, so its case counts.
            None => format!("{}\n", line.to_uppercase().replace("DEFAULT", "default")),
        };
        text.lines().map(line).collect()
    };
    for (text, separator) in [(PARALLELCLUSTER, '='), (NSLCD, ' '), (YP, ' ')] {
        let utf16: Vec<u8> = format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let variants = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{feff}# a comment\n\n{}", text.trim_end()),
            shouted(text, separator),
            text.replace("= default", "= ,default, ")
                .replace(",ldaps", " ,, ldaps")
                .replace("//a", "//a,"),
        ];
        let plain = import(text);
        for variant in variants.map(String::into_bytes).into_iter().chain([utf16]) {
            let new = import(&variant);
            assert_eq!(config(&new), config(&plain));
            assert_eq!(new.password, plain.password);
        }
    }
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let check = |base: &str, kind, table| {
        for (lines, option) in cases(table) {
            let new = import(format!("{base}{lines}"));
            assert_eq!(named(&new, kind), option.as_slice(), "{lines}");
        }
    };
    let missing = "
        ldap_uri = ldapi:///         => ldap_uri
        ldap_sasl_mech = DIGEST-MD5  => ldap_sasl_mech
        ldap_search_base = o=x??(a=b => a value is unusable";
    check(SSSD, Note::Missing, missing);
    check(SSSD, Note::Ids, "ldap_id_mapping = true => ldap_id_mapping");
    let lost = "
        ldap_search_base = o=x??(a=b)?o=y?? => ldap_search_base
        override_homedir = /x%P             => override_homedir
        ldap_from_the_future = 1            => ldap_from_the_future";
    check(SSSD, Note::Lost, lost);

    let cluster = format!("{PARALLELCLUSTER}[domain/default]\n");
    let ids = "ldap_idmap_autorid_compat = true => ldap_idmap_autorid_compat";
    check(&cluster, Note::Ids, ids);
    let lost = "
        ldap_use_tokengroups = true
        ldap_group_search_base = OU=hpc,DC=corp,DC=example => ldap_use_tokengroups";
    check(&cluster, Note::Lost, lost);

    let ids = r#"
        nss_uid_offset 1000                           => nothing
        map passwd uidNumber objectSid:S-1-5-21-1-2-3 => nothing
        map passwd gidNumber "${gidNumber:-100}"      => map passwd gidnumber"#;
    check(NSLCD, Note::Ids, ids);
    let lost = r#"
        uri ldapi:///                             => uri ldapi:///
        map passwd homeDirectory "/home/$ou/$uid" => map passwd homedirectory
        map shadow shadowLastChange pwdLastSet    => map shadow shadowlastchange
        nss_uid_offset 1000
        map passwd homeDirectory "/h/$uidNumber"  => map passwd homedirectory"#;
    check(NSLCD, Note::Lost, lost);
    let safeguards = r#"
        map shadow shadowMax "${shadowMax:--1}"        => nothing
        map shadow shadowLastChange pwdLastSet         => nothing
        map shadow shadowLastChange "0"                => map shadow shadowlastchange
        map shadow shadowInactive graceDays            => map shadow shadowinactive
        base shadow ou=people,o=x                      => nothing
        base shadow o=y                                => base shadow
        map passwd gidNumber "${paid:+100}"            => map passwd gidnumber
        map passwd loginShell "${left:+/bin/false}"    => nothing
        map passwd loginShell "${forced:-$loginShell}" => map passwd loginshell
        map passwd loginShell "/bin/$shellName"        => map passwd loginshell"#;
    check(NSLCD, Note::Safeguard, safeguards);
    check(NSLCD, Note::Stays, "base hosts ou=hosts,o=x => other maps");

    check(YP, Note::Lost, "domain hpc broadcast => broadcast");
    check(YP, Note::Lost, "server c => line 3");
}

#[test]
fn a_faulty_line_is_named_and_never_quoted() {
    let check = |base: &str, table| {
        for (lines, expected) in cases(table) {
            let refusal = refusal(&format!("{base}{lines}"), None);
            assert!(refusal.starts_with(expected.unwrap()), "{refusal}");
            assert!(!refusal.contains("hunter2"), "{refusal}");
        }
    };
    let table = r#"
        hunter2                       => line 5 is no `option = value`
        min_id = hunter2              => line 5: min_id must be a whole number
        ldap_schema = hunter2         => line 5: ldap_schema must be one of
        ldap_uri = ldap://b # hunter2 => line 5: ldap_uri ends in a comment
        [sssd]
        domains = lab.                => `domains` names "lab.", which has no section"#;
    check(SSSD, table);
    check(NSLCD, "hunter2 => line 3 has no value");
    check(YP, "ypserver c\0 => line 3 holds a control character");
    check("", "[sssd => line 1 lacks its closing ]");
}

#[test]
fn nslcd_options_that_affect_answers_are_carried_over() {
    let (source, accounts) = ldap(
        "uid nslcd\nuri ldap://a/ ldap://b\nuri ldap://c\nssl on\ntls_cacertfile /ca.pem\nbase o=x\n\
         base group ou=g, o=x\nbase group ou=lab #2,o=x\nscope passwd one\nfilter passwd (objectClass=user)\n\
         nss_min_uid 1000\nnss_nested_groups yes\nmap passwd uid sAMAccountName\nmap passwd gecos \"${displayName:-$cn}\"\n\
         map passwd homeDirectory \"${unixHomeDirectory:-/home/${sAMAccountName:0:1}/$sAMAccountName}\"\n\
         map passwd loginShell \"/bin/zsh\"\nmap group member uniqueMember\nmap shadow userPassword userPassword\n",
    );
    assert_eq!(source.servers, ["ldaps://a/", "ldaps://b", "ldaps://c"]);
    assert_eq!(source.groups.bases, ["ou=g, o=x", "ou=lab #2,o=x"]);
    assert_eq!(source.users.scope, Scope::OneLevel);
    assert_eq!((source.groups.scope, source.nesting), (Scope::Subtree, 255));
    assert_eq!(source.users.filter.unwrap(), "(objectClass=user)");
    let users = source.users.attributes;
    assert_eq!(users.name.unwrap(), "sAMAccountName");
    assert_eq!(users.gecos.unwrap(), "displayName");
    assert_eq!(users.home.unwrap(), "unixHomeDirectory");
    assert_eq!(users.password.unwrap(), "userPassword");
    assert_eq!(source.groups.attributes.member_dn.unwrap(), "uniqueMember");
    assert_eq!(accounts.default_home.unwrap(), "/home/%l/%u");
    assert_eq!(accounts.override_shell.unwrap(), "/bin/zsh");
    assert_eq!((accounts.min_id, accounts.min_uid), (1, 1000));
}

#[test]
fn shadow_is_on_where_ageing_or_passwords_would_be_lost() {
    let hashes = |map| format!("{NSLCD}map {map} userPassword userPassword\n");
    for (text, nsswitch, expected) in [
        (NSLCD, "passwd: files ldap\nshadow: files ldap\n", true),
        (NSLCD, "passwd: compat\npasswd_compat: ldap\n", true),
        (NSLCD, "passwd: files ldap\nshadow: files\n", false),
        (&hashes("shadow"), "passwd: ldap\nshadow: files\n", false),
        (&hashes("passwd"), "passwd: ldap\nshadow: files\n", true),
        (YP, "passwd: files nis\nshadow: files\n", true),
        (SSSD, "passwd: files sss\nshadow: files sss\n", false),
    ] {
        let host = Host {
            nsswitch: Nsswitch::parse(nsswitch.as_bytes()),
            ..Host::default()
        };
        let new = try_import(text, None, &host).unwrap();
        assert_eq!(config(&new).accounts.shadow, expected, "{nsswitch}");
    }
}

#[test]
fn the_hosts_domain_chooses_among_those_of_yp_conf() {
    let text = format!("{YP}domain old server c\n");
    let expected = "it has several domains (hpc, old); choose one with --domain";
    assert_eq!(refusal(&text, None), expected);
    let host = Host {
        nis_domain: Some("old".into()),
        nss_defaults: b"#NETID_AUTHORITATIVE=FALSE\nNETID_AUTHORITATIVE=TRUE\n".into(),
        nsswitch: Nsswitch::parse(b"passwd: files nis\nhosts: files nis dns\nautomount: nis\n"),
        ..Host::default()
    };
    let mut new = try_import(&text, None, &host).unwrap();
    new.choose_automount(false);
    assert!(named(&new, Note::Stays).contains(&"automount maps"));
    assert!(config(&new).automount.is_none());
    let Source::Nis(nis) = config(&new).sources.remove(0).kind else {
        panic!("not NIS")
    };
    assert_eq!(nis.domain.unwrap(), "old");
    assert_eq!(nis.servers, ["c"]);
    assert!(nis.netid);
    let mut jobs = new.notes(Note::Stays);
    assert!(jobs.any(|note| note.ends_with("nsswitch.conf: hosts")));
    assert_eq!(named(&import("ypserver a\n"), Note::Missing), ["domain"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(1000)
    })]

    #[test]
    fn a_damaged_file_is_refused_or_gives_valid_toml(
        sample in prop::sample::select(vec![
            PARALLELCLUSTER,
            "uri ldap://a\npam_authz_search (&(uid=$username)(|(host=${hostname})(host=\\\\*)))\n",
            "uri ldap://a\nbase o=x\nbinddn cn=r\nbindpw p\nmap passwd homeDirectory \"${h:-/x/${uid:0:1}/$uid}\"\n",
            YP,
        ]),
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), prop::sample::select(&b"\n\"'\\$%?{}[]=, "[..])]),
            0..6,
        ),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (location, byte) in damage {
            bytes.insert(location.index(bytes.len()), byte);
        }
        for new in OldTool::ALL.iter().filter_map(|&tool| super::import(tool, &bytes, None, &Host::default()).ok()) {
                        let text = new.render("/etc".as_ref());
            prop_assert!(text.parse::<toml_edit::DocumentMut>().is_ok(), "{text}");
            prop_assert!(Config::parse(&text).is_ok() || new.has_notes(Note::Missing), "{text}");
        }
    }
}
