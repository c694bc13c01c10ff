//! What pam_ldap checks at a login: each `pam_authz_search`, and the day on which the account
//! expires.

use anyhow::{Context, bail, ensure};
use nsswarm_core::ldap_filter::{self, escape};

use super::attributes::name_attribute;
use crate::import::access::AccountFlag;
use crate::import::ldap::{self, is_within};
use crate::import::options::{Options, Setting};
use crate::import::{Host, NewConfig, Note};

const SEARCH: &str = "pam_authz_search";
const EXPIRY: &str = "map shadow shadowexpire";
/// Stand for the user's name and DN in an expanded search. They are escaped control characters.
const USER: &str = r"\01";
const USER_DN: &str = r"\02";

/// `bases` are the general ones, which nslcd searches for `pam_authz_search`. With none, it
/// searches the whole directory.
pub(crate) fn import(options: &mut Options, bases: &[String], host: &Host, new: &mut NewConfig) {
    let flags = &mut new.access.flags;
    flags.push(("shadowExpire", AccountFlag::ShadowExpiry));
    if options.differs(EXPIRY, "shadowExpire ${shadowExpire:--1}") {
        new.note(Note::Access, EXPIRY, "nsswarm reads only shadowExpire");
    }
    if options.differs("base shadow", "") && !shadow_is_with_users(options, new) {
        let limit = "nsswarm reads expiry only from each user's own entry";
        new.note(Note::Access, "base shadow", limit);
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
    let (filter, names_host) = expand(&setting.text()?, host)?;
    let is_user = [
        format!("({}={USER})", name_attribute(new)),
        format!("(entryDN={USER_DN})"),
        format!("(distinguishedName={USER_DN})"),
    ];
    let mut terms = ldap_filter::demands(&filter);
    let count = terms.len();
    terms.retain(|term| !is_user.iter().any(|each| each.eq_ignore_ascii_case(term)));
    let rest = terms.concat();
    ensure!(
        terms.len() < count && !rest.contains(USER) && !rest.contains(USER_DN),
        "it looks at other entries than the user's own; if it asks for a group, \
         name that in access.allow_groups and remove the line"
    );
    if names_host {
        new.note(Note::Remark, SEARCH, ldap::FOR_THIS_HOST);
    }
    if !rest.is_empty() {
        new.require_filter(SEARCH, &rest);
    }
    Ok(())
}

/// Replaces `$variable` and `${variable}`, and takes the letter after a backslash as it is. Also
/// returns whether the result names this host.
fn expand(expression: &str, host: &Host) -> anyhow::Result<(String, bool)> {
    let mut filter = String::new();
    let mut names_host = false;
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
        let mut names = || {
            names_host = true;
            host.names().context("this host's name is not known")
        };
        match variable.as_str() {
            "username" | "uid" => filter += USER,
            "dn" => filter += USER_DN,
            "hostname" => filter += &escape(names()?.own),
            "fqdn" => filter += &escape(names()?.full),
            "domain" => filter += &escape(names()?.domain().unwrap_or_default()),
            _ => bail!(
                "${variable} is known only at the login, and nsswarm asks the directory before it"
            ),
        }
    }
    Ok((filter, names_host))
}
