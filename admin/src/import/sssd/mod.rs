//! sssd.conf.

mod access;
mod accounts;
mod connection;
mod domains;
mod homes;
mod ids;
mod ini;
mod names;
mod obfuscated;
mod rest;
mod searches;

use std::mem::take;

use self::ini::Ini;
use super::options::Options;
use super::{Host, NewConfig, Note, Tool};

#[derive(Clone, Copy, PartialEq)]
enum Provider {
    Ldap,
    Ad,
    Ipa,
}

/// One domain, with the sections whose options bear on it.
struct Domain {
    name: String,
    provider: Provider,
    /// Its own section.
    options: Options,
    /// The section `[sssd]`.
    main: Options,
    /// The section `[nss]`.
    nss: Options,
}

/// Imports the domain that is `wanted`, or else the only one that is active.
pub(crate) fn import(bytes: &[u8], wanted: Option<&str>, host: &Host) -> anyhow::Result<NewConfig> {
    let mut ini = Ini::of(bytes, host)?;
    let mut new = NewConfig::empty();
    let (name, provider) = domains::choose(&mut ini, wanted, &mut new)?;
    let mut domain = Domain {
        options: take(ini.section(&format!("domain/{name}"))),
        main: take(ini.section("sssd")),
        nss: take(ini.section("nss")),
        name,
        provider,
    };
    for location in &ini.odd_lines {
        let effect = "sssd passes over it as an unknown option, and so does nsswarm; \
            if it continues the line above, join the two";
        new.note(Note::Remark, location, effect);
    }
    for name in &host.skipped_snippets {
        let why = "sssd passes over a file that is not root's with mode 0600, and so does nsswarm";
        new.note(Note::Remark, format!("conf.d/{name}"), why);
    }

    let root = connection::import(&mut domain, host, &mut new)?;
    let schema = searches::import(&mut domain, root.as_deref(), &mut new)?;
    ids::import(&mut domain, schema, &mut new)?;
    homes::import(&mut domain, host, &mut new)?;
    let spelling = names::import(&mut domain, &mut new)?;
    accounts::import(&mut domain, schema, &mut new)?;
    access::import(&mut domain, schema, &spelling, host, &mut new);
    services(&mut domain, root.as_deref(), host, &mut new)?;

    let rest = [domain.main.0, domain.nss.0, domain.options.0].concat();
    Options(rest).explain_rest(&rest::RULES, &mut new);
    Ok(new)
}

/// Imports every active domain that has a directory behind it. One that cannot be imported is an
/// error.
pub(crate) fn import_each(bytes: &[u8], host: &Host) -> anyhow::Result<Vec<NewConfig>> {
    let mut imports = Vec::new();
    for name in domains::active(&mut Ini::of(bytes, host)?)? {
        imports.push(import(bytes, Some(&name), host)?);
    }
    anyhow::ensure!(!imports.is_empty(), "it has no active domain");
    Ok(imports)
}

/// Takes over SSH keys and offers automount maps where sssd serves them, and names its other
/// services.
fn services(
    domain: &mut Domain,
    root: Option<&str>,
    host: &Host,
    new: &mut NewConfig,
) -> anyhow::Result<()> {
    let mut services = domain.main.list("services")?;
    let mut take_over = |name: &str| {
        let count = services.len();
        services.retain(|service| !service.eq_ignore_ascii_case(name));
        services.len() < count
    };
    take_over("nss");
    // Under systemd a service also starts when it is first asked, listed or not.
    if take_over("ssh") || host.sshd_asks_sssd {
        ssh_keys(domain, new)?;
    }
    if take_over("autofs") || host.automounts_from(Tool::Sssd) {
        searches::automount(domain, root, new)?;
    }
    if !services.is_empty() {
        new.note(Note::Stays, "services", services.join(", "));
    }
    Ok(())
}

fn ssh_keys(domain: &mut Domain, new: &mut NewConfig) -> anyhow::Result<()> {
    let usual = if domain.provider == Provider::Ipa {
        Some("ipaSshPubKey")
    } else if new.text("source.schema") == Some("ad") {
        None
    } else {
        Some("sshPublicKey")
    };
    let own = domain.options.text("ldap_user_ssh_public_key")?;
    if let Some(attribute) = own.as_deref().or(usual) {
        new.set("source.users.attributes.ssh_key", attribute);
        new.set("accounts.ssh_keys", true);
    }
    Ok(())
}
