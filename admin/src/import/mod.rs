//! Turns the configuration of sssd, nslcd or ypbind into ours. Only [`files`] reads the host.

mod access;
pub mod files;
mod ldap;
mod new_config;
mod nis;
mod nslcd;
mod options;
mod sssd;

use anyhow::{Result, bail};
use nsswarm_host::nss::HostNames;
use nsswarm_host::nsswitch::Nsswitch;

pub(crate) use self::access::uncovered_access_rules;
pub use self::new_config::{NewConfig, Note};
pub(crate) use self::nis::is_netid_authoritative;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Sssd,
    Nslcd,
    Ypbind,
}

/// What the old tools read besides their own file.
#[derive(Debug, Default)]
pub struct Host {
    pub nsswitch: Nsswitch,
    /// The files in sssd's conf.d, in order, each with its name.
    pub snippets: Vec<(String, Vec<u8>)>,
    /// The names of those that sssd passes over for their owner or mode.
    pub skipped_snippets: Vec<String>,
    /// The first two numbers, if sssd is installed.
    pub sssd_version: Option<(u32, u32)>,
    /// /etc/shells, against which sssd checks a user's shell.
    pub shells: Vec<u8>,
    /// Whether sshd asks sssd for keys.
    pub sshd_asks_sssd: bool,
    /// Finds the host's names. That may wait for DNS, so it is left until an option needs them.
    pub names: Option<fn() -> Option<HostNames>>,
    /// libldap's ldap.conf, where sssd finds its authorities if it names none.
    pub ldap_conf: Vec<u8>,
    /// /etc/default/nss, which libnss_nis reads.
    pub nss_defaults: Vec<u8>,
    pub nis_domain: Option<String>,
}

impl Host {
    fn names(&self) -> Option<HostNames> {
        self.names?()
    }

    fn dns_domain(&self) -> Option<String> {
        self.names()?.domain().map(String::from)
    }

    /// Whether nsswitch.conf has autofs ask the tool for its maps.
    fn automounts_from(&self, tool: Tool) -> bool {
        let databases = self.nsswitch.other_databases_of(tool.service());
        databases.iter().any(|database| database == "automount")
    }
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Sssd, Self::Nslcd, Self::Ypbind];

    pub(crate) fn usual_file(self) -> &'static str {
        match self {
            Self::Sssd => "/etc/sssd/sssd.conf",
            Self::Nslcd => "/etc/nslcd.conf",
            Self::Ypbind => "/etc/yp.conf",
        }
    }

    /// Its name in nsswitch.conf.
    pub fn service(self) -> &'static str {
        match self {
            Self::Sssd => "sss",
            Self::Nslcd => "ldap",
            Self::Ypbind => "nis",
        }
    }

    /// Whose file this is, by the first line that only one of them would have.
    pub fn recognise(bytes: &[u8]) -> Option<Self> {
        options::lines(bytes).iter().find_map(|(_, line)| {
            let (word, rest) = options::split_word(line);
            match word.to_ascii_lowercase().as_slice() {
                [b'[', ..] => Some(Self::Sssd),
                _ if rest.starts_with(b"=") => None,
                b"uri" | b"base" | b"binddn" => Some(Self::Nslcd),
                b"domain" | b"ypserver" | b"broadcast" => Some(Self::Ypbind),
                _ => None,
            }
        })
    }

    /// `domain` chooses among the several that an sssd.conf or a yp.conf may have.
    pub fn import(self, bytes: &[u8], domain: Option<&str>, host: &Host) -> Result<NewConfig> {
        let mut new = match self {
            Self::Sssd => sssd::import(bytes, domain, host)?,
            Self::Nslcd if domain.is_some() => {
                bail!("an nslcd.conf has no domains; leave --domain out")
            }
            Self::Nslcd => nslcd::import(bytes, host)?,
            Self::Ypbind => nis::import(bytes, domain, host)?,
        };
        new.keep_rules_to_host();
        // Beside nslcd and ypbind, autofs reads its maps itself, with settings of its own.
        if self != Self::Sssd && host.automounts_from(self) {
            new.automount_bases = Some(Vec::new());
        }
        let mut others = host.nsswitch.other_databases_of(self.service());
        others.retain(|database| database != "automount");
        if !others.is_empty() {
            let job = "other databases in nsswitch.conf";
            new.note(Note::Stays, job, others.join(", "));
        }
        // One check for all that an old tool lets pass and we do not, such as a filter with a
        // bracket missing.
        if !new.has_notes(Note::Missing)
            && let Err(fault) = nsswarm_core::config::Config::parse(&new.render("/password"))
        {
            let fault = fault.to_string();
            let (_line, why) = fault.split_once(": ").unwrap_or(("", &fault));
            new.note(Note::Missing, "a value is unusable", why);
        }
        Ok(new)
    }
}

#[cfg(test)]
mod tests;
