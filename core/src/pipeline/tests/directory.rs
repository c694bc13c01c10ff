//! A made-up directory that answers as an LDAP source does.

use std::collections::BTreeMap;

use crate::account_key::AccountKey;
use crate::entries::{Body, Entry, EntryKind, Group, Login, User};
use crate::fetched::{Fetched, Update};
use crate::pipeline::StoredSource;
use crate::sync::SyncKind;

#[derive(Clone, Default)]
pub(super) struct UserRow {
    version: u64,
    /// Stands for the UUID, which a user who is made again does not get back.
    born: u64,
    pub uid: u8,
    /// The container that the entry is in, which is part of its DN.
    pub unit: u8,
    pub expiry: Option<i64>,
    pub password: Option<String>,
    pub is_disabled: bool,
}

#[derive(Clone, Default)]
pub(super) struct GroupRow {
    version: u64,
    /// What is added to the usual gid.
    pub shift: u32,
    pub names: Vec<String>,
    pub member_dns: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Directory {
    server: &'static str,
    clock: u64,
    pub hides_versions: bool,
    pub users: BTreeMap<u8, UserRow>,
    pub groups: BTreeMap<u8, GroupRow>,
}

pub(super) fn user_dn(number: u8, unit: u8) -> String {
    format!("uid=u{number},ou={unit}")
}

impl Directory {
    /// So many users, and a group that holds them all.
    pub(super) fn of(users: u8) -> Self {
        let mut directory = Self::default().named("provider");
        for number in 0..users {
            directory.add_user(number);
        }
        directory.set_members(0, &Vec::from_iter(0..users));
        directory
    }

    pub(super) fn named(self, server: &'static str) -> Self {
        Self { server, ..self }
    }

    pub(super) fn add_user(&mut self, number: u8) {
        self.edit_user(number, |_| {});
    }

    pub(super) fn edit_user(&mut self, number: u8, edit: impl FnOnce(&mut UserRow)) {
        self.clock += 1;
        let row = self.users.entry(number).or_insert(UserRow {
            born: self.clock,
            uid: number,
            ..UserRow::default()
        });
        row.version = self.clock;
        edit(row);
    }

    pub(super) fn delete_user(&mut self, number: u8) {
        self.users.remove(&number);
    }

    /// Deletes every user from this number on.
    pub(super) fn shrink_to(&mut self, users: u8) {
        self.users.retain(|&number, _| number < users);
    }

    pub(super) fn edit_group(&mut self, number: u8, edit: impl FnOnce(&mut GroupRow)) {
        self.clock += 1;
        let row = self.groups.entry(number).or_default();
        row.version = self.clock;
        edit(row);
    }

    pub(super) fn set_members(&mut self, group: u8, members: &[u8]) {
        self.edit_group(group, |row| {
            row.names = members.iter().map(|number| format!("u{number}")).collect()
        });
    }

    pub(super) fn answer(&self, kind: &SyncKind, known: &StoredSource) -> Update {
        match kind {
            SyncKind::Full => Update::Full(self.read(|_, _| true)),
            SyncKind::Incremental => {
                let seen: u64 = known.progress.sync_cookie.parse().unwrap();
                Update::Some(self.read(|version, _| version > seen))
            }
            SyncKind::Lookup(key) => {
                let is_wanted = |name: &[u8]| *key == AccountKey::User(name.into());
                let mut found =
                    self.read(|_, names| names.iter().any(|it| is_wanted(it.as_bytes())));
                found.sync_cookie = None;
                let held = &known.replica.as_ref().unwrap().entries;
                for user in held.of_kind(EntryKind::User) {
                    let is_found = found.entries.packed().any(|it| it.key() == user.key());
                    if is_wanted(user.names().0) && !is_found {
                        found.deleted.push(user.key().into());
                    }
                }
                Update::Some(found)
            }
        }
    }

    /// `wanted` is given an entry's version, and the user's name or the group's members.
    pub(super) fn read(&self, wanted: impl Fn(u64, &[String]) -> bool) -> Fetched {
        let mut fetched = Fetched {
            sync_cookie: Some(self.clock.to_string()),
            server: self.server.into(),
            ..Fetched::default()
        };
        let mut push = |key: &str, origin: &str, dn: &str, version, body: Body| {
            fetched.entries.push(&Entry {
                origin: origin.as_bytes(),
                normalised_dn: dn.as_bytes(),
                version: if self.hides_versions { 0 } else { version },
                ..Entry::keyed(key.as_bytes(), body)
            });
        };
        for (&number, row) in &self.users {
            let name = format!("u{number}");
            if !wanted(row.version, std::slice::from_ref(&name)) {
                continue;
            }
            let key = format!("user {}", row.born);
            let uid = (1000 + u32::from(row.uid)).to_string();
            let body = Body::User(User {
                name: name.as_bytes(),
                uid: uid.as_bytes(),
                gid: b"100",
                ageing: row.expiry.map(|day| [-1, -1, -1, -1, -1, day, -1]),
                login: Login {
                    disabled: row.is_disabled,
                    ..Login::default()
                },
                ..User::default()
            });
            push(&key, &name, &user_dn(number, row.unit), row.version, body);
            if let Some(hash) = row.password.clone() {
                fetched.hashes.insert(key.into(), hash.into());
            }
        }
        for (&number, row) in &self.groups {
            if !wanted(row.version, &row.names) {
                continue;
            }
            let name = format!("g{number}");
            let gid = (500 + u32::from(number) + row.shift).to_string();
            let body = Body::Group(Group {
                name: name.as_bytes(),
                gid: Some(gid.as_bytes()),
                members: row.names.iter().map(String::as_bytes).collect(),
                member_dns: row.member_dns.iter().map(String::as_bytes).collect(),
                ..Group::default()
            });
            push(&name, &name, &name, row.version, body);
        }
        fetched
    }
}
