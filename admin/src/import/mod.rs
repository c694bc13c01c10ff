//! Turns the configuration of sssd, nslcd or ypbind into ours. Only [`files`], [`overrides`]
//! and [`tls_files`] read the host.

mod access;
mod automount;
mod coverage;
pub mod files;
mod imported;
mod ldap;
mod new_config;
mod nis;
mod nslcd;
mod opt_ins;
mod options;
pub mod overrides;
mod replaced;
mod sssd;
mod tls_files;

use anyhow::{Result, bail};
use nsswarm_host::nss::HostNames;
use nsswarm_host::nsswitch::Nsswitch;
use nsswarm_proto::old_tool::OldTool;

pub use self::automount::Autofs;
use self::automount::Maps;
pub(crate) use self::coverage::uncovered_access_rules;
pub use self::imported::{Imported, OptIns, PasswordFile};
pub(crate) use self::new_config::NewConfig;
pub use self::new_config::Note;
pub(crate) use self::nis::is_netid_authoritative;
use self::opt_ins::Offer;
pub use self::replaced::lost_settings;
pub use self::tls_files::TlsFile;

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
    /// libldap's ldap.conf, which has defaults for sssd and autofs. nslcd does not read it.
    pub ldap_conf: Vec<u8>,
    /// The file by which sudo reads LDAP itself.
    pub sudo_ldap_conf: Vec<u8>,
    pub autofs: Autofs,
    /// Whether sssd has authorities for users' certificates in the usual file.
    pub has_sssd_ca_db: bool,
    /// Whether SELinux is on, or will be once this image boots.
    pub has_selinux: bool,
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

    /// The last value of a key in libldap's ldap.conf.
    fn libldap(&self, key: &str) -> Option<String> {
        let lines = options::lines(&self.ldap_conf);
        let mut settings = lines.iter().map(|(_, line)| options::split_word(line));
        let (_, value) = settings.rfind(|(word, _)| word.eq_ignore_ascii_case(key.as_bytes()))?;
        let value = String::from_utf8(value.to_vec()).ok();
        value.filter(|value| !value.is_empty())
    }

    /// Whether nsswitch.conf names a service for another program's database, such as `sudoers`.
    fn asks(&self, database: &str, service: &str) -> bool {
        let databases = self.nsswitch.other_databases_of(service);
        databases.iter().any(|each| each == database)
    }
}

/// One of the places where the old tool looks for users.
pub(crate) enum OldSource {
    Imported(Box<NewConfig>),
    /// The name of an sssd domain that cannot be imported.
    Foreign(String),
}

impl OldSource {
    pub(crate) fn imported(&self) -> Option<&NewConfig> {
        match self {
            Self::Imported(new) => Some(new),
            Self::Foreign(_) => None,
        }
    }

    pub(crate) fn domain(&self) -> Option<&str> {
        match self {
            Self::Imported(new) => new.domain.as_deref(),
            Self::Foreign(name) => Some(name),
        }
    }
}

/// Whose file this is, by the first line that only one of them would have.
pub fn recognise(bytes: &[u8]) -> Option<OldTool> {
    options::lines(bytes).iter().find_map(|(_, line)| {
        let (word, rest) = options::split_word(line);
        match word.to_ascii_lowercase().as_slice() {
            [b'[', ..] => Some(OldTool::Sssd),
            _ if rest.starts_with(b"=") => None,
            b"uri" | b"base" | b"binddn" => Some(OldTool::Nslcd),
            b"domain" | b"ypserver" | b"broadcast" => Some(OldTool::Ypbind),
            _ => None,
        }
    })
}

/// `domain` chooses one of the several that an sssd.conf or a yp.conf may have.
pub fn import(tool: OldTool, bytes: &[u8], domain: Option<&str>, host: &Host) -> Result<Imported> {
    let mut sources = match tool {
        OldTool::Sssd => sssd::import(bytes, domain, host)?,
        OldTool::Nslcd if domain.is_some() => {
            bail!("an nslcd.conf has no domains; leave --domain out")
        }
        OldTool::Nslcd => vec![nslcd::import(bytes, host)?],
        OldTool::Ypbind => vec![nis::import(bytes, domain, host)?],
    };
    add_other_programs(tool, host, &mut sources[0]);
    let mut others = host.nsswitch.other_databases_of(tool.service());
    others.retain(|database| !["automount", "sudoers", "subid"].contains(&database.as_str()));
    let mut names = Vec::new();
    for new in &mut sources {
        new.keep_rules_to_host();
        if !others.is_empty() {
            let job = "other databases in nsswitch.conf";
            new.note(Note::Stays, job, others.join(", "));
        }
        new.note_unusable_value();
        if names.contains(&new.source_name()) {
            let cure = "it is that of an earlier source; choose another";
            new.note(Note::Missing, "source.name", cure);
        }
        names.push(new.source_name());
    }
    Ok(Imported { sources })
}

/// autofs and sudo may read the directory themselves, with settings of their own. Those are taken
/// to mean the `first` source.
fn add_other_programs(tool: OldTool, host: &Host, first: &mut NewConfig) {
    if tool == OldTool::Ypbind {
        first.maps.are_in_use = host.asks("automount", "nis");
        return;
    }
    if tool == OldTool::Nslcd || !host.asks("automount", "sss") {
        let own = Maps::of_autofs(host, first);
        if tool == OldTool::Nslcd || own.are_in_use {
            first.maps = own;
        }
    }
    if tool == OldTool::Nslcd || (host.asks("sudoers", "ldap") && !host.asks("sudoers", "sss")) {
        first.sudo = Offer::of_sudo_ldap(host);
    }
}

/// Where the tool looks for users now, in its order.
pub(crate) fn sources_in_use(tool: OldTool) -> Result<Vec<OldSource>> {
    let old = files::read(tool.main_path().as_ref())?;
    if tool == OldTool::Sssd {
        return sssd::import_each(&old.bytes, &old.host);
    }
    let sources = import(tool, &old.bytes, None, &old.host)?.sources;
    let imported = sources.into_iter().map(Box::new).map(OldSource::Imported);
    Ok(imported.collect())
}

/// The safeguards of the old tool that a switch would end, and that no PAM module keeps, as one
/// line each. It reads only files, so the tool need not run. `before` is nsswitch.conf without
/// `warm`.
pub fn safeguards_that_end(before: &Nsswitch) -> Vec<String> {
    let mut lines = Vec::new();
    for tool in [OldTool::Sssd, OldTool::Nslcd] {
        if !before.reaches_here("passwd", tool.service()) {
            continue;
        }
        // A file that cannot be read counts as an access rule instead.
        let Ok(old) = files::read(tool.main_path().as_ref()) else {
            continue;
        };
        let imported = match tool {
            OldTool::Sssd => sssd::safeguards(&old.bytes, &old.host),
            _ => nslcd::import(&old.bytes, &old.host),
        };
        if let Ok(new) = imported {
            lines.extend(new.notes(Note::Safeguard).map(String::from));
        }
    }
    lines
}

#[cfg(test)]
mod tests;
