//! Which of an sssd.conf's domains is imported, and what becomes of the others.

use anyhow::bail;

use super::Provider;
use super::ini::Ini;
use crate::import::{NewConfig, Note};

const PROVIDERS: &str = "ldap ad ipa files local proxy idp";
const LEAVE_TO_SSSD: &str =
    "nsswarm serves one domain; `nsswarm enable --keep-fallback` leaves this one to sssd";

/// A `[domain/NAME]` section that is more than a copy of the local accounts.
pub(crate) struct Section {
    pub(crate) name: String,
    pub(crate) is_active: bool,
    /// `None` for a kind of domain that cannot be imported.
    provider: Option<Provider>,
}

/// The names in the option `domains`, and the sections.
pub(crate) fn sections(ini: &mut Ini) -> anyhow::Result<(Vec<String>, Vec<Section>)> {
    let listed = ini.section("sssd").list("domains")?;
    let mut sections = Vec::new();
    for name in ini.domains().0 {
        let options = ini.section(&format!("domain/{name}"));
        let is_listed = listed.is_empty() || has(&listed, &name);
        let is_active = options.flag("enabled")?.unwrap_or(is_listed);
        let library = options.text("proxy_lib_name")?;
        let provider = match options.choice("id_provider", PROVIDERS)? {
            Some("ldap") => Some(Provider::Ldap),
            Some("ad") => Some(Provider::Ad),
            Some("ipa") => Some(Provider::Ipa),
            // These are the local accounts, which the service `files` has too.
            Some("files") => continue,
            Some("proxy") if library.as_deref() == Some("files") => continue,
            _ => None,
        };
        sections.push(Section {
            name,
            is_active,
            provider,
        });
    }
    Ok((listed, sections))
}

fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|each| each.eq_ignore_ascii_case(name))
}

/// The name and the provider of the domain that is `wanted`, or else of the only one that is
/// active.
pub(crate) fn choose(
    ini: &mut Ini,
    wanted: Option<&str>,
    new: &mut NewConfig,
) -> anyhow::Result<(String, Provider)> {
    let (listed, sections) = sections(ini)?;
    let (names, trusted) = ini.domains();
    let mut candidates = Vec::new();
    for section in sections {
        let is_wanted = match wanted {
            Some(wanted) => wanted.eq_ignore_ascii_case(&section.name),
            None => section.is_active,
        };
        match section.provider {
            Some(provider) if is_wanted => candidates.push((section.name, provider)),
            _ if section.is_active => {
                let heading = format!("[domain/{}]", section.name);
                new.note(Note::Lost, heading, LEAVE_TO_SSSD);
            }
            _ => {}
        }
    }
    for name in trusted {
        new.note(Note::Lost, format!("[domain/{name}]"), LEAVE_TO_SSSD);
    }
    if candidates.len() > 1 {
        let names: Vec<String> = candidates.into_iter().map(|(name, _)| name).collect();
        bail!(
            "it has several domains ({}), and nsswarm serves one; choose it with --domain, \
             and leave the others to sssd with `nsswarm enable --keep-fallback`",
            names.join(", ")
        );
    }
    if let Some(chosen) = candidates.pop() {
        return Ok(chosen);
    }
    if let (None, Some(name)) = (wanted, listed.iter().find(|name| !has(&names, name))) {
        bail!(
            "`domains` names {name:?}, which has no section; mend that, or choose another with --domain"
        );
    }
    let which = match wanted {
        Some(name) => format!("no domain {name}"),
        None => "no active domain".to_owned(),
    };
    let known = if names.is_empty() {
        "none".to_owned()
    } else {
        names.join(", ")
    };
    bail!(
        "it has {which} whose id_provider is ldap, ad or ipa; choose one with --domain (its domains: {known})"
    )
}
