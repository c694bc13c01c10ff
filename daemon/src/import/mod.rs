//! Turns the configuration of sssd, nslcd or ypbind into ours. Nothing here does I/O.

mod draft;
mod ldap;
mod nis;
mod nslcd;
mod options;
mod sssd;

use anyhow::bail;

pub use self::draft::{Concern, Draft};
use crate::nsswitch::Nsswitch;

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
    /// libldap's ldap.conf, where sssd finds its authorities if it names none.
    pub ldap_conf: Vec<u8>,
    /// /etc/default/nss, which libnss_nis reads.
    pub nss_defaults: Vec<u8>,
    pub nis_domain: Option<String>,
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Sssd, Self::Nslcd, Self::Ypbind];

    pub fn usual_file(self) -> &'static str {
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
    pub fn import(self, bytes: &[u8], domain: Option<&str>, host: &Host) -> anyhow::Result<Draft> {
        let mut draft = match self {
            Self::Sssd => sssd::import(bytes, domain, host)?,
            Self::Nslcd if domain.is_some() => bail!("an nslcd.conf has no domains; leave --domain out"),
            Self::Nslcd => nslcd::import(bytes, host)?,
            Self::Ypbind => nis::import(bytes, domain, host)?,
        };
        let others = host.nsswitch.other_databases_of(self.service());
        if !others.is_empty() {
            draft.note(Concern::Stays, "other databases in nsswitch.conf", others.join(", "));
        }
        // One check for all that an old tool lets pass and we do not, such as a filter with a bracket missing.
        if draft.notes(Concern::Missing).next().is_none()
            && let Err(fault) = crate::config::Config::parse(&draft.render("password".as_ref()))
        {
            let fault = fault.to_string();
            draft.note(Concern::Missing, "a value is unusable", fault.split_once(": ").map_or(&*fault, |(_, why)| why));
        }
        Ok(draft)
    }
}

#[cfg(test)]
mod tests;
