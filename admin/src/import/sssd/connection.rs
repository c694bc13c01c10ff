//! The options of an sssd domain that say which servers to ask, as whom, and over what.

use anyhow::Result;

use super::{Domain, Provider, obfuscated};
use crate::import::options::Options;
use crate::import::{Host, NewConfig, Note, ldap};

/// The first version of sssd in which `ldap_id_use_start_tls` is on by default.
const STARTS_TLS_FROM: (u32, u32) = (2, 10);

pub(crate) fn import(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    match domain.provider {
        Provider::Ldap => named_servers(domain, new)?,
        Provider::Ad => domain.root = Some(joined_servers("ad", domain, new)?),
        Provider::Ipa => domain.root = Some(joined_servers("ipa", domain, new)?),
    }
    let mechanism = domain.options.text("ldap_sasl_mech")?;
    let uses_kerberos = match &mechanism {
        Some(mechanism) => ldap::is_kerberos(mechanism),
        None => domain.provider != Provider::Ldap,
    };
    if uses_kerberos {
        kerberos_bind(domain, new)?;
    } else {
        simple_bind(&mut domain.options, new)?;
    }
    tls(domain, new)?;
    if mechanism.is_some() && !uses_kerberos {
        ldap::other_mechanism("ldap_sasl_mech", new);
    }
    if domain.options.flag("ldap_disable_paging")? == Some(true) {
        new.set("source.paging", false);
    }
    let follows_referrals = domain.options.flag("ldap_referrals")?;
    if follows_referrals.unwrap_or(domain.provider == Provider::Ldap) {
        ldap::note_referrals("ldap_referrals", new);
    }
    Ok(())
}

/// The addresses in an option and then in its backup. With none in the first, sssd asks DNS.
fn addresses(options: &mut Options, option: &str, backup: &str) -> Result<Vec<String>> {
    let mut items = options.list(option)?;
    if items.is_empty() {
        items.push(ldap::DISCOVERED.into());
    }
    items.extend(options.list(backup)?);
    let words = items.iter().flat_map(|item| item.split_whitespace());
    Ok(words.map(String::from).collect())
}

fn is_discovered(address: &str) -> bool {
    address.eq_ignore_ascii_case(ldap::DISCOVERED)
}

fn named_servers(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let addresses = addresses(&mut domain.options, "ldap_uri", "ldap_backup_uri")?;
    let mut dns_domain = domain.options.text("dns_discovery_domain")?;
    if dns_domain.is_none() && addresses.iter().any(|address| is_discovered(address)) {
        // sssd looks in the host's DNS domain, and then in the one that the section is named for.
        let chosen = match domain.host.dns_domain() {
            Some(of_host) if !domain.name.contains('.') => of_host,
            _ => domain.name.clone(),
        };
        let choice = format!("servers are looked for in the DNS domain {chosen}");
        new.note(Note::Remark, "ldap_uri", choice);
        dns_domain = Some(chosen);
    }
    ldap::servers("ldap_uri", &addresses, dns_domain.as_deref(), new);
    Ok(())
}

/// Sets the servers of an `ad` or `ipa` domain, and returns the DN of its root.
fn joined_servers(kind: &str, domain: &mut Domain, new: &mut NewConfig) -> Result<String> {
    let options = &mut domain.options;
    let option = format!("{kind}_server");
    let mut addresses = addresses(options, &option, &format!("{kind}_backup_server"))?;
    let wants_ldaps = options.flag("ad_use_ldaps")? == Some(true);
    for host in addresses.iter_mut().filter(|host| !is_discovered(host)) {
        host.insert_str(0, if wants_ldaps { "ldaps://" } else { "ldap://" });
    }
    let joined = options.text(&format!("{kind}_domain"))?;
    let joined = joined.unwrap_or(domain.name.clone());
    let dns_domain = options.text("dns_discovery_domain")?;
    let dns_domain = dns_domain.unwrap_or(joined.clone());
    ldap::servers(&option, &addresses, Some(&dns_domain), new);
    new.set("source.domain", dns_domain);
    // DNS lists only the plain port.
    let starts_tls = wants_ldaps && ldap::has_plain_server(new);
    new.set_flag("source.start_tls", starts_tls);

    if options.text("subdomains_provider")?.as_deref() != Some("none") {
        let limit = "the users of trusted domains are not served; \
            if any log in here, `nsswarm enable --keep-fallback` leaves them to sssd";
        new.note(Note::Remark, "trusts", limit);
    }
    if domain.provider == Provider::Ad {
        new.set_some("source.site", options.text("ad_site")?);
        return Ok(ldap::dn_of_domain(&joined));
    }

    let realm = options.text("krb5_realm")?;
    Ok(ldap::dn_of_domain(&realm.unwrap_or(joined)))
}

fn kerberos_bind(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let options = &mut domain.options;
    let mut keytab = options.text("ldap_krb5_keytab")?;
    if keytab.is_none() && domain.provider != Provider::Ldap {
        keytab = options.text("krb5_keytab")?;
    }
    let keytab = keytab.as_deref().unwrap_or(ldap::HOST_KEYTAB);
    new.set("source.keytab", keytab.trim_start_matches("FILE:"));

    // The host's own names are left out, so that one configuration suits every joined node.
    let Some(mut principal) = options.text("ldap_sasl_authid")? else {
        return Ok(());
    };
    if keytab.ends_with(ldap::HOST_KEYTAB) && is_a_hosts(&principal, domain.host) {
        let choice = "it names this host, so it is left out, and each node binds as itself";
        new.note(Note::Remark, "ldap_sasl_authid", choice);
        return Ok(());
    }
    if let Some(realm) = options.text("ldap_sasl_realm")?
        && !principal.contains('@')
    {
        principal = format!("{principal}@{realm}");
    }
    new.set("source.principal", principal);
    Ok(())
}

/// Whether a principal is a computer's account, a host's, or the bare name of this host. A computer
/// may have been joined under any name.
fn is_a_hosts(principal: &str, host: &Host) -> bool {
    let name = principal.split('@').next().unwrap_or_default();
    let name = name.to_ascii_lowercase();
    let is_name = |own: &String| own.eq_ignore_ascii_case(&name);
    name.ends_with('$')
        || name.starts_with("host/")
        || host
            .names()
            .is_some_and(|names| is_name(&names.own) || is_name(&names.full))
}

fn simple_bind(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    const KIND: &str = "ldap_default_authtok_type";
    let keys = ["ldap_default_bind_dn", "ldap_default_authtok"];
    ldap::bind_as(options, keys, new)?;
    if options.choice(KIND, "password obfuscated_password")? == Some("obfuscated_password")
        && let Some(hidden) = new.password.take()
    {
        new.password = obfuscated::reveal(&hidden);
        if new.password.is_none() {
            let cure = "the obfuscated_password is damaged; write the plain one into source.bind_password_file";
            new.note(Note::Missing, KIND, cure);
        }
    }
    Ok(())
}

fn tls(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let options = &mut domain.options;
    let starts_tls = match options.flag("ldap_id_use_start_tls")? {
        Some(chosen) => chosen,
        None if domain.provider == Provider::Ldap && ldap::has_plain_server(new) => {
            starts_tls_by_default(domain.host, new)
        }
        None => false,
    };
    new.set_flag("source.start_tls", starts_tls);
    let file = options.text("ldap_tls_cacert")?;
    let folder = options.text("ldap_tls_cacertdir")?;
    if ldap::uses_tls(new) {
        // libldap trusts a file and a folder together, and has a default for each.
        let usual_file = match domain.provider {
            Provider::Ipa => Some("/etc/ipa/ca.crt".to_owned()),
            _ => domain.host.libldap("TLS_CACERT"),
        };
        let folder = folder.or_else(|| domain.host.libldap("TLS_CACERTDIR"));
        new.set_authorities(file.or(usual_file).into_iter().chain(folder).collect());
    }
    let keys = ["ldap_tls_reqcert", "ldap_tls_cert", "ldap_tls_key"];
    ldap::tls(options, keys, new)
}

/// Whether this host's sssd uses StartTLS without being told to. In doubt it does, so that no
/// import drops TLS.
fn starts_tls_by_default(host: &Host, new: &mut NewConfig) -> bool {
    const OPTION: &str = "ldap_id_use_start_tls";
    match host.sssd_version {
        Some(version) if version >= STARTS_TLS_FROM => true,
        Some((major, minor)) => {
            let choice = format!(
                "it is off by default in this host's sssd {major}.{minor}, and so is source.start_tls; \
                 sssd turns it on from 2.10"
            );
            new.note(Note::Remark, OPTION, choice);
            false
        }
        None => {
            let choice = "sssd turns it on by default from 2.10, so source.start_tls is on; \
                remove that if the server has no TLS";
            new.note(Note::Remark, OPTION, choice);
            true
        }
    }
}
