//! The records of `Section::Hbac` and `Section::HbacHosts`.
//!
//! A rule names host groups, and a host's record lists the groups that it is in. So an enrolment
//! adds one small record, and changes no rule. All names but a rule's own are in lower case.

use nsswarm_proto::name::MAX_NAME;
use nsswarm_proto::record::Record;

use crate::kinds::fields::lines;

/// The first byte of each line of a rule's record says what the line holds.
const SOURCE: u8 = b'o';
const IGNORED: u8 = b'x';
/// The byte for the category `all`, for a single name, and for a group's name.
const USERS: [u8; 3] = *b"Uug";
const HOSTS: [u8; 3] = *b"Hhi";
const SERVICES: [u8; 3] = *b"Sst";

/// A rule's users, its hosts or its services.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listed<'a> {
    /// Whether the category is `all`.
    pub is_all: bool,
    /// For services, these include the members of the groups.
    pub names: Vec<&'a [u8]>,
    pub groups: Vec<&'a [u8]>,
}

/// The record's name is the rule's, and its extra bytes are lines.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Rule<'a> {
    pub source: &'a [u8],
    /// Whether it is disabled or a deny rule. It is kept for `nsswarm changes`.
    pub is_ignored: bool,
    pub users: Listed<'a>,
    pub hosts: Listed<'a>,
    pub services: Listed<'a>,
}

impl<'a> Rule<'a> {
    pub(crate) fn read(text: &'a [u8]) -> Self {
        let mut rule = Self::default();
        for (&kind, name) in lines(text).filter_map(<[u8]>::split_first) {
            let is_known = rule.users.add(USERS, kind, name)
                || rule.hosts.add(HOSTS, kind, name)
                || rule.services.add(SERVICES, kind, name);
            match kind {
                SOURCE => rule.source = name,
                // A line of a later release may narrow the rule.
                _ => rule.is_ignored |= !is_known,
            }
        }
        rule
    }

    pub(crate) fn text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        push_line(&mut text, SOURCE, self.source);
        if self.is_ignored {
            push_line(&mut text, IGNORED, b"");
        }
        self.users.write(USERS, &mut text);
        self.hosts.write(HOSTS, &mut text);
        self.services.write(SERVICES, &mut text);
        text
    }
}

impl<'a> Listed<'a> {
    /// False if the line is of none of these kinds.
    fn add(&mut self, [all, single, group]: [u8; 3], kind: u8, name: &'a [u8]) -> bool {
        match kind {
            _ if kind == all => self.is_all = true,
            _ if kind == single => self.names.push(name),
            _ if kind == group => self.groups.push(name),
            _ => return false,
        }
        true
    }

    fn write(&self, [all, single, group]: [u8; 3], text: &mut Vec<u8>) {
        if self.is_all {
            push_line(text, all, b"");
        }
        for (kind, names) in [(single, &self.names), (group, &self.groups)] {
            let mut names = Vec::from_iter(names.iter().copied().filter(|name| is_name(name)));
            names.sort_unstable();
            names.dedup();
            for name in names {
                push_line(text, kind, name);
            }
        }
    }
}

fn push_line(text: &mut Vec<u8>, kind: u8, name: &[u8]) {
    text.push(kind);
    text.extend_from_slice(name);
    text.push(b'\n');
}

/// Whether the text can stand as a line of a record, and as a record's name.
pub(crate) fn is_name(text: &[u8]) -> bool {
    (1..=MAX_NAME).contains(&text.len()) && !text.iter().any(u8::is_ascii_control)
}

/// A host's entry. The extra bytes of its record are the host groups that hold it at any depth, one
/// to a line. The record has the host's short name as an alias, where that can mean no other host.
#[derive(Clone, Copy)]
pub(crate) struct Enrolled<'a>(pub Record<'a>);

impl<'a> Enrolled<'a> {
    /// The name of the record. `later_source` is that of the host's source, unless it is the first.
    pub(crate) fn record_name(host: &[u8], later_source: Option<&str>) -> Option<Vec<u8>> {
        let mut name = host.to_ascii_lowercase();
        if let Some(source) = later_source {
            name.push(b'@');
            name.extend_from_slice(source.as_bytes());
        }
        (is_name(&name) && !host.contains(&b'@')).then_some(name)
    }

    pub(crate) fn name(self) -> &'a [u8] {
        let mut parts = self.0.name().split(|&byte| byte == b'@');
        parts.next().unwrap_or_default()
    }

    pub(crate) fn groups(self) -> impl Iterator<Item = &'a [u8]> {
        lines(self.0.extra())
    }
}

/// The alias by which a roster is found, for the group that the rules of a source call by this name.
/// No other name of a roster has a colon.
pub(crate) fn group_key(source: &[u8], name: &[u8]) -> Vec<u8> {
    let key = [source, b":", name].concat();
    match is_name(&key) {
        true => key,
        false => format!(":{}", blake3::hash(&key)).into_bytes(),
    }
}
