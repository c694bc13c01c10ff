//! The options of sssd that decide how names are spelled, and which spellings find an account.

use anyhow::Result;
use nsswarm_core::config::Accounts;

use super::{Domain, Provider};
use crate::import::{NewConfig, Note};

const SHORT: &str = "%u";

/// Returns the settings that it has made, with which other options' names can be spelled as they
/// are served.
pub(crate) fn import(domain: &mut Domain, new: &mut NewConfig) -> Result<Accounts> {
    let mut accounts = Accounts::default();
    let words = "true false preserving";
    let case = domain.options.choice("case_sensitive", words)?;
    accounts.keep_case = case == Some("preserving");
    accounts.fold_case =
        accounts.keep_case || case == Some("false") || domain.provider == Provider::Ad;
    let replacement = domain.main.text("override_space")?;
    accounts.replace_spaces = replacement.and_then(|text| text.chars().next());
    formats(domain, &mut accounts, new)?;
    note_other_spellings(domain, &accounts, new);

    new.set_flag("accounts.fold_case", accounts.fold_case);
    new.set_flag("accounts.keep_case", accounts.keep_case);
    let replacement = accounts.replace_spaces.map(String::from);
    new.set_some("accounts.replace_spaces", replacement);
    if accounts.name_format != SHORT {
        new.set("accounts.name_format", accounts.name_format.as_str());
    }
    let others = accounts.other_name_formats.clone();
    new.set_list("accounts.other_name_formats", others);
    Ok(accounts)
}

fn formats(domain: &mut Domain, accounts: &mut Accounts, new: &mut NewConfig) -> Result<()> {
    let default_domain = domain.main.text("default_domain_suffix")?;
    let has_order = domain.main.text("domain_resolution_order")?.is_some();
    let must_qualify = domain.options.flag("use_fully_qualified_names")?;
    let must_qualify = must_qualify.unwrap_or(default_domain.is_some());
    let general_format = domain.main.text("full_name_format")?;
    let full_format = domain.options.text("full_name_format")?.or(general_format);

    let qualified = format!("{SHORT}@{}", domain.name);
    if must_qualify || has_order {
        accounts.name_format = match full_format {
            Some(format) => our_format(&format, domain, new),
            None => qualified.clone(),
        };
    }
    let takes_short_names = match &default_domain {
        Some(default) => default.eq_ignore_ascii_case(&domain.name),
        None => !must_qualify,
    };
    let others = &mut accounts.other_name_formats;
    if takes_short_names {
        others.push(SHORT.into());
    }
    // A Kerberos principal is the name with the domain in capitals, where that is the realm.
    let realm = domain.name.to_uppercase();
    let is_realm = match domain.options.clone().text("krb5_realm")? {
        Some(named) => named == realm,
        None => domain.provider == Provider::Ipa,
    };
    others.push(qualified);
    if is_realm && !accounts.fold_case && realm != domain.name {
        others.push(format!("{SHORT}@{realm}"));
    }
    others.retain(|format| *format != accounts.name_format);
    Ok(())
}

/// Names the spellings that find an entry through sssd, and not through us.
fn note_other_spellings(domain: &Domain, accounts: &Accounts, new: &mut NewConfig) {
    let mut forms = Vec::new();
    if !accounts.fold_case {
        forms.push("the domain in another letter case".to_owned());
    }
    if domain.provider != Provider::Ldap {
        forms.push(format!(r"{}\{SHORT}", flat_name(domain)));
    }
    if !forms.is_empty() {
        let change = format!(
            "sssd also takes {}; add any form that people use to accounts.other_name_formats",
            forms.join(", and ")
        );
        new.note(Note::Remark, "qualified names", change);
    }
    let change =
        "sssd also finds a user by mail address or by Kerberos principal, and nsswarm does not";
    new.note(Note::Remark, "other names of users", change);
    let change = format!(
        "sssd also finds a netgroup by a second cn or as name@{}, and nsswarm does not; \
         check the names in exports and access.conf",
        domain.name
    );
    new.note(Note::Remark, "other names of netgroups", change);
}

/// Turns sssd's `full_name_format`, which is one for printf, into a `name_format`.
fn our_format(format: &str, domain: &Domain, new: &mut NewConfig) -> String {
    let flat_name = flat_name(domain);
    if format.contains("%3$s") && domain.provider != Provider::Ldap {
        let guess = format!(
            "the domain's NetBIOS name is taken to be {flat_name}; correct accounts.name_format if it is not"
        );
        new.note(Note::Lost, "full_name_format", guess);
    }
    format
        .replace("%1$s", SHORT)
        .replace("%2$s", &domain.name)
        .replace("%3$s", &flat_name)
}

/// The short name that a joined domain most likely has. sssd learns the real one from the
/// directory.
fn flat_name(domain: &Domain) -> String {
    if domain.provider == Provider::Ldap {
        return domain.name.clone();
    }
    let first_label = domain.name.split('.').next().unwrap_or_default();
    first_label.to_uppercase()
}

/// A name from one of sssd's lists without its domain, or `None` if it belongs to another domain.
pub(crate) fn bare<'a>(listed: &'a str, domain: &Domain) -> Option<&'a str> {
    let (name, owner) = match (listed.split_once('\\'), listed.rsplit_once('@')) {
        (Some((owner, name)), _) if domain.provider != Provider::Ldap => (name, owner),
        (_, Some((name, owner))) => (name, owner),
        _ => return Some(listed),
    };
    let is_owner = |candidate: &str| owner.eq_ignore_ascii_case(candidate);
    (is_owner(&domain.name) || is_owner(&flat_name(domain))).then_some(name)
}
