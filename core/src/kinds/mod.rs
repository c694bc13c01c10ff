//! The kinds of record. The builder, deltas, the guard, `changes`, `status` and the metrics know a
//! kind only by its `Kind`.

mod accounts;
pub mod automount;
mod counts;
pub(crate) mod fields;
pub(crate) mod hbac;
mod logins;
mod netgroups;
mod objects;
pub mod passwords;
pub mod ssh_keys;
pub mod subids;
pub mod sudo;

use nsswarm_proto::Part;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;

pub(crate) use self::accounts::members;
use self::counts::Count;
pub use self::counts::Counts;
use self::fields::FieldReader;
use crate::change::Subject;
use crate::edition::Sidecar;
use crate::entries::{Entries, EntryKind, Packed};
use crate::tables::Rules;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

/// Every kind, in the order in which `status` and `changes` show them.
pub(crate) const KINDS: &[Kind] = &[
    accounts::USERS,
    accounts::GROUPS,
    accounts::MEMBERSHIPS,
    passwords::BLANK_LINES,
    passwords::AGEING,
    netgroups::KIND,
    passwords::HASHES,
    logins::PERMITS,
    logins::ROSTERS,
    logins::RULES,
    logins::GROUP_SOURCES,
    hbac::RULES,
    hbac::HOSTS,
    ssh_keys::KIND,
    automount::KIND,
    sudo::KIND,
    subids::CLAIMS,
    subids::RANGES,
];

pub(crate) struct Kind {
    /// The payload that holds the records. `None` is the snapshot.
    pub sidecar: Option<Sidecar>,
    pub part: Part,
    pub is_served: fn(&Rules) -> bool,
    pub made: Made,
    /// A record's list, if it has one that can be long.
    pub list: Option<List>,
    pub shown: Shown,
    /// Each count, under its field in `status --json` and its label in the metrics.
    counters: &'static [(&'static str, Count)],
}

impl Kind {
    /// A kind that is always served, in the snapshot, and is neither shown nor counted.
    const fn plain(part: Part, made: Made) -> Self {
        Self {
            sidecar: None,
            part,
            is_served: |_| true,
            made,
            list: None,
            shown: Shown::Never,
            counters: &[],
        }
    }
}

/// How the builder makes the records of a kind.
pub(crate) enum Made {
    /// Each user has at most one record. A change redoes those of the users that it touches.
    ForEachUser(fn(&User, &Judge, &mut Writer, &mut Findings)),
    /// `tables::membership` makes the groups, the members' lists of gids and the rosters together.
    WithMembership,
    /// All are made at once from the entries of these kinds, and again when one of those changes.
    /// With no kind of entry, they follow from the rules alone.
    Whole(
        &'static [EntryKind],
        fn(&[Packed], &Judge, &mut Writer, &mut Findings),
    ),
    /// All are made at once from the entries of one kind, and from any others that those name.
    Linked {
        /// The only kind of entry that `write` may report on.
        kind: EntryKind,
        write: fn(&Entries, &Judge, &mut Writer, &mut Findings),
        /// Whether a change may alter them. It gets all entries, and the copies that went and came.
        is_reached: fn(&Entries, &[Packed], &[Packed]) -> bool,
    },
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
        let text = record.extra();
        // A roster may have a line for every user, and counting is quicker than growing the list.
        let mut lines = Vec::with_capacity(memchr::memchr_iter(b'\n', text).count());
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text) {
            lines.push(&text[start..=end]);
            start = end + 1;
        }
        lines.extend(Some(&text[start..]).filter(|rest| !rest.is_empty()));
        lines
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

/// How `nsswarm changes` shows the records of a kind.
#[derive(Clone, Copy)]
pub(crate) enum Shown {
    Never,
    /// The subject exists exactly when it has such a record.
    Main(Subject, FieldReader),
    /// The record adds fields to a user.
    OfUser(FieldReader),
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
