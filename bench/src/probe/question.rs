//! What is asked of glibc, and how its answer is checked.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    UserById,
    UserByName,
    GroupById,
    GroupByName,
    /// The key's id is the user's primary gid.
    GroupsOfUser,
    /// No lookup: connect to the socket that the key names, have its id sent back, and close.
    Echo,
}

impl Call {
    pub fn function(self) -> &'static str {
        match self {
            Self::UserById => "getpwuid_r",
            Self::UserByName => "getpwnam_r",
            Self::GroupById => "getgrgid_r",
            Self::GroupByName => "getgrnam_r",
            Self::GroupsOfUser => "getgrouplist",
            Self::Echo => "echo",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub id: u32,
    /// The digest of the right answer. Without one, the answer need only be about this key, or
    /// absent.
    pub expected: Option<u64>,
}

impl Key {
    pub fn id(id: u32) -> Self {
        Self {
            id,
            ..Self::default()
        }
    }

    pub fn name(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    pub fn expecting(self, answer: &Answer) -> Self {
        Self {
            expected: Some(answer.digest()),
            ..self
        }
    }

    pub fn check(&self, call: Call, answer: &Answer) -> Result<()> {
        let by_id = matches!(call, Call::UserById | Call::GroupById);
        let is_right = match (self.expected, answer) {
            (Some(digest), _) => digest == answer.digest(),
            (None, Answer::Absent) => true,
            (None, Answer::Ids(ids)) => ids.contains(&self.id),
            (None, Answer::User { uid: id, .. } | Answer::Group { gid: id, .. }) if by_id => {
                *id == self.id
            }
            (None, Answer::User { name, .. } | Answer::Group { name, .. }) => {
                is_same_name(name, &self.name)
            }
            (None, Answer::Failed(_)) => false,
        };
        if !is_right {
            let key = if by_id {
                self.id.to_string()
            } else {
                self.name.clone()
            };
            bail!(
                "wrong answer: {}({key}) gave {:.300}",
                call.function(),
                answer.to_string()
            );
        }
        Ok(())
    }
}

/// Services that front Active Directory fold case, and add or drop the domain.
fn is_same_name(answered: &[u8], asked: &str) -> bool {
    let bare = |name: &str| {
        name.rsplit('\\')
            .next()
            .and_then(|name| name.split('@').next())
            .map(str::to_lowercase)
    };
    bare(&String::from_utf8_lossy(answered)) == bare(asked)
}

/// The password field is left out, since each service fills it in its own way.
#[derive(Debug, Hash)]
pub enum Answer<'a> {
    Absent,
    /// With this errno.
    Failed(i32),
    User {
        name: &'a [u8],
        uid: u32,
        gid: u32,
        gecos: &'a [u8],
        home: &'a [u8],
        shell: &'a [u8],
    },
    Group {
        name: &'a [u8],
        gid: u32,
        members: Vec<&'a [u8]>,
    },
    Ids(Vec<u32>),
}

impl<'a> Answer<'a> {
    /// No service promises an order of members.
    pub fn group(name: &'a [u8], gid: u32, members: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut members: Vec<_> = members.into_iter().collect();
        members.sort_unstable();
        Self::Group { name, gid, members }
    }

    pub fn ids(ids: impl IntoIterator<Item = u32>) -> Self {
        let mut ids: Vec<_> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        Self::Ids(ids)
    }

    /// Equal in every process of one build, which is all that a digest crosses.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    /// The account, if this is one and its name is text.
    pub fn account(&self) -> Option<Account> {
        let (name, id, gid) = match *self {
            Self::User { name, uid, gid, .. } => (name, uid, gid),
            Self::Group { name, gid, .. } => (name, gid, gid),
            _ => return None,
        };
        Some(Account {
            name: str::from_utf8(name).ok()?.to_owned(),
            id,
            gid,
        })
    }
}

impl fmt::Display for Answer<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let text = String::from_utf8_lossy;
        match self {
            Self::Absent => write!(out, "no entry"),
            Self::Failed(errno) => write!(out, "{}", std::io::Error::from_raw_os_error(*errno)),
            Self::User {
                name,
                uid,
                gid,
                gecos,
                home,
                shell,
            } => {
                write!(
                    out,
                    "{}::{uid}:{gid}:{}:{}:{}",
                    text(name),
                    text(gecos),
                    text(home),
                    text(shell)
                )
            }
            Self::Group { name, gid, members } => {
                write!(
                    out,
                    "{}::{gid}:{}",
                    text(name),
                    String::from_utf8_lossy(&members.join(&b','))
                )
            }
            Self::Ids(ids) => write!(out, "{ids:?}"),
        }
    }
}

/// A user, or a group with its gid as both numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub name: String,
    pub id: u32,
    pub gid: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &'static str, uid: u32, shell: &'static str) -> Answer<'static> {
        Answer::User {
            name: name.as_bytes(),
            uid,
            gid: 9,
            gecos: b"",
            home: b"/h",
            shell: shell.as_bytes(),
        }
    }

    #[test]
    fn one_wrong_field_fails_the_check() {
        let key = Key::id(7).expecting(&user("ann", 7, "/bin/sh"));
        key.check(Call::UserById, &user("ann", 7, "/bin/sh"))
            .unwrap();
        let error = key
            .check(Call::UserById, &user("ann", 7, "/bin/zsh"))
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "wrong answer: getpwuid_r(7) gave ann::7:9::/h:/bin/zsh"
        );
        assert!(key.check(Call::UserById, &Answer::Absent).is_err());
    }

    #[test]
    fn members_may_come_in_any_order_but_must_all_come() {
        let group = |members: &[&'static str]| {
            Answer::group(b"g", 5, members.iter().map(|name| name.as_bytes()))
        };
        let key = Key::id(5).expecting(&group(&["a", "b"]));
        key.check(Call::GroupById, &group(&["b", "a"])).unwrap();
        assert!(key.check(Call::GroupById, &group(&["a"])).is_err());
        assert!(key.check(Call::GroupById, &group(&["ab"])).is_err());
    }

    #[test]
    fn first_answer_must_be_about_its_key() {
        Key::name("Ann")
            .check(Call::UserByName, &user("ann@example.org", 7, ""))
            .unwrap();
        assert!(
            Key::name("bob")
                .check(Call::UserByName, &user("ann", 7, ""))
                .is_err()
        );
        assert!(
            Key::id(8)
                .check(Call::UserById, &user("ann", 7, ""))
                .is_err()
        );
        assert!(
            Key::id(7)
                .check(Call::UserById, &Answer::Failed(libc::EAGAIN))
                .is_err()
        );
    }
}
