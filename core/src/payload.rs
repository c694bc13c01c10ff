//! The bytes of a snapshot or of a sidecar.

use std::fmt;

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::{Assembly, Snapshot, TooLarge};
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

    /// The bytes of those records, aliases included. `None` for a section that is not served.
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

/// Shows the id alone, since the bytes may be secret.
impl fmt::Debug for Payload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "payload {}", self.id)
    }
}
