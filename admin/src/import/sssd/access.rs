//! The options of sssd that decide who may log in.

use anyhow::Result;
use nsswarm_core::config::Accounts;
use nsswarm_core::ldap_filter::{all_of, escape};

use super::{Domain, Provider, Schema, ipa, names};
use crate::import::access::{AccountFlag, Demand, Switch};
use crate::import::options::Options;
use crate::import::{NewConfig, Note};

const PROVIDER: &str = "access_provider";
const ORDER: &str = "ldap_access_order";
const EXPIRY: &str = "ldap_account_expire_policy";
const REFUSES_ALL: &str = "it is not set, so sssd refuses everybody";

/// `spelling` says how names are served. A rule that cannot be read does not stop the import: it
/// stays with sssd.
pub(crate) fn import(domain: &mut Domain, spelling: &Accounts, new: &mut NewConfig) {
    if let Err(fault) = carry(domain, spelling, new) {
        new.note(Note::Access, PROVIDER, fault);
    }
    note_selinux_maps(domain, new);
    new.set("source.zero_never_expires", true);
    new.note_stricter_flags();
}

/// sssd gives a user FreeIPA's SELinux context in the account phase, whatever `access_provider` is.
fn note_selinux_maps(domain: &Domain, new: &mut NewConfig) {
    const OPTION: &str = "selinux_provider";
    let has_maps = if domain.options.differs(OPTION, "") {
        domain.options.differs(OPTION, "none")
    } else {
        domain.provider == Provider::Ipa
    };
    if has_maps && domain.host.has_selinux {
        let limit = "sssd applies FreeIPA's SELinux user maps at each login; \
            if none confines a user of this host, set selinux_provider = none";
        new.note(Note::Access, OPTION, limit);
    }
}

fn carry(domain: &mut Domain, spelling: &Accounts, new: &mut NewConfig) -> Result<()> {
    let provider = domain.options.text(PROVIDER)?.unwrap_or("permit".into());
    match provider.to_ascii_lowercase().as_str() {
        "permit" => note_idle_rules(&domain.options, new),
        "simple" => simple(domain, spelling, new)?,
        "ldap" => ldap_rules(domain, new)?,
        "ad" => active_directory(domain, new)?,
        "ipa" => ipa::hbac(domain, new)?,
        other => {
            let option = format!("{PROVIDER} {other}");
            new.note(Note::Access, option, "nsswarm has no equivalent");
        }
    }
    Ok(())
}

/// Names the rules that look as if they kept somebody out, and do not.
fn note_idle_rules(options: &Options, new: &mut NewConfig) {
    for setting in &options.0 {
        if setting.key.starts_with("simple_") || setting.key.ends_with("_access_filter") {
            let why = "with no access_provider sssd does not apply it, and neither does nsswarm";
            new.note(Note::Remark, &setting.key, why);
        }
    }
}

/// Carries over the four lists of the provider `simple`, with the names that are in this domain
/// spelled as they are served.
fn simple(domain: &mut Domain, spelling: &Accounts, new: &mut NewConfig) -> Result<()> {
    const KEYS: [&str; 4] = ["deny_users", "deny_groups", "allow_users", "allow_groups"];
    let mut lists = KEYS.map(|_| Vec::new());
    let mut allow_lists_are_whole = true;
    for (key, list) in KEYS.into_iter().zip(&mut lists) {
        let option = &format!("simple_{key}");
        let is_set = domain.options.differs(option, "");
        let listed = domain.options.list(option)?;
        if is_set && listed.is_empty() {
            new.note(Note::Access, option, "it holds commas and no name; mend it");
        }
        for name in &listed {
            if let Some(bare) = names::bare(name, domain) {
                let served = spelling.served_name(bare.as_bytes());
                list.push(String::from_utf8(served.into_owned())?);
            } else {
                let why = format!("{name} is not in the domain {}", domain.name);
                new.note(Note::Access, option, why);
            }
        }
        let is_partial = list.len() < listed.len() || (is_set && listed.is_empty());
        if is_partial && key.starts_with("allow") {
            allow_lists_are_whole = false;
        }
    }
    let [deny_users, deny_groups, allow_users, allow_groups] = lists;
    // A part of the allow lists would lock out those whom only the rest admits.
    if allow_lists_are_whole {
        new.set_list("access.allow_users", allow_users);
        new.set_list("access.allow_groups", allow_groups);
    }
    new.set_list("access.deny_users", deny_users);
    new.set_list("access.deny_groups", deny_groups);
    if new.has_keys("access") {
        let change = "a second name of a user or a group counts in the lists, \
            where sssd knew only the one that `getent` prints";
        new.note(Note::Remark, "access_provider simple", change);
    }
    if new.has("access.allow_groups") || new.has("access.deny_groups") {
        listed_groups(domain, new);
    }
    Ok(())
}

/// Has the lists count the groups that sssd did, and names where they count other members.
fn listed_groups(domain: &Domain, new: &mut NewConfig) {
    let is_limited = new.number("source.nesting") != Some(u8::MAX.into());
    if domain.schema == Schema::Rfc2307 {
        // In this schema alone, sssd passes over a group with no gid, or with gid 0.
        let class = new.text("source.groups.filter");
        let gid = new.text("source.groups.attributes.gid");
        if class.is_some() || gid.is_some() {
            let class = class.unwrap_or("(objectClass=posixGroup)");
            let gid = gid.unwrap_or("gidNumber");
            let filter = all_of(&[class, &format!("({gid}=*)(!({gid}=0))")]);
            new.set("source.groups.filter", filter);
        } else {
            // Every posixGroup has a gid.
            let change = "the lists count a group with gid 0, where sssd did not";
            new.note(Note::Remark, "access_provider simple", change);
        }
    } else if is_limited && !new.has("source.token_groups") {
        let change = "the lists count nested groups at any depth, where sssd stopped at this level";
        new.note(Note::Remark, "ldap_group_nesting_level", change);
    }
    for (key, change) in [
        (
            "accounts.private_groups",
            "the lists count a user's private group and their primary group in the directory, \
             where sssd counted neither",
        ),
        (
            "accounts.hybrid_private_groups",
            "the lists count a user's private group, where sssd did not",
        ),
    ] {
        if new.has(key) {
            new.note(Note::Remark, "auto_private_groups", change);
        }
    }
}

fn ldap_rules(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let mut order = domain.options.list(ORDER)?;
    if order.is_empty() {
        order.push("filter".into());
    }
    for rule in order {
        match rule.to_ascii_lowercase().as_str() {
            "filter" => match domain.options.text("ldap_access_filter")? {
                Some(filter) => new.require_filter("ldap_access_filter", &filter),
                None => new.note(Note::Access, "ldap_access_filter", REFUSES_ALL),
            },
            "expire" => {
                let policy = domain.options.text(EXPIRY)?.unwrap_or_default();
                expiry(&policy, domain, new);
            }
            // Despite its name, it heeds no lockout for wrong passwords.
            "lockout" => new.access.flags.push((ORDER, AccountFlag::AdminLock)),
            "ppolicy" => {
                new.access.flags.push((ORDER, AccountFlag::AdminLock));
                new.access.flags.push((ORDER, AccountFlag::Lockout));
                new.set("access.lockout", true);
                let change = "nsswarm ends a lockout when the password policy does; \
                    sssd may refuse keys until the next login by password";
                new.note(Note::Remark, "ldap_access_order ppolicy", change);
                if domain.schema == Schema::Ad {
                    let change = "nsswarm also refuses for lockoutTime, where sssd did not";
                    new.note(Note::Remark, "ldap_access_order ppolicy", change);
                }
            }
            "host" => authorized(Switch::Host, domain, new)?,
            "authorized_service" => authorized(Switch::Service, domain, new)?,
            // With no policy these do nothing. With one, even the first refuses a user whose entry
            // has no password date, or whose password is inactive.
            "pwd_expire_policy_warn" | "pwd_expire_policy_reject" | "pwd_expire_policy_renew"
                if !domain.options.differs("ldap_pwd_policy", "none") => {}
            other => {
                let limit = format!("nsswarm has no equivalent of {other}");
                new.note(Note::Access, ORDER, limit);
            }
        }
    }
    Ok(())
}

fn expiry(policy: &str, domain: &Domain, new: &mut NewConfig) {
    let is_ad = domain.schema == Schema::Ad;
    let flags: &[AccountFlag] = match policy.to_ascii_lowercase().as_str() {
        "shadow" => &[AccountFlag::ShadowExpiry],
        "ad" if is_ad => &[AccountFlag::ActiveDirectory],
        "ipa" if is_ad => &[AccountFlag::NsLock, AccountFlag::ActiveDirectory],
        "ipa" => {
            let change = "sssd also heeds userAccountControl and accountExpires, \
                which nsswarm reads only with the schema ad";
            new.note(Note::Remark, EXPIRY, change);
            &[AccountFlag::NsLock]
        }
        "rhds" | "389ds" => &[AccountFlag::NsLock],
        "" => return new.note(Note::Access, EXPIRY, REFUSES_ALL),
        other => {
            let limit = format!("nsswarm has no equivalent of {other} with this schema");
            return new.note(Note::Access, EXPIRY, limit);
        }
    };
    for &flag in flags {
        let attributes: &[(&str, &str)] = match flag {
            AccountFlag::ShadowExpiry => &[("ldap_user_shadow_expire", "shadowExpire")],
            AccountFlag::NsLock => &[("ldap_ns_account_lock", "nsAccountLock")],
            AccountFlag::ActiveDirectory => &[
                ("ldap_user_ad_account_expires", "accountExpires"),
                ("ldap_user_ad_user_account_control", "userAccountControl"),
            ],
            _ => &[],
        };
        // With the schema ad, sssd reads another server's attribute only if an option names it.
        let is_named = |(option, _): &(&str, &str)| domain.options.differs(option, "");
        if !is_ad || flag == AccountFlag::ActiveDirectory || attributes.iter().all(is_named) {
            new.access.flags.push((EXPIRY, flag));
        }
        for (option, usual) in attributes {
            if domain.options.differs(option, usual) {
                new.note(Note::Access, option, format!("nsswarm reads only {usual}"));
            }
        }
    }
}

/// Carries over the rule `host` or `authorized_service`.
fn authorized(switch: Switch, domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    let option = format!("ldap_user_authorized_{}", switch.word());
    let attribute = match domain.options.text(&option)? {
        Some(attribute) => attribute,
        None if domain.schema == Schema::Ad => {
            new.note(Note::Access, option, REFUSES_ALL);
            return Ok(());
        }
        None => switch.usual_attribute().to_owned(),
    };
    new.turn_on(switch, &attribute);
    let filter = match switch {
        Switch::Host => {
            let change = "`!` before this host's full name always refuses, \
                where sssd let `*` or the short name win";
            new.note(Note::Remark, "ldap_access_order host", change);
            host_filter(&attribute, domain)
        }
        Switch::Service => None,
    };
    new.access.demands.push(Demand {
        option: ORDER,
        filter,
        switch: Some((switch, attribute)),
    });
    Ok(())
}

/// The filter that means the same as the rule `host` on this host. sssd looks for the host's own
/// name, `*` or `!name` among the values, and for its full name only if it finds none.
fn host_filter(attribute: &str, domain: &Domain) -> Option<String> {
    let names = domain.host.names()?;
    let own = escape(&names.own);
    let full = escape(&names.full);
    let by_full_name = format!("(&({attribute}={full})(!({attribute}=!{full})))");
    let admitted = format!(r"(|({attribute}={own})({attribute}=\2a){by_full_name})");
    Some(format!("(&(!({attribute}=!{own})){admitted})"))
}

fn active_directory(domain: &mut Domain, new: &mut NewConfig) -> Result<()> {
    const POLICY: &str = "ad_gpo_access_control";
    const FILTER: &str = "ad_access_filter";
    anyhow::ensure!(domain.provider == Provider::Ad, "ad needs id_provider = ad");
    let options = &mut domain.options;
    if let None | Some("enforcing") = options.choice(POLICY, "enforcing permissive disabled")? {
        let limit = "nsswarm does not evaluate group policy; if none limits logons to this host, \
            set it to disabled in sssd.conf, and logins need not wait for sssd";
        new.note(Note::Access, POLICY, limit);
    }
    expiry(&options.text(EXPIRY)?.unwrap_or("ad".into()), domain, new);
    if let Some(filters) = domain.options.text(FILTER)? {
        match filter_for(&domain.name, &filters) {
            Ok(filter) => new.require_filter(FILTER, filter),
            Err(why) => new.note(Note::Access, FILTER, why),
        }
    }
    Ok(())
}

/// The one among `filters` that sssd applies to this domain. They stand between `?`, each as
/// `DOM:name:filter`, `name:filter`, `FOREST:name:filter` or a filter alone, and the most specific
/// wins.
fn filter_for<'a>(domain: &str, filters: &'a str) -> Result<&'a str, &'static str> {
    let mut general = None;
    let mut names_a_forest = false;
    for item in filters.split('?').map(str::trim) {
        let parts: Vec<&str> = item.splitn(3, ':').collect();
        match parts[..] {
            ["DOM", name, filter] | [name, filter] if name.eq_ignore_ascii_case(domain) => {
                return Ok(filter);
            }
            ["FOREST", _, _] => names_a_forest = true,
            [filter] if general.is_none() && !filter.is_empty() => general = Some(filter),
            _ => {}
        }
    }
    if names_a_forest {
        return Err(
            "nsswarm does not know the domain's forest; write the filter as DOM:domain:filter",
        );
    }
    general.ok_or("sssd finds no filter for this domain in it, and refuses everybody")
}
