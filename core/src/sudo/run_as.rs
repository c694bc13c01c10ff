//! Whom a rule's commands may run as. sudo matches these lists, as it would with sssd.

use nsswarm_proto::Table;

use super::accounts::Accounts;
use super::rule::{RUN_AS_GROUPS, RUN_AS_USERS, Rule, Subject, split_negation};
use super::syntax;
use crate::access::Effect;

/// A run-as list, with its negations last.
#[derive(Default)]
struct List {
    items: Vec<String>,
    /// Whether it has the empty value, which means the caller.
    has_caller: bool,
}

impl Accounts<'_> {
    /// The run-as part for each line that the rule needs. There is none if it can run as nobody.
    pub(super) fn run_as(&self, rule: &Rule, effect: Effect) -> Vec<Option<String>> {
        if !rule.has(RUN_AS_USERS) && !rule.has(RUN_AS_GROUPS) {
            return vec![None];
        }
        let users = self.list(rule, RUN_AS_USERS, effect);
        let Some((users, groups)) = users.zip(self.list(rule, RUN_AS_GROUPS, effect)) else {
            return Vec::new();
        };
        let groups = match groups.items.is_empty() {
            true => String::new(),
            false => format!(" : {}", groups.items.join(", ")),
        };
        let mut parts = Vec::new();
        if !users.items.is_empty() {
            parts.push(format!("({}{groups})", users.items.join(", ")));
        }
        // A file has no way to except anybody from the caller.
        let has_exceptions = users.items.iter().any(|item| item.starts_with('!'));
        let is_caller = users.has_caller && (effect == Effect::Deny || !has_exceptions);
        let has_only_groups = !rule.has(RUN_AS_USERS) && !groups.is_empty();
        if is_caller || has_only_groups {
            parts.push(format!("({})", groups.trim_start()));
        }
        // From a directory, newer releases of sudo read groups alone as meaning root too.
        if has_only_groups && effect == Effect::Deny {
            parts.push(format!("(root{groups})"));
        }
        parts.into_iter().map(Some).collect()
    }

    /// Whether a value of the rule's run-as lists is left out of its grants.
    pub(super) fn leaves_out_targets(&self, rule: &Rule) -> bool {
        let listed = |field| {
            let values = rule.values(field);
            values.filter(|it| !it.is_empty() && !split_negation(it).0)
        };
        let users = listed(RUN_AS_USERS).map(|it| self.target_users(rule, it, Effect::Allow));
        let groups = listed(RUN_AS_GROUPS).map(|it| self.target_groups(rule, it, Effect::Allow));
        users
            .chain(groups)
            .any(|items| items.is_none_or(|it| it.is_empty()))
    }

    /// `None` if an exception cannot be written, and the list is one that grants.
    fn list(&self, rule: &Rule, field: &str, effect: Effect) -> Option<List> {
        let mut list = List::default();
        let mut exceptions = Vec::new();
        for value in rule.values(field) {
            let (is_negated, value) = split_negation(value);
            if value.is_empty() && !is_negated {
                list.has_caller = true;
                continue;
            }
            let effect = if is_negated {
                super::opposite(effect)
            } else {
                effect
            };
            let items = match field {
                RUN_AS_USERS => self.target_users(rule, value, effect),
                _ => self.target_groups(rule, value, effect),
            };
            match (items, is_negated, effect) {
                (Some(items), false, _) => list.items.extend(items),
                (Some(items), true, _) => {
                    exceptions.extend(items.iter().map(|it| format!("!{it}")))
                }
                (None, _, Effect::Allow) => {}
                (None, false, Effect::Deny) => list.items.push("ALL".into()),
                (None, true, Effect::Deny) => return None,
            }
        }
        list.items.extend(exceptions);
        Some(list)
    }

    /// `None` if the value cannot be written.
    fn target_users(&self, rule: &Rule, value: &str, effect: Effect) -> Option<Vec<String>> {
        let item = match Subject::of(value) {
            Subject::Name(name) => return self.target_user(rule, name, effect),
            Subject::Group(name) => return self.target_group("%", rule, name, effect),
            Subject::All => "ALL".into(),
            Subject::Id(uid) => format!("#{uid}"),
            Subject::Gid(gid) => format!("%#{gid}"),
            Subject::Netgroup(name) => syntax::name("+", name)?,
            Subject::Unreadable => return None,
        };
        Some(vec![item])
    }

    fn target_groups(&self, rule: &Rule, value: &str, effect: Effect) -> Option<Vec<String>> {
        match Subject::of(value) {
            Subject::Name(name) => self.target_group("", rule, name, effect),
            Subject::All => Some(vec!["ALL".into()]),
            Subject::Id(gid) => Some(vec![format!("#{gid}")]),
            _ => None,
        }
    }

    /// A name means a local account, or else the source's own user, or else one of the cluster's
    /// own accounts, which are like local ones. It grants nothing as another directory's user.
    fn target_user(&self, rule: &Rule, name: &str, effect: Effect) -> Option<Vec<String>> {
        let own = self.users_served_as(rule, self.shown_to_sudo(rule, name, effect), effect);
        let mut items = Vec::from_iter(own.iter().map(|uid| format!("#{uid}")));
        if effect == Effect::Allow && !has(self.node.local_users, name) {
            if !items.is_empty() || self.is_of_a_directory(Table::Users, name) {
                return Some(items);
            }
        } else if effect == Effect::Allow {
            items.clear();
        }
        items.push(syntax::name("", name)?);
        Some(items)
    }

    /// The name that sudo would compare for a grant. sssd puts FreeIPA's names in the served form,
    /// and passes those of a sudoRole on as they are.
    fn shown_to_sudo<'r>(&self, rule: &'r Rule, name: &'r str, effect: Effect) -> &'r str {
        match effect == Effect::Allow && self.source(rule).is_freeipa {
            true => rule.served_name(name),
            false => name,
        }
    }

    /// As `target_user`. `sign` is `%` where the group's members are meant.
    fn target_group(
        &self,
        sign: &str,
        rule: &Rule,
        name: &str,
        effect: Effect,
    ) -> Option<Vec<String>> {
        let mut own = self.served_group(rule, name);
        if effect == Effect::Allow {
            let shown = self.shown_to_sudo(rule, name, effect);
            own = own.filter(|&group| self.is_group_served_as(group, shown));
        }
        let mut items = Vec::new();
        if let Some(own) =
            own.filter(|_| effect == Effect::Deny || !has(self.node.local_groups, name))
        {
            items.push(syntax::name(sign, str::from_utf8(own.name()).ok()?)?);
        }
        let is_free =
            has(self.node.local_groups, name) || !self.is_of_a_directory(Table::Groups, name);
        if effect == Effect::Deny || (items.is_empty() && is_free) {
            items.push(syntax::name(sign, name)?);
        }
        items.dedup();
        Some(items)
    }
}

/// Whether /etc/passwd or /etc/group has the name.
pub(super) fn has(accounts: &[(Vec<u8>, u32)], name: &str) -> bool {
    accounts.iter().any(|(own, _)| own == name.as_bytes())
}
