//! The keys of each scenario, with the answers that the generated directory holds for them.

use std::collections::HashMap;

use nsswarm_lab::{Group, Site, User};

use super::plan::Contender;
use crate::probe::question::{Answer, Call, Key};

pub const ECHO_SOCKET: &str = "/run/lab/echo";
const FIRST_UNKNOWN_ID: u32 = 9_000_000;
const UNKNOWN_KEYS: u32 = 4;

pub struct Questions<'a> {
    /// All of them, in a fixed random order. The working set comes first.
    users: Vec<&'a User>,
    groups: Vec<&'a Group>,
    memberships: HashMap<&'a str, Vec<u32>>,
    working_set: usize,
}

impl<'a> Questions<'a> {
    pub fn new(site: &'a Site, working_set: usize) -> Self {
        let (mut users, mut groups): (Vec<_>, Vec<_>) =
            (site.users.iter().collect(), site.groups.iter().collect());
        let mut random = fastrand::Rng::with_seed(2);
        random.shuffle(&mut users);
        random.shuffle(&mut groups);
        Self {
            users,
            groups,
            memberships: site.memberships(),
            working_set,
        }
    }

    pub fn working_set(&self, contender: Contender, call: Call) -> Vec<Key> {
        let keys: Vec<_> = match call {
            Call::Echo => vec![
                Key {
                    id: 1,
                    ..Key::name(ECHO_SOCKET)
                }
                .expecting(&Answer::ids([1])),
            ],
            Call::GroupById | Call::GroupByName => self
                .groups
                .iter()
                .take(self.working_set)
                .map(|group| group_key(group))
                .collect(),
            Call::UserById | Call::UserByName => self.users[..self.working_set]
                .iter()
                .map(|it| user_key(it))
                .collect(),
            Call::GroupsOfUser => self.users[..self.working_set]
                .iter()
                .map(|user| self.groups_key(user))
                .collect(),
        };
        as_answered_by(contender, call, keys)
    }

    /// But for the spare one.
    pub fn all_users(&self, contender: Contender) -> Vec<Key> {
        let users = &self.users[..self.users.len() - 1];
        as_answered_by(
            contender,
            Call::UserById,
            users.iter().map(|user| user_key(user)).collect(),
        )
    }

    /// One user of the working set.
    pub fn known_user(&self, contender: Contender, index: usize) -> Vec<Key> {
        as_answered_by(
            contender,
            Call::UserById,
            vec![user_key(self.users[index % self.working_set])],
        )
    }

    /// The users outside the working set are dealt into `shares`, each no larger than the working
    /// set.
    pub fn new_users(&self, contender: Contender, share: usize, shares: usize) -> Vec<Key> {
        let rest = self.users[self.working_set..self.users.len() - 1]
            .iter()
            .skip(share)
            .step_by(shares);
        as_answered_by(
            contender,
            Call::UserById,
            rest.take(self.working_set)
                .map(|user| user_key(user))
                .collect(),
        )
    }

    /// A user that no other scenario asks a cache for.
    pub fn spare_user(&self) -> Key {
        Key::id(self.users[self.users.len() - 1].uid)
    }

    pub fn is_spare_user(&self, key: &Key) -> bool {
        key.expected == user_key(self.users[self.users.len() - 1]).expected
    }

    /// What an enumeration of users must add up to.
    pub fn digest_of_users(&self) -> u64 {
        self.users
            .iter()
            .fold(0, |sum, user| sum.wrapping_add(user_answer(user).digest()))
    }

    fn groups_key(&self, user: &User) -> Key {
        let gids = self.memberships[user.name.as_str()].iter().copied();
        Key {
            id: user.gid,
            ..Key::name(&user.name)
        }
        .expecting(&Answer::ids(gids))
    }
}

pub fn unknown_users() -> Vec<Key> {
    let key = |id| {
        Key {
            id,
            ..Key::name(&format!("x{id}"))
        }
        .expecting(&Answer::Absent)
    };
    (FIRST_UNKNOWN_ID..FIRST_UNKNOWN_ID + UNKNOWN_KEYS)
        .map(key)
        .collect()
}

/// An unknown id that no other scenario asks for.
pub fn spare_unknown_user() -> Key {
    Key::id(FIRST_UNKNOWN_ID + UNKNOWN_KEYS)
}

pub fn user_key(user: &User) -> Key {
    Key {
        id: user.uid,
        ..Key::name(&user.name)
    }
    .expecting(&user_answer(user))
}

fn user_answer(user: &User) -> Answer<'_> {
    let [name, gecos, home, shell] =
        [&user.name, &user.gecos, &user.home, &user.shell].map(|text| text.as_bytes());
    Answer::User {
        name,
        uid: user.uid,
        gid: user.gid,
        gecos,
        home,
        shell,
    }
}

fn group_key(group: &Group) -> Key {
    let answer = Answer::group(
        group.name.as_bytes(),
        group.gid,
        group.members.iter().map(|name| name.as_bytes()),
    );
    Key {
        id: group.gid,
        ..Key::name(&group.name)
    }
    .expecting(&answer)
}

/// The module that does no work has one answer for all keys: see floor.c.
fn as_answered_by(contender: Contender, call: Call, keys: Vec<Key>) -> Vec<Key> {
    if contender != Contender::Floor {
        return keys;
    }
    let user = User {
        gecos: "User 12345,Room 345,555-0100".to_owned(),
        ..User::new("u012345", 112_345, 702_345)
    };
    let fixed = |key: Key| {
        let answer = match call {
            Call::GroupsOfUser => Answer::ids((1..=5).chain([key.id])),
            Call::GroupById | Call::GroupByName => {
                Answer::group(b"g002345", user.gid, [user.name.as_bytes(); 55])
            }
            _ => user_answer(&user),
        };
        key.expecting(&answer)
    };
    keys.into_iter().map(fixed).collect()
}
