//! The options of sssd that have no equivalent.

use crate::import::ldap;
use crate::import::options::Rest;

pub const RULES: Rest = Rest {
    lost: &[
        ("ldap_referrals", "false", ldap::NO_REFERRALS),
        ("ldap_deref", "never", ldap::NO_ALIASES),
        ("ldap_id_mapping", "false", "ids are computed from SIDs only with the schema ad"),
        ("ldap_min_id, ldap_max_id", "0", "use accounts.min_id and accounts.max_id, which also bound the primary gid"),
        ("ldap_user_search_scope, ldap_group_search_scope", "sub subtree", "set the scope under [source.users]"),
        ("ldap_user_fullname", "cn name", "a missing gecos is filled from cn"),
        ("ldap_user_objectsid, ldap_group_objectsid", "objectSid", "the SID is read from objectSid"),
        ("ldap_user_primary_group", "primaryGroupID", "the primary group is read from primaryGroupID"),
        ("ldap_user_member_of", "memberOf", "membership is read from the groups alone"),
        (
            "ldap_user_shadow_*",
            "shadowLastChange shadowMin shadowMax shadowWarning shadowInactive shadowExpire shadowFlag",
            "expiry is read from the attributes of RFC 2307",
        ),
        ("override_gid", "0", "users keep the primary gid that the directory gives them"),
        ("override_space", "", "spaces in names are served as they are"),
        ("default_domain_suffix, re_expression", "", "names match only as the directory spells them"),
        ("allowed_shells, vetoed_shells, shell_fallback", "", "shells are served as the directory has them"),
        ("filter_users_in_groups", "true", "an excluded user is left out of member lists too"),
        ("pwfield", "*", "the password field is *, or x with a shadow record"),
    ],
    jobs: &[
        (
            "access control",
            "access_provider, simple_*, ldap_access_*, ad_access_filter, ad_gpo_*, ipa_hbac_*, \
             ldap_account_expire_policy, ldap_user_authorized_*, ldap_user_ad_*, ldap_user_nds_*, ldap_ns_account_lock",
        ),
        (
            "authentication",
            "auth_provider, chpass_provider, cache_credentials*, krb5_*, ldap_chpass_*, ldap_pwd*, ldap_pwmodify_mode, \
             pam_*, pwd_*, ldap_user_principal, ldap_user_krb_*, ldap_user_certificate, certificate_verification, \
             account_cache_expiration, ldap_force_upper_case_realm",
        ),
        ("sudo rules", "sudo_provider, ldap_sudo*, ipa_sudo*"),
        ("SSH keys", "hostid_provider, *ssh_public_key, ldap_host_*"),
        ("automount maps", "autofs_provider, ldap_autofs_*, ipa_automount_*"),
        ("hosts, networks and services", "resolver_provider, ldap_iphost_*, ldap_ipnetwork_*, ldap_service_*"),
        ("sessions", "selinux_provider, session_provider, ipa_selinux_*, ipa_deskprofile_*"),
        ("the machine's own account", "dyndns_*, ipa_dyndns_*, *machine_account*"),
    ],
    harmless: "debug*, *timeout*, *cache*, *refresh*, *enumerat*, *_uuid, *_usn, *_timestamp, dns_*, description, \
        config_file_version, reconnection_retries, fd_limit, user, realmd_tags, enable_files_domain, try_inotify, \
        monitor_resolv_conf, disable_netlink, core_dumpable, implicit_pac_responder, lookup_family_order, \
        domain_resolution_order, subdomain*, user_attributes, wildcard_limit, ldap_user_extra_attrs, ldap_user_email, \
        ldap_page_size, ldap_disable_paging, ldap_deref_threshold, ldap_connection_*, ldap_library_debug_level, \
        ldap_tls_cipher_suite, ldap_sasl_*, ldap_krb5_*, ldap_dns_service_name, ldap_idmap_*, ldap_use_tokengroups, \
        ldap_rfc2307_fallback_to_local_users, ldap_ignore_unreadable_references, ldap_groups_use_*, \
        ldap_initgroups_use_*, ad_hostname, ad_site, ad_enable*, ad_use_ldaps, ipa_hostname, ipa_enable_dns_sites",
};
