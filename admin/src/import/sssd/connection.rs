//! The options of an sssd domain that say which servers to ask, as whom, and over what.

use super::{Domain, Provider, obfuscated};
use crate::import::options::{self, Options};
use crate::import::{Host, NewConfig, Note, ldap};

/// The first version of sssd in which `ldap_id_use_start_tls` is on by default.
const STARTS_TLS_FROM: (u32, u32) = (2, 10);

/// Returns the DN of the directory's root, where the domain's name gives it.
pub(crate) fn import(
    domain: &mut Domain,
    host: &Host,
    new: &mut NewConfig,
) -> anyhow::Result<Option<String>> {
    let root = match domain.provider {
        Provider::Ldap => {
            named_servers(domain, host, new)?;
            None
        }
        Provider::Ad => Some(joined_servers("ad", domain, new)?),
        Provider::Ipa => Some(joined_servers("ipa", domain, new)?),
    };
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
    tls(domain, host, new)?;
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
    Ok(root)
}

/// The addresses in an option and then in its backup. With none in the first, sssd asks DNS.
fn addresses(options: &mut Options, option: &str, backup: &str) -> anyhow::Result<Vec<String>> {
    let mut items = options.list(option)?;
    items.extend(options.list(backup)?);
    if items.is_empty() {
        items.push(ldap::DISCOVERED.into());
    }
    let words = items.iter().flat_map(|item| item.split_whitespace());
    Ok(words.map(String::from).collect())
}

fn is_discovered(address: &str) -> bool {
    address.eq_ignore_ascii_case(ldap::DISCOVERED)
}

fn named_servers(domain: &mut Domain, host: &Host, new: &mut NewConfig) -> anyhow::Result<()> {
    let addresses = addresses(&mut domain.options, "ldap_uri", "ldap_backup_uri")?;
    let mut dns_domain = domain.options.text("dns_discovery_domain")?;
    if dns_domain.is_none() && addresses.iter().any(|address| is_discovered(address)) {
        // sssd looks in the host's DNS domain, and then in the one that the section is named for.
        let names = host.names();
        let of_host = names.as_ref().and_then(|names| names.domain());
        let chosen = match of_host {
            Some(of_host) if !domain.name.contains('.') => of_host,
            _ => &domain.name,
        };
        let choice = format!("servers are looked for in the DNS domain {chosen}");
        new.note(Note::Remark, "ldap_uri", choice);
        dns_domain = Some(chosen.to_owned());
    }
    ldap::servers("ldap_uri", &addresses, dns_domain.as_deref(), new);
    Ok(())
}

/// Sets the servers of an `ad` or `ipa` domain, and returns the DN of its root.
fn joined_servers(kind: &str, domain: &mut Domain, new: &mut NewConfig) -> anyhow::Result<String> {
    let options = &mut domain.options;
    let option = format!("{kind}_server");
    let hosts = addresses(options, &option, &format!("{kind}_backup_server"))?;
    let wants_ldaps = options.flag("ad_use_ldaps")? == Some(true);
    let mut addresses = Vec::new();
    for host in hosts {
        if is_discovered(&host) {
            addresses.push(host);
        } else if wants_ldaps {
            addresses.push(format!("ldaps://{host}"));
        } else {
            addresses.push(format!("ldap://{host}"));
        }
    }
    let joined = options.text(&format!("{kind}_domain"))?;
    let joined = joined.unwrap_or(domain.name.clone());
    let dns_domain = options.text("dns_discovery_domain")?;
    let dns_domain = dns_domain.unwrap_or(joined.clone());
    ldap::servers(&option, &addresses, Some(&dns_domain), new);
    new.set("source.domain", dns_domain);
    // DNS lists only the plain port.
    if wants_ldaps && ldap::has_plain_server(new) {
        new.set("source.start_tls", true);
    }

    if options.text("subdomains_provider")?.as_deref() != Some("none") {
        let limit = "the users of trusted domains are not served; \
            if any log in here, `nsswarm enable --keep-fallback` leaves them to sssd";
        new.note(Note::Remark, "trusts", limit);
    }
    if options.text("ad_site")?.is_some() {
        let choice = "nsswarm asks a controller for this host's site; to choose the servers, list them in source.servers";
        new.note(Note::Remark, "ad_site", choice);
    }
    if domain.provider == Provider::Ad {
        return Ok(ldap::dn_of_domain(&joined));
    }
    let limit = "their overrides are not applied; if `ipa host-show --all` names a view for this host, \
        `nsswarm verify` shows what would change, and the host should stay with sssd";
    new.note(Note::Remark, "id views", limit);
    let realm = options.text("krb5_realm")?;
    Ok(ldap::dn_of_domain(&realm.unwrap_or(joined)))
}

fn kerberos_bind(domain: &mut Domain, new: &mut NewConfig) -> anyhow::Result<()> {
    let options = &mut domain.options;
    let mut keytab = options.text("ldap_krb5_keytab")?;
    if keytab.is_none() && domain.provider != Provider::Ldap {
        keytab = options.text("krb5_keytab")?;
    }
    let keytab = keytab.as_deref().unwrap_or(ldap::HOST_KEYTAB);
    new.set("source.keytab", keytab.trim_start_matches("FILE:"));

    // `ad_hostname` and `ipa_hostname` are left out, so that one configuration suits every joined
    // node.
    if let Some(mut principal) = options.text("ldap_sasl_authid")? {
        if let Some(realm) = options.text("ldap_sasl_realm")?
            && !principal.contains('@')
        {
            principal = format!("{principal}@{realm}");
        }
        new.set("source.principal", principal);
    }
    Ok(())
}

fn simple_bind(options: &mut Options, new: &mut NewConfig) -> anyhow::Result<()> {
    const KIND: &str = "ldap_default_authtok_type";
    ldap::simple_bind(options, "ldap_default_bind_dn", "ldap_default_authtok", new)?;
    let kind = options.choice(KIND, &["password", "obfuscated_password"])?;
    if kind == Some("obfuscated_password")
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

fn tls(domain: &mut Domain, host: &Host, new: &mut NewConfig) -> anyhow::Result<()> {
    let options = &mut domain.options;
    let starts_tls = match options.flag("ldap_id_use_start_tls")? {
        Some(chosen) => chosen,
        None if domain.provider == Provider::Ldap && ldap::has_plain_server(new) => {
            starts_tls_by_default(host, new)
        }
        None => false,
    };
    if starts_tls {
        new.set("source.start_tls", true);
    }
    let file = options.text("ldap_tls_cacert")?;
    let folder = options.text("ldap_tls_cacertdir")?;
    if ldap::uses_tls(new) {
        let usual = if domain.provider == Provider::Ipa {
            Some("/etc/ipa/ca.crt".to_owned())
        } else {
            libldap_authorities(&host.ldap_conf)
        };
        new.set_some("source.ca_file", file.or(folder).or(usual));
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

fn libldap_authorities(ldap_conf: &[u8]) -> Option<String> {
    let lines = options::lines(ldap_conf);
    for key in [&b"TLS_CACERT"[..], b"TLS_CACERTDIR"] {
        let mut settings = lines.iter().map(|(_, line)| options::split_word(line));
        if let Some((_, path)) = settings.rfind(|(word, _)| word.eq_ignore_ascii_case(key)) {
            return String::from_utf8(path.to_vec()).ok();
        }
    }
    None
}
