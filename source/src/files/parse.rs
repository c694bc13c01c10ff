//! The text of the files, as entries.

use foldhash::HashMap;
use nsswarm_core::entries::{Automount, Body, Group, Netgroup};
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Fetched;
use nsswarm_core::{automount, text};

use super::split::{self, Glue};
use crate::lines::{self, Collector, Origin, Secret};

/// A guess at the bytes in a passwd or shadow line, by which their hash tables start large enough.
const USUAL_LINE: usize = 64;

#[derive(Default)]
pub(crate) struct Texts {
    pub passwd: Vec<u8>,
    pub group: Vec<u8>,
    pub netgroup: Vec<u8>,
    /// `None` unless `shadow = true`.
    pub shadow: Option<Vec<u8>>,
    /// Each automount map with its name.
    pub automount: Vec<(String, Vec<u8>)>,
}

impl Texts {
    pub(crate) fn entries(&self) -> Result<Fetched, Failure> {
        let mut collector = Collector::new(self.shadow.is_some());
        let decode = |file: &str, bytes: &[u8]| {
            text::decode_names(bytes).map_err(|fault| Failure::rejected(format!("{file} {fault}")))
        };
        let shadow = decode("shadow", self.shadow.as_deref().unwrap_or_default())?;
        users(&mut collector, &decode("passwd", &self.passwd)?, &shadow)?;
        groups(&mut collector, &decode("group", &self.group)?)?;
        netgroups(&mut collector, &decode("netgroup", &self.netgroup)?)?;
        for (map, bytes) in &self.automount {
            automount_map(&mut collector, map, &decode(map, bytes)?)?;
        }
        collector.finish()
    }
}

/// Ranks each account after the earlier ones with its name or id. Line numbers would do that too,
/// but then one new line would change every entry below it.
struct Precedence<'a> {
    file: &'a str,
    names: HashMap<&'a [u8], u32>,
    ids: HashMap<u32, u32>,
}

impl<'a> Precedence<'a> {
    fn new(file: &'a str, accounts: usize) -> Self {
        Self {
            file,
            names: HashMap::with_capacity_and_hasher(accounts, Default::default()),
            ids: HashMap::with_capacity_and_hasher(accounts, Default::default()),
        }
    }

    /// The origin and rank of the next account.
    fn next(&mut self, name: &'a [u8], id: &[u8]) -> (Origin<'a>, u32) {
        // Each table holds the lowest rank that is still free for a name or an id.
        let free_for_name = self.names.entry(name).or_default();
        let is_repeat = *free_for_name > 0;
        let mut rank = *free_for_name;
        if let Some(id) = lines::number(id) {
            let free_for_id = self.ids.entry(id).or_default();
            rank = rank.max(*free_for_id);
            *free_for_id = rank + 1;
        }
        *free_for_name = rank + 1;
        if is_repeat {
            (Origin::Repeat(self.file, name, rank), rank)
        } else {
            (Origin::Name(self.file, name), rank)
        }
    }
}

/// Counts the lines of a netgroup file or an automount map that have the same key.
#[derive(Default)]
struct Repeats(HashMap<Vec<u8>, u32>);

impl Repeats {
    /// The origin and rank of the next line with this key.
    fn next<'a>(&mut self, file: &'a str, key: &'a [u8]) -> (Origin<'a>, u32) {
        let Some(rank) = self.0.get_mut(key) else {
            self.0.insert(key.to_vec(), 0);
            return (Origin::Name(file, key), 0);
        };
        *rank += 1;
        (Origin::Repeat(file, key, *rank), *rank)
    }
}

fn users(collector: &mut Collector, passwd: &[u8], shadow: &[u8]) -> Result<(), Failure> {
    let mut shadow_lines =
        HashMap::with_capacity_and_hasher(shadow.len() / USUAL_LINE, Default::default());
    for (number, line) in split::numbered(shadow) {
        if let Err(reason) = lines::shadow(line) {
            collector.unusable(Origin::Line("shadow", number), reason)?;
        }
        shadow_lines.entry(lines::name(line)).or_insert(line);
    }

    let unfinished = split::unfinished_line(passwd);
    let mut precedence = Precedence::new("passwd", passwd.len() / USUAL_LINE);
    for (number, line) in split::numbered(passwd) {
        let place = Origin::Line("passwd", number);
        match lines::passwd(line) {
            // A file that is half written may end in the middle of a gid or a home.
            Ok(line) if line.is_short && unfinished == Some(number) => {
                collector.unusable(place, lines::NOT_SEVEN_FIELDS)?;
            }
            Ok(line) if collector.admits_account("passwd", line.user.name, line.user.uid) => {
                let secret = secret(line.password, shadow_lines.get(line.user.name).copied());
                let (origin, rank) = precedence.next(line.user.name, line.user.uid);
                collector.user(origin, rank, line.user, secret)?;
            }
            Ok(_) => {}
            Err(reason) => collector.unusable(place, reason)?,
        }
    }
    Ok(())
}

/// A user's shadow line holds their password, unless the password field of their passwd line is
/// locked.
fn secret<'a>(field: &'a [u8], shadow_line: Option<&'a [u8]>) -> Secret<'a> {
    let Some(line) = shadow_line else {
        return Secret::of_field(field);
    };
    let mut secret = lines::shadow(line).unwrap_or(Secret::UNREADABLE);
    if field.starts_with(b"!") {
        secret.password = field;
    }
    secret
}

fn groups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    let mut groups = Vec::<Group>::new();
    let mut positions = HashMap::default();
    for (number, line) in split::numbered(text) {
        match lines::group(line) {
            Ok(group)
                if collector.admits_account("group", group.name, group.gid.unwrap_or_default()) =>
            {
                // shadow-utils splits a large group into lines with one name and gid.
                let position = *positions
                    .entry((group.name, group.gid))
                    .or_insert(groups.len());
                match groups.get_mut(position) {
                    Some(first) => first.members.extend(group.members),
                    None => groups.push(group),
                }
            }
            Ok(_) => {}
            Err(reason) => collector.unusable(Origin::Line("group", number), reason)?,
        }
    }
    let mut precedence = Precedence::new("group", groups.len());
    for group in groups {
        let (origin, rank) = precedence.next(group.name, group.gid.unwrap_or_default());
        collector.push(origin, rank, Body::Group(group))?;
    }
    Ok(())
}

fn netgroups(collector: &mut Collector, text: &[u8]) -> Result<(), Failure> {
    let mut repeats = Repeats::default();
    for line in split::continued(text, Glue::Space) {
        let (name, members) = split::first_word(&line);
        let (origin, rank) = repeats.next("netgroup", name);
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
    let mut repeats = Repeats::default();
    for line in split::continued(text, Glue::AsWritten) {
        let (key, value) = split::quoted_word(&line);
        let (origin, rank) = repeats.next(map, &key);
        let is_sound = automount::Line::parse(map.as_bytes(), &key, value).is_ok();
        let is_first = rank == 0 || key == automount::DIRECT.as_bytes();
        if (is_sound && is_first) || collector.admits_fault(map) {
            let body = Body::Automount(Automount {
                map: map.as_bytes(),
                key: &key,
                value,
            });
            collector.push(origin, rank, body)?;
        }
    }
    Ok(())
}
