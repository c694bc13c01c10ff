//! What pam_ldap checks at a login: each `pam_authz_search`, and the day on which the account
//! expires.

use anyhow::{Context, bail, ensure};
use nsswarm_core::ldap_filter::{self, escape};

use super::attributes::name_attribute;
use crate::import::access::AccountFlag;
use crate::import::options::{Options, Setting};
use crate::import::search_scope::is_within;
use crate::import::{Host, NewConfig, Note, ldap};

const SEARCH: &str = "pam_authz_search";
/// Stand for the user's name and DN in an expanded search. They are escaped control characters.
const USER: &str = r"\01";
const USER_DN: &str = r"\02";

/// `general_bases` are those that nslcd searches for `pam_authz_search`. With none, it searches the
/// whole directory.
pub(crate) fn import(
    options: &mut Options,
    general_bases: &[String],
    host: &Host,
    new: &mut NewConfig,
) {
    new.access
        .flags
        .push(("shadowExpire", AccountFlag::ShadowExpiry));
    if options.differs(
        "map shadow shadowexpire",
        "shadowExpire ${shadowExpire:--1}",
    ) {
        let limit = "nsswarm reads only shadowExpire";
        new.note(Note::Access, "map shadow shadowexpire", limit);
    }
    if options.differs("base shadow", "") && !shadow_is_with_users(options, new) {
        let limit = "nsswarm reads expiry only from each user's own entry";
        new.note(Note::Access, "base shadow", limit);
    }

    let mut searches = options.all(SEARCH);
    searches.extend(options.all("pam_authzsearch"));
    for setting in searches {
        match filter_on_user(&setting, host, new) {
            Ok(Some(filter)) => new.require_filter(SEARCH, &filter),
            Ok(None) => {}
            Err(why) => new.note(Note::Access, SEARCH, why),
        }
        let user_bases = new.list("source.users.bases");
        let is_searched =
            |base: &&str| general_bases.iter().any(|general| is_within(base, general));
        if !general_bases.is_empty() && !user_bases.iter().all(is_searched) {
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

/// What a search demands of the user's own entry, if anything. It is an error if the search may
/// find another entry.
fn filter_on_user(
    setting: &Setting,
    host: &Host,
    new: &mut NewConfig,
) -> anyhow::Result<Option<String>> {
    let expanded = expand(&setting.text()?, host)?;
    let is_user = [
        format!("({}={USER})", name_attribute(new)),
        format!("(entryDN={USER_DN})"),
        format!("(distinguishedName={USER_DN})"),
    ];
    let mut terms = ldap_filter::demands(&expanded.filter);
    let count = terms.len();
    terms.retain(|term| !is_user.iter().any(|each| each.eq_ignore_ascii_case(term)));
    let rest = terms.concat();
    ensure!(
        terms.len() < count && !rest.contains(USER) && !rest.contains(USER_DN),
        "it looks at other entries than the user's own; if it asks for a group, \
         name that in access.allow_groups and remove the line"
    );
    if expanded.names_host {
        new.note(Note::Remark, SEARCH, ldap::FOR_THIS_HOST);
    }
    Ok(if rest.is_empty() { None } else { Some(rest) })
}

#[derive(Default)]
struct Expanded {
    filter: String,
    names_host: bool,
}

/// Replaces `$variable` and `${variable}`, and takes the letter after a backslash as it is.
fn expand(expression: &str, host: &Host) -> anyhow::Result<Expanded> {
    let mut expanded = Expanded::default();
    let mut letters = expression.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter == '\\' {
            expanded.filter.extend(letters.next());
            continue;
        }
        if letter != '$' {
            expanded.filter.push(letter);
            continue;
        }
        let is_braced = letters.next_if_eq(&'{').is_some();
        let mut variable = String::new();
        while let Some(letter) =
            letters.next_if(|next| next.is_ascii_alphanumeric() || *next == ';')
        {
            variable.push(letter);
        }
        if is_braced && letters.next() != Some('}') {
            bail!("nsswarm has no equivalent of its expression on ${variable}");
        }
        match variable.as_str() {
            "username" | "uid" => expanded.filter += USER,
            "dn" => expanded.filter += USER_DN,
            "hostname" | "fqdn" | "domain" => {
                expanded.filter += &escape(host_variable(&variable, host)?);
                expanded.names_host = true;
            }
            _ => bail!(
                "${variable} is known only at the login, and nsswarm asks the directory before it"
            ),
        }
    }
    Ok(expanded)
}

fn host_variable(variable: &str, host: &Host) -> anyhow::Result<String> {
    let names = host.names().context("this host's name is not known")?;
    Ok(match variable {
        "hostname" => names.own,
        "fqdn" => names.full,
        _ => names.domain().unwrap_or_default().to_owned(),
    })
}
