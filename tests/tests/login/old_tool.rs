//! A real sssd or nslcd with its PAM module, and the switch from it.

use std::os::unix::net::UnixStream;

use nsswarm_lab::ldif::BASE;
use nsswarm_lab::*;

use crate::common::*;

/// What slapd's stock schemas lack of the attributes that decide a login.
pub const SCHEMA: &str = "moduleload ppolicy
attributetype ( 1.3.6.1.4.1.32473.1 NAME 'authorizedService' SUP name )
attributetype ( 1.3.6.1.4.1.32473.2 NAME 'nsAccountLock' SUP name )
attributetype ( 1.3.6.1.4.1.32473.3 NAME 'krbPrincipalExpiration' SUP name )
attributetype ( 1.3.6.1.4.1.32473.4 NAME 'sAMAccountName' SUP name )
attributetype ( 1.3.6.1.4.1.32473.5 NAME 'userAccountControl' SUP name )
attributetype ( 1.3.6.1.4.1.32473.6 NAME 'accountExpires' SUP name )
attributetype ( 1.3.6.1.4.1.32473.7 NAME 'lockoutTime' SUP name )
attributetype ( 1.3.6.1.4.1.32473.8 NAME 'groupType' SUP name )
objectclass ( 1.3.6.1.4.1.32473.9 NAME 'user' AUXILIARY )
objectclass ( 1.3.6.1.4.1.32473.10 NAME 'group' AUXILIARY )";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Sssd,
    Nslcd,
}

impl Tool {
    /// Sets up nsswitch.conf and the PAM stacks as its packages do.
    pub fn install(self) {
        let (services, profiles): (_, &[&str]) = match self {
            // Debian's libpam-sss depends on pam_pwquality, which is what asks for a new password.
            Self::Sssd => ("files sss", &["sss", "pwquality"]),
            Self::Nslcd => ("files ldap", &["ldap"]),
        };
        let lines = ["passwd", "group", "shadow"].map(|database| (database, services));
        Host::local().nsswitch_lines(&lines);
        write("/etc/security/pwquality.conf", "dictcheck = 0\n");
        pam::stock_stacks(profiles);
    }

    /// Starts it with an empty cache. `rules` end its configuration.
    pub fn start(self, slapd: &Slapd, rules: &str) -> Process {
        let uri = slapd.uri();
        if self == Self::Nslcd {
            return peers::nslcd(&(peers::nslcd_config(&uri) + rules));
        }
        peers::clear_sssd_cache();
        let mut sssd = peers::sssd(&format!(
            "[sssd]\nservices = nss, pam\ndomains = lab\n[domain/lab]\nid_provider = ldap\n\
             ldap_uri = {uri}\nldap_search_base = {BASE}\nldap_id_use_start_tls = false\n{rules}"
        ));
        sssd.until_ready(|| UnixStream::connect("/var/lib/sss/pipes/private/pam").is_ok());
        sssd
    }
}

/// nsswarm in the old tool's place, by the README's steps.
pub struct Switched {
    pub daemon: Daemon,
    /// What the two commands printed.
    pub init: String,
    pub enable: String,
}

impl Switched {
    pub fn new() -> Self {
        Self::with("enable")
    }

    /// For a directory in which nsswarm refuses somebody whom the old tool admits, or the reverse.
    pub fn despite_differences() -> Self {
        Self::with("enable --accept-differences")
    }

    /// The old tool is then asked for no user, and so has none in its cache.
    pub fn without_trial() -> Self {
        Self::with("enable --no-trial")
    }

    fn with(enable: &str) -> Self {
        let init = nsswarm("init", 0);
        Self {
            daemon: Daemon::start(&read(daemon::CONFIG)),
            init,
            enable: nsswarm(enable, 0),
        }
    }

    /// Whether logins still wait for the old tool.
    pub fn keeps_old_module(&self) -> bool {
        self.enable.contains("which keeps deciding")
    }

    /// Leaves the host as it was before.
    pub fn undo(mut self) {
        nsswarm("disable", 0);
        self.daemon.power_off();
        sh("rm -r /etc/nsswarm /var/lib/nsswarm");
    }
}

/// Whether each of these logins by key gets in. One is a PAM service and a name.
pub fn verdicts<'a>(logins: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<bool> {
    let source = include_str!("../../clients/verdicts.c");
    let line = |(service, name)| format!("{service} {name}\n");
    let lines: String = logins.into_iter().map(line).collect();
    let answers = command(compile_c("verdicts", source, &["-ldl"])).run_with(lines);
    answers.lines().map(|answer| answer == "1").collect()
}
