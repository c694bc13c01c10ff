//! A made-up directory that answers as an LDAP source does.

use std::collections::BTreeMap;

use crate::account_key::AccountKey;
use crate::entries::{Body, Entry, EntryKind, Group, Login, User};
use crate::fetched::{Fetched, Update};
use crate::pipeline::StoredSource;
use crate::sync::SyncKind;

#[derive(Clone, Default)]
pub struct UserRow {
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
pub struct GroupRow {
    version: u64,
    /// What is added to the usual gid.
    pub shift: u32,
    pub names: Vec<String>,
    pub member_dns: Vec<String>,
}

#[derive(Clone)]
pub struct Directory {
    server: &'static str,
    clock: u64,
    shows_versions: bool,
    pub users: BTreeMap<u8, UserRow>,
    pub groups: BTreeMap<u8, GroupRow>,
}

pub fn user_dn(number: u8, unit: u8) -> String {
    format!("uid=u{number},ou={unit}")
}

impl Directory {
    /// So many users, and a group that holds them all.
    pub fn of(users: u8) -> Self {
        let mut directory = Self {
            server: "provider",
            clock: 0,
            shows_versions: true,
            users: BTreeMap::new(),
            groups: BTreeMap::new(),
        };
        for number in 0..users {
            directory.add_user(number);
        }
        directory.set_members(0, &Vec::from_iter(0..users));
        directory
    }

    pub fn named(self, server: &'static str) -> Self {
        Self { server, ..self }
    }

    pub fn unstamped(self) -> Self {
        Self {
            shows_versions: false,
            ..self
        }
    }

    pub fn add_user(&mut self, number: u8) {
        self.edit_user(number, |_| {});
    }

    pub fn edit_user(&mut self, number: u8, edit: impl FnOnce(&mut UserRow)) {
        self.clock += 1;
        let row = self.users.entry(number).or_insert(UserRow {
            born: self.clock,
            uid: number,
            ..UserRow::default()
        });
        row.version = self.clock;
        edit(row);
    }

    pub fn delete_user(&mut self, number: u8) {
        self.users.remove(&number);
    }

    pub fn edit_group(&mut self, number: u8, edit: impl FnOnce(&mut GroupRow)) {
        self.clock += 1;
        let row = self.groups.entry(number).or_default();
        row.version = self.clock;
        edit(row);
    }

    pub fn set_members(&mut self, group: u8, members: &[u8]) {
        self.edit_group(group, |row| {
            row.names = members.iter().map(|number| format!("u{number}")).collect()
        });
    }

    pub fn answer(&self, kind: &SyncKind, known: &StoredSource) -> Update {
        match kind {
            SyncKind::Full => Update::All(self.read(|_, _| true)),
            SyncKind::Incremental => Update::Some(
                self.read(|version, _| version > known.progress.sync_cookie.parse().unwrap()),
            ),
            SyncKind::Lookup(key) => {
                let is_wanted = |name: &[u8]| *key == AccountKey::User(name.into());
                let mut found =
                    self.read(|_, names| names.iter().any(|name| is_wanted(name.as_bytes())));
                found.sync_cookie = None;
                for held in known
                    .replica
                    .as_ref()
                    .unwrap()
                    .entries
                    .of_kind(EntryKind::User)
                {
                    if is_wanted(held.names().0)
                        && !found
                            .entries
                            .packed()
                            .any(|entry| entry.key() == held.key())
                    {
                        found.deleted.push(held.key().into());
                    }
                }
                Update::Some(found)
            }
        }
    }

    /// `wanted` is given an entry's version, and the user's name or the group's members.
    pub fn read(&self, wanted: impl Fn(u64, &[String]) -> bool) -> Fetched {
        let mut fetched = Fetched {
            sync_cookie: Some(self.clock.to_string()),
            server: self.server.into(),
            ..Fetched::default()
        };
        let shown = |version| if self.shows_versions { version } else { 0 };
        for (&number, row) in &self.users {
            let name = format!("u{number}");
            if !wanted(row.version, std::slice::from_ref(&name)) {
                continue;
            }
            let key = format!("user {}", row.born);
            let uid = (1000 + u32::from(row.uid)).to_string();
            let normalised_dn = user_dn(number, row.unit);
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
            let entry = Entry {
                key: key.as_bytes(),
                origin: name.as_bytes(),
                normalised_dn: normalised_dn.as_bytes(),
                rank: 0,
                version: shown(row.version),
                body,
            };
            fetched.entries.push(&entry);
            fetched
                .hashes
                .extend(row.password.clone().map(|hash| (key.into(), hash.into())));
        }
        for (&number, row) in self
            .groups
            .iter()
            .filter(|(_, row)| wanted(row.version, &row.names))
        {
            let name = format!("g{number}");
            let gid = (500 + u32::from(number) + row.shift).to_string();
            let key = name.as_bytes();
            let body = Body::Group(Group {
                name: key,
                gid: Some(gid.as_bytes()),
                members: row.names.iter().map(String::as_bytes).collect(),
                member_dns: row.member_dns.iter().map(String::as_bytes).collect(),
                ..Group::default()
            });
            fetched.entries.push(&Entry {
                key,
                origin: key,
                normalised_dn: key,
                rank: 0,
                version: shown(row.version),
                body,
            });
        }
        fetched
    }
}
