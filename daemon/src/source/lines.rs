//! Lines of passwd, group, shadow and netgroup, as files and NIS maps both hold them.
//!
//! A line may hold a hash anywhere if it is damaged, so no reason given here quotes it.

use super::entries::{Body, Entry, Group, User};
use super::{Failure, Fetched};

/// Why a line cannot be used.
pub type Reason = &'static str;

pub const COMPAT: Reason = "is a + or - line, which means something only in a node's own files; remove it";

const NO_AGEING: [i64; 7] = [-1; 7];

pub struct Passwd<'a> {
    pub user: User<'a>,
    password: &'a [u8],
}

/// What `shadow = true` adds to a user.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    password: Vec<u8>,
    ageing: [i64; 7],
}

impl Secret {
    /// Stands in for a shadow line that cannot be read: it may have locked the account.
    pub const LOCKED: Self = Self { password: Vec::new(), ageing: NO_AGEING };
}

pub fn name(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b':').next().unwrap_or_default().trim_ascii_start()
}

fn fields(line: &[u8]) -> Result<Vec<&[u8]>, Reason> {
    match line.trim_ascii() {
        [b'+' | b'-', ..] => Err(COMPAT),
        line => Ok(line.split(|&byte| byte == b':').collect()),
    }
}

pub fn passwd(line: &[u8]) -> Result<Passwd<'_>, Reason> {
    let [name, password, uid, gid, gecos, home, shell] = fields(line)?[..] else {
        return Err("does not have seven fields; write name:password:uid:gid:gecos:home:shell");
    };
    let (uid, gid) = (uid.trim_ascii(), gid.trim_ascii());
    let user = User { name, uid, gid, gecos, home: Some(home), shell: Some(shell), ..User::default() };
    Ok(Passwd { user, password })
}

pub fn group(line: &[u8]) -> Result<Group<'_>, Reason> {
    let (name, gid, members) = match fields(line)?[..] {
        [name, _, gid] => (name, gid, &b""[..]),
        [name, _, gid, members] => (name, gid, members),
        _ => return Err("does not have four fields; write name:password:gid:member,member"),
    };
    Ok(Group { name, gid: Some(gid.trim_ascii()), members: list(members).collect(), ..Group::default() })
}

/// The items between commas.
pub fn list(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub fn shadow(line: &[u8]) -> Result<Secret, Reason> {
    const MALFORMED: Reason = "is no shadow line; write the name, the hash and up to seven numbers, between colons";
    let fields = fields(line)?;
    let [_, password, ref numbers @ ..] = fields[..] else { return Err(MALFORMED) };
    let mut ageing = NO_AGEING;
    for (index, text) in numbers.iter().map(|text| text.trim_ascii()).enumerate().filter(|(_, text)| !text.is_empty()) {
        *ageing.get_mut(index).ok_or(MALFORMED)? = number(text).ok_or(MALFORMED)?;
    }
    Ok(Secret { password: password.to_vec(), ageing })
}

/// A line of SunOS's passwd.adjunct, whose further fields are not about ageing.
pub fn adjunct(line: &[u8]) -> Result<Secret, Reason> {
    let [_, password, ..] = fields(line)?[..] else { return Err("has no second field; write name:hash") };
    Ok(Secret { password: password.to_vec(), ageing: NO_AGEING })
}

pub fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Leaves out what only says that the hash is elsewhere, or that there is none.
fn hash(password: &[u8]) -> Option<&[u8]> {
    Some(password).filter(|password| !matches!(password, [] | [b'x' | b'*'] | [b'#', b'#', ..]))
}

/// Makes entries of lines.
pub struct Collector {
    pub fetched: Fetched,
    shadow: bool,
}

impl Collector {
    pub fn new(shadow: bool) -> Self {
        Self { fetched: Fetched::default(), shadow }
    }

    /// `origin` is also the entry's key, so it must be unique.
    pub fn push(&mut self, origin: &[u8], rank: u32, body: Body) -> Result<(), Failure> {
        self.fetched.push(&Entry { key: origin, origin, link: b"", rank, body })
    }

    pub fn unusable(&mut self, origin: &[u8], reason: Reason) -> Result<(), Failure> {
        self.push(origin, 0, Body::Unusable(reason))
    }

    pub fn user(&mut self, origin: &[u8], rank: u32, line: Passwd, secret: Option<&Secret>) -> Result<(), Failure> {
        let Passwd { mut user, password } = line;
        if self.shadow {
            let hash = hash(secret.map_or(password, |secret| &secret.password));
            user.ageing = secret.map(|secret| secret.ageing).or(hash.map(|_| NO_AGEING));
            self.fetched.hashes.extend(hash.map(|hash| (origin.to_vec(), hash.to_vec())));
        }
        self.push(origin, rank, Body::User(user))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect(shadow: bool, line: &str, secret: Option<Secret>) -> (Option<[i64; 7]>, Option<String>) {
        let mut collector = Collector::new(shadow);
        collector.user(b"key", 0, passwd(line.as_bytes()).unwrap(), secret.as_ref()).unwrap();
        let Fetched { entries, hashes, .. } = collector.fetched;
        let (entry, packed) = entries.iter_packed().next().unwrap();
        assert!(!packed.contains(&b'$'), "a hash is in the entry");
        let Body::User(user) = entry.body else { panic!("{entry:?}") };
        (user.ageing, hashes.into_values().next().map(|hash| String::from_utf8(hash).unwrap()))
    }

    #[test]
    fn a_hash_is_kept_only_with_shadow() {
        assert_eq!(collect(false, "ana:$6$a:1:1:::", None), (None, None));
        assert_eq!(collect(true, "ana:$6$a:1:1:::", None), (Some(NO_AGEING), Some("$6$a".into())));
    }

    #[test]
    fn placeholders_are_no_hash() {
        for password in ["", "x", "*", "##ana"] {
            assert_eq!(collect(true, &format!("ana:{password}:1:1:::"), None), (None, None));
        }
    }

    #[test]
    fn the_shadow_line_overrides_the_passwd_line() {
        let secret = shadow(b"ana:!$6$b:19000:0::7::20000:").ok();
        let ageing = Some([19000, 0, -1, 7, -1, 20000, -1]);
        assert_eq!(collect(true, "ana:$6$a:1:1:::", secret), (ageing, Some("!$6$b".into())));
        assert_eq!(collect(true, "ana:$6$a:1:1:::", Some(Secret::LOCKED)).1, None);
    }

    #[test]
    fn malformed_lines_are_refused() {
        for line in ["+", "+ana::::::", "-ana:x:1:1:::", "ana:x:1:1::", "ana:x:1:1::::"] {
            assert!(passwd(line.as_bytes()).is_err(), "{line}");
        }
        assert!(["+:::", "eng:x", "eng:x:1:a:b"].iter().all(|line| group(line.as_bytes()).is_err()));
        assert!(["ana", "ana:h:soon", "ana:h:1:2:3:4:5:6:7:8"].iter().all(|line| shadow(line.as_bytes()).is_err()));
    }
}
