//! What only sssd.conf has.

use super::*;

#[test]
fn snippets_and_libldap_are_read_as_sssd_reads_them() {
    let snippet = b"[domain/lab]\nldap_uri = ldaps://b\n";
    let host = Host {
        snippets: vec![("tls.conf".into(), snippet.into())],
        ldap_conf: b"# TLS_CACERT /no\nTLS_CACERTDIR /certs\ntls_cacert\t/site.pem\n".into(),
        ..Host::default()
    };
    let text = try_import(SSSD, None, &host).unwrap().render("");
    assert!(text.contains(r#"servers = ["ldaps://b"]"#), "{text}");
    assert!(
        text.contains(r#"ca_file = ["/site.pem", "/certs"]"#),
        "{text}"
    );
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
    assert!(source.zero_never_expires);
    assert_eq!((source.schema, source.nesting), (Schema::Rfc2307bis, 5));
    assert_eq!(source.users.scope, Scope::OneLevel);
    assert!(source.start_tls && !source.verify_certificate);
    assert_eq!(source.users.bases, ["ou=a,o=x", "ou=b,o=x"]);
    let filter = source.users.filter.unwrap();
    assert_eq!(filter, "(&(objectClass=posixAccount)(host=hpc))");
    assert_eq!(source.users.attributes.name.unwrap(), "login");
    assert_eq!(source.groups.filter.unwrap(), "(objectClass=team)");
    assert_eq!(source.groups.attributes.member_dn.unwrap(), "uniqueMember");
    let expected = Accounts {
        min_id: 1000,
        default_home: Some(String::new()),
        default_shell: Some(String::new()),
        override_home: Some("/h/lab/%l/%u@lab".into()),
        override_shell: Some("/bin/sh".into()),
        exclude_groups: vec!["wheel".into()],
        fold_case: true,
        list_members: false,
        private_groups: true,
        other_name_formats: vec!["%u@lab".into()],
        local_members: false,
        serve_clashes: false,
        ..Accounts::default()
    };
    assert_eq!(accounts, expected);
}

#[test]
fn a_node_as_realm_join_leaves_it_needs_nothing_by_hand() {
    let text = "[sssd]\ndomains = ad.example.org\nconfig_file_version = 2\nservices = nss, pam\n\
        [nss]\nfallback_homedir = /unused/%u\n\
        [domain/ad.example.org]\ndefault_shell = /bin/bash\nkrb5_store_password_if_offline = True\n\
        cache_credentials = True\nkrb5_realm = AD.EXAMPLE.ORG\nrealmd_tags = manages-system joined-with-adcli\n\
        id_provider = ad\nad_domain = ad.example.org\nuse_fully_qualified_names = True\nldap_id_mapping = True\n\
        access_provider = ad\n";
    let new = import(text);
    for kind in [Note::Missing, Note::Ids, Note::Lost] {
        assert_eq!(named(&new, kind), [""; 0]);
    }
    assert_eq!(named(&new, Note::Access), ["ad_gpo_access_control"]);
    assert!(named(&new, Note::Remark).contains(&"trusts"));
    let (source, accounts) = ldap(text);
    assert_eq!(source.domain.unwrap(), "ad.example.org");
    assert_eq!(source.keytab.unwrap().to_str(), Some("/etc/krb5.keytab"));
    assert_eq!(source.base, "dc=ad,dc=example,dc=org");
    assert!(source.servers.is_empty() && !source.start_tls);
    assert!(source.id_mapping && source.token_groups && accounts.fold_case);
    assert_eq!(accounts.name_format, "%u@ad.example.org");
    assert!(accounts.other_name_formats.is_empty());
    assert_eq!(accounts.default_home.unwrap(), "/home/ad.example.org/%u");

    let (source, _) = ldap(&format!(
        "{text}ad_server = dc1\nad_use_ldaps = true\nldap_sasl_authid = NODE1$\nkrb5_keytab = FILE:/k\nad_site = Hall2\n"
    ));
    assert_eq!(source.servers, ["ldaps://dc1"]);
    assert_eq!(source.principal.unwrap(), "NODE1$");
    assert_eq!(source.site.unwrap(), "Hall2");
    assert_eq!(source.keytab.unwrap().to_str(), Some("/k"));
}

#[test]
fn a_node_as_ipa_client_install_leaves_it_needs_nothing_by_hand() {
    let text = "[domain/hpc.example.org]\nid_provider = ipa\nipa_server = _srv_, ipa1.example.org\n\
        ipa_domain = hpc.example.org\nkrb5_realm = EXAMPLE.ORG\nipa_hostname = node1.example.org\n\
        auth_provider = ipa\nchpass_provider = ipa\naccess_provider = ipa\ncache_credentials = True\n\
        ldap_tls_cacert = /etc/ipa/ca.crt\nkrb5_store_password_if_offline = True\n\
        [sssd]\nservices = nss, pam, ssh, sudo, autofs\ndomains = hpc.example.org\n[nss]\nhomedir_substring = /home\n";
    let mut new = import(text);
    for kind in [Note::Missing, Note::Ids, Note::Lost] {
        assert_eq!(named(&new, kind), [""; 0]);
    }
    assert!(!new.has_notes(Note::Access) && config(&new).access.hbac);
    let (source, accounts) = ldap(text);
    assert_eq!(source.servers, ["_srv_", "ldap://ipa1.example.org"]);
    assert_eq!(source.domain.unwrap(), "hpc.example.org");
    assert_eq!(source.base, "dc=example,dc=org");
    assert_eq!(source.users.bases, ["cn=accounts,dc=example,dc=org"]);
    let filter = "(|(objectClass=ipaUserGroup)(objectClass=posixGroup))";
    assert_eq!(source.groups.filter.unwrap(), filter);
    assert!(source.ipa.is_some() && source.netgroups.bases.is_empty());
    assert!(accounts.ssh_keys && source.keytab.is_some());
    assert_eq!(source.users.attributes.ssh_key.unwrap(), "ipaSshPubKey");

    assert!(config(&new).automount.is_none());
    new.choose_automount(true);
    assert!(config(&new).automount.is_some());
    let maps = super::source(&new).automount.bases;
    assert_eq!(maps, ["cn=default,cn=automount,dc=example,dc=org"]);
}

#[test]
fn tls_is_left_off_only_where_sssd_is_known_to_go_without() {
    for (version, line, expected) in [
        (Some((2, 9)), "", false),
        (Some((2, 10)), "", true),
        (None, "", true),
        (Some((2, 10)), "ldap_id_use_start_tls = false", false),
        (Some((2, 9)), "ldap_id_use_start_tls = true", true),
    ] {
        let host = Host {
            sssd_version: version,
            ..Host::default()
        };
        let text = format!("{SSSD}ldap_tls_cacert = /ca.pem\n{line}\n");
        let source = source(&try_import(text, None, &host).unwrap());
        assert_eq!(source.start_tls, expected, "{version:?} {line}");
        assert_eq!(!source.ca_file.is_empty(), expected);
    }
    assert!(ldap("uri DNSLDAPS\n").0.start_tls);
}

#[test]
fn what_the_old_tool_asks_dns_and_the_server_for_is_asked_too() {
    for text in ["[domain/lab]\nid_provider = ldap\n", "uri DNS\n"] {
        let (source, _) = ldap(text);
        assert!(source.servers.is_empty() && source.base.is_empty());
        assert_eq!(source.domain.unwrap(), "example.org");
    }
    let (source, _) = ldap("uri ldap://a\nbase DOMAIN\n");
    assert_eq!(source.base, "dc=example,dc=org");
    let (source, _) = ldap("uri ldap://a\nbase passwd ou=people,dc=x\n");
    assert!(source.base.is_empty() && source.groups.bases.is_empty());
    assert_eq!(source.users.bases, ["ou=people,dc=x"]);
}

#[test]
fn an_obfuscated_password_is_revealed_unless_it_is_damaged() {
    let import_hidden = |hidden: &str| {
        import(format!(
            "{SSSD}ldap_default_bind_dn = cn=r\nldap_default_authtok = {hidden}\n\
             ldap_default_authtok_type = obfuscated_password\n"
        ))
    };
    let hidden = "AAAQAAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4fEBESExQVFhcYGRobHB0eH98lUb6ssFtGtf1uegSQepYAAQID";
    let new = import_hidden(hidden);
    assert_eq!(new.password.as_deref(), Some(&b"hunter 2"[..]));
    assert!(!new.has_notes(Note::Missing));

    let damaged = import_hidden("AAAQ");
    assert_eq!(damaged.password, None);
    assert_eq!(
        named(&damaged, Note::Missing),
        ["ldap_default_authtok_type"]
    );
}

#[test]
fn backup_servers_alone_come_after_those_in_dns() {
    let (source, _) = ldap("[domain/lab]\nid_provider = ldap\nldap_backup_uri = ldap://b\n");
    assert_eq!(source.servers, ["_srv_", "ldap://b"]);
    let (source, _) = ldap("[domain/x.org]\nid_provider = ad\nad_backup_server = b\n");
    assert_eq!(source.servers, ["_srv_", "ldap://b"]);
}

#[test]
fn a_principal_that_names_this_host_is_left_to_each_node() {
    let table = "
        ldap_sasl_authid = NODE1$                   => nothing
        ldap_sasl_authid = JOINED-AS$@X.ORG         => nothing
        ldap_sasl_authid = host/node1.example.org   => nothing
        ldap_sasl_authid = node1.example.org        => nothing
        ldap_sasl_authid = reader                   => reader";
    for (line, expected) in cases(table) {
        let (source, _) = ldap(&format!("[domain/x.org]\nid_provider = ad\n{line}"));
        assert_eq!(source.principal.as_deref(), expected, "{line}");
    }
}

#[test]
fn selinux_user_maps_keep_sssd_in_the_login_where_selinux_is_on() {
    let ipa = "[domain/x.org]\nid_provider = ipa\naccess_provider = permit\n";
    for (has_selinux, line, expected) in [
        (true, "", &["selinux_provider"][..]),
        (true, "selinux_provider = none", &[]),
        (false, "", &[]),
    ] {
        let host = Host {
            has_selinux,
            ..host()
        };
        let new = try_import(format!("{ipa}{line}"), None, &host).unwrap();
        assert_eq!(named(&new, Note::Access), expected, "{line}");
    }
}

#[test]
fn each_other_section_that_has_an_effect_is_named() {
    let check = |kind, table| {
        for (lines, expected) in cases(table) {
            let new = import(format!("[sssd]\nservices = nss, ssh\n{SSSD}{lines}"));
            assert_eq!(named(&new, kind), expected.as_slice(), "{lines}");
        }
    };
    let recording = "
        [Session_Recording]
        scope = All           => [session_recording]
        [session_recording]
        scope = some
        groups = contractors  => [session_recording]
        [session_recording]
        scope = some          => nothing
        [session_recording]
        users = ana           => nothing";
    check(Note::Safeguard, recording);
    let lost = "
        [ssh]
        ca_db = /cards.pem                          => ssh_use_certificate_keys
        [sssd]
        certificate_verification = no_verification  => ssh_use_certificate_keys
        [ssh]
        ca_db = /cards.pem
        ssh_use_certificate_keys = false            => nothing
        [from_the_future]
        mode = 1                                    => [from_the_future]";
    check(Note::Lost, lost);
    check(
        Note::Access,
        "[pam]\npam_app_services = crond => pam_app_services",
    );
    let stays = "
        [pam]                      => nothing
        [certmap/lab/cards]
        matchrule = <ISSUER>CN=lab => [certmap/lab/cards]";
    check(Note::Stays, stays);
}
