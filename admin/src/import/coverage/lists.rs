//! Compares our lists of users and groups with those of sssd's provider `simple`.

use nsswarm_core::access::Facts;
use nsswarm_core::config::ldap::Schema;
use nsswarm_core::config::{Access, Config, SearchScope, SourceConfig};
use nsswarm_core::text::{is_same_name, printable};
use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use super::OurSource;
use crate::import::NewConfig;
use crate::import::overrides::is_name_of;

/// `access` has the deny lists that bind the users of `ours`.
pub(super) fn uncovered(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let theirs = Config::parse(&new.render("/password")).ok();
    let theirs = theirs.as_ref();
    let has_allow_list = new.has("access.allow_users") || new.has("access.allow_groups");
    let mut lines = Vec::new();
    if has_allow_list {
        // Each set must consent, so one that is as strict is enough.
        let by_set = ours.sets.iter().filter(|set| has_allow_lists(set));
        let by_set = by_set.map(|set| allowed_beyond(new, theirs, ours, set));
        lines = by_set.min_by_key(Vec::len).unwrap_or_else(|| {
            let gap = "[access] has no allow list; add the same names to it";
            vec![format!("simple_allow_users, simple_allow_groups: {gap}")]
        });
    }
    for (key, denied) in [
        ("deny_users", &access.deny_users),
        ("deny_groups", &access.deny_groups),
    ] {
        let listed = new.list(&format!("access.{key}"));
        lines.extend(disagreement(new, key, "lacks", listed, denied));
    }

    lines.extend(denied_by_old_name(new, ours, access));
    lines.extend(groups_denied_by_old_name(new, ours, access));

    let has_list = has_allow_list || new.has("access.deny_users") || new.has("access.deny_groups");
    let ignores_case = new.has("accounts.fold_case");
    let folds_case = match ours.data {
        Some(data) => data.snapshot.snapshot().folds_case(),
        None => ours.accounts.fold_case,
    };
    // One source makes all fold. A name that then admits somebody else counts as a second name.
    let folds_for_another = folds_case && !ours.is_alone;
    if has_list && folds_case != ignores_case && !folds_for_another {
        lines.push(format!(
            "case_sensitive: the lists would match other names; set accounts.fold_case = {ignores_case}"
        ));
    }
    lines.extend(unknown_groups(new, theirs.map(only_source), ours));
    lines
}

/// The renamed users whom sssd denies by a name that finds somebody else here.
fn denied_by_old_name(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let (Some(facts), denied) = (&ours.facts, new.list("access.deny_users")) else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for name in denied.iter().filter(|it| ours.is_anothers(it.as_bytes())) {
        let had_name = |user: &Record| {
            let original = facts.permit(user.name()).original_name;
            original.is_some_and(|original| is_same_name(&original, name.as_bytes()))
        };
        for user in ours.users(had_name) {
            let found = |name: &String| facts.snapshot.named(Table::Users, name.as_bytes());
            let mut listed = access.deny_users.iter().filter_map(found);
            if listed.all(|other| other.name() != user.name()) {
                lines.push(format!(
                    "simple_deny_users: {name} is served as {}; add that name to access.deny_users",
                    printable(user.name())
                ));
            }
        }
    }
    lines
}

/// The same for renamed groups.
fn groups_denied_by_old_name(new: &NewConfig, ours: &OurSource, access: &Access) -> Vec<String> {
    let mut lines = Vec::new();
    for [old_name, new_name] in &new.access.renamed_groups {
        let mut denied = new.list("access.deny_groups").into_iter();
        let is_lost = |name: &str| ours.is_anothers_group(name.as_bytes());
        let finds_it = |name: &String| {
            !is_lost(name) && (is_name_of(name, old_name) || is_name_of(name, new_name))
        };
        if denied.any(|name| is_name_of(name, old_name)) && !access.deny_groups.iter().any(finds_it)
        {
            lines.push(format!(
                "simple_deny_groups: {old_name} is served as {new_name}; add that name to access.deny_groups"
            ));
        }
    }
    lines
}

fn has_allow_lists(set: &Access) -> bool {
    !set.allow_users.is_empty() || !set.allow_groups.is_empty()
}

fn only_source(imported: &Config) -> &SourceConfig {
    &imported.sources[0]
}

/// Names those of `names` that `others` lacks. `fault` says what that means for our list `key`.
fn disagreement(
    new: &NewConfig,
    key: &str,
    fault: &str,
    mut names: Vec<&str>,
    others: &[impl AsRef<str>],
) -> Option<String> {
    let ignores_case = new.has("accounts.fold_case");
    let same = |one: &str, other: &str| {
        one == other || (ignores_case && is_same_name(one.as_bytes(), other.as_bytes()))
    };
    names.retain(|name| !others.iter().any(|other| same(other.as_ref(), name)));
    if names.is_empty() {
        return None;
    }
    let gap = format!("access.{key} {fault} {}", names.join(", "));
    Some(format!("simple_{key}: {gap}; make the lists agree"))
}

/// Whom the allow lists of `set` admit, and those of the old tool do not.
fn allowed_beyond(
    new: &NewConfig,
    theirs: Option<&Config>,
    ours: &OurSource,
    set: &Access,
) -> Vec<String> {
    let mut set = set.clone();
    set.allow_users
        .retain(|name| !ours.is_anothers(name.as_bytes()));
    // A listed name with its own domain admits nobody else.
    let suffix = format!("@{}", new.domain.as_deref().unwrap_or_default());
    for (key, allowed) in [
        ("access.allow_users", &mut set.allow_users),
        ("access.allow_groups", &mut set.allow_groups),
    ] {
        let listed = new.list(key);
        allowed.retain(|name| {
            !name
                .strip_suffix(&suffix)
                .is_some_and(|it| listed.contains(&it))
        });
    }
    let mut lines = Vec::new();
    for (key, allowed) in [
        ("allow_users", &set.allow_users),
        ("allow_groups", &set.allow_groups),
    ] {
        let allowed = allowed.iter().map(String::as_str).collect();
        let listed = new.list(&format!("access.{key}"));
        lines.extend(disagreement(new, key, "also admits", allowed, &listed));
    }
    if let (Some(theirs), Some(facts)) = (theirs, &ours.facts) {
        lines.extend(allowed_by_second_name(new, theirs, ours, &set, facts));
        lines.extend(allowed_by_primary_group(theirs, ours, &set, facts));
    }
    lines
}

/// The names in both allow lists that admit nobody with sssd. Its lists know neither second names
/// nor those that overrides give.
fn allowed_by_second_name(
    new: &NewConfig,
    theirs: &Config,
    ours: &OurSource,
    set: &Access,
    facts: &Facts,
) -> Vec<String> {
    let spelling = &theirs.accounts;
    let has = |list: &[String], name: &[u8]| {
        let mut listed = list.iter().map(|it| spelling.folded(it.as_bytes()));
        listed.any(|it| it == spelling.folded(name))
    };
    let in_directory = |table, served: &[u8]| {
        let bare = spelling.directory_name(ours.accounts.directory_name(served));
        let original = if table == Table::Users {
            facts.permit(served).original_name
        } else {
            let mut renamed = new.access.renamed_groups.iter();
            let found = renamed.find(|[_, name]| name.as_bytes() == bare);
            found.map(|[original, _]| original.as_bytes().to_vec())
        };
        let name = original
            .as_deref()
            .map_or(bare, |it| spelling.directory_name(it));
        spelling.served_name(name).into_owned()
    };
    let old = &theirs.access;
    let mut lines = Vec::new();
    for (key, table, old_list, new_list) in [
        (
            "allow_users",
            Table::Users,
            &old.allow_users,
            &set.allow_users,
        ),
        (
            "allow_groups",
            Table::Groups,
            &old.allow_groups,
            &set.allow_groups,
        ),
    ] {
        for name in new_list.iter().filter(|it| has(old_list, it.as_bytes())) {
            // For the users of this source, it means their own group of that name.
            if table == Table::Groups && ours.is_anothers_group(name.as_bytes()) {
                continue;
            }
            for first in facts.first_names(table, name) {
                let first = in_directory(table, first);
                if !has(old_list, &first) {
                    lines.push(format!(
                        "simple_{key}: {name} is a second name of {}, which only nsswarm would admit; \
                         put the first name in both lists, or take {name} out of access.{key}",
                        printable(&first)
                    ));
                }
            }
        }
    }
    lines
}

/// With `auto_private_groups`, sssd's lists count only the members that a group lists, except under
/// Active Directory's schema.
fn allowed_by_primary_group(
    theirs: &Config,
    ours: &OurSource,
    set: &Access,
    facts: &Facts,
) -> Option<String> {
    let schema = SearchScope::of(&only_source(theirs).kind)?.schema;
    // A head is taken to serve member lists if this node's sssd does.
    let serves_members = match ours.is_of_head {
        true => theirs.accounts.list_members,
        false => ours.accounts.list_members,
    };
    let has_list = !theirs.access.allow_groups.is_empty();
    if !theirs.accounts.private_groups || schema == Schema::Ad || !has_list || !serves_members {
        return None;
    }
    let (user, group) = facts.admitted_unlisted(set)?;
    Some(format!(
        "auto_private_groups: only nsswarm would admit {}, whose primary group {group} does not list them; \
         list each such user in that group, or allow another group in both lists",
        printable(user)
    ))
}

/// The denied groups whose members sssd may know, and nsswarm not. There are none if both search
/// alike.
fn unknown_groups(new: &NewConfig, theirs: Option<&SourceConfig>, ours: &OurSource) -> Vec<String> {
    let theirs = theirs.and_then(|source| SearchScope::of(&source.kind));
    if let (Some(ours), Some(theirs)) = (&ours.scope, theirs)
        && (ours.schema, &ours.groups) == (theirs.schema, &theirs.groups)
        && !new.access.has_groups_beyond_search
    {
        return Vec::new();
    }
    let denied = new.list("access.deny_groups");
    let lists = Access {
        deny_groups: denied.iter().map(|&group| group.into()).collect(),
        ..Access::default()
    };
    let unknown = match &ours.facts {
        Some(facts) => Vec::from_iter(facts.unknown_names(&lists).into_iter().map(|it| it.1)),
        None => denied,
    };
    let gap = |group| {
        format!(
            "simple_deny_groups: {group} was not fetched, so its members are not known; \
             have [source.groups] search as sssd does"
        )
    };
    unknown.into_iter().map(gap).collect()
}
