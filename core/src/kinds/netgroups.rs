//! Netgroups: their names, and the syntax of their members.

mod ipa;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::{NetgroupMember, Record};
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Table};

use super::fields::{Fields, Value};
use super::{Count, Kind, List, Made, Shown};
use crate::change::Subject;
use crate::entries::{Body, Entries, EntryKind, Packed};
use crate::packed::SourceId;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::{Judge, Name};
use crate::text::printable;

pub(super) const KIND: Kind = Kind {
    sidecar: None,
    part: Part::Table(Table::Netgroups),
    is_served: |_| true,
    made: Made::Linked {
        kind: EntryKind::Netgroup,
        write,
        is_reached,
    },
    list: Some(List::in_extra(encoded_members)),
    shown: Shown::Main(Subject::Netgroup, fields),
    counters: &[
        ("netgroups", Count::Records),
        (
            "netgroup_members",
            Count::Sum(|it| encoded_members(it).len()),
        ),
    ],
};

/// `innetgr` gives up on a netgroup at the first member that does not fit its buffer.
const MAX_MEMBER: usize = 1000;

struct Netgroup<'a> {
    entry: Packed<'a>,
    name: Name<'a>,
    rank: u32,
    /// As in a netgroup file.
    members: Cow<'a, [u8]>,
}

impl<'a> Netgroup<'a> {
    fn new(entry: Packed<'a>, name: &'a [u8], members: Cow<'a, [u8]>, judge: &Judge) -> Self {
        Self {
            entry,
            name: judge.spelling(name),
            rank: entry.decode().rank,
            members,
        }
    }

    /// A host group gives way to a netgroup of its name, which FreeIPA makes beside each, and is
    /// never reported.
    fn is_host_group(&self) -> bool {
        self.entry.kind() == EntryKind::Host
    }

    /// Of several netgroups with one name, the first in this order is served.
    fn order(&self) -> (&[u8], SourceId, bool, u32, &[u8]) {
        let (source, origin) = (self.entry.source(), self.entry.origin());
        (&self.name, source, self.is_host_group(), self.rank, origin)
    }

    fn report(&self, reason: String, findings: &mut Findings) {
        if !self.is_host_group() {
            findings.report(self.entry, reason);
        }
    }
}

fn is_reached(entries: &Entries, before: &[Packed], after: &[Packed]) -> bool {
    let is_own = |entry: &Packed| matches!(entry.kind(), EntryKind::Netgroup | EntryKind::Host);
    before.iter().chain(after).any(is_own) || ipa::holds_any(entries, before, after)
}

pub(super) fn write(
    entries: &Entries,
    judge: &Judge,
    writer: &mut Writer,
    findings: &mut Findings,
) {
    let mut netgroups = Vec::new();
    for entry in entries.of_kind(EntryKind::Netgroup) {
        if let Body::Netgroup(raw) = entry.decode().body {
            netgroups.push(Netgroup::new(entry, raw.name, raw.members.into(), judge));
        }
    }
    for it in ipa::spell_out(entries, findings) {
        netgroups.push(Netgroup::new(it.entry, it.name, it.members.into(), judge));
    }
    netgroups.retain(|netgroup| {
        let name = &netgroup.name;
        let is_usable = (1..=MAX_NAME).contains(&name.len()) && !name.contains(&0);
        if !is_usable {
            let reason =
                format!("the name is empty, over {MAX_NAME} bytes or holds a NUL; rename it");
            netgroup.report(reason, findings);
        }
        is_usable
    });
    netgroups.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    for namesakes in netgroups.chunk_by(|a, b| a.name == b.name) {
        let first = &namesakes[0];
        for other in namesakes {
            if other.entry.key() != first.entry.key() {
                let owner = printable(first.entry.origin());
                other.report(format!("{owner} has the same name; rename one"), findings);
            }
        }
        write_one(first, judge, writer, findings);
    }
}

fn write_one(netgroup: &Netgroup, judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut parsed: Vec<Vec<Name>> = Vec::new();
    for word in words(&netgroup.members) {
        match split_word(word).as_deref() {
            Some(&[host, user, domain]) => {
                let user = judge.of(netgroup.entry).accounts.cased(user);
                parsed.push(vec![host.into(), user, domain.into()]);
            }
            Some(_) => parsed.push(vec![judge.spelling(word)]),
            None => {
                let word = printable(word);
                let reason = format!("member {word} is malformed; write (host,user,domain)");
                netgroup.report(reason, findings);
            }
        }
    }
    let members = parsed.iter().map(|fields| match &fields[..] {
        [host, user, domain] => NetgroupMember::Triple([host, user, domain]),
        name => NetgroupMember::Netgroup(&name[0]),
    });
    writer.netgroup(&netgroup.name, &members.collect::<Vec<_>>());
}

/// Each triple with its brackets, and each name.
fn words(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        text = text.trim_ascii_start();
        let end = match text.first()? {
            b'(' => text.iter().position(|&byte| byte == b')').map(|at| at + 1),
            _ => text.iter().position(u8::is_ascii_whitespace),
        };
        text.split_off(..end.unwrap_or(text.len()))
    })
}

/// A triple's three fields, or a name as one.
fn split_word(word: &[u8]) -> Option<Vec<&[u8]>> {
    if word.len() > MAX_MEMBER || word.contains(&0) {
        return None;
    }
    let Some(inside) = word.strip_prefix(b"(") else {
        return Some(vec![word]);
    };
    let fields = inside.strip_suffix(b")")?.split(|&byte| byte == b',');
    let fields: Vec<_> = fields.map(<[u8]>::trim_ascii).collect();
    (fields.len() == 3).then_some(fields)
}

/// The bytes of each member of a record.
fn encoded_members(record: Record<'_>) -> Vec<&[u8]> {
    let mut members = Vec::new();
    let mut rest = record.netgroup();
    while let Ok(Some((_, after))) = NetgroupMember::split(rest) {
        members.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    members
}

fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    let mut members = Vec::new();
    let mut rest = record.netgroup();
    while let Some((member, after)) = NetgroupMember::split(rest).ok()? {
        members.push(match member {
            NetgroupMember::Netgroup(name) => Cow::Borrowed(name),
            NetgroupMember::Triple(fields) => {
                Cow::Owned([b"(", &fields.join(&b',')[..], b")"].concat())
            }
        });
        rest = after;
    }
    Some(vec![("members", Value::Many(members))])
}
