//! The options of an sssd domain that say where its sudo rules and subordinate ids are.

use anyhow::Result;
use nsswarm_core::ldap_filter;

use super::searches::{ONE_SEARCH, Search, bases_of, searches_in};
use super::{Domain, Provider};
use crate::import::opt_ins::Offer;
use crate::import::{NewConfig, ldap};

/// Options that only say when sssd fetches.
const TUNING: [&str; 3] = ["refresh", "random_offset", "threshold"];

/// `is_served` says that `services` lists sudo.
pub(super) fn sudo(domain: &mut Domain, is_served: bool, new: &mut NewConfig) -> Result<()> {
    const BASE: &str = "ldap_sudo_search_base";
    let options = &mut domain.options;
    let provider = options.text("sudo_provider")?.map(|it| it.to_lowercase());
    let mut searches = searches_in(options, BASE, None)?;
    let is_ipas = match provider.as_deref() {
        Some(provider) => provider == "ipa",
        None => domain.provider == Provider::Ipa,
    };
    let is_set_up = provider.is_some() || !searches.is_empty();
    if is_ipas {
        // FreeIPA's own rules need no search of ours.
        searches.retain(|search| !search.base.to_lowercase().starts_with("cn=sudo,"));
    } else if searches.is_empty() {
        searches.clone_from(&domain.general_searches);
    }
    let class = options.text("ldap_sudorule_object_class")?;
    let mut offer = offer_of(BASE, &searches, class.as_deref().unwrap_or("sudoRole"));
    if let (Some(class), None) = (class, &offer.filter) {
        offer.filter = Some(ldap::of_class(&class));
    }
    offer.is_provided = provider.as_deref() != Some("none");
    offer.is_in_use =
        offer.is_provided && (is_served || is_set_up || domain.host.asks("sudoers", "sss"));
    let effect = "nsswarm reads the usual attributes, and takes every rule that names this host";
    take_rest(domain, ["ldap_sudo", "ipa_sudo"], effect, &mut offer);
    new.sudo = offer;
    Ok(())
}

pub(super) fn subids(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    const BASE: &str = "ldap_subid_ranges_search_base";
    let searches = searches_in(&mut domain.options, BASE, None)?;
    let mut offer = offer_of(BASE, &searches, "subordinateIdEntry");
    offer.is_provided = domain.provider == Provider::Ipa || !searches.is_empty();
    offer.is_in_use = !searches.is_empty() || domain.host.asks("subid", "sss");
    let effect = "nsswarm reads the usual entries and attributes";
    take_rest(domain, ["ldap_sub", "ipa_subid_"], effect, &mut offer);
    new.subids = offer;
    Ok(())
}

/// The `searches` that `option` gives, for entries of one class.
fn offer_of(option: &str, searches: &[Search], class: &str) -> Offer {
    let mut offer = Offer {
        bases: bases_of(searches),
        ..Offer::default()
    };
    let Some(first) = searches.first() else {
        return offer;
    };
    offer.is_one_level = first.scope.to_lowercase().starts_with("one");
    if !first.filter.is_empty() {
        let terms = [&ldap::of_class(class), &first.filter];
        offer.filter = Some(ldap_filter::all_of(&terms));
    }
    if !searches.iter().all(|search| search.is_like(first)) {
        offer.losses.push((option.into(), ONE_SEARCH.into()));
    }
    offer
}

/// Takes the further options that begin with one of the `prefixes`, as losses with this effect.
fn take_rest(domain: &mut Domain, prefixes: [&str; 2], effect: &str, offer: &mut Offer) {
    let has_prefix = |key: &str| prefixes.iter().any(|prefix| key.starts_with(prefix));
    for setting in domain.options.0.extract_if(.., |it| has_prefix(&it.key)) {
        if !TUNING.iter().any(|word| setting.key.contains(word)) {
            offer.losses.push((setting.key, effect.into()));
        }
    }
}
