//! A directory with a provider, and a replica that lags behind it.
//!
//! Its edits are numbered. A user's gecos and SSH key both show the number of their last edit, so
//! the oracle can tell from an edition how far it has come.
//!
//! A site has two. The second also has entries that the first one's shadow.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use nsswarm_core::entries::{Body, Entry, Group, Login, User};
use nsswarm_core::{
    AccountKey, Coverage, Failure, Fetched, SourceId, SyncKind, SyncRequest, Update,
};

pub(super) const SOURCES: usize = 2;
/// The entries of the second directory that claim a name or a uid of the first. None may log in. The
/// first directory never loses `u0`.
pub(super) const SHADOWED: [(&str, u32); 4] = [
    ("u0", 7000),
    ("clash", 5000),
    ("u9", 7009),
    ("clash2", 5010),
];
pub(super) const USERS: u8 = 24;
/// The replica has every edit that is older than this.
pub(super) const LONGEST_LAG: Duration = Duration::from_mins(5);

/// The number of an edit, and of the state that it led to.
pub(super) type EditNumber = usize;

#[derive(Clone, Copy, Debug)]
pub(super) enum Edit {
    /// Makes the user, or replaces their key and password.
    PutUser(u8),
    /// As `PutUser`, and disables or enables the account.
    ToggleDisabled(u8),
    DeleteUser(u8),
    ToggleMember {
        group: u8,
        user: u8,
    },
    /// More than the guard lets through.
    DeleteMostUsers,
}

#[derive(Clone, Default)]
struct State {
    /// When each user was made, which stands for their UUID, and when they were last edited.
    users: BTreeMap<u8, (EditNumber, EditNumber)>,
    disabled: BTreeSet<u8>,
    groups: BTreeMap<u8, (EditNumber, BTreeSet<u8>)>,
}

pub(super) struct Directory {
    pub source: SourceId,
    /// By `EditNumber`, with the time of the edit.
    states: Vec<(SystemTime, Arc<State>)>,
    replicated: EditNumber,
    /// Whether it is like a watched OpenLDAP: it tells of deletions, and its servers' positions can
    /// be compared. Otherwise only a full sync shows a deletion, and a server that lags answers.
    pub has_positions: bool,
}

/// The name of a user of the first directory.
pub(super) fn name(user: u8) -> String {
    format!("u{user}")
}

/// The SSH key that a user has after an edit.
pub(super) fn ssh_key(edited: EditNumber) -> String {
    let key = [&[0, 0, 0, 11][..], b"ssh-ed25519", &[0, 0, 0, 32], &[7; 32]].concat();
    format!("ssh-ed25519 {} {edited}", BASE64_STANDARD.encode(key))
}

impl Directory {
    pub(super) fn name(&self, user: u8) -> String {
        match self.source {
            SourceId::FIRST => name(user),
            _ => format!("v{user}"),
        }
    }

    pub(super) fn new(source: SourceId, has_positions: bool, now: SystemTime) -> Self {
        let users = (0..USERS - 4).map(|user| (user, (0, 0))).collect();
        let groups = (0..3).map(|group| (group, (0, (0..8).collect()))).collect();
        Self {
            states: vec![(
                now,
                Arc::new(State {
                    users,
                    groups,
                    ..State::default()
                }),
            )],
            replicated: 0,
            source,
            has_positions,
        }
    }

    pub(super) fn latest(&self) -> EditNumber {
        self.states.len() - 1
    }

    pub(super) fn edit(&mut self, edit: Edit, now: SystemTime) {
        let number = self.states.len();
        let mut state = State::clone(&self.states[number - 1].1);
        match edit {
            Edit::PutUser(user) => state.users.entry(user).or_insert((number, 0)).1 = number,
            Edit::ToggleDisabled(user) => {
                state.users.entry(user).or_insert((number, 0)).1 = number;
                if !state.disabled.remove(&user) {
                    state.disabled.insert(user);
                }
            }
            // Somebody always stays, since a directory with no users is never accepted.
            Edit::DeleteUser(user) => state.users.retain(|&other, _| other != user || user == 0),
            Edit::DeleteMostUsers => state.users.retain(|&user, _| user < 4),
            Edit::ToggleMember { group, user } => {
                let (edited, members) = state.groups.entry(group).or_default();
                *edited = number;
                if !members.remove(&user) {
                    members.insert(user);
                }
            }
        }
        self.states.push((now, Arc::new(state)));
    }

    /// Lets the replica take `edits` more, and any that would otherwise lag too long.
    pub(super) fn replicate(&mut self, edits: usize, now: SystemTime) {
        let is_overdue = |(time, _): &(SystemTime, _)| *time + LONGEST_LAG <= now;
        let overdue = self.states.iter().rposition(is_overdue).unwrap_or(0);
        self.replicated = (self.replicated + edits).clamp(overdue, self.latest());
    }

    /// The first edit after `since` that deleted the user, and its time.
    pub(super) fn deletion(&self, user: u8, since: EditNumber) -> Option<(EditNumber, SystemTime)> {
        let mut later = self.states.iter().enumerate().skip(since);
        let (number, (time, _)) = later.find(|(_, (_, state))| !state.users.contains_key(&user))?;
        Some((number, *time))
    }

    /// The last edit of a user as of a state, if they exist and may log in then.
    pub(super) fn login(&self, user: u8, position: EditNumber) -> Option<EditNumber> {
        let state = &self.states[position].1;
        let (_, edited) = state.users.get(&user)?;
        (!state.disabled.contains(&user)).then_some(*edited)
    }

    /// What a server responds to a node with this sync cookie.
    pub(super) fn respond(
        &self,
        is_replica: bool,
        request: &SyncRequest,
        cookie: &str,
    ) -> Result<Update, Failure> {
        let position = if is_replica {
            self.replicated
        } else {
            self.latest()
        };
        let known: Option<EditNumber> = cookie.parse().ok();
        if self.has_positions && known > Some(position) && !request.is_forced {
            return Err(Failure::rejected("the server is behind"));
        }
        let mut fetched = match (&request.kind, known) {
            (SyncKind::Lookup(key), _) => self.read(position, |_, user| {
                user.is_some_and(|user| *key == AccountKey::User(self.name(user).into()))
            }),
            (SyncKind::Incremental, Some(known)) => self.changes(known, position),
            (SyncKind::Full | SyncKind::Incremental, _) => self.read(position, |_, _| true),
        };
        fetched.server = if is_replica { "replica" } else { "provider" }.into();
        Ok(match (&request.kind, known) {
            (SyncKind::Lookup(_), _) => Update::Some(fetched),
            (SyncKind::Incremental, Some(known)) => {
                fetched.sync_cookie = Some(known.max(position).to_string());
                Update::Some(fetched)
            }
            (SyncKind::Full | SyncKind::Incremental, _) => {
                fetched.sync_cookie = Some(position.to_string());
                Update::Full(fetched)
            }
        })
    }

    fn changes(&self, known: EditNumber, position: EditNumber) -> Fetched {
        let mut fetched = self.read(position, |edited, _| edited > known);
        fetched.coverage = Coverage::Partial;
        if self.has_positions {
            fetched.coverage = Coverage::Notified;
            let keys = |number: EditNumber| {
                let users = self.states[number].1.users.iter();
                BTreeSet::from_iter(users.map(|(&user, &(born, _))| user_key(user, born)))
            };
            let since = BTreeSet::from_iter((known..position).flat_map(keys));
            fetched.tells_of_deletions = true;
            fetched.deleted = since.difference(&keys(position)).cloned().collect();
        }
        fetched
    }

    /// The entries of one state. `is_wanted` is given an entry's last edit, and its user.
    pub(super) fn read(
        &self,
        position: EditNumber,
        is_wanted: impl Fn(EditNumber, Option<u8>) -> bool,
    ) -> Fetched {
        let state = &self.states[position].1;
        let mut fetched = Fetched::default();
        let mut push = |key: &[u8], name: &str, edited: EditNumber, body: Body| {
            let time = self.states[edited].0.duration_since(UNIX_EPOCH).unwrap();
            fetched.entries.push(&Entry {
                key,
                origin: name.as_bytes(),
                normalised_dn: name.as_bytes(),
                rank: 0,
                version: time.as_micros() as u64,
                body,
            });
        };
        for (name, uid) in SHADOWED {
            if self.source == SourceId::FIRST || !is_wanted(0, None) {
                continue;
            }
            let uid = uid.to_string();
            let body = Body::User(User {
                name: name.as_bytes(),
                uid: uid.as_bytes(),
                gid: b"4000",
                login: Login {
                    disabled: true,
                    ..Login::default()
                },
                ..User::default()
            });
            let key = format!("shadowed {name}");
            push(key.as_bytes(), &key, 0, body);
        }
        for (&user, &(born, edited)) in &state.users {
            if !is_wanted(edited, Some(user)) {
                continue;
            }
            let (name, uid) = (
                self.name(user),
                (5000 + 1000 * self.source.0 + usize::from(user)).to_string(),
            );
            let (gecos, ssh_key) = (edited.to_string(), ssh_key(edited));
            let body = Body::User(User {
                name: name.as_bytes(),
                uid: uid.as_bytes(),
                gid: b"4000",
                gecos: gecos.as_bytes(),
                ssh_keys: vec![ssh_key.as_bytes()],
                login: Login {
                    disabled: state.disabled.contains(&user),
                    ..Login::default()
                },
                ..User::default()
            });
            // Both directories use the same keys and DNs.
            push(&user_key(user, born), &self::name(user), edited, body);
            fetched
                .hashes
                .insert(user_key(user, born), format!("$6${edited}").into());
        }
        for (group, (edited, members)) in &state.groups {
            if !is_wanted(*edited, None) {
                continue;
            }
            let (own_name, gid) = (
                format!("g{}{group}", self.source.0),
                format!("40{}{group}", self.source.0),
            );
            let members = Vec::from_iter(members.iter().map(|&user| self.name(user)));
            let body = Body::Group(Group {
                name: own_name.as_bytes(),
                gid: Some(gid.as_bytes()),
                members: members.iter().map(String::as_bytes).collect(),
                ..Group::default()
            });
            push(own_name.as_bytes(), &own_name, *edited, body);
        }
        fetched
    }
}

fn user_key(user: u8, born: EditNumber) -> Vec<u8> {
    format!("{user} since {born}").into()
}
