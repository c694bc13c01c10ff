//! Shadow lines. Every user may read their ageing fields. The password hashes are in a secret
//! sidecar, and never in a delta, the history or a bundle.

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Count, Kind, Made, Shown};
use crate::edition::Sidecar;
use crate::entries::{Hashes, NO_AGEING};
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::users::User;

pub(super) const AGEING: Kind = Kind {
    is_served: |rules| rules.accounts.shadow,
    shown: Shown::OfUser(ageing_fields),
    is_detail: true,
    counters: &[
        ("shadow", Count::Records),
        ("expiry_dates", Count::Matching(has_expiry_date)),
    ],
    ..Kind::plain(Part::Table(Table::Shadow), Made::ForEachUser(write_ageing))
};

pub(super) const HASHES: Kind = Kind {
    sidecar: Some(Sidecar::Hashes),
    is_served: |rules| rules.accounts.shadow,
    is_detail: true,
    counters: &[("passwords", Count::Records)],
    ..Kind::plain(Part::Table(Table::Shadow), Made::ForEachUser(write_hash))
};

fn write_ageing(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(ageing) = user.ageing {
        let part = writer.shadow(user.name, user.uid, b"*", ageing, b"");
        user.write_aliases(part, writer);
    }
}

fn has_expiry_date(record: Record) -> bool {
    /// The place of the account's last day among a shadow line's numbers.
    const EXPIRY: usize = 5;
    record.shadow().is_ok_and(|line| line.ageing[EXPIRY] >= 0)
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
fn write_hash(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(hash) = user.password {
        writer.shadow(user.name, user.uid, hash, NO_AGEING, user.entry.key());
    }
}

/// The hashes in the sidecar, by their entries' keys.
pub fn hashes_in(sidecar: &Payload) -> Hashes {
    let mut hashes = Hashes::new();
    for record in sidecar.records(Table::Shadow) {
        if let Ok(shadow) = record.shadow() {
            hashes.insert(shadow.tag.to_vec(), record.string(shadow.password).to_vec());
        }
    }
    hashes
}
