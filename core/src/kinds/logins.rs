//! What decides a login: the users' permits, the rosters of groups, and the access rules. They are
//! in a sidecar that ordinary users cannot read. `crate::access` judges by them.

use std::borrow::Cow;

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value};
use super::{Count, Kind, List, Made, Shown};
use crate::access::{Permit, SharedRules};
use crate::clock::date;
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Packed};
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

pub(super) const PERMITS: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    shown: Shown::OfUser(fields),
    counters: &[
        (
            "disabled_users",
            Count::Matching(|it| Permit::read(it).is_disabled),
        ),
        (
            "expiring_users",
            Count::Matching(|it| Permit::read(it).expires.is_some()),
        ),
        (
            "filtered_out_users",
            Count::Matching(|it| Permit::read(it).is_filtered_out),
        ),
    ],
    ..Kind::plain(
        Part::Section(Section::Permits),
        Made::ForEachUser(write_permit),
    )
};

pub(super) const ROSTERS: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    list: Some(List::OF_LINES),
    ..Kind::plain(Part::Section(Section::Rosters), Made::WithMembership)
};

/// See `access::GroupSource`.
pub(super) const GROUP_SOURCES: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    ..Kind::plain(Part::Section(Section::GroupSources), Made::WithMembership)
};

/// A sidecar without the rules admits nobody.
pub(super) const RULES: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    is_served: |rules| rules.logins,
    ..Kind::plain(Part::Section(Section::Rules), Made::Whole(&[], write_rules))
};

fn write_rules(_: &[Packed], judge: &Judge, writer: &mut Writer, _: &mut Findings) {
    SharedRules::of(judge.rules).write(writer);
}

fn write_permit(user: &User, judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    let login = user.raw.login;
    // A time before 1970 is as much in the past as 1970 is.
    let seconds = |time: i64| u64::try_from(time).unwrap_or(0);
    let last_day = user.ageing.and_then(crate::entry::expiry);
    let owned = |values: &[&[u8]]| values.iter().map(|value| value.to_vec()).collect();
    let permit = Permit {
        is_disabled: login.disabled,
        is_filtered_out: login.filtered_out || judge.of(user.entry).rules.is_filter_new,
        starts: login.starts.map(seconds),
        locked_until: login.locked_until.map(seconds),
        expires: login.expires.into_iter().chain(last_day).min().map(seconds),
        hosts: owned(&user.raw.hosts),
        services: owned(&user.raw.services),
        primary_gid: user.overridden_gid(),
        source: judge
            .rules
            .later_source(user.entry.source())
            .map(String::from),
        original_name: user.raw.original_name.map(Vec::from),
        original_uid: user.raw.original_uid,
        hbac_name: super::hbac::other_name(user.entry, EntryKind::User, user.name, judge.rules)
            .map(Vec::from),
        ..Permit::default()
    };
    if permit != Permit::default() {
        permit.write(user.name, user.uid, writer);
    }
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let permit = Permit::read(record);
    let texts = [
        ("disabled", permit.is_disabled.then(|| "yes".into())),
        ("filtered_out", permit.is_filtered_out.then(|| "yes".into())),
        ("starts", permit.starts.map(date)),
        ("locked_until", permit.locked_until.map(date)),
        ("expires", permit.expires.map(date)),
    ];
    let if_set = |(name, text): (_, Option<_>)| Some((name, Value::One(text?)));
    let mut fields: Fields = texts.into_iter().filter_map(if_set).collect();
    for (name, values) in [("hosts", permit.hosts), ("services", permit.services)] {
        fields.push((
            name,
            Value::Many(values.into_iter().map(Cow::Owned).collect()),
        ));
    }
    Some(fields)
}
