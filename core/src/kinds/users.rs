//! Users: the lines of passwd. `tables::users` says which entries become users.

use nsswarm_proto::record::Record;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Counter, Kind, Made, Order, Shown};
use crate::change::Subject;
use crate::payload::Payload;
use crate::tables;
use crate::text::printable;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Table(Table::Users),
    is_served: |_| true,
    made: Made::ForEachUser(tables::users::write),
    order: Order::ById,
    list: None,
    shown: Some(Shown::main(Subject::User, fields)),
    counters: &[Counter::of("users", |snapshot| {
        snapshot.snapshot().count(Table::Users)
    })],
};

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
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
