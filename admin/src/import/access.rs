//! The old tool's rules about who may log in, and whether a configuration enforces all of them.

use nsswarm_core::Edition;
use nsswarm_core::access::Facts;
use nsswarm_core::config::ldap::{Schema, Scope};
use nsswarm_core::config::{Config, SearchScope, Source};
use nsswarm_core::ldap_filter::{self, Filter};
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_core::{AccountKey, Payload};
use nsswarm_proto::Table;

use super::ldap::is_within;
use super::{NewConfig, Note, Tool, files};

/// Terms of a filter that every user passes.
const USUAL_TERMS: [&str; 2] = ["(objectClass=posixAccount)", "(objectClass=user)"];

/// What the `[access]` table does not show of the rules that were carried over. A rule that cannot
/// be carried over is a note of [`Note::Access`] instead.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    /// Filters that a user's own entry must pass, each with the option that it comes from.
    pub(crate) filters: Vec<(&'static str, String)>,
    /// Account flags on a user's entry that refuse a login, each with the option that turns the
    /// check on.
    pub(crate) flags: Vec<(&'static str, AccountFlag)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccountFlag {
    /// `shadowExpire`.
    ShadowExpiry,
    /// `userAccountControl` and `accountExpires`.
    ActiveDirectory,
    /// `nsAccountLock` or `pwdAccountLockedTime`.
    Lock,
}

impl NewConfig {
    /// Adds a filter to the rules, or names it as one that is not carried over.
    pub(super) fn require_filter(&mut self, option: &'static str, text: &str) {
        let filter = ldap_filter::all_of(&[text]);
        if Filter::parse(&filter).is_ok() {
            self.access.filters.push((option, filter));
            let all: Vec<_> = self.access.filters.iter().map(|(_, text)| text).collect();
            self.set("access.filter", ldap_filter::all_of(&all));
        } else {
            let why = "it is no LDAP filter; mend it, and keep it on one line";
            self.note(Note::Access, option, why);
        }
    }
}

/// The access rules in the tool's present files that `config` does not enforce, as one line each.
///
/// Only if there are none may a login go past the tool's PAM module. Whatever cannot be read or
/// understood counts as one.
pub(crate) fn uncovered_access_rules(tool: Tool, config: &Config) -> Vec<String> {
    let imports = match imports_in_use(tool) {
        Ok(imports) => imports,
        Err(error) => return vec![printable(format!("{}: {error:#}", tool.usual_file()))],
    };
    let data = crate::client::edition().ok();
    let uncovered = |new| uncovered(new, config, data.as_ref());
    imports.iter().flat_map(uncovered).collect()
}

/// One configuration for each domain that the tool serves.
fn imports_in_use(tool: Tool) -> anyhow::Result<Vec<NewConfig>> {
    let old = files::read(tool.usual_file().as_ref())?;
    if tool == Tool::Sssd {
        super::sssd::import_each(&old.bytes, &old.host)
    } else {
        Ok(vec![tool.import(&old.bytes, None, &old.host)?])
    }
}

/// `data` is what the node serves now, if anything.
pub(super) fn uncovered(new: &NewConfig, config: &Config, data: Option<&Edition>) -> Vec<String> {
    // A bundle node serves what its head has searched for.
    let scope = match config.source {
        Source::Bundle(_) => data.and_then(|data| Facts::of(data)?.rules.search_scope),
        _ => SearchScope::of(&config.source),
    };
    let scope = scope.as_ref();
    let demands = |filter: Option<&str>| filter.map(ldap_filter::demands).unwrap_or_default();
    let enforced = demands(config.access.filter.as_deref());
    let searched = demands(scope.and_then(|scope| scope.filter.as_deref()));

    let mut lines: Vec<String> = new.notes(Note::Access).map(String::from).collect();
    lines.extend(uncovered_lists(
        new,
        config,
        data.map(|data| &*data.snapshot),
    ));

    // The old tool also keeps out the users whom its searches and bounds hide.
    lines.extend(searched_beyond(new, scope));
    for term in demands(new.text("source.users.filter")) {
        let is_term = |usual: &&str| usual.eq_ignore_ascii_case(&term);
        let is_usual = USUAL_TERMS.iter().any(is_term);
        if !is_usual && !enforced.contains(&term) && !searched.contains(&term) {
            lines.push(format!(
                "the users' filter: nsswarm does not demand {term}; add that to access.filter"
            ));
        }
    }
    if let Some(data) = data {
        lines.extend(served_beyond_bounds(new, config, &data.snapshot));
    }

    for (option, filter) in &new.access.filters {
        let demanded = ldap_filter::demands(filter);
        if !demanded.iter().all(|term| enforced.contains(term)) {
            let gap = format!("{option}: access.filter does not demand {filter}; add that to it");
            lines.push(gap);
        }
    }
    let has_group_list = new.has("access.allow_groups") || new.has("access.deny_groups");
    let replaces_gid = new.has("accounts.override_gid") || config.accounts.override_gid.is_some();
    if has_group_list && replaces_gid {
        let gap = "override_gid: the lists of groups also count the primary group that it replaces";
        lines.push(gap.into());
    }
    for &(option, flag) in &new.access.flags {
        let needs_ad = flag == AccountFlag::ActiveDirectory;
        if scope.is_none_or(|scope| needs_ad && scope.schema != Schema::Ad) {
            let gap = "nsswarm's source does not read the attributes that it checks";
            lines.push(format!("{option}: {gap}"));
        }
    }
    lines.into_iter().map(printable).collect()
}

fn uncovered_lists(new: &NewConfig, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let access = &config.access;
    let ignores_case = new.has("accounts.fold_case");
    let same = |one: &str, other: &str| {
        one == other || (ignores_case && is_same_name(one.as_bytes(), other.as_bytes()))
    };
    let mut lines = Vec::new();

    let has_allow_list = new.has("access.allow_users") || new.has("access.allow_groups");
    if has_allow_list && access.allow_users.is_empty() && access.allow_groups.is_empty() {
        let gap = "[access] has no allow list; add the same names to it";
        lines.push(format!("simple_allow_users, simple_allow_groups: {gap}"));
    }
    for (key, ours) in [
        ("allow_users", &access.allow_users),
        ("allow_groups", &access.allow_groups),
        ("deny_users", &access.deny_users),
        ("deny_groups", &access.deny_groups),
    ] {
        let ours: Vec<&str> = ours.iter().map(String::as_str).collect();
        let theirs = new.list(&format!("access.{key}"));
        // The names that get in are those that only we allow, and those that only they deny.
        let (fault, mut admitted, covered) = match key {
            "deny_users" | "deny_groups" => ("lacks", theirs, ours),
            _ if has_allow_list => ("also admits", ours, theirs),
            _ => continue,
        };
        admitted.retain(|name| !covered.iter().any(|listed| same(listed, name)));
        if !admitted.is_empty() {
            let gap = format!("access.{key} {fault} {}", admitted.join(", "));
            lines.push(format!("simple_{key}: {gap}; make the lists agree"));
        }
    }

    let has_deny_list = new.has("access.deny_users") || new.has("access.deny_groups");
    let folds_case = match data {
        Some(data) => data.snapshot().folds_case(),
        None => config.accounts.fold_case,
    };
    if (has_allow_list || has_deny_list) && folds_case != ignores_case {
        lines.push(format!(
            "case_sensitive: the lists would match other names; set accounts.fold_case = {ignores_case}"
        ));
    }
    // sssd also knows the members of a group that has no gid, or that is hidden from lookups.
    for group in new.list("access.deny_groups") {
        if !data.is_some_and(|data| data.has(&AccountKey::Group(group.into()))) {
            let gap = format!("nsswarm serves no group {group}, so cannot tell who is in it");
            lines.push(format!("simple_deny_groups: {gap}"));
        }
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

fn served_beyond_bounds(new: &NewConfig, config: &Config, data: &Payload) -> Vec<String> {
    let mut lines = Vec::new();
    for name in new.list("accounts.exclude_users") {
        let is_denied = config.access.deny_users.iter().any(|denied| denied == name);
        if !is_denied && data.has(&AccountKey::User(name.into())) {
            let gap = format!("nsswarm serves {name}; add the name to access.deny_users");
            lines.push(format!("filter_users: {gap}"));
        }
    }
    let least = new.number("accounts.min_id");
    let least = least.or(new.number("accounts.min_uid"));
    let bounds = least.unwrap_or(0)..=new.number("accounts.max_id").unwrap_or(u32::MAX);
    let mut users = data.records(Table::Users);
    if let Some(user) = users.find(|user| !bounds.contains(&user.id())) {
        lines.push(format!(
            "the bounds on ids: nsswarm serves uid {}; set the same bounds under [accounts]",
            user.id()
        ));
    }
    lines
}
