//! What only FreeIPA's domains have: an enrolled host, its ID view, and HBAC.

use anyhow::Result;

use super::{Domain, Provider};
use crate::import::access::{AccountFlag, Hbac};
use crate::import::{NewConfig, Note};

const HOSTNAME: &str = "ipa_hostname";

/// Turns on the ID view and FreeIPA's own netgroups.
pub(super) fn import(domain: &Domain, new: &mut NewConfig) -> Result<()> {
    if domain.provider == Provider::Ipa {
        new.add_table("source.ipa");
        new.set_some("source.ipa.hostname", other_hostname(domain)?);
    }
    Ok(())
}

/// The name under which this host is enrolled, unless it is the host's own. That is left out, so
/// that one configuration suits every enrolled node.
fn other_hostname(domain: &Domain) -> Result<Option<String>> {
    let enrolled = domain.options.clone().text(HOSTNAME)?;
    let own = domain.host.names().map(|names| names.own);
    let is_own = |name: &String| {
        own.as_ref()
            .is_some_and(|own| own.eq_ignore_ascii_case(name))
    };
    Ok(enrolled.filter(|name| !is_own(name)))
}

/// Carries over `access_provider = ipa`.
pub(super) fn hbac(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    const ORDER: &str = "ipa_access_order";
    const SOURCE_HOSTS: &str = "ipa_hbac_support_srchost";
    anyhow::ensure!(
        domain.provider == Provider::Ipa,
        "ipa needs id_provider = ipa"
    );
    new.access
        .flags
        .push(("access_provider", AccountFlag::NsLock));
    for rule in domain.options.list(ORDER)? {
        if !rule.eq_ignore_ascii_case("expire") {
            let limit = format!("nsswarm has no equivalent of {rule}");
            new.note(Note::Access, ORDER, limit);
        }
    }
    if domain.options.flag(SOURCE_HOSTS)? == Some(true) {
        let limit = "nsswarm does not know which host a login comes from; \
            if no HBAC rule has source hosts, remove the option";
        new.note(Note::Access, SOURCE_HOSTS, limit);
    }
    let mut has_usual_bases = true;
    for option in ["ipa_hbac_search_base", "ipa_host_search_base"] {
        if domain.options.last(option).is_some() {
            let limit = "nsswarm reads HBAC rules and hosts only from FreeIPA's usual places; \
                remove the option if they are there";
            new.note(Note::Access, option, limit);
            has_usual_bases = false;
        }
    }
    if has_usual_bases {
        let other_name = other_hostname(domain)?;
        new.set("access.hbac", true);
        new.set_some("access.node_name", other_name.clone());
        new.access.hbac = Some(Hbac {
            other_name,
            own_name: domain.host.names().map(|names| names.own),
        });
    }
    Ok(())
}
