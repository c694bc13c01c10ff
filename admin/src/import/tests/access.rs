use nsswarm_core::payload::Payload;
use nsswarm_proto::snapshot::{NewUser, Writer};

use super::*;
use crate::import::access::uncovered;

const AD: &str = "[domain/ad.example.org]\nid_provider = ad\nad_gpo_access_control = disabled\n";

/// What a node serves that has the user `slurm` and the group `gone`.
fn data(fold_case: bool) -> Payload {
    let mut writer = Writer::new(fold_case);
    writer.user(&NewUser {
        name: b"slurm",
        shadowed: false,
        uid: 900,
        gid: 900,
        gecos: b"",
        home: b"",
        shell: b"",
    });
    writer.group(b"gone", 7000, &[]);
    Payload::new(writer.finish().unwrap()).unwrap()
}

/// The options whose rules `config` does not enforce.
fn left_over(new: &NewConfig, config: &Config) -> Vec<String> {
    let lines = uncovered(new, config, Some(&data(config.accounts.fold_case)));
    let options = lines.iter().map(|line| line.split(": ").next().unwrap());
    options.map(String::from).collect()
}

/// The `[access]` that is imported from `text`, which must cover all of its rules.
#[track_caller]
fn carried(text: String) -> nsswarm_core::config::Access {
    let new = import(&text);
    let config = config(&new);
    assert_eq!(left_over(&new, &config), [""; 0], "{text}");
    config.access
}

#[test]
fn the_simple_lists_are_carried_over_as_names_are_served() {
    let access = carried(format!(
        "{SSSD}access_provider = simple\nsimple_allow_users = ana, bob@LAB\nsimple_allow_groups = field team\n\
         simple_deny_users = eve\nsimple_deny_groups = gone\n"
    ));
    assert_eq!(access.allow_users, ["ana", "bob"]);
    assert_eq!(access.allow_groups, ["field team"]);
    assert_eq!(access.deny_users, ["eve"]);
    assert_eq!(access.deny_groups, ["gone"]);

    let access = carried(format!(
        "{AD}use_fully_qualified_names = true\naccess_provider = simple\nsimple_allow_groups = AD\\HPC Users\n"
    ));
    assert_eq!(access.allow_groups, ["hpc users@ad.example.org"]);
}

#[test]
fn filters_are_carried_over_in_each_tools_way_of_writing_them() {
    let by_ldap = format!("{SSSD}access_provider = ldap\n");
    let by_ad = format!("{AD}access_provider = ad\n");
    for (base, lines, expected) in [
        (
            &*by_ldap,
            "ldap_access_filter = memberOf=cn=hpc,o=x",
            Some("(memberOf=cn=hpc,o=x)"),
        ),
        (
            &by_ldap,
            "ldap_access_filter = (a=b) (c=d)",
            Some("(&(a=b)(c=d))"),
        ),
        (
            &by_ldap,
            "ldap_access_filter = (a=b)\nldap_access_order = expire, ppolicy\nldap_account_expire_policy = shadow",
            None,
        ),
        (
            &by_ldap,
            "ldap_access_order = host",
            Some(
                r"(&(!(host=!node1))(|(host=node1)(host=\2a)(&(host=node1.example.org)(!(host=!node1.example.org)))))",
            ),
        ),
        (SSSD, "ldap_access_filter = (a=b)", None),
        (&by_ad, "", None),
        (
            &by_ad,
            "ad_access_filter = (a=b)?other.org:(c=d)",
            Some("(a=b)"),
        ),
        (
            &by_ad,
            "ad_access_filter = (a=b)?DOM:ad.example.org:(memberOf:1.2.840.113556.1.4.1941:=cn=hpc)",
            Some("(memberOf:1.2.840.113556.1.4.1941:=cn=hpc)"),
        ),
        (
            NSLCD,
            r"pam_authz_search (&(objectClass=posixAccount)(uid=$username)(|(host=$hostname)(host=${fqdn})(host=\\*)))",
            Some(r"(&(objectClass=posixAccount)(|(host=node1)(host=node1.example.org)(host=\2a)))"),
        ),
        (
            NSLCD,
            "pam_authz_search (&(uid=$uid)(a=b))\npam_authz_search (&(entryDN=$dn)(c=d))",
            Some("(&(a=b)(c=d))"),
        ),
    ] {
        let access = carried(format!("{base}{lines}\n"));
        assert_eq!(access.filter.as_deref(), expected, "{lines}");
    }
}

#[test]
fn a_rule_that_cannot_be_carried_over_stays_with_the_old_module() {
    let by_ldap = format!("{SSSD}access_provider = ldap\n");
    let by_expiry = format!("{by_ldap}ldap_access_order = expire\n");
    let by_lists = format!("{SSSD}access_provider = simple\n");
    let by_ad = format!("{AD}access_provider = ad\n");
    for (base, lines, option) in [
        (SSSD, "access_provider = deny", "access_provider deny"),
        (SSSD, "access_provider = krb5", "access_provider krb5"),
        (SSSD, "access_provider = simple # soon", "access_provider"),
        (SSSD, "ldap_from_the_future = 1", "ldap_from_the_future"),
        (
            SSSD,
            "ldap_user_search_base = o=x???o=y??(host=hpc)",
            "ldap_user_search_base",
        ),
        (&by_ldap, "", "ldap_access_filter"),
        (
            &by_ldap,
            "ldap_access_filter = (memberOf=OU=Research\nUnits,DC=x)",
            "ldap_access_filter",
        ),
        (
            &by_ldap,
            "ldap_access_order = authorized_service",
            "ldap_access_order",
        ),
        (
            &by_ldap,
            "ldap_access_order = pwd_expire_policy_reject",
            "ldap_access_order",
        ),
        (&by_expiry, "", "ldap_account_expire_policy"),
        (
            &by_expiry,
            "ldap_account_expire_policy = nds",
            "ldap_account_expire_policy",
        ),
        (
            &by_expiry,
            "ldap_account_expire_policy = ad",
            "ldap_account_expire_policy",
        ),
        (
            &by_expiry,
            "ldap_account_expire_policy = 389ds\nldap_ns_account_lock = barred",
            "ldap_ns_account_lock",
        ),
        (
            &by_lists,
            "simple_allow_groups = hpc, guests@other.org",
            "simple_allow_groups",
        ),
        (&by_lists, "simple_allow_users = ,", "simple_allow_users"),
        (
            &by_lists,
            "simple_deny_groups = without-gid",
            "simple_deny_groups",
        ),
        (
            &by_ad,
            "ad_gpo_access_control = enforcing",
            "ad_gpo_access_control",
        ),
        (
            &by_ad,
            "ad_access_filter = (a=b)?FOREST:example.org:(c=d)",
            "ad_access_filter",
        ),
        (
            &by_ad,
            "ad_access_filter = (memberOf:1.2.840.113556.1.4.1941:=cn=hpc)",
            "ad_access_filter",
        ),
        (
            NSLCD,
            "pam_authz_search (&(cn=hpc)(memberUid=$username))",
            "pam_authz_search",
        ),
        (
            NSLCD,
            "pam_authz_search (|(uid=$username)(a=b))",
            "pam_authz_search",
        ),
        (
            NSLCD,
            "pam_authz_search (&(uid=$username)(authorizedService=$service))",
            "pam_authz_search",
        ),
        (
            NSLCD,
            "pam_authz_search (&(uid=$username)(a=b))\nbase passwd o=y",
            "pam_authz_search",
        ),
        (
            NSLCD,
            "map shadow shadowExpire endOfContract",
            "map shadow shadowexpire",
        ),
        (NSLCD, "validnames /^[a-z]+$/", "validnames"),
    ] {
        let new = import(format!("{base}{lines}\n"));
        let config = config(&new);
        assert_eq!(left_over(&new, &config), [option], "{lines}");
        assert!(config.access.allow_groups.is_empty(), "{lines}");
    }
}

#[test]
fn a_configuration_covers_a_rule_only_if_it_is_as_strict() {
    let lists = import(format!(
        "{SSSD}access_provider = simple\nsimple_allow_groups = hpc, staff\nsimple_deny_users = eve\n"
    ));
    let filter = import(format!(
        "{SSSD}access_provider = ldap\nldap_access_filter = (a=b)\n"
    ));
    for (new, tables, expected) in [
        (
            &lists,
            "[access]\nallow_groups = ['hpc']\ndeny_users = ['eve', 'bob']",
            None,
        ),
        (
            &lists,
            "[access]\ndeny_users = ['eve']",
            Some("simple_allow_users, simple_allow_groups"),
        ),
        (
            &lists,
            "[access]\nallow_groups = ['hpc']",
            Some("simple_deny_users"),
        ),
        (
            &lists,
            "[access]\nallow_groups = ['hpc']\nallow_users = ['bob']\ndeny_users = ['eve']",
            Some("simple_allow_users"),
        ),
        (
            &lists,
            "[accounts]\nfold_case = true\n[access]\nallow_groups = ['hpc']\ndeny_users = ['eve']",
            Some("case_sensitive"),
        ),
        (&filter, "[access]\nfilter = '(&(c=d)(a=b))'", None),
        (
            &filter,
            "[access]\nfilter = '(|(c=d)(a=b))'",
            Some("ldap_access_filter"),
        ),
        (&filter, "", Some("ldap_access_filter")),
    ] {
        let text =
            format!("[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'o=x'\n{tables}\n");
        let config = Config::parse(&text).unwrap();
        assert_eq!(
            left_over(new, &config),
            Vec::from_iter(expected),
            "{tables}"
        );
    }
}

#[test]
fn hiding_a_user_from_the_old_tool_counts_as_a_rule() {
    let text = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = 'O=X'\n";
    let config = Config::parse(text).unwrap();
    for (line, expected) in [
        ("ldap_user_object_class = posixAccount", None),
        ("filter_users = munge", None),
        ("filter_users = slurm", Some("filter_users")),
        ("min_id = 1000", Some("the bounds on ids")),
        (
            "ldap_user_search_base = ou=hpc,o=x",
            Some("the users' base"),
        ),
        (
            "ldap_user_search_base = o=x??(host=hpc)",
            Some("the users' filter"),
        ),
    ] {
        let new = import(format!("{SSSD}{line}\n"));
        assert_eq!(left_over(&new, &config), Vec::from_iter(expected), "{line}");
    }
}

#[test]
fn a_search_that_is_wider_than_the_old_tools_or_not_known_covers_nothing() {
    let new = import(format!(
        "{SSSD}ldap_user_search_base = ou=a,o=x?onelevel?\n"
    ));
    let ldap = "[source]\nkind = 'ldap'\nservers = ['ldap://a']\n";
    let one_level = "[source.users]\nscope = 'onelevel'\n";
    for (text, left) in [
        (format!("{ldap}base = 'OU=a, o=x'\n{one_level}"), None),
        (
            format!("{ldap}base = 'ou=a,o=x'\n"),
            Some("the users' scope"),
        ),
        (
            format!("{ldap}base = 'ou=b,ou=a,o=x'\n{one_level}"),
            Some("the users' base"),
        ),
        (format!("{ldap}{one_level}"), Some("the users' base")),
        ("[source]\nkind = 'nis'\n".into(), Some("the users' base")),
    ] {
        let mut config = Config::parse(&text).unwrap();
        config.accounts = super::config(&new).accounts;
        assert_eq!(left_over(&new, &config), Vec::from_iter(left), "{text}");
    }
}

#[test]
fn a_bundle_node_is_judged_by_its_heads_search() {
    let new = import(format!("{SSSD}ldap_user_search_base = ou=a,o=x\n"));
    let node = "[source]\nkind = 'bundle'\nurls = ['http://head']\npublic_key_files = ['/key']\n";
    let node = Config::parse(node).unwrap();
    for (base, is_covered) in [("ou=a,o=x", true), ("o=x", false)] {
        let head = format!("[source]\nkind = 'ldap'\nservers = ['ldap://a']\nbase = '{base}'\n");
        let head = Config::parse(&head).unwrap();
        let mut writer = Writer::new(false);
        head.access.write(&mut writer);
        nsswarm_core::config::SearchScope::of(&head.source)
            .unwrap()
            .write(&mut writer);
        let data = Payload::new(writer.finish().unwrap()).unwrap();
        assert_eq!(
            uncovered(&new, &node, Some(&data)).is_empty(),
            is_covered,
            "{base}"
        );
    }
    assert!(!uncovered(&new, &node, None).is_empty());
}

#[test]
fn a_list_of_groups_stays_with_sssd_where_the_primary_group_is_replaced() {
    let new = import(format!(
        "{SSSD}access_provider = simple\nsimple_deny_groups = gone\noverride_gid = 100\n"
    ));
    assert_eq!(left_over(&new, &config(&new)), ["override_gid"]);
}
