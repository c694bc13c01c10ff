//! The sections of sssd.conf other than `[sssd]`, `[nss]` and the domains.

use anyhow::Result;

use super::Domain;
use super::ini::Ini;
use crate::import::options::Options;
use crate::import::{NewConfig, Note};

/// Names each section that has a setting, unless it only tunes a service that nsswarm replaces.
pub(crate) fn import(mut ini: Ini, domain: &Domain, new: &mut NewConfig) -> Result<()> {
    certificate_keys(ini.section("ssh"), domain, new)?;
    for (name, mut options) in ini.into_sections() {
        let heading = format!("[{name}]");
        let kind = name.split('/').next().unwrap_or_default();
        match kind.to_ascii_lowercase().as_str() {
            _ if options.0.is_empty() => {}
            "domain" | "ssh" | "autofs" | "sudo" => {}
            "session_recording" => session_recording(&mut options, new)?,
            "pam" if options.differs("pam_app_services", "") => {
                let rule = "sssd keeps the directory's users out of these services; \
                    have [[access.rules]] do that, and remove the option";
                new.note(Note::Access, "pam_app_services", rule);
            }
            "pam" | "prompting" | "certmap" | "pac" | "kcm" | "secrets" => {
                new.note(Note::Stays, heading, "authentication");
            }

            "ifp" | "application" => new.note(Note::Stays, heading, "lookups over D-Bus"),
            _ => {
                let doubt =
                    "nsswarm does not know this section; `nsswarm verify` shows whether it matters";
                new.note(Note::Lost, heading, doubt);
            }
        }
    }
    Ok(())
}

/// sssd records a user by serving tlog's shell, and by telling tlog the real one through PAM.
/// `override_shell` is no equivalent: with sssd stopped, tlog would start its default shell even for
/// a user whose own allows no login.
pub(super) fn session_recording(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    let is_recorded = match options.choice("scope", "none some all")? {
        Some("all") => true,
        Some("some") => options.differs("users", "") || options.differs("groups", ""),
        _ => false,
    };
    if is_recorded {
        let loss = "nsswarm serves each user's own shell in place of tlog's, so no session would be recorded; \
            leave this host with sssd, or start tlog in another way and set scope = none";
        new.note(Note::Safeguard, "[session_recording]", loss);
    }
    Ok(())
}

/// sssd makes an SSH key of each certificate in a user's entry that it can verify, or need not.
fn certificate_keys(ssh: &mut Options, domain: &Domain, new: &mut NewConfig) -> Result<()> {
    const OPTION: &str = "ssh_use_certificate_keys";
    let mut main = domain.main.clone();
    let checks = main.list("certificate_verification")?;
    let takes_any = checks.iter().any(|check| check == "no_verification");
    let has_authorities = ssh.differs("ca_db", "") || domain.host.has_sssd_ca_db;
    let is_on = ssh.flag(OPTION)? != Some(false) && (takes_any || has_authorities);
    if is_on && new.has("accounts.ssh_keys") {
        let loss = "sssd also makes SSH keys of users' certificates, and nsswarm does not; \
            store such a key in the user's entry, or remove accounts.ssh_keys to leave keys to sssd";
        new.note(Note::Lost, OPTION, loss);
    }
    Ok(())
}
