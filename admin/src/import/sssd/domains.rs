//! Which of an sssd.conf's domains are imported, and what becomes of the others.

use anyhow::{Result, bail};

use super::Provider;
use super::ini::Ini;

const PROVIDERS: &str = "ldap ad ipa files local proxy idp";

/// A `[domain/NAME]` section that is more than a copy of the local accounts.
#[derive(Clone)]
pub(super) struct Section {
    pub(super) name: String,
    pub(super) is_active: bool,
    /// `None` for a kind of domain that cannot be imported.
    pub(super) provider: Option<Provider>,
}

/// The sections, in the order in which sssd looks for a name.
pub(super) fn sections(ini: &mut Ini) -> Result<Vec<Section>> {
    let mut main = ini.section("sssd").clone();
    let listed = main.list("domains")?;
    let mut sections = Vec::new();
    for name in ini.domains().0 {
        let mut options = ini.section(&format!("domain/{name}")).clone();
        let is_listed = listed.is_empty() || position(&listed, &name).is_some();
        let is_active = options.flag("enabled")?.unwrap_or(is_listed);
        let library = options.text("proxy_lib_name")?;
        let has_own_files = options.differs("passwd_files", "/etc/passwd")
            || options.differs("group_files", "/etc/group");
        let provider = match options.choice("id_provider", PROVIDERS)? {
            Some("ldap") => Some(Provider::Ldap),
            Some("ad") => Some(Provider::Ad),
            Some("ipa") => Some(Provider::Ipa),
            // These are the local accounts, which the service `files` has too, ahead of ours.
            Some("files") if !has_own_files => continue,
            Some("proxy") if library.as_deref() == Some("files") => continue,
            _ => None,
        };
        sections.push(Section {
            name,
            is_active,
            provider,
        });
    }
    let order = [main.list("domain_resolution_order")?, listed].concat();
    sections.sort_by_key(|section| position(&order, &section.name).unwrap_or(usize::MAX));
    Ok(sections)
}

fn position(names: &[String], name: &str) -> Option<usize> {
    let mut names = names.iter();
    names.position(|each| each.eq_ignore_ascii_case(name))
}

/// The domains to import, and the active ones that stay with sssd.
pub(super) struct Choice {
    pub(super) taken: Vec<(String, Provider)>,
    pub(super) left: Vec<String>,
}

/// Takes the domain that is `wanted`, or else the active ones up to the first that cannot be
/// imported. A user of a later one could take a name that this one shadows.
pub(super) fn choose(ini: &mut Ini, wanted: Option<&str>) -> Result<Choice> {
    let sections = sections(ini)?;
    let mut choice = Choice {
        taken: Vec::new(),
        left: Vec::new(),
    };
    for section in sections.iter().cloned() {
        let is_wanted = match wanted {
            Some(wanted) => wanted.eq_ignore_ascii_case(&section.name),
            None => section.is_active && choice.left.is_empty(),
        };
        match section.provider {
            Some(provider) if is_wanted => choice.taken.push((section.name, provider)),
            _ if section.is_active => choice.left.push(section.name),
            _ => {}
        }
    }
    if !choice.taken.is_empty() {
        return Ok(choice);
    }

    let (names, _) = ini.domains();
    if wanted.is_none() {
        let is_usable = |section: &&Section| section.is_active && section.provider.is_some();
        if let (Some(first), Some(later)) = (choice.left.first(), sections.iter().find(is_usable)) {
            bail!(
                "the domain {first} comes first and cannot be imported, so users of {} could take its names; \
                 put it last in sssd's order, or choose one domain with --domain",
                later.name
            );
        }
        let listed = ini.section("sssd").list("domains")?;
        if let Some(name) = listed.iter().find(|name| position(&names, name).is_none()) {
            bail!(
                "`domains` names {name:?}, which has no section; mend that, or choose another with --domain"
            );
        }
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
