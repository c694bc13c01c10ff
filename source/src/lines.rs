//! Lines of passwd, group, shadow and netgroup, as files and NIS maps both hold them.
//!
//! A line may hold a hash anywhere if it is damaged, so no reason given here quotes it.

mod collector;

use foldhash::HashSet;
use nsswarm_core::AccountKey;
use nsswarm_core::entries::{Group, NO_AGEING, Packed, User};

pub(crate) use self::collector::{Collector, Origin};
use crate::Known;

/// Why a line cannot be used.
pub(crate) type Reason = &'static str;

pub(crate) const COMPAT: Reason =
    "is a + or - line, which means something only in a node's own files; remove it";
pub(crate) const NOT_SEVEN_FIELDS: Reason =
    "does not have seven fields; write name:password:uid:gid:gecos:home:shell";

pub(crate) struct Passwd<'a> {
    pub user: User<'a>,
    pub password: &'a [u8],
    /// Whether the line ends before the shell.
    pub is_short: bool,
}

/// A user's password, and the numbers of their shadow line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Secret<'a> {
    pub password: &'a [u8],
    pub ageing: Option<[i64; 7]>,
    /// Whether it stands in for a line that cannot be read. That line may have locked the account
    /// or ended it.
    pub is_unreadable: bool,
}

impl<'a> Secret<'a> {
    pub(crate) const UNREADABLE: Self = Self {
        password: b"",
        ageing: Some(NO_AGEING),
        is_unreadable: true,
    };

    /// `ageing` is `None` for a user who has only the password field of their passwd line.
    pub(crate) fn new(password: &'a [u8], ageing: Option<[i64; 7]>) -> Self {
        Self {
            password,
            ageing,
            is_unreadable: false,
        }
    }

    /// The password, unless it only says that the hash is elsewhere, or that there is none.
    pub(crate) fn hash(&self) -> Option<&'a [u8]> {
        match self.password {
            [] | [b'x' | b'*'] | [b'#', b'#', ..] => None,
            hash => Some(hash),
        }
    }
}

/// The field at `index`, counted from 0, without the spaces round it. It is empty if the line is
/// shorter.
pub(crate) fn field(line: &[u8], index: usize) -> &[u8] {
    let mut fields = line.split(|&byte| byte == b':');
    fields.nth(index).unwrap_or_default().trim_ascii()
}

pub(crate) fn name(line: &[u8]) -> &[u8] {
    let mut fields = line.split(|&byte| byte == b':');
    fields.next().unwrap_or_default().trim_ascii_start()
}

/// The first `N` fields, and how many there were. Absent fields are empty. The count stops at `N +
/// 1`.
fn fields<const N: usize>(line: &[u8]) -> Result<([&[u8]; N], usize), Reason> {
    let mut rest = line.trim_ascii();
    if matches!(rest, [b'+' | b'-', ..]) {
        return Err(COMPAT);
    }
    let mut fields = [&b""[..]; N];
    for (index, field) in fields.iter_mut().enumerate() {
        let Some(colon) = memchr::memchr(b':', rest) else {
            *field = rest;
            return Ok((fields, index + 1));
        };
        *field = &rest[..colon];
        rest = &rest[colon + 1..];
    }
    Ok((fields, N + 1))
}

/// Like glibc, this takes a line that ends anywhere after the gid, and leaves the other fields
/// empty.
pub(crate) fn passwd(line: &[u8]) -> Result<Passwd<'_>, Reason> {
    let ([name, password, uid, gid, gecos, home, shell], count) = fields(line)?;
    let user = User {
        name,
        uid: uid.trim_ascii(),
        gid: gid.trim_ascii(),
        gecos,
        home: Some(home),
        shell: Some(shell),
        ..User::default()
    };
    let is_short = count < 7;
    // A line that lost one of its first colons is short too, and its name may then end in a hash.
    let is_shifted = is_short && (!is_id(user.uid) || !is_id(user.gid) || name.contains(&b'$'));
    if count > 7 || is_shifted {
        return Err(NOT_SEVEN_FIELDS);
    }
    Ok(Passwd {
        user,
        password,
        is_short,
    })
}

pub(crate) fn group(line: &[u8]) -> Result<Group<'_>, Reason> {
    let (mut group, members) = unsplit_group(line)?;
    add_members(&mut group, members);
    Ok(group)
}

/// The group without its members, and the field that lists them.
pub(crate) fn unsplit_group(line: &[u8]) -> Result<(Group<'_>, &[u8]), Reason> {
    let ([name, _, gid, members], 3 | 4) = fields(line)? else {
        return Err("does not have four fields; write name:password:gid:member,member");
    };
    let group = Group {
        name,
        gid: Some(gid.trim_ascii()),
        ..Group::default()
    };
    Ok((group, members))
}

/// Adds the members in the last field of a group line.
pub(crate) fn add_members<'a>(group: &mut Group<'a>, field: &'a [u8]) {
    let commas = memchr::memchr_iter(b',', field).count();
    // A run of commas must not take memory.
    group.members.reserve(commas.min(field.len() - commas) + 1);
    group.members.extend(list(field));
}

/// The gid of a group that was read from a line.
pub(crate) fn gid<'a>(group: &Group<'a>) -> &'a [u8] {
    group.gid.unwrap_or_default()
}

/// The items between commas.
pub(crate) fn list(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',')
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub(crate) fn shadow(line: &[u8]) -> Result<Secret<'_>, Reason> {
    const MALFORMED: Reason =
        "is no shadow line; write the name, the hash and up to seven numbers, between colons";
    let ([_, password], 2..) = fields(line)? else {
        return Err(MALFORMED);
    };
    let mut ageing = NO_AGEING;
    for (index, text) in line.split(|&byte| byte == b':').skip(2).enumerate() {
        let text = text.trim_ascii();
        if !text.is_empty() {
            *ageing.get_mut(index).ok_or(MALFORMED)? = number(text).ok_or(MALFORMED)?;
        }
    }
    Ok(Secret::new(password, Some(ageing)))
}

/// A line of SunOS's passwd.adjunct, whose further fields are not about ageing.
pub(crate) fn adjunct(line: &[u8]) -> Result<Secret<'_>, Reason> {
    let ([_, password], 2..) = fields(line)? else {
        return Err("has no second field; write name:hash");
    };
    Ok(Secret::new(password, Some(NO_AGEING)))
}

pub(crate) fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// The numbers that occur more than once.
pub(crate) fn repeated(mut numbers: Vec<u32>) -> HashSet<u32> {
    numbers.sort_unstable();
    let pairs = numbers.windows(2).filter(|pair| pair[0] == pair[1]);
    pairs.map(|pair| pair[0]).collect()
}

/// As [`number`], but quicker for the plain digits that a uid or gid nearly always is.
pub(crate) fn id(text: &[u8]) -> Option<u32> {
    /// No number of this many digits overflows.
    const SAFE_DIGITS: usize = 9;
    if !(1..=SAFE_DIGITS).contains(&text.len()) || !text.iter().all(u8::is_ascii_digit) {
        return number(text);
    }
    let append = |id: u32, digit: &u8| 10 * id + u32::from(digit - b'0');
    Some(text.iter().fold(0, append))
}

fn is_id(text: &[u8]) -> bool {
    id(text).is_some()
}

/// The entries that the node has and that may be what `key` asks for. Case is ignored, since the
/// account rules may fold it.
pub(crate) fn known_as<'a>(key: &AccountKey, known: &'a Known) -> Vec<Packed<'a>> {
    // Most requests are about accounts that were just missed, and those need no search.
    if known.snapshot.is_some() && !known.serves(key) {
        return Vec::new();
    }
    crate::entries_named(key, &known.entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_no_hash() {
        for password in ["", "x", "*", "##ana"] {
            assert_eq!(Secret::new(password.as_bytes(), None).hash(), None);
        }
    }

    #[test]
    fn a_shadow_line_gives_its_hash_and_its_numbers() {
        let secret = shadow(b"ana:!$6$b:19000:0::7::20000:").unwrap();
        assert_eq!(secret.hash(), Some(&b"!$6$b"[..]));
        assert_eq!(secret.ageing, Some([19000, 0, -1, 7, -1, 20000, -1]));
    }

    #[test]
    fn a_passwd_line_may_end_after_the_gid() {
        let user = |line: &'static str| passwd(line.as_bytes()).unwrap().user;
        for (short, whole) in [
            ("ana:x:1:2", "ana:x:1:2:::"),
            ("ana:x:1:2:Ana", "ana:x:1:2:Ana::"),
            ("ana:x:1:2:Ana:/h", "ana:x:1:2:Ana:/h:"),
        ] {
            assert_eq!(user(short), user(whole));
        }
    }

    #[test]
    fn malformed_lines_are_refused() {
        for line in [
            "+",
            "+ana::::::",
            "-ana:x:1:1:::",
            "ana:x:1",
            "ana:x:1:1::::",
            "ana:1:1:Ana:/h:/s",
            "ana$6$hash:1:1:7:/h:/s",
        ] {
            assert!(passwd(line.as_bytes()).is_err(), "{line}");
        }
        for line in ["+:::", "eng:x", "eng:x:1:a:b"] {
            assert!(group(line.as_bytes()).is_err(), "{line}");
        }
        for line in ["ana", "ana:h:soon", "ana:h:1:2:3:4:5:6:7:8"] {
            assert!(shadow(line.as_bytes()).is_err(), "{line}");
        }
    }
}
