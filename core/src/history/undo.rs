//! What turns an edition back into the one before it. Password hashes are never part of that.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Context;
use bincode::config::standard;
use bincode::{BorrowDecode, Encode};
use nsswarm_proto::Part;
use nsswarm_proto::snapshot::Assembly;

use crate::difference;
use crate::edition::{Edition, Sidecar, Sidecars};
use crate::payload::Payload;

/// One payload of the earlier edition. An undo is a list of these, in bincode.
#[derive(Encode, BorrowDecode)]
struct Earlier<'a> {
    name: &'a str,
    folds_case: bool,
    /// By `Part::place`. `None` is a section that it did not serve.
    parts: Vec<Option<Vec<Edit<'a>>>>,
}

/// Puts `records` in the place of the `size` bytes that begin `at` this offset among the later records.
#[derive(Encode, BorrowDecode)]
struct Edit<'a> {
    at: usize,
    size: usize,
    records: &'a [u8],
}

/// The records of one part, as runs of bytes that lie elsewhere.
type Runs<'a> = VecDeque<&'a [u8]>;

/// A payload that is not assembled.
#[derive(Default)]
struct Loose<'a> {
    folds_case: bool,
    parts: Vec<Option<Runs<'a>>>,
}

/// The payloads that the history keeps, each with its name.
fn kept() -> impl Iterator<Item = (&'static str, Option<Sidecar>)> {
    let sidecars = Sidecar::ALL
        .into_iter()
        .filter(|sidecar| !sidecar.is_secret());
    let sidecars = sidecars.map(|sidecar| (sidecar.name(), Some(sidecar)));
    [("snapshot", None)].into_iter().chain(sidecars)
}

pub fn encode(old: &Edition, new: &Edition) -> anyhow::Result<Vec<u8>> {
    let mut undo = Vec::new();
    for (name, sidecar) in kept() {
        let Some(before) = old.payload(sidecar) else {
            continue;
        };
        let mut parts = Vec::new();
        for part in Part::all() {
            let hunks = difference::hunks(Some(before), new.payload(sidecar), part);
            let edits = hunks.iter().map(|hunk| Edit {
                at: hunk.at,
                size: hunk.new.len(),
                records: hunk.old,
            });
            parts.push(before.part(part).map(|_| edits.collect()));
        }
        undo.push(Earlier {
            name,
            folds_case: before.snapshot().folds_case(),
            parts,
        });
    }
    Ok(bincode::encode_to_vec(undo, standard())?)
}

/// Applies `undos` in turn, the newest first. Records are copied only once, at the end.
pub fn apply(latest: &Edition, undos: &[Vec<u8>]) -> anyhow::Result<Edition> {
    let mut payloads = BTreeMap::new();
    for (name, sidecar) in kept() {
        if let Some(payload) = latest.payload(sidecar) {
            payloads.insert(name, Loose::of(payload));
        }
    }
    for undo in undos {
        let (undo, _): (Vec<Earlier>, _) = bincode::borrow_decode_from_slice(undo, standard())?;
        let mut later = std::mem::take(&mut payloads);
        for earlier in undo {
            let loose = later.remove(earlier.name).unwrap_or_default();
            payloads.insert(earlier.name, loose.undone(&earlier));
        }
    }

    let snapshot = payloads
        .get("snapshot")
        .context("it has no snapshot")?
        .assemble()?;
    let mut sidecars = Sidecars::new();
    for sidecar in Sidecar::ALL {
        if let Some(loose) = payloads.get(sidecar.name()) {
            sidecars.insert(sidecar, loose.assemble()?);
        }
    }
    Ok(Edition::new(snapshot, sidecars, Arc::default()))
}

impl<'a> Loose<'a> {
    fn of(payload: &'a Payload) -> Self {
        let parts = Part::all().map(|part| Some(Runs::from([payload.part(part)?])));
        Self {
            folds_case: payload.snapshot().folds_case(),
            parts: parts.collect(),
        }
    }

    fn undone(self, earlier: &Earlier<'a>) -> Self {
        let mut later_parts = self.parts.into_iter();
        let mut parts = Vec::new();
        for edits in &earlier.parts {
            let later = later_parts.next().flatten().unwrap_or_default();
            parts.push(edits.as_ref().map(|edits| edited(later, edits)));
        }
        Self {
            folds_case: earlier.folds_case,
            parts,
        }
    }

    fn assemble(&self) -> anyhow::Result<Arc<Payload>> {
        let mut assembly = Assembly::new(self.folds_case);
        for (part, runs) in Part::all().zip(&self.parts) {
            let Some(runs) = runs else { continue };
            assembly.append(part, &[]);
            for run in runs {
                assembly.append(part, run);
            }
        }
        let bytes = assembly
            .finish()
            .ok()
            .context("its records do not fit together")?;
        Ok(Arc::new(Payload::new(bytes)?))
    }
}

fn edited<'a>(mut later: Runs<'a>, edits: &[Edit<'a>]) -> Runs<'a> {
    if edits.is_empty() {
        return later;
    }
    let mut earlier = Runs::new();
    let mut offset = 0;
    for edit in edits {
        earlier.extend(take(&mut later, edit.at.saturating_sub(offset)));
        take(&mut later, edit.size);
        earlier.push_back(edit.records);
        offset = edit.at.saturating_add(edit.size);
    }
    earlier.extend(later);
    earlier
}

/// Takes `size` bytes off the front.
fn take<'a>(runs: &mut Runs<'a>, mut size: usize) -> Vec<&'a [u8]> {
    let mut taken = Vec::new();
    while size > 0
        && let Some(run) = runs.pop_front()
    {
        let (front, rest) = run.split_at(size.min(run.len()));
        taken.push(front);
        size -= front.len();
        if !rest.is_empty() {
            runs.push_front(rest);
        }
    }
    taken
}
