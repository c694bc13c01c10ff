//! What sssd and nslcd have in common.

use anyhow::Result;
pub(crate) use nsswarm_core::config::ldap::DISCOVERED;
use nsswarm_source::ldap::dn;

use super::options::Options;
use super::{NewConfig, Note};

pub(crate) const HOST_KEYTAB: &str = "/etc/krb5.keytab";
pub(crate) const NO_ALIASES: &str = "nsswarm does not dereference aliases";

/// Sets the servers from `urls`, which `option` gave. `domain` is where DNS lists more of them.
pub(crate) fn servers(option: &str, urls: &[String], domain: Option<&str>, new: &mut NewConfig) {
    let mut servers = Vec::new();
    for address in urls {
        let lower = address.to_ascii_lowercase();
        if lower == DISCOVERED && domain.is_none() {
            let why = "this host's name has no DNS domain in which to find servers";
            new.note(Note::Lost, option, why);
        } else if lower != DISCOVERED && !is_ldap_url(address) {
            let why = "nsswarm takes only ldap:// and ldaps:// servers";
            new.note(Note::Lost, format!("{option} {address}"), why);
        } else if !servers.contains(&lower) {
            servers.push(lower);
        }
    }
    if servers.is_empty() {
        let cure = "it names no server that nsswarm can use; set source.servers or source.domain";
        new.note(Note::Missing, option, cure);
    }
    new.set("source.kind", "ldap");
    if servers.iter().any(|server| server == DISCOVERED) {
        new.set_some("source.domain", domain);
    }
    if servers != [DISCOVERED] {
        // An empty list is written too, as a line for the admin to fill in.
        new.set("source.servers", toml_edit::Value::from_iter(servers));
    }
}

fn is_ldap_url(address: &str) -> bool {
    url::Url::parse(address)
        .is_ok_and(|url| matches!(url.scheme(), "ldap" | "ldaps") && url.has_host())
}

/// Whether some server is reached without TLS from the first byte.
pub(crate) fn has_plain_server(new: &NewConfig) -> bool {
    let servers = new.list("source.servers");
    servers.is_empty() || servers.iter().any(|server| !server.starts_with("ldaps:"))
}

pub(crate) fn uses_tls(new: &NewConfig) -> bool {
    let servers = new.list("source.servers");
    new.has("source.start_tls") || servers.iter().any(|server| server.starts_with("ldaps:"))
}

/// Sets the account to bind as, from the old tool's options for its DN and its password.
pub(crate) fn bind_as(options: &mut Options, keys: [&str; 2], new: &mut NewConfig) -> Result<()> {
    let [dn_option, password_option] = keys;
    let Some(dn) = options.text(dn_option)? else {
        options.last(password_option);
        return Ok(());
    };
    if let Some(password) = options.last(password_option) {
        new.set("source.bind_dn", dn);
        // `render` fills the path in.
        new.set("source.bind_password_file", "");
        new.password = Some(password.value);
    } else {
        let effect =
            format!("with no {password_option} that bind is anonymous, and so is nsswarm's");
        new.note(Note::Remark, dn_option, effect);
    }
    Ok(())
}

pub(crate) fn is_kerberos(mechanism: &str) -> bool {
    mechanism.eq_ignore_ascii_case("GSSAPI") || mechanism.eq_ignore_ascii_case("GSS-SPNEGO")
}

/// Notes a SASL mechanism other than Kerberos, unless a password or a certificate can take its
/// place.
pub(crate) fn other_mechanism(option: &str, new: &mut NewConfig) {
    if !new.binds() && !new.has("source.client_cert_file") {
        let cure = "of SASL's mechanisms nsswarm has only Kerberos; \
            set source.keytab, or source.bind_dn and source.bind_password_file";
        new.note(Note::Missing, option, cure);
    }
}

/// `keys` are the old tool's options for how much it demands of a server, and for its own
/// certificate and key.
pub(crate) fn tls(options: &mut Options, keys: [&str; 3], new: &mut NewConfig) -> Result<()> {
    let [demand_option, certificate_option, key_option] = keys;
    // With "try" a bad certificate ends the session too.
    if let Some("never" | "allow") = options.choice(demand_option, "never allow try demand hard")? {
        new.set("source.verify_certificate", false);
        let risk = "certificates go unchecked, so anyone on the network can pose as the directory; \
            set source.ca_file and remove verify_certificate";
        new.note(Note::Remark, demand_option, risk);
    }
    let key = options.text(key_option)?;
    if let Some(certificate) = options.text(certificate_option)? {
        new.set("source.client_cert_file", certificate.as_str());
        new.set("source.client_key_file", key.unwrap_or(certificate));
    }
    if has_plain_server(new) && new.binds() && !new.has("source.start_tls") {
        let risk = "the password crosses the network in clear; set source.start_tls = true";
        new.note(Note::Remark, "ldap://", risk);
    }
    Ok(())
}

/// For a tool that follows referrals to any server.
pub(crate) fn note_referrals(option: &str, new: &mut NewConfig) {
    let difference = "nsswarm follows a referral only to one of its own servers; \
        `nsswarm status` and `nsswarm doctor` warn of any other";
    new.note(Note::Remark, option, difference);
}

/// Notes an option whose loss may make nsswarm serve users whom the old tool does not know, and so
/// refuses.
pub(crate) fn note_wider(option: &str, effect: &str, new: &mut NewConfig) {
    new.note(Note::Lost, option, effect);
    let why = "nsswarm may serve users whom this hides from the old tool";
    new.note(Note::Access, option, why);
}

/// Sets the scope of `table` from the old tool's word for it.
pub(crate) fn scope(table: &str, option: &str, word: &str, new: &mut NewConfig) {
    match word.to_ascii_lowercase().as_str() {
        "" | "sub" | "subtree" | "children" => {}
        "one" | "onelevel" => new.set(&format!("{table}.scope"), "onelevel"),
        _ => {
            let effect = "nsswarm searches a subtree or one level, and takes the subtree here";
            note_wider(option, effect, new);
        }
    }
}

/// The filter for the entries of one class.
pub(crate) fn of_class(class: &str) -> String {
    format!("(objectClass={class})")
}

/// The DN that a DNS domain or a Kerberos realm stands for.
pub(crate) fn dn_of_domain(domain: &str) -> String {
    let labels = domain.trim_end_matches('.').split('.');
    let parts: Vec<String> = labels.map(|label| format!("dc={label}")).collect();
    parts.join(",").to_lowercase()
}

pub(crate) fn is_within(dn: &str, ancestor: &str) -> bool {
    dn::is_under(&dn::normal(dn.as_bytes()), &dn::normal(ancestor.as_bytes()))
}

/// The `dc=` parts at the end of a DN, which as a rule are the root of its tree. A DN with none is
/// its own root.
pub(crate) fn root_of(dn: &str) -> &str {
    let mut root = dn;
    while !root.to_ascii_lowercase().starts_with("dc=") {
        match root.split_once(',') {
            Some((_, rest)) => root = rest.trim_start(),
            None => return dn,
        }
    }
    root
}

/// Sets the bases of users, groups and netgroups, each given as the old tool's own list for that
/// kind.
///
/// A kind with no list of its own takes `general`. With no general base either, the server is asked
/// for one.
pub(crate) fn bases(general: &[String], own: [&[String]; 3], new: &mut NewConfig) {
    let base = match (general, own) {
        ([first, ..], _) => Some(first.as_str()),
        // The server may name no base, and that must not cost more than the netgroups.
        ([], [[users, ..], [_, ..], _]) => Some(root_of(users)),
        ([], _) => None,
    };
    new.set_some("source.base", base);
    for (kind, own) in ["users", "groups", "netgroups"].into_iter().zip(own) {
        let bases = if own.is_empty() { general } else { own };
        if bases.len() > 1 || bases.first().map(String::as_str) != base {
            new.set_list(&format!("source.{kind}.bases"), bases.to_vec());
        }
    }
}
