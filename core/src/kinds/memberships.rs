//! Each member's list of gids, from which `initgroups` is answered.

use std::borrow::Cow;

use nsswarm_proto::record::Record;
use nsswarm_proto::{Key, Part, Table};

use super::fields::{Fields, Value};
use super::{Counter, Kind, List, Made, Order, Shown};
use crate::change::Subject;
use crate::payload::Payload;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Table(Table::Members),
    is_served: |_| true,
    made: Made::WithMembership,
    order: Order::AsUsers,
    list: Some(List::in_extra(|record| {
        record.extra().chunks(size_of::<u32>()).collect()
    })),
    shown: Some(Shown::detail(Subject::User, fields)),
    counters: &[Counter::of("memberships", count)],
};

fn count(snapshot: &Payload) -> usize {
    let lists = snapshot.records(Table::Members);
    lists
        .map(|list| list.extra().len() / size_of::<u32>())
        .sum()
}

fn fields<'a>(record: Record<'a>, snapshot: &'a Payload) -> Option<Fields<'a>> {
    let name = |gid| match snapshot.find(Table::Groups, Key::Id(gid)) {
        Some(group) => Cow::Borrowed(group.name()),
        None => Cow::Owned(gid.to_string().into_bytes()),
    };
    Some(vec![(
        "groups",
        Value::Many(record.gids().map(name).collect()),
    )])
}
