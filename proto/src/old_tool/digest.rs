//! A digest of an old tool's access settings.
//!
//! `nsswarm enable` records the digest of the settings that it has compared with ours, and
//! `pam_warm.so` computes it again at each login. It covers every option but those that are known
//! to have no say in who logs in. Only root writes those files and reads the digest, so the hash
//! need not withstand an attacker.

use super::OldTool;

// In these lists of patterns, a `*` at either end stands for any text. Letter case does not count.

/// The sections of sssd.conf that set up other services than logins.
const SSSD_OTHER_SECTIONS: &str = "sudo autofs ssh ifp kcm secrets prompting/* certmap/*";
/// sssd's options that have no say in who logs in.
const SSSD_OTHER_OPTIONS: [&str; 6] = [
    // Logging, messages and the daemon itself.
    "debug* *_debug_level description config_file_version services realmd_tags fd_limit \
     try_inotify monitor_resolv_conf disable_netlink core_dumpable pam_verbosity *_message",
    // Timing, caching and tuning.
    "*timeout* *cache* *refresh* enumerate ldap_enumeration_* reconnection_retries offline_* \
     ignore_group_members ldap_page_size ldap_disable_paging ldap_deref_threshold ldap_referrals",
    // Reaching a server, and binding to it.
    "ldap_uri ldap_backup_uri *_server ad_site *_enable_dns_sites dns_* ldap_dns_service_name \
     *dyndns_* lookup_family_order ldap_connection_* ldap_default_* ldap_tls_* ldap_sasl_* \
     ldap_id_use_start_tls ldap_auth_disable_tls_* ad_use_ldaps ldap_krb5_* *machine_account*",
    // Passwords, and other ways to authenticate.
    "auth_provider chpass_provider ldap_chpass_* ldap_pwmodify_mode *pwd_expiration_warning krb5_* \
     pam_cert_* pam_gssapi_* pam_p11_* p11_* pam_passkey_auth *_verification local_auth_policy \
     ldap_user_certificate ldap_user_passkey",
    // Homes, and other details of a user.
    "*homedir* ldap_user_home_directory default_shell ldap_user_gecos ldap_user_fullname \
     ldap_user_extra_attrs ldap_user_ssh_public_key",
    // Other maps.
    "sudo_provider ldap_sudo* ipa_sudo* autofs_provider ldap_autofs_* ipa_automount_location \
     resolver_provider ldap_service_* ldap_iphost_* ldap_ipnetwork_* hostid_provider ldap_host_* \
     ldap_subid_* ldap_subuid_* ldap_subgid_* ipa_subid_*",
];
/// The same for nslcd.
const NSLCD_OTHER_OPTIONS: &str = "log threads uid gid *timelimit reconnect_* cache pagesize \
    uri ldap_version referrals binddn bindpw rootpwmod* sasl_* krb5_ccname ssl tls_* pam_authc_* \
    pam_password_prohibit_message nss_disable_enumeration nss_getgrent_skipmembers";
/// The maps that nslcd's `base`, `scope`, `filter` and `map` may name.
const NSLCD_LOGIN_MAPS: &str = "passwd group shadow netgroup";
const NSLCD_OTHER_MAPS: &str = "alias aliases ether ethers host hosts network networks \
    protocol protocols rpc service services";
/// What a `map` line may map without a say in who logs in.
const NSLCD_OTHER_ATTRIBUTES: &str = "gecos homeDirectory";

/// The digest of files with no access setting.
pub const EMPTY: u64 = 0;

/// The digest of a tool's files, for either way in which sssd chooses its snippets. `enable` records
/// the one that suits the installed sssd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Digests {
    /// Before 2.10, a snippet counts only if it [is for root alone](super::is_for_root_alone).
    pub heeding_modes: u64,
    /// Since then each counts, and sssd's own unit changes their owners and modes.
    pub ignoring_modes: u64,
}

impl Digests {
    /// `text` is that of the main file.
    pub fn new(tool: OldTool, text: &[u8]) -> Self {
        let digest = of_file(tool, text);
        Self {
            heeding_modes: digest,
            ignoring_modes: digest,
        }
    }

    /// Adds a snippet of sssd. Its path counts, since that decides which others it overrides.
    pub fn add_snippet(&mut self, path: &[u8], text: &[u8], is_for_root_alone: bool) {
        let digest = of_file(OldTool::Sssd, text);
        if digest != EMPTY {
            let named = hash(digest, path);
            let with_mode = hash(named, &[u8::from(is_for_root_alone)]);
            self.heeding_modes = self.heeding_modes.wrapping_add(with_mode);
            self.ignoring_modes = self.ignoring_modes.wrapping_add(named);
        }
    }

    pub fn contains(self, digest: u64) -> bool {
        digest == self.heeding_modes || digest == self.ignoring_modes
    }
}

/// One line of a file. A part that it lacks is empty.
#[derive(Clone, Copy, Default)]
struct Setting<'a> {
    /// sssd's section, or nslcd's map.
    section: &'a [u8],
    option: &'a [u8],
    /// What a `map` line of nslcd maps.
    attribute: &'a [u8],
    value: &'a [u8],
}

impl<'a> Setting<'a> {
    fn of_nslcd(line: &'a [u8]) -> Self {
        let first_word = |text| split_at(text, |byte| byte.is_ascii_whitespace());
        let mut setting = Self::default();
        (setting.option, setting.value) = first_word(line);
        let (map, rest) = first_word(setting.value);
        if is_among(setting.option, "base scope filter map")
            && (is_among(map, NSLCD_LOGIN_MAPS) || is_among(map, NSLCD_OTHER_MAPS))
        {
            (setting.section, setting.value) = (map, rest);
            if is_among(setting.option, "map") {
                (setting.attribute, setting.value) = first_word(rest);
            }
        }
        setting
    }

    fn is_for_access(&self, tool: OldTool) -> bool {
        let is_other = if tool == OldTool::Sssd {
            let mut lists = SSSD_OTHER_OPTIONS.iter();
            is_among(self.section, SSSD_OTHER_SECTIONS)
                || lists.any(|list| is_among(self.option, list))
        } else {
            is_among(self.option, NSLCD_OTHER_OPTIONS)
                || is_among(self.section, NSLCD_OTHER_MAPS)
                || is_among(self.attribute, NSLCD_OTHER_ATTRIBUTES)
        };
        !is_other
    }

    fn sets_the_same_as(&self, other: &Self) -> bool {
        self.option.eq_ignore_ascii_case(other.option)
            && self.section.eq_ignore_ascii_case(other.section)
            && self.attribute.eq_ignore_ascii_case(other.attribute)
    }

    /// `repeats` is how many earlier lines of the file set the same.
    fn hash(&self, repeats: usize) -> u64 {
        let parts = [self.section, self.option, self.attribute];
        let name = parts.into_iter().fold(repeats as u64, hash);
        if !is_among(self.option, "simple_*") {
            return hash(name, self.value);
        }
        let listed = self.value.split(|&byte| byte == b',');
        let hashes = listed.map(|listed| hash(name, listed.trim_ascii()));
        hashes.fold(0, u64::wrapping_add)
    }
}

fn settings(tool: OldTool, text: &[u8]) -> impl Iterator<Item = Setting<'_>> {
    let mut section: &[u8] = b"";
    let lines = text.split(|&byte| byte == b'\n');
    lines.filter_map(move |line| match (tool, line.trim_ascii()) {
        (_, [] | [b'#', ..]) | (OldTool::Sssd, [b';', ..]) => None,
        (OldTool::Sssd, [b'[', rest @ ..]) => {
            (section, _) = split_at(rest, |byte| byte == b']');
            None
        }
        (OldTool::Sssd, line) => {
            let (option, value) = split_at(line, |byte| byte == b'=');
            Some(Setting {
                section,
                option,
                attribute: b"",
                value,
            })
        }
        (_, line) => Some(Setting::of_nslcd(line)),
    })
}

/// The sum of a hash of each access setting. Order counts only among the lines for one option.
fn of_file(tool: OldTool, text: &[u8]) -> u64 {
    let mut sum = EMPTY;
    for (index, setting) in settings(tool, text).enumerate() {
        if setting.is_for_access(tool) {
            let earlier = settings(tool, text).take(index);
            let repeats = earlier.filter(|it| it.sets_the_same_as(&setting)).count();
            sum = sum.wrapping_add(setting.hash(repeats));
        }
    }
    sum
}

/// FNV-1a over `start` and `bytes`, with the high half folded in so that hashes can be added up.
pub fn hash(start: u64, bytes: &[u8]) -> u64 {
    const OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    let mut hash = OFFSET;
    for &byte in start.to_le_bytes().iter().chain(bytes) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(PRIME);
        hash ^= hash >> 32;
    }
    hash
}

/// What stands before and after the first separator, without the blanks around each.
fn split_at(text: &[u8], is_separator: impl Fn(u8) -> bool) -> (&[u8], &[u8]) {
    let mut parts = text.splitn(2, |&byte| is_separator(byte));
    let mut next = || parts.next().unwrap_or_default().trim_ascii();
    (next(), next())
}

fn is_among(name: &[u8], patterns: &str) -> bool {
    let has_at = |start: usize, part: &[u8]| {
        let found = name.get(start..).and_then(|tail| tail.get(..part.len()));
        found.is_some_and(|found| found.eq_ignore_ascii_case(part))
    };
    let mut patterns = patterns.as_bytes().split(|&byte| byte == b' ');
    patterns.any(|pattern| match pattern {
        [b'*', middle @ .., b'*'] => (0..name.len()).any(|start| has_at(start, middle)),
        [b'*', end @ ..] => has_at(name.len().saturating_sub(end.len()), end),
        [start @ .., b'*'] => has_at(0, start),
        whole => name.eq_ignore_ascii_case(whole),
    })
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::format;

    use super::OldTool::{Nslcd, Sssd};
    use super::*;

    const SSSD: &str = "[sssd]\ndomains = a\n[domain/a]\nldap_uri = ldap://one\n\
        access_provider = simple\nsimple_deny_users = ana, bob\n";
    const NSLCD: &str = "uri ldap://one\nbase dc=a\nfilter passwd (a=1)\nfilter group (b=1)\n";

    fn digest(tool: OldTool, text: &str) -> u64 {
        of_file(tool, text.as_bytes())
    }

    #[test]
    fn layout_and_order_leave_the_digest_alone() {
        let reordered = "; note\n[domain/a]\n\tsimple_deny_users=bob,ana\r\n\n# x = y\n\
            access_provider = simple\n[sudo]\nanything = 1\n[nss]\n[sssd]\ndomains = a";
        assert_eq!(digest(Sssd, SSSD), digest(Sssd, reordered));
        let reordered = "filter  group (b=1)\nfilter passwd\t(a=1)\nbase hosts dc=h\nbase dc=a";
        assert_eq!(digest(Nslcd, NSLCD), digest(Nslcd, reordered));
        assert_eq!(digest(Sssd, "# none\n"), EMPTY);
    }

    #[test]
    fn an_option_with_no_say_in_logins_leaves_the_digest_alone() {
        let options = "ldap_uri ldap_default_authtok debug_level ldap_search_timeout \
            ldap_service_search_base ldap_iphost_search_base ldap_user_home_directory \
            ldap_dns_service_name ldap_auth_disable_tls_never_use_in_production pam_cert_auth \
            pam_gssapi_services pam_account_expired_message ignore_group_members ldap_referrals \
            ldap_disable_paging";
        for option in options.split(' ') {
            let changed = format!("{SSSD}{option} = x");
            assert_eq!(digest(Sssd, SSSD), digest(Sssd, &changed), "{option}");
        }
        for line in [
            "BINDPW x",
            "URI x",
            "map passwd gecos cn",
            "Map passwd homedirectory x",
        ] {
            let changed = format!("{NSLCD}{line}");
            assert_eq!(digest(Nslcd, NSLCD), digest(Nslcd, &changed), "{line}");
        }
    }

    #[test]
    fn a_rule_or_an_unknown_option_changes_the_digest() {
        for (tool, text, added) in [
            (Sssd, SSSD, "simple_deny_users = ana, bob, cy"),
            (Sssd, SSSD, "simple_deny_users ="),
            (Sssd, SSSD, "never_heard_of = 1"),
            (Sssd, SSSD, "[domain/b]\naccess_provider = simple"),
            (Sssd, SSSD, "[nss]\nfilter_users = cy"),
            (Nslcd, NSLCD, "pam_authz_search (uid=$username)"),
            (Nslcd, NSLCD, "map shadow shadowExpire end"),
            (Nslcd, NSLCD, "base dc=b"),
        ] {
            let changed = format!("{text}{added}");
            assert_ne!(digest(tool, text), digest(tool, &changed), "{added}");
        }
    }

    #[test]
    fn the_order_of_two_lines_for_one_option_counts() {
        let [one, other] = ["simple_deny_users = ana\n", "SIMPLE_DENY_USERS = bob\n"];
        assert_ne!(
            digest(Sssd, &format!("{one}{other}")),
            digest(Sssd, &format!("{other}{one}"))
        );
    }

    #[test]
    fn a_snippets_mode_changes_only_the_digest_that_heeds_modes() {
        let [private, open] = [true, false].map(|is_for_root_alone| {
            let mut digests = Digests::new(Sssd, b"");
            digests.add_snippet(b"a.conf", SSSD.as_bytes(), is_for_root_alone);
            digests
        });
        assert!(!open.contains(private.heeding_modes));
        assert!(!private.contains(open.heeding_modes));
        assert!(open.contains(private.ignoring_modes));
    }
}
