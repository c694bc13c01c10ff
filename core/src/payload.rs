//! The bytes of a snapshot or of a sidecar.

use std::fmt;

use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::snapshot::{Assembly, Snapshot, TooLarge, Writer};
use nsswarm_proto::{Damaged, Key, Part, Section, Table};

use super::account_key::AccountKey;

/// The BLAKE3 hash of a payload. Equal content has an equal id on every node.
pub type PayloadId = blake3::Hash;

/// Makes an empty buffer of at least this capacity, for a payload. The daemon gives it huge pages.
pub(crate) type Allocate = fn(usize) -> Vec<u8>;

/// A payload whose table of contents is known to be readable.
pub struct Payload {
    bytes: Vec<u8>,
    pub id: PayloadId,
}

impl Payload {
    pub fn new(bytes: Vec<u8>) -> Result<Self, Damaged> {
        let snapshot = Snapshot::open(&bytes)?;
        for part in Part::all() {
            snapshot.part(part)?;
        }
        Ok(Self {
            id: blake3::hash(&bytes),
            bytes,
        })
    }

    /// Makes a payload of records, with its indexes.
    pub fn assemble(assembly: &Assembly, allocate: Allocate) -> Result<Self, TooLarge> {
        let bytes = assembly.finish_in(allocate)?;
        Ok(Self::new(bytes).expect("a payload that was just assembled can be read"))
    }

    /// Makes a payload of all that was written.
    pub fn of(writer: &Writer) -> Result<Self, TooLarge> {
        Self::assemble(&writer.assembly()?, Vec::with_capacity)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::open(&self.bytes).expect("`new` opened it")
    }

    /// The records of a table or section, without the aliases. There are none for a section that is
    /// not served.
    pub fn records(&self, part: impl Into<Part>) -> impl Iterator<Item = Record<'_>> {
        let records = self.snapshot().part(part.into()).ok().flatten();
        records.into_iter().flatten().flatten()
    }

    /// The records of a table from `first` on, which must be one of them.
    pub(crate) fn records_from<'a>(
        &'a self,
        table: Table,
        first: Record<'a>,
    ) -> impl Iterator<Item = Record<'a>> {
        Records(self.bytes_from(table.into(), first)).flatten()
    }

    /// The aliases of a record, which must be one of this part.
    pub(crate) fn aliases_of<'a>(&'a self, part: Part, record: Record<'a>) -> Vec<&'a [u8]> {
        let first = with_aliases(self.bytes_from(part, record)).next();
        first.map(|(_, aliases)| aliases).unwrap_or_default()
    }

    fn bytes_from(&self, part: Part, first: Record) -> &[u8] {
        let all = self.part(part).unwrap_or_default();
        &all[first.bytes().as_ptr().addr() - all.as_ptr().addr()..]
    }

    /// A part's records, each with its aliases.
    pub fn records_with_aliases(
        &self,
        part: impl Into<Part>,
    ) -> impl Iterator<Item = (Record<'_>, Vec<&[u8]>)> {
        with_aliases(self.part(part.into()).unwrap_or_default())
    }

    /// The record whose own name this is, and not an alias or another spelling.
    pub(crate) fn exactly_named(&self, part: impl Into<Part>, name: &[u8]) -> Option<Record<'_>> {
        self.named(part, name)
            .filter(|record| record.name() == name)
    }

    /// The record with this name in a table or a section.
    pub fn named(&self, part: impl Into<Part>, name: &[u8]) -> Option<Record<'_>> {
        match part.into() {
            Part::Table(table) => self.find(table, Key::Name(name)),
            Part::Section(section) => self.find_in(section, name),
        }
    }

    /// The bytes of a part's records, aliases included. `None` for a section that is not served.
    pub fn part(&self, part: Part) -> Option<&[u8]> {
        Some(self.snapshot().part(part).ok()??.0)
    }

    pub fn find_in(&self, section: Section, name: &[u8]) -> Option<Record<'_>> {
        self.snapshot().section(section).ok()??.find(name).ok()?
    }

    pub fn find(&self, table: Table, key: Key) -> Option<Record<'_>> {
        self.snapshot().find(table, key).ok().flatten()
    }

    pub fn has(&self, key: &AccountKey) -> bool {
        let (table, key) = match key {
            AccountKey::User(name) => (Table::Users, Key::Name(name)),
            AccountKey::Uid(uid) => (Table::Users, Key::Id(*uid)),
            AccountKey::Group(name) => (Table::Groups, Key::Name(name)),
            AccountKey::Gid(gid) => (Table::Groups, Key::Id(*gid)),
        };
        self.find(table, key).is_some()
    }
}

fn with_aliases(mut rest: &[u8]) -> impl Iterator<Item = (Record<'_>, Vec<&[u8]>)> {
    std::iter::from_fn(move || {
        let record = Record::parse(rest).ok()?;
        rest = &rest[record.bytes().len()..];
        let mut aliases = Vec::new();
        while let Some(alias) = Record::parse(rest).ok().filter(Record::is_alias) {
            aliases.push(alias.name());
            rest = &rest[alias.bytes().len()..];
        }
        Some((record, aliases))
    })
}

/// Shows the id alone, since the bytes may be secret.
impl fmt::Debug for Payload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "payload {}", self.id)
    }
}
