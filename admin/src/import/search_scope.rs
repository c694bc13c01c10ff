//! Whether nsswarm serves users whom the old tool's searches and bounds hide, and so keep out.

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::ldap::Scope;
use nsswarm_core::config::{Config, SearchScope, Source};
use nsswarm_core::ldap_filter;
use nsswarm_core::payload::Payload;
use nsswarm_proto::Table;
use nsswarm_source::ldap::dn;

use super::NewConfig;

/// Terms that every user passes.
const USUAL_TERMS: [&str; 2] = ["(objectClass=posixAccount)", "(objectClass=user)"];

/// The search scope of the data that this node serves. `data` is what it serves now, if anything.
pub(crate) fn in_force(config: &Config, data: Option<&Payload>) -> Option<SearchScope> {
    match config.source {
        Source::Bundle(_) => SearchScope::of_snapshot(data?.snapshot()),
        _ => SearchScope::of(&config.source),
    }
}

/// One line for each limit in `new` that `config` does not keep.
pub(crate) fn widened(new: &NewConfig, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let scope = in_force(config, data);
    let mut lines = searched_beyond(new, scope.as_ref());
    let mut enforced = Vec::from_iter(config.access.filter.clone());
    enforced.extend(scope.and_then(|scope| scope.filter));
    let enforced: Vec<String> = enforced
        .iter()
        .flat_map(|text| ldap_filter::demands(text))
        .collect();
    if let Some(own) = new.text("source.users.filter") {
        for term in ldap_filter::demands(own) {
            let is_usual = USUAL_TERMS
                .iter()
                .any(|usual| usual.eq_ignore_ascii_case(&term));
            if !is_usual && !enforced.contains(&term) {
                lines.push(format!(
                    "the users' filter: nsswarm does not demand {term}; add that to access.filter"
                ));
            }
        }
    }
    if let Some(data) = data {
        lines.extend(served_beyond_bounds(new, config, data));
    }
    lines
}

/// The places in the directory where `scope` looks for users, and the old tool does not.
fn searched_beyond(new: &NewConfig, scope: Option<&SearchScope>) -> Vec<String> {
    let theirs = new.bases("users");
    let is_one_level = new.text("source.users.scope") == Some("onelevel");
    if theirs.is_empty() && !is_one_level {
        return Vec::new();
    }
    let Some(scope) = scope else {
        return vec![
            "the users' base: nsswarm's data is not known to come from an LDAP search, so it may hold other users".into(),
        ];
    };
    if is_one_level && scope.scope != Scope::OneLevel {
        return vec!["the users' scope: nsswarm also serves deeper entries; set source.users.scope = \"onelevel\"".into()];
    }
    if scope.bases.is_empty() && !theirs.is_empty() {
        return vec![
            "the users' base: nsswarm takes its base from the server; set source.base".into(),
        ];
    }
    let mut lines = Vec::new();
    for base in &scope.bases {
        let is_covered =
            |own: &&str| is_within(base, own) && (!is_one_level || is_within(own, base));
        if !theirs.iter().any(is_covered) {
            lines.push(format!(
                "the users' base: nsswarm also serves the rest of {base}; narrow source.users.bases"
            ));
        }
    }
    lines
}

fn served_beyond_bounds(new: &NewConfig, config: &Config, data: &Payload) -> Vec<String> {
    let mut lines = Vec::new();
    for name in new.list("accounts.exclude_users") {
        let is_denied = config.access.deny_users.iter().any(|denied| denied == name);
        if !is_denied && data.has(&AccountKey::User(name.into())) {
            lines.push(format!(
                "filter_users: nsswarm serves {name}; add the name to access.deny_users"
            ));
        }
    }
    let least = new
        .number("accounts.min_id")
        .or(new.number("accounts.min_uid"));
    let bounds = least.unwrap_or(0)..=new.number("accounts.max_id").unwrap_or(u32::MAX);
    let users = data.snapshot().records(Table::Users).into_iter().flatten();
    if let Some(user) = users.flatten().find(|user| !bounds.contains(&user.id())) {
        lines.push(format!(
            "the bounds on ids: nsswarm serves uid {}; set the same bounds under [accounts]",
            user.id()
        ));
    }
    lines
}

pub(crate) fn is_within(dn: &str, ancestor: &str) -> bool {
    dn::is_under(&dn::normal(dn.as_bytes()), &dn::normal(ancestor.as_bytes()))
}
