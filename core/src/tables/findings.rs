//! What a build notices about entries: those that it leaves out, and those that clash.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::entries::Packed;
use crate::report::Skipped;
use crate::text::printable;

/// An entry can have a million bad members, and the first few say enough.
const MOST_FOR_AN_ENTRY: usize = 100;

/// Both parts go by `Entry::key`, so that an update can replace the findings about the entries that
/// it touches.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    skipped: BTreeMap<Box<[u8]>, Vec<Skipped>>,
    /// The entries that claim a name or an id which another claims too, winners and losers alike.
    contested: HashSet<Box<[u8]>>,
}

impl Findings {
    /// Notes that an entry is left out, in whole or in part.
    pub(crate) fn report(&mut self, entry: Packed, reason: impl AsRef<[u8]>) {
        let reports = self.skipped.entry(entry.key().into());
        let reports = reports.or_insert_with(|| Vec::with_capacity(1));
        if reports.len() < MOST_FOR_AN_ENTRY {
            reports.push(Skipped {
                entry: printable(entry.origin()),
                reason: printable(reason),
            });
        }
    }

    /// Notes that what is served of each of these two entries depends on the other.
    pub(crate) fn contest(&mut self, one: Packed, other: Packed) {
        self.contested.insert(one.key().into());
        self.contested.insert(other.key().into());
    }

    pub(crate) fn is_contested(&self, entry: Packed) -> bool {
        !self.contested.is_empty() && self.contested.contains(entry.key())
    }

    pub(crate) fn contested_keys(&self) -> impl Iterator<Item = &[u8]> {
        self.contested.iter().map(|key| &**key)
    }

    /// Whether `replace` with the same arguments would change anything.
    pub(crate) fn differs<'a>(
        &self,
        mut about: impl Iterator<Item = Packed<'a>>,
        newer: &Self,
    ) -> bool {
        about.any(|entry| self.skipped.get(entry.key()) != newer.skipped.get(entry.key()))
    }

    /// Takes the reports about these entries from `newer`. The same entries must be contested in
    /// both.
    pub(crate) fn replace<'a>(&mut self, about: impl Iterator<Item = Packed<'a>>, newer: Self) {
        for entry in about {
            self.skipped.remove(entry.key());
        }
        self.skipped.extend(newer.skipped);
    }

    /// Every report once, sorted.
    pub(crate) fn skipped(&self) -> Vec<Skipped> {
        let mut skipped: Vec<Skipped> = self.skipped.values().flatten().cloned().collect();
        skipped.sort_unstable();
        skipped.dedup();
        skipped
    }
}
