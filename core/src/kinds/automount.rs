//! Automount maps. Each is one record, whose id is the number of its lines, and whose extra bytes
//! are those lines: a key, a tab, a value and a line feed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{self, Fields, Value};
use super::{Count, Kind, List, Made, Shown};
use crate::automount::{self, DIRECT, Line};
use crate::change::Subject;
use crate::edition::Sidecar;
use crate::entries::{Body, EntryKind, Packed};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::text::printable;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::Automount),
    part: Part::Section(Section::Automount),
    is_served: |rules| rules.automount,
    made: Made::Whole(&[EntryKind::Automount], write),
    list: Some(List::OF_LINES),
    shown: Shown::Main(Subject::Map, fields),
    counters: &[("automount_lines", Count::Sum(|map| map.id() as usize))],
};

/// A line that passed the checks on its own key and value.
struct Candidate<'a> {
    entry: Packed<'a>,
    rank: (SourceId, u32),
    line: Line,
}

fn write(entries: &[Packed], _judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut maps: BTreeMap<&[u8], Vec<Candidate>> = BTreeMap::new();
    for &entry in entries {
        let decoded = entry.decode();
        let Body::Automount(raw) = decoded.body else {
            continue;
        };
        match Line::parse(raw.map, raw.key, raw.value) {
            Ok(line) => maps.entry(raw.map).or_default().push(Candidate {
                entry,
                rank: (entry.source(), decoded.rank),
                line,
            }),
            Err(reason) => findings.report(entry, reason),
        }
    }
    let names = maps.keys().filter_map(|name| str::from_utf8(name).ok());
    let names: Vec<&str> = names.collect();
    for (name, mut candidates) in maps {
        settle(&mut candidates, findings);
        let mut text = Vec::new();
        for Candidate { entry, line, .. } in &candidates {
            // FreeIPA makes an empty direct map at every site, which is no fault.
            if let Some(other) = line.named_map()
                && line.key != DIRECT.as_bytes()
                && automount::find_map(other, &names).is_none()
            {
                let reason = format!(
                    "its map {other} is empty or was not fetched; fill it, or give each node /etc/{other}"
                );
                findings.report(*entry, reason);
            }
            for part in [&line.key[..], b"\t", &line.value, b"\n"] {
                text.extend_from_slice(part);
            }
        }
        writer.record(Section::Automount, name, candidates.len() as u32, &text);
    }
}

/// Sorts the lines of one map by key, and leaves a key that several claim to the lowest rank.
fn settle(candidates: &mut Vec<Candidate>, findings: &mut Findings) {
    candidates.sort_unstable_by(|a, b| {
        let by_claim =
            (&a.line.key, a.rank, &a.line.value).cmp(&(&b.line.key, b.rank, &b.line.value));
        by_claim.then_with(|| a.entry.origin().cmp(b.entry.origin()))
    });
    candidates.dedup_by(|later, first| {
        if later.line.key != first.line.key {
            return false;
        }
        if later.line.value == first.line.value {
            return true;
        }
        if later.line.key == DIRECT.as_bytes() {
            return false;
        }
        let owner = printable(first.entry.origin());
        findings.report(later.entry, format!("{owner} has the same key; remove one"));
        true
    });
}

/// The lines in a map's record. They are checked again, since the record may have come from another
/// node.
pub fn lines(map: Record<'_>) -> impl Iterator<Item = Line> {
    fields::lines(map.extra()).filter_map(move |line| {
        let tab = line.iter().position(|&byte| byte == b'\t')?;
        Line::parse(map.name(), &line[..tab], &line[tab + 1..]).ok()
    })
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let lines = fields::lines(record.extra()).map(Cow::Borrowed);
    Some(vec![("lines", Value::Many(lines.collect()))])
}
