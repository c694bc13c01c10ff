//! What an entry can be searched by.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use nsswarm_proto::name::{MAX_NAME, fold};

use crate::entry::{Body, EntryKind, Override, Target};
use crate::packed::Packed;

/// A short hash of a term in a role.
pub(super) type Tag = u32;
pub(super) const TAG_BITS: u32 = 30;

/// Which of an entry's terms a search looks at.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// Its key, its place, its names, its id, its SID and its anchor. For what is no account, its
    /// kind too, and the accounts that an override or a netgroup names.
    Own,
    /// The names and DNs of a group's members.
    Member,
    /// The SID of a user's primary group.
    Primary,
    GroupDn,
}

const ROLE_BITS: u32 = 2;

/// A term's tag, short of its role.
fn hash(term: impl Hash) -> Tag {
    (FixedState::default().hash_one(term) >> (u64::BITS - TAG_BITS + ROLE_BITS)) as Tag
}

/// The same for every spelling of a name.
fn hash_name(name: &[u8]) -> Tag {
    let is_folded = |byte: &u8| byte.is_ascii() && !byte.is_ascii_uppercase();
    if name.iter().all(is_folded) && name.len() <= MAX_NAME {
        return hash(name);
    }
    hash(fold(name, &mut [0; MAX_NAME]).unwrap_or_default())
}

fn tag(role: Role, hash: Tag) -> Tag {
    (role as Tag) << (TAG_BITS - ROLE_BITS) | hash
}

/// What a search looks for. Only hashes are kept, so the search also finds a few entries that have
/// none of the terms.
pub struct Terms(Vec<Tag>);

impl Terms {
    /// Keys, places, DNs and SIDs, which match byte for byte.
    pub fn of<'a>(terms: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(Vec::new()).and(terms)
    }

    pub fn and<'a>(mut self, terms: impl IntoIterator<Item = &'a [u8]>) -> Self {
        self.0.extend(terms.into_iter().map(hash));
        self
    }

    /// Adds names, which match in any case.
    pub fn and_names<'a>(mut self, names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        self.0.extend(names.into_iter().map(hash_name));
        self
    }

    /// Adds uids or gids. A user is found by their uid alone.
    pub fn and_ids(mut self, ids: impl IntoIterator<Item = u32>) -> Self {
        self.0.extend(ids.into_iter().map(hash));
        self
    }

    /// Each netgroup that names some account is found by this DN too.
    pub(crate) const ANY_ACCOUNT: &'static [u8] = b"";

    /// Finds FreeIPA's netgroups that name the users or groups at these DNs.
    pub(crate) fn of_netgroups_naming<'a>(dns: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self(dns.into_iter().map(|dn| hash((dn, "netgroup"))).collect())
    }

    pub(super) fn of_kind(kind: EntryKind) -> Self {
        Self(vec![hash((kind as u8, "kind"))])
    }

    pub(super) fn tags(&self, role: Role) -> impl Iterator<Item = Tag> {
        self.0.iter().map(move |&hash| tag(role, hash))
    }
}

/// The number in a uid or gid field, if it has one.
pub fn id_in(field: &[u8]) -> Option<u32> {
    str::from_utf8(field).ok()?.parse().ok()
}

pub(super) fn each_tag(entry: Packed, mut note: impl FnMut(Tag)) {
    let mut note = |role, hash| note(tag(role, hash));
    let (kind, place) = entry.place();
    note(Role::Own, hash(entry.key()));
    note(Role::Own, hash(place));
    let (name, aliases, id) = match entry.decode().body {
        Body::User(user) => {
            if !user.primary_sid.is_empty() {
                note(Role::Primary, hash(user.primary_sid));
            }
            if !user.anchor.is_empty() {
                note(Role::Own, hash(user.anchor));
            }
            (user.name, user.aliases, Some(user.uid))
        }
        Body::Group(group) => {
            for member in group.members {
                note(Role::Member, hash_name(member));
            }
            for dn in group.member_dns {
                note(Role::Member, hash(dn));
            }
            note(Role::GroupDn, hash(place));
            for term in [group.sid, group.anchor] {
                if !term.is_empty() {
                    note(Role::Own, hash(term));
                }
            }
            (group.name, group.aliases, group.gid)
        }
        other => {
            note(Role::Own, Terms::of_kind(kind).0[0]);
            return named_by(&other)
                .0
                .into_iter()
                .for_each(|it| note(Role::Own, it));
        }
    };
    for name in aliases.into_iter().chain([name]) {
        note(Role::Own, hash_name(name));
    }
    if let Some(id) = id.and_then(id_in) {
        note(Role::Own, hash(id));
    }
}

/// The terms for the accounts that an override or a netgroup names.
fn named_by(body: &Body) -> Terms {
    match body {
        Body::Override(Override {
            target: Target::Anchor(anchor),
            ..
        }) => Terms::of([*anchor]),
        Body::Object(object) if body.kind() == EntryKind::Netgroup => {
            let dns = object.values("memberUser");
            let any = dns.first().map(|_| Terms::ANY_ACCOUNT);
            Terms::of_netgroups_naming(dns.iter().copied().chain(any))
        }
        _ => Terms::of([]),
    }
}
