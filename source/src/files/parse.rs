//! The text of the files, as entries.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};
use nsswarm_core::entries::{Automount, Body, Netgroup};
use nsswarm_core::{Failure, Fetched, automount, text};

use super::precedence::{Precedence, Repeats};
use super::split::{self, Glue};
use crate::lines::{self, Collector, Origin, Secret, gid};

/// A guess at the bytes in a shadow line, by which their hash table starts large enough.
const USUAL_LINE: usize = 64;

/// The content of each file, by its name.
pub(crate) type Texts = BTreeMap<String, Vec<u8>>;

pub(crate) fn entries(texts: &Texts, keeps_hashes: bool) -> Result<Fetched, Failure> {
    let mut collector = Collector::new(keeps_hashes);
    let decode = |file: &str| {
        let bytes = texts.get(file).map(Vec::as_slice).unwrap_or_default();
        decoded(bytes).map_err(|fault| Failure::rejected(format!("{file} {fault}")))
    };
    let shadow = decode("shadow")?;
    users(&mut collector, &decode("passwd")?, &shadow)?;
    groups(&mut collector, &decode("group")?)?;
    netgroups(&mut collector, &decode("netgroup")?)?;
    for file in texts.keys() {
        if automount::has_usual_name(file.as_bytes()) {
            automount_map(&mut collector, file, &decode(file)?)?;
        }
    }
    collector.finish()
}

/// The text of a file. One with line feeds and no byte-order mark needs no decoding, and no copy.
fn decoded(bytes: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if bytes.first().is_some_and(u8::is_ascii) && bytes.contains(&b'\n') {
        return Ok(Cow::Borrowed(bytes));
    }
    text::decode_names(bytes).map(Cow::Owned)
}

fn users(collector: &mut Collector, passwd: &[u8], shadow: &[u8]) -> Result<(), Failure> {
    let mut shadow_lines = HashMap::with_capacity(shadow.len() / USUAL_LINE);
    for (number, line) in split::numbered(shadow) {
        if let Err(reason) = lines::shadow(line) {
            collector.unusable(Origin::Line("shadow", number), reason)?;
        }
        shadow_lines.entry(lines::name(line)).or_insert(line);
    }

    // The number of the line after the last line feed.
    let unfinished = memchr::memchr_iter(b'\n', passwd).count() + 1;
    let repeats = Repeats::among(split::numbered(passwd).map(|(_, line)| line));
    let mut precedence = Precedence::default();
    for (number, line) in split::numbered(passwd) {
        let place = Origin::Line("passwd", number);
        match lines::passwd(line) {
            // A file that is half written may end in the middle of a gid or a home.
            Ok(line) if line.is_short && number == unfinished => {
                collector.unusable(place, lines::NOT_SEVEN_FIELDS)?;
            }
            Ok(line) if collector.admits_account("passwd", line.user.name, line.user.uid) => {
                // A shadow line holds the password, unless the passwd line's own field is locked.
                let mut secret = match shadow_lines.get(line.user.name) {
                    Some(shadow) => lines::shadow(shadow).unwrap_or(Secret::UNREADABLE),
                    None => Secret::new(line.password, None),
                };
                if line.password.starts_with(b"!") {
                    secret.password = line.password;
                }
                let (name, uid) = (line.user.name, line.user.uid);
                let (origin, rank) = if repeats.may_include(name, uid) {
                    precedence.next("passwd", name, uid)
                } else {
                    (Origin::Name("passwd", name), 0)
                };
                collector.user(origin, rank, line.user, secret)?;
            }
            Ok(_) => {}
            Err(reason) => collector.unusable(place, reason)?,
        }
    }
    Ok(())
}

fn groups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    // Each group, with the members of each of its lines. Those are split only when its entry is
    // made, since a list of all groups' members would take twice the memory of the file.
    let mut groups = Vec::new();
    let mut positions = HashMap::default();
    for (number, line) in split::numbered(text) {
        match lines::unsplit_group(line) {
            Ok((group, members)) if collector.admits_account("group", group.name, gid(&group)) => {
                // shadow-utils splits a large group into lines with one name and gid.
                let key = (group.name, group.gid);
                let position = *positions.entry(key).or_insert(groups.len());
                if position == groups.len() {
                    groups.push((group, Vec::new()));
                }
                groups[position].1.push(members);
            }
            Ok(_) => {}
            Err(reason) => collector.unusable(Origin::Line("group", number), reason)?,
        }
    }
    let mut precedence = Precedence::default();
    for (mut group, lists) in groups {
        for list in lists {
            lines::add_members(&mut group, list);
        }
        let (origin, rank) = precedence.next("group", group.name, gid(&group));
        collector.push(origin, rank, Body::Group(group))?;
    }
    Ok(())
}

fn netgroups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    let mut precedence = Precedence::default();
    for line in split::continued(text, Glue::Space) {
        let (name, members) = split::first_word(&line);
        let (origin, rank) = precedence.next("netgroup", name, b"");
        if matches!(name, [b'+' | b'-', ..]) {
            collector.unusable(origin, lines::COMPAT)?;
        } else if rank == 0 || collector.admits_fault("netgroup") {
            collector.push(origin, rank, Body::Netgroup(Netgroup { name, members }))?;
        }
    }
    Ok(())
}

fn automount_map(collector: &mut Collector, map: &str, text: &[u8]) -> Result<(), Failure> {
    if text.starts_with(b"#!") || text.starts_with(b"\x7FELF") {
        let reason =
            "is a program, and program maps are never served; install it on the nodes instead";
        return collector.unusable(Origin::File(map), reason);
    }
    let mut precedence = Precedence::default();
    for line in split::continued(text, Glue::AsWritten) {
        let (key, value) = split::quoted_word(&line);
        let (origin, rank) = precedence.next(map, &key, b"");
        let is_sound = automount::Line::parse(map.as_bytes(), &key, value).is_ok();
        let is_first = rank == 0 || key == automount::DIRECT.as_bytes();
        if (is_sound && is_first) || collector.admits_fault(map) {
            let (map, key) = (map.as_bytes(), &key[..]);
            collector.push(origin, rank, Body::Automount(Automount { map, key, value }))?;
        }
    }
    Ok(())
}
