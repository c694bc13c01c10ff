//! The options of sssd that decide which accounts are served, and who is in a group.

use super::searches::Schema;
use super::{Domain, names};
use crate::import::{NewConfig, Note};

pub(crate) fn import(
    domain: &mut Domain,
    schema: Schema,
    new: &mut NewConfig,
) -> anyhow::Result<()> {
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

    let options = &mut domain.options;
    if options.flag("ignore_group_members")? == Some(true) {
        new.set("accounts.list_members", false);
    }
    new.set("accounts.serve_clashes", false);
    if options.flag("ldap_rfc2307_fallback_to_local_users")? != Some(true) {
        new.set("accounts.local_members", false);
    }
    // Only in this schema does a group give its members by name.
    if schema == Schema::Rfc2307 {
        new.set("accounts.exact_members", true);
    }

    // pam_sss enforces these, but only as long as sssd runs.
    for option in ["ldap_account_expire_policy", "ldap_pwd_policy"] {
        if options.is(option, "shadow") {
            new.set("accounts.shadow", true);
            let reason = "shadow is on, so that accounts still expire without sssd";
            new.note(Note::Remark, option, reason);
        }
    }
    Ok(())
}
