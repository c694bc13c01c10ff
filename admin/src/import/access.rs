//! The old tool's rules about who may log in, and whether a configuration enforces all of them.

use nsswarm_core::config::ldap::Schema;
use nsswarm_core::config::{Config, SearchScope};
use nsswarm_core::payload::Payload;
use nsswarm_core::text::printable;
use nsswarm_proto::{Key, Table};

use super::{Concern, Draft, Tool, audience, files, filter};

/// The rules that can be carried over. One that cannot is a note of [`Concern::Access`] instead.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// Names in all four lists are spelled as they are served.
    pub allow_users: Vec<String>,
    pub allow_groups: Vec<String>,
    pub deny_users: Vec<String>,
    pub deny_groups: Vec<String>,
    /// Whether the lists match a name in any letter case.
    pub ignore_case: bool,
    /// Filters that a user's own entry must pass, each with the option that it comes from.
    pub filters: Vec<(&'static str, String)>,
    /// Marks on a user's entry that refuse a login, each with the option that turns the check on.
    pub marks: Vec<(&'static str, Mark)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// `shadowExpire`.
    ShadowExpiry,
    /// `userAccountControl` and `accountExpires`.
    ActiveDirectory,
    /// `nsAccountLock` or `pwdAccountLockedTime`.
    Lock,
}

impl Draft {
    /// Adds a filter to the rules, or names it as one that is not carried over.
    pub(super) fn require_filter(&mut self, option: &'static str, text: &str) {
        let filter = filter::all_of(&[text.to_owned()]);
        if filter::is_valid(&filter) {
            self.access.filters.push((option, filter));
        } else {
            let why = "it is no LDAP filter; mend it, and keep it on one line";
            self.note(Concern::Access, option, why);
        }
    }

    /// Turns the rules into settings.
    pub(super) fn set_access(&mut self) {
        let rules = self.access.clone();
        for (key, names) in [
            ("access.allow_users", rules.allow_users),
            ("access.allow_groups", rules.allow_groups),
            ("access.deny_users", rules.deny_users),
            ("access.deny_groups", rules.deny_groups),
        ] {
            self.set_list(key, names);
        }
        let filters: Vec<String> = rules.filters.into_iter().map(|(_, text)| text).collect();
        if !filters.is_empty() {
            self.set("access.filter", filter::all_of(&filters));
        }
    }
}

/// The access rules in the tool's present files that `config` does not enforce, as one line each.
///
/// Only if there are none may a login go past the tool's PAM module. Whatever cannot be read or understood counts as one.
pub fn uncovered_access_rules(tool: Tool, config: &Config) -> Vec<String> {
    if tool == Tool::Ypbind {
        return Vec::new();
    }
    let drafts = match drafts_in_use(tool) {
        Ok(drafts) => drafts,
        Err(error) => return vec![printable(format!("{}: {error:#}", tool.usual_file()))],
    };
    let data = crate::client::snapshot().ok();
    let mut lines = Vec::new();
    for draft in &drafts {
        lines.extend(uncovered(draft, config, data.as_ref()));
    }
    lines
}

/// One draft for each domain that the tool serves.
fn drafts_in_use(tool: Tool) -> anyhow::Result<Vec<Draft>> {
    let old = files::read(tool.usual_file().as_ref())?;
    if tool == Tool::Sssd {
        super::sssd::import_each(&old.bytes, &old.host)
    } else {
        Ok(vec![tool.import(&old.bytes, None, &old.host)?])
    }
}

/// `data` is what the node serves now, if anything.
pub(super) fn uncovered(draft: &Draft, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let rules = &draft.access;
    let mut lines: Vec<String> = draft.notes(Concern::Access).map(String::from).collect();
    lines.extend(uncovered_lists(rules, config, data));
    lines.extend(audience::widened(draft, config, data));

    let enforced = match &config.access.filter {
        Some(filter) => filter::demands(filter),
        None => Vec::new(),
    };
    for (option, filter) in &rules.filters {
        let demanded = filter::demands(filter);
        if !demanded.iter().all(|term| enforced.contains(term)) {
            lines.push(format!(
                "{option}: access.filter does not demand {filter}; add that to it"
            ));
        }
    }
    let has_group_list = !rules.allow_groups.is_empty() || !rules.deny_groups.is_empty();
    if has_group_list
        && (draft.number("accounts.override_gid").is_some()
            || config.accounts.override_gid.is_some())
    {
        lines.push(
            "override_gid: the lists of groups also count the primary group that it replaces"
                .into(),
        );
    }
    let audience = audience::in_force(config, data);
    for &(option, mark) in &rules.marks {
        if !audience
            .as_ref()
            .is_some_and(|audience| reads(audience, mark))
        {
            lines.push(format!(
                "{option}: nsswarm's source does not read the attributes that it checks"
            ));
        }
    }
    lines.into_iter().map(printable).collect()
}

/// Whether a search with this audience reads the mark.
fn reads(audience: &SearchScope, mark: Mark) -> bool {
    mark != Mark::ActiveDirectory || audience.schema == Schema::Ad
}

fn uncovered_lists(rules: &Rules, config: &Config, data: Option<&Payload>) -> Vec<String> {
    let access = &config.access;
    let same = |one: &String, other: &String| {
        one == other || (rules.ignore_case && one.to_lowercase() == other.to_lowercase())
    };
    let beyond = |names: &[String], list: &[String]| {
        let mut beyond = names.to_vec();
        beyond.retain(|name| !list.iter().any(|listed| same(listed, name)));
        beyond.join(", ")
    };
    let mut lines = Vec::new();

    let has_allow_list = !rules.allow_users.is_empty() || !rules.allow_groups.is_empty();
    if has_allow_list && access.allow_users.is_empty() && access.allow_groups.is_empty() {
        lines.push(
            "simple_allow_users, simple_allow_groups: [access] has no allow list; add the same names to it".into(),
        );
    }
    for (key, ours, theirs) in [
        ("allow_users", &access.allow_users, &rules.allow_users),
        ("allow_groups", &access.allow_groups, &rules.allow_groups),
    ] {
        let extra = beyond(ours, theirs);
        if has_allow_list && !extra.is_empty() {
            lines.push(format!(
                "simple_{key}: access.{key} also admits {extra}; make the lists agree"
            ));
        }
    }
    for (key, ours, theirs) in [
        ("deny_users", &access.deny_users, &rules.deny_users),
        ("deny_groups", &access.deny_groups, &rules.deny_groups),
    ] {
        let missing = beyond(theirs, ours);
        if !missing.is_empty() {
            lines.push(format!(
                "simple_{key}: access.{key} lacks {missing}; make the lists agree"
            ));
        }
    }

    let has_deny_list = !rules.deny_users.is_empty() || !rules.deny_groups.is_empty();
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
    for group in &rules.deny_groups {
        if !data.is_some_and(|data| serves_group(data, group)) {
            lines.push(format!(
                "simple_deny_groups: nsswarm serves no group {group}, so cannot tell who is in it"
            ));
        }
    }
    lines
}

fn serves_group(data: &Payload, name: &str) -> bool {
    let found = data
        .snapshot()
        .find(Table::Groups, Key::Name(name.as_bytes()));
    matches!(found, Ok(Some(_)))
}
