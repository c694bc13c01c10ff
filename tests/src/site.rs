//! A made-up site: its users and groups, as LDIF and as passwd and group lines.

use std::collections::HashMap;
use std::path::Path;

use crate::Host;
use crate::ldif::{self, BASE, Entry};

/// The uid of `u000000`.
pub const FIRST_UID: u32 = 100_000;
/// The gid of `g000000`.
pub const FIRST_GID: u32 = 700_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub gecos: String,
    pub home: String,
    pub shell: String,
}

impl User {
    pub fn new(name: &str, uid: u32, gid: u32) -> Self {
        let (gecos, home) = (format!("User {name}"), format!("/home/{name}"));
        Self {
            name: name.to_owned(),
            uid,
            gid,
            gecos,
            home,
            shell: "/bin/bash".to_owned(),
        }
    }

    /// The passwd line, with `*` as its password.
    pub fn line(&self) -> String {
        let Self {
            name,
            uid,
            gid,
            gecos,
            home,
            shell,
        } = self;
        format!("{name}:*:{uid}:{gid}:{gecos}:{home}:{shell}")
    }

    pub fn dn(&self) -> String {
        format!("uid={},ou=people,{BASE}", self.name)
    }

    pub fn entry(&self) -> Entry {
        Entry::new(self.dn())
            .with_all("objectClass", ["inetOrgPerson", "posixAccount"])
            .with("uid", &self.name)
            .with("cn", &self.name)
            .with("sn", "x")
            .with("uidNumber", self.uid.to_string())
            .with("gidNumber", self.gid.to_string())
            .with_all("gecos", Some(&self.gecos).filter(|gecos| !gecos.is_empty()))
            .with("homeDirectory", &self.home)
            .with("loginShell", &self.shell)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub gid: u32,
    pub members: Vec<String>,
}

impl Group {
    pub fn new(name: &str, gid: u32, members: &[&str]) -> Self {
        Self {
            name: name.to_owned(),
            gid,
            members: members.iter().map(|&member| member.to_owned()).collect(),
        }
    }

    /// The group line, with `*` as its password.
    pub fn line(&self) -> String {
        format!("{}:*:{}:{}", self.name, self.gid, self.members.join(","))
    }

    pub fn dn(&self) -> String {
        format!("cn={},ou=groups,{BASE}", self.name)
    }

    /// As RFC 2307 has it, with `memberUid`.
    pub fn entry(&self) -> Entry {
        let entry = Entry::new(self.dn())
            .with("objectClass", "posixGroup")
            .with("cn", &self.name);
        entry
            .with("gidNumber", self.gid.to_string())
            .with_all("memberUid", &self.members)
    }

    /// As RFC 2307bis has it, with `member`.
    pub fn bis_entry(&self) -> Entry {
        let members = self
            .members
            .iter()
            .map(|name| format!("uid={name},ou=people,{BASE}"));
        // A groupOfNames must have a member.
        let class = if self.members.is_empty() {
            "organizationalRole"
        } else {
            "groupOfNames"
        };
        self.entry()
            .without("memberUid")
            .with("objectClass", class)
            .with_all("member", members)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub users: Vec<User>,
    pub groups: Vec<Group>,
}

impl Site {
    /// `users` accounts (`u000000` on) and a tenth as many groups (`g000000` on, at least 8). Each
    /// user is listed in 3 to 8 groups, so a group has about 55 members, in order of name. The same
    /// size always gives the same site.
    pub fn generate(users: u32) -> Self {
        let count = (users / 10).max(8);
        let groups = (0..count)
            .map(|index| Group::new(&format!("g{index:06}"), FIRST_GID + index, &[]))
            .collect();
        let mut site = Self {
            users: Vec::new(),
            groups,
        };
        let mut random = fastrand::Rng::with_seed(1);
        for index in 0..users {
            let mut user = User::new(
                &format!("u{index:06}"),
                FIRST_UID + index,
                FIRST_GID + index % count,
            );
            user.gecos = format!("User {index},Room {},555-0100", index % 400);
            let mut wanted = random.u32(3..=8);
            while wanted > 0 {
                let members = &mut site.groups[random.u32(..count) as usize].members;
                if members.last() != Some(&user.name) {
                    members.push(user.name.clone());
                    wanted -= 1;
                }
            }
            site.users.push(user);
        }
        site
    }

    pub fn passwd_lines(&self) -> Vec<String> {
        self.users.iter().map(User::line).collect()
    }

    pub fn group_lines(&self) -> Vec<String> {
        self.groups.iter().map(Group::line).collect()
    }

    /// The text of a passwd file.
    pub fn passwd(&self) -> String {
        self.users.iter().map(|user| user.line() + "\n").collect()
    }

    /// The text of a group file.
    pub fn group(&self) -> String {
        self.groups
            .iter()
            .map(|group| group.line() + "\n")
            .collect()
    }

    /// The whole directory, from the base entry down, as RFC 2307 has it.
    pub fn ldif(&self) -> String {
        self.ldif_with(Group::entry)
    }

    /// The whole directory, from the base entry down, as RFC 2307bis has it.
    pub fn bis_ldif(&self) -> String {
        self.ldif_with(Group::bis_entry)
    }

    fn ldif_with(&self, group_entry: fn(&Group) -> Entry) -> String {
        let entries = self
            .users
            .iter()
            .map(User::entry)
            .chain(self.groups.iter().map(group_entry));
        entries.fold(ldif::skeleton(), |text, entry| text + &entry.to_string())
    }

    /// Writes `passwd` and `group` into `folder`, and returns the `[source]` table that reads them.
    #[track_caller]
    pub fn write_files(&self, folder: impl AsRef<Path>) -> String {
        self.write_files_on(&Host::local(), &folder.as_ref().to_string_lossy())
    }

    /// As [`write_files`](Self::write_files), on any host.
    #[track_caller]
    pub fn write_files_on(&self, host: &Host, folder: &str) -> String {
        host.write(&format!("{folder}/passwd"), self.passwd());
        host.write(&format!("{folder}/group"), self.group());
        format!("[source]\nkind = \"files\"\ndirectory = \"{folder}\"\n")
    }

    /// Each user's gids, the primary one included, sorted: what [`groups_of`](crate::groups_of)
    /// should give.
    pub fn memberships(&self) -> HashMap<&str, Vec<u32>> {
        let mut all: HashMap<_, _> = self
            .users
            .iter()
            .map(|user| (user.name.as_str(), vec![user.gid]))
            .collect();
        for group in &self.groups {
            for member in &group.members {
                all.entry(member).and_modify(|gids| gids.push(group.gid));
            }
        }
        for gids in all.values_mut() {
            gids.sort_unstable();
            gids.dedup();
        }
        all
    }
}
