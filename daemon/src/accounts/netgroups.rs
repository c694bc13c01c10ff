//! Netgroups: their names, and the syntax of their members.

use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::NetgroupMember;
use nsswarm_proto::snapshot::Writer;

use super::Findings;
use super::fields::{Judge, Name};
use crate::source::entries::{Body, Entry};
use crate::text::printable;

/// `innetgr` gives up on a netgroup at the first member that does not fit its buffer.
const MAX_MEMBER: usize = 1000;

pub fn write(entries: &[Entry], judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut netgroups = Vec::new();
    for entry in entries {
        let Body::Netgroup(raw) = &entry.body else { continue };
        let name = judge.spelling(raw.name);
        if name.is_empty() || name.len() > MAX_NAME || name.contains(&0) {
            findings.report(entry, format!("the name is empty, over {MAX_NAME} bytes or holds a NUL; rename it"));
        } else {
            netgroups.push((name, entry, raw.members));
        }
    }
    netgroups.sort_unstable_by(|a, b| (&a.0, a.1.rank, a.1.origin).cmp(&(&b.0, b.1.rank, b.1.origin)));
    for namesakes in netgroups.chunk_by(|a, b| a.0 == b.0) {
        let (name, entry, text) = &namesakes[0];
        for (_, other, _) in namesakes.iter().filter(|(_, other, _)| other.key != entry.key) {
            findings.report(other, format!("{} has the same name; rename one", printable(entry.origin)));
        }
        let mut parsed: Vec<Vec<Name>> = Vec::new();
        for word in words(text) {
            match fields(word) {
                Some(fields) => parsed.push(match fields[..] {
                    [host, user, domain] => vec![host.into(), judge.spelling(user), domain.into()],
                    _ => vec![judge.spelling(word)],
                }),
                None => {
                    findings.report(entry, format!("member {} is malformed; write (host,user,domain)", printable(word)))
                }
            }
        }
        let members = parsed.iter().map(|fields| match &fields[..] {
            [host, user, domain] => NetgroupMember::Triple([host, user, domain]),
            name => NetgroupMember::Netgroup(&name[0]),
        });
        writer.netgroup(name, &members.collect::<Vec<_>>());
    }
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
    let Some(inside) = word.strip_prefix(b"(") else { return Some(vec![word]) };
    let fields: Vec<_> = inside.strip_suffix(b")")?.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).collect();
    (fields.len() == 3).then_some(fields)
}
