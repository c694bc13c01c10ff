//! The options of sssd that decide which accounts are served, their numbers, and who is in a group.

use anyhow::Result;

use super::{Domain, Provider, Schema, names};
use crate::import::options::Options;
use crate::import::{NewConfig, Note};

pub(crate) fn import(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    for (option, key) in [
        ("filter_users", "accounts.exclude_users"),
        ("filter_groups", "accounts.exclude_groups"),
    ] {
        let mut listed = domain.nss.list(option)?;
        listed.extend(domain.options.list(option)?);
        let mut excluded = Vec::new();
        for name in &listed {
            let name = names::bare(name, domain).unwrap_or(name);
            if name != "root" {
                excluded.push(name.to_owned());
            }
        }
        new.set_list(key, excluded);
    }
    if new.has("accounts.exclude_users") {
        let change = "such a user is hidden under a second name too, where sssd answered to that";
        new.note(Note::Remark, "filter_users", change);
    }

    let options = &mut domain.options;
    if options.flag("ignore_group_members")? == Some(true) {
        new.set("accounts.list_members", false);
    }
    new.set("accounts.serve_clashes", false);
    if options.flag("ldap_rfc2307_fallback_to_local_users")? != Some(true) {
        new.set("accounts.local_members", false);
    }
    // Only in this schema does a group give its members by name.
    new.set_flag("accounts.exact_members", domain.schema == Schema::Rfc2307);
    Ok(())
}

pub(crate) fn ids(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let options = &mut domain.options;
    let maps_ids = options.flag("ldap_id_mapping")?;
    if maps_ids.unwrap_or(domain.provider == Provider::Ad) {
        if domain.schema == Schema::Ad {
            id_mapping(options, new)?;
        } else {
            let limit = "nsswarm computes ids from SIDs only with the schema ad";
            new.note(Note::Ids, "ldap_id_mapping", limit);
        }
    }
    // Each of these has a value that means "no bound" or "no override".
    for (option, key, unset) in [
        ("min_id", "accounts.min_id", 1),
        ("max_id", "accounts.max_id", 0),
        ("override_gid", "accounts.override_gid", 0),
    ] {
        let id = options.number(option)?.filter(|&id| id > unset);
        new.set_some(key, id.map(i64::from));
    }
    match options.choice("auto_private_groups", "true false hybrid")? {
        Some("true") => new.set("accounts.private_groups", true),
        Some("hybrid") => new.set("accounts.hybrid_private_groups", true),
        _ => {}
    }
    Ok(())
}

fn id_mapping(options: &mut Options, new: &mut NewConfig) -> Result<()> {
    new.set("source.id_mapping", true);
    for bound in ["min", "max", "size"] {
        let value = options.number(&format!("ldap_idmap_range_{bound}"))?;
        new.set_some(&format!("source.id_ranges.{bound}"), value.map(i64::from));
    }
    let first_domain = options.text("ldap_idmap_default_domain_sid")?;
    if options.flag("ldap_idmap_autorid_compat")? == Some(true) && first_domain.is_none() {
        let cure =
            "every id would differ; set source.id_ranges.default_domain_sid to the domain's SID";
        new.note(Note::Ids, "ldap_idmap_autorid_compat", cure);
    }
    new.set_some("source.id_ranges.default_domain_sid", first_domain);
    for (option, usual) in [
        ("ldap_user_objectsid", "objectSid"),
        ("ldap_group_objectsid", "objectSid"),
        ("ldap_user_primary_group", "primaryGroupID"),
    ] {
        if options.differs(option, usual) {
            new.note(Note::Ids, option, format!("nsswarm reads only {usual}"));
        }
    }
    Ok(())
}
