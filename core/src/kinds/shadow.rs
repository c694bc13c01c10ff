//! The ageing fields of shadow lines, which every user may read. The hashes are in `passwords`.

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Counter, Kind, Made, Order, Shown};
use crate::change::Subject;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::users::User;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Table(Table::Shadow),
    is_served: |rules| rules.accounts.shadow,
    made: Made::ForEachUser(write),
    order: Order::ById,
    list: None,
    shown: Some(Shown::detail(Subject::User, fields)),
    counters: &[
        Counter::of_detail("shadow", |snapshot| {
            snapshot.snapshot().count(Table::Shadow)
        }),
        Counter::of_detail("expiry_dates", expiry_dates),
    ],
};

fn write(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(ageing) = user.ageing {
        let part = writer.shadow(user.name, user.uid, b"*", ageing, b"");
        user.write_aliases(part, writer);
    }
}

fn expiry_dates(snapshot: &Payload) -> usize {
    /// The place of the account's last day among a shadow line's numbers.
    const EXPIRY: usize = 5;
    let records = snapshot.records(Table::Shadow);
    let lines = records.filter_map(|record| record.shadow().ok());
    lines.filter(|line| line.ageing[EXPIRY] >= 0).count()
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    const NAMES: [&str; 7] = [
        "shadow_last_change",
        "shadow_min",
        "shadow_max",
        "shadow_warning",
        "shadow_inactive",
        "shadow_expire",
        "shadow_flag",
    ];
    let mut fields = Fields::new();
    for (name, number) in NAMES.into_iter().zip(record.shadow().ok()?.ageing) {
        if number >= 0 {
            fields.push((name, Value::One(number.to_string())));
        }
    }
    Some(fields)
}
