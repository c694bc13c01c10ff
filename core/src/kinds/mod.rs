//! The kinds of record, one to a file. The builder, deltas, the guard, `changes`, `status` and the
//! metrics know a kind only by its `Kind`.

mod access;
pub mod automount;
mod counts;
pub(crate) mod fields;
mod groups;
mod logins;
mod memberships;
mod netgroups;
pub mod passwords;
mod shadow;
mod ssh_keys;
mod users;

use nsswarm_proto::Part;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;

pub use self::counts::{Counter, Counts};
use self::fields::FieldReader;
use crate::change::Subject;
use crate::edition::Sidecar;
use crate::entries::{EntryKind, Packed};
use crate::tables::Rules;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

/// Every kind, in the order in which `status` and `changes` show them.
pub(crate) const KINDS: &[Kind] = &[
    users::KIND,
    groups::KIND,
    memberships::KIND,
    shadow::KIND,
    netgroups::KIND,
    passwords::KIND,
    logins::KIND,
    access::KIND,
    ssh_keys::KIND,
    automount::KIND,
];

pub(crate) struct Kind {
    /// The payload that holds the records. `None` is the snapshot.
    pub sidecar: Option<Sidecar>,
    pub part: Part,
    pub is_served: fn(&Rules) -> bool,
    pub made: Made,
    pub order: Order,
    /// A record's list, if it has one that can be long.
    pub list: Option<List>,
    /// How `nsswarm changes` shows the records, if it does.
    pub shown: Option<Shown>,
    pub counters: &'static [Counter],
}

/// How the builder makes the records of a kind.
pub(crate) enum Made {
    /// Each user has at most one record. A change redoes those of the users that it touches.
    ForEachUser(fn(&User, &mut Writer, &mut Findings)),
    /// `tables::membership` makes the groups and the members' lists of gids together.
    WithMembership,
    /// All are made at once from the entries of this kind, and again when one of those changes.
    /// With no kind of entry, they follow from the rules alone.
    Whole(
        Option<EntryKind>,
        fn(&[Packed], &Judge, &mut Writer, &mut Findings),
    ),
}

/// The order in which the records of a kind are written.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    ById,
    ByName,
    /// One for each user, in the users' order, and then the non-directory members by name.
    AsUsers,
}

/// Takes a record's list apart and puts it together, so that a delta can hold single items.
pub(crate) struct List {
    pub items: fn(Record<'_>) -> Vec<&[u8]>,
    /// Writes the record again, with other items.
    pub write: fn(Record, &[&[u8]], Part, &mut Writer),
}

impl List {
    /// The extra bytes are lines of text.
    const OF_LINES: Self = Self::in_extra(|record| {
        let lines = record.extra().split_inclusive(|&byte| byte == b'\n');
        lines.collect()
    });

    /// The extra bytes are the items, end to end.
    const fn in_extra(items: fn(Record<'_>) -> Vec<&[u8]>) -> Self {
        Self {
            items,
            write: |record, items, part, writer| {
                writer.record(part, record.name(), record.id(), &items.concat());
            },
        }
    }
}

pub(crate) struct Shown {
    pub subject: Subject,
    /// Whether the subject exists exactly when it has a record of this kind.
    pub is_main: bool,
    pub fields: FieldReader,
}

impl Shown {
    const fn main(subject: Subject, fields: FieldReader) -> Self {
        Self {
            subject,
            is_main: true,
            fields,
        }
    }

    const fn detail(subject: Subject, fields: FieldReader) -> Self {
        Self {
            is_main: false,
            ..Self::main(subject, fields)
        }
    }
}

/// The kinds that these rules serve.
pub(crate) fn served(rules: &Rules) -> impl Iterator<Item = &'static Kind> {
    KINDS.iter().filter(|kind| (kind.is_served)(rules))
}

/// The kind whose records are in this part of this payload.
pub(crate) fn of_part(sidecar: Option<Sidecar>, part: Part) -> Option<&'static Kind> {
    KINDS
        .iter()
        .find(|kind| kind.sidecar == sidecar && kind.part == part)
}
