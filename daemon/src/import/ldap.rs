//! What sssd and nslcd have in common.

use super::options::Options;
use super::{Concern, Draft};

pub const DEMANDS: &[&str] = &["never", "allow", "try", "demand", "hard"];

pub const NO_SRV: &str = "nsswarm does not discover servers through DNS SRV records";
pub const NO_REFERRALS: &str = "nsswarm counts referrals and never follows them";
pub const NO_ALIASES: &str = "nsswarm does not dereference aliases";
pub const ONLY_AS_SPELLED: &str = "names keep their case and match only as spelled; \
    fold_case = true would match any case, and lower them";

/// Sets the servers from `addresses`, which `option` gave.
pub fn servers(option: &str, addresses: &[String], draft: &mut Draft) {
    let mut servers = Vec::new();
    for address in addresses {
        let lower = address.to_ascii_lowercase();
        if matches!(lower.split(':').next(), Some("_srv_" | "dns" | "dnsldaps")) {
            draft.note(Concern::Lost, format!("{option} {address}"), NO_SRV);
        } else if !url::Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "ldap" | "ldaps") && url.has_host())
        {
            draft.note(Concern::Lost, format!("{option} {address}"), "nsswarm takes only ldap:// and ldaps:// servers");
        } else if !servers.contains(&lower) {
            servers.push(lower);
        }
    }
    if servers.is_empty() {
        let cure = "`dig +short SRV _ldap._tcp.DOMAIN` lists them; put them into source.servers";
        draft.note(Concern::Missing, option, format!("names no server, and {NO_SRV}; {cure}"));
    }
    draft.set("source.kind", "ldap");
    draft.set("source.servers", servers);
}

/// Sets the account to bind as. `keys` are the old tool's options for its DN and its password.
pub fn bind(options: &mut Options, keys: [&str; 2], draft: &mut Draft) -> anyhow::Result<()> {
    match (options.text(keys[0])?, options.last(keys[1])) {
        (Some(dn), Some(password)) => {
            draft.set("source.bind_dn", dn);
            draft.password = Some(password.value);
        }
        (Some(_), None) => {
            let effect = format!("with no {} that bind is anonymous, and so is nsswarm's", keys[1]);
            draft.note(Concern::Remark, keys[0], effect);
        }
        (None, _) => {}
    }
    Ok(())
}

/// For a tool that binds through SASL, be it with a keytab.
pub fn no_sasl(option: &str, draft: &mut Draft) {
    if !draft.binds() && draft.get("source.client_cert_file").is_none() {
        let cure = "create a read-only account, and set source.bind_dn and source.bind_password_file";
        draft.note(Concern::Missing, option, format!("nsswarm cannot bind through SASL or Kerberos; {cure}"));
    }
}

/// `keys` are the old tool's options for how much it demands of a server, and for its own certificate and key.
pub fn tls(options: &mut Options, keys: [&str; 3], draft: &mut Draft) -> anyhow::Result<()> {
    // With "try" a bad certificate ends the session too.
    if let Some("never" | "allow") = options.choice(keys[0], DEMANDS)? {
        draft.set("source.verify_certificate", false);
        let risk = "certificates go unchecked, so anyone on the network can pose as the directory; \
            set source.ca_file and remove verify_certificate";
        draft.note(Concern::Remark, keys[0], risk);
    }
    let (certificate, key) = (options.text(keys[1])?, options.text(keys[2])?);
    if let Some(certificate) = certificate {
        draft.set("source.client_cert_file", certificate.as_str());
        draft.set("source.client_key_file", key.unwrap_or(certificate));
        draft.note(Concern::Remark, keys[2], "the user nsswarm must be able to read it; `nsswarm doctor` checks that");
    }
    let servers = draft.get("source.servers").and_then(toml::Value::as_array).into_iter().flatten();
    let is_plain = servers.filter_map(toml::Value::as_str).any(|server| server.starts_with("ldap:"));
    if is_plain && draft.binds() && draft.get("source.start_tls").is_none() {
        draft.note(
            Concern::Remark,
            "ldap://",
            "the password crosses the network in clear; set source.start_tls = true",
        );
    }
    Ok(())
}

/// One filter that demands all of `parts`, which may lack their outer parentheses.
pub fn all_of(parts: &[String]) -> String {
    let closed = |part: &String| if part.starts_with('(') { part.clone() } else { format!("({part})") };
    match parts {
        [only] => closed(only),
        _ => format!("(&{})", parts.iter().map(closed).collect::<String>()),
    }
}

/// Sets the scope of `table` from the old tool's word for it.
pub fn scope(table: &str, option: &str, word: &str, draft: &mut Draft) {
    match word.to_ascii_lowercase().as_str() {
        "" | "sub" | "subtree" | "children" => {}
        "one" | "onelevel" => draft.set(&format!("{table}.scope"), "onelevel"),
        _ => draft.note(Concern::Lost, option, "nsswarm searches a subtree or one level, and takes the subtree here"),
    }
}
