//! A group's members as access rules count them.

use std::cmp::Ordering;

use nsswarm_proto::Section;
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;

use crate::kinds::fields::lines;

/// The first byte of each line of a record says what the line holds.
const SERVED: u8 = b's';
const NAME: u8 = b'n';
const ORIGINAL_NAME: u8 = b'l';
const SPELLING: u8 = b'c';
const SOURCE: u8 = b'o';
const HBAC_KEY: u8 = b'h';
const MEMBER: u8 = b'm';

/// In a record the id is the gid or 0, and the extra bytes are lines, so that a delta can hold
/// single members.
#[derive(Default)]
pub(crate) struct Roster<'a> {
    /// Every name that means the group, as the snapshot's index would spell it.
    pub names: Vec<&'a [u8]>,
    /// The spellings of its name before an override. Where another group has won one, rules that use
    /// it take this group for one that is not served.
    pub original_names: Vec<&'a [u8]>,
    /// Its names in the directory's letter case, where that counts though the index folds.
    pub spellings: Vec<&'a [u8]>,
    pub gid: Option<u32>,
    /// Whether the group is the one that is served under its name.
    pub is_served: bool,
    /// The name of its source, unless that is the first.
    pub source: Option<&'a str>,
    /// The key by which HBAC rules find the group. The record has it as an alias too.
    pub hbac_key: Option<Vec<u8>>,
    /// The users whom it holds at any depth, by their served names.
    pub members: Vec<&'a [u8]>,
}

impl<'a> Roster<'a> {
    /// The names come first, so that they can be read without the members.
    pub(crate) fn names_in(record: Record<'a>) -> impl Iterator<Item = &'a [u8]> {
        lines(record.extra()).map_while(|line| line.strip_prefix(&[NAME]))
    }

    pub(crate) fn original_names_in(record: Record<'a>) -> impl Iterator<Item = &'a [u8]> {
        let head = lines(record.extra()).take_while(|line| line[0] != MEMBER);
        head.filter_map(|line| line.strip_prefix(&[ORIGINAL_NAME]))
    }

    /// Reads the key without the members.
    pub(crate) fn hbac_key_in(record: Record<'a>) -> Option<&'a [u8]> {
        let mut head = lines(record.extra()).take_while(|line| line[0] != MEMBER);
        head.find_map(|line| line.strip_prefix(&[HBAC_KEY]))
    }

    /// Whether the record has this member. The members come last and in order, so it is bisected.
    pub(crate) fn lists(record: Record, member: &[u8]) -> bool {
        let is_end = |&byte: &u8| byte == b'\n';
        let mut text = record.extra();
        while !text.is_empty() {
            let start = text[..text.len() / 2].iter().rposition(is_end);
            let (before, rest) = text.split_at(start.map_or(0, |end| end + 1));
            let line = rest.split(is_end).next().unwrap_or_default();
            text = match line.strip_prefix(&[MEMBER]).map(|name| name.cmp(member)) {
                Some(Ordering::Equal) => return true,
                Some(Ordering::Greater) => before,
                Some(Ordering::Less) | None => rest.get(line.len() + 1..).unwrap_or_default(),
            };
        }
        false
    }

    pub(crate) fn read(record: Record<'a>) -> Self {
        let mut roster = Self {
            gid: Some(record.id()).filter(|&gid| gid != 0),
            ..Self::default()
        };
        for line in lines(record.extra()) {
            match line {
                [NAME, name @ ..] => roster.names.push(name),
                [ORIGINAL_NAME, name @ ..] => roster.original_names.push(name),
                [SPELLING, name @ ..] => roster.spellings.push(name),
                [SOURCE, name @ ..] => roster.source = str::from_utf8(name).ok(),
                [HBAC_KEY, key @ ..] => roster.hbac_key = Some(key.into()),
                [MEMBER, name @ ..] => roster.members.push(name),
                _ => roster.is_served |= line == [SERVED],
            }
        }
        roster
    }

    pub(crate) fn write(mut self, record_name: &[u8], writer: &mut Writer) {
        let mut text = Vec::new();
        let mut add = |kind: u8, name: &[u8]| {
            text.push(kind);
            text.extend_from_slice(name);
            text.push(b'\n');
        };
        // The name of a group that is not served has passed no check.
        for (kind, names) in [
            (NAME, &self.names),
            (ORIGINAL_NAME, &self.original_names),
            (SPELLING, &self.spellings),
        ] {
            for name in names.iter().filter(|name| !name.contains(&b'\n')) {
                add(kind, name);
            }
        }
        if self.is_served {
            add(SERVED, b"");
        }
        if let Some(source) = self.source {
            add(SOURCE, source.as_bytes());
        }
        if let Some(key) = &self.hbac_key {
            add(HBAC_KEY, key);
        }
        self.members.sort_unstable();
        for member in self.members {
            add(MEMBER, member);
        }
        let part = writer.record(Section::Rosters, record_name, self.gid.unwrap_or(0), &text);
        if let Some(key) = &self.hbac_key {
            writer.alias(key, part);
        }
    }
}
