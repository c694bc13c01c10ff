//! The old tool's rules about who may log in, and whether a configuration enforces all of them.

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Config;
use nsswarm_core::config::ldap::Schema;
use nsswarm_core::ldap_filter::{self, Filter};
use nsswarm_core::payload::Payload;
use nsswarm_core::text::{is_same_name, printable};

use super::{NewConfig, Note, Tool, files, search_scope};

/// What the `[access]` table does not show of the rules that were carried over. A rule that cannot
/// be carried over is a note of [`Note::Access`] instead.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    /// Whether the lists match a name in any letter case.
    pub(crate) ignore_case: bool,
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
    if tool == Tool::Ypbind {
        return Vec::new();
    }
    let imports = match imports_in_use(tool) {
        Ok(imports) => imports,
        Err(error) => return vec![printable(format!("{}: {error:#}", tool.usual_file()))],
    };
    let data = crate::client::snapshot().ok();
    let mut lines = Vec::new();
    for new in &imports {
        lines.extend(uncovered(new, config, data.as_ref()));
    }
    lines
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
pub(super) fn uncovered(new: &NewConfig, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let rules = &new.access;
    let mut lines: Vec<String> = new.notes(Note::Access).map(String::from).collect();
    lines.extend(uncovered_lists(new, config, data));
    lines.extend(search_scope::widened(new, config, data));

    let enforced = match &config.access.filter {
        Some(filter) => ldap_filter::demands(filter),
        None => Vec::new(),
    };
    for (option, filter) in &rules.filters {
        let demanded = ldap_filter::demands(filter);
        if !demanded.iter().all(|term| enforced.contains(term)) {
            lines.push(format!(
                "{option}: access.filter does not demand {filter}; add that to it"
            ));
        }
    }
    let has_group_list = new.has("access.allow_groups") || new.has("access.deny_groups");
    if has_group_list
        && (new.number("accounts.override_gid").is_some() || config.accounts.override_gid.is_some())
    {
        lines.push(
            "override_gid: the lists of groups also count the primary group that it replaces"
                .into(),
        );
    }
    let schema = search_scope::in_force(config, data).map(|scope| scope.schema);
    for &(option, flag) in &rules.flags {
        if schema.is_none_or(|schema| flag == AccountFlag::ActiveDirectory && schema != Schema::Ad)
        {
            lines.push(format!(
                "{option}: nsswarm's source does not read the attributes that it checks"
            ));
        }
    }
    lines.into_iter().map(printable).collect()
}

fn uncovered_lists(new: &NewConfig, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let rules = &new.access;
    let access = &config.access;
    let same = |one: &str, other: &str| {
        one == other || (rules.ignore_case && is_same_name(one.as_bytes(), other.as_bytes()))
    };
    let mut lines = Vec::new();

    let has_allow_list = new.has("access.allow_users") || new.has("access.allow_groups");
    if has_allow_list && access.allow_users.is_empty() && access.allow_groups.is_empty() {
        lines.push(
            "simple_allow_users, simple_allow_groups: [access] has no allow list; add the same names to it".into(),
        );
    }
    for (key, ours) in [
        ("allow_users", &access.allow_users),
        ("allow_groups", &access.allow_groups),
    ] {
        let theirs = new.list(&format!("access.{key}"));
        let mut extra = ours.clone();
        extra.retain(|name| !theirs.iter().any(|listed| same(listed, name)));
        if has_allow_list && !extra.is_empty() {
            let extra = extra.join(", ");
            lines.push(format!(
                "simple_{key}: access.{key} also admits {extra}; make the lists agree"
            ));
        }
    }
    for (key, ours) in [
        ("deny_users", &access.deny_users),
        ("deny_groups", &access.deny_groups),
    ] {
        let mut missing = new.list(&format!("access.{key}"));
        missing.retain(|name| !ours.iter().any(|listed| same(listed, name)));
        if !missing.is_empty() {
            let missing = missing.join(", ");
            lines.push(format!(
                "simple_{key}: access.{key} lacks {missing}; make the lists agree"
            ));
        }
    }

    let has_deny_list = new.has("access.deny_users") || new.has("access.deny_groups");
    let folds_case = match data {
        Some(data) => data.snapshot().folds_case(),
        None => config.accounts.fold_case,
    };
    if (has_allow_list || has_deny_list) && folds_case != rules.ignore_case {
        lines.push(format!(
            "case_sensitive: the lists would match other names; set accounts.fold_case = {}",
            rules.ignore_case
        ));
    }
    // sssd also knows the members of a group that has no gid, or that is hidden from lookups.
    for group in new.list("access.deny_groups") {
        if !data.is_some_and(|data| data.has(&AccountKey::Group(group.into()))) {
            lines.push(format!(
                "simple_deny_groups: nsswarm serves no group {group}, so cannot tell who is in it"
            ));
        }
    }
    lines
}
