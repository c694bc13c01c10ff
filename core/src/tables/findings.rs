//! What a build notices about entries: those that it leaves out, in whole or in part.

use std::collections::BTreeMap;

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
    /// The forms of its names that an entry has lost to another account.
    lost_forms: BTreeMap<Box<[u8]>, Vec<Vec<u8>>>,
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

    /// Adds what another thread has noticed, as if it were reported now.
    pub(crate) fn append(&mut self, later: Self) {
        for (key, later) in later.skipped {
            let reports = self.skipped.entry(key).or_default();
            reports.extend(later);
            reports.truncate(MOST_FOR_AN_ENTRY);
        }
        for (key, later) in later.lost_forms {
            self.lost_forms.entry(key).or_default().extend(later);
        }
    }

    pub(crate) fn note_lost_form(&mut self, entry: Packed, form: Vec<u8>) {
        self.lost_forms
            .entry(entry.key().into())
            .or_default()
            .push(form);
    }

    /// The keys of the entries that have lost this form of a name.
    pub(crate) fn losers_of<'a>(&'a self, form: &[u8]) -> impl Iterator<Item = &'a [u8]> {
        let all = self.lost_forms.iter();
        all.filter(move |(_, lost)| lost.iter().any(|it| it == form))
            .map(|(key, _)| &**key)
    }

    /// Whether there is any report about the entry.
    pub(crate) fn has(&self, entry: Packed) -> bool {
        !self.skipped.is_empty() && self.skipped.contains_key(entry.key())
    }

    /// Whether `replace` with the same arguments would change anything.
    pub(crate) fn differs<'a>(
        &self,
        mut about: impl Iterator<Item = Packed<'a>>,
        newer: &Self,
    ) -> bool {
        about.any(|entry| {
            let key = entry.key();
            self.skipped.get(key) != newer.skipped.get(key)
                || self.lost_forms.get(key) != newer.lost_forms.get(key)
        })
    }

    /// Takes the reports about these entries from `newer`.
    pub(crate) fn replace<'a>(&mut self, about: impl Iterator<Item = Packed<'a>>, newer: Self) {
        for entry in about {
            self.skipped.remove(entry.key());
            self.lost_forms.remove(entry.key());
        }
        self.skipped.extend(newer.skipped);
        self.lost_forms.extend(newer.lost_forms);
    }

    /// Every report once, sorted.
    pub(crate) fn skipped(&self) -> Vec<Skipped> {
        let mut skipped: Vec<Skipped> = self.skipped.values().flatten().cloned().collect();
        skipped.sort_unstable();
        skipped.dedup();
        skipped
    }
}
