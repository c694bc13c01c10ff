use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::ldap::{Schema, Scope};
use crate::config::{Accounts, Config, Ldap, Source};

const PARALLELCLUSTER: &str = "[sssd]\nconfig_file_version = 2\nservices = nss, pam, ssh\ndomains = default\n\
    full_name_format = %1$s\n\n[domain/default]\nid_provider = ldap\ncache_credentials = True\nldap_schema = AD\n\
    ldap_uri = ldaps://dc1.corp.example,ldaps://dc2.corp.example\nldap_search_base = DC=corp,DC=example\n\
    ldap_default_bind_dn = CN=ReadOnly,DC=corp,DC=example\nldap_default_authtok = s3 #cret=\n\
    ldap_tls_cacert = /etc/ca.pem\nldap_tls_reqcert = hard\nldap_id_mapping = True\nldap_referrals = False\n\
    fallback_homedir = /home/%u\ndefault_shell = /bin/bash\nuse_fully_qualified_names = False\n\
    ldap_access_filter = memberOf=CN=hpc,DC=corp,DC=example\n\n[nss]\nfilter_users = nobody,root\n";
const SSSD: &str = "[domain/lab]\nid_provider = ldap\nldap_uri = ldap://a\nldap_search_base = o=x\n";
const NSLCD: &str = "uri ldap://a\nbase o=x\n";
const YP: &str = "domain hpc server a\ndomain hpc server b\n";

fn try_import(text: impl AsRef<[u8]>, domain: Option<&str>, host: &Host) -> anyhow::Result<Draft> {
    Tool::recognise(text.as_ref()).expect("a known format").import(text.as_ref(), domain, host)
}

fn import(text: impl AsRef<[u8]>) -> Draft {
    try_import(text, None, &Host::default()).unwrap()
}

fn refusal(text: &str) -> String {
    try_import(text, None, &Host::default()).unwrap_err().to_string()
}

fn config(draft: &Draft) -> Config {
    Config::parse(&draft.render("/secret".as_ref())).unwrap()
}

fn ldap(text: &str) -> (Ldap, Accounts) {
    let config = config(&import(text));
    let Source::Ldap(ldap) = config.source else { panic!("not LDAP") };
    (*ldap, config.accounts)
}

/// The options that the notes of one kind name.
fn named(draft: &Draft, concern: Concern) -> Vec<&str> {
    draft.notes(concern).map(|note| note.split(": ").next().unwrap()).collect()
}

#[test]
fn parallelcluster_is_carried_over_whole() {
    let draft = import(PARALLELCLUSTER);
    let expected = r#"[source]
kind = "ldap"
servers = ["ldaps://dc1.corp.example", "ldaps://dc2.corp.example"]
base = "DC=corp,DC=example"
schema = "ad"
bind_dn = "CN=ReadOnly,DC=corp,DC=example"
bind_password_file = "/secret"
ca_file = "/etc/ca.pem"
id_mapping = true

[accounts]
default_home = "/home/%u"
default_shell = "/bin/bash"
exclude_users = ["nobody"]
"#;
    assert_eq!(draft.render("/secret".as_ref()), expected);
    assert_eq!(draft.password.as_deref(), Some(&b"s3 #cret="[..]));
    assert_eq!(named(&draft, Concern::Stays), ["services", "access control", "authentication"]);
}

#[test]
fn spelling_and_line_ends_make_no_difference() {
    let shouted = |text: &str, separator| -> String {
        let line = |line: &str| match line.split_once(separator) {
            Some((key, value)) => format!(" \t{}{separator}{value}  \n", key.to_uppercase()),
            None => format!("{}\n", line.to_uppercase()),
        };
        text.lines().map(line).collect()
    };
    for (text, separator) in [(PARALLELCLUSTER, '='), (NSLCD, ' '), (YP, ' ')] {
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            format!("\u{feff}# a comment\n\n{}", text.trim_end()),
            shouted(text, separator),
            text.replace("= default", "= ,default, ").replace(",ldaps", " ,, ldaps").replace("//a", "//a,"),
        ];
        let plain = import(text);
        for variant in variants.map(String::into_bytes).into_iter().chain([utf16]) {
            let draft = import(&variant);
            assert_eq!((config(&draft), &draft.password), (config(&plain), &plain.password));
        }
    }
}

#[test]
fn one_of_several_domains_must_be_chosen() {
    let text = format!(
        "[sssd]\ndomains = lab, two\n{SSSD}{}[domain/idle]\n",
        SSSD.replace("lab", "two").replace("//a", "//b")
    );
    assert_eq!(refusal(&text), "it has several domains (lab, two), and nsswarm serves one; choose it with --domain");
    let draft = try_import(&text, Some("TWO"), &Host::default()).unwrap();
    assert!(draft.render("".as_ref()).contains("ldap://b"));
    assert_eq!(named(&draft, Concern::Lost), ["[domain/lab]"]);
    assert_eq!(ldap(&text.replace("lab, two", "two")).0.servers, ["ldap://b"]);
    assert_eq!(ldap(&format!("{text}[domain/two]\nenabled = false\n")).0.servers, ["ldap://a"]);
    let unknown = try_import(&text, Some("three"), &Host::default()).unwrap_err().to_string();
    assert!(unknown.ends_with("(its domains: lab, two, idle)"), "{unknown}");
}

#[test]
fn snippets_and_libldap_are_read_as_sssd_reads_them() {
    let host = Host {
        snippets: vec![("tls.conf".into(), b"[domain/lab]\nldap_uri = ldaps://b\n".into())],
        ldap_conf: b"# TLS_CACERT /no\nTLS_CACERTDIR /certs\ntls_cacert\t/site.pem\n".into(),
        ..Host::default()
    };
    let text = try_import(SSSD, None, &host).unwrap().render("".as_ref());
    assert!(text.contains(r#"servers = ["ldaps://b"]"#) && text.contains(r#"ca_file = "/site.pem""#), "{text}");
}

#[test]
fn sssd_options_that_affect_answers_are_carried_over() {
    let (source, accounts) = ldap(&format!(
        "[nss]\nfilter_groups = root, wheel@lab\noverride_shell = /bin/sh\nhomedir_substring = /h\n{SSSD}\
         ldap_backup_uri = ldap://b\nldap_schema = rfc2307bis\nldap_id_use_start_tls = true\nldap_tls_reqcert = never\n\
         ldap_user_search_base = ou=a,o=x?onelevel?(host=hpc)?ou=b,o=x?onelevel?(host=hpc)\nldap_user_name = login\n\
         ldap_group_object_class = team\nldap_group_member = uniqueMember\nldap_group_nesting_level = 5\n\
         min_id = 1000\nmax_id = 0\ncase_sensitive = False\nignore_group_members = True\nauto_private_groups = true\n\
         override_homedir = %H/%d/%l/%f\nldap_account_expire_policy = shadow\n"
    ));
    assert_eq!(source.servers, ["ldap://a", "ldap://b"]);
    assert_eq!((source.schema, source.nesting, source.users.scope), (Schema::Rfc2307bis, 5, Scope::OneLevel));
    assert!(source.start_tls && !source.verify_certificate);
    assert_eq!(source.users.bases, ["ou=a,o=x", "ou=b,o=x"]);
    assert_eq!(source.users.filter.unwrap(), "(&(objectClass=posixAccount)(host=hpc))");
    assert_eq!(source.users.attributes.name.unwrap(), "login");
    assert_eq!(source.groups.filter.unwrap(), "(objectClass=team)");
    assert_eq!(source.groups.attributes.member_dn.unwrap(), "uniqueMember");
    let expected = Accounts {
        min_id: 1000,
        shadow: true,
        default_home: Some(String::new()),
        default_shell: Some(String::new()),
        override_home: Some("/h/lab/%l/%u@lab".into()),
        override_shell: Some("/bin/sh".into()),
        exclude_groups: vec!["wheel".into()],
        fold_case: true,
        list_members: false,
        private_groups: true,
        ..Accounts::default()
    };
    assert_eq!(accounts, expected);
}

#[test]
fn joined_domains_get_their_providers_defaults_and_need_a_bind_account() {
    let ad = "[domain/Corp.example]\nid_provider = ad\nad_server = _srv_, dc1\nldap_idmap_range_size = 1000000\n";
    assert_eq!(named(&import(ad), Concern::Missing), ["id_provider"]);
    let (source, accounts) = ldap(ad);
    assert_eq!((&*source.servers[0], &*source.base), ("ldaps://dc1", "dc=corp,dc=example"));
    assert!(source.id_mapping && source.token_groups && accounts.fold_case);
    assert_eq!((source.id_ranges.size, &*accounts.default_home.unwrap()), (1_000_000, "/home/Corp.example/%u"));

    let (source, _) = ldap("[domain/x]\nid_provider = ipa\nipa_domain = ipa.example\nipa_server = one\n");
    assert_eq!((&*source.base, source.schema), ("cn=accounts,dc=ipa,dc=example", Schema::Rfc2307bis));
    assert_eq!(source.netgroups.bases, ["cn=ng,cn=compat,dc=ipa,dc=example"]);
}

#[test]
fn what_cannot_be_carried_over_is_named() {
    let obfuscated =
        "ldap_default_bind_dn = cn=r\nldap_default_authtok = AAAQ\nldap_default_authtok_type = obfuscated_password";
    for (base, lines, concern, option) in [
        (SSSD, "ldap_uri = _srv_", Concern::Missing, "ldap_uri"),
        (SSSD, "ldap_uri = _srv_, ldap://a", Concern::Lost, "ldap_uri _srv_"),
        (SSSD, obfuscated, Concern::Missing, "ldap_default_authtok_type"),
        (SSSD, "ldap_sasl_mech = GSSAPI", Concern::Missing, "ldap_sasl_mech"),
        (SSSD, "ldap_search_base =", Concern::Missing, "ldap_search_base"),
        (SSSD, "ldap_search_base = o=x??(a=b", Concern::Missing, "a value is unusable"),
        (SSSD, "ldap_search_base = o=x??(a=b)?o=y??", Concern::Lost, "ldap_search_base"),
        (SSSD, "use_fully_qualified_names = True", Concern::Lost, "use_fully_qualified_names"),
        (SSSD, "override_gid = 100", Concern::Lost, "override_gid"),
        (SSSD, "override_homedir = /x%P", Concern::Lost, "override_homedir"),
        (SSSD, "case_sensitive = Preserving", Concern::Lost, "case_sensitive"),
        (SSSD, "ldap_from_the_future = 1", Concern::Lost, "ldap_from_the_future"),
        (NSLCD, "uri DNS", Concern::Lost, "uri DNS"),
        (NSLCD, "uri ldapi:///", Concern::Lost, "uri ldapi:///"),
        (NSLCD, "nss_uid_offset 1000", Concern::Lost, "nss_uid_offset"),
        (NSLCD, "map passwd uidNumber objectSid:S-1-5-21-1-2-3", Concern::Missing, "map passwd uidnumber"),
        (NSLCD, "map passwd gidNumber \"100\"", Concern::Lost, "map passwd gidnumber"),
        (NSLCD, "map passwd homeDirectory \"/home/$ou/$uid\"", Concern::Lost, "map passwd homedirectory"),
        (NSLCD, "base hosts ou=hosts,o=x", Concern::Stays, "other maps"),
        (YP, "domain hpc broadcast", Concern::Lost, "broadcast"),
        (YP, "server c", Concern::Lost, "line 3"),
    ] {
        assert_eq!(named(&import(format!("{base}{lines}\n")), concern), [option], "{lines}");
    }
    assert_eq!(import(format!("{SSSD}{obfuscated}")).password, None);
}

#[test]
fn a_faulty_line_is_named_and_never_quoted() {
    for (text, expected) in [
        (format!("{SSSD}hunter2\n"), "line 5 is no `option = value`"),
        (format!("{SSSD}min_id = hunter2\n"), "line 5: min_id must be a whole number"),
        (format!("{SSSD}ldap_schema = hunter2\n"), "line 5: ldap_schema must be one of"),
        (format!("{SSSD}ldap_uri = ldap://b # hunter2\n"), "line 5: ldap_uri ends in a comment"),
        (format!("{NSLCD}hunter2\n"), "line 3 has no value"),
        (format!("{YP}ypserver c\0\n"), "line 3 holds a control character"),
        (format!("[sssd]\ndomains = lab.\n{SSSD}"), "`domains` names \"lab.\", which has no section"),
        ("[sssd\n".to_owned(), "line 1 lacks its closing ]"),
    ] {
        let refusal = refusal(&text);
        assert!(refusal.starts_with(expected) && !refusal.contains("hunter2"), "{refusal}");
    }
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
    assert_eq!((source.users.scope, source.groups.scope, source.nesting), (Scope::OneLevel, Scope::Subtree, 255));
    assert_eq!(source.users.filter.unwrap(), "(&(objectClass=user)(uidNumber>=1000))");
    let users = source.users.attributes;
    let attributes = [users.name, users.gecos, users.home, users.password, source.groups.attributes.member_dn];
    let expected = ["sAMAccountName", "displayName", "unixHomeDirectory", "userPassword", "uniqueMember"];
    assert_eq!(attributes.map(Option::unwrap), expected);
    assert_eq!([accounts.default_home.unwrap(), accounts.override_shell.unwrap()], ["/home/%l/%u", "/bin/zsh"]);
    assert_eq!(accounts.min_id, 1);
}

#[test]
fn shadow_is_on_where_expiry_or_passwords_would_be_lost() {
    for (text, nsswitch, expected) in [
        (NSLCD, "passwd: files ldap\nshadow: files ldap\n", true),
        (NSLCD, "passwd: compat\npasswd_compat: ldap\n", true),
        (NSLCD, "passwd: files ldap\nshadow: files\n", false),
        (YP, "passwd: files nis\nshadow: files\n", true),
        (SSSD, "passwd: files sss\nshadow: files sss\n", false),
    ] {
        let host = Host { nsswitch: Nsswitch::parse(nsswitch.as_bytes()), ..Host::default() };
        assert_eq!(config(&try_import(text, None, &host).unwrap()).accounts.shadow, expected, "{nsswitch}");
    }
}

#[test]
fn the_hosts_domain_chooses_among_those_of_yp_conf() {
    let text = format!("{YP}domain old server c\n");
    assert_eq!(refusal(&text), "it has several domains (hpc, old); choose one with --domain");
    let host = Host {
        nis_domain: Some("old".into()),
        nss_defaults: b"#NETID_AUTHORITATIVE=FALSE\nNETID_AUTHORITATIVE=TRUE\n".into(),
        nsswitch: Nsswitch::parse(b"passwd: files nis\nhosts: files nis dns\nautomount: nis\n"),
        ..Host::default()
    };
    let draft = try_import(&text, None, &host).unwrap();
    let Source::Nis(nis) = config(&draft).source else { panic!("not NIS") };
    assert_eq!((nis.domain.as_deref(), &*nis.servers, nis.netid), (Some("old"), &["c".to_owned()][..], true));
    assert!(draft.notes(Concern::Stays).any(|note| note.ends_with("nsswitch.conf: hosts, automount")));
    assert_eq!(named(&import("ypserver a\n"), Concern::Missing), ["domain"]);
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
            "uri ldap://a\nbase o=x\nbinddn cn=r\nbindpw p\nmap passwd homeDirectory \"${h:-/x/${uid:0:1}/$uid}\"\n",
            YP,
        ]),
        damage in prop::collection::vec(
            (any::<prop::sample::Index>(), prop_oneof![any::<u8>(), prop::sample::select(&b"\n\"'\\$%?{}[]=, "[..])]),
            0..6,
        ),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (place, byte) in damage {
            bytes.insert(place.index(bytes.len()), byte);
        }
        for draft in Tool::ALL.iter().filter_map(|tool| tool.import(&bytes, None, &Host::default()).ok()) {
            let text = draft.render("/secret".as_ref());
            prop_assert!(text.parse::<toml::Table>().is_ok(), "{text}");
            prop_assert!(Config::parse(&text).is_ok() || draft.notes(Concern::Missing).count() > 0, "{text}");
        }
    }
}
