//! The records of a snapshot or of a sidecar: a large base, and a small overlay with what has
//! changed since the base was made.

mod base;
mod overlay;
pub(crate) mod slots;
mod sum;

use std::fmt;
use std::sync::{Arc, OnceLock};

use bincode::{Decode, Encode};
use nsswarm_proto::record::{Record, Records};
use nsswarm_proto::snapshot::{Assembly, Layer, Snapshot, Sum, TooLarge, Writer};
use nsswarm_proto::{Damaged, Key, Part, Table};

use self::base::records_of;
pub use self::base::{Base, checksum};
pub(crate) use self::overlay::NewSlots;
pub use self::overlay::{LEAST_FOLD_SIZE, fold_size};
use self::slots::Slot;
use self::sum::SlotSum;
use crate::access::Memo;
use crate::account_key::AccountKey;
use crate::kinds::Counts;

/// Equal records have an equal id on every node, however they are split between base and overlay.
pub type PayloadId = blake3::Hash;

/// A payload whose table of contents is known to be readable.
pub struct Payload {
    base: Arc<Base>,
    overlay: Option<Vec<u8>>,
    pub id: PayloadId,
    /// What the kinds count in it. An edit works them out from those of the payload before.
    pub(crate) counts: OnceLock<Counts>,
    /// What the judges of logins have read of it.
    pub(crate) memo: Memo,
}

/// What there is to know of a payload besides its records.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Shape {
    folds_case: bool,
    /// A payload of 0.1.0 or 0.2.0 has none. Its id is the hash of its bytes, so it takes no overlay.
    has_sum: bool,
    /// A bit for each part that it serves, by `Part::place`.
    parts: u32,
}

impl Shape {
    fn of(layer: Layer) -> Self {
        let served = Part::all().filter(|&part| matches!(layer.part(part), Ok(Some(_))));
        Self {
            folds_case: layer.folds_case(),
            has_sum: layer.sum().is_some(),
            parts: served.map(|part| 1 << part.place()).sum(),
        }
    }

    /// A payload of this shape with no records yet.
    fn assembly<'a>(self, sum: Option<Sum>) -> Assembly<'a> {
        let mut assembly = Assembly::new(self.folds_case);
        assembly.sum = sum;
        for part in Part::all().filter(|&part| self.serves(part)) {
            assembly.append(part, &[]);
        }
        assembly
    }

    fn serves(self, part: Part) -> bool {
        self.parts & (1 << part.place()) != 0
    }
}

impl Payload {
    /// Takes a whole payload, or an overlay that its base follows.
    pub fn new(mut bytes: Vec<u8>) -> Result<Self, Damaged> {
        let base_size = nsswarm_proto::snapshot::Overlay::split_off(&bytes)?.map(|it| it.1.len());
        let overlay = base_size.map(|size| bytes.drain(..bytes.len() - size).collect());
        Self::layered(Arc::new(Base::owned(bytes)?), overlay)
    }

    pub fn whole(base: Arc<Base>) -> Self {
        Self::layered(base, None).expect("a base can be read")
    }

    /// `overlay` must have been made for this base.
    pub fn layered(base: Arc<Base>, overlay: Option<Vec<u8>>) -> Result<Self, Damaged> {
        let snapshot = Snapshot::layered(base.bytes(), overlay.as_deref())?;
        let mut has_cuts = false;
        for part in Part::all() {
            snapshot.runs(part)?.try_for_each(|run| run.map(drop))?;
            has_cuts |= snapshot.runs(part)?.nth(1).is_some();
        }
        let top = snapshot.overlay.map_or(snapshot.base, |it| it.layer);
        let shape = Shape::of(snapshot.base);
        Ok(Self {
            id: top.sum().map_or(base.hash, |sum| sum::id(sum, shape)),
            overlay: overlay.filter(|_| has_cuts),
            base,
            counts: OnceLock::new(),
            memo: Memo::default(),
        })
    }

    /// Makes a payload of records, with its indexes and its sum.
    pub fn assemble(mut assembly: Assembly) -> Result<Self, TooLarge> {
        assembly.sum = Some(Sum::default());
        let mut bytes = assembly.finish()?;
        let layer = Layer::open(&bytes).expect("it was just assembled");
        let sum = SlotSum::of(layer);
        *bytes.last_chunk_mut().expect("it ends in its sum") = sum.bytes();
        Ok(Self::new(bytes).expect("it was just assembled"))
    }

    /// Makes a payload of all that was written.
    pub fn of(writer: &Writer) -> Result<Self, TooLarge> {
        Self::assemble(writer.assembly()?)
    }

    pub fn base(&self) -> &Arc<Base> {
        &self.base
    }

    pub fn overlay(&self) -> Option<&[u8]> {
        self.overlay.as_deref()
    }

    /// The size of the base and the overlay together.
    pub fn size(&self) -> usize {
        self.base.bytes().len() + self.overlay().map_or(0, <[u8]>::len)
    }

    pub fn snapshot(&self) -> Snapshot<'_> {
        Snapshot::layered(self.base.bytes(), self.overlay()).expect("`layered` opened it")
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape::of(self.base.layer())
    }

    fn sum(&self) -> Option<&Sum> {
        let snapshot = self.snapshot();
        snapshot.overlay.map_or(snapshot.base, |it| it.layer).sum()
    }

    pub fn serves(&self, part: impl Into<Part>) -> bool {
        self.shape().serves(part.into())
    }

    /// The bytes of a part's records and aliases, in order. No slot is split between two runs.
    pub fn runs(&self, part: Part) -> impl Iterator<Item = &[u8]> {
        let runs = self.snapshot().runs(part).into_iter().flatten();
        runs.flatten().filter(|run| !run.is_empty())
    }

    pub(crate) fn slots(&self, part: Part) -> impl Iterator<Item = Slot<'_>> {
        self.runs(part).flat_map(move |run| slots::slots(part, run))
    }

    /// The records of a table or section, without the aliases. There are none for a section that is
    /// not served.
    pub fn records(&self, part: impl Into<Part>) -> impl Iterator<Item = Record<'_>> {
        self.runs(part.into()).flat_map(Records).flatten()
    }

    /// The records of a table that have this id.
    pub(crate) fn sharers(&self, table: Table, id: u32) -> impl Iterator<Item = Record<'_>> {
        let first = self.find(table, Key::Id(id));
        let rest = first.map_or(&[][..], |first| self.bytes_from(table.into(), first));
        Records(rest).flatten().take_while(move |it| it.id() == id)
    }

    /// The aliases of a record, which must be one of this part.
    pub(crate) fn aliases_of<'a>(&'a self, part: Part, record: Record<'a>) -> Vec<&'a [u8]> {
        let first = with_aliases(self.bytes_from(part, record)).next();
        first.map(|(_, aliases)| aliases).unwrap_or_default()
    }

    /// The bytes from a record on, in the base or the overlay, whichever has it.
    fn bytes_from(&self, part: Part, first: Record) -> &[u8] {
        let start = first.bytes().as_ptr();
        let overlay = self.snapshot().overlay;
        let own = overlay.map(|overlay| records_of(overlay.layer, part));
        let own = own.filter(|records| records.as_ptr_range().contains(&start));
        let all = own.unwrap_or(self.base.records(part));
        &all[start.addr() - all.as_ptr().addr()..]
    }

    /// A part's records, each with its aliases.
    pub fn records_with_aliases(
        &self,
        part: impl Into<Part>,
    ) -> impl Iterator<Item = (Record<'_>, Vec<&[u8]>)> {
        self.runs(part.into()).flat_map(with_aliases)
    }

    /// The record whose own name this is, and not an alias or another spelling.
    pub(crate) fn exactly_named(&self, part: impl Into<Part>, name: &[u8]) -> Option<Record<'_>> {
        self.named(part, name)
            .filter(|record| record.name() == name)
    }

    /// The record with this name in a table or a section.
    pub fn named(&self, part: impl Into<Part>, name: &[u8]) -> Option<Record<'_>> {
        self.snapshot().find_in(part.into(), Key::Name(name)).ok()?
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
