//! The options of sssd that decide the numbers of users and groups.

use super::searches::Schema;
use super::{Domain, Provider};
use crate::import::options::Options;
use crate::import::{NewConfig, Note};

pub(crate) fn import(
    domain: &mut Domain,
    schema: Schema,
    new: &mut NewConfig,
) -> anyhow::Result<()> {
    let options = &mut domain.options;
    let maps_ids = options.flag("ldap_id_mapping")?;
    if maps_ids.unwrap_or(domain.provider == Provider::Ad) {
        if schema == Schema::Ad {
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
        if let Some(id) = options.number(option)?
            && id > unset
        {
            new.set(key, i64::from(id));
        }
    }
    match options.choice("auto_private_groups", &["true", "false", "hybrid"])? {
        Some("true") => new.set("accounts.private_groups", true),
        Some("hybrid") => new.set("accounts.hybrid_private_groups", true),
        _ => {}
    }
    Ok(())
}

fn id_mapping(options: &mut Options, new: &mut NewConfig) -> anyhow::Result<()> {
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
