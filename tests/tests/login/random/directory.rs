//! A random directory.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use nsswarm_lab::ldif::{self, BASE, Entry};
use nsswarm_lab::sandbox::HOSTNAME;
use nsswarm_lab::*;

use crate::old_tool::Tool;

pub const SERVICES: [&str; 3] = ["sshd", "su", "cron"];
pub const FULL_NAME: &str = "labnode.example.org";
const PEOPLE: usize = 40;
const TEAMS: usize = 10;

/// Times as LDAP and as Active Directory write them.
pub const FOR_GOOD: &str = "000001010000Z";
pub const PAST: &str = "20200102120000Z";
pub const FUTURE: &str = "22000101000000Z";
pub const PAST_TICKS: &str = "132224400000000000";

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schema {
    Rfc2307,
    Rfc2307bis,
    /// Active Directory's classes and attributes, with POSIX ids.
    Ad,
}

#[derive(Debug)]
pub struct Names {
    pub own: String,
    pub second: Option<String>,
}

impl Names {
    fn random(stem: &str, index: usize, schema: Schema, random: &mut Rng) -> Self {
        let mut own = format!("{stem}{index}");
        if one_in(random, 6) {
            own[..1].make_ascii_uppercase();
        }
        let has_second = schema != Schema::Ad && one_in(random, 5);
        Self {
            own,
            second: has_second.then(|| format!("also-{stem}{index}")),
        }
    }

    /// Mostly the entry's own name, and else its second one, or another letter case.
    pub fn any_spelling(&self, random: &mut Rng) -> String {
        match (random.u8(..12), &self.second) {
            (0, _) => self.own.to_uppercase(),
            (1, _) => self.own.to_lowercase(),
            (2..5, Some(second)) => second.clone(),
            _ => self.own.clone(),
        }
    }
}

#[derive(Debug)]
pub struct Person {
    pub names: Names,
    pub uid: u32,
    pub gid: u32,
    /// The attributes that bear on a login.
    values: Vec<(&'static str, String)>,
}

impl Person {
    pub fn any_spelling(&self, random: &mut Rng) -> String {
        self.names.any_spelling(random)
    }

    pub fn has(&self, attribute: &str, value: &str) -> bool {
        let mut values = self.values.iter();
        values.any(|(name, own)| *name == attribute && own.eq_ignore_ascii_case(value))
    }

    pub fn value(&self, attribute: &str) -> Option<&str> {
        let (_, value) = self.values.iter().find(|(name, _)| *name == attribute)?;
        Some(value)
    }
}

#[derive(Debug)]
pub struct Team {
    pub names: Names,
    pub gid: Option<u32>,
    /// Each member's uid, and the name by which the group lists them.
    people: Vec<(u32, String)>,
    /// The places of the groups within it.
    teams: Vec<usize>,
}

pub struct Directory {
    pub schema: Schema,
    pub people: Vec<Person>,
    pub teams: Vec<Team>,
}

impl Directory {
    pub fn random(tool: Tool, random: &mut Rng) -> Self {
        use Schema::{Ad, Rfc2307, Rfc2307bis};
        let schema = match tool {
            Tool::Sssd => pick(random, &[Rfc2307, Rfc2307, Rfc2307bis, Rfc2307bis, Ad]),
            Tool::Nslcd => pick(random, &[Rfc2307, Rfc2307bis]),
        };
        let mut people = Vec::new();
        for (index, uid) in (0..PEOPLE).zip(5000..) {
            let gid = 7000 + random.u32(..TEAMS as u32 + 2);
            people.push(Person {
                names: Names::random("user", index, schema, random),
                uid,
                gid: if one_in(random, 10) { uid } else { gid },
                values: values(schema, random),
            });
        }
        let mut teams = Vec::new();
        for (index, gid) in (0..TEAMS).zip(7000..) {
            let mut team = Team {
                names: Names::random("team", index, schema, random),
                gid: (!one_in(random, 4)).then_some(gid),
                people: Vec::new(),
                teams: Vec::new(),
            };
            for person in &people {
                if one_in(random, 7) {
                    team.people.push((person.uid, person.any_spelling(random)));
                }
            }
            // Chains are common, and a few groups hold any other, which may close a cycle.
            if schema != Rfc2307 && random.bool() {
                team.teams.push((index + 1) % TEAMS);
            }
            if schema != Rfc2307 && one_in(random, 6) {
                team.teams.push((index + random.usize(2..TEAMS)) % TEAMS);
            }
            teams.push(team);
        }
        Self {
            schema,
            people,
            teams,
        }
    }

    /// Through how many other groups the person is in this one, if they are in it.
    pub fn depth(&self, person: &Person, team: &Team) -> Option<usize> {
        let mut level = vec![team];
        for depth in 0..TEAMS {
            let mut members = level.iter().flat_map(|team| &team.people);
            if members.any(|(uid, _)| *uid == person.uid) {
                return Some(depth);
            }
            let within = level.iter().flat_map(|team| &team.teams);
            level = within.map(|&place| &self.teams[place]).collect();
        }
        None
    }

    pub fn describe(&self, person: &Person) -> String {
        let mut text = format!("{person:?}\n");
        for team in &self.teams {
            let depth = self.depth(person, team);
            if depth.is_some() || team.gid == Some(person.gid) {
                let (names, gid) = (&team.names, team.gid);
                text += &format!("in {names:?}, gid {gid:?}, at depth {depth:?}\n");
            }
        }
        text
    }

    pub fn ldif(&self) -> String {
        let policy = Entry::new(format!("cn=ppolicy,ou=policies,{BASE}"))
            .with_all("objectClass", ["device", "pwdPolicy"])
            .with("cn", "ppolicy")
            .with("pwdAttribute", "userPassword")
            .with("pwdLockout", "TRUE")
            .with("pwdLockoutDuration", "3600");
        let mut entries = vec![ldif::unit("policies"), policy];
        entries.extend(self.people.iter().map(|person| self.user_entry(person)));
        entries.extend(self.teams.iter().map(|team| self.group_entry(team)));
        ldif::skeleton() + &String::from_iter(entries.iter().map(Entry::to_string))
    }

    fn user_entry(&self, person: &Person) -> Entry {
        let Names { own, second } = &person.names;
        let mut entry = User::new(own, person.uid, person.gid).entry();
        entry = entry.with_all("objectClass", ["shadowAccount", "extensibleObject"]);
        entry = entry.with_all("uid", second);
        if self.schema == Schema::Ad {
            entry = entry.with("objectClass", "user");
            entry = entry.with("sAMAccountName", own);
        }
        for (attribute, value) in &person.values {
            entry = entry.with(attribute, value);
        }
        entry
    }

    fn group_entry(&self, team: &Team) -> Entry {
        let dn = |team: &Team| Group::new(&team.names.own, 0, &[]).dn();
        let mut entry = Entry::new(dn(team))
            .with_all("objectClass", ["groupOfNames", "extensibleObject"])
            .with("cn", &team.names.own)
            .with_all("cn", &team.names.second);
        if let Some(gid) = team.gid {
            entry = entry.with("objectClass", "posixGroup");
            entry = entry.with("gidNumber", gid.to_string());
        }
        if self.schema == Schema::Ad {
            entry = entry.with("objectClass", "group");
            entry = entry.with("sAMAccountName", &team.names.own);
            entry = entry.with("groupType", "-2147483646");
        }
        for (uid, name) in &team.people {
            let person = self.people.iter().find(|person| person.uid == *uid);
            entry = match self.schema {
                Schema::Rfc2307 => entry.with("memberUid", name),
                _ => entry.with("member", User::new(&person.unwrap().names.own, 0, 0).dn()),
            };
        }
        let within = team.teams.iter().map(|&place| dn(&self.teams[place]));
        entry.with_all("member", within)
    }
}

fn values(schema: Schema, random: &mut Rng) -> Vec<(&'static str, String)> {
    let now = SystemTime::now() - Duration::from_secs(60);
    let today = now.duration_since(UNIX_EPOCH).unwrap().as_secs() / 86_400;
    let [lately, soon] = [today - 2, today + 3].map(|day| day.to_string());
    let just_now = humantime::format_rfc3339_seconds(now).to_string();
    let just_now = just_now.replace(['-', ':', 'T'], "");

    // Each attribute, in one of how many entries it is, and its values.
    let mut single: Vec<(_, _, &[&str])> = Vec::new();
    let expiry = ["-1", "0", "0", &soon, &soon, &lately, "-2", "soon"];
    let change = ["0", "15000", &lately, &lately];
    let lock = [FOR_GOOD, PAST, &just_now, &just_now];
    single.extend([
        ("employeeType", 1, &["cluster", "Cluster", "guest"][..]),
        ("shadowExpire", 5, &expiry),
        ("shadowLastChange", 3, &change),
        ("shadowMax", 3, &["90", "99999"]),
        ("shadowInactive", 5, &["7"]),
        ("pwdAccountLockedTime", 8, &lock),
        ("nsAccountLock", 20, &["TRUE", "true", "FALSE", "false"]),
        ("krbPrincipalExpiration", 15, &KERBEROS),
        ("pwdStartTime", 60, &[PAST, FUTURE]),
        ("pwdEndTime", 60, &[PAST, FUTURE]),
    ]);
    if schema == Schema::Ad {
        single.extend([
            ("userAccountControl", 6, &["512", "66048", "514"][..]),
            ("accountExpires", 6, &AD_EXPIRY),
            ("lockoutTime", 10, &["0", PAST_TICKS]),
        ]);
    }
    let mut values = Vec::new();
    for (attribute, rarity, choices) in single {
        if one_in(random, rarity) {
            values.push((attribute, pick(random, choices).to_owned()));
        }
    }

    let hosts = [HOSTNAME, FULL_NAME, "other"];
    for (attribute, names) in [
        ("host", hosts),
        ("l", hosts),
        ("authorizedService", SERVICES),
        ("description", SERVICES),
    ] {
        if random.bool() {
            values.push((attribute, "*".into()));
        }
        for name in names {
            for (mark, rarity) in [("", 2), ("!", 8)] {
                let spellings = [name, name, &name.to_uppercase()];
                if one_in(random, rarity) {
                    values.push((attribute, format!("{mark}{}", pick(random, &spellings))));
                }
            }
        }
    }
    values
}

const KERBEROS: [&str; 4] = ["19700101000000Z", "19700101000000Z", FUTURE, PAST];
const AD_EXPIRY: [&str; 3] = ["0", "9223372036854775807", PAST_TICKS];
