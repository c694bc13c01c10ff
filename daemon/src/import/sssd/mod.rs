//! sssd.conf.

mod accounts;
mod ini;
mod rest;
mod source;

use std::mem::take;

use anyhow::bail;

use self::ini::Ini;
use super::options::Options;
use super::{Concern, Draft, Host};

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    Ldap,
    Ad,
    Ipa,
}

struct Domain {
    name: String,
    provider: Provider,
    options: Options,
}

pub fn import(bytes: &[u8], wanted: Option<&str>, host: &Host) -> anyhow::Result<Draft> {
    let mut ini = Ini::default();
    ini.read("", bytes)?;
    for (name, snippet) in &host.snippets {
        ini.read(&format!("conf.d/{name}: "), snippet)?;
    }
    let mut draft = Draft::default();
    let mut domain = choose_domain(&mut ini, wanted, &mut draft)?;
    let (mut main, mut nss) = (take(ini.section("sssd")), take(ini.section("nss")));

    source::import(&mut domain, host, &mut draft)?;
    accounts::import(&mut domain, &mut nss, &mut main, &mut draft)?;

    let mut services = main.list("services")?;
    services.retain(|service| !service.eq_ignore_ascii_case("nss"));
    if !services.is_empty() {
        draft.note(Concern::Stays, "services", services.join(", "));
    }
    Options([main.0, nss.0, domain.options.0].concat()).explain_rest(&rest::RULES, &mut draft);
    Ok(draft)
}

fn choose_domain(ini: &mut Ini, wanted: Option<&str>, draft: &mut Draft) -> anyhow::Result<Domain> {
    let listed = ini.section("sssd").list("domains")?;
    let (trusted, names): (Vec<_>, Vec<_>) = ini.domains().into_iter().partition(|name| name.contains('/'));
    let (mut candidates, mut passed_over) = (Vec::new(), Vec::new());
    for name in &names {
        let mut options = take(ini.section(&format!("domain/{name}")));
        let is_listed = listed.is_empty() || listed.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        let is_active = options.flag("enabled")?.unwrap_or(is_listed);
        let is_wanted = wanted.map_or(is_active, |wanted| wanted.eq_ignore_ascii_case(name));
        let provider = match options.choice("id_provider", &["ldap", "ad", "ipa", "files", "local", "proxy", "idp"])? {
            Some("ldap") => Some(Provider::Ldap),
            Some("ad") => Some(Provider::Ad),
            Some("ipa") => Some(Provider::Ipa),
            // These are the local accounts, which the service `files` has too.
            Some("files") => continue,
            _ => None,
        };
        match provider {
            Some(provider) if is_wanted => candidates.push(Domain { name: name.clone(), provider, options }),
            _ if is_active => passed_over.push(name),
            _ => {}
        }
    }
    if candidates.len() > 1 {
        let names: Vec<_> = candidates.iter().map(|domain| domain.name.as_str()).collect();
        bail!("it has several domains ({}), and nsswarm serves one; choose it with --domain", names.join(", "));
    }
    let Some(domain) = candidates.pop() else {
        let is_absent = |listed: &&String| !names.iter().any(|name| name.eq_ignore_ascii_case(listed));
        if let (None, Some(name)) = (wanted, listed.iter().find(is_absent)) {
            bail!("`domains` names {name:?}, which has no section; mend that, or choose another with --domain");
        }
        let which = wanted.map_or("no active domain".to_owned(), |name| format!("no domain {name}"));
        let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        bail!("it has {which} whose id_provider is ldap, ad or ipa; choose one with --domain (its domains: {known})");
    };
    for name in passed_over.into_iter().chain(&trusted) {
        let effect = "nsswarm serves one domain; `nsswarm enable --keep-fallback` leaves this one to sssd";
        draft.note(Concern::Lost, format!("[domain/{name}]"), effect);
    }
    Ok(domain)
}
