//! The tools whose PAM modules a login may bypass, and a digest of their access settings.
//!
//! `nsswarm enable` records the digest of the settings that it has compared with ours, and
//! `pam_warm.so` computes it again at each login. It covers every option but those that are known
//! to have no say in who logs in. Only root writes those files and reads the digest, so the hash
//! need not withstand an attacker.

use core::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OldTool {
    Sssd,
    Nslcd,
}

impl OldTool {
    pub const ALL: [Self; 2] = [Self::Sssd, Self::Nslcd];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sssd => "sssd",
            Self::Nslcd => "nslcd",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        let mut tools = Self::ALL.into_iter();
        tools.find(|tool| tool.name().as_bytes() == name)
    }

    /// The file name of its PAM module.
    pub const fn module(self) -> &'static str {
        match self {
            Self::Sssd => "pam_sss.so",
            Self::Nslcd => "pam_ldap.so",
        }
    }

    pub fn of_module(module: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.module() == module)
    }

    pub const fn main_file(self) -> &'static CStr {
        match self {
            Self::Sssd => c"/etc/sssd/sssd.conf",
            Self::Nslcd => c"/etc/nslcd.conf",
        }
    }

    /// The folder whose files `*.conf` it reads after the main file.
    pub const fn snippet_folder(self) -> Option<&'static CStr> {
        match self {
            Self::Sssd => Some(c"/etc/sssd/conf.d"),
            Self::Nslcd => None,
        }
    }

    /// Where its daemon listens for the PAM module.
    pub const fn socket(self) -> &'static CStr {
        match self {
            Self::Sssd => c"/var/lib/sss/pipes/pam",
            Self::Nslcd => c"/run/nslcd/socket",
        }
    }
}

// In these lists of patterns, a `*` at either end stands for any text.

/// The sections of sssd.conf that set up other services than logins.
const SSSD_OTHER_SECTIONS: &str = "sudo autofs ssh ifp kcm secrets prompting/* certmap/*";
/// sssd's options on logging, timing, caching, reaching a server, passwords, homes and other maps.
const SSSD_OTHER_OPTIONS: &str = "debug* *_debug_level description config_file_version services \
    *timeout* *cache* *refresh* enumerate ldap_enumeration_* reconnection_retries fd_limit offline_* \
    ldap_uri ldap_backup_uri *_server ad_site *_enable_dns_sites dns_* dyndns_* lookup_family_order \
    ldap_connection_* ldap_page_size ldap_deref_threshold ldap_default_* ldap_tls_* ldap_sasl_* \
    ldap_id_use_start_tls ad_use_ldaps krb5_* ldap_krb5_* *machine_account* \
    auth_provider chpass_provider ldap_chpass_* pam_verbosity *pwd_expiration_warning \
    *homedir* default_shell ldap_user_gecos ldap_user_ssh_public_key \
    sudo_provider ldap_sudo* autofs_provider ldap_autofs_*";
/// The same for nslcd.
const NSLCD_OTHER_OPTIONS: &str = "log threads uid gid *timelimit reconnect_* cache pagesize \
    uri ldap_version binddn bindpw rootpwmod* sasl_* krb5_ccname ssl tls_* pam_authc_* \
    pam_password_prohibit_message nss_disable_enumeration nss_getgrent_skipmembers";
/// The maps that nslcd's `base`, `scope`, `filter` and `map` may name.
const NSLCD_LOGIN_MAPS: &str = "passwd group shadow netgroup";
const NSLCD_OTHER_MAPS: &str = "alias aliases ether ethers host hosts network networks \
    protocol protocols rpc service services";

/// Beyond so many options, their order counts too.
const MOST_OPTIONS: usize = 512;

/// Gathers the settings of a tool's files.
pub struct Digest {
    tool: OldTool,
    /// The hashes of each option's name and of its value.
    options: [(u64, u64); MOST_OPTIONS],
    count: usize,
    overflow: u64,
}

impl Digest {
    /// The digest of files with no access setting.
    pub const EMPTY: u64 = 0;

    pub fn new(tool: OldTool) -> Self {
        Self {
            tool,
            options: [(0, 0); MOST_OPTIONS],
            count: 0,
            overflow: 0,
        }
    }

    /// Takes the next file that the tool reads. sssd passes over a snippet that `is_public`, so
    /// such a one overrides nothing, and a change of its mode counts.
    pub fn add_file(&mut self, text: &[u8], is_public: bool) {
        let origin = u64::from(is_public);
        let mut section = Some(origin);
        for line in text.split(|&byte| byte == b'\n') {
            match (self.tool, line.trim_ascii()) {
                (_, [] | [b'#', ..]) | (OldTool::Sssd, [b';', ..]) => {}
                (OldTool::Sssd, [b'[', rest @ ..]) => {
                    let (name, _) = split_at(rest, |byte| byte == b']');
                    let counts = !is_among(name, SSSD_OTHER_SECTIONS);
                    section = counts.then(|| hash(origin, name));
                }
                (OldTool::Sssd, line) => {
                    if let Some(section) = section {
                        self.add_sssd_line(section, line);
                    }
                }
                (OldTool::Nslcd, line) => self.add_nslcd_line(line),
            }
        }
    }

    /// The last setting of an option counts.
    fn add_sssd_line(&mut self, section: u64, line: &[u8]) {
        let (option, value) = split_at(line, |byte| byte == b'=');
        if is_among(option, SSSD_OTHER_OPTIONS) {
            return;
        }
        let mut digest = hash(0, value);
        if is_among(option, "simple_*") {
            let names = value.split(|&byte| byte == b',');
            let hashes = names.map(|name| hash(0, name.trim_ascii()));
            digest = hashes.fold(0, u64::wrapping_add);
        }
        *self.value_of(hash(section, option)) = digest;
    }

    /// Every setting of an option counts, in their order.
    fn add_nslcd_line(&mut self, line: &[u8]) {
        let first_word = |text| split_at(text, |byte| byte.is_ascii_whitespace());
        let (option, mut value) = first_word(line);
        let (map, rest) = first_word(value);
        let takes_map = is_among(option, "base scope filter map");
        if is_among(option, NSLCD_OTHER_OPTIONS) || (takes_map && is_among(map, NSLCD_OTHER_MAPS)) {
            return;
        }
        let mut name = hash(0, option);
        if takes_map && is_among(map, NSLCD_LOGIN_MAPS) {
            (name, value) = (hash(name, map), rest);
            if is_among(option, "map") {
                let (attribute, rest) = first_word(value);
                (name, value) = (hash(name, attribute), rest);
            }
        }
        let digest = self.value_of(name);
        *digest = hash(*digest, value);
    }

    fn value_of(&mut self, name: u64) -> &mut u64 {
        let mut known = self.options.iter().take(self.count);
        let place = known.position(|option| option.0 == name);
        let place = place.unwrap_or(self.count);
        if place == MOST_OPTIONS {
            // Start afresh, with what there is so far folded into the result.
            self.overflow = hash(self.finish(), b"");
            self.count = 0;
            return self.value_of(name);
        }
        let Some(option) = self.options.get_mut(place) else {
            return &mut self.overflow;
        };
        if place == self.count {
            self.count += 1;
            *option = (name, 0);
        }
        &mut option.1
    }

    pub fn finish(&self) -> u64 {
        let options = self.options.iter().take(self.count);
        let hashes = options.map(|(name, value)| hash(*name, &value.to_le_bytes()));
        hashes.fold(self.overflow, u64::wrapping_add)
    }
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
    let mut patterns = patterns.as_bytes().split(|&byte| byte == b' ');
    patterns.any(|pattern| match pattern {
        [b'*', middle @ .., b'*'] => {
            let mut tails = (0..name.len()).filter_map(|start| name.get(start..));
            tails.any(|tail| tail.starts_with(middle))
        }
        [b'*', end @ ..] => name.ends_with(end),
        [start @ .., b'*'] => name.starts_with(start),
        whole => name == whole,
    })
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::format;
    use std::string::String;

    use super::*;

    const SSSD: &str = "[sssd]\ndomains = a\n[domain/a]\nldap_uri = ldap://one\n\
        access_provider = simple\nsimple_deny_users = ana, bob\n";
    const NSLCD: &str = "uri ldap://one\nbase dc=a\nfilter passwd (a=1)\nfilter group (b=1)\n";

    fn digest(tool: OldTool, files: &[&str]) -> u64 {
        let mut digest = Digest::new(tool);
        for text in files {
            digest.add_file(text.as_bytes(), false);
        }
        digest.finish()
    }

    #[test]
    fn layout_order_servers_and_passwords_leave_the_digest_alone() {
        let reordered = "; note\n[domain/a]\n\tsimple_deny_users=bob,ana\r\n\n# x = y\n\
            access_provider = permit\nldap_uri = ldap://two\nldap_default_authtok = new\n\
            debug_level = 9\nldap_search_timeout = 3\n[sudo]\nanything = 1\n[nss]\n[sssd]\ndomains = a";
        assert_eq!(
            digest(OldTool::Sssd, &[SSSD]),
            digest(
                OldTool::Sssd,
                &[reordered, "[domain/a]\naccess_provider = simple"]
            )
        );
        let reordered =
            "filter  group (b=1)\nbindpw new\nfilter passwd\t(a=1)\nbase hosts dc=h\nbase dc=a";
        assert_eq!(
            digest(OldTool::Nslcd, &[NSLCD]),
            digest(OldTool::Nslcd, &[reordered])
        );
        assert_eq!(digest(OldTool::Sssd, &["# none\n"]), Digest::EMPTY);
    }

    #[test]
    fn a_rule_or_an_unknown_option_changes_the_digest() {
        for (tool, text, added) in [
            (OldTool::Sssd, SSSD, "simple_deny_users = ana, bob, cy"),
            (OldTool::Sssd, SSSD, "simple_deny_users ="),
            (OldTool::Sssd, SSSD, "never_heard_of = 1"),
            (OldTool::Sssd, SSSD, "[domain/b]\naccess_provider = simple"),
            (OldTool::Sssd, SSSD, "[nss]\nfilter_users = cy"),
            (OldTool::Nslcd, NSLCD, "pam_authz_search (uid=$username)"),
            (OldTool::Nslcd, NSLCD, "map shadow shadowExpire end"),
            (OldTool::Nslcd, NSLCD, "base dc=b"),
        ] {
            let changed = format!("{text}{added}");
            assert_ne!(digest(tool, &[text]), digest(tool, &[&changed]), "{added}");
        }
    }

    #[test]
    fn every_option_of_a_very_long_file_counts() {
        let text = String::from_iter((0..2000).map(|number| format!("option{number} = a\n")));
        for number in [0, MOST_OPTIONS - 1, MOST_OPTIONS, 1999] {
            let changed = text.replace(&format!("n{number} = a"), &format!("n{number} = b"));
            assert_ne!(
                digest(OldTool::Sssd, &[&text]),
                digest(OldTool::Sssd, &[&changed])
            );
        }
    }
}
