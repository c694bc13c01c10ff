//! What pam_ldap checks at a login: each `pam_authz_search`, and the day on which the account
//! expires.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use nsswarm_core::ldap_filter::{self, Filter, escape};

use super::attributes::name_attribute;
use crate::import::access::{AccountFlag, Demand, Switch};
use crate::import::ldap::is_within;
use crate::import::options::{Options, Setting};
use crate::import::{Host, NewConfig, Note};

const SEARCH: &str = "pam_authz_search";
const EXPIRY: &str = "map shadow shadowexpire";
/// Stand for the variables in an expanded search. They are escaped control characters.
const USER: &str = r"\01";
const USER_DN: &str = r"\02";
const OWN: &str = r"\03";
const FULL: &str = r"\04";
const DOMAIN: &str = r"\05";
const SERVICE: &str = r"\06";

/// `bases` are the general ones, which nslcd searches for `pam_authz_search`. With none, it
/// searches the whole directory.
pub(crate) fn import(options: &mut Options, bases: &[String], host: &Host, new: &mut NewConfig) {
    let flags = &mut new.access.flags;
    flags.push(("shadowExpire", AccountFlag::ShadowExpiry));
    flags.push(("shadowExpire", AccountFlag::DayZero));
    new.note_stricter_flags();
    let change = "nsswarm refuses an account whose value is no number, where nslcd let it in";
    new.note(Note::Remark, "shadowExpire", change);
    if options.differs(EXPIRY, "shadowExpire ${shadowExpire:--1}") {
        new.note(Note::Access, EXPIRY, "nsswarm reads only shadowExpire");
    }
    if options.differs("base shadow", "") && !shadow_is_with_users(options, new) {
        let limit = "nsswarm reads expiry only from each user's own entry";
        new.note(Note::Access, "base shadow", limit);
        if new.has("accounts.shadow") {
            let risk = "a user whose password is too old by an entry there would get in; \
                move the ageing attributes into each user's own entry, and remove the line";
            new.note_lost_bar("base shadow", risk);
        }
    }

    let mut searches = options.all(SEARCH);
    searches.extend(options.all("pam_authzsearch"));
    for setting in searches {
        if let Err(why) = carry_search(&setting, host, new) {
            new.note(Note::Access, SEARCH, why);
        }
        let user_bases = new.list("source.users.bases");
        let is_searched = |base: &&str| bases.iter().any(|general| is_within(base, general));
        if !bases.is_empty() && !user_bases.iter().all(is_searched) {
            let why = "it finds no user outside the general base, and nsswarm serves some";
            new.note(Note::Access, SEARCH, why);
        }
    }
}

/// Whether shadow records are looked for among the users, rather than in entries of their own.
fn shadow_is_with_users(options: &mut Options, new: &NewConfig) -> bool {
    let user_bases = new.bases("users");
    options.all("base shadow").iter().all(|setting| {
        let base = String::from_utf8_lossy(&setting.value);
        user_bases.iter().any(|users| is_within(&base, users))
    })
}

/// Carries over what a search demands of the user's own entry, if anything. It is an error if the
/// search may find another entry.
fn carry_search(setting: &Setting, host: &Host, new: &mut NewConfig) -> anyhow::Result<()> {
    let is_user = [
        format!("({}={USER})", name_attribute(new)),
        format!("(entryDN={USER_DN})"),
        format!("(distinguishedName={USER_DN})"),
    ];
    let mut terms = ldap_filter::demands(&expand(&setting.text()?)?);
    let names_user = take(&mut terms, &is_user) > 0;
    let rest = terms.concat();
    ensure!(
        names_user && !rest.contains(USER) && !rest.contains(USER_DN),
        "it looks at other entries than the user's own; if it asks for a group, \
         name that in access.allow_groups and remove the line"
    );
    // Every user who is served passes this, and a bundle node can have no filter of its own.
    if !new.has("source.users.filter") {
        take(&mut terms, &["(objectClass=posixAccount)".into()]);
    }
    carry_values(Switch::Host, &[OWN, FULL], &mut terms, host, new)?;
    carry_values(Switch::Service, &[SERVICE], &mut terms, host, new)?;
    let rest = terms.concat();
    ensure!(
        !rest.contains(SERVICE),
        "$service is known only at the login, and access.by_service means something else"
    );
    if !rest.is_empty() {
        let filter = for_this_host(&rest, host, new)?;
        new.require_filter(SEARCH, &filter);
    }
    Ok(())
}

/// Takes the term that admits `names` and `*` in the switch's attribute, if there is one.
///
/// The switch also refuses `!name`. So it always enforces the term, but is turned on only if
/// further terms refuse that too.
fn carry_values(
    switch: Switch,
    names: &[&str],
    terms: &mut Vec<String>,
    host: &Host,
    new: &mut NewConfig,
) -> anyhow::Result<()> {
    let attribute = switch.usual_attribute();
    let values = names.iter().chain(&[r"\2a"]);
    let choices = Vec::from_iter(values.map(|value| format!("({attribute}={value})")));
    let Some(place) = terms.iter().position(|term| is_any_of(term, &choices)) else {
        return Ok(());
    };
    let mut tests = terms.remove(place);
    let refusals = Vec::from_iter(names.iter().map(|name| format!("(!({attribute}=!{name}))")));
    let has = |refusal: &String| terms.iter().any(|term| term.eq_ignore_ascii_case(refusal));
    let is_exact = refusals.iter().all(has);
    if is_exact {
        take(terms, &refusals);
        tests += &refusals.concat();
        new.turn_on(switch, attribute);
    }

    let word = switch.word();
    let choice =
        format!("access.by_{word} = true, which also refuses a user with {attribute}: !NAME");
    let filter = match switch {
        Switch::Host if is_exact => with_host_names(&tests, host).ok(),
        Switch::Host => {
            let filter = for_this_host(&tests, host, new)?;
            new.narrow_filter(&filter);
            let choice =
                format!("to have one file for all nodes, replace its test of host by {choice}");
            new.note(Note::Remark, "access.filter", choice);
            Some(filter)
        }
        Switch::Service if is_exact => None,
        Switch::Service => {
            new.note(
                Note::Stays,
                SEARCH,
                format!("pam_ldap decides until you set {choice}"),
            );
            None
        }
    };
    new.access.demands.push(Demand {
        option: SEARCH,
        filter,
        switch: Some((switch, attribute.into())),
    });
    Ok(())
}

/// Removes the terms that are among `wanted`, in any letter case, and counts them.
fn take(terms: &mut Vec<String>, wanted: &[String]) -> usize {
    let is_wanted = |term: &mut String| wanted.iter().any(|it| it.eq_ignore_ascii_case(term));
    terms.extract_if(.., is_wanted).count()
}

/// Whether a term is an `|` of just these choices, in any order.
fn is_any_of(term: &str, choices: &[String]) -> bool {
    let Ok(Filter::Or(found)) = Filter::parse(term) else {
        return false;
    };
    let found = found.iter().map(|it| it.to_string().to_lowercase());
    BTreeSet::from_iter(found) == BTreeSet::from_iter(choices.iter().map(|it| it.to_lowercase()))
}

/// As [`with_host_names`], for a filter that is written into the configuration.
fn for_this_host(terms: &str, host: &Host, new: &mut NewConfig) -> anyhow::Result<String> {
    let filter = with_host_names(terms, host)?;
    if filter != terms {
        let limit = "access.filter now names this host, \
            so run `nsswarm init` on each node and copy it to none";
        new.note(Note::Remark, SEARCH, limit);
    }
    Ok(filter)
}

fn with_host_names(terms: &str, host: &Host) -> anyhow::Result<String> {
    if ![OWN, FULL, DOMAIN].iter().any(|name| terms.contains(name)) {
        return Ok(terms.to_owned());
    }
    let names = host.names().context("this host's name is not known")?;
    Ok(terms
        .replace(OWN, &escape(&names.own))
        .replace(FULL, &escape(&names.full))
        .replace(DOMAIN, &escape(names.domain().unwrap_or_default())))
}

/// Replaces `$variable` and `${variable}` by what stands for them, and takes the letter after a
/// backslash as it is.
fn expand(expression: &str) -> anyhow::Result<String> {
    let mut filter = String::new();
    let mut letters = expression.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter == '\\' {
            filter.extend(letters.next());
            continue;
        }
        if letter != '$' {
            filter.push(letter);
            continue;
        }
        let is_braced = letters.next_if_eq(&'{').is_some();
        let is_in_name = |next: &char| next.is_ascii_alphanumeric() || *next == ';';
        let variable: String = std::iter::from_fn(|| letters.next_if(is_in_name)).collect();
        if is_braced && letters.next() != Some('}') {
            bail!("nsswarm has no equivalent of its expression on ${variable}");
        }
        filter += match variable.as_str() {
            "username" | "uid" => USER,
            "dn" => USER_DN,
            "hostname" => OWN,
            "fqdn" => FULL,
            "domain" => DOMAIN,
            "service" => SERVICE,
            _ => bail!(
                "${variable} is known only at the login, and nsswarm asks the directory before it"
            ),
        };
    }
    Ok(filter)
}
