//! yp.conf.

use anyhow::bail;
use nsswarm_core::text;
use nsswarm_source::nis::yp_conf;

use super::{Concern, Draft, Host, Tool, options};

pub fn import(bytes: &[u8], wanted: Option<&str>, host: &Host) -> anyhow::Result<Draft> {
    let text = String::from_utf8_lossy(&text::decode(bytes))
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    if let Some(index) = text
        .lines()
        .position(|line| line.contains(|letter: char| letter.is_control() && letter != '\t'))
    {
        bail!("line {} holds a control character; remove it", index + 1);
    }
    for (line, number) in text.lines().zip(1..) {
        let settings = line.split('#').next().unwrap_or_default();
        if settings.contains(char::REPLACEMENT_CHARACTER) {
            bail!("line {number} is not UTF-8; save the file in that encoding");
        }
    }
    let conf = yp_conf::parse(&text);
    let (named, own) = (conf.domains(), host.nis_domain.as_deref());
    let names_all =
        conf.bindings.iter().all(|binding| binding.domain.is_some()) && !named.is_empty();
    let domain = match (wanted, own, &named[..]) {
        (Some(wanted), ..) if names_all && !named.contains(&wanted) => {
            bail!(
                "it has no domain {wanted}; give --domain one of {}",
                named.join(", ")
            )
        }
        (Some(wanted), ..) => Some(wanted),
        // libnss_nis asks the host's domain, whatever others ypbind binds.
        (None, Some(own), _) if named.contains(&own) || !names_all => Some(own),
        (None, _, []) => None,
        (None, _, [only]) => Some(*only),
        (None, ..) => bail!(
            "it has several domains ({}); choose one with --domain",
            named.join(", ")
        ),
    };

    let mut draft = Draft::default();
    draft.set("source.kind", "nis");
    draft.set_some("source.domain", domain);
    if domain.is_none() {
        draft.note(
            Concern::Missing,
            "domain",
            "neither the file nor this host names one; set source.domain",
        );
    }
    let servers = conf.servers(domain.unwrap_or_default());
    let broadcasts = |binding: &yp_conf::Binding| {
        binding.server.is_none()
            && binding
                .domain
                .as_deref()
                .is_none_or(|named| Some(named) == domain)
    };
    if servers.is_empty() {
        let cure = "nsswarm cannot broadcast, and follows ypbind while that runs; \
            before you stop it, put the servers that `ypwhich` shows into source.servers";
        draft.note(Concern::Lost, "broadcast", cure);
    } else {
        if conf.bindings.iter().any(broadcasts) {
            draft.note(
                Concern::Lost,
                "broadcast",
                "nsswarm asks only the servers that are named",
            );
        }
        draft.set("source.servers", servers);
    }
    for number in &conf.unknown_lines {
        draft.note(
            Concern::Lost,
            format!("line {number}"),
            "it is no `domain`, `ypserver` or `broadcast` line",
        );
    }
    if is_netid_authoritative(&host.nss_defaults) {
        draft.set("source.netid", true);
    }
    if host.automounts_from(Tool::Ypbind) {
        draft.offer_automount(Vec::new());
    }
    draft.set("accounts.shadow", true);
    draft.note(
        Concern::Remark,
        "shadow",
        "it is on, so that NIS passwords still work and accounts still expire",
    );
    draft.note(
        Concern::Stays,
        "changing passwords",
        "yppasswd needs ypbind",
    );
    Ok(draft)
}

/// Whether /etc/default/nss has libnss_nis take group lists from `netid.byname`.
pub fn is_netid_authoritative(defaults: &[u8]) -> bool {
    options::lines(defaults).iter().any(|(_, line)| {
        let line = String::from_utf8_lossy(line);
        let (key, value) = line
            .split('#')
            .next()
            .and_then(|line| line.split_once('='))
            .unwrap_or_default();
        key.trim() == "NETID_AUTHORITATIVE" && value.trim() == "TRUE"
    })
}
