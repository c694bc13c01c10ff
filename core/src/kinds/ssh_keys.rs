//! Each user's SSH keys. A record's id is the user's uid, and its extra bytes are lines of an
//! authorized_keys file.
//!
//! No reason given here quotes a value, since people paste private keys by mistake.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use nsswarm_proto::record::Record;
use nsswarm_proto::snapshot::Writer;
use nsswarm_proto::{Part, Section};

use super::fields::{Fields, Value, lines};
use super::{Count, Kind, List, Made, Shown};
use crate::edition::Sidecar;
use crate::payload::Payload;
use crate::tables::findings::Findings;
use crate::tables::judge::Judge;
use crate::tables::users::User;

pub(super) const KIND: Kind = Kind {
    sidecar: Some(Sidecar::SshKeys),
    part: Part::Section(Section::SshKeys),
    is_served: |rules| rules.any(|accounts| accounts.ssh_keys),
    made: Made::ForEachUser(write),
    list: Some(List::OF_LINES),
    shown: Shown::OfUser(fields),
    counters: &[("users_with_keys", Count::Records)],
};

/// Several times the longest RSA key that OpenSSH takes.
const MAX_LINE: usize = 16 << 10;

/// What may stand before a key, by sshd(8). Those that forbid something also have a `no-` in front.
const OPTIONS: [&str; 17] = [
    "agent-forwarding",
    "cert-authority",
    "command",
    "environment",
    "expiry-time",
    "from",
    "permitlisten",
    "permitopen",
    "port-forwarding",
    "principals",
    "pty",
    "restrict",
    "touch-required",
    "tunnel",
    "user-rc",
    "verify-required",
    "x11-forwarding",
];

/// Writes one record for a user who has keys.
fn write(user: &User, _judge: &Judge, writer: &mut Writer, findings: &mut Findings) {
    let mut keys = Vec::new();
    for value in &user.raw.ssh_keys {
        match check(value) {
            Ok(key) => keys.push(key),
            Err(reason) => findings.report(user.entry, reason),
        }
    }
    if keys.is_empty() {
        return;
    }
    keys.sort_unstable();
    keys.dedup();
    let mut lines = keys.join(&b'\n');
    lines.push(b'\n');
    let part = writer.record(Section::SshKeys, user.name, user.uid, &lines);
    user.write_aliases(part, writer);
}

/// A key is long, so its last characters and its comment stand for it.
fn fields<'a>(record: Record<'a>, _: &'a Payload) -> Option<Fields<'a>> {
    const SHOWN: usize = 48;
    let mut keys = Vec::new();
    for line in lines(record.extra()) {
        let end = &line[line.len().saturating_sub(SHOWN)..];
        let mark = format!("[{:.8}] ...", blake3::hash(line).to_hex());
        keys.push(Cow::Owned([mark.as_bytes(), end].concat()));
    }
    Some(vec![("ssh_keys", Value::Many(keys))])
}

/// The value as one line of an authorized_keys file. Options before the key stay, since they
/// restrict it.
pub(crate) fn check(value: &[u8]) -> Result<Cow<'_, [u8]>, &'static str> {
    if let Some(line) = line_of_bare_key(value).filter(|line| line.len() <= MAX_LINE) {
        return Ok(Cow::Owned(line));
    }
    // A key that was copied from its file ends in that file's line feed.
    let line = value.trim_ascii();
    let is_control = |&byte: &u8| byte.is_ascii_control() && byte != b'\t';
    if line.len() > MAX_LINE {
        Err("an SSH key is over the limit of 16 KiB, and is skipped; shorten it")
    } else if line.iter().any(is_control) {
        Err(
            "an SSH key holds a line break or a control character, and is skipped; store each key as one line",
        )
    } else if is_line(line) {
        Ok(Cow::Borrowed(line))
    } else {
        Err(
            "a value of its SSH keys is no key, and is skipped; store the whole line of a .pub file",
        )
    }
}

/// The line for a key that is stored as its bytes alone.
fn line_of_bare_key(key: &[u8]) -> Option<Vec<u8>> {
    let [kind @ [_, ..], _, ..] = key_fields(key)?[..] else {
        return None;
    };
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"-@.".contains(byte);
    if !kind.iter().all(is_allowed) {
        return None;
    }
    Some([kind, b" ", BASE64_STANDARD.encode(key).as_bytes()].concat())
}

/// Whether sshd can use this line of an authorized_keys file.
pub fn is_line(line: &[u8]) -> bool {
    is_key(line) || after_options(line).is_some_and(is_key)
}

/// Whether the text begins with a key's type and then a whole key of that type.
fn is_key(text: &[u8]) -> bool {
    let mut words = text
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let (Some(kind), Some(encoded)) = (words.next(), words.next()) else {
        return false;
    };
    let Ok(key) = BASE64_STANDARD.decode(encoded) else {
        return false;
    };
    matches!(key_fields(&key).as_deref(), Some([first, _, ..]) if *first == kind)
}

/// The fields of a key, each of which has its length before it (RFC 4253, section 6.6). `None` if
/// one is cut short.
fn key_fields(mut key: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !key.is_empty() {
        let (length, rest) = key.split_first_chunk()?;
        let (field, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
        key = rest;
    }
    Some(fields)
}

/// What follows the options that the line begins with. `None` if it begins with something else.
fn after_options(mut line: &[u8]) -> Option<&[u8]> {
    loop {
        let end = line.iter().position(|byte| b"=, \t".contains(byte))?;
        let name = str::from_utf8(&line[..end]).ok()?.to_ascii_lowercase();
        if !OPTIONS.contains(&name.strip_prefix("no-").unwrap_or(&name)) {
            return None;
        }
        line = &line[end..];
        if let Some(quoted) = line.strip_prefix(b"=\"") {
            line = after_quote(quoted)?;
        }
        match line.split_first()? {
            (b',', rest) => line = rest,
            (b' ' | b'\t', rest) => return Some(rest),
            _ => return None,
        }
    }
}

/// What follows the quote that closes a value.
fn after_quote(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        match text {
            [] => return None,
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', b'"', rest @ ..] | [_, rest @ ..] => text = rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> String {
        let key = [&[0, 0, 0, 11][..], b"ssh-ed25519", &[0, 0, 0, 32], &[7; 32]].concat();
        format!("ssh-ed25519 {}", BASE64_STANDARD.encode(key))
    }

    #[test]
    fn a_key_keeps_its_options_and_its_comment() {
        let key = key();
        for line in [
            key.clone(),
            format!("{key} Ana's \"new\" laptop"),
            format!("restrict,no-PTY,from=\"10.*,a b\"\t{key}"),
            format!("command=\"echo \\\"a, b\\\"\" {key} x"),
        ] {
            for value in [line.clone(), format!(" {line}\r\n")] {
                assert_eq!(check(value.as_bytes()), Ok(line.as_bytes().into()));
            }
        }
    }

    #[test]
    fn a_bare_key_becomes_a_line_only_if_it_is_whole_and_its_type_is_a_word() {
        let bare = |kind: &[u8]| [&[0, 0, 0, kind.len() as u8], kind, b"\0\0\0\x02a\n"].concat();
        let line = b"ssh-rsa AAAAB3NzaC1yc2EAAAACYQo=";
        assert_eq!(check(&bare(b"ssh-rsa")), Ok(line[..].into()));
        assert!(check(&bare(b"ssh-rsa")[..16]).is_err());
        assert!(check(&bare(format!("{}\nx", key()).as_bytes())).is_err());
    }

    #[test]
    fn a_value_with_a_line_break_is_refused() {
        for gap in ["\n", "\r", " x\r\n", " \0"] {
            let reason = check(format!("{0}{gap}{0}", key()).as_bytes()).unwrap_err();
            assert!(reason.contains("line break"), "{reason}");
        }
    }

    #[test]
    fn a_value_that_is_no_key_is_refused() {
        let key = key();
        for value in [
            String::new(),
            "none".to_owned(),
            "ssh-rsa AAAA".to_owned(),
            key[..key.len() - 4].to_owned(),
            key.replace("ssh-ed25519", "ssh-rsa"),
            key.replace("ssh-ed25519 ", ""),
            format!("# {key}"),
            format!("old {key}"),
            format!("from=\"a {key}"),
            format!("{key} {}", "x".repeat(MAX_LINE)),
        ] {
            assert!(check(value.as_bytes()).is_err(), "{value}");
        }
    }
}
