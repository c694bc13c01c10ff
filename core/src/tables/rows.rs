//! The list of the tables that a build writes, beside the two of `membership`.

use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section, Table};

use super::findings::Findings;
use super::judge::Judge;
use super::users::{self, User};
use super::{Rules, automount, logins, netgroups, shadow, ssh_keys};
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Packed};

pub struct Row {
    /// The payload that holds the table. `None` is the snapshot.
    pub sidecar: Option<Sidecar>,
    pub part: Part,
    pub is_served: fn(&Rules) -> bool,
    pub made: Made,
}

pub enum Made {
    /// Each user has at most one record, whose id is their uid. A change redoes the records of the users that it touches.
    ForEachUser(fn(&User, &mut Writer, &mut Findings)),
    /// The table is made at once from all entries of this kind, and made again when one of them changes.
    /// With no kind, it follows from the rules alone.
    Whole(
        Option<EntryKind>,
        fn(&[Packed], &Judge, &mut Writer, &mut Findings),
    ),
}

pub const ROWS: [Row; 8] = [
    Row {
        sidecar: None,
        part: Part::Table(Table::Users),
        is_served: |_| true,
        made: Made::ForEachUser(users::write),
    },
    Row {
        sidecar: None,
        part: Part::Table(Table::Shadow),
        is_served: |rules| rules.accounts.shadow,
        made: Made::ForEachUser(shadow::write_ageing),
    },
    Row {
        sidecar: None,
        part: Part::Table(Table::Netgroups),
        is_served: |_| true,
        made: Made::Whole(Some(EntryKind::Netgroup), netgroups::write),
    },
    Row {
        sidecar: None,
        part: Part::Section(Section::Logins),
        is_served: |rules| rules.logins,
        made: Made::ForEachUser(logins::write_user),
    },
    Row {
        sidecar: None,
        part: Part::Section(Section::Access),
        is_served: |rules| rules.logins,
        made: Made::Whole(None, logins::write_lists),
    },
    Row {
        sidecar: Some(Sidecar::Hashes),
        part: Part::Table(Table::Shadow),
        is_served: |rules| rules.accounts.shadow,
        made: Made::ForEachUser(shadow::write_hash),
    },
    Row {
        sidecar: Some(Sidecar::SshKeys),
        part: Part::Section(Section::SshKeys),
        is_served: |rules| rules.accounts.ssh_keys,
        made: Made::ForEachUser(ssh_keys::write),
    },
    Row {
        sidecar: Some(Sidecar::Automount),
        part: Part::Section(Section::Automount),
        is_served: |rules| rules.automount,
        made: Made::Whole(Some(EntryKind::Automount), automount::write),
    },
];

pub fn served(rules: &Rules) -> impl Iterator<Item = &'static Row> {
    ROWS.iter().filter(|row| (row.is_served)(rules))
}
