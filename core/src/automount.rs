//! The syntax of automount maps, as autofs reads it from a file: see autofs(5) and auto.master(5).

mod reference;

use std::ops::Range;
use std::path::Path;

pub use self::reference::Reference;

/// Why a line or a name cannot be used, and the cure.
pub type Reason = &'static str;

/// The master map that autofs starts from.
pub const MASTER: &str = "auto.master";
/// The key under which a master map names a direct map. It is the one key that may repeat.
pub const DIRECT: &str = "/-";

/// autofs takes a key of 255 bytes and a value of 16 KiB. These leave room for quotes and for the
/// path of a map.
const MAX_KEY: usize = 253;
const MAX_VALUE: usize = 12 << 10;
const MAX_MAP_NAME: usize = 200;

/// Whether a map may have this name. Such a name is a plain file name, and one word to autofs.
pub fn is_map_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
    name.len() <= MAX_MAP_NAME
        && name.first().is_some_and(u8::is_ascii_alphanumeric)
        && name.iter().all(is_plain)
}

/// Whether the name alone shows that this is an automount map.
pub fn has_usual_name(name: &[u8]) -> bool {
    is_map_name(name) && (name.starts_with(b"auto.") || name.starts_with(b"auto_"))
}

/// Whether this is a master map: `auto.master`, or one such as `auto.master.compute`.
pub fn is_master(name: &[u8]) -> bool {
    let name = spelling(&String::from_utf8_lossy(name));
    name.strip_prefix(MASTER)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
}

/// Whether two names may mean one map. autofs tries `auto.home` for `auto_home`, and LDAP ignores
/// case.
pub fn is_same_map(one: &str, other: &str) -> bool {
    spelling(one) == spelling(other)
}

/// The one of `maps` that `name` means.
pub fn find_map<'a>(name: &str, maps: &[&'a str]) -> Option<&'a str> {
    let exact = maps.iter().find(|map| **map == name);
    exact
        .or_else(|| maps.iter().find(|map| is_same_map(map, name)))
        .copied()
}

/// Names a map file so that autofs reads it, and would not run it even if it were executable.
pub fn file_reference(path: &Path) -> String {
    format!("file:{}", path.display())
}

fn spelling(name: &str) -> String {
    name.replace('_', ".").to_ascii_lowercase()
}

/// A key and a value that autofs reads as one line with that key, and that name no program map.
#[derive(Debug)]
pub struct Line {
    pub key: Vec<u8>,
    /// It holds no control character.
    pub value: Vec<u8>,
    /// The other map that the value names, and where it does so.
    reference: Option<(Reference, Range<usize>)>,
}

impl Line {
    pub fn parse(map: &[u8], key: &[u8], value: &[u8]) -> Result<Self, Reason> {
        if !is_map_name(map) {
            return Err(
                "the map's name is not letters, digits, dots, hyphens and underscores; rename the map",
            );
        }
        let in_master = is_master(map);
        check_key(key, in_master)?;
        let value = as_one_line(value)?;
        let reference = if in_master {
            Some(map_of_mount_point(&value)?)
        } else {
            map_of_submount(&value)?
        };
        Ok(Self {
            key: key.to_vec(),
            value,
            reference,
        })
    }

    /// The name of the map that this line leads to, unless it is given by its path or built into
    /// autofs.
    pub fn named_map(&self) -> Option<&str> {
        self.reference.as_ref()?.0.name()
    }

    /// The line for a map file, with its line feed. `spell` says how to name the map that it leads
    /// to.
    pub fn render(&self, mut spell: impl FnMut(&Reference) -> String) -> Vec<u8> {
        let quote: &[u8] = if self.key.contains(&b' ') { b"\"" } else { b"" };
        let mut value = self.value.clone();
        if let Some((reference, place)) = &self.reference {
            value.splice(place.clone(), spell(reference).into_bytes());
        }
        [quote, &self.key, quote, b"\t", &value, b"\n"].concat()
    }
}

fn check_key(key: &[u8], in_master: bool) -> Result<(), Reason> {
    let is_special = |byte: &u8| byte.is_ascii_control() || matches!(byte, b'"' | b'\\');
    let leaves_its_folder = key
        .split(|&byte| byte == b'/')
        .any(|part| matches!(part, b"." | b".."));
    match key {
        [] => Err("the key is empty; give it one"),
        [b'+', ..] => Err(
            "it includes another map, which only a node's own files may; copy that map's lines here",
        ),
        [b'#', ..] | [b'*', _, ..] => Err("the key begins with # or *; rename it"),
        _ if key.len() > MAX_KEY => Err("the key is longer than autofs allows; shorten it"),
        _ if key.iter().any(is_special) => Err(
            "the key holds a line break, a control character, a quote or a backslash; remove it",
        ),
        _ if leaves_its_folder || key.iter().all(|&byte| byte == b'/') => {
            Err("the key is /, or has . or .. in its path; write the plain path")
        }
        _ if in_master && (key[0] != b'/' || key.contains(&b' ')) => {
            Err("the mount point is no absolute path without spaces; correct it")
        }
        _ => Ok(()),
    }
}

/// A value that mounts several file systems is often wrapped, and autofs takes those line breaks as
/// spaces.
fn as_one_line(value: &[u8]) -> Result<Vec<u8>, Reason> {
    if value.len() > MAX_VALUE {
        return Err("the value is over the limit of 12 KiB; split it");
    }
    let mut line = Vec::with_capacity(value.len());
    for (index, &byte) in value.iter().enumerate() {
        match (byte, value.get(index + 1)) {
            (b'\\', Some(b'\n' | b'\r')) => {}
            (b'\n' | b'\r' | b'\t', _) => line.push(b' '),
            _ if byte.is_ascii_control() => {
                return Err("the value holds a control character; remove it");
            }
            _ => line.push(byte),
        }
    }
    let quotes = line.iter().filter(|&&byte| byte == b'"').count();
    let escaped_quotes = line.windows(2).filter(|pair| pair == b"\\\"").count();
    match line.trim_ascii() {
        [] => Err("the value is empty; say what to mount"),
        [.., b'\\'] => Err("the value ends in a backslash; remove it"),
        _ if (quotes - escaped_quotes) % 2 == 1 => {
            Err("the value has a quote that is not closed; close it")
        }
        line => Ok(line.to_vec()),
    }
}

/// The map in a master map's value, which is that map and then options.
fn map_of_mount_point(value: &[u8]) -> Result<(Reference, Range<usize>), Reason> {
    let (reference, end) = Reference::parse(value)?;
    for (_, word) in words(&value[end..]) {
        if word == b"--" {
            return Err("it joins several maps; merge them into one");
        }
        if asks_for_submount(word)? {
            return Err(
                "it makes every line of its map a submount; put -fstype=autofs on those lines instead",
            );
        }
    }
    Ok((reference, 0..end))
}

/// The map in a value such as `-fstype=autofs auto.projects`. `None` for a value that mounts a file
/// system.
fn map_of_submount(value: &[u8]) -> Result<Option<(Reference, Range<usize>)>, Reason> {
    const UNCLEAR: Reason =
        "-fstype=autofs is not followed by just one map; write `-fstype=autofs MAP`";
    let mut is_submount = false;
    for (start, word) in words(value) {
        if is_submount && (word == b"-hosts" || !word.starts_with(b"-")) {
            let colon = usize::from(word.starts_with(b":"));
            let (reference, length) = Reference::parse(&value[start + colon..])?;
            if start + colon + length < value.len() {
                return Err(UNCLEAR);
            }
            return Ok(Some((reference, start..value.len())));
        }
        is_submount |= asks_for_submount(word)?;
    }
    if is_submount { Err(UNCLEAR) } else { Ok(None) }
}

/// Whether these options hold `fstype=autofs`, however it is quoted.
fn asks_for_submount(options: &[u8]) -> Result<bool, Reason> {
    let unquoted = String::from_utf8_lossy(options).replace(['"', '\\'], "");
    let mut is_submount = false;
    for option in unquoted.split(',') {
        let Some(kind) = option.trim_start_matches('-').strip_prefix("fstype=") else {
            continue;
        };
        if !is_map_name(kind.as_bytes()) {
            return Err("its fstype is no plain word; write the type out");
        }
        is_submount |= kind == "autofs";
    }
    Ok(is_submount)
}

/// Each word with its offset.
fn words(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    let pieces = text.split(u8::is_ascii_whitespace).map(move |word| {
        let start = next;
        next += word.len() + 1;
        (start, word)
    });
    pieces.filter(|(_, word)| !word.is_empty())
}

/// The map that a line of one of the node's own map files leads to or includes, and where the line
/// names it.
pub fn reference_in_file(
    line: &[u8],
    in_master: bool,
) -> Result<Option<(Reference, Range<usize>)>, Reason> {
    let line = line.trim_ascii_end();
    let mut words = words(line);
    let (start, found) = match (words.next(), words.next()) {
        (None | Some((_, [b'#', ..])), _) => return Ok(None),
        (Some((plus, [b'+', ..])), _) => {
            let (reference, end) = Reference::parse(&line[plus + 1..])?;
            (plus + 1, Some((reference, 0..end)))
        }
        (_, Some((start, _))) if in_master => (start, Some(map_of_mount_point(&line[start..])?)),
        (_, Some((start, _))) => (start, map_of_submount(&line[start..])?),
        (_, None) => return Ok(None),
    };
    Ok(found.map(|(reference, place)| (reference, start + place.start..start + place.end)))
}

#[cfg(test)]
mod tests;
