//! Collects the traits of users, and picks a few users who have all traits between them.
//!
//! A trait is an aspect, such as the shell, and one value of it. Each counts apart for the users
//! who are admitted, refused and not served, since a fault may show in only one of those.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use nsswarm_core::{AccountKey, Payload};
use nsswarm_proto::Table;

/// An aspect with more values than this, such as the mail address, does not sort users into kinds.
const MOST_VALUES: usize = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Status {
    Admitted,
    Refused,
    /// nsswarm does not serve the user, and the old tool's search may well find them.
    Unserved,
    /// nsswarm does not serve the user, and the old tool's search seems to pass over them too.
    Elsewhere,
}

/// An index into `Traits::users`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct UserId(usize);

/// Who has one trait.
struct Bearers {
    first: UserId,
    last: UserId,
    count: usize,
}

pub(super) struct Traits<'a> {
    pub snapshot: &'a Payload,
    users: Vec<(Vec<u8>, Status)>,
    by_name: HashMap<Vec<u8>, UserId>,
    /// By the hashes of the aspect and of the value.
    aspects: BTreeMap<u64, BTreeMap<u64, Bearers>>,
}

impl<'a> Traits<'a> {
    pub(super) fn new(snapshot: &'a Payload) -> Self {
        Self {
            snapshot,
            users: Vec::new(),
            by_name: HashMap::default(),
            aspects: BTreeMap::new(),
        }
    }

    /// The user who answers to this name. One who is new gets this status.
    pub(super) fn user(&mut self, name: &[u8], status: Status) -> UserId {
        let served = self.snapshot.named(Table::Users, name);
        let name = served.map_or(name, |user| user.name());
        if let Some(&user) = self.by_name.get(name) {
            return user;
        }
        let user = UserId(self.users.len());
        self.users.push((name.to_vec(), status));
        self.by_name.insert(name.to_vec(), user);
        self.note(user, "name", name);
        user
    }

    pub(super) fn name(&self, user: UserId) -> &[u8] {
        &self.users[user.0].0
    }

    pub(super) fn status(&self, user: UserId) -> Status {
        self.users[user.0].1
    }

    pub(super) fn is_served(&self, user: UserId) -> bool {
        matches!(self.status(user), Status::Admitted | Status::Refused)
    }

    /// Whether nsswarm gives the user this group.
    pub(super) fn holds(&self, user: UserId, gid: u32) -> bool {
        let list = self.snapshot.named(Table::Members, self.name(user));
        list.is_some_and(|list| list.gids().any(|own| own == gid))
    }

    pub(super) fn note(&mut self, user: UserId, aspect: impl Hash, value: impl Hash) {
        let aspect = hash((self.status(user), aspect));
        let values = self.aspects.entry(aspect).or_default();
        if values.len() > MOST_VALUES {
            return;
        }
        let bearers = values.entry(hash(value)).or_insert(Bearers {
            first: user,
            last: user,
            count: 0,
        });
        bearers.last = user;
        bearers.count += 1;
    }

    /// The first user with each trait, and then the last. Aspects with few values come first, and
    /// within each the rare values.
    pub(super) fn choose(&self, most: usize) -> Vec<AccountKey> {
        let mut aspects = Vec::from_iter(self.aspects.values());
        aspects.retain(|values| values.len() <= MOST_VALUES);
        aspects.sort_by_key(|values| values.len());
        let mut traits = Vec::new();
        for values in aspects {
            let mut bearers = Vec::from_iter(values.values());
            bearers.sort_by_key(|bearers| bearers.count);
            traits.extend(bearers);
        }
        let firsts = traits.iter().map(|bearers| bearers.first);
        let lasts = traits.iter().map(|bearers| bearers.last);
        let mut seen = HashSet::default();
        let chosen = firsts.chain(lasts).filter(|&user| seen.insert(user));
        chosen.take(most).map(|user| self.key(user)).collect()
    }

    pub(super) fn unserved(&self) -> Vec<AccountKey> {
        let users = (0..self.users.len()).map(UserId);
        let unserved = users.filter(|&user| self.status(user) == Status::Unserved);
        unserved.map(|user| self.key(user)).collect()
    }

    fn key(&self, user: UserId) -> AccountKey {
        AccountKey::User(self.name(user).to_vec())
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// The kinds of character in a name, other than lower-case letters and digits after the first.
pub(super) fn shape(name: &[u8]) -> Vec<u8> {
    let class = |(index, &byte): (usize, &u8)| match byte {
        b'a'..=b'z' => None,
        b'0'..=b'9' => (index == 0).then_some(b'0'),
        b'A'..=b'Z' => Some(b'A'),
        0x80.. => Some(0x80),
        _ => Some(byte),
    };
    let mut classes = Vec::from_iter(name.iter().enumerate().filter_map(class));
    classes.sort_unstable();
    classes.dedup();
    classes
}

#[cfg(test)]
mod tests {
    use nsswarm_proto::snapshot::Writer;

    use super::*;

    #[test]
    fn a_rare_trait_is_chosen_and_a_value_of_each_users_own_is_none() {
        let snapshot = Payload::of(&Writer::default()).unwrap();
        let mut traits = Traits::new(&snapshot);
        for number in 0..1000 {
            let user = traits.user(format!("u{number}").as_bytes(), Status::Admitted);
            traits.note(user, "mail", number);
            traits.note(user, "shell", number == 617);
        }
        let chosen = ["u617", "u0", "u999"].map(|name| AccountKey::User(name.into()));
        assert_eq!(traits.choose(200), chosen);
    }
}
