//! Netgroups: their names, and the syntax of their members.

use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::NetgroupMember;
use nsswarm_proto::snapshot::Writer;

use super::findings::Findings;
use super::judge::{Judge, Name};
use crate::entries::{Body, Packed};
use crate::text::printable;

/// `innetgr` gives up on a netgroup at the first member that does not fit its buffer.
const MAX_MEMBER: usize = 1000;

struct Netgroup<'a> {
    entry: Packed<'a>,
    name: Name<'a>,
    rank: u32,
    members: &'a [u8],
}

impl Netgroup<'_> {
    /// Of several netgroups with one name, the first in this order is served.
    fn order(&self) -> (&[u8], u32, &[u8]) {
        (&self.name, self.rank, self.entry.origin())
    }
}

pub fn write(entries: &[Packed], judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut netgroups = Vec::new();
    for &entry in entries {
        let decoded = entry.decode();
        let Body::Netgroup(raw) = decoded.body else {
            continue;
        };
        let name = judge.spelling(raw.name);
        if name.is_empty() || name.len() > MAX_NAME || name.contains(&0) {
            findings.report(
                entry,
                format!("the name is empty, over {MAX_NAME} bytes or holds a NUL; rename it"),
            );
        } else {
            netgroups.push(Netgroup {
                entry,
                name,
                rank: decoded.rank,
                members: raw.members,
            });
        }
    }
    netgroups.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
    for namesakes in netgroups.chunk_by(|a, b| a.name == b.name) {
        let first = &namesakes[0];
        for other in namesakes {
            if other.entry.key() != first.entry.key() {
                let owner = printable(first.entry.origin());
                findings.report(
                    other.entry,
                    format!("{owner} has the same name; rename one"),
                );
            }
        }
        write_one(first, judge, writer, findings);
    }
}

fn write_one(netgroup: &Netgroup, judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut parsed: Vec<Vec<Name>> = Vec::new();
    for word in words(netgroup.members) {
        match fields(word).as_deref() {
            Some(&[host, user, domain]) => parsed.push(vec![
                host.into(),
                judge.rules.accounts.cased(user),
                domain.into(),
            ]),
            Some(_) => parsed.push(vec![judge.spelling(word)]),
            None => {
                let word = printable(word);
                findings.report(
                    netgroup.entry,
                    format!("member {word} is malformed; write (host,user,domain)"),
                );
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
fn fields(word: &[u8]) -> Option<Vec<&[u8]>> {
    if word.len() > MAX_MEMBER || word.contains(&0) {
        return None;
    }
    let Some(inside) = word.strip_prefix(b"(") else {
        return Some(vec![word]);
    };
    let fields: Vec<_> = inside
        .strip_suffix(b")")?
        .split(|&byte| byte == b',')
        .map(<[u8]>::trim_ascii)
        .collect();
    (fields.len() == 3).then_some(fields)
}
