//! Keeps the keys and the DNs of each source apart from those of the others. Two directories may
//! well have the same suffix. The entries of the first source need no change.

use std::borrow::Cow;

use crate::entries::{Body, Entries, Entry, Group, Packed};
use crate::packed::SourceId;
use crate::tables::Rules;

/// A later source's key or DN begins with this byte and the source's number. No source's own does.
const TAG: u8 = 0xff;

/// A key or a DN as the merge has it.
pub(crate) fn merged_key(source: SourceId, own: &[u8]) -> Cow<'_, [u8]> {
    if source == SourceId::FIRST || own.is_empty() {
        return Cow::Borrowed(own);
    }
    Cow::Owned([&[TAG, source.0 as u8], own].concat())
}

/// The reverse of `merged_key`. `None` if the key is another source's.
pub(crate) fn own_key(source: SourceId, merged: &[u8]) -> Option<&[u8]> {
    match merged {
        [TAG, number, own @ ..] => (usize::from(*number) == source.0).then_some(own),
        own => (source == SourceId::FIRST).then_some(own),
    }
}

/// An origin as the merge has it. A line's, such as `passwd: ana`, is alike in every source of
/// files or maps, so a later source's begins with its name. A DN and a path stay as they are.
fn merged_origin<'a>(source: SourceId, own: &'a [u8], rules: &Rules) -> Cow<'a, [u8]> {
    let rules = &rules.sources[source.0];
    if source == SourceId::FIRST || rules.is_site || own.contains(&b'=') {
        return Cow::Borrowed(own);
    }
    Cow::Owned([rules.name.as_bytes(), b": ", own].concat())
}

/// Appends an entry of `owner`, which has some of a replica's, to `out`, as the merge has it
/// if it is not amended.
pub(crate) fn push_tagged(
    source: SourceId,
    owner: &Entries,
    entry: Packed,
    rules: &Rules,
    out: &mut Entries,
) {
    if source == SourceId::FIRST && rules.sources[source.0].members_from.is_empty() {
        return out.push_from(owner, entry);
    }
    push_with_members(source, &entry.decode(), entry.password(), &[], rules, out);
}

/// The same for a decoded entry. A group also gets the members at `more_members`, which are merged DNs.
pub(super) fn push_with_members(
    source: SourceId,
    entry: &Entry,
    password: &[u8],
    more_members: &[Vec<u8>],
    rules: &Rules,
    out: &mut Entries,
) {
    let key = merged_key(source, entry.key);
    // Other entries name each other only within their source, and keep their DNs.
    let dn = match entry.body {
        Body::User(_) | Body::Group(_) => merged_key(source, entry.normalised_dn),
        _ => Cow::Borrowed(entry.normalised_dn),
    };
    let mut member_dns = Vec::new();
    let mut body = entry.body.clone();
    if let Body::Group(group) = &entry.body {
        let members_from = rules.sources[source.0].members_from.iter().copied();
        for place in std::iter::once(source).chain(members_from) {
            member_dns.extend(group.member_dns.iter().map(|dn| merged_key(place, dn)));
        }
        member_dns.extend(more_members.iter().map(|link| Cow::Borrowed(&link[..])));
        body = Body::Group(Group {
            member_dns: member_dns.iter().map(|dn| &**dn).collect(),
            ..group.clone()
        });
    }
    let origin = merged_origin(source, entry.origin, rules);
    let merged = Entry {
        key: &key,
        origin: &origin,
        normalised_dn: &dn,
        body,
        ..*entry
    };
    out.push_merged(&merged, password, source);
}
