//! Groups with their member lists. `tables::groups` says which entries become groups.

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Counter, Kind, List, Made, Order, Shown};
use crate::change::Subject;
use crate::payload::Payload;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Table(Table::Groups),
    is_served: |_| true,
    made: Made::WithMembership,
    order: Order::ById,
    list: Some(List {
        items: members,
        write,
    }),
    shown: Some(Shown::main(Subject::Group, fields)),
    counters: &[Counter::of("groups", |snapshot| {
        snapshot.snapshot().count(Table::Groups)
    })],
};

fn members(record: Record<'_>) -> Vec<&[u8]> {
    let Ok(group) = record.group() else {
        return Vec::new();
    };
    let starts = group.members().flatten();
    starts.map(|start| record.string(start)).collect()
}

fn write(record: Record, members: &[&[u8]], _: Part, writer: &mut Writer) {
    writer.group(record.name(), record.id(), members);
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let members = members(record).into_iter().map(Into::into);
    Some(vec![
        ("gid", Value::One(record.id().to_string())),
        ("members", Value::Many(members.collect())),
    ])
}
