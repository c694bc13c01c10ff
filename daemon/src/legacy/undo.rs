//! The undo in an entry of `history`, which turns an edition back into the one before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use bincode::BorrowDecode;
use nsswarm_core::{Edition, Payload, Sidecar, shared_payloads};
use nsswarm_proto::Part;
use nsswarm_proto::snapshot::Assembly;

/// One payload of the earlier edition. An undo is a list of these, in bincode.
#[derive(BorrowDecode)]
struct Earlier<'a> {
    name: &'a str,
    folds_case: bool,
    /// By `Part::place`. `None` is a section that it did not serve.
    parts: Vec<Option<Vec<Edit<'a>>>>,
}

/// Puts `records` in the place of the `size` bytes that begin `at` this offset among the later
/// records.
#[derive(BorrowDecode)]
struct Edit<'a> {
    at: usize,
    size: usize,
    records: &'a [u8],
}

/// A payload that is not assembled.
#[derive(Default)]
struct Loose {
    folds_case: bool,
    /// The records of each part, as in `Earlier`.
    parts: Vec<Option<Vec<u8>>>,
}

/// Applies `undos` in turn, the newest first. Indexes are made only once, at the end.
pub(crate) fn undo(latest: &Edition, undos: &[Vec<u8>]) -> anyhow::Result<Edition> {
    let name = |sidecar: Option<Sidecar>| sidecar.map_or("snapshot", Sidecar::name);
    let mut payloads = BTreeMap::new();
    for sidecar in shared_payloads() {
        if let Some(payload) = latest.payload(sidecar) {
            payloads.insert(name(sidecar), Loose::of(payload));
        }
    }
    for undo in undos {
        let (undo, _): (Vec<Earlier>, _) =
            bincode::borrow_decode_from_slice(undo, bincode::config::standard())?;
        let mut later = std::mem::take(&mut payloads);
        for earlier in undo {
            let loose = later.remove(earlier.name).unwrap_or_default();
            payloads.insert(earlier.name, loose.undone(&earlier)?);
        }
    }
    let mut assembled = Vec::new();
    for sidecar in shared_payloads() {
        if let Some(loose) = payloads.get(name(sidecar)) {
            assembled.push((sidecar, loose.assemble()?));
        }
    }
    Edition::of_payloads(assembled).context("it has no snapshot")
}

impl Loose {
    fn of(payload: &Payload) -> Self {
        let records = |part| Vec::from_iter(payload.runs(part)).concat();
        let parts = Part::all().map(|part| payload.serves(part).then(|| records(part)));
        Self {
            folds_case: payload.snapshot().folds_case(),
            parts: parts.collect(),
        }
    }

    fn undone(self, earlier: &Earlier) -> anyhow::Result<Self> {
        let mut later_parts = self.parts.into_iter();
        let mut parts = Vec::new();
        for edits in &earlier.parts {
            let later = later_parts.next().flatten().unwrap_or_default();
            parts.push(match edits {
                Some(edits) => Some(edited(later, edits).context("an edit is out of place")?),
                None => None,
            });
        }
        let folds_case = earlier.folds_case;
        Ok(Self { folds_case, parts })
    }

    fn assemble(&self) -> anyhow::Result<Arc<Payload>> {
        let mut assembly = Assembly::new(self.folds_case);
        for (part, records) in Part::all().zip(&self.parts) {
            if let Some(records) = records {
                assembly.append(part, records);
            }
        }
        super::edition::old_payload(&assembly).context("its records do not fit together")
    }
}

fn edited(later: Vec<u8>, edits: &[Edit]) -> Option<Vec<u8>> {
    if edits.is_empty() {
        return Some(later);
    }
    let mut earlier = Vec::with_capacity(later.len());
    let mut offset = 0;
    for edit in edits {
        earlier.extend(later.get(offset..edit.at)?);
        earlier.extend(edit.records);
        offset = edit.at.saturating_add(edit.size);
    }
    earlier.extend(later.get(offset..)?);
    Some(earlier)
}
