//! How one automount map names another: `[type[,format]:]map`.

use super::{Reason, is_map_name};

const DIRECTORY_TYPES: [&str; 5] = ["yp", "nis", "sss", "ldap", "ldaps"];
const OTHER_TYPES: [&str; 7] = [
    "program", "exec", "multi", "dir", "hesiod", "nisplus", "userdir",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    /// `-hosts` or `-null`, which autofs makes up itself.
    BuiltIn(&'static str),
    /// A bare name, which autofs looks for in each service on the `automount` line of
    /// nsswitch.conf.
    Name(String),
    /// A map of the directory, whichever protocol was named for it.
    Directory(String),
    /// The absolute path of a file on the node.
    File(String),
}

impl Reference {
    /// Reads the reference that `text` begins with, and gives its length.
    pub(super) fn parse(text: &[u8]) -> Result<(Self, usize), Reason> {
        // Only the options after the reference can hold bytes that are not UTF-8.
        let text = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let (kind, rest) = split_type(text)?;
        let map = first_word(rest);
        let length = text.len() - rest.len() + map.len();
        let reference = match (kind, map) {
            (None, "-hosts") => Self::BuiltIn("-hosts"),
            (None, "-null") => Self::BuiltIn("-null"),
            (Some("file"), name) if !name.starts_with('/') => {
                Self::File(plain_path(&format!("/etc/{name}"))?)
            }
            (Some("file"), path) => Self::File(plain_path(path)?),
            (None, path) if path.starts_with('/') && !path.starts_with("//") => {
                Self::File(plain_path(path)?)
            }
            (None, name) if !name.contains('=') => Self::Name(plain_name(name)?),
            (_, address) => Self::Directory(plain_name(name_in(address))?),
        };
        Ok((reference, length))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) | Self::Directory(name) => Some(name),
            Self::BuiltIn(_) | Self::File(_) => None,
        }
    }
}

/// The map's type if one is given, and what follows it. A colon or a space ends a type.
fn split_type(text: &str) -> Result<(Option<&str>, &str), Reason> {
    let Some((word, rest)) = text.split_once([':', ' ', '\t']) else {
        return Ok((None, text));
    };
    let (kind, format) = word.split_once(',').unwrap_or((word, "sun"));
    if OTHER_TYPES.contains(&kind) {
        Err(
            "it names a program map, or another that is no plain map; put that line in the nodes' own files",
        )
    } else if kind != "file" && !DIRECTORY_TYPES.contains(&kind) {
        Ok((None, text))
    } else if format == "sun" {
        Ok((Some(kind), rest.trim_ascii_start()))
    } else {
        Err("it names a map that is not in the Sun format; convert that map")
    }
}

/// The text up to the first space, where a space after a comma of a DN does not count.
fn first_word(text: &str) -> &str {
    for (index, letter) in text.char_indices() {
        if letter.is_ascii_whitespace() && !text[..index].trim_ascii_end().ends_with(',') {
            return &text[..index];
        }
    }
    text
}

/// The map's name in `auto.home`, `server:auto.home` or `//server/ou=auto.home,dc=example`.
fn name_in(address: &str) -> &str {
    match address.split_once('=') {
        Some((_, rest)) => rest.split(',').next().unwrap_or_default(),
        None => address.rsplit(':').next().unwrap_or_default(),
    }
}

fn plain_name(name: &str) -> Result<String, Reason> {
    if is_map_name(name.as_bytes()) {
        Ok(name.to_owned())
    } else {
        Err(
            "it names a map by more than letters, digits, dots, hyphens and underscores; write the plain name",
        )
    }
}

fn plain_path(path: &str) -> Result<String, Reason> {
    let mut parts = path.split('/').skip(1);
    if parts.all(|part| is_map_name(part.as_bytes())) {
        Ok(path.to_owned())
    } else {
        Err("it names a map by a path with odd characters or with ..; write the plain path")
    }
}
