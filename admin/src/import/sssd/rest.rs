//! The options of sssd that have no equivalent.

use crate::import::ldap;
use crate::import::options::Rest;

pub(crate) const RULES: Rest = Rest {
    lost: &[
        ("ldap_deref", "never", ldap::NO_ALIASES),
        (
            "ldap_min_id, ldap_max_id",
            "0",
            "use accounts.min_id and accounts.max_id, which also bound the primary gid",
        ),
        (
            "ldap_user_search_scope, ldap_group_search_scope",
            "sub subtree",
            "set the scope under [source.users]",
        ),
        (
            "ldap_user_fullname",
            "cn name",
            "a missing gecos is filled from cn",
        ),
        (
            "ldap_user_member_of",
            "memberOf",
            "membership is read from the groups alone",
        ),
        (
            "ldap_group_type",
            "groupType",
            "the kind of a group is read from groupType",
        ),
        (
            "ldap_user_shadow_*",
            "shadowLastChange shadowMin shadowMax shadowWarning shadowInactive shadowExpire shadowFlag",
            "expiry is read from the attributes of RFC 2307",
        ),
        (
            "ldap_dns_service_name",
            "ldap",
            "servers are looked for under _ldap._tcp",
        ),
        (
            "re_expression",
            "",
            "an account answers to the forms in accounts.name_format and accounts.other_name_formats",
        ),
        (
            "filter_users_in_groups",
            "true",
            "an excluded user is left out of member lists too",
        ),
        (
            "pwfield",
            "* x",
            "the password field is *, or x with a shadow record",
        ),
    ],
    jobs: &[
        (
            "authentication",
            "auth_provider, chpass_provider, cache_credentials*, krb5_*, ldap_chpass_*, ldap_pwd*, ldap_pwmodify_mode, \
             pam_*, pwd_*, offline_credentials_expiration, offline_failed_login_*, local_auth_policy, proxy_*, \
             ldap_user_principal, ldap_user_krb_*, ldap_user_certificate, ldap_user_passkey, ldap_user_auth_type, \
             *_verification, account_cache_expiration, ldap_force_upper_case_realm, ldap_auth_disable_tls_*, *ppolicy*",
        ),
        (
            "hosts' SSH keys",
            "hostid_provider, ldap_host_*, ipa_host_*",
        ),
        (
            "hosts, networks and services",
            "resolver_provider, ldap_iphost_*, ldap_ipnetwork_*, ldap_service_*",
        ),
        (
            "sessions",
            "selinux_provider, session_provider, ipa_selinux_*, ipa_deskprofile_*",
        ),
        (
            "the machine's own account",
            "dyndns_*, ipa_dyndns_*, *machine_account*",
        ),
    ],
    // The access, id mapping and automount options here are those that the chosen providers do not
    // read.
    harmless: "debug*, *timeout*, *cache*, *refresh*, *enumerat*, *_uuid, *_usn, *_timestamp, dns_*, description, \
        command, config_file_version, reconnection_retries, fd_limit, user, realmd_tags, enable_files_domain, try_inotify, \
        monitor_resolv_conf, disable_netlink, core_dumpable, implicit_pac_responder, lookup_family_order, \
        avoid_by_id_lookups, subdomain*, user_attributes, wildcard_limit, ldap_user_extra_attrs, ldap_user_email, \
        ldap_page_size, ldap_deref_threshold, ldap_connection_*, ldap_library_debug_level, ldap_read_rootdse, \
        ldap_tls_cipher_suite, ldap_sasl_*, ldap_krb5_*, ldap_disable_range_retrieval, \
        ldap_ignore_unreadable_references, ldap_groups_use_*, ldap_initgroups_use_*, ldap_uri, ldap_backup_uri, \
        ldap_default_*, ad_hostname, ad_site, ad_enable*, ad_use_ldaps, ad_server, ad_backup_server, ad_domain, \
        ipa_hostname, ipa_enable_dns_sites, ipa_server_mode, allowed_shells, vetoed_shells, shell_fallback, \
        simple_allow_users, simple_allow_groups, simple_deny_users, simple_deny_groups, ldap_access_filter, \
        ldap_access_order, ad_access_filter, ad_gpo_*, ipa_hbac_*, ipa_access_order, ldap_account_expire_policy, \
        ldap_user_authorized_*, ldap_user_ad_*, ldap_user_nds_*, ldap_ns_account_lock, \
        ldap_idmap_*, *_objectsid, ldap_user_primary_group, \
        autofs_provider, ldap_autofs_*, ipa_automount_location, ldap_user_ssh_public_key",
};
