//! Users, groups with their member lists, and each member's list of gids, from which `initgroups`
//! is answered. `tables` says which entries become users and groups.

use std::borrow::Cow;

use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Part, Table};

use super::fields::{Fields, Value};
use super::{Count, Kind, List, Made, Shown};
use crate::change::Subject;
use crate::payload::Payload;
use crate::tables::users;
use crate::text::printable;

pub(super) const USERS: Kind = Kind {
    shown: Shown::Main(Subject::User, user_fields),
    counters: &[("users", Count::Records)],
    ..Kind::plain(Part::Table(Table::Users), Made::ForEachUser(users::write))
};

pub(super) const GROUPS: Kind = Kind {
    list: Some(List {
        items: members,
        write: |group, members, _, writer| {
            writer.group(group.name(), group.id(), members);
        },
    }),
    shown: Shown::Main(Subject::Group, group_fields),
    counters: &[("groups", Count::Records)],
    ..Kind::plain(Part::Table(Table::Groups), Made::WithMembership)
};

pub(super) const MEMBERSHIPS: Kind = Kind {
    list: Some(List::in_extra(|list| list.extra().chunks(GID).collect())),
    shown: Shown::OfUser(membership_fields),
    counters: &[("memberships", Count::Sum(count_gids))],
    ..Kind::plain(Part::Table(Table::Members), Made::WithMembership)
};

/// The size of a gid in a member's list.
const GID: usize = size_of::<u32>();

fn count_gids(list: Record) -> usize {
    list.extra().len() / GID
}

/// The names in a group's record.
pub(crate) fn members(record: Record<'_>) -> Vec<&[u8]> {
    let Ok(group) = record.group() else {
        return Vec::new();
    };
    let starts = group.members().map_while(Result::ok);
    let with_lengths = starts.zip(record.extra());
    let names = with_lengths.map(|(start, &length)| &record.text()[start..][..length.into()]);
    names.collect()
}

fn user_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let user = record.user().ok()?;
    let text = |start| Value::One(printable(record.string(start)));
    Some(vec![
        ("uid", Value::One(user.uid.to_string())),
        ("gid", Value::One(user.gid.to_string())),
        ("gecos", text(user.gecos)),
        ("home", text(user.home)),
        ("shell", text(user.shell)),
    ])
}

fn group_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let members = members(record).into_iter().map(Into::into);
    Some(vec![
        ("gid", Value::One(record.id().to_string())),
        ("members", Value::Many(members.collect())),
    ])
}

fn membership_fields<'a>(record: Record<'a>, snapshot: &'a Payload) -> Option<Fields<'a>> {
    let name = |gid| match snapshot.find(Table::Groups, Key::Id(gid)) {
        Some(group) => Cow::Borrowed(group.name()),
        None => Cow::Owned(gid.to_string().into_bytes()),
    };
    let names = record.gids().map(name).collect();
    Some(vec![("groups", Value::Many(names))])
}
