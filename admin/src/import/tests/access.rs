use nsswarm_core::access::SharedRules;
use nsswarm_core::config::AccessScope;
use nsswarm_core::{Edition, Payload, Sidecar};
use nsswarm_proto::snapshot::{NewUser, Writer};

use super::*;

const AD: &str = "[domain/ad.example.org]\nid_provider = ad\nad_gpo_access_control = disabled\n";
const SERVICES: &str = r"(|(authorizedService=$service)(authorizedService=\\*))";

/// What a node serves that has the user `slurm` and the group `gone`.
fn data(fold_case: bool) -> Edition {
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
    Edition::new(Payload::of(&writer).unwrap().into(), Default::default())
}

fn uncovered(new: &NewConfig, config: &Config, data: Option<&Edition>) -> Vec<String> {
    let theirs = OldSource::Imported(Box::new(new.clone()));
    coverage::uncovered(&[theirs], config, data)
}

/// The options whose rules `config` does not enforce.
fn left_over(new: &NewConfig, config: &Config) -> Vec<String> {
    let lines = uncovered(new, config, Some(&data(config.accounts.fold_case)));
    let options = lines.iter().map(|line| line.split(": ").next().unwrap());
    options.map(String::from).collect()
}

/// A configuration with one LDAP server, followed by `rest`.
fn ldap_config(rest: &str) -> Config {
    let source = "[source]\nkind = 'ldap'\nservers = ['ldap://a']";
    Config::parse(&format!("{source}\n{rest}")).unwrap()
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
    let check = |base: &str, table| {
        for (lines, expected) in cases(table) {
            let access = carried(format!("{base}{lines}"));
            assert_eq!(access.filter.as_deref(), expected, "{lines}");
        }
    };
    check(SSSD, "ldap_access_filter = (a=b) => nothing");

    let by_ldap = "
        ldap_access_filter = memberOf=cn=hpc,o=x => (memberOf=cn=hpc,o=x)
        ldap_access_filter = (a=b) (c=d)         => (&(a=b)(c=d))
        ldap_access_filter = (a=b)
        ldap_access_order = expire, ppolicy
        ldap_account_expire_policy = shadow      => nothing";
    check(&format!("{SSSD}access_provider = ldap\n"), by_ldap);

    let by_ad = "
        # no filter                              => nothing
        ad_access_filter = (a=b)?other.org:(c=d) => (a=b)
        ad_access_filter = (a=b)?DOM:ad.example.org:(memberOf:1.2.840.113556.1.4.1941:=cn=hpc)
            => (memberOf:1.2.840.113556.1.4.1941:=cn=hpc)";
    check(&format!("{AD}access_provider = ad\n"), by_ad);

    let by_nslcd = r"
        pam_authz_search (&(objectClass=posixAccount)(uid=$username)(|(host=$hostname)(host=${fqdn})(host=\\*)))
            => (|(host=node1)(host=node1.example.org)(host=\2a))
        pam_authz_search (&(uid=$uid)(a=b))
        pam_authz_search (&(entryDN=$dn)(c=d)) => (&(a=b)(c=d))";
    check(NSLCD, by_nslcd);
}

#[test]
fn a_rule_that_cannot_be_carried_over_stays_with_the_old_module() {
    let check = |base: &str, table| {
        for (lines, option) in cases(table) {
            let new = import(format!("{base}{lines}"));
            let config = config(&new);
            assert_eq!(left_over(&new, &config), option.as_slice(), "{lines}");
            assert!(config.access.allow_groups.is_empty(), "{lines}");
        }
    };
    let by_sssd = "
        access_provider = deny                        => access_provider deny
        access_provider = krb5                        => access_provider krb5
        access_provider = simple # soon               => access_provider
        ldap_from_the_future = 1                      => ldap_from_the_future
        ldap_user_search_base = o=x???o=y??(host=hpc) => ldap_user_search_base";
    check(SSSD, by_sssd);

    let ldap = format!("{SSSD}access_provider = ldap\n");
    let by_ldap = "
        # no filter                                  => ldap_access_filter
        ldap_access_filter = (memberOf=OU=Research
        Units,DC=x)                                  => ldap_access_filter
        ldap_access_order = rhost                    => ldap_access_order
        ldap_access_order = pwd_expire_policy_reject => nothing
        ldap_pwd_policy = shadow
        ldap_access_order = pwd_expire_policy_warn   => ldap_access_order
        ldap_schema = ad
        ldap_access_order = host                     => ldap_user_authorized_host";
    check(&ldap, by_ldap);

    let by_expiry = "
        # no policy                      => ldap_account_expire_policy
        ldap_account_expire_policy = nds => ldap_account_expire_policy
        ldap_account_expire_policy = ad  => ldap_account_expire_policy
        ldap_account_expire_policy = 389ds
        ldap_ns_account_lock = barred    => ldap_ns_account_lock";
    check(&format!("{ldap}ldap_access_order = expire\n"), by_expiry);

    let by_lists = "
        simple_allow_groups = hpc, guests@other.org => simple_allow_groups
        simple_allow_users = ,                      => simple_allow_users";
    check(&format!("{SSSD}access_provider = simple\n"), by_lists);

    let by_ad = "
        ad_gpo_access_control = enforcing                             => ad_gpo_access_control
        ad_access_filter = (a=b)?FOREST:example.org:(c=d)             => ad_access_filter
        ad_access_filter = (memberOf:1.2.840.113556.1.4.1941:=cn=hpc) => ad_access_filter";
    check(&format!("{AD}access_provider = ad\n"), by_ad);

    let by_nslcd = "
        pam_authz_search (&(cn=hpc)(memberUid=$username))               => pam_authz_search
        pam_authz_search (|(uid=$username)(a=b))                        => pam_authz_search
        pam_authz_search (&(uid=$username)(authorizedService=$service)) => pam_authz_search
        pam_authz_search (&(uid=$username)(a=b))
        base passwd o=y                                                 => pam_authz_search
        map shadow shadowExpire endOfContract                           => map shadow shadowexpire
        validnames /^[[=a=]]/                                           => validnames";
    check(NSLCD, by_nslcd);
}

#[test]
fn a_configuration_covers_a_rule_only_if_it_is_as_strict() {
    let check = |rules: &str, table| {
        let new = import(format!("{SSSD}{rules}\n"));
        for (lines, left) in cases(table) {
            let config = ldap_config(&format!("base = 'o=x'\n[access]\n{lines}"));
            assert_eq!(left_over(&new, &config), left.as_slice(), "{lines}");
        }
    };
    let lists =
        "access_provider = simple\nsimple_allow_groups = hpc, staff\nsimple_deny_users = eve";
    let table = "
        allow_groups = ['hpc']
        deny_users = ['eve', 'bob'] => nothing
        deny_users = ['eve']        => simple_allow_users, simple_allow_groups
        allow_groups = ['hpc']      => simple_deny_users
        allow_groups = ['hpc']
        allow_users = ['bob']
        deny_users = ['eve']        => simple_allow_users
        allow_groups = ['hpc']
        deny_users = ['eve']
        [accounts]
        fold_case = true            => case_sensitive";
    check(lists, table);

    let table = "
        filter = '(&(c=d)(a=b))' => nothing
        filter = '(|(c=d)(a=b))' => ldap_access_filter
        # no filter              => ldap_access_filter";
    check("access_provider = ldap\nldap_access_filter = (a=b)", table);
}

#[test]
fn hiding_a_user_from_the_old_tool_counts_as_a_rule() {
    let config = ldap_config("base = 'O=X'");
    let table = "
        ldap_user_object_class = posixAccount   => nothing
        filter_users = munge                    => nothing
        filter_users = slurm                    => filter_users
        min_id = 1000                           => the bounds on ids
        ldap_user_search_base = ou=hpc,o=x      => the users' base
        ldap_user_search_base = o=x??(host=hpc) => the users' filter";
    for (line, left) in cases(table) {
        let new = import(format!("{SSSD}{line}"));
        assert_eq!(left_over(&new, &config), left.as_slice(), "{line}");
    }
}

#[test]
fn a_search_that_is_wider_than_the_old_tools_or_not_known_covers_nothing() {
    let new = import(format!("{SSSD}ldap_user_search_base = ou=a,o=x?onelevel?"));
    let check = |mut ours: Config, left: Option<&str>| {
        ours.accounts = config(&new).accounts;
        assert_eq!(left_over(&new, &ours), left.as_slice(), "{ours:?}");
    };
    let one_level = |base| ldap_config(&format!("{base}\n[source.users]\nscope = 'onelevel'"));
    check(one_level("base = 'OU=a, o=x'"), None);
    check(ldap_config("base = 'ou=a,o=x'"), Some("the users' scope"));
    check(one_level("base = 'ou=b,ou=a,o=x'"), Some("the users' base"));
    check(one_level(""), Some("the users' base"));
    let nis = Config::parse("[source]\nkind = 'nis'\n").unwrap();
    check(nis, Some("the users' base"));
}

#[test]
fn a_bundle_node_is_judged_by_its_heads_search() {
    let new = import(format!("{SSSD}ldap_user_search_base = ou=a,o=x\n"));
    let node = "[source]\nkind = 'bundle'\nurls = ['http://head']\npublic_key_files = ['/key']\n";
    let node = Config::parse(node).unwrap();
    for (base, is_covered) in [("ou=a,o=x", true), ("o=x", false)] {
        let head = ldap_config(&format!("base = '{base}'"));
        let mut writer = Writer::new(false);
        SharedRules::of(&nsswarm_core::tables::Rules::of(&head)).write(&mut writer);
        let logins = Payload::of(&writer).unwrap().into();
        let data = data(false).with_sidecar(Sidecar::Logins, Some(logins));
        let left = uncovered(&new, &node, Some(&data));
        assert_eq!(left.is_empty(), is_covered, "{base}");
    }
    assert!(!uncovered(&new, &node, None).is_empty());
}

#[test]
fn hosts_services_and_lockouts_become_switches_that_bind_this_host_alone() {
    let switches = |text: String| {
        let access = carried(text);
        assert_eq!((access.scope, access.filter), (AccessScope::Host, None));
        [access.by_host, access.by_service, access.lockout]
    };
    let order = |rules| format!("{SSSD}access_provider = ldap\nldap_access_order = {rules}\n");
    assert_eq!(switches(order("host, lockout")), [true, false, false]);
    assert_eq!(switches(order("authorized_service")), [false, true, false]);
    assert_eq!(switches(order("ppolicy")), [false, false, true]);
    assert_eq!(carried(order("lockout")), Default::default());
    let new = import(order("host") + "ldap_user_authorized_host = l");
    assert_eq!(source(&new).users.attributes.host.unwrap(), "l");

    let search = |tests| {
        format!("{NSLCD}pam_authz_search (&(objectClass=posixAccount)(uid=$username){tests})")
    };
    let hosts = r"(!(host=!$fqdn))(|(host=\\*)(HOST=$hostname)(host=$fqdn))(!(host=!$hostname))";
    assert_eq!(switches(search(hosts)), [true, false, false]);
    let services = format!("{SERVICES}(!(authorizedService=!$service))");
    assert_eq!(switches(search(&services)), [false, true, false]);
}

#[test]
fn a_switch_covers_a_rule_only_if_it_reads_the_same_values() {
    let check = |rules: String, table| {
        let new = import(&rules);
        for (lines, left) in cases(table) {
            let config = ldap_config(&format!("base = 'o=x'\n{lines}"));
            assert_eq!(left_over(&new, &config), left.as_slice(), "{rules} {lines}");
        }
    };
    let order = |rules| format!("{SSSD}access_provider = ldap\nldap_access_order = {rules}\n");
    let table = r"
        [access]
        by_host = true    => nothing
        [access]
        by_service = true => ldap_access_order
        users.attributes.host = 'l'
        [access]
        by_host = true    => ldap_access_order
        [access]
        filter = '(&(!(host=!node1))(|(host=node1)(host=\2a)(&(host=node1.example.org)(!(host=!node1.example.org)))))'
            => nothing";
    check(order("host"), table);

    let table = "
        # no lockout   => ldap_access_order
        [access]
        lockout = true => nothing";
    check(order("ppolicy"), table);

    let table = "
        # no switch       => pam_authz_search
        [access]
        by_service = true => nothing
        zero_never_expires = true
        [access]
        by_service = true => shadowExpire";
    let search = format!("{NSLCD}pam_authz_search (&(uid=$username){SERVICES})");
    assert!(!config(&import(&search)).access.by_service);
    check(search, table);
}

#[test]
fn the_flags_that_the_old_tool_did_not_check_are_named() {
    let unchecked = |text: String| {
        let new = import(text);
        let mut remarks = named(&new, Note::Remark).into_iter();
        let about = remarks.find(|about| about.contains("pwdEndTime")).unwrap();
        ["shadowExpire", "nsAccountLock"].map(|attribute| about.contains(attribute))
    };
    let expiry = "access_provider = ldap\nldap_access_order = expire\nldap_account_expire_policy";
    assert_eq!(unchecked(SSSD.into()), [true, true]);
    assert_eq!(unchecked(format!("{SSSD}{expiry} = 389ds")), [true, false]);
    let ad = format!("{SSSD}ldap_schema = ad\n{expiry} = ipa");
    assert_eq!(unchecked(ad), [true, true]);
    assert_eq!(unchecked(NSLCD.into()), [false, true]);
}

#[test]
fn a_denied_group_that_is_not_served_is_covered_only_by_sssds_own_search() {
    let lists = "access_provider = simple\nsimple_deny_groups = without-gid\n";
    carried(format!("{AD}{lists}"));
    let new = import(format!("{AD}{lists}ldap_group_search_base = ou=a,dc=x\n"));
    assert_eq!(left_over(&new, &config(&new)), ["simple_deny_groups"]);

    let text = format!("{SSSD}{lists}ldap_schema = rfc2307bis\n");
    carried(text.clone());
    let wider = import(format!("{text}ldap_group_object_class = groupOfNames\n"));
    let left = left_over(&wider, &config(&import(text)));
    assert_eq!(left, ["simple_deny_groups"]);
}
