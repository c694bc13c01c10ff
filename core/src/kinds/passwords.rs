//! Shadow lines. Ordinary users see blank ones. The numbers are in the private sidecar. The password
//! hashes are in a secret one, and never in a delta, the history or a bundle.

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Count, Kind, Made, Shown};
use crate::edition::Sidecar;
use crate::entries::{Hashes, NO_AGEING};
use crate::merge::own_key;
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

/// The place of the account's last day among a shadow line's numbers.
pub(crate) const LAST_DAY: usize = 5;

pub(super) const BLANK_LINES: Kind = Kind {
    is_served: |rules| rules.any(|accounts| accounts.shadow),
    counters: &[("shadow", Count::Records)],
    ..Kind::plain(
        Part::Table(Table::Shadow),
        Made::ForEachUser(write_blank_line),
    )
};

pub(super) const AGEING: Kind = Kind {
    sidecar: Some(Sidecar::Logins),
    is_served: |rules| rules.any(|accounts| accounts.shadow),
    shown: Shown::OfUser(ageing_fields),
    counters: &[("expiry_dates", Count::Matching(has_expiry_date))],
    ..Kind::plain(Part::Table(Table::Shadow), Made::ForEachUser(write_ageing))
};

pub(super) const HASHES: Kind = Kind {
    sidecar: Some(Sidecar::Hashes),
    is_served: |rules| rules.any(|accounts| accounts.shadow),
    counters: &[("passwords", Count::Records)],
    ..Kind::plain(Part::Table(Table::Shadow), Made::ForEachUser(write_hash))
};

fn write_blank_line(user: &User, _judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    if user.ageing.is_some() {
        let part = writer.shadow(user.name, user.uid, b"*", NO_AGEING, b"");
        user.write_aliases(part, writer);
    }
}

fn write_ageing(user: &User, _judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(ageing) = user.ageing {
        writer.shadow(user.name, user.uid, b"*", ageing, b"");
    }
}

fn has_expiry_date(record: Record) -> bool {
    record.shadow().is_ok_and(|line| line.ageing[LAST_DAY] >= 0)
}

fn ageing_fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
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

/// The record carries the entry's key, by which the hash finds its entry again after a restart.
fn write_hash(user: &User, _judge: &Judge, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(hash) = user.password {
        writer.shadow(user.name, user.uid, hash, NO_AGEING, user.entry.key());
    }
}

/// The hashes of one source in the sidecar, by their entries' keys.
pub fn hashes_in(sidecar: &Payload, source: SourceId) -> Hashes {
    let mut hashes = Hashes::new();
    for record in sidecar.records(Table::Shadow) {
        if let Ok(shadow) = record.shadow()
            && let Some(key) = own_key(source, shadow.tag)
        {
            hashes.insert(key.to_vec(), record.string(shadow.password).to_vec());
        }
    }
    hashes
}
