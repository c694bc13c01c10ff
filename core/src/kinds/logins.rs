//! What decides a login: the account flags, which are what the directory says against a user, and
//! the access lists. `nsswarm_proto::login` reads these records.

use nsswarm_proto::login::AccountFlags;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::{Count, Kind, Made, Shown};
use crate::clock::date;
use crate::entries::Packed;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

pub(super) const FLAGS: Kind = Kind {
    is_served: |rules| rules.logins,
    shown: Shown::OfUser(fields),
    is_detail: true,
    counters: &[
        ("disabled_users", Count::Matching(is_disabled)),
        ("expiring_users", Count::Matching(expires)),
        ("filtered_out_users", Count::Matching(is_filtered_out)),
    ],
    ..Kind::plain(Part::Section(Section::Logins), Made::ForEachUser(write))
};

pub(super) const ACCESS: Kind = Kind {
    is_served: |rules| rules.logins,
    ..Kind::plain(
        Part::Section(Section::Access),
        Made::Whole(None, write_access),
    )
};

/// Writes the lists of `[access]`, so that they bind the nodes of a head, and the search scope,
/// which those nodes compare with their old tool's.
fn write_access(_: &[Packed], judge: &Judge, writer: &mut Writer, _: &mut Findings) {
    judge.rules.access.write(writer);
    if let Some(scope) = &judge.rules.search_scope {
        scope.write(writer);
    }
}

/// Writes a record for a user who has a flag, a lock or an expiry date.
fn write(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    let login = user.raw.login;
    // A time before 1970 is as much in the past as 1970 is.
    let seconds = |time: i64| u64::try_from(time).unwrap_or(0);
    let flags = AccountFlags {
        disabled: login.disabled,
        filtered_out: login.filtered_out,
        locked_until: login.locked_until.max(login.starts).map(seconds),
        expires: login.expires.map(seconds),
    };
    if flags != AccountFlags::default() {
        let part = flags.write(user.name, user.uid, writer);
        user.write_aliases(part, writer);
    }
}

fn expires(record: Record) -> bool {
    AccountFlags::read(record).is_ok_and(|flags| flags.expires.is_some())
}

fn is_filtered_out(record: Record) -> bool {
    AccountFlags::read(record).is_ok_and(|flags| flags.filtered_out)
}

/// A lock counts if only an admin can lift it. One that ends by itself comes and goes too often
/// for the guard.
fn is_disabled(record: Record) -> bool {
    AccountFlags::read(record)
        .is_ok_and(|flags| flags.disabled || flags.locked_until == Some(i64::MAX as u64))
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let flags = AccountFlags::read(record).ok()?;
    let texts = [
        ("disabled", flags.disabled.then(|| "yes".into())),
        ("filtered_out", flags.filtered_out.then(|| "yes".into())),
        ("locked_until", flags.locked_until.map(date)),
        ("expires", flags.expires.map(date)),
    ];
    let if_set = |(name, text): (_, Option<_>)| Some((name, Value::One(text?)));
    Some(texts.into_iter().filter_map(if_set).collect())
}
