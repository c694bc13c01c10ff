//! What changed from one payload to the next.
//!
//! A step holds records alone. One new record moves nearly every slot of the indexes, and a node can make those again
//! from the records, byte for byte.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, anyhow, ensure};
use bincode::{Decode, Encode};
use nsswarm_core::payload::{Payload, PayloadId};
use nsswarm_host::huge_pages;
use nsswarm_proto::Part;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::{Assembly, MAX_PAYLOAD};
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

const LEVEL: i32 = 3;
/// Where in an alias the snapshot format keeps the offset of its record.
const ALIAS_TARGET: Range<usize> = 8..12;

#[derive(Clone, Encode, Decode)]
pub struct Step {
    /// The id of the payload that the step starts from.
    from: [u8; blake3::OUT_LEN],
    folds_case: bool,
    /// In the order of `Part::all`. `None` stands for a section that is not served after the step.
    parts: Vec<Option<Splice>>,
}

/// The change to one part's records: the start and the end stay, and the middle is replaced.
#[derive(Clone, Encode, Decode)]
struct Splice {
    start_size: usize,
    end_size: usize,
    middle_size: usize,
    /// The new middle as a zstd frame that has the old middle as its prefix. An empty middle has no frame.
    frame: Vec<u8>,
}

impl Step {
    pub fn between(old: &Payload, new: &Payload) -> anyhow::Result<Self> {
        let mut parts = Vec::new();
        for part in Part::all() {
            let old_records = records(old, part)?.unwrap_or_default();
            match records(new, part)? {
                Some(new_records) => parts.push(Some(Splice::between(&old_records, &new_records)?)),
                None => parts.push(None),
            }
        }
        Ok(Self {
            from: old.id.into(),
            folds_case: new.snapshot().folds_case(),
            parts,
        })
    }

    pub fn starts_from(&self, id: PayloadId) -> bool {
        id == self.from
    }
}

/// The payload that these steps make of `old`. The caller must compare its id with the signed one.
pub fn apply(old: &Payload, steps: &[Step]) -> anyhow::Result<Payload> {
    let last = steps.last().context("there is no step")?;
    let mut parts = Vec::new();
    let mut room = MAX_PAYLOAD;
    for part in Part::all() {
        let mut current = records(old, part)?;
        for step in steps {
            current = match step.parts.get(part.place()) {
                Some(Some(splice)) => Some(splice.apply(current.unwrap_or_default(), room)?),
                _ => None,
            };
        }
        if let Some(records) = current {
            room -= records.len();
            parts.push((part, records));
        }
    }
    let mut assembly = Assembly::new(last.folds_case);
    for (part, records) in &parts {
        assembly.append(*part, records);
    }
    let bytes = assembly.finish_in(huge_pages::large_buffer);
    let bytes = bytes.map_err(|_| anyhow!("the patched records make no payload"))?;
    Ok(Payload::new(bytes)?)
}

/// A part's records, or `None` for a section that is not served.
///
/// The offset in each alias is set to zero, since one new record would change it in all that follow. `Assembly` fills
/// it in again.
fn records(payload: &Payload, part: Part) -> anyhow::Result<Option<Cow<'_, [u8]>>> {
    let Some(stored) = payload.snapshot().part(part)? else {
        return Ok(None);
    };
    let stored = stored.0;
    let mut records = Cow::Borrowed(stored);
    let mut offset = 0;
    while offset < stored.len() {
        let record = Record::parse(&stored[offset..])?;
        if record.is_alias() {
            records.to_mut()[offset..][ALIAS_TARGET].fill(0);
        }
        offset += record.bytes().len();
    }
    Ok(Some(records))
}

impl Splice {
    fn between(old: &[u8], new: &[u8]) -> anyhow::Result<Self> {
        let start_size = common_start(old, new);
        let end_size = common_end(&old[start_size..], &new[start_size..]);
        let old_middle = &old[start_size..old.len() - end_size];
        let new_middle = &new[start_size..new.len() - end_size];
        Ok(Self {
            start_size,
            end_size,
            middle_size: new_middle.len(),
            frame: compress(new_middle, old_middle).map_err(zstd_error)?,
        })
    }

    /// The records after the change, which may take up to `room` bytes.
    fn apply<'a>(&self, mut records: Cow<'a, [u8]>, room: usize) -> anyhow::Result<Cow<'a, [u8]>> {
        let kept = self.start_size.saturating_add(self.end_size);
        ensure!(kept <= records.len(), "a step is for other records");
        ensure!(
            kept.saturating_add(self.middle_size) <= room,
            "a step is over the size limit"
        );
        let end = records.len() - self.end_size;
        let old_middle = &records[self.start_size..end];
        if old_middle.is_empty() && self.middle_size == 0 {
            return Ok(records);
        }
        let middle = decompress(&self.frame, old_middle, self.middle_size).map_err(zstd_error)?;
        records = Cow::Owned([&records[..self.start_size], &middle, &records[end..]].concat());
        Ok(records)
    }
}

/// Whole blocks are compared first, which is many times faster than single bytes.
const BLOCK: usize = 1024;

fn common_start(old: &[u8], new: &[u8]) -> usize {
    let blocks = old.chunks_exact(BLOCK).zip(new.chunks_exact(BLOCK));
    let size = BLOCK * blocks.take_while(|(old, new)| old == new).count();
    let bytes = old[size..].iter().zip(&new[size..]);
    size + bytes.take_while(|(old, new)| old == new).count()
}

fn common_end(old: &[u8], new: &[u8]) -> usize {
    let blocks = old.rchunks_exact(BLOCK).zip(new.rchunks_exact(BLOCK));
    let size = BLOCK * blocks.take_while(|(old, new)| old == new).count();
    let old = old[..old.len() - size].iter().rev();
    let new = new[..new.len() - size].iter().rev();
    size + old.zip(new).take_while(|(old, new)| old == new).count()
}

fn compress(bytes: &[u8], prefix: &[u8]) -> Result<Vec<u8>, zstd_safe::ErrorCode> {
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    // The window must reach from the end of the new bytes to the start of the old.
    let window_log = (prefix.len() + bytes.len()).ilog2() + 1;
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL))?;
    context.set_parameter(CParameter::WindowLog(window_log.clamp(10, 30)))?;
    context.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    context.ref_prefix(prefix)?;
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    context.compress2(&mut frame, bytes)?;
    Ok(frame)
}

fn decompress(frame: &[u8], prefix: &[u8], size: usize) -> Result<Vec<u8>, zstd_safe::ErrorCode> {
    let mut bytes = Vec::with_capacity(size);
    if size > 0 {
        let mut context = DCtx::create();
        context.ref_prefix(prefix)?;
        context.decompress(&mut bytes, frame)?;
    }
    Ok(bytes)
}

fn zstd_error(code: zstd_safe::ErrorCode) -> anyhow::Error {
    anyhow!("zstd failed: {}", zstd_safe::get_error_name(code))
}
