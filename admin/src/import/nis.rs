//! yp.conf.

use anyhow::bail;
use nsswarm_core::text;
use nsswarm_source::nis::yp_conf;

use super::{Host, NewConfig, Note, options};

pub(crate) fn import(bytes: &[u8], wanted: Option<&str>, host: &Host) -> anyhow::Result<NewConfig> {
    let bytes = text::decode(bytes);
    let text = String::from_utf8_lossy(&bytes);
    for (line, number) in text.lines().zip(1..) {
        if line.contains(|letter: char| letter.is_control() && letter != '\t') {
            bail!("line {number} holds a control character; remove it");
        }
        let settings = line.split('#').next().unwrap_or_default();
        if settings.contains(char::REPLACEMENT_CHARACTER) {
            bail!("line {number} is not UTF-8; save the file in that encoding");
        }
    }
    let conf = yp_conf::parse(&text);
    let named = conf.domains();
    let known = named.join(", ");
    let names_all =
        conf.bindings.iter().all(|binding| binding.domain.is_some()) && !named.is_empty();
    let may_bind = |domain| !names_all || named.contains(&domain);
    let domain = match (wanted, host.nis_domain.as_deref(), &named[..]) {
        (Some(wanted), ..) if may_bind(wanted) => Some(wanted),
        (Some(wanted), ..) => bail!("it has no domain {wanted}; give --domain one of {known}"),
        // libnss_nis asks the host's domain, whatever others ypbind binds.
        (None, Some(own), _) if may_bind(own) => Some(own),
        (None, _, []) => None,
        (None, _, [only]) => Some(*only),
        (None, ..) => bail!("it has several domains ({known}); choose one with --domain"),
    };

    let mut new = NewConfig::empty();
    new.set("source.kind", "nis");
    new.set_some("source.domain", domain);
    if domain.is_none() {
        let cure = "neither the file nor this host names one; set source.domain";
        new.note(Note::Missing, "domain", cure);
    }
    let servers = conf.servers(domain.unwrap_or_default());
    let broadcasts = |binding: &yp_conf::Binding| {
        let bound = binding.domain.as_deref();
        binding.server.is_none() && (bound.is_none() || bound == domain)
    };
    if servers.is_empty() {
        let cure = "nsswarm cannot broadcast, and follows ypbind while that runs; \
            before you stop it, put the servers that `ypwhich` shows into source.servers";
        new.note(Note::Lost, "broadcast", cure);
    } else {
        if conf.bindings.iter().any(broadcasts) {
            let limit = "nsswarm asks only the servers that are named";
            new.note(Note::Lost, "broadcast", limit);
        }
        new.set("source.servers", toml_edit::Value::from_iter(servers));
    }
    for number in &conf.unknown_lines {
        let why = "it is no `domain`, `ypserver` or `broadcast` line";
        new.note(Note::Lost, format!("line {number}"), why);
    }
    new.set_flag("source.netid", is_netid_authoritative(&host.nss_defaults));
    new.set("accounts.shadow", true);
    let reason = "it is on, so that NIS passwords still work and accounts still expire";
    new.note(Note::Remark, "shadow", reason);
    new.note(Note::Stays, "changing passwords", "yppasswd needs ypbind");
    Ok(new)
}

/// Whether /etc/default/nss has libnss_nis take group lists from `netid.byname`.
pub(crate) fn is_netid_authoritative(defaults: &[u8]) -> bool {
    options::lines(defaults).iter().any(|(_, line)| {
        let line = String::from_utf8_lossy(line);
        let setting = line.split('#').next().unwrap_or_default();
        let (key, value) = setting.split_once('=').unwrap_or_default();
        key.trim() == "NETID_AUTHORITATIVE" && value.trim() == "TRUE"
    })
}
