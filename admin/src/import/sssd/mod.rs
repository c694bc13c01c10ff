//! sssd.conf.

mod access;
mod accounts;
mod connection;
mod domains;
mod homes;
mod ini;
mod ipa;
mod names;
mod obfuscated;
mod opt_ins;
mod rest;
mod searches;
mod sections;

use std::mem::take;

use anyhow::Result;
use nsswarm_core::config::ldap::Schema;

use self::ini::Ini;
use super::options::Options;
use super::{Host, NewConfig, Note, OldSource};

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    Ldap,
    Ad,
    Ipa,
}

/// One domain, with the sections whose options bear on it.
struct Domain<'a> {
    host: &'a Host,
    name: String,
    provider: Provider,
    /// The DN of the directory's root, where the domain's name gives it. [`connection`] sets it.
    root: Option<String>,
    /// [`searches`] sets it. FreeIPA's counts as `Rfc2307bis`.
    schema: Schema,
    /// `ldap_search_base`, for whatever has no base of its own. [`searches`] sets it.
    general_searches: Vec<searches::Search>,
    /// Its own section.
    options: Options,
    /// The section `[sssd]`.
    main: Options,
    /// The section `[nss]`.
    nss: Options,
}

/// Imports the domain that is `wanted`, or else those that are active, in sssd's order.
pub(crate) fn import(bytes: &[u8], wanted: Option<&str>, host: &Host) -> Result<Vec<NewConfig>> {
    const FALLBACK: &str = "`nsswarm enable --keep-fallback` leaves its users to sssd";
    let mut ini = Ini::of(bytes, host)?;
    let choice = domains::choose(&mut ini, wanted)?;
    let why_left = match wanted {
        Some(_) => "--domain names another",
        None => {
            "nsswarm takes the domains up to the first whose id_provider is not ldap, ad or ipa"
        }
    };
    let (_, trusted) = ini.domains();
    let mut imports = Vec::new();
    for (name, provider) in choice.taken {
        let mut new = import_domain(ini.clone(), name, provider, host)?;
        for left in &choice.left {
            let effect = format!("{why_left}; {FALLBACK}");
            new.note(Note::Lost, format!("[domain/{left}]"), effect);
        }
        for left in &trusted {
            let effect = format!("nsswarm serves no trusted domain; {FALLBACK}");
            new.note(Note::Lost, format!("[domain/{left}]"), effect);
        }
        imports.push(new);
    }
    Ok(imports)
}

fn import_domain(mut ini: Ini, name: String, provider: Provider, host: &Host) -> Result<NewConfig> {
    let mut new = NewConfig::empty();
    new.domain = Some(name.clone());
    let mut domain = Domain {
        options: take(ini.section(&format!("domain/{name}"))),
        main: take(ini.section("sssd")),
        nss: take(ini.section("nss")),
        host,
        name,
        provider,
        root: None,
        schema: Schema::Rfc2307,
        general_searches: Vec::new(),
    };
    // These have chosen the domains.
    domain.main.last("domains");
    domain.options.last("enabled");
    domain.options.last("id_provider");
    for location in &ini.odd_lines {
        let effect = "sssd passes over it as an unknown option, and so does nsswarm; \
            if it continues the line above, join the two";
        new.note(Note::Remark, location, effect);
    }
    for name in &host.skipped_snippets {
        let why = "sssd passes over a file that is not root's with mode 0600, and so does nsswarm";
        new.note(Note::Remark, format!("conf.d/{name}"), why);
    }

    connection::import(&mut domain, &mut new)?;
    searches::import(&mut domain, &mut new)?;
    ipa::import(&domain, &mut new)?;
    accounts::ids(&mut domain, &mut new)?;
    homes::import(&mut domain, &mut new)?;
    let spelling = names::import(&mut domain, &mut new)?;
    accounts::import(&mut domain, &mut new)?;
    access::import(&mut domain, &spelling, &mut new);
    services(&mut domain, &mut new)?;
    sections::import(ini, &domain, &mut new)?;

    let rest = [domain.main.0, domain.nss.0, domain.options.0].concat();
    Options(rest).explain_rest(&rest::RULES, &mut new);
    Ok(new)
}

/// Every active domain that is more than a copy of the local accounts, in sssd's order.
pub(crate) fn import_each(bytes: &[u8], host: &Host) -> Result<Vec<OldSource>> {
    let mut ini = Ini::of(bytes, host)?;
    let mut sources = Vec::new();
    for section in domains::sections(&mut ini)? {
        sources.push(match section.provider {
            _ if !section.is_active => continue,
            None => OldSource::Foreign(section.name),
            Some(provider) => {
                let new = import_domain(ini.clone(), section.name, provider, host)?;
                OldSource::Imported(Box::new(new))
            }
        });
    }
    anyhow::ensure!(!sources.is_empty(), "it has no active domain");
    Ok(sources)
}

/// Only the notes on safeguards. They belong to no domain, so no odd domain hides them.
pub(crate) fn safeguards(bytes: &[u8], host: &Host) -> Result<NewConfig> {
    let mut new = NewConfig::empty();
    sections::session_recording(Ini::of(bytes, host)?.section("session_recording"), &mut new)?;
    Ok(new)
}

/// Takes over SSH keys, offers automount maps, sudo rules and subordinate ids where sssd serves
/// them, and names its other services.
fn services(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let mut services = domain.main.list("services")?;
    let mut take_over = |name: &str| {
        let count = services.len();
        services.retain(|service| !service.eq_ignore_ascii_case(name));
        services.len() < count
    };
    take_over("nss");
    // Under systemd a service also starts when it is first asked, listed or not.
    if take_over("ssh") || domain.host.sshd_asks_sssd {
        ssh_keys(domain, new)?;
    }
    if take_over("autofs") || domain.host.asks("automount", "sss") {
        searches::automount(domain, new)?;
    }
    opt_ins::sudo(domain, take_over("sudo"), new)?;
    opt_ins::subids(domain, new)?;
    if !services.is_empty() {
        new.note(Note::Stays, "services", services.join(", "));
    }
    Ok(())
}

fn ssh_keys(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let usual = match (domain.provider, domain.schema) {
        (Provider::Ipa, _) => Some("ipaSshPubKey"),
        (_, Schema::Ad) => None,
        _ => Some("sshPublicKey"),
    };
    let own = domain.options.text("ldap_user_ssh_public_key")?;
    if let Some(attribute) = own.as_deref().or(usual) {
        new.set("source.users.attributes.ssh_key", attribute);
        new.set("accounts.ssh_keys", true);
    }
    Ok(())
}
