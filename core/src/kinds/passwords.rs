//! Password hashes. They are in a secret sidecar, and never in a delta, the history or a bundle.

use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::{Counter, Kind, Made, Order};
use crate::edition::Sidecar;
use crate::entries::{Hashes, NO_AGEING};
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::users::User;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::Hashes),
    part: Part::Table(Table::Shadow),
    is_served: |rules| rules.accounts.shadow,
    made: Made::ForEachUser(write),
    order: Order::ById,
    list: None,
    shown: None,
    counters: &[Counter::of_detail("passwords", |hashes| {
        hashes.snapshot().count(Table::Shadow)
    })],
};

/// The record carries the entry's key, by which the hash finds its entry again after a restart.
fn write(user: &User, writer: &mut Writer, _findings: &mut Findings) {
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
