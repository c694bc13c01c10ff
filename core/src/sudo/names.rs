//! Which account a name in a rule means.
//!
//! An account answers to many names: second names, other formats, a name without its spaces, and
//! whatever an override calls it. A denial goes by them all. A grant goes by its *first name*
//! alone: the directory's own name for it, bare or in the source's `name_format`.

use nsswarm_proto::Table;
use nsswarm_proto::record::Record;

use super::accounts::{Accounts, Uids};
use super::rule::Rule;
use crate::access::Effect;

impl<'a> Accounts<'a> {
    /// The first names that a name in the rule may be, as the snapshot's index spells them.
    pub(super) fn first_names(&self, rule: &Rule, name: &str) -> [Vec<u8>; 2] {
        let formatted = self.source(rule).formatted(name.as_bytes());
        [&formatted, name.as_bytes()].map(|it| self.facts.spelling(it).into_owned())
    }

    /// The first name of a served account that no override has renamed.
    pub(super) fn first_name(&self, table: Table, account: Record<'a>) -> Vec<u8> {
        let aliases = self.facts.snapshot.aliases_of(table.into(), account);
        let name = self.facts.alias_with_spaces(account.name(), &aliases);
        self.facts.spelling(name).into_owned()
    }

    /// The users whom a name in `sudoUser` means.
    pub(super) fn users_named(&self, rule: &Rule, name: &str, effect: Effect) -> Uids {
        let mut users = self.users_answering_to(rule, name);
        if effect == Effect::Allow {
            let wanted = self.first_names(rule, name);
            users.retain(|&user| wanted.contains(&self.first_name_of_user(rule, user)));
            users.retain(|&user| !self.facts.finds_user_by_other_case(name.as_bytes(), user));
        }
        self.bound(rule, users, effect)
    }

    /// The users whom a name means where sudo itself compares it with the served name, as in a
    /// run-as list or a netgroup. A renamed user is granted nothing by either name: sudo does not
    /// know the old one, and the rule was not written for the new one.
    pub(super) fn users_served_as(&self, rule: &Rule, name: &str, effect: Effect) -> Uids {
        let mut users = self.users_answering_to(rule, name);
        if effect == Effect::Allow {
            users.retain(|&user| {
                let permit = self.facts.permit(user.name());
                let served = permit.new_name.as_deref().unwrap_or(user.name());
                permit.original_name.is_none()
                    && self.is_same(served, name.as_bytes())
                    && !self.facts.finds_user_by_other_case(name.as_bytes(), user)
            });
        }
        self.bound(rule, users, effect)
    }

    pub(super) fn is_same(&self, one: &[u8], other: &[u8]) -> bool {
        self.facts.spelling(one) == self.facts.spelling(other)
    }

    /// Whoever has the name, be it as an alias, by an override or a pin, or in lower case.
    fn users_answering_to(&self, rule: &Rule, name: &str) -> Vec<Record<'a>> {
        let served = rule.served_name(name);
        let mut users = Vec::new();
        for name in [name, served, &served.to_lowercase()].map(str::as_bytes) {
            users.extend(self.facts.snapshot.named(Table::Users, name));
            let renamed = self.renamed.get(&*self.facts.spelling(name));
            users.extend(renamed.into_iter().flatten());
        }
        users
    }

    fn first_name_of_user(&self, rule: &Rule, user: Record<'a>) -> Vec<u8> {
        let permit = self.facts.permit(user.name());
        let name = match (permit.original_name, permit.new_name) {
            (Some(original), _) => self.source(rule).formatted(&original),
            (None, Some(new)) => new,
            (None, None) => return self.first_name(Table::Users, user),
        };
        self.facts.spelling(&name).into_owned()
    }
}
