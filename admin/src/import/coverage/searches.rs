//! The old tool also keeps out the users whom its searches and bounds hide.

use nsswarm_core::AccountKey;
use nsswarm_core::config::ldap::Scope;
use nsswarm_core::config::{Access, Accounts, SearchScope};
use nsswarm_core::ldap_filter::demands;
use nsswarm_core::text::printable;

use super::OurSource;
use crate::import::NewConfig;
use crate::import::ldap::is_within;

/// Terms of a filter that every user passes.
const USUAL_TERMS: [&str; 2] = ["(objectClass=posixAccount)", "(objectClass=user)"];

/// `access` binds the users of `ours`.
pub(super) fn uncovered(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let scope = ours.scope.as_ref();
    let mut lines = searched_beyond(new, scope);
    let searched = scope.and_then(|scope| scope.filter.as_ref());
    let enforced = Vec::from_iter(
        access
            .filter
            .iter()
            .chain(searched)
            .flat_map(|it| demands(it)),
    );
    for term in new
        .text("source.users.filter")
        .into_iter()
        .flat_map(demands)
    {
        let is_usual = USUAL_TERMS.iter().any(|it| it.eq_ignore_ascii_case(&term));
        if !is_usual && !enforced.contains(&term) {
            lines.push(format!(
                "the users' filter: nsswarm does not demand {term}; add that to access.filter"
            ));
        }
    }
    lines.extend(served_beyond_bounds(new, ours, access));
    lines
}

/// The places in the directory where `scope` looks for users, and the old tool does not.
fn searched_beyond(new: &NewConfig, scope: Option<&SearchScope>) -> Vec<String> {
    let theirs = new.bases("users");
    let is_one_level = new.text("source.users.scope") == Some("onelevel");
    if theirs.is_empty() && !is_one_level {
        return Vec::new();
    }
    let gap = |what: &str, why: &str| format!("the users' {what}: {why}");
    let Some(scope) = scope else {
        let why =
            "nsswarm's data is not known to come from an LDAP search, so it may hold other users";
        return vec![gap("base", why)];
    };
    if is_one_level && scope.scope != Scope::OneLevel {
        let why = "nsswarm also serves deeper entries; set source.users.scope = \"onelevel\"";
        return vec![gap("scope", why)];
    }
    if scope.bases.is_empty() && !theirs.is_empty() {
        let why = "nsswarm takes its base from the server; set source.base";
        return vec![gap("base", why)];
    }
    let mut lines = Vec::new();
    for base in &scope.bases {
        let covers = |own: &&str| is_within(base, own) && (!is_one_level || is_within(own, base));
        if !theirs.iter().any(covers) {
            let why = format!("nsswarm also serves the rest of {base}; narrow source.users.bases");
            lines.push(gap("base", &why));
        }
    }
    lines
}

fn served_beyond_bounds(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let Some(data) = ours.data else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for name in new.list("accounts.exclude_users") {
        let is_denied = access.deny_users.iter().any(|denied| denied == name);
        let is_served = data.snapshot.has(&AccountKey::User(name.into()));
        if !is_denied && is_served && !ours.is_anothers(name.as_bytes()) {
            let gap = format!("nsswarm serves {name}; add the name to access.deny_users");
            lines.push(format!("filter_users: {gap}"));
        }
    }
    let pattern = Accounts {
        name_pattern: new.text("accounts.name_pattern").map(String::from),
        ..Accounts::default()
    };
    let is_valid = pattern.name_matcher();
    let mut users = ours.users(|user| !is_valid(ours.accounts.directory_name(user.name())));
    if let Some(user) = users.next() {
        lines.push(format!(
            "validnames: nsswarm serves {}; set accounts.name_pattern as `nsswarm init --dry-run` shows",
            printable(user.name())
        ));
    }
    let least = new.number("accounts.min_id");
    let least = least.or(new.number("accounts.min_uid"));
    let bounds = least.unwrap_or(0)..=new.number("accounts.max_id").unwrap_or(u32::MAX);
    let own = ours.accounts;
    let has_bounds = bounds.contains(&own.min_id.max(own.min_uid)) && bounds.contains(&own.max_id);
    if !has_bounds && let Some(user) = ours.users(|user| !bounds.contains(&user.id())).next() {
        lines.push(format!(
            "the bounds on ids: nsswarm serves uid {}; set the same bounds under [accounts]",
            user.id()
        ));
    }
    lines
}
