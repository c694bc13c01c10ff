//! Shadow records: the ageing fields, which every user may read, and the password hashes, which go in a sidecar.

use nsswarm_proto::snapshot::Writer;

use super::findings::Findings;
use super::users::User;
use crate::entries::NO_AGEING;

pub fn write_ageing(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(ageing) = user.ageing {
        let part = writer.shadow(user.name, user.uid, b"*", ageing, b"");
        user.write_aliases(part, writer);
    }
}

/// The record carries the entry's key, by which the hash finds its entry again after a restart.
pub fn write_hash(user: &User, writer: &mut Writer, _findings: &mut Findings) {
    if let Some(hash) = user.password {
        writer.shadow(user.name, user.uid, hash, NO_AGEING, user.entry.key());
    }
}
