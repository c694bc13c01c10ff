//! /etc/passwd and /etc/group as glibc's `files` service reads them, oddities and all.

use anyhow::bail;
use foldhash::HashMap;

use super::account::{Answer, Database, Group, Key, User};

pub(super) struct Files {
    users: Index,
    groups: Index,
    /// In the file's order, with repeats.
    groups_of: HashMap<Vec<u8>, Vec<u32>>,
}

impl Files {
    pub(super) fn parse(passwd: &[u8], group: &[u8]) -> anyhow::Result<Self> {
        check(Database::Passwd, passwd)?;
        check(Database::Group, group)?;
        Ok(Self {
            users: Index::new(passwd, |line| Some(parse_user(line)?.uid)),
            groups: Index::new(group, |line| Some(parse_group(line)?.gid)),
            groups_of: memberships(group),
        })
    }

    pub(super) fn find(&self, key: Key) -> Option<Answer<'_>> {
        match key {
            Key::User(name) => parse_user(self.users.with_name(name)?).map(Answer::User),
            Key::Uid(uid) => parse_user(self.users.with_id(uid)?).map(Answer::User),
            Key::Group(name) => parse_group(self.groups.with_name(name)?).map(Answer::Group),
            Key::Gid(gid) => parse_group(self.groups.with_id(gid)?).map(Answer::Group),
            Key::GroupsOf(_) => None,
        }
    }

    pub(super) fn groups_of(&self, name: &[u8]) -> &[u32] {
        self.groups_of.get(name).map_or(&[], Vec::as_slice)
    }

    /// The name and id on each line, in the file's order.
    pub(super) fn accounts(&self, database: Database) -> impl Iterator<Item = (&[u8], u32)> {
        let index = match database {
            Database::Passwd => &self.users,
            Database::Group => &self.groups,
        };
        index.lines.iter().map(|(line, id)| (name(line), *id))
    }

    /// Every name that some group lists, sorted.
    pub(super) fn members(&self) -> Vec<&[u8]> {
        let mut names: Vec<_> = self.groups_of.keys().map(Vec::as_slice).collect();
        names.sort_unstable();
        names
    }
}

/// The lines that hold an account.
#[derive(Default)]
struct Index {
    /// Each line with its id, in the file's order.
    lines: Vec<(Vec<u8>, u32)>,
    /// The place of the first line for each name, and for each id.
    by_name: HashMap<Vec<u8>, usize>,
    by_id: HashMap<u32, usize>,
}

impl Index {
    fn new(file: &[u8], id_of: fn(&[u8]) -> Option<u32>) -> Self {
        let mut index = Self::default();
        for line in lines(file).map(skip_spaces) {
            let is_skipped = is_comment(line) || is_for_compat(line);
            if !is_skipped && let Some(id) = id_of(line) {
                let place = index.lines.len();
                index.lines.push((line.to_vec(), id));
                index.by_name.entry(name(line).to_vec()).or_insert(place);
                index.by_id.entry(id).or_insert(place);
            }
        }
        index
    }

    fn with_name(&self, name: &[u8]) -> Option<&[u8]> {
        Some(&self.lines[*self.by_name.get(name)?].0)
    }

    fn with_id(&self, id: u32) -> Option<&[u8]> {
        Some(&self.lines[*self.by_id.get(&id)?].0)
    }
}

/// Refuses a file with a line that glibc's versions read in different ways.
fn check(database: Database, file: &[u8]) -> anyhow::Result<()> {
    for (whole, number) in file.split_inclusive(|&byte| byte == b'\n').zip(1_usize..) {
        let line = content(whole);
        let is_skipped = is_comment(skip_spaces(line));
        let id_count = match database {
            Database::Passwd if is_skipped => 0,
            Database::Passwd => 2,
            Database::Group => 1,
        };
        let ids = line.split(|&byte| byte == b':').skip(2).take(id_count);
        let is_indented = !is_skipped && skip_spaces(line) != line;
        let fault = if is_indented && whole.get(line.len()) != Some(&b'\n') {
            // Newer versions move an indented line to the left without its NUL, so that its last
            // bytes appear twice unless a newline ends it first.
            "is indented and does not end in a newline; remove the indentation"
        } else if ids.filter_map(strtoul).any(|id| id > u32::MAX.into()) {
            // Some builds cap such an id, and others skip the line.
            "has an id that is negative or beyond 32 bits; correct it"
        } else {
            continue;
        };
        let name = database.name();
        bail!("builds of glibc disagree on line {number} of /etc/{name}, which {fault}");
    }
    Ok(())
}

/// For a user's list of groups, glibc passes over neither comments nor lines that begin with `+` or
/// `-`.
fn memberships(file: &[u8]) -> HashMap<Vec<u8>, Vec<u32>> {
    let mut groups_of: HashMap<_, Vec<u32>> = HashMap::default();
    for mut group in lines(file).filter_map(parse_group) {
        group.members.sort_unstable();
        group.members.dedup();
        for member in group.members {
            let gids = groups_of.entry(member.to_vec()).or_default();
            gids.push(group.gid);
        }
    }
    groups_of
}

fn parse_user(line: &[u8]) -> Option<User<'_>> {
    let mut fields = line.splitn(7, |&byte| byte == b':');
    let mut next = || fields.next().unwrap_or_default();
    Some(User {
        name: next(),
        password: next(),
        uid: number(next())?,
        gid: number(next())?,
        gecos: next(),
        home: next(),
        shell: next(),
    })
}

fn parse_group(line: &[u8]) -> Option<Group<'_>> {
    let mut fields = line.splitn(4, |&byte| byte == b':');
    let mut next = || fields.next().unwrap_or_default();
    let (name, password, gid) = (next(), next(), next());
    let gid = match gid {
        [] if is_for_compat(name) => 0,
        _ => number(gid)?,
    };
    let members = next().split(|&byte| byte == b',').map(skip_spaces);
    Some(Group {
        name,
        password,
        gid,
        members: members.filter(|member| !member.is_empty()).collect(),
    })
}

fn name(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b':').next().unwrap_or_default()
}

fn number(field: &[u8]) -> Option<u32> {
    strtoul(field)?.try_into().ok()
}

/// `None` unless the number ends the field.
fn strtoul(field: &[u8]) -> Option<u64> {
    let (negative, digits) = match skip_spaces(field) {
        [b'-', digits @ ..] => (true, digits),
        [b'+', digits @ ..] | digits => (false, digits),
    };
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    match str::from_utf8(digits).ok()?.parse::<u64>() {
        Ok(value) if negative => Some(value.wrapping_neg()),
        Ok(value) => Some(value),
        Err(_overflow) => Some(u64::MAX),
    }
}

fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.split(|&byte| byte == b'\n').map(content)
}

/// What C sees of a line.
fn content(line: &[u8]) -> &[u8] {
    let end = line.iter().position(|byte| matches!(byte, b'\n' | 0));
    &line[..end.unwrap_or(line.len())]
}

fn skip_spaces(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t'..=b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}

fn is_comment(line: &[u8]) -> bool {
    matches!(line.first(), None | Some(b'#'))
}

fn is_for_compat(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'+' | b'-'))
}
