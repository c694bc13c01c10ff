//! The options of nslcd that say which servers to ask, as whom, and over what.

use crate::import::options::Options;
use crate::import::{Host, NewConfig, Note, ldap};

const SSL: &[&str] = &[
    "on",
    "off",
    "start_tls",
    "starttls",
    "yes",
    "no",
    "true",
    "false",
    "1",
    "0",
];

pub(crate) fn import(
    options: &mut Options,
    host: &Host,
    new: &mut NewConfig,
) -> anyhow::Result<()> {
    servers(options, host, new)?;
    let mechanism = options.text("sasl_mech")?;
    let uses_kerberos = mechanism.as_deref().is_some_and(ldap::is_kerberos);
    if uses_kerberos {
        new.set("source.keytab", ldap::HOST_KEYTAB);
        let choice = "nslcd is handed a ticket, and nsswarm gets its own from the host's keytab; \
            set source.keytab and source.principal for another";
        new.note(Note::Remark, "sasl_mech", choice);
    } else {
        ldap::simple_bind(options, "binddn", "bindpw", new)?;
    }
    let file = options.text("tls_cacertfile")?;
    let older_spelling = options.text("tls_cacert")?;
    let folder = options.text("tls_cacertdir")?;
    new.set_some("source.ca_file", file.or(older_spelling).or(folder));
    ldap::tls(options, ["tls_reqcert", "tls_cert", "tls_key"], new)?;
    if mechanism.is_some() && !uses_kerberos {
        ldap::other_mechanism("sasl_mech", new);
    }
    if options.flag("referrals")? != Some(false) {
        ldap::note_referrals("referrals", new);
    }
    Ok(())
}

fn servers(options: &mut Options, host: &Host, new: &mut NewConfig) -> anyhow::Result<()> {
    let ssl = options.choice("ssl", SSL)?;
    let wants_ldaps = matches!(ssl, Some("on" | "yes" | "true" | "1"));
    let mut starts_tls = matches!(ssl, Some("start_tls" | "starttls"));
    let mut addresses = Vec::new();
    let mut domain = None;
    for setting in options.all("uri") {
        let text = setting.text()?.to_ascii_lowercase();
        for word in text.split([' ', '\t', ',']).filter(|word| !word.is_empty()) {
            let (scheme, rest) = word.split_once(':').unwrap_or((word, ""));
            match scheme {
                "dns" | "dnsldaps" => {
                    addresses.push(ldap::DISCOVERED.to_owned());
                    domain = dns_domain(rest, host);
                    // nsswarm finds the plain port in DNS, so StartTLS takes the place of ldaps.
                    starts_tls |= wants_ldaps || scheme == "dnsldaps";
                }
                "ldap" if wants_ldaps => addresses.push(format!("ldaps:{rest}")),
                _ => addresses.push(word.to_owned()),
            }
        }
    }
    ldap::servers("uri", &addresses, domain.as_deref(), new);
    if starts_tls {
        new.set("source.start_tls", true);
    }
    Ok(())
}

/// The domain that follows `DNS:`, or else the host's own.
fn dns_domain(named: &str, host: &Host) -> Option<String> {
    if named.is_empty() {
        host.names()?.domain().map(String::from)
    } else {
        Some(named.to_owned())
    }
}
