//! The account flags: what the directory says against a user's logins. `nsswarm_proto::login`
//! reads these records.

use nsswarm_proto::login::AccountFlags;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::{Counter, Kind, Made, Order, Shown};
use crate::change::Subject;
use crate::clock::date;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::users::User;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Section(Section::Logins),
    is_served: |rules| rules.logins,
    made: Made::ForEachUser(write),
    order: Order::ById,
    list: None,
    shown: Some(Shown::detail(Subject::User, fields)),
    counters: &[
        Counter::of_detail("disabled_users", |snapshot| count(snapshot, is_disabled)),
        Counter::of_detail("expiring_users", |snapshot| {
            count(snapshot, |flags| flags.expires.is_some())
        }),
        Counter::of_detail("filtered_out_users", |snapshot| {
            count(snapshot, |flags| flags.filtered_out)
        }),
    ],
};

/// Writes a record for a user who has a flag, or a time at which a lock ends or the account expires.
fn write(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    let login = user.raw.login;
    // A time before 1970 is as much in the past as 1970 is.
    let seconds = |time: i64| u64::try_from(time).unwrap_or(0);
    let flags = AccountFlags {
        disabled: login.disabled,
        filtered_out: login.filtered_out,
        locked_until: login.locked_until.map(seconds),
        expires: login.expires.map(seconds),
    };
    if flags != AccountFlags::default() {
        let part = flags.write(user.name, user.uid, writer);
        user.write_aliases(part, writer);
    }
}

fn count(snapshot: &Payload, is_counted: fn(&AccountFlags) -> bool) -> usize {
    let records = snapshot.records(Section::Logins);
    let flags = records.filter_map(|record| AccountFlags::read(record).ok());
    flags.filter(is_counted).count()
}

/// A lock counts if only an admin can lift it. One that ends by itself comes and goes too often
/// for the guard.
fn is_disabled(flags: &AccountFlags) -> bool {
    flags.disabled || flags.locked_until == Some(i64::MAX as u64)
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let flags = AccountFlags::read(record).ok()?;
    let mut fields = Fields::new();
    for (name, is_set) in [
        ("disabled", flags.disabled),
        ("filtered_out", flags.filtered_out),
    ] {
        if is_set {
            fields.push((name, Value::One("yes".into())));
        }
    }
    for (name, time) in [
        ("locked_until", flags.locked_until),
        ("expires", flags.expires),
    ] {
        if let Some(seconds) = time {
            fields.push((name, Value::One(date(seconds))));
        }
    }
    Some(fields)
}
