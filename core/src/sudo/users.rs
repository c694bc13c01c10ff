//! Writes who a rule is for, as uids.
//!
//! A name would also match in another letter case. `%group` would match local accounts, and go by
//! the groups of the caller's session, which a user keeps after leaving the group.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use nsswarm_proto::Table;

use super::accounts::{Accounts, Uids};
use super::rule::{Rule, Subject, USERS, is_odd_uid, split_negation};
use super::{Context, run_as, syntax};
use crate::access::Effect;

/// A source with more users than this is written as `ALL` but the others, unless those are as many.
const MOST_LISTED: usize = 1000;
/// sudo-rs takes no more than 127 items in a list.
pub(super) const MOST_ITEMS: usize = 100;
/// Up to this many uids of a group stand in the rule's own line.
const MOST_INLINE: usize = 4;

/// Whom one value names.
#[derive(Clone, PartialEq)]
enum Set {
    /// All the users of the rule's source.
    Everybody,
    Uids(Rc<Uids>),
    /// A local group or netgroup, whose members only sudo can tell. It never grants.
    Open(String),
}

/// Whom a rule's grants or its denials are for.
#[derive(Clone)]
pub(super) struct Users {
    listed: Vec<Set>,
    excepted: Vec<Set>,
}

impl Users {
    pub(super) fn everybody() -> Self {
        Self {
            listed: vec![Set::Everybody],
            excepted: Vec::new(),
        }
    }

    /// Those who are listed in any of these lists of grants. `None` stands for everybody.
    pub(super) fn listed_in(all: &[Self]) -> Option<Uids> {
        let mut union = BTreeSet::new();
        for set in all.iter().flat_map(|users| &users.listed) {
            match set {
                Set::Uids(uids) => union.extend(uids.iter()),
                Set::Everybody | Set::Open(_) => return None,
            }
        }
        Some(Vec::from_iter(union))
    }
}

pub(super) struct UserLists<'a> {
    context: &'a Context<'a>,
    accounts: &'a Accounts<'a>,
    /// By source, value, and whether it grants.
    sets: HashMap<(String, String, bool), Vec<Set>>,
    by_uids: HashMap<Rc<Uids>, String>,
    by_source: HashMap<String, Option<String>>,
    /// The `User_Alias` lines that the lists need.
    pub aliases: Vec<String>,
    /// The sources of which the file lists every user.
    pub listed_sources: BTreeSet<String>,
}

impl<'a> UserLists<'a> {
    pub(super) fn new(context: &'a Context<'a>, accounts: &'a Accounts<'a>) -> Self {
        Self {
            context,
            accounts,
            sets: HashMap::default(),
            by_uids: HashMap::default(),
            by_source: HashMap::default(),
            aliases: Vec::new(),
            listed_sources: BTreeSet::new(),
        }
    }

    /// `None` if there is nobody. sssd passes over a negated user, and sudo does not. So that user
    /// has a rule's denials, and not its grants.
    pub(super) fn users(&mut self, rule: &Rule, effect: Effect) -> Option<Users> {
        let (mut listed, mut excepted) = (Vec::new(), Vec::new());
        for value in rule.values(USERS) {
            match split_negation(value) {
                (false, value) if effect == Effect::Allow && is_odd_uid(value) => {}
                (false, value) => listed.extend(self.sets(rule, value, effect)),
                (true, _) if effect == Effect::Deny => {}
                (true, value) => excepted.extend(self.sets(rule, value, Effect::Deny)),
            }
        }
        let has_all = |sets: &[Set]| sets.iter().any(|set| matches!(set, Set::Everybody));
        if has_all(&listed) {
            listed = vec![Set::Everybody];
        }
        (!listed.is_empty() && !has_all(&excepted)).then_some(Users { listed, excepted })
    }

    /// Those of `users` who have one of these uids. `None` if there is nobody.
    pub(super) fn among(&mut self, mut users: Users, uids: &Uids) -> Option<Users> {
        let is_among = |uid: &u32| uids.binary_search(uid).is_ok();
        let mut is_open = false;
        for set in &mut users.listed {
            match set {
                Set::Everybody => *set = Set::Uids(uids.clone().into()),
                Set::Uids(own) => Rc::make_mut(own).retain(is_among),
                Set::Open(_) => is_open = true,
            }
        }
        users
            .listed
            .retain(|set| !matches!(set, Set::Uids(own) if own.is_empty()));
        if is_open {
            // sudoers cannot say "in both", so all the others are excepted.
            let facts = &self.accounts.facts;
            let all = facts.snapshot.records(Table::Users).map(|user| user.id());
            let mut others = Vec::from_iter(all.filter(|uid| !is_among(uid)));
            others.dedup();
            users.excepted.push(Set::Uids(others.into()));
            self.listed_sources
                .extend(facts.rules.sources.iter().map(|it| it.name.clone()));
        }
        (!users.listed.is_empty()).then_some(users)
    }

    /// Whether a value of the rule grants to fewer users than it denies.
    pub(super) fn leaves_out_users(&mut self, rule: &Rule) -> bool {
        let mut values = rule.values(USERS).filter(|it| !split_negation(it).0);
        values.any(|it| self.sets(rule, it, Effect::Allow) != self.sets(rule, it, Effect::Deny))
    }

    fn sets(&mut self, rule: &Rule, value: &str, effect: Effect) -> Vec<Set> {
        let key = (rule.source().into(), value.into(), effect == Effect::Allow);
        if !self.sets.contains_key(&key) {
            let mut sets = self.resolve(rule, Subject::of(value), effect);
            sets.retain(|set| !matches!(set, Set::Uids(uids) if uids.is_empty()));
            self.sets.insert(key.clone(), sets);
        }
        self.sets[&key].clone()
    }

    fn resolve(&self, rule: &Rule, subject: Subject, effect: Effect) -> Vec<Set> {
        let accounts = self.accounts;
        let uids = |uids| Set::Uids(Rc::new(uids));
        let open = |text: Option<String>| text.map_or(Set::Everybody, Set::Open);
        let local_groups = accounts.node.local_groups;
        match (subject, effect) {
            (Subject::All, _) | (Subject::Unreadable, Effect::Deny) => vec![Set::Everybody],
            // sssd finds no rule by a gid.
            (Subject::Unreadable | Subject::Gid(_), Effect::Allow) => Vec::new(),
            (Subject::Name(name), _) => vec![uids(accounts.users_named(rule, name, effect))],
            (Subject::Id(uid), _) => vec![uids(accounts.users_with_uid(rule, uid, effect))],
            (Subject::Gid(gid), Effect::Deny) => {
                let mut sets = vec![uids(accounts.holders_of(rule, gid, effect))];
                if local_groups.iter().any(|(_, own)| *own == gid) {
                    sets.push(Set::Open(format!("%#{gid}")));
                }
                sets
            }
            (Subject::Group(name), _) => {
                let mut sets = vec![uids(accounts.members(rule, name, effect))];
                if effect == Effect::Deny && run_as::has(local_groups, name) {
                    sets.push(open(syntax::name("%", name)));
                }
                sets
            }
            (Subject::Netgroup(name), Effect::Allow)
                if !self.context.may_grant_by_netgroup(rule, name) =>
            {
                Vec::new()
            }
            (Subject::Netgroup(name), _) => match self.context.triples(rule, name) {
                Some(triples) => {
                    let mut all = BTreeSet::new();
                    for (_, user) in triples {
                        if user.is_empty() {
                            return vec![Set::Everybody];
                        }
                        all.extend(accounts.users_served_as(rule, user, effect));
                    }
                    vec![uids(Vec::from_iter(all))]
                }
                None if effect == Effect::Deny => vec![open(syntax::name("+", name))],
                None => Vec::new(),
            },
        }
    }

    /// The user list of a line. `None` if the source has no users.
    pub(super) fn text(&mut self, source: &str, users: &Users) -> Option<String> {
        let mut items = self.items(source, &users.listed);
        if items.is_empty() {
            return None;
        }
        let mut excepted = self.items(source, &users.excepted);
        if users.listed.iter().any(|set| matches!(set, Set::Open(_))) {
            excepted.extend(self.uids(Rc::new(Vec::from_iter(self.local_strangers(source)))));
        }
        items = self.shortened(items, MOST_ITEMS / 2);
        let excepted = self.shortened(excepted, MOST_ITEMS / 2);
        items.extend(excepted.iter().map(|item| format!("!{item}")));
        Some(items.join(", "))
    }

    /// A list of the users who are blocked, if there are any.
    pub(super) fn blocked(&mut self) -> Option<String> {
        let items = self.uids(Rc::new(self.accounts.blocked.iter().copied().collect()));
        (!items.is_empty()).then(|| items.join(", "))
    }

    fn items(&mut self, source: &str, sets: &[Set]) -> Vec<String> {
        let mut items = Vec::new();
        for set in sets {
            match set {
                Set::Everybody => items.extend(self.everybody(source)),
                Set::Uids(uids) => items.extend(self.uids(Rc::clone(uids))),
                Set::Open(text) => items.push(text.clone()),
            }
        }
        items
    }

    fn uids(&mut self, uids: Rc<Uids>) -> Vec<String> {
        let items = || Vec::from_iter(uids.iter().map(|uid| format!("#{uid}")));
        if uids.len() <= MOST_INLINE {
            return items();
        }
        if let Some(alias) = self.by_uids.get(&uids) {
            return vec![alias.clone()];
        }
        let alias = self.alias(items());
        self.by_uids.insert(uids, alias.clone());
        vec![alias]
    }

    fn everybody(&mut self, source: &str) -> Option<String> {
        if let Some(alias) = self.by_source.get(source) {
            return alias.clone();
        }
        let (mut own, mut others) = (Vec::new(), self.local_strangers(source));
        for user in self.accounts.facts.snapshot.records(Table::Users) {
            if self.accounts.binds(source, user, Effect::Deny) {
                own.push(user.id());
            } else {
                others.insert(user.id());
            }
        }
        let alias = if own.len() > MOST_LISTED && others.len() <= MOST_LISTED {
            let sources = self.accounts.facts.rules.sources.iter();
            let others_sources = sources.map(|it| it.name.clone()).filter(|it| it != source);
            self.listed_sources.extend(others_sources);
            let others = self.uids(Rc::new(Vec::from_iter(others)));
            let excepted = others.iter().map(|item| format!("!{item}"));
            Some(self.alias(["ALL".into()].into_iter().chain(excepted).collect()))
        } else {
            self.listed_sources.insert(source.into());
            own.sort_unstable();
            own.dedup();
            let items = Vec::from_iter(own.iter().map(|uid| format!("#{uid}")));
            (!items.is_empty()).then(|| self.alias(items))
        };
        self.by_source.insert(source.into(), alias.clone());
        alias
    }

    /// The local accounts, but for those that are also users of the source. root is always one.
    fn local_strangers(&self, source: &str) -> BTreeSet<u32> {
        let mut uids = BTreeSet::from([0]);
        for (name, uid) in self.accounts.node.local_users {
            let twin = self
                .accounts
                .facts
                .snapshot
                .exactly_named(Table::Users, name);
            if !twin
                .is_some_and(|it| it.id() == *uid && self.accounts.binds(source, it, Effect::Deny))
            {
                uids.insert(*uid);
            }
        }
        uids.remove(&u32::MAX);
        uids
    }

    /// The same items in at most `most`, by way of aliases. None may be negated.
    fn shortened(&mut self, mut items: Vec<String>, most: usize) -> Vec<String> {
        while items.len() > most {
            items = items
                .chunks(MOST_ITEMS)
                .map(|it| self.alias(it.to_vec()))
                .collect();
        }
        items
    }

    fn alias(&mut self, items: Vec<String>) -> String {
        let items = self.shortened(items, MOST_ITEMS).join(", ");
        let name = format!("NSSWARM_{}", self.aliases.len() + 1);
        self.aliases.push(format!("User_Alias {name} = {items}"));
        name
    }
}
