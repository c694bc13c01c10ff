//! /etc/passwd and /etc/group as glibc's `files` service reads them, oddities and all.

use std::ops::Range;

use foldhash::HashMap;

use super::account::{Answer, Database, Group, Key, User};

pub(super) struct Files {
    users: Index,
    groups: Index,
    /// In the file's order, with repeats.
    groups_of: HashMap<Vec<u8>, Vec<u32>>,
}

/// A line that glibc's versions read in different ways.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ambiguous {
    pub(super) database: Database,
    pub(super) line: usize,
    /// With the cure.
    pub(super) fault: &'static str,
}

impl Files {
    pub(super) fn parse(passwd: &[u8], group: &[u8]) -> Result<Self, Ambiguous> {
        check(Database::Passwd, passwd)?;
        check(Database::Group, group)?;
        Ok(Self {
            users: Index::new(passwd, |line| {
                parse_user(line).map(|user| (user.name, user.uid))
            }),
            groups: Index::new(group, |line| {
                parse_group(line).map(|group| (group.name, group.gid))
            }),
            groups_of: memberships(group),
        })
    }

    pub(super) fn find(&self, key: Key) -> Option<Answer<'_>> {
        let Self { users, groups, .. } = self;
        match key {
            Key::User(name) => parse_user(users.line(users.by_name.get(name)?)).map(Answer::User),
            Key::Uid(uid) => parse_user(users.line(users.by_id.get(&uid)?)).map(Answer::User),
            Key::Group(name) => {
                parse_group(groups.line(groups.by_name.get(name)?)).map(Answer::Group)
            }
            Key::Gid(gid) => parse_group(groups.line(groups.by_id.get(&gid)?)).map(Answer::Group),
            Key::GroupsOf(name) => self.groups_of.get(name).cloned().map(Answer::Gids),
        }
    }

    pub(super) fn groups_of(&self, name: &[u8]) -> &[u32] {
        self.groups_of.get(name).map_or(&[], Vec::as_slice)
    }

    /// The name and id on each line, in the file's order.
    pub(super) fn accounts(&self, database: Database) -> impl Iterator<Item = (&[u8], u32)> {
        let index = if database == Database::Passwd {
            &self.users
        } else {
            &self.groups
        };
        index
            .accounts
            .iter()
            .map(|(name, id)| (name.as_slice(), *id))
    }

    /// Every name that some group lists, sorted.
    pub(super) fn members(&self) -> Vec<&[u8]> {
        let mut names: Vec<_> = self.groups_of.keys().map(Vec::as_slice).collect();
        names.sort_unstable();
        names
    }
}

/// The first line for each name and for each id.
#[derive(Default)]
struct Index {
    text: Vec<u8>,
    accounts: Vec<(Vec<u8>, u32)>,
    by_name: HashMap<Vec<u8>, Range<usize>>,
    by_id: HashMap<u32, Range<usize>>,
}

type NameAndId = fn(&[u8]) -> Option<(&[u8], u32)>;

impl Index {
    fn new(file: &[u8], keys: NameAndId) -> Self {
        let mut index = Self::default();
        for line in lines(file)
            .map(skip_spaces)
            .filter(|line| !is_comment(line))
        {
            if let Some((name, id)) = keys(line).filter(|(name, _)| !is_for_compat(name)) {
                let range = index.text.len()..index.text.len() + line.len();
                index.text.extend_from_slice(line);
                index.accounts.push((name.to_vec(), id));
                index.by_name.entry(name.to_vec()).or_insert(range.clone());
                index.by_id.entry(id).or_insert(range);
            }
        }
        index
    }

    fn line(&self, range: &Range<usize>) -> &[u8] {
        &self.text[range.clone()]
    }
}

fn check(database: Database, file: &[u8]) -> Result<(), Ambiguous> {
    for (index, whole) in file.split_inclusive(|&byte| byte == b'\n').enumerate() {
        let ambiguous = |fault| {
            Err(Ambiguous {
                database,
                line: index + 1,
                fault,
            })
        };
        let line = content(whole);
        let is_skipped = is_comment(skip_spaces(line));
        // Newer versions move an indented line to the left without its NUL, so that its last bytes
        // appear twice unless a newline ends it first.
        if !is_skipped && skip_spaces(line) != line && whole.get(line.len()) != Some(&b'\n') {
            return ambiguous("is indented and does not end in a newline; remove the indentation");
        }
        let ids = match database {
            Database::Passwd if is_skipped => 0,
            Database::Passwd => 2,
            Database::Group => 1,
        };
        // Some builds cap such an id, and others skip the line.
        if line
            .split(|&byte| byte == b':')
            .skip(2)
            .take(ids)
            .filter_map(strtoul)
            .any(|id| id > u32::MAX.into())
        {
            return ambiguous("has an id that is negative or beyond 32 bits; correct it");
        }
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
            groups_of
                .entry(member.to_vec())
                .or_default()
                .push(group.gid);
        }
    }
    groups_of
}

fn parse_user(line: &[u8]) -> Option<User<'_>> {
    let mut fields = line.splitn(7, |&byte| byte == b':');
    let mut next = || fields.next().unwrap_or_default();
    let (name, password) = (next(), next());
    Some(User {
        name,
        password,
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
    let gid = if gid.is_empty() && is_for_compat(name) {
        0
    } else {
        number(gid)?
    };
    let members = next()
        .split(|&byte| byte == b',')
        .map(skip_spaces)
        .filter(|member| !member.is_empty())
        .collect();
    Some(Group {
        name,
        password,
        gid,
        members,
    })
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
    let value = digits.iter().try_fold(0_u64, |value, digit| {
        value.checked_mul(10)?.checked_add((digit - b'0').into())
    });
    Some(value.map_or(u64::MAX, |value| {
        if negative {
            value.wrapping_neg()
        } else {
            value
        }
    }))
}

fn lines(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    file.split(|&byte| byte == b'\n').map(content)
}

/// What C sees of a line.
fn content(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b'\n' || byte == 0)
        .next()
        .unwrap_or_default()
}

fn skip_spaces(text: &[u8]) -> &[u8] {
    &text[text
        .iter()
        .take_while(|byte| matches!(byte, b' ' | b'\t'..=b'\r'))
        .count()..]
}

fn is_comment(line: &[u8]) -> bool {
    matches!(line.first(), None | Some(b'#'))
}

fn is_for_compat(name: &[u8]) -> bool {
    matches!(name.first(), Some(b'+' | b'-'))
}
