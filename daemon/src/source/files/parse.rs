//! The text of the four files, as entries.

use foldhash::HashMap;

use crate::source::entries::{Body, Group, Netgroup};
use crate::source::lines::{self, Collector, Secret};
use crate::source::{Failure, Fetched};
use crate::text;

pub struct Texts {
    pub passwd: Vec<u8>,
    pub group: Vec<u8>,
    pub netgroup: Vec<u8>,
    /// `None` unless `shadow = true`.
    pub shadow: Option<Vec<u8>>,
}

impl Texts {
    pub fn entries(&self) -> Result<Fetched, Failure> {
        let mut collector = Collector::new(self.shadow.is_some());
        let shadow = text::decode(self.shadow.as_deref().unwrap_or_default());
        users(&mut collector, &text::decode(&self.passwd), &shadow)?;
        groups(&mut collector, &text::decode(&self.group))?;
        netgroups(&mut collector, &text::decode(&self.netgroup))?;
        Ok(collector.fetched)
    }
}

/// The lines that say something, with their numbers.
fn numbered(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    (1..).zip(lines).filter(|(_, line)| !matches!(line, [] | [b'#', ..]))
}

fn place(file: &str, number: usize) -> Vec<u8> {
    format!("{file} line {number}").into_bytes()
}

/// Ranks each line after the earlier ones with its name or id. Line numbers would do that too, but then one new line
/// would change every entry below it.
#[derive(Default)]
struct Precedence<'a> {
    names: HashMap<&'a [u8], u32>,
    ids: HashMap<u32, u32>,
}

impl<'a> Precedence<'a> {
    /// The origin and rank of the next line.
    fn next(&mut self, file: &str, name: &'a [u8], id: &[u8]) -> (Vec<u8>, u32) {
        let (id, namesake) = (lines::number(id), self.names.get(name).copied());
        let rank = namesake.max(id.and_then(|id| self.ids.get(&id).copied())).map_or(0, |earlier| earlier + 1);
        self.names.insert(name, rank);
        self.ids.extend(id.map(|id| (id, rank)));
        let mut origin = [file.as_bytes(), b": ", name].concat();
        if namesake.is_some() {
            origin.extend(format!(": repeat {rank}").bytes());
        }
        (origin, rank)
    }
}

fn users(collector: &mut Collector, passwd: &[u8], shadow: &[u8]) -> Result<(), Failure> {
    let mut secrets = HashMap::default();
    for (number, line) in numbered(shadow) {
        let secret = lines::shadow(line);
        if let Err(reason) = secret {
            collector.unusable(&place("shadow", number), reason)?;
        }
        secrets.entry(lines::name(line)).or_insert(secret.unwrap_or(Secret::LOCKED));
    }
    let mut precedence = Precedence::default();
    for (number, line) in numbered(passwd) {
        match lines::passwd(line) {
            Ok(line) => {
                let (origin, rank) = precedence.next("passwd", line.user.name, line.user.uid);
                let secret = secrets.get(line.user.name);
                collector.user(&origin, rank, line, secret)?;
            }
            Err(reason) => collector.unusable(&place("passwd", number), reason)?,
        }
    }
    Ok(())
}

fn groups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    let (mut groups, mut positions) = (Vec::<Group>::new(), HashMap::default());
    for (number, line) in numbered(text) {
        match lines::group(line) {
            // shadow-utils splits a large group into lines with one name and gid.
            Ok(group) => {
                let position = *positions.entry((group.name, group.gid)).or_insert(groups.len());
                match groups.get_mut(position) {
                    Some(first) => first.members.extend(group.members),
                    None => groups.push(group),
                }
            }
            Err(reason) => collector.unusable(&place("group", number), reason)?,
        }
    }
    let mut precedence = Precedence::default();
    groups.into_iter().try_for_each(|group| {
        let (origin, rank) = precedence.next("group", group.name, group.gid.unwrap_or_default());
        collector.push(&origin, rank, Body::Group(group))
    })
}

fn netgroups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    let (mut joined, mut continued) = (Vec::<Vec<u8>>::new(), false);
    for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let part = line.strip_suffix(b"\\").unwrap_or(line).trim_ascii_end();
        match joined.last_mut() {
            Some(last) if continued => last.extend([b" ", part].concat()),
            _ => joined.push(part.to_vec()),
        }
        continued = line.ends_with(b"\\");
    }
    let mut precedence = Precedence::default();
    for line in joined.iter().map(|line| line.trim_ascii()).filter(|line| !matches!(line, [] | [b'#', ..])) {
        let (name, members) = line.split_at(line.iter().position(u8::is_ascii_whitespace).unwrap_or(line.len()));
        let (origin, rank) = precedence.next("netgroup", name, b"");
        let body = match name {
            [b'+' | b'-', ..] => Body::Unusable(lines::COMPAT),
            _ => Body::Netgroup(Netgroup { name, members: members.trim_ascii() }),
        };
        collector.push(&origin, rank, body)?;
    }
    Ok(())
}
